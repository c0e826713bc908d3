//! What was applied to this host, for those who only look.

use anyhow::Result;

use crate::applier::LEDGER;
use crate::disk::Stored;
use crate::ledger::Ledger;

pub struct Applied {
    pub services: Vec<String>,
    pub mounts: Vec<String>,
    pub files: Vec<String>,
    /// The record of all this is damaged or missing, and was read from what is left.
    pub needs_repair: bool,
}

impl Applied {
    pub fn here() -> Result<Self> {
        let ledger = Ledger::load(LEDGER.as_ref())?.unwrap_or_default();
        Ok(Self {
            needs_repair: ledger.fault.is_some(),
            services: ledger.services.into_keys().collect(),
            mounts: ledger.mounts.into_keys().collect(),
            files: ledger.files.into_keys().collect(),
        })
    }
}
