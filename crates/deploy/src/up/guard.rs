//! Makes a change safe for jobs before it is made.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use host::command::Run;
use host::wait::{self, Poll};
use spec::Role;

use super::UpOptions;
use super::losses::Kind;
use super::proposal::Proposal;
use super::request::Request;
use super::risks::few;
use crate::Context;
use crate::hosts::Hosts;
use crate::scheduler::{SLURM_CONF, Scheduler};
use slurm::hostlist::short_list;

/// Refuses a change that would lose something, and waits for the nodes that must be empty.
pub fn make_safe(
    request: &Request<'_>,
    hosts: &mut Hosts,
    proposal: &mut Proposal,
    options: UpOptions<'_>,
) -> Result<()> {
    let drains = |it: &Proposal| it.risks.drains.keys().cloned().collect();
    guard(request, hosts, proposal, options, drains)?;
    // Only a slurmctld that has read a file of ours has a queue to take back from the disk.
    let old = proposal
        .reconfiguration
        .as_ref()
        .and_then(|it| it.old.as_ref());
    match (&proposal.control, old, &proposal.live) {
        (Some(control), Some(old), Some(_)) => {
            super::reconfiguration::refuse_unless_queue_is_saved(hosts.session(control)?, old)
        }
        _ => Ok(()),
    }
}

/// Likewise for the start of an upgrade, which leaves most nodes their jobs.
pub fn make_upgrade_safe(
    request: &Request<'_>,
    hosts: &mut Hosts,
    proposal: &mut Proposal,
    options: UpOptions<'_>,
) -> Result<()> {
    // The new release's commands can't ask the old slurmctld. The run that installed them has drained.
    if proposal.live.is_none() && proposal.upgrade.as_ref().is_some_and(|it| !it.is_unbegun) {
        return Ok(());
    }
    guard(request, hosts, proposal, options, |it| {
        it.early_drains.clone()
    })
}

fn guard(
    request: &Request<'_>,
    hosts: &mut Hosts,
    proposal: &mut Proposal,
    options: UpOptions<'_>,
    drains: fn(&Proposal) -> Vec<String>,
) -> Result<()> {
    let context = request.context;
    let is_risky = proposal.risks.reconfigures
        || !proposal.risks.drains.is_empty()
        || !withdrawn(proposal).is_empty();
    if is_risky
        && proposal.live.is_none()
        && proposal
            .state
            .as_ref()
            .is_none_or(|state| state.restoring.is_none())
        && revive(context, hosts, proposal)?
    {
        *proposal = Proposal::agreed(request, hosts)?;
    }
    let nodes = drains(proposal);
    let withdrawn = withdrawn(proposal);
    let needs_queue = !nodes.is_empty() || !withdrawn.is_empty();
    let Some(control) = proposal.control.clone().filter(|_| needs_queue) else {
        return Ok(());
    };
    let scheduler = Scheduler::on_control(hosts.session(&control)?);
    if proposal.live.is_none() {
        // A controller that has never run on this machine has started no job that still runs.
        if !scheduler.is_running("slurmctld")?
            && !proposal.stopped_services(&control).contains(&"slurmctld")
        {
            return Ok(());
        }
        let unknown = match nodes.is_empty() {
            true => format!("a job needs {}", few(&withdrawn)),
            false => format!("{} has jobs", short_list(&nodes)),
        };
        bail!(
            "slurmctld does not answer, so nobody can tell whether {unknown}; \
             see `slurmyard logs slurmctld`, or undo that part of the change for now"
        );
    }
    if nodes.is_empty() {
        return Ok(());
    }
    if drain(context, &scheduler, &nodes, options.drain_timeout)? {
        // Others have submitted and edited in the meantime.
        *proposal = Proposal::agreed(request, hosts)?;
    }
    Ok(())
}

/// What the change takes away that a job may need.
fn withdrawn(proposal: &Proposal) -> Vec<String> {
    let users = proposal.losses.iter().filter(|it| it.kind == Kind::User);
    let users = users.map(|it| format!("user {}", it.name));
    let of_slurm = proposal
        .reconfiguration
        .iter()
        .flat_map(|it| it.withdrawn());
    let of_slurm = of_slurm.map(|(noun, name)| format!("{noun} {name}"));
    of_slurm.chain(users).collect()
}

/// Starts a stopped controller on the configuration it has. Says whether it is worth asking about jobs again.
fn revive(context: Context<'_>, hosts: &Hosts, proposal: &Proposal) -> Result<bool> {
    let Some((state, control)) = proposal.state.as_ref().zip(proposal.control.as_deref()) else {
        return Ok(false);
    };
    let mut changes = (proposal.host_changes.iter())
        .filter(|(name, _)| name == control)
        .flat_map(|(_, changes)| changes);
    if changes.any(|it| it.drift && it.is_to_file(SLURM_CONF)) {
        super::reconfiguration::put_back_last_good(hosts.session(control)?)?;
    }
    if !proposal.stopped_services(control).contains(&"slurmctld") {
        return Scheduler::on_control(hosts.session(control)?).is_running("slurmctld");
    }
    context
        .console
        .progress(None, "waiting for slurmctld to start, to ask it about jobs");
    for host in state
        .applied
        .host_with(Role::Accounting)
        .into_iter()
        .chain([control])
    {
        let mut stopped = proposal.stopped_services(host);
        stopped.retain(|service| *service != "slurmd");
        if !stopped.is_empty() {
            // If this fails, the new configuration may be the cure.
            let start = Run::new(["systemctl", "start", "--"]).args(stopped);
            hosts
                .session(host)?
                .output(&start.timeout(Duration::from_secs(300)))?;
        }
    }
    Ok(true)
}

/// Says whether there were jobs to wait for.
fn drain(
    context: Context<'_>,
    scheduler: &Scheduler<'_>,
    nodes: &[String],
    timeout: Duration,
) -> Result<bool> {
    let mut waited = false;
    let what = format!("{} to drain", short_list(nodes));
    let emptied = wait::until(&what, timeout, || {
        // Each time, since one that the fleet or a health check had out may have come back.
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
