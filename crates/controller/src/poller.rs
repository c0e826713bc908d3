//! Polls Slurm's nodes and queue once for the tenant audit, the exporter and the portal feed.
//!
//! The poll has its own thread, so that a long queue never delays the autoscaler.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use host::parallel::locked;
use slurm::client::{Job, Node, QueueRow};

use crate::autoscaler::handle::HandleSlot;
use crate::autoscaler::place::Place;
use crate::pace::Pace;

const LONGEST_PAUSE: Duration = Duration::from_secs(20);

pub struct Snapshot {
    pub time: fleet::Time,
    /// Each once.
    pub nodes: Vec<Node>,
    pub queue: Vec<QueueRow>,
}

impl Snapshot {
    pub fn jobs(&self) -> impl Iterator<Item = Job> {
        self.queue.iter().map(QueueRow::job)
    }
}

#[derive(Clone, Default)]
pub struct PollResult {
    /// The last that worked. `None` while the other controller is in charge.
    pub snapshot: Option<Arc<Snapshot>>,
    /// Why there is no newer one.
    pub problem: Option<String>,
    pub fleet: Option<Arc<proto::daemon::Status>>,
    /// Grows with each try.
    pub round: u64,
}

/// What the tenant audit found, for the exporter to show.
#[derive(Default)]
pub struct Findings {
    mixed: Mutex<Option<Vec<String>>>,
}

impl Findings {
    /// The nodes that now hold more than one tenant, or `None` if nothing is audited.
    pub fn mixed_nodes(&self) -> Option<Vec<String>> {
        self.mixed().clone()
    }

    pub fn mixed(&self) -> MutexGuard<'_, Option<Vec<String>>> {
        locked(&self.mixed)
    }
}

pub struct Poller {
    place: Place,
    pub fleet: HandleSlot,
    pub findings: Findings,
    polled: Mutex<PollResult>,
    renewed: Condvar,
    thread: OnceLock<()>,
}

impl Poller {
    pub fn new(place: Place, fleet: HandleSlot) -> Arc<Self> {
        Arc::new(Self {
            place,
            fleet,
            findings: Findings::default(),
            polled: Mutex::default(),
            renewed: Condvar::new(),
            thread: OnceLock::new(),
        })
    }

    /// Never waits for Slurm. Nothing looks at it until a reader has asked.
    pub fn latest(self: &Arc<Self>) -> PollResult {
        self.polled().clone()
    }

    /// Waits for a later round, but for no more than a minute.
    pub fn after(self: &Arc<Self>, round: u64) -> PollResult {
        let waited =
            self.renewed
                .wait_timeout_while(self.polled(), Duration::from_secs(60), |polled| {
                    polled.round <= round
                });
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    fn polled(self: &Arc<Self>) -> MutexGuard<'_, PollResult> {
        self.thread.get_or_init(|| {
            let poller = self.clone();
            std::thread::spawn(move || poller.keep_polling());
        });
        locked(&self.polled)
    }

    fn keep_polling(self: &Arc<Self>) {
        let mut pace = Pace::new(LONGEST_PAUSE);
        loop {
            let began = Instant::now();
            let snapshot = self.poll();
            let fleet = self
                .fleet
                .get()
                .and_then(|autoscaler| autoscaler.status().ok());
            let mut polled = self.polled();
            polled.problem = snapshot.as_ref().err().map(|error| format!("{error:#}"));
            if let Ok(snapshot) = snapshot {
                polled.snapshot = snapshot.map(Arc::new);
            }
            (polled.fleet, polled.round) = (fleet.map(Arc::new), polled.round + 1);
            drop(polled);
            self.renewed.notify_all();
            pace.note(began.elapsed());
            std::thread::sleep(pace.routine_pause());
        }
    }

    fn poll(&self) -> Result<Option<Snapshot>> {
        if !self.place.is_in_charge()? {
            return Ok(None);
        }
        let (time, mut nodes, mut seen) = (
            local::service::now(),
            local::slurm().partitions_nodes()?,
            HashSet::new(),
        );
        nodes.retain(|node| seen.insert(node.name.clone()));
        Ok(Some(Snapshot {
            time,
            nodes,
            queue: local::slurm().queue()?,
        }))
    }
}
