//! The copy of Slurm's maintenance windows that login hosts and the portal's host keep.
//!
//! Users are told from the copy, so a login never waits for slurmctld, which is often down during maintenance.

use host::disk::Stored;
use serde::{Deserialize, Serialize};
use slurm::client::maintenance::Window;

/// Refreshes the copy.
pub const SERVICE: &str = "slurmyard-maintenance.service";
pub const TIMER: &str = "slurmyard-maintenance.timer";
/// Every user may read it.
pub const FOLDER: &str = "/var/lib/slurmyard-maintenance";
pub const WINDOWS: &str = "/var/lib/slurmyard-maintenance/windows.json";
/// pam_motd prints it at each login, whatever the user's shell.
pub const NOTICE: &str = "/run/motd.d/slurmyard-maintenance";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Windows {
    pub windows: Vec<Window>,
}

impl Stored for Windows {
    const FORMAT: u64 = 1;
}

impl Windows {
    pub fn without_past(mut self, now: u64) -> Vec<Window> {
        self.windows.retain(|window| !window.is_over(now));
        self.windows
    }
}
