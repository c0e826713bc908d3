//! What `plan` and `up` ask of a grid's daemon, where they would ask Slurm.

use std::collections::HashSet;

use anyhow::Result;
use fleet::Pool;
use host::session::Session;
use proto::daemon::{Request, Status};
use proto::demand::MachineState;
use spec::Cluster;

use super::joining;
use super::proposal::Proposal;
use super::report::Failure;
use super::risks::{Live, RESHAPED, Risks};
use crate::Context;
use crate::hosts::Hosts;
use crate::scheduler::ask_daemon;
use slurm::hostlist::short_list;

/// Refuses a change of scheduler, and gives a grid the risks that its busy machines make.
pub fn judge(mut proposal: Proposal, cluster: &Cluster, hosts: &Hosts) -> Proposal {
    let Some(old) = proposal.state.as_ref().map(|it| &it.applied) else {
        return proposal;
    };
    if !old.machines.is_empty() && old.is_grid == cluster.has_slurm() {
        let why = "a cluster can't change its `scheduler`: set it back, or first run `slurmyard down --purge`";
        proposal.risks.blockers.push(why.into());
    }
    if cluster.has_slurm() {
        return proposal;
    }
    let control = proposal
        .control
        .as_deref()
        .and_then(|name| hosts.session(name).ok());
    let status = control.and_then(|it| ask_daemon::<Status>(it, &Request::Status).ok());
    // A machine of another type is replaced only once it is free.
    let mut disturbed = std::mem::take(&mut proposal.risks.drains);
    disturbed.retain(|_, why| !why.starts_with(RESHAPED));
    let is_up = proposal
        .state
        .as_ref()
        .is_some_and(|it| !it.is_down && it.generation > 0);
    if status.is_none() && is_up && !disturbed.is_empty() {
        let nodes = short_list(&Vec::from_iter(disturbed.keys()));
        proposal.questions.push(format!(
            "{nodes} would be removed or disturbed, and the daemon can't say whether any is busy"
        ));
    }
    let machines = status
        .iter()
        .flat_map(|it| &it.grid)
        .flat_map(|it| &it.machines);
    let in_the_way = machines.filter(|it| it.is_busy && disturbed.contains_key(&it.name));
    let in_the_way = Vec::from_iter(in_the_way.map(|it| &it.name));

    let mut blockers = std::mem::take(&mut proposal.risks.blockers);
    blockers.extend((!in_the_way.is_empty()).then(|| {
        format!(
            "{} is busy or on lease, and would be removed or disturbed: free it or return it first",
            short_list(&in_the_way)
        )
    }));
    proposal.risks = Risks {
        blockers,
        ..Risks::default()
    };
    let pools = proposal.publication.iter().flat_map(|it| &it.plan.pools);
    let is_settled = status.is_some_and(|status| unsettled(&status, pools).is_empty());
    // With these, nothing of Slurm's is left to do.
    proposal.live = is_settled.then(Live::default);
    proposal.accounting = Some(Default::default());
    proposal
}

/// The static nodes that are not ready, and the machines that have yet to take their set-up.
fn unsettled<'p>(status: &Status, pools: impl IntoIterator<Item = &'p Pool>) -> Vec<&'p str> {
    let machines = status.grid.iter().flat_map(|it| &it.machines);
    let serves = |state| matches!(state, MachineState::Ready | MachineState::Outdated);
    let ready =
        HashSet::<&String>::from_iter(machines.filter(|it| serves(it.state)).map(|it| &it.name));
    let mut all = Vec::new();
    for pool in pools {
        for (index, node) in pool.nodes.iter().enumerate() {
            let is_behind = status
                .nodes
                .get(node)
                .is_some_and(|it| it.is_behind && it.agent.is_some());
            all.extend(
                (is_behind || index < pool.statics && !ready.contains(node)).then_some(&**node),
            );
        }
    }
    all
}

/// Returns once none is unsettled, with those that can't be settled for now.
pub fn wait_for_machines(
    context: Context<'_>,
    control: &Session,
    pools: &[Pool],
) -> Result<Vec<Failure>> {
    let boot_seconds = pools.iter().map(|it| it.boot_seconds).max();
    joining::wait_until_settled(context, control, boot_seconds.unwrap_or(0), |status| {
        let error = |node: &str| status.nodes.get(node)?.error.clone();
        let nodes = unsettled(status, pools).into_iter();
        Ok(nodes.map(|node| (node, error(node))).collect())
    })
}
