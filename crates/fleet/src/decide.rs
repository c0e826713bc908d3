//! One pass over all nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::fence::Fence;
use crate::launches;
use crate::node::Pending;
use crate::rollout::Waiting;
use crate::watch::Watch;
use crate::{
    Decisions, Event, Intent, Machine, Memory, Order, OrderKind, Policy, Pool, Power, Seen,
    Standing, Time, Work,
};

pub struct Fleet {
    pub memory: Memory,
    /// The nodes that the scheduler keeps users from for us, as the driver last saw.
    pub reserved: BTreeSet<String>,
    /// By pool, in the order of its nodes, so that a pass reads them without a look-up.
    watches: HashMap<String, Vec<Watch>>,
}

/// What one pass has found out, and decided so far.
pub(crate) struct Pass<'a> {
    pub seen: Seen<'a>,
    pub policy: Policy,
    pub now: Time,
    /// By node, those that no pool has claimed yet.
    pub machines: HashMap<&'a str, &'a Machine>,
    /// Likewise, any more of the same name.
    pub twins: HashMap<&'a str, Vec<&'a Machine>>,
    pub pending: HashMap<&'a str, Pending<'a>>,
    pub link_is_down: bool,
    /// Nodes that no longer need what is pending for them.
    pub unwanted: HashSet<&'a str>,
    /// By job, why it was given up.
    pub failed_jobs: HashMap<&'a str, String>,
    pub deletes: Vec<(&'a Machine, String)>,
    /// By node, those that are not safely out of service for the delete that is pending.
    pub fences: HashMap<&'a str, Fence>,
    pub reserved: &'a BTreeSet<String>,
    pub waiting: Waiting<'a>,
    pub out: Decisions,
}

impl Fleet {
    pub fn new(memory: Memory) -> Self {
        Self {
            memory,
            reserved: BTreeSet::new(),
            watches: HashMap::new(),
        }
    }

    /// Adds intents to the memory, and returns the rest. It reads no clock, and does no I/O.
    pub fn decide(
        &mut self,
        pools: &[Pool],
        policy: Policy,
        seen: Seen<'_>,
        now: Time,
    ) -> Decisions {
        self.memory.forget_old(now);
        // Set aside, so that the pass can read them while it adds others.
        let mut intents = std::mem::take(&mut self.memory.intents);
        let mut remote = pools
            .iter()
            .filter(|pool| pool.is_remote)
            .flat_map(|pool| &pool.nodes);
        let mut pass = Pass {
            machines: HashMap::with_capacity(seen.machines.len()),
            twins: HashMap::new(),
            pending: pending(&intents),
            link_is_down: !remote.any(|node| seen.agents.contains_key(node)),
            unwanted: HashSet::new(),
            failed_jobs: HashMap::new(),
            deletes: Vec::new(),
            fences: HashMap::new(),
            reserved: &self.reserved,
            waiting: Waiting::default(),
            out: Decisions::default(),
            seen,
            policy,
            now,
        };
        for machine in seen
            .machines
            .iter()
            .filter(|it| !self.memory.is_deleted(it))
        {
            if let Some(twin) = pass.machines.insert(&machine.node, machine) {
                pass.twins.entry(&machine.node).or_default().push(twin);
            }
        }
        pass.review_rollout(pools, &mut self.memory);
        let mut earlier = std::mem::take(&mut self.watches);
        for pool in pools {
            let mut watches = earlier.remove(&pool.name).unwrap_or_default();
            watches.resize_with(pool.nodes.len(), Watch::default);
            pass.tend(pool, &mut watches, &mut self.memory);
            self.watches.insert(pool.name.clone(), watches);
        }
        pass.drop_failed_jobs_nodes(pools);
        pass.find_orphans();
        pass.delete(&mut self.memory);
        pass.deal_turns(&mut self.memory);
        pass.lift_reservations(&self.memory);
        let cancelled: Vec<bool> = intents.values().map(|it| pass.is_unwanted(it)).collect();
        let withdrawn = pass.clear_deletes(intents.values().chain(self.memory.intents.values()));
        let out = pass.out;
        for (intent, is_cancelled) in intents.values_mut().zip(cancelled) {
            intent.is_cancelled |= is_cancelled;
        }
        intents.retain(|key, _| !withdrawn.contains(key));
        self.memory.intents.append(&mut intents);
        out
    }
}

/// By node, what is under way.
fn pending(intents: &BTreeMap<String, Intent>) -> HashMap<&str, Pending<'_>> {
    let mut pending = HashMap::new();
    for intent in intents.values() {
        match &intent.work {
            Work::Create(launch) => {
                pending.extend(launch.nodes.iter().map(|node| (&**node, Pending::Create)))
            }
            Work::Rebuild(machines) => {
                pending.extend(machines.iter().map(|it| (&*it.node, Pending::Rebuild)))
            }
            Work::Delete(machines) => pending.extend(
                machines
                    .iter()
                    .map(|it| (&*it.node, Pending::Delete(&it.id))),
            ),
        }
    }
    pending
}

