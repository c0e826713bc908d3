//! Whether this daemon runs beside the only slurmctld, the primary or the backup.

use anyhow::Result;

/// Which of the controllers this is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Only,
    Primary,
    Backup,
}

impl Place {
    /// Whoever answers while the primary is down is the backup, in charge.
    pub(crate) fn is_in_charge(self) -> Result<bool> {
        Ok(self == Self::Only || local::slurm().is_primary_up()? == (self == Self::Primary))
    }
}
