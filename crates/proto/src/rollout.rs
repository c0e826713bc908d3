//! How a rollout is going, as the daemon tells it.

use std::collections::BTreeMap;

use fleet::rollout::{Phase, Purpose, Step};
use fleet::{Machine, Memory, Pool, Time};
use serde::{Deserialize, Serialize};

/// On control hosts, the cloud's settings for each nodeset's earlier shapes.
pub const SHAPES: &str = "/var/lib/slurmyard/cluster/shapes.json";

/// What `rollout --json` prints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// That of the latest rollout, if there has been one.
    pub state: Option<Phase>,
    pub paused: bool,
    pub failure: Option<String>,
    pub max_unavailable: Option<usize>,
    pub began: Option<Time>,
    pub ended: Option<Time>,
    /// Those that it moves, by name.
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
    pub fn of(memory: &Memory, pools: &[Pool], machines: &[Machine]) -> Self {
        let rollout = memory.rollout.as_ref();
        let moved = |pool: &Pool| {
            let moved = rollout?.moves.get(&pool.name)?;
            let statics = pool.static_machines(machines.iter().filter(|it| it.shape == moved.to));
            let moved = Move {
                from: moved.from.clone(),
                to: moved.to.clone(),
                canary: moved.proved_by.clone(),
                nodes: pool.statics,
                moved: statics.len(),
            };
            Some((pool.name.clone(), moved))
        };
        let out = memory.turns.iter().map(|(node, turn)| {
            let out = Out {
                purpose: turn.purpose,
                step: turn.step,
                since: turn.since,
            };
            (node.clone(), out)
        });
        let behind = pools.iter().flat_map(|pool| pool.behind(machines));
        Self {
            state: rollout.map(|it| it.phase),
            paused: rollout.is_some_and(|it| it.is_paused),
            failure: rollout.and_then(|it| it.failure.clone()),
            max_unavailable: rollout.map(|it| it.max_unavailable),
            began: rollout.map(|it| it.began),
            ended: rollout.and_then(|it| it.ended),
            nodesets: pools.iter().filter_map(moved).collect(),
            out: out.collect(),
            behind: behind.map(|it| it.node.clone()).collect(),
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, Some(Phase::Moving | Phase::RollingBack))
    }

    /// Nothing more will happen until somebody acts.
    pub fn is_at_rest(&self) -> bool {
        let is_moved = |it: &Out| it.purpose != Purpose::Reimage && it.step != Step::Stuck;
        (self.paused || !self.is_active()) && !self.out.values().any(is_moved)
    }
}