impl Pass<'_> {
    /// Those that have resisted go apart, so that they hold up no other.
    fn delete(&mut self, memory: &mut Memory) {
        let (mut together, mut suspects, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for (machine, why) in std::mem::take(&mut self.deletes) {
            let stuck = memory.stuck.get(&machine.node);
            if stuck.is_some_and(|it| it.holds(self.now)) || !names.insert(&machine.node) {
                continue;
            }
            self.out.events.push(Event {
                node: machine.node.clone(),
                text: format!("deleting machine {}: {why}", machine.id),
            });
            match stuck {
                Some(_) => suspects.push(machine.clone()),
                None => together.push(machine.clone()),
            }
        }
        for machines in launches::apart(&suspects) {
            memory.intend(Work::Delete(machines.to_vec()), None, self.now);
        }
        if !together.is_empty() {
            memory.intend(Work::Delete(together), None, self.now);
        }
    }

    /// Gives the keys of those that are withdrawn. The next pass asks again for their other machines to go.
    fn clear_deletes<'i>(&mut self, intents: impl Iterator<Item = &'i Intent>) -> HashSet<String> {
        let mut withdrawn = HashSet::new();
        for intent in intents {
            let (Work::Delete(machines) | Work::Rebuild(machines)) = &intent.work else {
                continue;
            };
            let fences = machines
                .iter()
                .filter_map(|it| Some((*self.fences.get(&*it.node)?, &it.node, &it.id)));
            match fences.max() {
                None | Some((Fence::Holds, ..)) => {
                    self.out.cleared.insert(intent.key.clone());
                }
                Some((Fence::IsOpen, ..)) => {}
                Some((Fence::IsBreached, node, id)) => {
                    withdrawn.insert(intent.key.clone());
                    self.out.events.push(Event {
                        node: node.clone(),
                        text: format!("keeping machine {id}, since its node is in use"),
                    });
                }
            }
        }
        withdrawn
    }

    fn lift_reservations(&mut self, memory: &Memory) {
        // An `up` hides nodes, among which may be another driver's canary.
        if !self.seen.operator_at_work {
            let is_needed = |node: &String| memory.turns.get(node).is_some_and(|it| it.is_reserved);
            let spare = self.reserved.iter().filter(|it| !is_needed(it));
            self.out.unreserve.extend(spare.cloned());
        }
    }

    fn is_unwanted(&self, intent: &Intent) -> bool {
        match &intent.work {
            Work::Create(launch) => launch.nodes.iter().all(|it| self.unwanted.contains(&**it)),
            Work::Delete(_) | Work::Rebuild(_) => false,
        }
    }

    /// A job that lacks one node has no use for the others that were starting for it.
    fn drop_failed_jobs_nodes(&mut self, pools: &[Pool]) {
        if self.failed_jobs.is_empty() {
            return;
        }
        let ordered: HashSet<String> = self.out.orders.iter().map(|it| it.node.clone()).collect();
        for node in pools
            .iter()
            .flat_map(|pool| pool.nodes.iter().skip(pool.statics))
        {
            let starting = self
                .seen
                .demand
                .get(node)
                .filter(|it| it.power == Power::Starting && it.standing == Standing::Serving);
            let job = starting
                .and_then(|it| it.job.as_ref())
                .filter(|job| self.failed_jobs.contains_key(&*job.id));
            if let Some(job) = job.filter(|_| !ordered.contains(node)) {
                let reason = format!("job {} could not get all of its nodes", job.id);
                self.out.orders.push(Order {
                    node: node.clone(),
                    kind: OrderKind::Doom,
                    reason,
                });
            }
        }
        self.out.job_notes.extend(
            self.failed_jobs
                .iter()
                .map(|(job, why)| (job.to_string(), why.clone())),
        );
    }

    /// The machines that no pool has claimed.
    fn find_orphans(&mut self) {
        let twins = self.twins.values().flatten();
        let mut orphans: Vec<&Machine> = self.machines.values().chain(twins).copied().collect();
        orphans.retain(|it| {
            let is_busy = self.seen.demand.get(&it.node).is_some_and(|it| it.is_busy);
            let is_pending = self.pending.contains_key(it.node.as_str());
            if is_busy && is_pending {
                self.fences.insert(&it.node, Fence::IsBreached);
            }
            !is_busy && !it.is_operators && !is_pending
        });
        orphans.sort_by_key(|it| (&it.node, &it.id));
        self.deletes
            .extend(orphans.into_iter().map(|it| (it, "it is an orphan".into())));
    }
}
