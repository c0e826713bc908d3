//! For unit tests in every crate: checks a stored type against a file that the release c26205c wrote.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::disk::{self, Stored};

/// Fails unless this build reads the fixture, and writes every one of its values back.
pub fn check_round_trip<T: Stored>(fixture: &str) -> Result<()> {
    let crate_dir = env!("CARGO_MANIFEST_DIR");
    let stored = disk::read_text(format!(
        "{crate_dir}/../slurmyard/tests/cli/released/c26205c/{fixture}"
    ))?;
    let opened = T::decode(stored.as_bytes()).with_context(|| format!("can't open {fixture}"))?;
    let (mut old, new): (Value, _) = (stored.parse()?, opened.encode()?.parse()?);
    // A migration raises the format.
    old["format"] = T::FORMAT.into();
    check_kept(fixture, &old, &new)
}

/// `new` may have more keys than `old`.
pub fn check_kept(place: &str, old: &Value, new: &Value) -> Result<()> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().try_for_each(|(key, old)| {
            let place = format!("{place}.{key}");
            let new = new.get(key).with_context(|| format!("{place} was lost"))?;
            check_kept(&place, old, new)
        }),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (old.iter().zip(new)).try_for_each(|(old, new)| check_kept(place, old, new))
        }
        _ => {
            ensure!(old == new, "{place} changed from {old} to {new}");
            Ok(())
        }
    }
}
