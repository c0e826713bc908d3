//! The records in fleet.db and in its spare file.

use fleet::FleetState;
use host::disk::Stored;
use serde::{Deserialize, Serialize};

use crate::autoscaler::spending::MonthlyCosts;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Records {
    /// Tells which of the two copies is the later.
    pub revision: i64,
    #[serde(rename = "memory")]
    pub state: Option<FleetState>,
    #[serde(rename = "books")]
    pub costs: MonthlyCosts,
}

impl Stored for Records {
    const FORMAT: u64 = 1;
}

#[derive(Clone, PartialEq)]
pub struct Join {
    pub machine: String,
    pub nonce_digest: String,
}
