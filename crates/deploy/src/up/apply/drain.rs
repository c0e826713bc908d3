//! Drains nodes, and waits for their jobs to end.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use host::wait::{self, Poll};
use slurm::hostlist::short_list;

use crate::Context;
use crate::hosts::Hosts;
use crate::job_ids::few;
use crate::scheduler::Scheduler;
use crate::up::observed::Observed;
use crate::up::plan::Plan;

/// Says whether there were jobs to wait for. Fails if the plan could harm jobs that slurmctld does not list.
/// `nodes` is sorted.
pub fn empty(
    context: Context<'_>,
    hosts: &Hosts,
    observed: &Observed,
    plan: &Plan,
    nodes: &[String],
    timeout: Duration,
) -> Result<bool> {
    let withdrawn = plan.withdrawn();
    let needs_queue = !nodes.is_empty() || !withdrawn.is_empty();
    let Some(control) = observed.control.as_deref().filter(|_| needs_queue) else {
        return Ok(false);
    };
    let scheduler = Scheduler::on(hosts.session(control)?);
    if observed.live.is_none() {
        // A controller that has never run on this machine has started no job that still runs.
        if !scheduler.is_running("slurmctld")?
            && !plan.stopped_services(control).contains(&"slurmctld")
        {
            return Ok(false);
        }
        let unknown = match nodes.is_empty() {
            true => format!("a job needs {}", few(&withdrawn)),
            false => format!("{} has jobs", short_list(nodes)),
        };
        bail!(
            "slurmctld does not answer, so nobody can tell whether {unknown}; \
             see `slurmyard logs slurmctld`, or undo that part of the change for now"
        );
    }
    if nodes.is_empty() {
        return Ok(false);
    }
    wait_for_jobs(context, &scheduler, nodes, timeout)
}

fn wait_for_jobs(
    context: Context<'_>,
    scheduler: &Scheduler<'_>,
    nodes: &[String],
    timeout: Duration,
) -> Result<bool> {
    let mut waited = false;
    let what = format!("{} to drain", short_list(nodes));
    let emptied = wait::until(&what, timeout, || {
        // Each time, since a node that the autoscaler or a health check had drained may be back.
        scheduler
            .drain(nodes, "waiting to be changed by `up`")
            .context("slurmctld stopped answering")?;
        let jobs = scheduler
            .client()
            .jobs()
            .context("slurmctld stopped answering")?;
        let busy = jobs.iter().filter(|job| {
            job.nodes
                .iter()
                .any(|node| nodes.binary_search(node).is_ok())
        });
        let ids: Vec<&str> = busy.map(|job| job.id.as_str()).collect();
        if ids.is_empty() {
            return Ok(Poll::Ready(()));
        }
        waited = true;
        context
            .console
            .progress(None, &format!("waiting for {what}: job {}", few(&ids)));
        Ok(Poll::Pending(format!(
            "job {} is still there. The nodes stay drained: run `up` again to go on waiting, \
             or with the change undone to resume them",
            few(&ids)
        )))
    });
    emptied.map(|()| waited)
}
