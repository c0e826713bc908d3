//! Reconciles the ledger with the cloud's machines, and derives the fleet's demand from it. Does no I/O.

use std::collections::{HashMap, HashSet};

use fleet::{
    Agent, Condition, Demand, DrainState, Event, FleetState, GROUP_REPAIR, Machine, Order,
    OrderKind, Pool, Power, Time,
};
use proto::demand::{ItemResult, NOTICE, RequestKind, RequestState};

use super::ledger::{Holder, Ledger, Mark, Phase, Slot};

pub struct Inputs<'a> {
    pub pools: &'a [Pool],
    pub machines: &'a [Machine],
    /// Includes the agents that are assumed ready because their machines run.
    pub agents: &'a HashMap<String, Agent>,
    /// The nodes that have long been silent.
    pub hung: &'a HashSet<String>,
    pub state: &'a FleetState,
    /// By nodeset, why it can get no machine now.
    pub obstacles: &'a HashMap<String, String>,
    /// By nodeset, what the cloud is out of or refuses.
    pub setbacks: &'a HashMap<String, Vec<String>>,
    pub now: Time,
}

/// A [`Inputs`], by node.
struct Index<'a> {
    inputs: &'a Inputs<'a>,
    machines: HashMap<&'a str, &'a Machine>,
    pending: HashSet<&'a str>,
    /// By node, its pool and whether the node is static.
    places: HashMap<&'a str, (&'a Pool, bool)>,
}

impl<'a> Index<'a> {
    fn new(inputs: &'a Inputs<'a>, ledger: &Ledger) -> Self {
        let mut machines = HashMap::new();
        for machine in inputs.machines {
            let rank = |machine: &Machine| {
                let is_known = ledger
                    .slots
                    .get(&machine.node)
                    .is_some_and(|slot| slot.machine == machine.id);
                let is_heard = inputs
                    .agents
                    .get(&machine.node)
                    .is_some_and(|agent| agent.machine == machine.id);
                (is_known, is_heard, machine.is_running())
            };
            let best = machines.entry(&*machine.node).or_insert(machine);
            if !std::ptr::eq(*best, machine) && rank(machine) > rank(best) {
                *best = machine;
            }
        }
        let places = inputs.pools.iter().flat_map(|pool| {
            let nodes = pool.nodes.iter().enumerate();
            nodes.map(move |(index, node)| (&**node, (pool, index < pool.statics)))
        });
        let intents = inputs.state.intents.values();
        Self {
            pending: intents.flat_map(|intent| intent.work.nodes()).collect(),
            places: places.collect(),
            machines,
            inputs,
        }
    }

    fn is_clear(&self, node: &str) -> bool {
        !self.machines.contains_key(node) && !self.pending.contains(node)
    }

    fn running(&self, node: &str) -> Option<&'a Machine> {
        let machine = self.machines.get(node).copied();
        machine.filter(|machine| machine.is_running())
    }

    fn condition(&self, node: &str) -> Option<&'a Condition> {
        let (machine, agent) = (self.running(node)?, self.inputs.agents.get(node)?);
        (agent.machine == machine.id).then_some(&agent.condition)
    }

    fn works(&self, node: &str) -> bool {
        self.condition(node) == Some(&Condition::Ready)
    }

    fn backoff(&self, node: &str) -> Option<&'a str> {
        let backoff = self.inputs.state.backoffs.get(node)?;
        backoff
            .is_active(self.inputs.now)
            .then_some(&backoff.reason)
    }
}

impl Ledger {
    /// Returns what is wanted of each node that has a machine, or is to get one.
    pub fn reconcile(&mut self, inputs: &Inputs<'_>) -> HashMap<String, Demand> {
        let index = Index::new(inputs, self);
        self.adopt(&index);
        self.follow_file(&index);
        for node in Vec::from_iter(self.slots.keys().cloned()) {
            self.follow_machine(&node, &index);
        }
        self.slots.retain(|node, slot| {
            slot.phase != Phase::Leaving || slot.holder == Holder::Static || !index.is_clear(node)
        });
        self.follow_returns(inputs);
        for pool in inputs.pools {
            self.trim(pool);
            self.name_leases(pool, &index);
            self.fill(pool, &index);
            self.follow_count(pool, inputs);
        }
        self.conclude(inputs);
        self.forget_old(inputs.now);

        let strays = index.machines.keys().chain(&index.pending);
        let mut all = HashMap::from_iter(strays.map(|node| (node.to_string(), unwanted())));
        let slots = self.slots.iter();
        all.extend(slots.map(|(node, slot)| (node.clone(), demand(node, slot, &index))));
        all
    }

