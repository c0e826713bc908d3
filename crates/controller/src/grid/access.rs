//! Reads and changes the stored ledger under its lock, and tells the daemon's main loop of each change.

use anyhow::Result;
use host::parallel::locked;
use proto::demand::{Call, Overview, Refusal, Request};

use super::ledger::Ledger;
use super::store::DemandStore;
use crate::autoscaler::handle::Handle;
use crate::autoscaler::message::Message;

impl DemandStore {
    /// A change that can't be stored is not made. Says whether there was one.
    pub(super) fn edit<T>(
        &self,
        autoscaler: &Handle,
        edit: impl FnOnce(&mut Ledger) -> T,
    ) -> Result<(T, bool)> {
        let mut stored = locked(&self.ledger);
        let mut ledger = stored.clone();
        let outcome = edit(&mut ledger);
        let events = std::mem::take(&mut ledger.events);
        let is_changed = ledger != *stored;
        if is_changed {
            self.file.save(&ledger)?;
            *stored = ledger;
        } else if self.file.is_behind() {
            // A failure shows in `status`, and the next poll tries again.
            let _ = self.file.save(&ledger);
        }
        if !events.is_empty() {
            autoscaler.tell(Message::Events(events));
        }
        Ok((outcome, is_changed))
    }

    pub fn take(&self, call: &Call, autoscaler: &Handle) -> Result<Request, Refusal> {
        let published = autoscaler.registry().published.clone();
        let taken = self.edit(autoscaler, |ledger| {
            ledger.take(call, &published.config.pools, local::service::now())
        });
        let (answer, is_changed) =
            taken.map_err(|error| Refusal::new(503, format!("{error:#}")))?;
        if is_changed {
            autoscaler.tell(Message::Poll);
        }
        answer
    }

    pub fn overview(&self, autoscaler: &Handle) -> Overview {
        let published = autoscaler.registry().published.clone();
        let obstacles = locked(&self.obstacles).clone();
        locked(&self.ledger).overview(
            &published.config.pools,
            &self.settings,
            &obstacles,
            local::service::now(),
        )
    }
}
