//! A read-only summary of what was applied to this host, for `doctor`.

use anyhow::Result;

use crate::apply::APPLIED_STATE;
use crate::apply::applied_state::AppliedState;
use crate::disk::Stored;

pub struct Applied {
    pub services: Vec<String>,
    pub mounts: Vec<String>,
    pub files: Vec<String>,
    /// The applied state is damaged or missing, and was read from what is left.
    pub needs_repair: bool,
}

impl Applied {
    pub fn here() -> Result<Self> {
        let applied = AppliedState::load(APPLIED_STATE.as_ref())?.unwrap_or_default();
        Ok(Self {
            needs_repair: applied.fault.is_some(),
            services: applied.services.into_keys().collect(),
            mounts: applied.mounts.into_keys().collect(),
            files: applied.files.into_keys().collect(),
        })
    }
}