    /// Whoever had the machines of a ledger that was lost may still be using them.
    fn adopt(&mut self, index: &Index<'_>) {
        if std::mem::replace(&mut self.has_looked, true) {
            return;
        }
        for machine in index.machines.keys().filter_map(|node| index.running(node)) {
            let slot = Slot::new(&machine.pool, Holder::Unknown);
            self.slots.insert(machine.node.clone(), slot);
            self.note_ready(&machine.node, machine, index.inputs.now);
        }
    }

    /// `up` may have moved the line between static and burst nodes, or taken nodes away.
    fn follow_file(&mut self, index: &Index<'_>) {
        for (node, slot) in &mut self.slots {
            let place = index.places.get(&**node);
            if let Some((pool, _)) = place.filter(|(pool, _)| pool.name != slot.nodeset) {
                slot.nodeset.clone_from(&pool.name);
            }
            match (
                place.is_some_and(|(_, is_static)| *is_static),
                slot.holder == Holder::Static,
            ) {
                (true, false) if slot.phase == Phase::Ready => {
                    (slot.is_busy, slot.holder) =
                        (slot.is_busy || slot.lease().is_some(), Holder::Static);
                }
                (true, false) => *slot = Slot::new(&slot.nodeset, Holder::Static),
                (false, true) => {
                    slot.holder = Holder::Count;
                    if matches!(slot.mark, Mark::Drained | Mark::Down) {
                        (slot.mark, slot.phase) = (Mark::None, Phase::Starting);
                    }
                }
                _ => {}
            }
        }
        for pool in index.inputs.pools {
            for node in pool.nodes.iter().take(pool.statics) {
                let new = || Slot::new(&pool.name, Holder::Static);
                self.slots.entry(node.clone()).or_insert_with(new);
            }
        }
    }

    fn follow_machine(&mut self, node: &str, index: &Index<'_>) {
        let Some(slot) = self.slots.get_mut(node).filter(|slot| slot.is_live()) else {
            return;
        };
        let (now, is_static) = (index.inputs.now, slot.holder == Holder::Static);
        let is_ready = slot.phase == Phase::Ready;
        let has_notice =
            matches!(index.condition(node), Some(Condition::Failed(why)) if why == NOTICE);
        let was_broken = slot.mark == Mark::Broken;
        if is_ready && has_notice && (slot.mark == Mark::None || slot.is_to_replace()) {
            (slot.mark, slot.reason) = (Mark::Broken, NOTICE.into());
        } else if slot.mark == Mark::ToReplace && index.inputs.hung.contains(node) {
            (slot.mark, slot.reason) = (Mark::Broken, "its machine stopped answering".into());
        } else if was_broken && index.works(node) {
            slot.mark = Mark::ToReplace;
        }
        if slot.mark == Mark::Broken && !was_broken {
            let (node, text) = (node.into(), format!("broken: {}", slot.reason));
            self.events.push(Event { node, text });
        }
        let other = index
            .running(node)
            .filter(|machine| machine.id != slot.machine || !is_ready);
        if !index.places.contains_key(node) {
            if !slot.is_held() {
                self.let_go(node, "the node was removed from the cluster file");
            } else if index.is_clear(node) {
                self.lose(node, "its machine is gone", now);
            }
        } else if other.is_some() && is_ready && !is_static {
            self.lose(node, "the cloud has preempted or lost its machine", now);
        // Its scheduler may have seen it first.
        } else if let Some(machine) = other.filter(|_| index.works(node) || slot.is_busy) {
            self.note_ready(node, machine, now);
        } else if slot.is_to_replace() && !slot.is_held() {
            let why = slot.reason.clone();
            match (is_static, slot.mark == Mark::Broken || !is_ready) {
                (false, true) => self.lose(node, &why, now),
                _ => self.let_go(node, &why),
            }
        }
    }

    fn follow_returns(&mut self, inputs: &Inputs<'_>) {
        let records = self.records.iter_mut();
        for record in records
            .filter(|record| record.is_running() && record.request.kind == RequestKind::Return)
        {
            let mut stuck = None;
            for (node, item) in &mut record.request.machines {
                if item.result == ItemResult::Pending
                    && !self
                        .slots
                        .get(node)
                        .is_some_and(|slot| slot.phase == Phase::Leaving)
                {
                    item.result = ItemResult::Done;
                }
                stuck = stuck.or(inputs.state.stuck.get(node));
            }
            stuck.inspect(|backoff| record.note_setback(&backoff.reason));
        }
    }

