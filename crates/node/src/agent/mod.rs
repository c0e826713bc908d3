//! The node agent: joins the cluster, sends heartbeats to the daemon, and applies the set-up that the daemon returns.
//!
//! The agent's process also runs the health checks and measures jobs.

pub(crate) mod link;
mod preemption;

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fleet::Condition;
use host::command::Run;
use host::disk::{self, Stored};
use proto::agent::{AgentConfig, Beat, Identity, Reply, Request, Update};
use serde::{Deserialize, Serialize};

pub use preemption::evacuate;

use self::link::Link;

const RECORD: &str = "/var/lib/slurmyard/agent.json";
/// A first set-up is retried at once, since a mirror or a file server may have failed only briefly.
const FIRST_SETUP_TRIES: u32 = 3;
const REGISTER_INTERVAL: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Record {
    /// Proves to the daemon that a second request to join is only a repeat.
    nonce: String,
    identity: Option<Identity>,
    /// The machine has been set up completely at least once, by `up` or by the agent.
    is_set_up: bool,
    generation: u64,
    applied: Option<String>,
}

impl Stored for Record {
    const FORMAT: u64 = 1;
}

impl Record {
    fn read() -> Result<Self> {
        if let Some(record) = Self::load(RECORD.as_ref())? {
            return Ok(record);
        }
        let record = Self {
            nonce: host::random::hex(16)?,
            identity: None,
            is_set_up: host::is_configured(),
            generation: 0,
            applied: None,
        };
        disk::make_dir(host::DATA_DIR.as_ref(), 0o700)?;
        record.save(RECORD.as_ref())?;
        Ok(record)
    }
}

struct Agent {
    record: Record,
    link: Link,
    build: String,
    attempt: Option<Attempt>,
    was_asked_to_register: bool,
    last_register_signal: Instant,
    /// The cloud is about to take the machine, and there is no Slurm to tell.
    has_notice: bool,
    events: (Sender<Event>, Receiver<Event>),
}

enum Event {
    SetUp(Result<()>),
    Notice,
    Nudge,
}

/// A set-up that is being applied, or has failed.
struct Attempt {
    digest: String,
    failure: Option<(String, Instant)>,
}

/// Returns only when another build has been installed.
pub fn run() -> Result<()> {
    std::thread::Builder::new().spawn(crate::health::keep_checking)?;
    std::thread::Builder::new().spawn(crate::job_usage::serve)?;
    // A site's own machine joins no fleet.
    if !std::path::Path::new(proto::AGENT_CONFIG).exists() {
        local::service::wait_until_superseded();
        return Ok(());
    }
    let config = || {
        AgentConfig::load(proto::AGENT_CONFIG.as_ref())?
            .context("this machine has no agent configuration, so the daemon does not manage it")
    };
    let (record, first, events) = (Record::read()?, config()?, mpsc::channel());
    let sender = events.0.clone();
    std::thread::Builder::new().spawn(move || match first.is_of_grid {
        true => {
            preemption::wait(&first.notice);
            drop(sender.send(Event::Notice))
        }
        false => preemption::watch(&first.notice),
    })?;
    let sender = events.0.clone();
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = net::nudge::listen(proto::PORT, || drop(sender.send(Event::Nudge))) {
            tracing::warn!("changes will wait for the next heartbeat: {error:#}");
        }
    })?;
    let link = Link::new(record.identity.as_ref())?;
    let mut agent = Agent {
        record,
        link,
        build: local::service::build()?,
        attempt: None,
        was_asked_to_register: false,
        last_register_signal: Instant::now(),
        has_notice: false,
        events,
    };
    let (mut failures, mut last_error) = (0, String::new());
    while agent.is_applying() || !local::service::is_superseded() {
        let pause = match config().and_then(|config| agent.beat(&config.controllers)) {
            Ok(pause) => {
                failures = 0;
                pause
            }
            Err(error) => {
                if std::mem::replace(&mut last_error, format!("{error:#}")) != last_error {
                    tracing::warn!("{last_error}");
                }
                failures += 1;
                Duration::from_millis(500) * failures.min(6)
            }
        };
        match agent.events.1.recv_timeout(pause) {
            Ok(Event::SetUp(outcome)) => agent.finish_setup(outcome)?,
            Ok(Event::Notice) => agent.has_notice = true,
            Ok(Event::Nudge) | Err(_) => {}
        }
    }
    Ok(())
}

impl Agent {
    fn is_applying(&self) -> bool {
        self.attempt
            .as_ref()
            .is_some_and(|attempt| attempt.failure.is_none())
    }

