//! What a machine finds out about itself. It changes nothing, and judges nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use host::command::Run;
use host::disk::{self, Stored};
use host::{Applied, HostSnapshot, parallel};
use local::LocalSlurm;
use proto::health::{HEALTH_CONFIG, HealthConfig};
use serde::{Deserialize, Serialize};
use slurm::client::Client;

const PATIENCE: Duration = Duration::from_secs(20);
/// The longest that a whole examination takes, with its way there.
pub const LONGEST: Duration = Duration::from_secs(150);

const MAIL_RETRIED: Duration = Duration::from_secs(10 * 60);

/// Why a share that answers is of no use.
pub const FULL: &str = "is full";

/// What went wrong, in the words of whatever failed.
pub type Outcome<T = ()> = Result<T, String>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Order {
    pub names: Vec<String>,
    /// One that the controller's munge has just made.
    pub credential: Option<String>,
    pub asks_controller: bool,
    pub asks_accounting: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Examination {
    /// Its clock as it began and as it ended, in seconds.
    pub clock: (f64, f64),
    /// The system folder with the least room, and that room in MiB.
    pub fullest: (String, u64),
    /// By service, systemd's word for its state.
    pub services: BTreeMap<String, String>,
    /// By name, its addresses.
    pub names: BTreeMap<String, Vec<String>>,
    pub shares: BTreeMap<String, Outcome>,
    /// By path, from when and until when it is valid.
    pub certificates: BTreeMap<String, Option<(i64, i64)>>,
    /// Digests, where it should have the file: of the munge key, and of the cluster's authority.
    pub munge_key: Option<String>,
    pub authority: Option<String>,
    pub credential: Option<Outcome>,
    pub controller: Option<Outcome>,
    pub database: Option<Outcome>,
    pub accounting: Option<Outcome>,
    #[serde(default)]
    pub has_damaged_ledger: bool,
    /// Nothing has been applied to it, as on a new root.
    #[serde(default)]
    pub is_blank: bool,
    /// By service that runs but keeps failing, its error.
    #[serde(default)]
    pub problems: BTreeMap<String, String>,
    /// How many job mails the relay has not taken, though they were offered again.
    #[serde(default)]
    pub stuck_mails: usize,
    /// Its slurm.conf is not the last one that worked.
    #[serde(default)]
    pub has_edited_conf: bool,
}

pub fn now() -> f64 {
    host::now().as_secs_f64()
}

pub fn examine(order: &Order) -> Result<Examination> {
    let (began, applied) = (now(), Applied::here()?);
    let has = |path: &str| applied.files.iter().any(|it| it == path);
    let read = |path: &str| disk::read(path.as_ref()).ok().flatten().unwrap_or_default();
    let digest = |path: &str| has(path).then(|| disk::digest(&read(path)));
    let slurm = LocalSlurm(PATIENCE);
    let ask = |question: fn(&Client<'_>) -> slurm::client::Result<()>| {
        // Twice, since a busy daemon may be late once.
        let once = || question(&Client::new(&slurm));
        once().or_else(|_| once()).map_err(|it| it.to_string())
    };
    let asks_database = order.asks_accounting && has(roles::CLIENT_OPTIONS);
    let ((controller, accounting), (database, (shares, names))) = parallel::both(
        || {
            parallel::both(
                || order.asks_controller.then(|| ask(|it| it.ping())),
                || {
                    (order.asks_accounting).then(|| {
                        ask(|it| it.ping_accounting().and_then(|()| it.check_job_records()))
                    })
                },
            )
        },
        || {
            parallel::both(
                || asks_database.then(database),
                || parallel::both(|| shares(&applied), || addresses(&order.names)),
            )
        },
    );
    let is_certificate = |path: &&String| {
        path.starts_with("/etc/slurmyard/") && path.ends_with(".pem") && !path.ends_with("key.pem")
    };
    let certificates = applied.files.iter().filter(is_certificate);
    let survey = HostSnapshot::take()?;
    Ok(Examination {
        fullest: survey.fullest,
        problems: survey.problems,
        stuck_mails: stuck_mails()?,
        has_edited_conf: has_edited_conf(),
        is_blank: applied.files.is_empty() && !applied.needs_repair,
        services: services(&applied.services)?,
        certificates: certificates
            .map(|path| (path.clone(), super::certificate::validity(&read(path))))
            .collect(),
        munge_key: digest(roles::MUNGE_KEY),
        authority: digest(proto::CA_CERTIFICATE),
        credential: (order.credential.as_ref())
            .map(|it| attempt(Run::new(["unmunge", "--no-output"]).stdin(it.as_bytes()))),
        has_damaged_ledger: applied.needs_repair,
        names,
        shares,
        controller,
        database,
        accounting,
        clock: (began, now()),
    })
}

fn has_edited_conf() -> bool {
    let path = crate::scheduler::SLURM_CONF;
    // `up` reports a damaged copy when it needs that copy.
    let Ok(Some(last_good)) = host::Setup::load(host::LAST_GOOD.as_ref()) else {
        return false;
    };
    let file = last_good.desired.files().find(|file| file.path == path);
    file.is_some_and(|file| disk::read_text(path).ok().as_deref() != Some(&*file.content.text()))
}

fn stuck_mails() -> Result<usize> {
    let mails = disk::absent_is_fine(std::fs::read_dir(roles::MAIL_SPOOL))?;
    // One that is sent meanwhile is gone.
    let age = |mail: std::fs::DirEntry| mail.metadata().ok()?.modified().ok()?.elapsed().ok();
    let ages = mails.into_iter().flatten().flatten().filter_map(age);
    Ok(ages.filter(|age| *age > MAIL_RETRIED).count())
}

fn attempt(run: Run) -> Outcome {
    match run.timeout(PATIENCE).output() {
        Ok(output) if output.code == 0 => Ok(()),
        Ok(output) => Err(output.stderr.trim().into()),
        Err(error) => Err(format!("{error:#}")),
    }
}

fn services(names: &[String]) -> Result<BTreeMap<String, String>> {
    let states = Run::new(["systemctl", "is-active", "--"]).args(names);
    let states = states.timeout(PATIENCE).output()?.stdout;
    let states = states.lines().chain(std::iter::repeat("unknown"));
    Ok((names.iter().cloned().zip(states.map(String::from))).collect())
}

fn addresses(names: &[String]) -> BTreeMap<String, Vec<String>> {
    BTreeMap::from_iter(parallel::map(names, |name| {
        let found = Run::new(["getent", "ahosts", "--", name]).timeout(PATIENCE);
        let found = found.stdout().unwrap_or_default();
        let found = found.lines().filter_map(|line| line.split(' ').next());
        let mut found = Vec::from_iter(found.map(String::from));
        found.dedup();
        (name.clone(), found)
    }))
}

fn shares(applied: &Applied) -> BTreeMap<String, Outcome> {
    // Those that the site mounts are known only to a node's health checks.
    let health = HealthConfig::load(HEALTH_CONFIG.as_ref()).ok().flatten();
    let mut paths = [applied.mounts.clone(), health.unwrap_or_default().shares].concat();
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
    let df = Run::new(["df", "--output=avail", "--", share]).timeout(PATIENCE);
    let is_full = df
        .stdout()
        .is_ok_and(|it| it.split_whitespace().last() == Some("0"));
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
