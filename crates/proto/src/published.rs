//! What `up` leaves on the control hosts for the daemon.

use fleet::{Policy, Pool};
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

impl Stored for FleetConfig {
    const FORMAT: u64 = 1;
}
