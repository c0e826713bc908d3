//! The settings of the sync that gives a directory's users their homes and accounts.

use host::disk::Stored;
use serde::{Deserialize, Serialize};

pub const SETTINGS: &str = "/etc/slurmyard/directory.json";
/// What the sync made in accounting. It lies in [`host::STATE_DIR`].
pub const RECORD: &str = "/var/lib/slurmyard/cluster/directory.json";
/// Where the controller takes requests from login hosts.
pub const PORT: u16 = 6816;

/// What the sync on one machine needs to know.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SyncSettings {
    pub cluster: String,
    /// The controller's address, unless this is it.
    pub controller: Option<String>,
    pub accounts: Vec<(String, Vec<String>)>,
    pub login_groups: Vec<String>,
    /// The users in the cluster file, whose accounts and homes `up` manages.
    pub file_users: Vec<String>,
    /// Homes are made only in this folder and on shares.
    pub homes: String,
    /// Each with whether it is a mount on the controller.
    pub shares: Vec<(String, bool)>,
    pub every_seconds: u64,
}

impl Stored for SyncSettings {
    const FORMAT: u64 = 1;
}
