//! What a restore replaces: it is saved first, and asked what has become of the backup's jobs.

use anyhow::{Context as _, Result, bail};
use host::command::Run;
use host::disk::Stored;
use host::session::Session;
use serde::{Deserialize, Serialize};
use slurm::client::Job;

use super::common::{BACKUP_TIMEOUT, read_file, script, write_file};
use super::database::JobTable;
use super::history::{History, JobRun, Outcome};
use super::job_state::JobState;
use super::staging::Staging;
use crate::Context;
use crate::scheduler::Scheduler;
use crate::state::State;

pub const SAFETY_COPIES: &str = "/var/backups/slurmyard-before-restore";

#[derive(Serialize, Deserialize)]
pub struct Replaced {
    pub state: State,
    /// The state's `parked_jobs` are those of the queue.
    pub lists_jobs: bool,
    /// When the backup that replaces it was made, in seconds since 1970.
    pub backup_made: u64,
}

impl Stored for Replaced {
    const FORMAT: u64 = 1;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SafetyCopy {
    pub file: String,
    /// Why it has no accounting.
    pub dump_failure: Option<String>,
}

/// What a running slurmctld says before it is stopped.
pub struct LiveQueue {
    jobs: Vec<Job>,
    known: Vec<Job>,
}

impl LiveQueue {
    /// A slurmctld that does not answer may be the very reason for the restore.
    pub fn read(context: Context<'_>, control: &Session) -> Result<Option<Self>> {
        let scheduler = Scheduler::on(control);
        if !scheduler.is_running("slurmctld")? {
            return Ok(None);
        }
        let read = || -> Result<Self> {
            let (jobs, known) = (scheduler.client().jobs()?, scheduler.client().known_jobs()?);
            Ok(Self { jobs, known })
        };
        let queue = read().or_else(|_| read()).inspect_err(|error| {
            context.console.note(&format!(
                "slurmctld can't say which jobs have ended, so only accounting is asked: {error:#}"
            ));
        });
        Ok(queue.ok())
    }
}

impl Replaced {
    /// `None` once it has been saved.
    pub fn read(control: &Session, staging: &Staging) -> Result<Option<Self>> {
        read_file(control, &staging.replaced())
    }

    pub fn write(&self, control: &Session, staging: &Staging) -> Result<()> {
        write_file(control, &staging.replaced(), self)
    }

    /// Makes a copy and deletes it, so that a restore that could not make one stops before it changes anything.
    /// The copy that counts is made once slurmctld has stopped taking jobs.
    ///
    /// Returns whether the database takes the controller's login, and yet can't be dumped.
    pub fn try_saving(&self, control: &Session) -> Result<bool> {
        let copy = self.pack(control).context(
            "nothing was restored, since the present queue and accounting can't be saved first",
        )?;
        let Some(copy) = copy else {
            return Ok(false);
        };
        control.stdout(&Run::new(["rm", "--", &copy.file]))?;
        let options = format!("--defaults-file={}", roles::CLIENT_OPTIONS);
        let login = Run::new(["mariadb", &options, "--execute=SELECT 1"]);
        Ok(copy.dump_failure.is_some()
            && control.output(&login).is_ok_and(|output| output.code == 0))
    }

    /// Saves the stopped slurmctld's queue, and the database. Gives whether the database is whole.
    ///
    /// `database_host` is where MariaDB is, if it is the cluster's own.
    pub fn save_data(
        &mut self,
        context: Context<'_>,
        control: &Session,
        live: Option<&LiveQueue>,
        replaces_database: bool,
        database_host: Option<(&str, &Session)>,
    ) -> Result<bool> {
        if let Some(live) = live {
            (self.state.parked_jobs, self.lists_jobs) = (live.jobs.clone(), true);
        }
        let console = context.console;
        console.progress(None, "saving the present queue and accounting");
        let copy = self
            .pack(control)?
            .context("the control host has no backup settings")?;
        let saved = |what: &str, place: &str| {
            console.note(&format!("saved the replaced {what} in {place}"));
        };
        let place = format!("{} on the controller", copy.file);
        let Some(failure) = copy.dump_failure else {
            saved("queue and accounting", &place);
            return Ok(true);
        };
        saved("queue", &place);
        match database_host {
            _ if !replaces_database => {}
            None => bail!("{failure}"),
            Some((name, session)) => {
                console.note(&failure);
                session.stdout(&Run::new(["systemctl", "stop", "slurmdbd"]))?;
                let copy = script(include_str!("copy-database.sh"), &[SAFETY_COPIES]);
                let place = format!("{} on {name}", session.stdout(&copy)?.trim());
                saved("database's files", &place);
                session
                    .stdout(&Run::new(["systemctl", "start", "mariadb"]).timeout(BACKUP_TIMEOUT))?;
            }
        }
        Ok(false)
    }

    /// Notes what the queue and accounting know, after which both may be overwritten.
    pub fn finish(
        self,
        context: Context<'_>,
        live: Option<LiveQueue>,
        queue: &JobState<'_>,
        table: &JobTable<'_>,
        staging: &Staging,
        is_database_whole: bool,
    ) -> Result<()> {
        // An earlier restore that was cut short may have overwritten what it learnt from.
        let mut history: History =
            read_file(table.control, &staging.history())?.unwrap_or_default();
        history.since = self.backup_made;
        let ask = || -> Result<_> {
            Ok(match table.has_jobs()? {
                true => (table.next_id(history.since)?, table.runs(history.since)?),
                false => (0, Vec::new()),
            })
        };
        match ask() {
            Ok((next_id, runs)) => {
                history.next_id = history.next_id.max(next_id);
                history.runs.extend(runs);
            }
            Err(error) if is_database_whole => return Err(error),
            Err(error) => context.console.note(&format!(
                "the damaged database can't say which jobs have ended, so some may run again: {error:#}"
            )),
        }
        let next_id = queue.header()?.map_or(0, |header| header.next_id);
        history.next_id = history.next_id.max(next_id);
        let known = live.into_iter().flat_map(|live| live.known);
        // The state of a completing job does not say how it ended, and accounting's may.
        let known = known.filter(|job| job.state != "COMPLETING");
        history.runs.extend(known.map(|job| JobRun {
            outcome: Outcome::of(&job.state, job.has_started()),
            has_started: job.has_started(),
            id: job.id,
            submitted: job.submitted,
            record: None,
        }));
        write_file(table.control, &staging.history(), &history)?;
        table
            .control
            .stdout(&Run::new(["rm", &staging.replaced()]))
            .map(drop)
    }

    /// `None` on a new machine, which has yet to be told where the queue is.
    fn pack(&self, control: &Session) -> Result<Option<SafetyCopy>> {
        // This very build, which the session runs: the installed one may be older, or gone.
        let pack = Run::new(["/proc/self/exe", "--json", "internal", "save-replaced"]);
        let pack = pack
            .stdin(self.encode()?.as_bytes())
            .timeout(BACKUP_TIMEOUT);
        Ok(serde_json::from_str(&control.stdout(&pack)?)?)
    }
}
