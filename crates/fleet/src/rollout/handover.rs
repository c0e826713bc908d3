//! The part of the state that a backup controller takes over, so that a failover only delays a rollout.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{NodeUpdate, Rollout};
use crate::{FleetState, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    changed_at: Time,
    settled: BTreeMap<String, String>,
    rollout: Option<Rollout>,
    #[serde(rename = "turns")]
    updates: BTreeMap<String, NodeUpdate>,
}

impl FleetState {
    /// Call before this state replaces `stored`. Returns a number that grows whenever the handover changes.
    pub fn date_handover(&mut self, stored: &Self, now: Time) -> Time {
        let is_same = (&self.settled, &self.rollout, &self.updates)
            == (&stored.settled, &stored.rollout, &stored.updates);
        if !is_same {
            self.changed_at = now.max(self.changed_at.saturating_add(1));
        }
        self.changed_at
    }

    pub fn handover(&self) -> Handover {
        Handover {
            changed_at: self.changed_at,
            settled: self.settled.clone(),
            rollout: self.rollout.clone(),
            updates: self.updates.clone(),
        }
    }

    /// Adopts the other driver's handover, unless this state is newer.
    pub fn take_over(&mut self, from: Handover) {
        if from.changed_at > self.changed_at {
            (self.changed_at, self.settled) = (from.changed_at, from.settled);
            (self.rollout, self.updates) = (from.rollout, from.updates);
        }
    }
}
