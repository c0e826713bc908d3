//! What the nodes' states in Slurm mean for a rollout in place.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use fleet::rollout::in_place::Availability;
use proto::rollout::FAILED_REASON;
use slurm::client::Node;

pub struct Nodes {
    all: HashMap<String, Node>,
    /// A node whose jobs are all suspended looks idle.
    held: HashSet<String>,
}

/// What to do with a node whose turn has failed.
#[derive(Debug, PartialEq)]
pub enum AfterFailure {
    Drain,
    /// Somebody else keeps the node out of service, or is replacing its machine.
    Leave,
    /// The node is silent, and will soon either answer or be down.
    Wait,
}

impl Nodes {
    pub fn ask() -> Result<Self> {
        let nodes = local::slurm().partitions_nodes()?.into_iter();
        let jobs = local::slurm().allocations()?.into_iter();
        Ok(Self {
            all: nodes.map(|node| (node.name.clone(), node)).collect(),
            held: jobs.flat_map(|job| job.nodes).collect(),
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.all.contains_key(name)
    }

    pub fn has_job(&self, name: &str) -> bool {
        self.held.contains(name) || self.all.get(name).is_some_and(|node| node.state.is_busy())
    }

    pub fn availability(&self, name: &str) -> Availability {
        let Some(node @ Node { state, .. }) = self.all.get(name) else {
            return Availability::Away;
        };
        let is_out = state.is_drained() || state.is_down() || state.has_flag("fail");
        let is_ours = is_left_broken(node) && state.is_responding();
        if is_out && !is_ours || state.has_flag("powered_down") {
            Availability::Away
        } else if self.has_job(name) || !state.is_responding() {
            Availability::Busy
        } else if is_ours {
            Availability::LeftBroken
        } else {
            Availability::Idle
        }
    }

    /// A drain would keep the autoscaler from replacing a dead machine, and would erase an administrator's reason.
    pub fn after_failure(&self, name: &str, is_healed: bool) -> AfterFailure {
        let Some(Node { state, reason, .. }) = self.all.get(name) else {
            return AfterFailure::Leave;
        };
        // These drains would be lifted without the node's update.
        let is_brief = |reason: &str| {
            [proto::health::UNHEALTHY, proto::OUR_REASON]
                .iter()
                .any(|start| reason.starts_with(start))
        };
        match () {
            () if state.is_drained() && !reason.as_deref().is_some_and(is_brief) => {
                AfterFailure::Leave
            }
            () if is_healed && state.is_down() => AfterFailure::Leave,
            () if is_healed && !state.is_responding() => AfterFailure::Wait,
            () => AfterFailure::Drain,
        }
    }
}

pub fn is_left_broken(node: &Node) -> bool {
    node.state.is_drained()
        && (node.reason.as_ref()).is_some_and(|reason| reason.starts_with(FAILED_REASON))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(state: &str, reason: &str) -> Nodes {
        let node = Node {
            name: "n".into(),
            state: state.parse().unwrap(),
            reason: Some(reason.into()),
            cpus: 1,
            allocated_cpus: 0,
            memory_mib: 1,
        };
        Nodes {
            all: [("n".into(), node)].into(),
            held: HashSet::new(),
        }
    }

    #[test]
    fn a_failure_erases_no_reason_and_stops_no_healing() {
        use AfterFailure::{Drain, Leave, Wait};
        for (state, reason, on_site, on_cloud) in [
            ("idle", "", Drain, Drain),
            ("idle+drain", "bad disk", Leave, Leave),
            ("idle+drain", "slurmyard health: no /home", Drain, Drain),
            ("down", "slurmyard fleet: its machine is gone", Drain, Leave),
            ("mixed+not_responding", "", Drain, Wait),
        ] {
            let fates =
                [false, true].map(|is_healed| one(state, reason).after_failure("n", is_healed));
            assert_eq!(fates, [on_site, on_cloud], "{state} {reason}");
        }
    }

    #[test]
    fn only_a_node_that_a_rollout_drained_is_taken_back() {
        use Availability::{Away, Busy, Idle, LeftBroken};
        for (state, reason, wanted) in [
            ("idle+maintenance", "", Idle),
            ("idle+not_responding", "", Busy),
            ("idle+drain", "bad disk", Away),
            ("down+drain", "rollout failed: x", LeftBroken),
            ("down+drain+not_responding", "rollout failed: x", Away),
        ] {
            assert_eq!(
                one(state, reason).availability("n"),
                wanted,
                "{state} {reason}"
            );
        }
    }
}
