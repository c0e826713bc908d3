//! The prolog and epilog of a node that is kept for one tenant at a time.
//!
//! A node is empty between two tenants, and takes no job while an epilog runs. So it is cleaned only when it has no
//! job, and no job can come to harm. The prolog cleans too, in case of a crash, and refuses a second tenant. If either
//! fails, Slurm drains the node.

mod clean;
mod mounts;
mod scratch;
mod tenant;

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use host::disk;
use host::wait::{self, Poll};
use proto::tenants::NodeIsolation;
use slurm::client::{Client, Job};

use crate::processes;

use self::tenant::Tenant;

/// Has a note for each job on this node, which holds the job's tenant once that is known.
const JOBS: &str = "/run/slurmyard-tenant-jobs";
/// Has a note for each user who has had a job since the last cleaning.
const USERS: &str = proto::paths::TENANT_USERS;
const TIMEOUT: Duration = Duration::from_secs(300);
/// A job that has not started yet has no slurmstepd, and nor has one whose epilog was lost.
const LONGEST_START: Duration = Duration::from_secs(600);

pub fn prolog(rules: &NodeIsolation) -> Result<()> {
    let (number, _lock) = (variable("SLURM_JOB_ID")?, lock()?);
    disk::remove_file(&Path::new(JOBS).join(&number))?;
    let mut admission = Admission {
        rules,
        number: number.parse()?,
        newcomer: Tenant::of_prolog(rules, &|name| std::env::var(name).ok()),
        deadline: Instant::now() + TIMEOUT,
    };
    for (other, known) in notes(JOBS)? {
        admission.meet(other, &known)?;
    }
    clean_if_empty(rules)?;
    let user = std::env::var("SLURM_JOB_USER").unwrap_or_default();
    write_note(USERS, &variable("SLURM_JOB_UID")?, &user)?;
    let tenant = admission.newcomer.map(|tenant| tenant.name);
    write_note(JOBS, &number, &tenant.unwrap_or_default())
}

pub fn epilog(rules: &NodeIsolation) -> Result<()> {
    let (number, _lock) = (variable("SLURM_JOB_ID")?, lock()?);
    disk::remove_file(&Path::new(JOBS).join(number))?;
    clean_if_empty(rules)
}

/// The last word, for when Slurm has lost track of whose the node is. To spare the controller, Slurm is asked for a
/// job's tenant only when the job meets another and the prolog's variables do not tell.
struct Admission<'a> {
    rules: &'a NodeIsolation,
    number: u32,
    newcomer: Option<Tenant>,
    deadline: Instant,
}

impl Admission<'_> {
    /// `known` is the other job's tenant, if its note has one.
    fn meet(&mut self, other: u32, known: &str) -> Result<()> {
        if self
            .newcomer
            .as_ref()
            .is_some_and(|newcomer| newcomer.name == known)
        {
            return Ok(());
        }
        let newcomer = match self.newcomer.take().filter(|tenant| tenant.is_from_slurm) {
            Some(tenant) => tenant,
            None => match self.look_up(self.number, None)? {
                Some(job) => Tenant::of(self.rules, &job),
                None => Tenant::of_unknown_job(self.number),
            },
        };
        if newcomer.name != known {
            let job = self.look_up(other, Some(&variable("SLURMD_NODENAME")?))?;
            match job.filter(|job| job.state != "COMPLETING") {
                None => self.await_ghost(other)?,
                Some(job) => {
                    let tenant = Tenant::of(self.rules, &job);
                    ensure!(
                        tenant.admits(&newcomer),
                        "job {other} of {} is here, and this one is of {}",
                        tenant.name,
                        newcomer.name
                    );
                    write_note(JOBS, &other.to_string(), &tenant.name)?;
                }
            }
        }
        self.newcomer = Some(newcomer);
        Ok(())
    }

    fn look_up(&self, number: u32, node: Option<&str>) -> Result<Option<Job>> {
        let slurm = Client::new(&const { local::LocalSlurm(Duration::from_secs(20)) });
        let what = format!("Slurm to say whose job {number} is");
        wait::until(&what, self.time_left(), || {
            Ok(match slurm.job_with_tenant(number, node) {
                Ok(job) => Poll::Ready(job),
                Err(error) => Poll::Pending(error.to_string()),
            })
        })
    }

    /// Slurm gives up on the jobs of a node that is down, or forgets one in a crash, and reuses the node before it has
    /// ended them.
    fn await_ghost(&self, number: u32) -> Result<()> {
        let what = format!("job {number} to end, which Slurm has given up");
        wait::until(&what, self.time_left(), || {
            Ok(match processes::has_step(number)? {
                true => Poll::Pending("the job still runs here".into()),
                false => Poll::Ready(()),
            })
        })?;
        disk::remove_file(&Path::new(JOBS).join(number.to_string()))
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

fn clean_if_empty(rules: &NodeIsolation) -> Result<()> {
    for (number, _) in notes(JOBS)? {
        let note = Path::new(JOBS).join(number.to_string());
        let age = fs::metadata(&note)?
            .modified()?
            .elapsed()
            .unwrap_or_default();
        if age < LONGEST_START || processes::has_step(number)? {
            return Ok(());
        }
        disk::remove_file(&note)?;
    }
    let users = notes(USERS)?;
    clean::after(rules, &users)?;
    (users.iter())
        .try_for_each(|(uid, _)| disk::remove_file(&Path::new(USERS).join(uid.to_string())))
}

/// The lock is on the folder itself, and ends with the file.
fn lock() -> Result<File> {
    disk::make_dir(JOBS.as_ref(), 0o700)?;
    let folder = File::open(JOBS)?;
    // Polling would slow a burst of jobs. The holder's own waits have deadlines.
    folder
        .lock()
        .with_context(|| format!("can't lock {JOBS}"))?;
    Ok(folder)
}

/// Each note's name, which is a number, and its line.
fn notes(folder: &str) -> Result<Vec<(u32, String)>> {
    let mut notes = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("can't read {folder}"))? {
        let entry = entry?;
        if let Ok(number) = entry.file_name().to_string_lossy().parse() {
            notes.push((number, disk::read_text(entry.path())?.trim_end().into()));
        }
    }
    Ok(notes)
}

fn write_note(folder: &str, name: &str, line: &str) -> Result<()> {
    let path = Path::new(folder).join(name);
    // Most jobs find their user's note, and rewriting a file makes ext4 flush it.
    if disk::read(&path)?.is_some_and(|old| old.trim_ascii_end() == line.as_bytes()) {
        return Ok(());
    }
    fs::write(&path, format!("{line}\n")).with_context(|| format!("can't write {}", path.display()))
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("Slurm did not set {name}"))
}
