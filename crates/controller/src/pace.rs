//! How long to rest between polls of Slurm, so that a long queue costs the controller little.

use std::time::Duration;

const USUAL_PAUSE: Duration = Duration::from_secs(2);

pub struct Pace {
    longest_pause: Duration,
    /// The times that the latest polls took.
    polls: [Duration; 4],
}

impl Pace {
    pub fn new(longest_pause: Duration) -> Self {
        let polls = Default::default();
        Self {
            longest_pause,
            polls,
        }
    }

    pub fn note(&mut self, took: Duration) {
        self.polls.rotate_right(1);
        self.polls[0] = took;
    }

    /// Before a poll that something has called for.
    pub fn least_pause(&self) -> Duration {
        (3 * self.polls[0]).min(self.longest_pause)
    }

    /// Before a routine poll. The fastest poll counts, since the others may only have met a busy machine.
    pub fn routine_pause(&self) -> Duration {
        let cost = self.polls.into_iter().min().unwrap_or_default();
        (30 * cost)
            .clamp(USUAL_PAUSE, self.longest_pause)
            .max(self.least_pause())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_queue_slows_routine_polls_and_one_slow_poll_does_not() {
        let pauses = |polls: [u64; 4]| {
            let mut pace = Pace::new(Duration::from_secs(15));
            for ms in polls {
                pace.note(Duration::from_millis(ms));
            }
            [pace.least_pause(), pace.routine_pause()].map(|pause| pause.as_millis())
        };
        assert_eq!(pauses([20, 20, 20, 20]), [60, 2000]);
        assert_eq!(pauses([20, 20, 20, 400]), [1200, 2000]);
        assert_eq!(pauses([400, 400, 400, 400]), [1200, 12_000]);
        assert_eq!(pauses([9000; 4]), [15_000, 15_000]);
    }
}
