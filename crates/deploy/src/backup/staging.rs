//! The folder on the control host that holds a restore's files until the restore has finished.

use anyhow::{Context as _, Result};
use host::command::Run;
use host::session::Session;

use crate::hosts::has_any;

/// On the root disk. It is used only when the state disk, which outlives the root, has no room.
const OVERFLOW: &str = "/var/lib/slurmyard/restore";
/// Room for the daemon's databases once they are unpacked, as a multiple of the backup's size.
const EXPANSION: u64 = 10;
const MARGIN_BYTES: u64 = 16 << 20;

pub struct Staging(&'static str);

impl Staging {
    /// The folder of the restore that is under way, if any is.
    pub fn find(control: &Session) -> Result<Self> {
        Ok(match has_any(control, &[OVERFLOW])? {
            true => Self(OVERFLOW),
            false => Self(host::STATE_DIR),
        })
    }

    /// Chooses a folder for a backup of this size. The files of a restore that was cut short move along.
    pub fn choose(control: &Session, backup_bytes: u64) -> Result<Self> {
        let needed = (backup_bytes.saturating_mul(EXPANSION) + MARGIN_BYTES).to_string();
        let args = [host::STATE_DIR, OVERFLOW, &needed];
        (control.stdout(&super::common::script(
            include_str!("choose-staging.sh"),
            &args,
        )))
        .context("can't make room for the backup on the control host")?;
        Self::find(control)
    }

    pub fn archive(&self) -> String {
        format!("{}/restore.tar.gz", self.0)
    }

    /// Holds the replaced state until the queue and accounting that go with it have been saved.
    pub fn replaced(&self) -> String {
        format!("{}/restore-replaced.json", self.0)
    }

    /// Holds what happened since the backup until the restored queue has been corrected.
    pub fn history(&self) -> String {
        format!("{}/restore-history.json", self.0)
    }

    pub fn remove(self, control: &Session) -> Result<()> {
        let remove = Run::new(["rm", "-rf", "--", &self.history(), OVERFLOW]);
        control.stdout(&remove).map(drop)
    }
}
