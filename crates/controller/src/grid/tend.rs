//! Holds the ledger against what is seen, and puts it in the fleet's terms. Pure.

use std::collections::{HashMap, HashSet};

use fleet::{
    Agent, Condition, Demand, Event, GROUP_REPAIR, Machine, MachineState, Memory, Order, OrderKind,
    Pool, Power, Standing, Time,
};
use proto::demand::{ItemResult, NOTICE, RequestKind, RequestState};

use super::ledger::{Holder, Ledger, Mark, Phase, Slot};

pub struct Sight<'a> {
    pub pools: &'a [Pool],
    pub machines: &'a [Machine],
    /// With those that only the cloud vouches for.
    pub agents: &'a HashMap<String, Agent>,
    /// The nodes that have long been silent.
    pub hung: &'a HashSet<String>,
    pub memory: &'a Memory,
    /// By nodeset, why it can get no machine now.
    pub obstacles: &'a HashMap<String, String>,
    /// By nodeset, what the cloud is out of or refuses.
    pub setbacks: &'a HashMap<String, Vec<String>>,
    pub now: Time,
}

/// A [`Sight`], by node.
struct Index<'a> {
    sight: &'a Sight<'a>,
    machines: HashMap<&'a str, &'a Machine>,
    pending: HashSet<&'a str>,
    /// Its pool, and whether it is static.
    places: HashMap<&'a str, (&'a Pool, bool)>,
}

impl<'a> Index<'a> {
    fn new(sight: &'a Sight<'a>, ledger: &Ledger) -> Self {
        let mut machines = HashMap::new();
        for machine in sight.machines {
            let rank = |it: &Machine| {
                let is_known = ledger
                    .slots
                    .get(&it.node)
                    .is_some_and(|slot| slot.machine == it.id);
                let is_heard = sight
                    .agents
                    .get(&it.node)
                    .is_some_and(|agent| agent.machine == it.id);
                (is_known, is_heard, it.state == MachineState::Running)
            };
            let best = machines.entry(&*machine.node).or_insert(machine);
            if !std::ptr::eq(*best, machine) && rank(machine) > rank(best) {
                *best = machine;
            }
        }
        let places = sight.pools.iter().flat_map(|pool| {
            let nodes = pool.nodes.iter().enumerate();
            nodes.map(move |(index, node)| (&**node, (pool, index < pool.statics)))
        });
        let intents = sight.memory.intents.values();
        Self {
            pending: intents.flat_map(|it| it.work.nodes()).collect(),
            places: places.collect(),
            machines,
            sight,
        }
    }

    fn is_clear(&self, node: &str) -> bool {
        !self.machines.contains_key(node) && !self.pending.contains(node)
    }

    fn running(&self, node: &str) -> Option<&'a Machine> {
        let machine = self.machines.get(node).copied();
        machine.filter(|it| it.state == MachineState::Running)
    }

    fn condition(&self, node: &str) -> Option<&'a Condition> {
        let (machine, agent) = (self.running(node)?, self.sight.agents.get(node)?);
        (agent.machine == machine.id).then_some(&agent.condition)
    }

    fn works(&self, node: &str) -> bool {
        self.condition(node) == Some(&Condition::Ready)
    }

    fn setback(&self, node: &str) -> Option<&'a str> {
        let setback = self.sight.memory.setbacks.get(node)?;
        setback.holds(self.sight.now).then_some(&setback.reason)
    }
}

impl Ledger {
    /// Returns what is wanted of each node that has a machine, or is to get one.
    pub fn tend(&mut self, sight: &Sight<'_>) -> HashMap<String, Demand> {
        let index = Index::new(sight, self);
        self.adopt(&index);
        self.follow_file(&index);
        for node in Vec::from_iter(self.slots.keys().cloned()) {
            self.follow_machine(&node, &index);
        }
        self.slots.retain(|node, it| {
            it.phase != Phase::Leaving || it.holder == Holder::Static || !index.is_clear(node)
        });
        self.follow_returns(sight);
        for pool in sight.pools {
            self.trim(pool);
            self.name_leases(pool, &index);
            self.fill(pool, &index);
            self.follow_count(pool, sight);
        }
        self.conclude(sight);
        self.forget_old(sight.now);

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
            self.note_ready(&machine.node, machine, index.sight.now);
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
        for pool in index.sight.pools {
            for node in pool.nodes.iter().take(pool.statics) {
                let new = || Slot::new(&pool.name, Holder::Static);
                self.slots.entry(node.clone()).or_insert_with(new);
            }
        }
    }

