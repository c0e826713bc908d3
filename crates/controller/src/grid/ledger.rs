//! Who holds each machine, and how each request stands: all that must outlive the daemon.

use std::collections::{BTreeMap, HashSet};

use fleet::{Event, Pool, Time};
use host::disk::Stored;
use proto::demand::{Item, ItemResult, Request, RequestKind, RequestState};
use serde::{Deserialize, Serialize};

const HOUR: u64 = 3600;
/// Of the requests that ended over an hour ago, so many are kept, with so many machines in all.
const MOST_KEPT: (usize, usize) = (1000, 20_000);
/// A cloud's words may name each machine.
const MOST_CAUSES: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The nodes that have a machine or are to get one.
    pub slots: BTreeMap<String, Slot>,
    pub nodesets: BTreeMap<String, Tally>,
    /// The oldest first.
    pub records: Vec<Record>,
    /// The ledger has seen the cloud's list. Until then, a machine that it lacks may be in use.
    pub has_looked: bool,
    /// Random, so that no id repeats one of a ledger that was lost.
    pub salt: String,
    pub serial: u64,
    #[serde(skip)]
    pub events: Vec<Event>,
}

impl Stored for Ledger {
    const FORMAT: u64 = 1;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub wanted: usize,
    /// Names are taken in turn, so that a late word about one machine seldom meets its namesake.
    pub next: usize,
    pub failed: u64,
    pub lost: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub request: Request,
    /// The caller's key, and a digest of what it asked for.
    pub key: Option<(String, String)>,
    /// How many of a lease's machines have no name yet.
    pub unnamed: usize,
    /// The caller has polled this request, and so knows of it.
    pub is_followed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub nodeset: String,
    pub holder: Holder,
    pub phase: Phase,
    pub is_busy: bool,
    pub mark: Mark,
    pub reason: String,
    /// The id of the machine that became ready.
    pub machine: String,
    pub address: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Static,
    /// The nodeset's count.
    Count,
    /// The request with this id.
    Lease(String),
    /// The machine was found before there was a ledger.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Starting,
    Ready,
    /// The machine may be deleted, whatever callers say from now on.
    Leaving,
    /// The machine has been gone since this time, and its name waits to be returned.
    Lost(Time),
}

/// What the fleet has against a machine.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    None,
    /// This and the next are for static nodes, which come back.
    Drained,
    Down,
    #[serde(rename = "doomed")]
    ToReplace,
    /// To be replaced, and of no use meanwhile.
    Broken,
}

impl Slot {
    pub fn new(nodeset: &str, holder: Holder) -> Self {
        Self {
            nodeset: nodeset.into(),
            holder,
            phase: Phase::Starting,
            is_busy: false,
            mark: Mark::None,
            reason: String::new(),
            machine: String::new(),
            address: None,
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Ready)
    }

    /// Whether the slot can be used, and does not await a static node's next machine.
    pub fn serves(&self) -> bool {
        self.phase == Phase::Ready && !matches!(self.mark, Mark::Drained | Mark::Down)
    }

    pub fn is_to_replace(&self) -> bool {
        matches!(self.mark, Mark::ToReplace | Mark::Broken)
    }

    /// Whether its machine must not be taken.
    pub fn is_held(&self) -> bool {
        match self.holder {
            Holder::Static | Holder::Count => self.is_busy && self.is_live(),
            Holder::Lease(_) | Holder::Unknown => self.phase == Phase::Ready,
        }
    }

    pub fn lease(&self) -> Option<&String> {
        match &self.holder {
            Holder::Lease(id) => Some(id),
            _ => None,
        }
    }
}

impl Record {
    pub fn is_running(&self) -> bool {
        self.request.state == RequestState::Running
    }

    pub fn end(&mut self, state: RequestState, now: Time) {
        let request = &mut self.request;
        (request.state, request.ended, request.waiting_for) = (state, Some(now), None);
    }

    pub fn note_errors(&mut self, why: &str, count: usize) {
        let errors = &mut self.request.errors;
        let has_room = errors.len() < MOST_CAUSES || errors.contains_key(why);
        let why = if has_room { why } else { "other causes" };
        *errors.entry(why.into()).or_default() += count;
        self.request.failed += count;
    }

    pub fn note_setback(&mut self, what: &str) {
        if self.request.setbacks.len() < MOST_CAUSES {
            self.request.setbacks.insert(what.into());
        }
    }

    pub fn fail(&mut self, node: &str, why: &str) {
        let item = self.request.machines.entry(node.into()).or_default();
        (item.result, item.message) = (ItemResult::Failed, Some(why.into()));
        self.note_errors(why, 1);
    }
}

impl Ledger {
    pub fn tally(&mut self, nodeset: &str) -> &mut Tally {
        self.nodesets.entry(nodeset.into()).or_default()
    }

    /// The count, as far as the nodeset now allows it.
    pub fn wanted(&self, pool: &Pool) -> usize {
        let asked = self
            .nodesets
            .get(&pool.name)
            .map_or(0, |nodeset| nodeset.wanted);
        asked.min(pool.nodes.len()).max(pool.statics)
    }

