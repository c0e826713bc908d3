//! Corrects a restored queue by what has happened since the backup, before slurmctld starts any job.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context as _, Result};
use host::session::Session;
use host::wait::{self, Poll};
use slurm::client::{Client, JobId};

use super::common::{read_file, script, write_file};
use super::database::JobTable;
use super::history::{Corrections, History};
use super::job_state::JobState;
use super::staging::Staging;
use crate::Context;
use crate::job_ids::listed;
use crate::scheduler::Scheduler;

const SCHEDULING: &str = include_str!("scheduling.sh");
const PURGE_TIMEOUT: Duration = Duration::from_secs(90);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

/// Called with the backup's queue in place, and slurmctld stopped.
pub(super) fn prepare(control: &Session, staging: &Staging, queue: &JobState<'_>) -> Result<()> {
    let Some(history) = read_file::<History>(control, &staging.history())? else {
        return Ok(());
    };
    queue.skip_to(history.next_id)?;
    if history.has_ended_jobs() {
        control.stdout(&script(SCHEDULING, &["pause"]))?;
    }
    Ok(())
}

/// Called once slurmctld answers. Does nothing unless a restore is under way.
pub fn settle(context: Context<'_>, control: &Session) -> Result<()> {
    let scheduler = Scheduler::on(control);
    let slurm = scheduler.client();
    let path = Staging::find(control)?.history();
    if let Some(mut history) = read_file::<History>(control, &path)? {
        let corrections = history.corrections(&slurm.known_jobs()?);
        correct(context, slurm, &corrections).context(
            "can't remove the jobs that have ended from the restored queue; run `slurmyard up`",
        )?;
        history.runs.clear();
        history.records.extend(corrections.records);
        write_file(control, &path, &history)?;
        await_purge(context, slurm, &corrections.cancel);
    }
    if !(control.stdout(&script(SCHEDULING, &["is-paused"]))?).is_empty() {
        context.console.progress(None, "waiting for slurmctld");
        resume(control, slurm)
            .context("can't resume scheduling after the restore; run `slurmyard up`")?;
    }
    Ok(())
}

/// Each time that slurmctld starts, it tells accounting again of every ended job that it remembers.
fn await_purge(context: Context<'_>, slurm: Client<'_>, cancelled: &[JobId]) {
    let cancelled = HashSet::<_>::from_iter(cancelled);
    let what = "slurmctld to forget the jobs that have ended";
    let are_gone = || {
        context
            .console
            .progress(None, &format!("waiting for {what}"));
        (slurm.known_jobs())
            .is_ok_and(|jobs| !jobs.iter().any(|job| cancelled.contains(&job.id.whole())))
    };
    if !cancelled.is_empty()
        && let Err(late) = wait::until_true(what, PURGE_TIMEOUT, are_gone)
    {
        (context.console).note(&format!(
            "{late}; if slurmctld is reconfigured before it purges them, accounting will show them as cancelled"
        ));
    }
}

/// Gives the jobs that [`settle`] cancelled their true outcome in accounting. Called after the last reconfigure.
pub fn put_back_outcomes(context: Context<'_>, control: &Session) -> Result<()> {
    let staging = Staging::find(control)?;
    let history = read_file::<History>(control, &staging.history())?.unwrap_or_default();
    if !history.records.is_empty() {
        let scheduler = Scheduler::on(control);
        let slurm = scheduler.client();
        wait::until("accounting to catch up", ANSWER_TIMEOUT, || {
            Ok(match slurm.accounting_backlog()? {
                0 => Poll::Ready(()),
                count => Poll::Pending(format!("slurmdbd has yet to take {count} messages")),
            })
        })?;
        let table = JobTable {
            control,
            database: &JobState::on(control)?.settings.database,
            cluster: context.name,
        };
        table.put_back(&history.records)?;
    }
    staging.remove(control)
}

fn correct(context: Context<'_>, slurm: Client<'_>, corrections: &Corrections) -> Result<()> {
    let note = |text: String| context.console.note(&text);
    for (dependency, ids) in &corrections.dependencies {
        if let Err(error) = slurm.update_jobs(ids, &format!("Dependency={dependency}")) {
            note(format!(
                "job {} still depends on a job that has completed, and may never start; clear that with `scontrol update JobId=ID Dependency=`: {error:.300}",
                listed(ids),
                error = error.to_string()
            ));
        }
    }
    slurm.update_jobs(&corrections.delay, "StartTime=now+45")?;
    slurm.hold_jobs(&corrections.hold)?;
    slurm.cancel_jobs(&corrections.cancel)?;
    if !corrections.hold.is_empty() {
        note(format!(
            "cancelled or no longer needed since the backup, and so held until `scontrol release`: job {}",
            listed(&corrections.hold)
        ));
    }
    if !corrections.cancel.is_empty() {
        note(format!(
            "ended since the backup, and so not run again: job {}",
            listed(&corrections.cancel)
        ));
    }
    Ok(())
}

fn resume(control: &Session, slurm: Client<'_>) -> Result<()> {
    let partitions = slurm.partitions()?;
    control.stdout(&script(SCHEDULING, &["resume"]))?;
    let reopened = wait::until("slurmctld to answer", ANSWER_TIMEOUT, || {
        Ok(match slurm.partitions() {
            Ok(partitions) => Poll::Ready(partitions),
            Err(error) => Poll::Pending(error.to_string()),
        })
    })?;
    // A restart reopens the partitions that an administrator closed.
    for closed in partitions
        .iter()
        .filter(|partition| !reopened.contains(partition))
    {
        slurm.set_partition_state(&closed.name, &closed.state)?;
    }
    Ok(())
}
