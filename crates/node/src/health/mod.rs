//! Health checks, which run before a node joins, before each job, and periodically in the agent.
//!
//! A healthy node rarely calls Slurm. Only a definite failure drains a node; a check with no result does not.

mod decide;
mod hardware;
mod storage;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use host::command::Run;
use host::disk::{self, Stored};
use proto::health::{HEALTH_CONFIG, HealthConfig, HealthScript};
use slurm::client::Client;

use self::decide::{Action, Health};
use local::service::one_line;

/// An empty file that exists while the health checks may have the node drained.
const DRAINED: &str = "/run/slurmyard-unhealthy";
/// This directory exists while slurmd runs.
const SLURMD_DIR: &str = "/run/slurmd";
const TICK: Duration = Duration::from_secs(5);
const DRAINED_INTERVAL_SECONDS: u64 = 15;
/// Asking the time costs the controller a call.
const ROUNDS_PER_CLOCK_CHECK: u64 = 10;
const TIMEOUTS_TO_FAIL: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Joining,
    BeforeJob,
    Round(u64),
}

/// What is remembered from one round to the next.
#[derive(Default)]
struct Checker {
    storage: storage::Prober,
    timeouts: HashMap<String, u32>,
    failing_since: Option<Instant>,
}

/// Checks once. On a failure, drains the node and returns the cause.
pub fn check_once(occasion: Occasion) -> Result<Option<String>> {
    let Some(config) = HealthConfig::load(HEALTH_CONFIG.as_ref())? else {
        return Ok(None);
    };
    let Health::Bad(cause) = Checker::default().check(&config, occasion) else {
        return Ok(None);
    };
    update_slurm(&config.node, &Health::Bad(cause.clone()), false)?;
    Ok(Some(cause))
}

/// Runs for ever.
pub fn keep_checking() {
    let (mut checker, mut last, mut round) = (Checker::default(), Instant::now(), 0);
    loop {
        let config = HealthConfig::load(HEALTH_CONFIG.as_ref()).ok().flatten();
        let every = config
            .as_ref()
            .map_or(u64::MAX, |config| config.every_seconds);
        std::thread::sleep(TICK.min(Duration::from_secs(every)));
        let pause = match is_drained() {
            true => every.min(DRAINED_INTERVAL_SECONDS),
            false => every,
        };
        if last.elapsed().as_secs() < pause || !Path::new(SLURMD_DIR).exists() {
            continue;
        }
        match checker.round(round) {
            Ok(()) => round += 1,
            Err(error) => tracing::warn!("can't run the health checks: {error:#}"),
        }
        last = Instant::now();
    }
}

fn is_drained() -> bool {
    Path::new(DRAINED).exists()
}

impl Checker {
    fn round(&mut self, round: u64) -> Result<()> {
        let Some(config) = HealthConfig::load(HEALTH_CONFIG.as_ref())? else {
            return Ok(());
        };
        let mut health = self.check(&config, Occasion::Round(round));
        if let Health::Bad(_) = health
            && (config.shares.iter()).any(|share| self.storage.share(share) != Health::Good)
            // A node that somebody else took out may have had its share unmounted on purpose.
            && (local::slurm().standing(&config.node)?)
                .is_some_and(|(state, reason)| decide::is_ours(&state, &reason))
        {
            config
                .shares
                .iter()
                .for_each(|share| self.storage.remount(share));
            health = self.check(&config, Occasion::Round(round));
        }
        let is_overdue = match health {
            Health::Bad(_) => {
                let since = self.failing_since.get_or_insert_with(Instant::now);
                (config.replace_after_seconds)
                    .is_some_and(|limit| since.elapsed().as_secs() >= limit)
            }
            Health::Unknown => return Ok(()),
            Health::Good => {
                self.failing_since = None;
                // A drain from before a reboot has lost its file.
                if !is_drained() && round > 0 {
                    return Ok(());
                }
                false
            }
        };
        update_slurm(&config.node, &health, is_overdue)
    }

    /// The first failure. Cheap checks come first.
    fn check(&mut self, config: &HealthConfig, occasion: Occasion) -> Health {
        let mut health = hardware::check(config, Path::new("/"));
        for share in &config.shares {
            health = health.and(|| self.storage.share(share));
        }
        for disk in &config.disks {
            health = health.and(|| self.storage.disk(disk, config.min_free_mib));
        }
        let asks_time = match occasion {
            Occasion::Joining => true,
            Occasion::BeforeJob => false,
            Occasion::Round(round) => round % ROUNDS_PER_CLOCK_CHECK == 0 || is_drained(),
        };
        if let Some(skew) = config.max_clock_skew_seconds.filter(|_| asks_time) {
            health = health.and(|| clock(skew));
        }
        for script in &config.scripts {
            if script.before_jobs || occasion != Occasion::BeforeJob {
                health = health.and(|| self.script(script));
            }
        }
        health
    }

    fn script(&mut self, script: &HealthScript) -> Health {
        let (name, seconds) = (&script.name, script.timeout_seconds);
        let run = Run::new(["sh", "-ec", &script.run]).timeout(Duration::from_secs(seconds));
        let Ok(output) = run.output() else {
            let count = self.timeouts.entry(name.clone()).or_default();
            *count = count.saturating_add(1);
            return match *count >= TIMEOUTS_TO_FAIL {
                true => Health::Bad(format!(
                    "{name}: the script does not end within {seconds} s"
                )),
                false => Health::Unknown,
            };
        };
        self.timeouts.remove(name);
        let words = output.last_words();
        match (
            output.code,
            words.lines().rfind(|line| !line.trim().is_empty()),
        ) {
            (0, _) => Health::Good,
            (_, Some(line)) => Health::Bad(one_line(&format!("{name}: {line}"))),
            (code, None) => Health::Bad(format!("{name}: the script exited with {code}")),
        }
    }
}

fn clock(max_skew: u64) -> Health {
    let before = local::service::now();
    let theirs = Client::new(&local::LocalSlurm(Duration::from_secs(5))).controller_time();
    // A controller that does not answer is no fault of this node.
    theirs.map_or(Health::Good, |theirs| {
        decide::clock(before..=local::service::now(), theirs, max_skew)
    })
}

fn update_slurm(node: &str, health: &Health, is_overdue: bool) -> Result<()> {
    let (slurm, nodes) = (local::slurm(), [node.to_owned()]);
    if let Health::Bad(_) = health {
        // Without the file the agent only checks again later, and a full disk must not stop the drain.
        let _ = std::fs::write(DRAINED, "");
    }
    let Some((state, reason)) = slurm.standing(node)? else {
        return Ok(());
    };
    let should_replace =
        is_overdue && !decide::is_over_unhealthy_threshold(&slurm.partitions_nodes()?);
    match decide::action(health, &state, &reason, should_replace) {
        Action::Drain(reason) => {
            tracing::warn!("draining this node: {reason}");
            slurm.drain(&nodes, &reason)?;
            // The agent may have seen no drain meanwhile, and removed the file.
            let _ = std::fs::write(DRAINED, "");
        }
        Action::Resume => {
            tracing::info!("this node's health checks pass again");
            slurm.resume(&nodes)?;
        }
        Action::Nothing if *health == Health::Good => disk::remove_file(DRAINED.as_ref())?,
        Action::Nothing => {}
    }
    Ok(())
}