    /// How many of a nodeset's machines serve its count.
    pub fn ready(&self, nodeset: &str) -> usize {
        let own = self.slots.values().filter(|slot| slot.nodeset == nodeset);
        own.filter(|slot| slot.lease().is_none() && slot.serves())
            .count()
    }

    pub fn open(&mut self, request: Request, key: Option<(String, String)>) -> Request {
        self.serial += 1;
        let request = Request {
            id: format!("req-{}-{}", self.salt, self.serial),
            ..request
        };
        let is_lease = request.kind == RequestKind::Lease;
        self.records.push(Record {
            unnamed: if is_lease { request.count } else { 0 },
            request: request.clone(),
            is_followed: false,
            key,
        });
        request
    }

    pub fn record(&mut self, id: &str) -> Option<&mut Record> {
        self.records
            .iter_mut()
            .rfind(|record| record.request.id == id)
    }

    /// The request that last set a nodeset's count.
    pub fn scaling(&mut self, nodeset: &str) -> Option<&mut Record> {
        self.records.iter_mut().rfind(|record| {
            record.request.kind == RequestKind::Scale
                && record.request.nodeset.as_deref() == Some(nodeset)
        })
    }

    pub fn tell(&mut self, node: &str, text: String) {
        let node = node.into();
        self.events.push(Event { node, text });
    }

    pub fn note_ready(&mut self, node: &str, machine: &fleet::Machine, now: Time) {
        let Some(slot) = self.slots.get_mut(node) else {
            return;
        };
        (slot.phase, slot.machine) = (Phase::Ready, machine.id.clone());
        slot.address.clone_from(&machine.address);
        let lease = slot.lease().cloned();
        if let Some(record) = lease.and_then(|id| self.record(&id)) {
            let item = Item {
                result: ItemResult::Done,
                address: machine.address.clone(),
                ready_since: Some(now),
                ..Item::default()
            };
            record.request.machines.insert(node.into(), item);
        }
        self.tell(node, "its machine is ready".into());
    }

    /// Lets a machine go because its holder has no more use for it.
    pub fn let_go(&mut self, node: &str, why: &str) {
        let Some(slot) = self.slots.get_mut(node) else {
            return;
        };
        let unfinished = slot
            .lease()
            .filter(|_| slot.phase == Phase::Starting)
            .cloned();
        (slot.phase, slot.is_busy, slot.reason) = (Phase::Leaving, false, why.into());
        if let Some(record) = unfinished.and_then(|id| self.record(&id)) {
            record.fail(node, why);
        }
        self.tell(node, format!("released: {why}"));
    }

    /// A burst node has lost its machine, or will get none.
    pub fn lose(&mut self, node: &str, why: &str, now: Time) {
        let Some(slot) = self.slots.get_mut(node).filter(|slot| slot.is_live()) else {
            return;
        };
        let (was_ready, holder) = (slot.phase == Phase::Ready, slot.holder.clone());
        slot.phase = match was_ready && holder != Holder::Count {
            true => Phase::Lost(now),
            false => Phase::Leaving,
        };
        (slot.is_busy, slot.reason) = (false, why.into());
        let nodeset = slot.nodeset.clone();
        match was_ready {
            true => self.tally(&nodeset).lost += 1,
            false => self.tally(&nodeset).failed += 1,
        }
        if was_ready {
            self.tell(node, format!("lost: {why}"));
        }
        match holder {
            Holder::Lease(id) => {
                if let Some(record) = self.record(&id).filter(|record| record.is_running()) {
                    record.fail(node, why);
                }
            }
            _ => {
                if let Some(record) = self.scaling(&nodeset).filter(|record| record.is_running()) {
                    record.note_errors(why, 1);
                }
            }
        }
    }

    pub fn forget_old(&mut self, now: Time) {
        let (mut requests, mut machines) = (0, 0);
        let held = HashSet::<_>::from_iter(self.slots.values().filter_map(Slot::lease));
        self.records.reverse();
        self.records.retain(|Record { request, .. }| {
            (requests, machines) = (requests + 1, machines + request.machines.len());
            let age = now.saturating_sub(request.ended.unwrap_or(now));
            let fits = requests <= MOST_KEPT.0 && machines <= MOST_KEPT.1 && age < 7 * 24 * HOUR;
            // A count may change every second, and nobody waits for its end.
            let is_awaited = match request.kind {
                RequestKind::Scale => request.ended.is_none(),
                _ => age < HOUR,
            };
            fits || is_awaited || held.contains(&request.id)
        });
        self.records.reverse();
        for slot in self.slots.values_mut() {
            if matches!(slot.phase, Phase::Lost(since) if now > since + HOUR) {
                slot.phase = Phase::Leaving;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_releases_demand_opens_whole() {
        let name = "grid/ctl/var/lib/slurmyard/cluster/demand.json";
        host::released::check_round_trip::<super::Ledger>(name).unwrap();
    }
}
