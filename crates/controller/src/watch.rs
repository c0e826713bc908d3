//! One look at Slurm for all who read it, on a thread of its own so that a long queue never delays the fleet.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use host::disk::Stored;
use host::parallel::locked;
use slurm::client::{Job, Node};

use crate::autoscaler::{FleetSlot, Place};
use crate::troubles;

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

pub struct Watch {
    place: Place,
    pub fleet: FleetSlot,
    pub findings: crate::audit::Findings,
    sight: Mutex<Sight>,
    renewed: Condvar,
    looker: OnceLock<()>,
}

/// Starts the readers that the cluster has.
pub fn start(place: Place, fleet: FleetSlot) -> Result<()> {
    let watch = Arc::new(Watch {
        place,
        fleet,
        findings: crate::audit::Findings::default(),
        sight: Mutex::default(),
        renewed: Condvar::new(),
        looker: OnceLock::new(),
    });
    let start = |what, reader: fn(&Arc<Watch>) -> Result<()>| {
        let watch = watch.clone();
        troubles::start(what, move || reader(&watch))
    };
    start("the tenant audit is not running", crate::audit::start)?;
    start(
        "the daemon's exporter is not running",
        crate::metrics::start,
    )?;
    start(
        "the portal's feed is not running",
        crate::portal_feed::start,
    )
}

/// A reader's file, if the cluster has that reader. One that has left the cluster stays on disk until `up` ends.
pub fn settings<T: Stored>(path: &str) -> Result<Option<T>> {
    let wanted = std::env::var("SLURMYARD_READS").unwrap_or_default();
    match wanted.split(':').any(|it| it == path) {
        true => crate::storage::settings::load(path).map(Some),
        false => Ok(None),
    }
}

impl Watch {
    /// Never waits for Slurm. Nothing looks at it until a reader has asked.
    pub fn latest(self: &Arc<Self>) -> Sight {
        self.sight().clone()
    }

    /// Waits for a later round, but for no more than a minute.
    pub fn after(self: &Arc<Self>, round: u64) -> Sight {
        let waited = self
            .renewed
            .wait_timeout_while(self.sight(), Duration::from_secs(60), |it| {
                it.round <= round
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
            let fleet = self.fleet.get().and_then(|it| it.status().ok());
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
