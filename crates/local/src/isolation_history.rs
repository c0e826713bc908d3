//! Reads and writes this machine's record of isolation policies.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Error, Result};
use host::disk::{self, Stored};
use proto::tenants::{HISTORY, History, RULES, Rules};

const SLURM_CONF: &str = "/etc/slurm/slurm.conf";

fn modified(path: &str) -> Result<u64> {
    let metadata = std::fs::metadata(path).with_context(|| format!("can't read {path}"))?;
    Ok(metadata.mtime().try_into()?)
}

/// The history that this user can read on this machine, and an error for each unusable file.
pub fn load() -> (History, Vec<Error>) {
    let mut problems = Vec::new();
    let is_for_root = |error: &Error| {
        error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::PermissionDenied)
    };
    let recorded = History::load(HISTORY.as_ref()).unwrap_or_else(|error| {
        problems.extend(Some(error).filter(|error| !is_for_root(error)));
        None
    });
    let mut history = recorded.unwrap_or_default();
    let current = Rules::load(RULES.as_ref())
        .and_then(|rules| rules.map(|rules| Ok((rules, modified(RULES)?))).transpose());
    match current {
        Ok(Some((rules, since))) => history.record(rules, since),
        Ok(None) => {}
        Err(error) => problems.push(error),
    }
    (history, problems)
}

/// Whether the record on this machine is sound, and ends with these rules.
pub fn is_recorded(rules: &Rules) -> bool {
    matches!(History::load(HISTORY.as_ref()), Ok(Some(history)) if history.latest() == Some(rules))
}

/// Appends these rules to the history. Called at the end of `up`, when they are in force.
pub fn record(rules: Rules) -> Result<()> {
    // `up` wrote that file while the nodes were drained. The end of isolation always changes slurm.conf.
    let is_isolated = !rules.policies.is_empty();
    let since = modified(if is_isolated { RULES } else { SLURM_CONF })?;
    let mut history = History::default();
    if let Some(bytes) = disk::read(HISTORY.as_ref())? {
        match History::decode(&bytes) {
            Ok(recorded) => history = recorded,
            // Earlier jobs are then judged by their labels.
            Err(_) => std::fs::rename(HISTORY, format!("{HISTORY}.damaged"))?,
        }
    }
    history.record(rules, since);
    disk::make_dir(host::STATE_DIR.as_ref(), 0o700)?;
    history.save(HISTORY.as_ref())
}
