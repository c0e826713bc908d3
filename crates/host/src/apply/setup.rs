//! The resources that an operator last applied here, with which the host can converge alone.

use serde::{Deserialize, Serialize};

use crate::Desired;
use crate::disk::Stored;

/// The file holds only secrets that the host has anyway.
pub const SETUP: &str = "/var/lib/slurmyard/setup.json";

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub desired: Desired,
}

impl Stored for Setup {
    const FORMAT: u64 = 1;
}