    /// Up to so many of a pool's free names.
    fn take_names(
        &mut self,
        pool: &Pool,
        count: usize,
        holder: &Holder,
        index: &Index<'_>,
    ) -> Vec<String> {
        let burst = pool.nodes.get(pool.statics..).unwrap_or_default();
        let start = self.tally(&pool.name).next.min(burst.len());
        let in_turn = burst
            .iter()
            .enumerate()
            .cycle()
            .skip(start)
            .take(burst.len());
        let is_free = |node: &str| {
            !self.slots.contains_key(node) && index.is_clear(node) && index.backoff(node).is_none()
        };
        let taken = Vec::from_iter(in_turn.filter(|(_, node)| is_free(node)).take(count));
        for (place, node) in &taken {
            self.slots
                .insert((*node).clone(), Slot::new(&pool.name, holder.clone()));
            self.tally(&pool.name).next = place + 1;
        }
        taken.into_iter().map(|(_, node)| node.clone()).collect()
    }

    /// A lease gets one try at each machine, so that its caller can soon turn elsewhere.
    fn name_leases(&mut self, pool: &Pool, index: &Index<'_>) {
        let waiting = self.records.iter().filter(|record| record.unnamed > 0);
        let waiting = waiting.filter(|record| record.request.nodeset.as_ref() == Some(&pool.name));
        let waiting =
            Vec::from_iter(waiting.map(|record| (record.request.id.clone(), record.unnamed)));
        let obstacle = index.inputs.obstacles.get(&pool.name).map(String::as_str);
        for (id, count) in waiting {
            let names = match obstacle {
                Some(_) => Vec::new(),
                None => self.take_names(pool, count, &Holder::Lease(id.clone()), index),
            };
            let is_leaving =
                |slot: &Slot| slot.nodeset == pool.name && slot.phase == Phase::Leaving;
            let may_get_room = obstacle.is_none() && self.slots.values().any(is_leaving);
            let Some(record) = self.record(&id) else {
                continue;
            };
            record.unnamed -= names.len();
            let items = names.into_iter().map(|node| (node, Default::default()));
            record.request.machines.extend(items);
            let is_late = index.inputs.now > record.request.since + pool.boot_seconds;
            if record.unnamed > 0 && (is_late || !may_get_room) {
                let why =
                    obstacle.or_else(|| pool.nodes.iter().find_map(|node| index.backoff(node)));
                let count = std::mem::take(&mut record.unnamed);
                record.note_errors(
                    why.unwrap_or("the nodeset is at its maximum size; raise its `burst`"),
                    count,
                );
                self.tally(&pool.name).failed += count as u64;
            }
        }
    }

    fn fill(&mut self, pool: &Pool, index: &Index<'_>) {
        let is_counted = |slot: &&Slot| {
            slot.nodeset == pool.name
                && slot.is_live()
                && matches!(slot.holder, Holder::Count | Holder::Unknown)
        };
        let have = self.slots.values().filter(is_counted).count();
        // One that has failed waits its time. Under another name, a bad script would be paid for without a pause.
        let is_resting = |node: &&String| {
            index.backoff(node).is_some()
                && index
                    .places
                    .get(&***node)
                    .is_some_and(|(own, is_static)| own.name == pool.name && !is_static)
                && !self.slots.get(*node).is_some_and(Slot::is_live)
        };
        let resting = index
            .inputs
            .state
            .backoffs
            .keys()
            .filter(is_resting)
            .count();
        let missing = (self.wanted(pool) - pool.statics).saturating_sub(have + resting);
        if missing > 0 && !index.inputs.obstacles.contains_key(&pool.name) {
            self.take_names(pool, missing, &Holder::Count, index);
        }
    }

    fn follow_count(&mut self, pool: &Pool, inputs: &Inputs<'_>) {
        let own = || {
            let slots = self.slots.values();
            slots.filter(|slot| slot.nodeset == pool.name && slot.lease().is_none())
        };
        let (ready, all, wanted) = (self.ready(&pool.name), own().count(), self.wanted(pool));
        let starting = own().any(|slot| slot.is_live() && !slot.serves());
        let Some(record) = self
            .scaling(&pool.name)
            .filter(|record| record.is_running())
        else {
            return;
        };
        let waiting_for = match inputs.obstacles.get(&pool.name) {
            _ if ready > wanted => format!("{} of the machines to stop being busy", ready - wanted),
            _ if ready == wanted => "machines to be deleted".into(),
            Some(why) => format!("a retry: {why}"),
            None if starting => "machines to start".into(),
            None => "a free node name, or a retry of the machines that failed".into(),
        };
        (record.request.done, record.request.waiting_for) = (ready, Some(waiting_for));
        if ready == wanted && all == wanted {
            record.end(RequestState::Complete, inputs.now);
        }
    }

