//! What `up` leaves on the control hosts for the daemon.

use std::collections::BTreeMap;

use fleet::{Policy, Pool};
use host::Desired;
use host::disk::Stored;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FleetConfig {
    pub cluster: String,
    pub slurm_user: String,
    /// The provider's own settings.
    pub cloud: serde_json::Value,
    pub pools: Vec<Pool>,
    pub policy: Policy,
    pub budget: Option<Budget>,
    /// If the daemon keeps topology.conf: the nodes of each network that a job may not leave.
    pub topology: Option<Vec<Vec<String>>>,
    /// With a backup controller, the folder in which both have Slurm's state.
    #[serde(default)]
    pub shared_state: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub monthly: f64,
    pub warn_at: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overhead_per_hour: Option<f64>,
}

/// What nodes should have. It holds secrets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSetups {
    /// By pool, with its [`placeholder`] for the node's name.
    pub pools: BTreeMap<String, Desired>,
    /// By node, for those that the file singles out.
    pub nodes: BTreeMap<String, Desired>,
}

impl Stored for FleetConfig {
    const FORMAT: u64 = 1;
}

impl Stored for NodeSetups {
    const FORMAT: u64 = 1;
}

/// Stands for the name of any node of a pool.
pub fn placeholder(pool: &str) -> String {
    format!("each-node-of-{pool}-x7qk")
}
