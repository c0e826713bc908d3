//! Decides from slurmctld's nodes and partitions what keeps jobs from starting. `status` and `doctor` share these
//! rules.

use std::collections::BTreeMap;

use slurm::client::{Node, PartitionState};

use crate::scheduler::is_ours_to_resume;

/// With less room than this, a disk counts as full: slurmctld, MariaDB and the daemon may fail to save at any moment.
pub const FULL_DISK_MIB: u64 = 100;

/// The prefixes of the reasons with which Slurm itself drains a node.
const SLURM_DRAIN_REASONS: [&str; 8] = [
    "batch job complete failure",
    "Duplicate jobid",
    "Epilog error",
    "Kill task failed",
    "Low ",
    "Prolog error",
    "SlurmdSpoolDir is full",
    "gres/",
];

/// Who took a node out of service.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TakenOutBy {
    Administrator,
    Audit,
    Fleet,
    HealthCheck,
    Rollout,
    Slurm,
    /// Also covers a reboot of the node's machine, after which the next `up` resumes the node too.
    Up,
}

pub fn taken_out_by(node: &Node) -> Option<TakenOutBy> {
    let starts = |start: &str| {
        node.reason
            .as_deref()
            .is_some_and(|reason| reason.starts_with(start))
    };
    Some(match () {
        () if !node.state.is_drained() && !node.state.is_down() => return None,
        () if is_ours_to_resume(node) => TakenOutBy::Up,
        () if starts(proto::tenants::DRAIN_REASON) => TakenOutBy::Audit,
        () if starts(proto::health::UNHEALTHY) => TakenOutBy::HealthCheck,
        () if starts(proto::AUTO_DRAIN_PREFIX) => TakenOutBy::Fleet,
        () if starts(proto::rollout::FAILED_REASON) => TakenOutBy::Rollout,
        () if SLURM_DRAIN_REASONS.into_iter().any(starts) => TakenOutBy::Slurm,
        () => TakenOutBy::Administrator,
    })
}

/// Whether the node is powered down, or is powering down or up.
pub fn is_off(node: &Node) -> bool {
    let flags = ["powered_down", "powering_up", "powering_down"];
    flags.iter().any(|flag| node.state.has_flag(flag))
}

/// Whether the node can't run jobs, though nobody intended that and the node is not powered down.
pub fn is_broken(node: &Node) -> bool {
    let is_at_fault = |by| !matches!(by, TakenOutBy::Administrator | TakenOutBy::Up);
    node.state.is_down()
        || node.state.is_invalid()
        || taken_out_by(node).is_some_and(is_at_fault)
        || !(node.state.is_responding() || is_off(node))
}

/// Even if somebody wants that, no job could start.
pub fn has_no_node_in_service(nodes: &[Node]) -> bool {
    !nodes.is_empty()
        && nodes
            .iter()
            .all(|node| taken_out_by(node).is_some() || is_in_maintenance(node))
}

/// Whether a reservation with the flag MAINT holds the node now.
pub fn is_in_maintenance(node: &Node) -> bool {
    node.state.has_flag("maintenance")
}

/// The partitions that are not UP, other than the fleet's own.
pub fn closed(partitions: &[PartitionState]) -> impl Iterator<Item = &PartitionState> {
    for_jobs(partitions).filter(|partition| partition.state != "UP")
}

pub fn are_all_closed(partitions: &[PartitionState]) -> bool {
    closed(partitions).next().is_some()
        && for_jobs(partitions).all(|partition| partition.state != "UP")
}

fn for_jobs(partitions: &[PartitionState]) -> impl Iterator<Item = &PartitionState> {
    partitions
        .iter()
        .filter(|partition| !partition.name.starts_with(roles::fleet::IDLE_PARTITION))
}

/// Pairs services with the output of `systemctl is-active`, which has no lines if systemd can't be asked.
pub fn service_states(names: &[String], output: &str) -> BTreeMap<String, String> {
    let states = output.lines().chain(std::iter::repeat("unknown"));
    (names.iter().cloned().zip(states.map(String::from))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_service_that_systemd_says_nothing_of_is_unknown() {
        let states = super::service_states(&["a".into(), "b".into()], "active\n");
        assert_eq!(Vec::from_iter(states.values()), ["active", "unknown"]);
    }
}
