//! Retries of API calls, and backoff from rate limits.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::error::{ApiError, Reason, Reply};
use super::locked;

/// How long an operator's call waits out rate limits, most of which refill each minute.
pub const OPERATOR_TIMEOUT: Duration = Duration::from_secs(150);
/// For a request that does no harm if it arrives twice.
pub const IDEMPOTENT_RETRIES: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// Sends again after a rate limit, and up to `retries` times after no answer, until `timeout` has passed.
pub fn retry<T>(timeout: Duration, retries: u32, send: impl Fn() -> Reply<T>) -> Reply<T> {
    let (start, mut unanswered) = (Instant::now(), 0);
    loop {
        let reply = send();
        match reply.as_ref().err().map(|error| error.reason) {
            Some(Reason::Unknown) => unanswered += 1,
            Some(Reason::RateLimit) => {}
            _ => return reply,
        }
        if unanswered > retries || start.elapsed() >= timeout {
            return reply;
        }
        back_off(unanswered);
    }
}

pub fn back_off(failures: u32) {
    std::thread::sleep(Duration::from_millis(100) * (1 << failures));
}

/// Pauses between two polls of something that began at `start`: briefly at first, since it may end at once.
pub fn pause_polling(start: Instant, longest: Duration) {
    std::thread::sleep(start.elapsed().min(longest));
}

/// Pauses calls after a rate limit. Each kind of call that a cloud counts apart has its own bucket.
pub struct Throttle {
    pauses: Mutex<HashMap<&'static str, Pause>>,
    pauses_after: &'static [Reason],
}

struct Pause {
    since: Instant,
    length: Duration,
    cause: ApiError,
}

impl Throttle {
    pub fn new(pauses_after: &'static [Reason]) -> Self {
        Self {
            pauses: Mutex::default(),
            pauses_after,
        }
    }

    /// During a pause, returns the error that began the pause, and sends nothing.
    pub fn within<T>(&self, bucket: &'static str, send: impl FnOnce() -> Reply<T>) -> Reply<T> {
        let pauses = || locked(&self.pauses);
        let holds = |pause: &&Pause| pause.since.elapsed() < pause.length;
        if let Some(pause) = pauses().get(bucket).filter(holds) {
            return Err(pause.cause.clone());
        }
        let reply = send();
        let mut pauses = pauses();
        // Calls that were under way side by side count as one.
        if pauses.get(bucket).filter(holds).is_none() {
            let last = pauses.remove(bucket);
            if let Err(error) = &reply
                && self.pauses_after.contains(&error.reason)
            {
                let pause = Pause {
                    since: Instant::now(),
                    length: last.map_or(SHORTEST_PAUSE, |last| LONGEST_PAUSE.min(last.length * 2)),
                    cause: error.clone(),
                };
                pauses.insert(bucket, pause);
            }
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn an_unanswered_request_is_sent_again_only_as_often_as_allowed() {
        let sends = |timeout, retries, reason| {
            let count = Cell::new(0);
            let send = || {
                count.set(count.get() + 1);
                Reply::<()>::Err(ApiError::new(reason, "no"))
            };
            retry(timeout, retries, send).unwrap_err();
            count.get()
        };
        assert_eq!(sends(OPERATOR_TIMEOUT, 0, Reason::Unknown), 1);
        assert_eq!(sends(OPERATOR_TIMEOUT, 1, Reason::Unknown), 2);
        assert_eq!(sends(OPERATOR_TIMEOUT, 1, Reason::Denied), 1);
        assert_eq!(sends(Duration::ZERO, 1, Reason::RateLimit), 1);
    }
}
