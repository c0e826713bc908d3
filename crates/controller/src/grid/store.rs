//! The grid's ledger and the file that holds it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use proto::demand::Settings;

use super::ledger::Ledger;
use crate::storage::{Document, Folders, settings};

/// The ledger, as the daemon's threads share it.
pub struct DemandStore {
    pub(super) settings: Settings,
    pub(super) file: Document,
    /// Always as it is stored.
    pub(super) ledger: Mutex<Ledger>,
    /// By nodeset, why it could get no machine at the last poll.
    pub(super) obstacles: Mutex<HashMap<String, String>>,
}

impl DemandStore {
    /// `None` if the cluster has Slurm.
    pub fn open() -> Result<Option<Arc<Self>>> {
        let Some(settings) = settings::load_if_enabled(proto::demand::SETTINGS)? else {
            return Ok(None);
        };
        // An earlier ledger would lack leases, and their machines would be deleted. Without one, all are kept.
        let file = Document::new(&Folders::of_host(), "demand.json").never_stale();
        let new = Ledger {
            salt: host::random::hex(4)?,
            ..Ledger::default()
        };
        Ok(Some(Arc::new(Self {
            ledger: Mutex::new(file.load()?.unwrap_or(new)),
            obstacles: Mutex::default(),
            settings,
            file,
        })))
    }
}