    fn follow_machine(&mut self, node: &str, index: &Index<'_>) {
        let Some(slot) = self.slots.get_mut(node).filter(|it| it.is_live()) else {
            return;
        };
        let (now, is_static) = (index.sight.now, slot.holder == Holder::Static);
        let is_ready = slot.phase == Phase::Ready;
        let has_notice =
            matches!(index.condition(node), Some(Condition::Failed(why)) if why == NOTICE);
        let was_broken = slot.mark == Mark::Broken;
        if is_ready && has_notice && (slot.mark == Mark::None || slot.is_doomed()) {
            (slot.mark, slot.reason) = (Mark::Broken, NOTICE.into());
        } else if slot.mark == Mark::Doomed && index.sight.hung.contains(node) {
            (slot.mark, slot.reason) = (Mark::Broken, "its machine stopped answering".into());
        } else if was_broken && index.works(node) {
            slot.mark = Mark::Doomed;
        }
        if slot.mark == Mark::Broken && !was_broken {
            let (node, text) = (node.into(), format!("broken: {}", slot.reason));
            self.events.push(Event { node, text });
        }
        let other = index
            .running(node)
            .filter(|it| it.id != slot.machine || !is_ready);
        if !index.places.contains_key(node) {
            if !slot.is_held() {
                self.let_go(node, "it has left the cluster file");
            } else if index.is_clear(node) {
                self.lose(node, "its machine is gone", now);
            }
        } else if other.is_some() && is_ready && !is_static {
            self.lose(node, "the cloud has preempted or lost its machine", now);
        // Its scheduler may have seen it first.
        } else if let Some(machine) = other.filter(|_| index.works(node) || slot.is_busy) {
            self.note_ready(node, machine, now);
        } else if slot.is_doomed() && !slot.is_held() {
            let why = slot.reason.clone();
            match (is_static, slot.mark == Mark::Broken || !is_ready) {
                (false, true) => self.lose(node, &why, now),
                _ => self.let_go(node, &why),
            }
        }
    }

