//! Polling with a deadline.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// The outcome of one look.
pub enum Poll<T> {
    Ready(T),
    /// Not yet, and why.
    Pending(String),
}

/// Looks until ready: quickly at first, since most waits are short, then less often.
pub fn until<T>(
    what: &str,
    timeout: Duration,
    mut look: impl FnMut() -> Result<Poll<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let why = match look()? {
            Poll::Ready(value) => return Ok(value),
            Poll::Pending(why) => why,
        };
        let waited = start.elapsed();
        if waited >= timeout {
            let colon = if why.is_empty() { "" } else { ": " };
            bail!(
                "gave up after {} s of waiting for {what}{colon}{why}",
                waited.as_secs()
            );
        }
        crate::command::check_abandoned()?;
        std::thread::sleep((waited / 20).clamp(Duration::from_millis(10), Duration::from_secs(2)));
    }
}

/// Waits for a condition that has nothing more to say.
pub fn until_true(what: &str, timeout: Duration, mut is: impl FnMut() -> bool) -> Result<()> {
    until(what, timeout, || {
        Ok(match is() {
            true => Poll::Ready(()),
            false => Poll::Pending(String::new()),
        })
    })
}
