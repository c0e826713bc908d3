//! The daemon's report of a rollout's progress, and what it asks of a node that is updated in place.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet::rollout::in_place::{InPlace, Progress, Task};
use fleet::rollout::{Phase, Purpose, Step};
use fleet::{FleetState, Machine, Pool, Time};
use serde::{Deserialize, Serialize};

/// On control hosts, the cloud's settings for each nodeset's earlier templates.
pub const TEMPLATES: &str = "/var/lib/slurmyard/cluster/shapes.json";
/// Starts the name of the reservation that keeps jobs off a node while it is updated in place.
pub const RESERVATION_PREFIX: &str = "slurmyard-rollout-";
/// Starts the reason of a node whose update in place failed. `up` does not resume such a node.
pub const FAILED_REASON: &str = "rollout failed: ";
/// How long a machine's patch may take, and how long the operator's command may.
pub const TASK_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskOrder {
    pub node: String,
    /// The node does the task once for each id.
    pub id: String,
    pub task: Task,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TaskState {
    Running,
    Done,
    /// The task is done, and the node has booted since.
    Rebooted,
    Failed(String),
}

/// What patching one machine did.
#[derive(Debug, Serialize, Deserialize)]
pub struct Patched {
    pub upgraded: Vec<String>,
    pub restarted: Vec<String>,
    pub is_slurmctld_stale: bool,
}

impl std::fmt::Display for Patched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.upgraded[..] {
            [] => f.write_str("no package was out of date")?,
            names => write!(f, "upgraded {}", names.join(", "))?,
        }
        match &self.restarted[..] {
            [] => Ok(()),
            names => write!(f, "; restarted {}", names.join(", ")),
        }
    }
}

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
    /// What is done on each node, if the rollout updates nodes in place.
    #[serde(default)]
    pub task: Option<Task>,
    /// The nodes that have yet to complete that task.
    #[serde(default)]
    pub remaining: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
            ..Self::default()
        }
    }

    pub fn of_in_place(rollout: &InPlace) -> Self {
        let mut report = Self {
            state: Some(rollout.phase),
            paused: rollout.is_paused,
            failure: rollout.failure.clone(),
            max_unavailable: Some(rollout.max_unavailable),
            began: Some(rollout.began),
            ended: rollout.ended,
            task: Some(rollout.task.clone()),
            ..Self::default()
        };
        for node in &rollout.nodes {
            let nodeset = report.nodesets.entry(node.nodeset.clone()).or_default();
            nodeset.canary = rollout.canaries.get(&node.nodeset).cloned();
            nodeset.nodes += 1;
            let step = match node.progress {
                Progress::Done => {
                    nodeset.moved += 1;
                    continue;
                }
                Progress::Waiting => None,
                Progress::Out(step) => Some(step),
                Progress::Failed(_) => Some(Step::Draining),
            };
            let purpose = match nodeset.canary {
                None => Purpose::Canary,
                Some(_) => Purpose::Batch,
            };
            let since = node.since;
            let out = step.map(|step| {
                (
                    node.name.clone(),
                    Out {
                        purpose,
                        step,
                        since,
                    },
                )
            });
            report.out.extend(out);
            report.remaining.push(node.name.clone());
        }
        report
    }

    /// The later of a rollout of templates and one in place. The nodes that are behind or being reimaged stay listed.
    pub fn or_later(self, in_place: Option<Self>) -> Self {
        match in_place.filter(|other| other.began >= self.began) {
            Some(later) => Self {
                behind: self.behind,
                out: self.out.into_iter().chain(later.out).collect(),
                ..later
            },
            None => self,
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
