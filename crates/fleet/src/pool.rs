//! The desired state: pools of nodes, and the repair policy.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Nodes whose machines are made alike.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    /// The static ones first.
    pub nodes: Vec<String>,
    pub statics: usize,
    /// The ways to get a machine, best first.
    pub choices: Vec<Choice>,
    /// A machine of a template that is neither this nor an earlier one is replaced once it has no job.
    #[serde(rename = "shape")]
    pub template: String,
    /// The templates that the driver can still make, the oldest first. Only a rollout leaves one.
    #[serde(skip)]
    pub earlier: Vec<EarlierTemplate>,
    /// How long a machine may take from being asked for to running, and again to working.
    pub boot_seconds: u64,
    /// The cloud queues requests for up to this long. One is withdrawn when its job is.
    pub queue_seconds: Option<u64>,
    /// Each job's machines are asked for together and apart from others', however many jobs there are.
    pub launches_per_job: bool,
    /// The cloud itself makes a failed machine again.
    pub repairs_itself: bool,
    /// The pool is behind a network link that can fail while its machines are fine.
    pub is_remote: bool,
    /// `up` itself boots and sets up its static nodes, which are left alone meanwhile.
    pub is_pushed: bool,
    pub price_per_hour: Option<f64>,
    /// What the scheduler is told that each node has.
    #[serde(default)]
    pub size: Option<Size>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub cpus: u32,
    pub memory_mib: u64,
    /// Counts by name.
    pub devices: BTreeMap<String, u64>,
}

/// A pool as it was.
#[derive(Debug, Clone, PartialEq)]
pub struct EarlierTemplate {
    pub template: String,
    pub nodes: BTreeSet<String>,
    pub choices: Vec<Choice>,
    /// The entry stands for machines of choices that the pool has dropped. Other entries have only its current choices.
    pub is_dropped: bool,
}

impl From<&Pool> for EarlierTemplate {
    fn from(pool: &Pool) -> Self {
        Self {
            template: pool.template.clone(),
            nodes: pool.nodes.iter().cloned().collect(),
            choices: pool.choices.clone(),
            is_dropped: false,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Choice {
    pub zone: String,
    pub machine_type: String,
    pub spot: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// How long a node that worked may not, before its machine is replaced.
    pub hung_seconds: u64,
    /// How long a stockout is remembered.
    pub shortage_seconds: u64,
}

impl std::fmt::Display for Choice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spot = if self.spot { "Spot " } else { "" };
        write!(f, "{spot}{} in {}", self.machine_type, self.zone)
    }
}
