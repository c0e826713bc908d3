//! The daemon's report of a rollout's progress.

use std::collections::BTreeMap;

use fleet::rollout::{Phase, Purpose, Step};
use fleet::{FleetState, Machine, Pool, Time};
use serde::{Deserialize, Serialize};

/// On control hosts, the cloud's settings for each nodeset's earlier templates.
pub const TEMPLATES: &str = "/var/lib/slurmyard/cluster/shapes.json";

/// What `rollout --json` prints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The phase of the latest rollout, if there has been one.
    pub state: Option<Phase>,
    pub paused: bool,
    pub failure: Option<String>,
    pub max_unavailable: Option<usize>,
    pub began: Option<Time>,
    pub ended: Option<Time>,
    /// The nodesets that the rollout moves, by name.
    pub nodesets: BTreeMap<String, Move>,
    /// The nodes that are being moved, by name.
    pub out: BTreeMap<String, Out>,
    /// The static nodes of any nodeset whose machines are not what the last `up` published.
    pub behind: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub from: String,
    pub to: String,
    /// The node that passed the check.
    pub canary: Option<String>,
    /// How many static nodes it has, and how many of them have a machine of `to`.
    pub nodes: usize,
    pub moved: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Out {
    pub purpose: Purpose,
    pub step: Step,
    pub since: Time,
}

impl Report {
    pub fn of(state: &FleetState, pools: &[Pool], machines: &[Machine]) -> Self {
        let rollout = state.rollout.as_ref();
        let moved = |pool: &Pool| {
            let moved = rollout?.moves.get(&pool.name)?;
            let statics = pool.static_machines(
                machines
                    .iter()
                    .filter(|machine| machine.template == moved.to),
            );
            let moved = Move {
                from: moved.from.clone(),
                to: moved.to.clone(),
                canary: moved.proved_by.clone(),
                nodes: pool.statics,
                moved: statics.len(),
            };
            Some((pool.name.clone(), moved))
        };
        let out = state.updates.iter().map(|(node, update)| {
            let out = Out {
                purpose: update.purpose,
                step: update.step,
                since: update.since,
            };
            (node.clone(), out)
        });
        let behind = pools.iter().flat_map(|pool| pool.behind(machines));
        Self {
            state: rollout.map(|rollout| rollout.phase),
            paused: rollout.is_some_and(|rollout| rollout.is_paused),
            failure: rollout.and_then(|rollout| rollout.failure.clone()),
            max_unavailable: rollout.map(|rollout| rollout.max_unavailable),
            began: rollout.map(|rollout| rollout.began),
            ended: rollout.and_then(|rollout| rollout.ended),
            nodesets: pools.iter().filter_map(moved).collect(),
            out: out.collect(),
            behind: behind.map(|machine| machine.node.clone()).collect(),
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, Some(Phase::Moving | Phase::RollingBack))
    }

    /// Nothing more will happen until somebody acts.
    pub fn is_at_rest(&self) -> bool {
        let is_moved = |out: &Out| out.purpose != Purpose::Reimage && out.step != Step::Stuck;
        (self.paused || !self.is_active()) && !self.out.values().any(is_moved)
    }
}
