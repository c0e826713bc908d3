//! The record of what was applied to this host, in ledger.json. It tells drift from a change to the
//! cluster file, and says what may be removed later.

mod recovery;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::disk::Stored;
use crate::{Cost, Placement};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppliedState {
    pub packages: BTreeSet<String>,
    /// What was last asked for, which a patch keeps to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted_packages: Option<crate::Packages>,
    /// The packages that we hold. The site's own holds are never lifted.
    pub held: BTreeSet<String>,
    /// Whose the family of packages is.
    pub origin: Option<String>,
    pub files: BTreeMap<String, WrittenFile>,
    /// Users that we made. Those that were there already are never removed.
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    /// By user, the groups that we put it in.
    pub memberships: BTreeMap<String, BTreeSet<String>>,
    /// By path, what is mounted there.
    pub mounts: BTreeMap<String, String>,
    /// By path, the options that it was mounted with.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mount_options: BTreeMap<String, String>,
    pub enabled: BTreeSet<String>,
    /// Those of `enabled` that were running before we came.
    pub borrowed: BTreeSet<String>,
    /// By service, the digest of the restart key that it was started with.
    pub services: BTreeMap<String, String>,
    /// By step, the digest of its last successful run.
    pub steps: BTreeMap<String, String>,
    /// By step, the command that undoes it.
    pub undo: BTreeMap<String, Vec<String>>,
    /// The steps that can be undone only with no job running.
    pub draining: BTreeSet<String>,
    /// By step, the command that deletes its data.
    pub purge: BTreeMap<String, Vec<String>>,
    /// The directories that we made, which a purge deletes.
    pub made: BTreeSet<String>,
    /// The directories that we made and that hold no data.
    pub scratch: BTreeSet<String>,
    /// Services that have yet to take up a changed file. Saved before the file is written.
    pub pending: BTreeMap<String, Cost>,
    pub systemd_is_stale: bool,
    /// Set if this state was recovered, and not read from its own file.
    #[serde(skip)]
    pub fault: Option<recovery::Fault>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WrittenFile {
    /// Of its content, mode and owners. Empty until it has been written.
    pub digest: String,
    pub placement: Placement,
}

impl Stored for AppliedState {
    const FORMAT: u64 = 1;

    fn load(path: &Path) -> Result<Option<Self>> {
        Self::recover(path)
    }

    fn save(&self, path: &Path) -> Result<()> {
        self.save_twice(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_applied_states_of_the_release_c26205c_open_whole() {
        for machine in ["sandbox/ctl", "sandbox/n1", "sandbox/n2", "gce/ctl"] {
            let name = format!("{machine}{}", crate::apply::APPLIED_STATE);
            crate::released::check_round_trip::<AppliedState>(&name).unwrap();
        }
    }
}
