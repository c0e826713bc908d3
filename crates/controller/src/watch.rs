//! Polls Slurm's nodes and queue once for the tenant audit, the exporter and the portal feed.
//!
//! The poll has its own thread, so that a long queue never delays the autoscaler.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use host::parallel::locked;
use slurm::client::{Job, Node};

use crate::autoscaler::place::Place;
use crate::autoscaler::roster::FleetSlot;
pub use crate::storage::settings::load_if_enabled as settings;

const PAUSE: Duration = Duration::from_secs(2);

pub struct Look {
    pub time: fleet::Time,
    /// Each once.
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
}

#[derive(Clone, Default)]
pub struct Sight {
    /// The last that worked. `None` while the other controller is in charge.
    pub look: Option<Arc<Look>>,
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

pub struct Watch {
    place: Place,
    pub fleet: FleetSlot,
    pub findings: Findings,
    sight: Mutex<Sight>,
    renewed: Condvar,
    looker: OnceLock<()>,
}

impl Watch {
    pub fn new(place: Place, fleet: FleetSlot) -> Arc<Self> {
        Arc::new(Self {
            place,
            fleet,
            findings: Findings::default(),
            sight: Mutex::default(),
            renewed: Condvar::new(),
            looker: OnceLock::new(),
        })
    }

    /// Never waits for Slurm. Nothing looks at it until a reader has asked.
    pub fn latest(self: &Arc<Self>) -> Sight {
        self.sight().clone()
    }

    /// Waits for a later round, but for no more than a minute.
    pub fn after(self: &Arc<Self>, round: u64) -> Sight {
        let waited =
            self.renewed
                .wait_timeout_while(self.sight(), Duration::from_secs(60), |sight| {
                    sight.round <= round
                });
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    fn sight(self: &Arc<Self>) -> MutexGuard<'_, Sight> {
        self.looker.get_or_init(|| {
            let watch = self.clone();
            std::thread::spawn(move || watch.keep_looking());
        });
        locked(&self.sight)
    }

    fn keep_looking(self: &Arc<Self>) {
        loop {
            let began = Instant::now();
            let look = self.look();
            let fleet = self.fleet.get().and_then(|shared| shared.status().ok());
            let mut sight = self.sight();
            sight.problem = look.as_ref().err().map(|error| format!("{error:#}"));
            if let Ok(look) = look {
                sight.look = look.map(Arc::new);
            }
            (sight.fleet, sight.round) = (fleet.map(Arc::new), sight.round + 1);
            drop(sight);
            self.renewed.notify_all();
            // Slurm has other work, so a cluster that is slow to look at is looked at less.
            std::thread::sleep((3 * began.elapsed()).clamp(PAUSE, 10 * PAUSE));
        }
    }

    fn look(&self) -> Result<Option<Look>> {
        if !self.place.is_in_charge()? {
            return Ok(None);
        }
        let (time, mut nodes, mut seen) = (
            local::service::now(),
            local::slurm().partitions_nodes()?,
            HashSet::new(),
        );
        nodes.retain(|node| seen.insert(node.name.clone()));
        Ok(Some(Look {
            time,
            nodes,
            jobs: local::slurm().queue()?,
        }))
    }
}
