//! The checks that `doctor` runs on each machine. They only gather facts, which `diagnosis` interprets.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use host::{
    Applied, HostSnapshot,
    command::Run,
    disk::{self, Stored},
    parallel,
};
use local::LocalSlurm;
use proto::health::{HEALTH_CONFIG, HealthConfig};
use serde::{Deserialize, Serialize};
use slurm::client::Client;

use crate::readiness::service_states;
use crate::site_services::{self, ServiceStatus};
use crate::slurm_conf::{SLURM_CONF, in_last_good};

const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
/// The time limit of a whole examination, including the connection to the machine.
pub const EXAMINATION_TIMEOUT: Duration = Duration::from_secs(150);

const RESTART_TIMEOUT: Duration = Duration::from_secs(5);
const MAIL_RETRIED: Duration = Duration::from_secs(10 * 60);

/// Why a share that answers is of no use.
pub const FULL: &str = "is full";

/// What went wrong, in the words of whatever failed.
pub type Outcome<T = ()> = Result<T, String>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checks {
    pub names: Vec<String>,
    /// A fresh credential from the controller's munge.
    pub credential: Option<String>,
    pub asks_controller: bool,
    pub asks_accounting: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Examination {
    /// The machine's clock at the start and the end of the examination, in seconds.
    pub clock: (f64, f64),
    /// The system folder with the least room, and that room in MiB.
    pub fullest: (String, u64),
    /// Each service's state in systemd.
    pub services: BTreeMap<String, String>,
    /// The addresses to which each name resolves.
    pub names: BTreeMap<String, Vec<String>>,
    pub shares: BTreeMap<String, Outcome>,
    /// By path, the start and end of each certificate's validity.
    pub certificates: BTreeMap<String, Option<(i64, i64)>>,
    /// Digests of the munge key and of the cluster's CA certificate, if the machine should have those files.
    pub munge_key: Option<String>,
    pub authority: Option<String>,
    pub credential: Option<Outcome>,
    pub controller: Option<Outcome>,
    pub database: Option<Outcome>,
    pub accounting: Option<Outcome>,
    #[serde(default)]
    pub has_damaged_ledger: bool,
    /// Nothing has been applied to the machine, as on a new root disk.
    #[serde(default)]
    pub is_blank: bool,
    /// The error of each service that runs but keeps failing.
    #[serde(default)]
    pub problems: BTreeMap<String, String>,
    /// How many job mails the relay has not taken, though they were offered again.
    #[serde(default)]
    pub stuck_mails: usize,
    /// The machine's slurm.conf differs from the last version that worked.
    #[serde(default)]
    pub has_edited_conf: bool,
    /// Each check that could not be made because a file is unreadable, and why.
    #[serde(default)]
    pub unreadable: Vec<String>,
    #[serde(default)]
    pub site_services: Vec<ServiceStatus>,
}

pub fn now() -> f64 {
    host::now().as_secs_f64()
}

pub fn examine(checks: &Checks) -> Result<Examination> {
    let (began, applied) = (now(), Applied::here()?);
    let has = |path: &str| applied.files.iter().any(|file| file == path);
    let read = |path: &str| disk::read(path.as_ref()).ok().flatten().unwrap_or_default();
    let digest = |path: &str| has(path).then(|| disk::digest(&read(path)));
    let slurm = LocalSlurm(CHECK_TIMEOUT);
    let ask = |question: fn(&Client<'_>) -> slurm::client::Result<()>| {
        // Twice, since a busy daemon may be late once.
        let once = || question(&Client::new(&slurm));
        once()
            .or_else(|_| once())
            .map_err(|error| error.to_string())
    };
    let mut unreadable = Vec::new();
    // Only a node's health checks know of the shares that the site mounts.
    let health = HealthConfig::load(HEALTH_CONFIG.as_ref()).unwrap_or_else(|error| {
        unreadable.push(format!("the site's own mounts can't be checked: {error:#}"));
        None
    });
    let mounts = [applied.mounts.clone(), health.unwrap_or_default().shares].concat();
    let asks_database = checks.asks_accounting && has(roles::CLIENT_OPTIONS);
    let ((controller, accounting), (database, (shares, names))) = parallel::both(
        || {
            parallel::both(
                || checks.asks_controller.then(|| ask(|client| client.ping())),
                || {
                    (checks.asks_accounting).then(|| {
                        ask(|client| {
                            client
                                .ping_accounting()
                                .and_then(|()| client.check_job_records())
                        })
                    })
                },
            )
        },
        || {
            parallel::both(
                || asks_database.then(database),
                || parallel::both(|| shares(mounts), || addresses(&checks.names)),
            )
        },
    );
    let is_certificate = |path: &&String| {
        path.starts_with("/etc/slurmyard/") && path.ends_with(".pem") && !path.ends_with("key.pem")
    };
    let certificates = applied.files.iter().filter(is_certificate);
    let snapshot = HostSnapshot::take()?;
    Ok(Examination {
        fullest: snapshot.fullest,
        problems: snapshot.problems,
        stuck_mails: stuck_mails()?,
        has_edited_conf: has_edited_conf().unwrap_or_else(|error| {
            unreadable.push(format!(
                "slurm.conf can't be checked for edits by hand: {error:#}"
            ));
            false
        }),
        unreadable,
        is_blank: applied.files.is_empty() && !applied.needs_repair,
        services: settled_services(&applied.services)?,
        site_services: site_services::check_here(&applied.files),
        certificates: certificates
            .map(|path| (path.clone(), super::certificate::validity(&read(path))))
            .collect(),
        munge_key: digest(roles::MUNGE_KEY),
        authority: digest(proto::CA_CERTIFICATE),
        credential: (checks.credential.as_ref()).map(|credential| {
            attempt(Run::new(["unmunge", "--no-output"]).stdin(credential.as_bytes()))
        }),
        has_damaged_ledger: applied.needs_repair,
        names,
        shares,
        controller,
        database,
        accounting,
        clock: (began, now()),
    })
}

fn has_edited_conf() -> Result<bool> {
    let stored = disk::read(host::LAST_GOOD.as_ref())?;
    let last_good = stored.map_or(Ok(None), |stored| in_last_good(&stored))?;
    Ok(last_good.is_some_and(|conf| disk::read_text(SLURM_CONF).ok() != Some(conf)))
}

fn stuck_mails() -> Result<usize> {
    let mails = disk::absent_is_fine(std::fs::read_dir(roles::MAIL_SPOOL))?;
    // A mail that is sent during the listing has no metadata.
    let age = |mail: std::fs::DirEntry| mail.metadata().ok()?.modified().ok()?.elapsed().ok();
    let ages = mails.into_iter().flatten().flatten().filter_map(age);
    Ok(ages.filter(|age| *age > MAIL_RETRIED).count())
}

fn attempt(run: Run) -> Outcome {
    match run.timeout(CHECK_TIMEOUT).output() {
        Ok(output) if output.code == 0 => Ok(()),
        Ok(output) => Err(output.stderr.trim().into()),
        Err(error) => Err(format!("{error:#}")),
    }
}

/// Waits out a restart, such as an agent's for a new build just after `up`.
fn settled_services(names: &[String]) -> Result<BTreeMap<String, String>> {
    let start = std::time::Instant::now();
    loop {
        let ask = Run::new(["systemctl", "is-active", "--"]).args(names);
        let states = service_states(names, &ask.timeout(CHECK_TIMEOUT).output()?.stdout);
        let is_restarting =
            |state: &String| ["activating", "deactivating"].contains(&state.as_str());
        if !states.values().any(is_restarting) || start.elapsed() > RESTART_TIMEOUT {
            return Ok(states);
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn addresses(names: &[String]) -> BTreeMap<String, Vec<String>> {
    BTreeMap::from_iter(parallel::map(names, |name| {
        let found = Run::new(["getent", "ahosts", "--", name]).timeout(CHECK_TIMEOUT);
        let found = found.stdout().unwrap_or_default();
        let found = found.lines().filter_map(|line| line.split(' ').next());
        let mut found = Vec::from_iter(found.map(String::from));
        found.dedup();
        (name.clone(), found)
    }))
}

fn shares(mut paths: Vec<String>) -> BTreeMap<String, Outcome> {
    paths.sort();
    paths.dedup();
    BTreeMap::from_iter(parallel::map(paths, |path| {
        // Programs of their own, which can be killed if the server is silent.
        let outcome = attempt(Run::new(["stat", "--file-system", &format!("{path}/.")]))
            .map_err(|why| format!("does not answer: {why}"))
            .and_then(|()| {
                attempt(Run::new(["findmnt", "--mountpoint", &path]))
                    .map_err(|_| "is not mounted".into())
            })
            .and_then(|()| has_room(&path));
        (path, outcome)
    }))
}

fn has_room(share: &str) -> Outcome {
    let df = Run::new(["df", "--output=avail", "--", share]).timeout(CHECK_TIMEOUT);
    let is_full = df
        .stdout()
        .is_ok_and(|output| output.split_whitespace().last() == Some("0"));
    let is_writable = || attempt(Run::new(["test", "-w", share])).is_ok();
    match is_full && is_writable() {
        true => Err(FULL.into()),
        false => Ok(()),
    }
}

fn database() -> Outcome {
    let options = format!("--defaults-file={}", roles::CLIENT_OPTIONS);
    attempt(Run::new(["mariadb", &options, "--execute=SELECT 1"]))
}
