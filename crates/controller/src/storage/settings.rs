//! The files that `up` writes for the daemon. The last that was whole stands in for one that is damaged or missing.

use std::time::SystemTime;

use anyhow::{Context, Result};
use host::disk::{self, NewerFormat, Stored};

use super::folders::Folders;
use super::spare::Spare;
use crate::problems;

fn spare(path: &str) -> Spare {
    let name = path.trim_start_matches('/').replace('/', "-");
    Spare::new(&Folders::of_host(), &name)
}

pub fn load<T: Stored>(path: &str) -> Result<T> {
    let spare = spare(path);
    let read = || {
        let bytes = disk::read(path.as_ref())?.context("the file is missing")?;
        let settings = T::decode(&bytes)?;
        if !spare.has(&bytes)
            && let Err(error) = spare.save(&bytes)
        {
            tracing::warn!("can't keep a copy of {path}: {error:#}");
        }
        Ok(settings)
    };
    let loaded: Result<T> = read();
    let what = format!("the daemon can't use {path} until `slurmyard up` writes it again");
    problems::note(&what, &loaded);
    loaded.or_else(|error| {
        let last_good = (!error.is::<NewerFormat>()).then(|| spare.load()).flatten();
        last_good.with_context(|| format!("there is no usable copy of {path}"))
    })
}

/// Changes whenever [`load`] may give something else.
pub fn written(path: &str) -> Result<SystemTime> {
    let own = std::fs::metadata(path).and_then(|metadata| metadata.modified());
    own.or_else(|error| spare(path).written().ok_or(error))
        .with_context(|| format!("can't read {path}; `slurmyard up` writes it again"))
}

/// The settings of an optional part of the daemon, or `None` if the cluster lacks that part.
///
/// The unit's environment decides, because the file of a removed part stays on disk until `up` ends.
pub fn load_if_enabled<T: Stored>(path: &str) -> Result<Option<T>> {
    let wanted = std::env::var("SLURMYARD_READS").unwrap_or_default();
    match wanted.split(':').any(|listed| listed == path) {
        true => load(path).map(Some),
        false => Ok(None),
    }
}
