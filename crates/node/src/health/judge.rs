//! From a node's health and what Slurm has for it to a drain, a return, or nothing.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use proto::DOOMED;
use proto::health::UNHEALTHY;
use slurm::client::{Node, NodeState};

#[derive(Debug, Clone, PartialEq)]
pub enum Health {
    Good,
    /// A check gave no answer, which neither drains a node nor returns it.
    Unknown,
    Bad(String),
}

#[derive(Debug, PartialEq)]
pub enum Act {
    Nothing,
    Drain(String),
    Resume,
}

impl Health {
    /// The worse of the two. After a failure, nothing more is looked at.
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

/// In service, or out of it only for its health.
pub fn is_ours(state: &NodeState, reason: &str) -> bool {
    let is_out = state.is_drained() || state.is_down() || state.has_flag("fail");
    !is_out || reason.starts_with(UNHEALTHY)
}

pub fn act(health: &Health, state: &NodeState, reason: &str, is_doomed: bool) -> Act {
    match health {
        _ if !is_ours(state, reason) => Act::Nothing,
        Health::Bad(cause) if is_doomed => Act::Drain(format!("{DOOMED}{FOR_HEALTH}{cause}")),
        Health::Bad(cause) if state.is_drained() && reason.ends_with(cause) => Act::Nothing,
        Health::Bad(cause) => Act::Drain(format!("{UNHEALTHY}{cause}")),
        Health::Good if state.is_drained() => Act::Resume,
        Health::Good | Health::Unknown => Act::Nothing,
    }
}

/// With over a fifth of the nodes that are up failing, and at least three, new machines would fail too.
pub fn is_epidemic(nodes: &[Node]) -> bool {
    let is_doomed = |reason: &str| {
        reason
            .strip_prefix(DOOMED)
            .is_some_and(|it| it.starts_with(FOR_HEALTH))
    };
    let is_sick = |node: &Node| {
        (node.reason.as_ref()).is_some_and(|it| it.starts_with(UNHEALTHY) || is_doomed(it))
    };
    let up: HashMap<&str, bool> = (nodes.iter().filter(|node| node.state.is_responding()))
        .map(|node| (node.name.as_str(), is_sick(node)))
        .collect();
    let sick = up.values().filter(|is_sick| **is_sick).count();
    sick >= 3 && sick * 5 > up.len()
}

/// The controller read its clock at some time within `ours`, so a slow answer is no skew.
pub fn clock(ours: RangeInclusive<u64>, theirs: u64, max_skew: u64) -> Health {
    let bad = |way| format!("its clock is over {max_skew} s {way} the controller's");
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
        let doom = Act::Drain("slurmyard replaces it: it is unhealthy: x".into());
        for (health, state, reason, is_doomed, wanted) in [
            (&bad, "mixed", "none", false, Act::Drain(ours.into())),
            (&bad, "idle+drain", ours, false, Act::Nothing),
            (&bad, "idle+drain", ours, true, doom),
            (&bad, "idle+drain", "bad fan", true, Act::Nothing),
            (&bad, "down", "bad fan", false, Act::Nothing),
            (&Health::Good, "idle+drain", ours, false, Act::Resume),
            (&Health::Good, "idle+drain", "bad fan", false, Act::Nothing),
            (&Health::Unknown, "idle+drain", ours, false, Act::Nothing),
            (&Health::Unknown, "idle", "none", false, Act::Nothing),
        ] {
            let done = act(health, &state.parse().unwrap(), reason, is_doomed);
            assert_eq!(done, wanted, "{health:?} {state} {reason}");
        }
    }

    #[test]
    fn a_slow_answer_is_not_a_wrong_clock() {
        assert_eq!(clock(1000..=1500, 1250, 60), Health::Good);
        assert!(matches!(clock(1000..=1001, 900, 60), Health::Bad(it) if it.contains("ahead")));
        assert!(matches!(clock(1000..=1001, 1100, 60), Health::Bad(it) if it.contains("behind")));
    }

    #[test]
    fn machines_are_not_replaced_when_many_fail() {
        let nodes = |sick, all| {
            Vec::from_iter((0..all).map(|index| Node {
                name: format!("n{index}"),
                state: "idle".parse().unwrap(),
                reason: (index < sick).then(|| format!("{UNHEALTHY}x")),
                cpus: 1,
                allocated_cpus: 0,
                memory_mib: 1,
            }))
        };
        let judged = [(1, 1), (3, 15), (3, 14)].map(|(sick, all)| is_epidemic(&nodes(sick, all)));
        assert_eq!(judged, [false, false, true]);
    }
}
