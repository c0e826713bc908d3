//! The state that the driver stores, so that a restart forgets no cloud operation, backoff or rollout.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::rollout::{NodeUpdate, Rollout};
use crate::{
    Cause, Choice, Demand, DrainState, Failure, Intent, Launch, Machine, Policy, Pool, STALENESS,
    Time, Work,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetState {
    /// By key.
    pub intents: BTreeMap<String, Intent>,
    pub shortages: Vec<Shortage>,
    /// By node, failures to create or boot its machine.
    #[serde(rename = "setbacks")]
    pub backoffs: BTreeMap<String, Backoff>,
    /// By node, failures to delete or rebuild its machine.
    pub stuck: BTreeMap<String, Backoff>,
    /// By node, when a machine was made that lists may still lack.
    pub(crate) made: BTreeMap<String, Time>,
    /// By node, the id of a machine that lists may still have, and when it was deleted.
    #[serde(default)]
    pub(crate) deleted: BTreeMap<String, (String, Time)>,
    /// Until this time, the cloud's list may lack any node's machine.
    pub(crate) blind_until: Time,
    /// By pool, the template that is known to work.
    #[serde(default)]
    pub(crate) settled: BTreeMap<String, String>,
    /// The latest rollout.
    #[serde(default)]
    pub rollout: Option<Rollout>,
    /// By node.
    #[serde(default, rename = "turns")]
    pub updates: BTreeMap<String, NodeUpdate>,
    /// When `settled`, `rollout` or `updates` last changed.
    #[serde(default)]
    pub(crate) changed_at: Time,
    salt: String,
    serial: u64,
}

/// A stockout or an exhausted quota.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shortage {
    pub pool: String,
    pub choice: Choice,
    #[serde(rename = "setback")]
    pub backoff: Backoff,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    /// Consecutive failures.
    pub count: u32,
    /// When to try again.
    pub until: Time,
    pub reason: String,
}

impl Backoff {
    /// Waits twice as long each time, from `first` to `longest` seconds.
    pub(crate) fn repeat(&mut self, reason: &str, now: Time, (first, longest): (u64, u64)) {
        self.until = now + first.saturating_mul(1 << self.count.min(16)).min(longest);
        self.count = self.count.saturating_add(1);
        self.reason = reason.into();
    }

    pub fn is_active(&self, now: Time) -> bool {
        now < self.until
    }
}

impl FleetState {
    /// `salt` must be random, so that no key repeats one of a state that was lost.
    pub fn new(salt: String) -> Self {
        Self {
            salt,
            ..Self::default()
        }
    }

    /// For a driver that takes over from another, while the other's operations are still under way.
    pub fn distrust_lists(&mut self, now: Time) {
        self.blind_until = now + STALENESS;
    }

    /// For a driver that is in charge again. Another may have made the machines that it meant to make,
    /// and returned the nodes whose machines it meant to take.
    pub fn take_charge(&mut self, demand: &HashMap<String, Demand>) {
        let is_out = |machine: &Machine| {
            let demand = demand.get(&machine.node);
            demand
                .is_none_or(|demand| !demand.is_busy && demand.drain_state != DrainState::InService)
        };
        for intent in self.intents.values_mut() {
            match &mut intent.work {
                Work::Create(_) => intent.is_cancelled = true,
                Work::Delete(machines) | Work::Rebuild(machines) => machines.retain(is_out),
            }
        }
        self.intents
            .retain(|_, intent| !intent.work.nodes().is_empty());
    }

    pub(crate) fn add_intent(&mut self, work: Work, template: Option<&str>, now: Time) {
        self.serial += 1;
        let key = format!("{}-{}", self.salt, self.serial);
        self.intents.insert(
            key.clone(),
            Intent {
                key,
                since: now,
                is_cancelled: false,
                work,
                template: template.map(String::from),
            },
        );
    }

    pub(crate) fn may_exist(&self, pool: &Pool, node: &str, now: Time) -> bool {
        // A group may have made a namesake just before the delete, which then left it.
        let may_be_remade = || {
            self.deleted
                .get(node)
                .is_some_and(|(_, when)| now <= when + STALENESS)
        };
        now < self.blind_until
            || self.made.contains_key(node)
            || pool.repairs_itself && may_be_remade()
    }

    pub(crate) fn is_deleted(&self, machine: &Machine) -> bool {
        let deleted = self.deleted.get(&machine.node);
        !machine.id.is_empty() && deleted.is_some_and(|(id, _)| *id == machine.id)
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        const HOUR: u64 = 3600;
        self.made.retain(|_, made| now <= *made + STALENESS);
        self.deleted
            .retain(|_, (_, when)| now <= *when + 4 * STALENESS);
        self.shortages
            .retain(|shortage| now < shortage.backoff.until + HOUR);
        self.backoffs
            .retain(|_, backoff| now < backoff.until + HOUR);
        self.stuck.retain(|_, backoff| now < backoff.until + HOUR);
    }

    /// The best of these that are not short, or else why the last of them is.
    pub(crate) fn choices(
        &self,
        pool: &Pool,
        mut open: Vec<Choice>,
        now: Time,
    ) -> Result<Vec<Choice>, String> {
        let short = || {
            self.shortages
                .iter()
                .filter(|shortage| shortage.pool == pool.name && shortage.backoff.is_active(now))
        };
        open.retain(|choice| short().all(|shortage| shortage.choice != *choice));
        let Some(spot) = open.first().map(|best| best.spot) else {
            return Err(short().next_back().map_or(
                "no zone offers the nodeset's machine types".into(),
                |shortage| shortage.backoff.reason.clone(),
            ));
        };
        open.retain(|choice| choice.spot == spot);
        Ok(open)
    }

    pub(crate) fn note_shortage(
        &mut self,
        launch: &Launch,
        failure: &Failure,
        policy: Policy,
        now: Time,
    ) {
        let mut short: Vec<&Choice> = launch
            .choices
            .iter()
            .filter(|choice| failure.choices.contains(choice))
            .collect();
        if short.is_empty() {
            short.extend(&launch.choices);
        }
        // Stock comes and goes by the minute, but a quota stays until somebody acts.
        let longest = policy.shortage_seconds * if failure.cause == Cause::Quota { 5 } else { 1 };
        for choice in short {
            let place = self
                .shortages
                .iter()
                .position(|shortage| shortage.pool == launch.pool && shortage.choice == *choice);
            let mut backoff = place
                .map(|place| self.shortages.remove(place).backoff)
                .unwrap_or_default();
            // Launches that fail side by side are one failure.
            if !backoff.is_active(now) {
                backoff.repeat(&failure.reason, now, (policy.shortage_seconds, longest));
            }
            self.shortages.push(Shortage {
                pool: launch.pool.clone(),
                choice: choice.clone(),
                backoff,
            });
        }
    }

    pub(crate) fn record_failure(&mut self, node: &str, reason: &str, now: Time, least: u64) {
        self.backoffs.entry(node.into()).or_default().repeat(
            reason,
            now,
            (least.max(10), least.max(600)),
        );
    }
}
