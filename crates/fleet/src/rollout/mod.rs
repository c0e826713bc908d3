//! Moves static nodes to their pool's latest template, a canary first and then a few at a time.
//!
//! A rollout only assigns a [`NodeUpdate`] to nodes. The ordinary rules then drain, replace and resume them.

mod batch;
mod command;
mod handover;
pub mod in_place;
mod progress;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use self::batch::Waiting;
pub use self::command::{Limit, RolloutCommand};
pub use self::handover::Handover;
use crate::{Choice, FleetState, Machine, Pool, Time};

/// The drain reason of a node that is being updated. The node is resumed if its update is cancelled.
pub const ROLLING: &str = "its turn in a rollout";
/// Why a node is drained for replacement when an operator asks the scheduler for a fresh machine of the latest template.
pub const REIMAGE: &str = "reimage";
pub const UNDER_WAY: &str = "another rollout is under way; wait for it to end, or for the nodes that it has begun after `slurmyard rollout pause`";
const NONE_UNDER_WAY: &str = "no rollout is under way; see `slurmyard rollout status`";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub phase: Phase,
    /// No more updates start, and nodes that are only draining are resumed.
    pub is_paused: bool,
    pub max_unavailable: usize,
    /// By pool.
    pub moves: BTreeMap<String, Move>,
    /// Why the rollout stopped.
    pub failure: Option<String>,
    pub began: Time,
    pub ended: Option<Time>,
    /// The driver's own: how a canary is checked.
    pub check: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Moving,
    Done,
    Failed,
    RollingBack,
    RolledBack,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub from: String,
    pub to: String,
    /// The canary that passed its check.
    pub proved_by: Option<String>,
    /// The pool's choices at the start. With other types or zones a template keeps its name, but is untried.
    #[serde(default)]
    choices: Vec<Choice>,
}

/// One node's move to a template. The update ends when the node serves with a machine of that template.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeUpdate {
    pub pool: String,
    #[serde(rename = "shape")]
    pub template: String,
    pub purpose: Purpose,
    pub step: Step,
    pub since: Time,
    /// The node may have an unchecked machine, so only a check may run there.
    pub(crate) is_reserved: bool,
    /// The node has lost the machine that it served with, so a pause lets this finish.
    #[serde(default)]
    is_begun: bool,
    /// The id of a machine that must go whatever its template.
    replaces: Option<String>,
    /// The ids of the machines of this template that it has had.
    tried: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Canary,
    Batch,
    PutBack,
    Reimage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Draining,
    Replacing,
    /// The node is being patched, or runs the operator's command.
    Running,
    Rebooting,
    Checking,
    /// The node's earlier template keeps failing too, and is still retried.
    Stuck,
}

impl Rollout {
    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Moving | Phase::RollingBack)
    }
}

impl Move {
    fn is_overtaken(&self, pool: &Pool) -> bool {
        pool.template != self.to
            || self
                .choices
                .iter()
                .any(|choice| !pool.choices.contains(choice))
    }
}

impl NodeUpdate {
    fn new(pool: &str, template: &str, purpose: Purpose, now: Time) -> Self {
        Self {
            pool: pool.into(),
            template: template.into(),
            purpose,
            step: Step::Draining,
            since: now,
            is_reserved: purpose == Purpose::Canary,
            is_begun: false,
            replaces: None,
            tried: Vec::new(),
        }
    }

    pub(crate) fn is_met_by(&self, machine: &Machine) -> bool {
        machine.template == self.template && self.replaces.as_ref() != Some(&machine.id)
    }

    fn goes_forward(&self) -> bool {
        matches!(self.purpose, Purpose::Canary | Purpose::Batch)
    }
}

impl FleetState {
    /// The nodes that the driver must keep users' jobs from, while they still take a check's.
    pub fn to_reserve(&self) -> impl Iterator<Item = &String> {
        let reserved = self.updates.iter().filter(|(_, update)| update.is_reserved);
        reserved.map(|(node, _)| node)
    }

    /// Takes in how a check that [`crate::Decisions::checks`] asked for has ended.
    pub fn note_check(&mut self, node: &str, machine: &str, fault: Option<&str>, now: Time) {
        let is_awaited = |update: &&NodeUpdate| {
            update.purpose == Purpose::Canary && update.tried.last().is_some_and(|id| id == machine)
        };
        let Some(NodeUpdate { pool, template, .. }) =
            self.updates.get(node).filter(is_awaited).cloned()
        else {
            return;
        };
        if let Some(fault) = fault {
            return self.stop_rollout(format!("the canary {node} failed its check: {fault}"), now);
        }
        if let Some(moved) = self
            .rollout
            .as_mut()
            .and_then(|rollout| rollout.moves.get_mut(&pool))
        {
            moved.proved_by = Some(node.into());
        }
        self.settled.insert(pool, template);
        self.updates.remove(node);
    }

    fn stop_rollout(&mut self, why: String, now: Time) {
        self.revert(now);
        if let Some(rollout) = &mut self.rollout {
            (rollout.phase, rollout.is_paused) = (Phase::Failed, false);
            (rollout.failure, rollout.ended) = (Some(why), Some(now));
        }
    }

    /// New machines get the earlier template again, and so do the nodes that are on their way.
    fn revert(&mut self, now: Time) {
        for (pool, moved) in self
            .rollout
            .iter_mut()
            .flat_map(|rollout| &mut rollout.moves)
        {
            moved.proved_by = None;
            self.settled.insert(pool.clone(), moved.from.clone());
            let updates = self.updates.values_mut();
            for update in updates.filter(|update| update.pool == *pool && update.goes_forward()) {
                *update = NodeUpdate {
                    is_reserved: update.is_reserved,
                    is_begun: update.is_begun,
                    replaces: update.replaces.take(),
                    ..NodeUpdate::new(pool, &moved.from, Purpose::PutBack, now)
                };
            }
        }
    }
}
