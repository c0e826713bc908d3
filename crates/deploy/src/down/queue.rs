//! What `down` does with a cluster's jobs.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use host::session::Session;
use host::wait::{self, Poll};
use slurm::client::{Job, JobId, Reservation};

use crate::Context;
use crate::backup::job_state::JobState;
use crate::hosts::{Hosts, has_any};
use crate::job_ids::listed;
use crate::scheduler::Scheduler;

/// Slurm's usual time from SIGTERM to SIGKILL, and a little more.
const JOBS_TO_END: Duration = Duration::from_secs(45);
/// A busy slurmctld is not taken for a broken one at its first failure.
const TO_ANSWER: Duration = Duration::from_secs(10);

/// A slurmctld that answers, and its jobs.
pub struct Queue<'a> {
    control: &'a Session,
    jobs: Vec<Job>,
}

#[derive(Default)]
pub struct Parked {
    pub waiting: Vec<Job>,
    pub reservations: Vec<Reservation>,
    pub requeued: Vec<JobId>,
    pub cancelled: Vec<JobId>,
}

impl<'a> Queue<'a> {
    /// From the first of these controllers that runs slurmctld. `None` if Slurm was never brought up on them.
    pub fn find(hosts: &'a Hosts, controllers: &[&str]) -> Result<Option<Self>> {
        let mut first_error = None;
        for name in controllers {
            match hosts.session(name).and_then(Self::on) {
                Ok(None) => {}
                Ok(queue) => return Ok(queue),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    fn on(control: &'a Session) -> Result<Option<Self>> {
        let scheduler = Scheduler::on(control);
        if !scheduler.is_running("slurmctld")? {
            if !has_any(control, &[host::LAST_GOOD])? {
                return Ok(None);
            }
            bail!("slurmctld is stopped");
        }
        let jobs = wait::until("slurmctld to list its jobs", TO_ANSWER, || {
            Ok(match scheduler.client().jobs() {
                Ok(jobs) => Poll::Ready(jobs),
                Err(error) => Poll::Pending(error.to_string()),
            })
        })?;
        Ok(Some(Self { control, jobs }))
    }

    /// A job outlives its slurmd, and a site's machine is not switched off.
    pub fn cancel_all(&self, context: Context<'_>) -> Result<()> {
        let scheduler = Scheduler::on(self.control);
        wait::until("jobs to stop", JOBS_TO_END, || {
            let jobs = scheduler.client().jobs()?;
            if jobs.is_empty() {
                return Ok(Poll::Ready(()));
            }
            context.console.progress(None, "waiting for jobs to stop");
            let ids = jobs.iter().map(|job| job.id.submitted_as());
            let failure = scheduler.client().cancel_jobs(&Vec::from_iter(ids)).err();
            Ok(Poll::Pending(
                failure.map(|error| error.to_string()).unwrap_or_default(),
            ))
        })
    }

    /// Asks, puts running jobs back in the queue, and sees that slurmctld has the queue on its disk.
    pub fn park(&self, context: Context<'_>) -> Result<Parked> {
        let (scheduler, console) = (Scheduler::on(self.control), context.console);
        let slurm = scheduler.client();
        let reservations = slurm.reservations()?;
        if self.jobs.is_empty() {
            return Ok(Parked {
                reservations,
                ..Parked::default()
            });
        }
        let agreed = slurm.running_jobs()?;
        if !agreed.is_empty() {
            console.confirm(&question(&agreed))?;
        }
        // Their `srun` or `salloc` ends with its host, so they could only start a node and fail.
        let interactive = slurm.interactive_jobs()?;
        let waiting = self
            .jobs
            .iter()
            .filter(|job| job.is_waiting() && interactive.iter().any(|(id, _)| **id == *job.id));
        let abandoned = Vec::from_iter(waiting.map(|job| job.id.clone()));
        if !abandoned.is_empty() {
            console.confirm(&format!(
                "Job {} is interactive and has yet to start, so it will be cancelled. Go on?",
                listed(&abandoned)
            ))?;
        }
        let nodes = Vec::from_iter(slurm.nodes()?.into_iter().map(|node| node.name));
        scheduler.drain(&nodes, "the cluster is down")?;

        let stop = || -> Result<Parked> {
            let running = slurm.running_jobs()?;
            let is_agreed = |job: &Job| agreed.iter().any(|known| known.id == job.id);
            if (running.iter()).any(|job| !job.can_requeue && !is_agreed(job)) {
                console.confirm(&question(&running))?;
            }
            let cancelled = [slurm.requeue(&running)?, abandoned].concat();
            slurm.cancel_jobs(&cancelled)?;
            let requeued = running.into_iter().filter(|job| job.can_requeue);
            Ok(Parked {
                requeued: requeued.map(|job| job.id).collect(),
                cancelled,
                waiting: Vec::new(),
                reservations,
            })
        };
        let mut parked = stop().context(
            "no machine was removed, since jobs may still be running. Run `slurmyard down` again, \
             or `slurmyard up` to put the drained nodes back in service",
        )?;
        if !parked.cancelled.is_empty() {
            console.note(&format!(
                "cancelled, as Slurm can't requeue them: job {}",
                listed(&parked.cancelled)
            ));
        }

        console.progress(None, "waiting for jobs to stop");
        let stopped = || (slurm.jobs()).is_ok_and(|jobs| jobs.iter().all(Job::is_waiting));
        if let Err(late) = wait::until_true("jobs to stop", JOBS_TO_END, stopped) {
            console.note(&late.to_string());
        }
        // Slurm would hold them back for two minutes, for the sake of nodes that will be gone.
        if let Err(error) = slurm.update_jobs(&parked.requeued, "StartTime=now") {
            console.note(&format!(
                "a requeued job may have to wait two minutes to start again: {error}"
            ));
        }
        parked.waiting = slurm.jobs()?;

        console.progress(None, "waiting for slurmctld to save its queue");
        let saved = JobState::on(self.control).and_then(|file| file.await_save(slurm));
        saved.context(
            "no machine was removed, since jobs would be lost. Once slurmctld can save, run `slurmyard down` again, \
             or `slurmyard up` to put the drained nodes back in service; `down --purge` deletes the jobs too",
        )?;
        Ok(parked)
    }
}

fn question(running: &[Job]) -> String {
    let doomed = running.iter().filter(|job| !job.can_requeue);
    let doomed = Vec::from_iter(doomed.map(|job| job.id.clone()));
    let fates = match doomed.len() {
        0 => "They start again after the next `up`".into(),
        count => format!(
            "Job {} will be cancelled, as Slurm can't requeue an interactive or `--no-requeue` job{}",
            listed(&doomed),
            match count < running.len() {
                true => "; the others start again after the next `up`",
                false => "",
            }
        ),
    };
    format!(
        "{} running job(s) will be stopped. {fates}. Go on?",
        running.len()
    )
}
