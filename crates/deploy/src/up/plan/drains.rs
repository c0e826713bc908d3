//! Decides which nodes must be empty before a change, and which can go back into service.

use std::collections::BTreeMap;
use std::fmt;

use host::{Action, Change, Cost, Subject};
use roles::Hardware;
use spec::{Origin, Share};

use super::inputs::PlanInputs;
use crate::scheduler::is_ours_to_resume;
use crate::slurm_conf::SLURM_CONF;
use crate::state::Applied;
use crate::up::observed::{replaced, shown};

#[derive(Default)]
pub struct NodeActions {
    /// By node, why the node must have no job.
    pub drains: BTreeMap<String, DrainReason>,
    /// The nodes that slurmyard drained earlier, and that can go back into service.
    pub resumes: Vec<String>,
}

#[derive(Clone)]
pub enum DrainReason {
    Hardware {
        old: Hardware,
        new: Hardware,
    },
    /// A change on the node that its jobs would feel.
    Change(Change),
    Replaced,
    ServerMoves,
    FileServerReplaced,
    PluginChanges,
    Leaves,
}

impl fmt::Display for DrainReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hardware { old, new } => write!(f, "the node changes from {old} to {new}"),
            Self::Change(Change {
                action, subject, ..
            }) => write!(f, "to {} {subject}", action.name()),
            Self::Replaced => f.write_str("the node's machine is replaced"),
            Self::ServerMoves => f.write_str("the controller or the database moves"),
            Self::FileServerReplaced => f.write_str("the server of a share is replaced"),
            Self::PluginChanges => f.write_str("a plugin that running jobs depend on changes"),
            Self::Leaves => f.write_str("the node leaves the cluster"),
        }
    }
}

impl NodeActions {
    pub fn of(inputs: &PlanInputs<'_>) -> Self {
        let drains = drains(inputs);
        let nodes = inputs.live.iter().flat_map(|live| &live.nodes);
        let resumable =
            nodes.filter(|node| is_ours_to_resume(node) && !drains.contains_key(&node.name));
        Self {
            resumes: resumable.map(|node| node.name.clone()).collect(),
            drains,
        }
    }

    pub fn changes(&self) -> Vec<(String, Change)> {
        let node = |action| Change::new(action, Subject::Node);
        let drain = |why: &DrainReason| {
            node(Action::Drain)
                .cost(Cost::Drain)
                .detail(why.to_string())
        };
        let drains = self
            .drains
            .iter()
            .map(|(name, why)| (name.clone(), drain(why)));
        let resumes = self
            .resumes
            .iter()
            .map(|name| (name.clone(), node(Action::Resume)));
        drains.chain(resumes).collect()
    }
}

/// The nodes that must be empty if Slurm's configuration changes, but no machine other than these hosts.
pub fn for_changes_to(inputs: &PlanInputs<'_>, hosts: &[&str]) -> Vec<String> {
    let mut changes = inputs.host_changes.to_vec();
    changes.retain(|(name, _)| hosts.contains(&name.as_str()));
    let narrower = PlanInputs {
        host_changes: &changes,
        ..*inputs
    };
    drains(&narrower).into_keys().collect()
}

/// The nodes that can each be changed as their own jobs end, after the servers and while the others run jobs.
///
/// That is none if the servers' part of the change would cut off a node that does not have its own part yet.
pub fn one_by_one(
    drains: &BTreeMap<String, DrainReason>,
    host_changes: &[(String, Vec<Change>)],
) -> Vec<String> {
    let binds_all = |change: &Change| {
        change.is_to_file(SLURM_CONF)
            || change.service() == Some("munge")
            || change.cost == Cost::Drain
                && (change.action == Action::Remove || matches!(change.subject, Subject::Mount(_)))
    };
    if (host_changes.iter().flat_map(|(_, changes)| changes)).any(binds_all) {
        return Vec::new();
    }
    let names = host_changes.iter().map(|(name, _)| name);
    let own = names.filter(|name| matches!(drains.get(*name), Some(DrainReason::Change(_))));
    own.cloned().collect()
}

/// Where a node has several reasons, the later one stands.
fn drains(inputs: &PlanInputs<'_>) -> BTreeMap<String, DrainReason> {
    let (old, next) = (inputs.state.applied.nodes(), inputs.next.nodes());
    let mut drains = BTreeMap::new();
    for (&name, &old) in &old {
        if let Some(&new) = next.get(name).filter(|new| new.disturbs_jobs_of(old)) {
            let (old, new) = (old.clone(), new.clone());
            drains.insert(name.to_owned(), DrainReason::Hardware { old, new });
        }
    }
    for (name, changes) in inputs.host_changes {
        if old.contains_key(name.as_str())
            && let Some(change) = changes.iter().find(|change| change.cost == Cost::Drain)
        {
            drains.insert(name.clone(), DrainReason::Change(shown(change.clone())));
        }
    }
    for node in replaced(inputs.machine_changes).filter(|name| old.contains_key(name)) {
        drains.insert(node.into(), DrainReason::Replaced);
    }
    if let Some(why) = reason_to_drain_all(inputs) {
        // Of a Slurm that is being adopted, only Slurm itself knows the nodes.
        let all = old.keys().copied().chain(inputs.live_nodes());
        drains.extend(all.map(|name| (name.to_owned(), why.clone())));
    }
    let leaving = inputs.leaving().into_iter();
    drains.extend(leaving.map(|name| (name.to_owned(), DrainReason::Leaves)));
    drains
}

/// Jobs outlive the reinstall of a host that keeps its roles, unless their files are on that host.
fn reason_to_drain_all(inputs: &PlanInputs<'_>) -> Option<DrainReason> {
    let old = &inputs.state.applied;
    for host in replaced(inputs.machine_changes) {
        let roles = |applied: &Applied| Some(applied.machine(host)?.roles.clone());
        let serves = |share: &Share| matches!(&share.origin, Origin::Served { server, .. } if server == host);
        if roles(old).is_none_or(|old| Some(old) != roles(inputs.next)) {
            return Some(DrainReason::ServerMoves);
        }
        if inputs.has_nfs && inputs.cluster.shares.iter().any(serves) {
            return Some(DrainReason::FileServerReplaced);
        }
    }
    (!old.drain_key.is_empty() && old.drain_key != inputs.next.drain_key)
        .then_some(DrainReason::PluginChanges)
}

#[cfg(test)]
mod tests;
