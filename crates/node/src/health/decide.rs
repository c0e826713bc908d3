//! Decides from a node's health and its state in Slurm whether to drain or resume the node. No I/O.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use proto::REPLACE_PREFIX;
use proto::health::UNHEALTHY;
use slurm::client::{Node, NodeState};

#[derive(Debug, Clone, PartialEq)]
pub enum Health {
    Good,
    /// A check gave no result, which neither drains a node nor resumes it.
    Unknown,
    Bad(String),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Nothing,
    Drain(String),
    Resume,
}

impl Health {
    /// The worse of the two results. After a failure, `next` is not run.
    pub fn and(self, next: impl FnOnce() -> Self) -> Self {
        if let Self::Bad(_) = self {
            return self;
        }
        match next() {
            Self::Good => self,
            worse => worse,
        }
    }
}

const FOR_HEALTH: &str = "it is unhealthy: ";

/// Whether the node is in service, or was drained only by the health checks.
pub fn is_ours(state: &NodeState, reason: &str) -> bool {
    let is_out = state.is_drained() || state.is_down() || state.has_flag("fail");
    !is_out || reason.starts_with(UNHEALTHY)
}

pub fn action(health: &Health, state: &NodeState, reason: &str, should_replace: bool) -> Action {
    match health {
        _ if !is_ours(state, reason) => Action::Nothing,
        Health::Bad(cause) if should_replace => {
            Action::Drain(format!("{REPLACE_PREFIX}{FOR_HEALTH}{cause}"))
        }
        Health::Bad(cause) if state.is_drained() && reason.ends_with(cause) => Action::Nothing,
        Health::Bad(cause) => Action::Drain(format!("{UNHEALTHY}{cause}")),
        Health::Good if state.is_drained() => Action::Resume,
        Health::Good | Health::Unknown => Action::Nothing,
    }
}

/// With over a fifth of the nodes that are up failing, and at least three, new machines would fail too.
pub fn is_over_unhealthy_threshold(nodes: &[Node]) -> bool {
    let is_being_replaced = |reason: &str| {
        reason
            .strip_prefix(REPLACE_PREFIX)
            .is_some_and(|rest| rest.starts_with(FOR_HEALTH))
    };
    let is_unhealthy = |node: &Node| {
        (node.reason.as_ref())
            .is_some_and(|reason| reason.starts_with(UNHEALTHY) || is_being_replaced(reason))
    };
    let up: HashMap<&str, bool> = (nodes.iter().filter(|node| node.state.is_responding()))
        .map(|node| (node.name.as_str(), is_unhealthy(node)))
        .collect();
    let unhealthy = up.values().filter(|is_unhealthy| **is_unhealthy).count();
    unhealthy >= 3 && unhealthy * 5 > up.len()
}

/// The controller read its clock at some time within `ours`, so a slow answer is no skew.
pub fn clock(ours: RangeInclusive<u64>, theirs: u64, max_skew: u64) -> Health {
    let bad = |way| format!("the node's clock is over {max_skew} s {way} the controller's");
    if ours.start().saturating_sub(theirs) > max_skew {
        Health::Bad(bad("ahead of"))
    } else if theirs.saturating_sub(*ours.end()) > max_skew {
        Health::Bad(bad("behind"))
    } else {
        Health::Good
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_drain_is_changed_or_lifted() {
        let (bad, ours) = (Health::Bad("x".into()), "slurmyard health: x");
        let doom = Action::Drain("slurmyard replaces it: it is unhealthy: x".into());
        for (health, state, reason, should_replace, wanted) in [
            (&bad, "mixed", "none", false, Action::Drain(ours.into())),
            (&bad, "idle+drain", ours, false, Action::Nothing),
            (&bad, "idle+drain", ours, true, doom),
            (&bad, "idle+drain", "bad fan", true, Action::Nothing),
            (&bad, "down", "bad fan", false, Action::Nothing),
            (&Health::Good, "idle+drain", ours, false, Action::Resume),
            (
                &Health::Good,
                "idle+drain",
                "bad fan",
                false,
                Action::Nothing,
            ),
            (&Health::Unknown, "idle+drain", ours, false, Action::Nothing),
            (&Health::Unknown, "idle", "none", false, Action::Nothing),
        ] {
            let done = action(health, &state.parse().unwrap(), reason, should_replace);
            assert_eq!(done, wanted, "{health:?} {state} {reason}");
        }
    }

    #[test]
    fn a_slow_answer_is_not_a_wrong_clock() {
        assert_eq!(clock(1000..=1500, 1250, 60), Health::Good);
        assert!(
            matches!(clock(1000..=1001, 900, 60), Health::Bad(cause) if cause.contains("ahead"))
        );
        assert!(
            matches!(clock(1000..=1001, 1100, 60), Health::Bad(cause) if cause.contains("behind"))
        );
    }

    #[test]
    fn machines_are_not_replaced_when_many_fail() {
        let nodes = |unhealthy, all| {
            Vec::from_iter((0..all).map(|index| Node {
                name: format!("n{index}"),
                state: "idle".parse().unwrap(),
                reason: (index < unhealthy).then(|| format!("{UNHEALTHY}x")),
                cpus: 1,
                allocated_cpus: 0,
                memory_mib: 1,
            }))
        };
        let judged = [(1, 1), (3, 15), (3, 14)]
            .map(|(unhealthy, all)| is_over_unhealthy_threshold(&nodes(unhealthy, all)));
        assert_eq!(judged, [false, false, true]);
    }
}
