//! The daemon's current errors, from all of its threads. `status` and `doctor` show them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use host::parallel::locked;

pub const RETRY: Duration = Duration::from_secs(3);

/// By what failed, why.
static PROBLEMS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// A failure is logged once, and shown until the same thing next works.
pub fn attempt<T>(what: &str, outcome: Result<T>) -> Option<T> {
    note(what, &outcome);
    outcome.ok()
}

/// Like [`attempt`], for a caller that passes the error on.
pub fn note<T>(what: &str, outcome: &Result<T>) {
    let Err(error) = outcome else {
        return drop(locked(&PROBLEMS).remove(what));
    };
    let text = format!("{what}: {error:#}");
    let before = locked(&PROBLEMS).insert(what.into(), text.clone());
    if before.as_ref() != Some(&text) {
        tracing::warn!("{text}");
    }
}

pub fn all() -> Vec<String> {
    locked(&PROBLEMS).values().cloned().collect()
}

/// Starts one part of the daemon. If that fails it is tried again and again, while the other parts run.
pub fn start(what: &'static str, start: impl Fn() -> Result<()> + Send + 'static) -> Result<()> {
    if attempt(what, start()).is_none() {
        std::thread::Builder::new().spawn(move || {
            while attempt(what, start()).is_none() {
                std::thread::sleep(RETRY);
            }
        })?;
    }
    Ok(())
}
