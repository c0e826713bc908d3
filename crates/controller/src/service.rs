//! Starts the parts of the controller daemon. A part that can't start is retried while the others run.

use std::sync::Arc;

use anyhow::Result;

use crate::autoscaler::daemon::run_main_loop;
use crate::autoscaler::handle::HandleSlot;
use crate::autoscaler::place::Place;
use crate::autoscaler::published::Published;
use crate::autoscaler::socket;
use crate::grid::store::DemandStore;
use crate::in_place::Rollouts;
use crate::poller::Poller;
use crate::problems::{self, attempt};
use crate::{audit, metrics, portal_feed};

/// Returns only when another build has been installed, or on an error that a restart may repair.
pub fn run(place: Place, has_fleet: bool) -> Result<()> {
    let slot = HandleSlot::default();
    let (served, rollouts) = (slot.clone(), Rollouts::start(place, slot.clone())?);
    problems::start("the daemon can't listen on its socket", move || {
        socket::serve(&served, &rollouts)
    })?;
    start_readers(&Poller::new(place, slot.clone()))?;
    let open = || Ok((Published::load(None, &|_, _| true)?, DemandStore::open()?));
    while !local::service::is_superseded() {
        let opened = has_fleet.then(|| attempt("no node is scaled or healed", open()));
        if let Some((published, demand_store)) = opened.flatten() {
            return run_main_loop(place, Arc::new(published), demand_store, &slot);
        }
        std::thread::sleep(problems::RETRY);
    }
    Ok(())
}

/// Starts those readers of Slurm's state that the cluster has.
fn start_readers(poller: &Arc<Poller>) -> Result<()> {
    let start = |what, reader: fn(&Arc<Poller>) -> Result<()>| {
        let poller = poller.clone();
        problems::start(what, move || reader(&poller))
    };
    start("the tenant audit is not running", audit::start)?;
    start("the daemon's exporter is not running", metrics::start)?;
    start("the portal's feed is not running", portal_feed::start)
}
