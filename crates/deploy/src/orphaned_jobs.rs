//! Jobs that Slurm has as running after a restore or a power cut, and that are gone from their nodes.

use anyhow::Result;
use host::command::Run;
use host::parallel;
use host::session::Session;
use slurm::client::{Job, JobId};

use crate::hosts::Hosts;
use crate::job_ids::listed;
use crate::scheduler::Scheduler;

/// Seconds since 1970, by the controller's clock.
pub fn controller_time(control: &Session) -> Result<u64> {
    Ok(control.stdout(&Run::new(["date", "+%s"]))?.trim().parse()?)
}

/// Slurm would show them as running for half an hour, and then drop them. Returns notes for the operator.
pub fn requeue(hosts: &Hosts, control: &Session, started_before: u64) -> Result<Vec<String>> {
    let scheduler = Scheduler::on(control);
    let slurm = scheduler.client();
    let mut old = slurm.running_jobs()?;
    old.retain(|job| !job.is_configuring() && job.started.is_some_and(|at| at <= started_before));
    // A node that does not answer may still have its job, and is left to Slurm.
    let is_gone = |job: &Job| {
        let is_gone_from = |machine: &String| {
            let ask = |session| {
                Scheduler::on(session)
                    .client()
                    .has_local_steps(Some(job.number))
            };
            hosts
                .session(machine)
                .is_ok_and(|session| ask(session) == Ok(false))
        };
        // The host of an `srun` or `salloc` has no step even of a job that lives.
        let first_node = (job.nodes.first()).filter(|_| !job.nodes.contains(&job.host));
        is_gone_from(&job.host) && first_node.is_none_or(is_gone_from)
    };
    let mut gone = Vec::new();
    for batch in old.chunks(64) {
        let found = parallel::map(batch, |job| is_gone(job).then(|| job.clone()));
        gone.extend(found.into_iter().flatten());
    }
    let cancelled = slurm.requeue(&gone)?;
    slurm.cancel_jobs(&cancelled)?;
    let requeued = gone.into_iter().filter(|job| job.can_requeue);
    let note = |ids: Vec<JobId>, fate| {
        let list = listed(&ids);
        (!ids.is_empty()).then(|| format!("no longer on their nodes, and so {fate}: job {list}"))
    };
    let notes = [
        note(
            requeued.map(|job| job.id).collect(),
            "put back in the queue",
        ),
        note(cancelled, "cancelled, as Slurm can't requeue them"),
    ];
    Ok(notes.into_iter().flatten().collect())
}