    fn follow_returns(&mut self, sight: &Sight<'_>) {
        let records = self.records.iter_mut();
        for record in records.filter(|it| it.is_running() && it.request.kind == RequestKind::Return)
        {
            let mut stuck = None;
            for (node, item) in &mut record.request.machines {
                if item.result == ItemResult::Pending
                    && !self
                        .slots
                        .get(node)
                        .is_some_and(|it| it.phase == Phase::Leaving)
                {
                    item.result = ItemResult::Done;
                }
                stuck = stuck.or(sight.memory.stuck.get(node));
            }
            stuck.inspect(|it| record.note_setback(&it.reason));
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
            !self.slots.contains_key(node) && index.is_clear(node) && index.setback(node).is_none()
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
        let waiting = self.records.iter().filter(|it| it.unnamed > 0);
        let waiting = waiting.filter(|it| it.request.nodeset.as_ref() == Some(&pool.name));
        let waiting = Vec::from_iter(waiting.map(|it| (it.request.id.clone(), it.unnamed)));
        let obstacle = index.sight.obstacles.get(&pool.name).map(String::as_str);
        for (id, count) in waiting {
            let names = match obstacle {
                Some(_) => Vec::new(),
                None => self.take_names(pool, count, &Holder::Lease(id.clone()), index),
            };
            let is_leaving = |it: &Slot| it.nodeset == pool.name && it.phase == Phase::Leaving;
            let may_get_room = obstacle.is_none() && self.slots.values().any(is_leaving);
            let Some(record) = self.record(&id) else {
                continue;
            };
            record.unnamed -= names.len();
            let items = names.into_iter().map(|node| (node, Default::default()));
            record.request.machines.extend(items);
            let is_late = index.sight.now > record.request.since + pool.boot_seconds;
            if record.unnamed > 0 && (is_late || !may_get_room) {
                let why =
                    obstacle.or_else(|| pool.nodes.iter().find_map(|node| index.setback(node)));
                let count = std::mem::take(&mut record.unnamed);
                record.note_errors(
                    why.unwrap_or("the nodeset has as many machines as it may"),
                    count,
                );
                self.tally(&pool.name).failed += count as u64;
            }
        }
    }

    fn fill(&mut self, pool: &Pool, index: &Index<'_>) {
        let is_counted = |it: &&Slot| {
            it.nodeset == pool.name
                && it.is_live()
                && matches!(it.holder, Holder::Count | Holder::Unknown)
        };
        let have = self.slots.values().filter(is_counted).count();
        // One that has failed waits its time. Under another name, a bad script would be paid for without a pause.
        let is_resting = |node: &&String| {
            index.setback(node).is_some()
                && index
                    .places
                    .get(&***node)
                    .is_some_and(|(own, is_static)| own.name == pool.name && !is_static)
                && !self.slots.get(*node).is_some_and(Slot::is_live)
        };
        let resting = index
            .sight
            .memory
            .setbacks
            .keys()
            .filter(is_resting)
            .count();
        let missing = (self.wanted(pool) - pool.statics).saturating_sub(have + resting);
        if missing > 0 && !index.sight.obstacles.contains_key(&pool.name) {
            self.take_names(pool, missing, &Holder::Count, index);
        }
    }

    fn follow_count(&mut self, pool: &Pool, sight: &Sight<'_>) {
        let own = || {
            let slots = self.slots.values();
            slots.filter(|it| it.nodeset == pool.name && it.lease().is_none())
        };
        let (ready, all, wanted) = (self.ready(&pool.name), own().count(), self.wanted(pool));
        let starting = own().any(|it| it.is_live() && !it.serves());
        let Some(record) = self.scaling(&pool.name).filter(|it| it.is_running()) else {
            return;
        };
        let waiting_for = match sight.obstacles.get(&pool.name) {
            _ if ready > wanted => format!("{} machines to stop being busy", ready - wanted),
            _ if ready == wanted => "machines to be deleted".into(),
            Some(why) => format!("another try: {why}"),
            None if starting => "machines to start".into(),
            None => "a free name, or another try of machines that failed".into(),
        };
        (record.request.done, record.request.waiting_for) = (ready, Some(waiting_for));
        if ready == wanted && all == wanted {
            record.end(RequestState::Complete, sight.now);
        }
    }

    fn conclude(&mut self, sight: &Sight<'_>) {
        const GONE: &str = "its nodeset has left the cluster file";
        for record in self.records.iter_mut().filter(|it| it.is_running()) {
            let nodeset = record.request.nodeset.clone();
            for what in nodeset
                .iter()
                .filter_map(|it| sight.setbacks.get(it))
                .flatten()
            {
                record.note_setback(what);
            }
            let is_gone = nodeset.is_some_and(|name| sight.pools.iter().all(|it| it.name != name));
            if record.request.kind == RequestKind::Scale {
                if is_gone {
                    record.end(RequestState::Superseded, sight.now);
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
                let is_ours = |it: &Slot| it.lease() == Some(&record.request.id);
                if item.result == ItemResult::Pending && !self.slots.get(node).is_some_and(is_ours)
                {
                    orphaned.push(node.clone());
                }
            }
            orphaned
                .iter()
                .for_each(|node| record.fail(node, "it has become a static node"));
            let with = |result| {
                record
                    .request
                    .machines
                    .values()
                    .filter(move |it| it.result == result)
            };
            let (done, pending) = (
                with(ItemResult::Done).count(),
                with(ItemResult::Pending).count(),
            );
            record.request.done = done;
            match (pending + record.unnamed, record.request.failed) {
                (0, 0) => record.end(RequestState::Complete, sight.now),
                (0, _) => record.end(RequestState::CompleteWithError, sight.now),
                _ if is_lease => record.request.waiting_for = Some("machines to start".into()),
                _ => record.request.waiting_for = Some("machines to be deleted".into()),
            }
        }
    }

    pub fn obey(&mut self, Order { node, kind, reason }: &Order, now: Time) {
        let Some(slot) = self.slots.get_mut(node) else {
            return;
        };
        let why = match reason == GROUP_REPAIR {
            true => "the cloud has preempted or lost its machine".into(),
            false => local::service::one_line(reason),
        };
        let is_static = slot.holder == Holder::Static;
        match kind {
            OrderKind::Doom if slot.is_live() && !slot.is_doomed() => {
                (slot.mark, slot.reason) = (Mark::Doomed, why)
            }
            OrderKind::Doom | OrderKind::Await => {}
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
        standing: Standing::Out,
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
    // The fleet dooms a machine before it takes one that runs. Told sooner, it would leave a hung one to us.
    let is_shielded = slot.is_doomed() || !index.places.contains_key(node);
    Demand {
        standing: match slot.mark {
            Mark::None => Standing::Serving,
            Mark::Drained | Mark::Down => Standing::Out,
            Mark::Doomed | Mark::Broken => Standing::Doomed,
        },
        is_down: slot.mark == Mark::Down,
        reason: slot.reason.clone(),
        is_busy: power == Power::Starting || is_shielded && slot.is_held(),
        is_responding: index.works(node),
        power,
        ..Demand::default()
    }
}
