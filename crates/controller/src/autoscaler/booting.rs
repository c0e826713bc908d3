//! Holds a job's `PrologSlurmctld` until the job's nodes have booted.
//!
//! Slurm notices that a job's nodes are ready only at a tick every 30 s, or when the job's `PrologSlurmctld` ends. So
//! the prolog asks here, and ends at the right moment. Whenever it ends too early, Slurm's tick still starts the job.

use std::collections::{HashMap, HashSet};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use host::parallel::locked;

/// Each waiting prolog costs the controller a process and two threads. Further jobs are left to Slurm's tick.
const MOST_WAITING: usize = 500;

#[derive(Default)]
pub struct Booting {
    state: Mutex<State>,
    polled: Condvar,
}

#[derive(Default)]
struct State {
    /// When the last poll began.
    polled_at: Option<Instant>,
    /// The nodes that were not up at that poll.
    cold: HashSet<String>,
    /// The jobs that held nodes and had not started, by number.
    configuring: HashSet<u32>,
    /// By job, the nodes that its prolog waits for.
    waiting: HashMap<u32, Vec<String>>,
}

impl State {
    fn is_polled_since(&self, time: Instant) -> bool {
        self.polled_at.is_some_and(|polled_at| polled_at > time)
    }

    /// A requeued job can't start again while its old prolog runs, so that ends too.
    fn must_wait(&self, job: u32, nodes: &[String], asked_at: Instant) -> bool {
        nodes.iter().any(|node| self.cold.contains(node))
            && (self.configuring.contains(&job) || !self.is_polled_since(asked_at))
    }
}

impl Booting {
    pub fn note_poll(&self, began: Instant, cold: HashSet<String>, configuring: HashSet<u32>) {
        let mut state = locked(&self.state);
        (state.polled_at, state.cold, state.configuring) = (Some(began), cold, configuring);
        self.polled.notify_all();
    }

    /// Whether some job waits only for nodes that are about to register.
    pub fn is_any_due(&self, is_set_up: impl Fn(&str) -> bool) -> bool {
        let state = locked(&self.state);
        let is_near = |node: &String| !state.cold.contains(node) || is_set_up(node);
        (state.waiting.values()).any(|nodes| nodes.iter().all(is_near))
    }

    /// Returns whether the prolog should ask again. It never should after a whole `timeout` without a poll.
    pub fn wait(&self, job: u32, nodes: &[String], timeout: Duration, poll: impl Fn()) -> bool {
        let (asked_at, mut state) = (Instant::now(), locked(&self.state));
        if !state.must_wait(job, nodes, asked_at) || state.waiting.len() >= MOST_WAITING {
            return false;
        }
        // The nodes may have come up since the last poll.
        if !state.configuring.contains(&job) {
            poll();
        }
        state.waiting.insert(job, nodes.to_vec());
        let waited = (self.polled).wait_timeout_while(state, timeout, |state| {
            state.must_wait(job, nodes, asked_at)
        });
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiting.remove(&job);
        wait.timed_out() && state.is_polled_since(asked_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Job 7 asks for n1 and n2, of which n2 is cold. A poll then shows `later`, if anything.
    fn asks_again(later: Option<(&[&str], &[u32])>, timeout: Duration) -> bool {
        let booting = Booting::default();
        booting.note_poll(Instant::now(), ["n2".into()].into(), HashSet::new());
        std::thread::scope(|scope| {
            let poll = || {
                scope.spawn(|| {
                    assert!(booting.is_any_due(|node| node == "n2") || timeout.as_secs() == 0);
                    if let Some((cold, jobs)) = later {
                        let cold = cold.iter().map(|node| node.to_string()).collect();
                        booting.note_poll(Instant::now(), cold, jobs.iter().copied().collect());
                    }
                });
            };
            booting.wait(7, &["n1".into(), "n2".into()], timeout, poll)
        })
    }

    #[test]
    fn a_prolog_waits_only_while_polls_show_its_job_with_a_cold_node() {
        let never = Duration::from_secs(3600);
        assert!(!asks_again(Some((&[], &[7])), never));
        assert!(!asks_again(Some((&["n2"], &[])), never));
        assert!(!asks_again(None, Duration::from_millis(1)));
        assert!(asks_again(Some((&["n2"], &[7])), Duration::from_secs(2)));
        assert!(!Booting::default().wait(7, &["n1".into()], never, || ()));
    }
}
