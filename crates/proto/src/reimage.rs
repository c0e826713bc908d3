//! The settings with which the controller reinstalls a site's own nodes.

use std::collections::BTreeSet;

use host::disk::Stored;
use serde::{Deserialize, Serialize};

pub const SETTINGS: &str = "/etc/slurmyard/reimage.json";
/// A node that has this file leaves its reimaging to the controller.
pub const BY_CONTROLLER: &str = "/etc/slurmyard/reimaged-by-controller";

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub command: Vec<String>,
    pub timeout_seconds: u64,
    pub nodes: BTreeSet<String>,
}

impl Stored for Settings {
    const FORMAT: u64 = 1;
}
