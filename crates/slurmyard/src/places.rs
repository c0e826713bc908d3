//! Where this computer keeps sandboxes, images and the binary for the machines.

use std::path::PathBuf;

use anyhow::Result;
use providers::Places;

pub fn places() -> Result<Places> {
    let place = |variable, default: PathBuf| {
        let given = std::env::var_os(variable).filter(|path| !path.is_empty());
        std::path::absolute(given.map_or(default, PathBuf::from))
    };
    Ok(Places {
        state: place("SLURMYARD_STATE_DIR", "/var/lib/slurmyard".into())?,
        cache: place("SLURMYARD_CACHE_DIR", "/var/cache/slurmyard".into())?,
        binary: place("SLURMYARD_HOST_BINARY", std::env::current_exe()?)?,
    })
}