    fn conclude(&mut self, inputs: &Inputs<'_>) {
        const GONE: &str = "the nodeset was removed from the cluster file";
        for record in self.records.iter_mut().filter(|record| record.is_running()) {
            let nodeset = record.request.nodeset.clone();
            for what in nodeset
                .iter()
                .filter_map(|name| inputs.setbacks.get(name))
                .flatten()
            {
                record.note_setback(what);
            }
            let is_gone =
                nodeset.is_some_and(|name| inputs.pools.iter().all(|pool| pool.name != name));
            if record.request.kind == RequestKind::Scale {
                if is_gone {
                    record.end(RequestState::Superseded, inputs.now);
                }
                continue;
            }
            if is_gone && record.unnamed > 0 {
                let count = std::mem::take(&mut record.unnamed);
                record.note_errors(GONE, count);
            }
            let is_lease = record.request.kind == RequestKind::Lease;
            let mut orphaned = Vec::new();
            for (node, item) in record.request.machines.iter().filter(|_| is_lease) {
                let is_ours = |slot: &Slot| slot.lease() == Some(&record.request.id);
                if item.result == ItemResult::Pending && !self.slots.get(node).is_some_and(is_ours)
                {
                    orphaned.push(node.clone());
                }
            }
            orphaned
                .iter()
                .for_each(|node| record.fail(node, "the node has become a static node"));
            let with = |result| {
                record
                    .request
                    .machines
                    .values()
                    .filter(move |item| item.result == result)
            };
            let (done, pending) = (
                with(ItemResult::Done).count(),
                with(ItemResult::Pending).count(),
            );
            record.request.done = done;
            match (pending + record.unnamed, record.request.failed) {
                (0, 0) => record.end(RequestState::Complete, inputs.now),
                (0, _) => record.end(RequestState::CompleteWithError, inputs.now),
                _ if is_lease => record.request.waiting_for = Some("machines to start".into()),
                _ => record.request.waiting_for = Some("machines to be deleted".into()),
            }
        }
    }

    pub fn apply_orders(&mut self, Order { node, kind, reason }: &Order, now: Time) {
        let Some(slot) = self.slots.get_mut(node) else {
            return;
        };
        let why = match reason == GROUP_REPAIR {
            true => "the cloud has preempted or lost its machine".into(),
            false => local::service::one_line(reason),
        };
        let is_static = slot.holder == Holder::Static;
        match kind {
            OrderKind::Replace if slot.is_live() && !slot.is_to_replace() => {
                (slot.mark, slot.reason) = (Mark::ToReplace, why)
            }
            OrderKind::Replace | OrderKind::Await => {}
            OrderKind::Down | OrderKind::Release if !is_static => self.lose(node, &why, now),
            _ if !is_static => {}
            OrderKind::Return => {
                (slot.phase, slot.mark, slot.reason) = (Phase::Ready, Mark::None, String::new())
            }
            OrderKind::Drain => (slot.mark, slot.reason) = (Mark::Drained, reason.clone()),
            OrderKind::Down | OrderKind::Release => {
                (slot.mark, slot.reason) = (Mark::Down, reason.clone());
                (slot.phase, slot.is_busy) = (Phase::Ready, false);
            }
        }
    }
}

/// Nobody is given such a machine again.
fn unwanted() -> Demand {
    Demand {
        drain_state: DrainState::AutoDrained,
        power: Power::Stopping,
        ..Demand::default()
    }
}

fn demand(node: &str, slot: &Slot, index: &Index<'_>) -> Demand {
    let power = match (slot.phase, slot.holder == Holder::Static) {
        (Phase::Starting, true) => Power::Off,
        (Phase::Starting, false) => Power::Starting,
        (Phase::Ready, _) | (_, true) => Power::On,
        (Phase::Leaving | Phase::Lost(_), false) => return unwanted(),
    };
    // The fleet drains a machine for replacement before it takes one that runs. Told sooner, it would leave a hung one to us.
    let is_shielded = slot.is_to_replace() || !index.places.contains_key(node);
    Demand {
        drain_state: match slot.mark {
            Mark::None => DrainState::InService,
            Mark::Drained | Mark::Down => DrainState::AutoDrained,
            Mark::ToReplace | Mark::Broken => DrainState::ToReplace,
        },
        is_down: slot.mark == Mark::Down,
        reason: slot.reason.clone(),
        is_busy: power == Power::Starting || is_shielded && slot.is_held(),
        is_responding: index.works(node),
        power,
        ..Demand::default()
    }
}