    /// Sends a heartbeat, or joins. Returns the time until the next heartbeat.
    fn beat(&mut self, controllers: &[String]) -> Result<Duration> {
        let Some(Identity { node, machine, .. }) = self.record.identity.clone() else {
            return self.join(controllers);
        };
        let failure = self
            .attempt
            .as_ref()
            .and_then(|attempt| attempt.failure.as_ref());
        let is_due_again = failure.is_some_and(|(_, when)| when.elapsed() > RETRY_INTERVAL);
        let error = failure.map(|(error, _)| error.clone());
        let condition = match &error {
            _ if self.has_notice => Condition::Failed(proto::demand::NOTICE.into()),
            _ if self.record.is_set_up => Condition::Ready,
            Some(error) => Condition::Failed(error.clone()),
            None => Condition::SettingUp,
        };
        let attempted = self
            .attempt
            .as_ref()
            .filter(|_| !is_due_again)
            .map(|attempt| attempt.digest.clone());
        let beat = Beat {
            node,
            machine,
            condition,
            applied: self.record.applied.clone(),
            attempted,
            error,
            build: Some(self.build.clone()),
        };
        match self.link.ask(controllers, &Request::Beat(beat))? {
            Reply::Noted {
                seconds,
                build,
                update,
                must_register,
            } => {
                // Only when told twice, since a slurmd that has just started registers by itself.
                let should_register = must_register && self.record.is_set_up && !self.is_applying();
                if std::mem::replace(&mut self.was_asked_to_register, should_register)
                    && should_register
                {
                    self.have_slurmd_register()?;
                }
                if let Some(update) = update.filter(|_| !self.is_applying()) {
                    self.start_update(update, &build, controllers)?;
                }
                Ok(Duration::from_secs(seconds.clamp(1, 3600)))
            }
            Reply::Stranger => self.join(controllers),
            Reply::Refused(why) => bail!("the daemon refused a heartbeat: {why}"),
            Reply::Joined(_) | Reply::Addresses(_) | Reply::Standby => {
                bail!("the daemon sent an unexpected reply")
            }
        }
    }

    /// Has slurmd register again, as is needed after a network outage, which slurmd does not notice.
    fn have_slurmd_register(&mut self) -> Result<()> {
        // Slurm would take a job whose prolog is slow for one that the node has lost.
        if self.last_register_signal.elapsed() > REGISTER_INTERVAL
            && !crate::processes::is_prolog_running()?
        {
            self.last_register_signal = Instant::now();
            Run::new([
                "systemctl",
                "kill",
                "--signal=HUP",
                "--kill-who=main",
                "slurmd",
            ])
            .output()?;
        }
        Ok(())
    }

    fn join(&mut self, controllers: &[String]) -> Result<Duration> {
        match self.link.ask(
            controllers,
            &Request::Join {
                nonce: self.record.nonce.clone(),
            },
        )? {
            Reply::Joined(identity) => {
                tracing::info!("joined as {}", identity.node);
                self.link = Link::new(Some(&identity))?;
                self.record.identity = Some(identity);
                self.record.save(RECORD.as_ref())?;
                Ok(Duration::ZERO)
            }
            Reply::Refused(why) => bail!("the daemon refused to let this machine join: {why}"),
            _ => bail!("the cloud has not listed this machine to the daemon yet"),
        }
    }

    fn start_update(
        &mut self,
        update: Update,
        daemons_build: &str,
        controllers: &[String],
    ) -> Result<()> {
        ensure!(
            update.generation >= self.record.generation,
            "refused a configuration that is older than this node's"
        );
        if self.build != daemons_build {
            let binary = self.link.fetch_binary(controllers)?;
            ensure!(
                disk::digest(&binary) == daemons_build,
                "the daemon's binary arrived damaged"
            );
            return disk::write(host::BINARY.as_ref(), &binary, 0o755, None);
        }
        // The update may be half applied from here on, so a return to the previous set-up must be applied too.
        (self.record.generation, self.record.applied) = (update.generation, None);
        self.record.save(RECORD.as_ref())?;
        let (tries, outcomes) = (
            if self.record.is_set_up {
                1
            } else {
                FIRST_SETUP_TRIES
            },
            self.events.0.clone(),
        );
        std::thread::Builder::new().spawn(move || {
            let apply =
                || host::converge(&update.desired, &|step| tracing::info!("{step}")).map(drop);
            let again = |outcome: Result<()>, _| {
                outcome.or_else(|_| {
                    std::thread::sleep(Duration::from_secs(2));
                    apply()
                })
            };
            outcomes.send(Event::SetUp((1..tries).fold(apply(), again)))
        })?;
        self.attempt = Some(Attempt {
            digest: update.digest,
            failure: None,
        });
        Ok(())
    }

    fn finish_setup(&mut self, outcome: Result<()>) -> Result<()> {
        let Some(Attempt { digest, .. }) = self.attempt.take() else {
            return Ok(());
        };
        match outcome {
            Ok(()) => (self.record.is_set_up, self.record.applied) = (true, Some(digest)),
            Err(error) => {
                let error = format!("{:.4000}", format!("{error:#}"));
                tracing::warn!("{error}");
                self.attempt = Some(Attempt {
                    digest,
                    failure: Some((error, Instant::now())),
                });
            }
        }
        self.record.save(RECORD.as_ref())
    }
}
