//! Starts the parts of the controller daemon. A part that can't start is retried while the others run.

use std::sync::Arc;

use anyhow::Result;

use crate::autoscaler::daemon::run_main_loop;
use crate::autoscaler::place::Place;
use crate::autoscaler::published::Published;
use crate::autoscaler::roster::FleetSlot;
use crate::autoscaler::socket;
use crate::grid::store::Book;
use crate::troubles::{self, attempt};
use crate::watch::Watch;
use crate::{audit, metrics, portal_feed};

/// Returns only when another build has been installed, or on an error that a restart may repair.
pub fn run(place: Place, has_fleet: bool) -> Result<()> {
    let slot = FleetSlot::default();
    let served = slot.clone();
    troubles::start("the daemon can't be asked", move || socket::serve(&served))?;
    start_readers(&Watch::new(place, slot.clone()))?;
    let open = || Ok((Published::load(None, &|_, _| true)?, Book::open()?));
    while !local::service::is_superseded() {
        let opened = has_fleet.then(|| attempt("no node is scaled or healed", open()));
        if let Some((published, book)) = opened.flatten() {
            return run_main_loop(place, Arc::new(published), book, &slot);
        }
        std::thread::sleep(troubles::RETRY);
    }
    Ok(())
}

/// Starts those readers of Slurm's state that the cluster has.
fn start_readers(watch: &Arc<Watch>) -> Result<()> {
    let start = |what, reader: fn(&Arc<Watch>) -> Result<()>| {
        let watch = watch.clone();
        troubles::start(what, move || reader(&watch))
    };
    start("the tenant audit is not running", audit::start)?;
    start("the daemon's exporter is not running", metrics::start)?;
    start("the portal's feed is not running", portal_feed::start)
}
