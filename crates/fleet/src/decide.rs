//! One decision pass: reconciles each pool, then deletes orphaned machines and continues the rollout.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::fence::Fence;
use crate::launches;
use crate::node_rules::Pending;
use crate::rollout::Waiting;
use crate::timers::NodeTimers;
use crate::{
    Decisions, DrainState, Event, FleetState, Intent, Machine, Observation, Order, OrderKind,
    Policy, Pool, Power, Time, Work,
};

pub struct Fleet {
    pub state: FleetState,
    /// The nodes that the scheduler keeps users from for us, as the driver last saw.
    pub reserved: BTreeSet<String>,
    /// By pool, in the order of its nodes, so that a pass reads them without a poll-up.
    pool_timers: HashMap<String, Vec<NodeTimers>>,
}

/// What one pass has found out, and decided so far.
pub(crate) struct Pass<'a> {
    pub observed: Observation<'a>,
    pub policy: Policy,
    pub now: Time,
    /// By node, the machines that no pool has claimed yet.
    pub machines: HashMap<&'a str, &'a Machine>,
    /// By node, further unclaimed machines of the same name.
    pub duplicates: HashMap<&'a str, Vec<&'a Machine>>,
    pub pending: HashMap<&'a str, Pending<'a>>,
    pub link_is_down: bool,
    /// Nodes that no longer need what is pending for them.
    pub unwanted: HashSet<&'a str>,
    /// By job, why it was given up.
    pub failed_jobs: HashMap<&'a str, String>,
    pub deletes: Vec<(&'a Machine, String)>,
    /// The nodes that are not safely out of service for their pending delete.
    pub fences: HashMap<&'a str, Fence>,
    pub reserved: &'a BTreeSet<String>,
    pub waiting: Waiting<'a>,
    pub out: Decisions,
}

impl Fleet {
    pub fn new(state: FleetState) -> Self {
        Self {
            state,
            reserved: BTreeSet::new(),
            pool_timers: HashMap::new(),
        }
    }

    /// Adds intents to the state, and returns the rest. It reads no clock, and does no I/O.
    pub fn decide(
        &mut self,
        pools: &[Pool],
        policy: Policy,
        observed: Observation<'_>,
        now: Time,
    ) -> Decisions {
        self.state.forget_old(now);
        // Set aside, so that the pass can read them while it adds others.
        let mut intents = std::mem::take(&mut self.state.intents);
        let mut remote = pools
            .iter()
            .filter(|pool| pool.is_remote)
            .flat_map(|pool| &pool.nodes);
        let mut pass = Pass {
            machines: HashMap::with_capacity(observed.machines.len()),
            duplicates: HashMap::new(),
            pending: pending(&intents),
            link_is_down: !remote.any(|node| observed.agents.contains_key(node)),
            unwanted: HashSet::new(),
            failed_jobs: HashMap::new(),
            deletes: Vec::new(),
            fences: HashMap::new(),
            reserved: &self.reserved,
            waiting: Waiting::default(),
            out: Decisions::default(),
            observed,
            policy,
            now,
        };
        for machine in observed
            .machines
            .iter()
            .filter(|machine| !self.state.is_deleted(machine))
        {
            if let Some(duplicate) = pass.machines.insert(&machine.node, machine) {
                pass.duplicates
                    .entry(&machine.node)
                    .or_default()
                    .push(duplicate);
            }
        }
        pass.review_rollout(pools, &mut self.state);
        let mut earlier = std::mem::take(&mut self.pool_timers);
        for pool in pools {
            let mut pool_timers = earlier.remove(&pool.name).unwrap_or_default();
            pool_timers.resize_with(pool.nodes.len(), NodeTimers::default);
            pass.reconcile_pool(pool, &mut pool_timers, &mut self.state);
            self.pool_timers.insert(pool.name.clone(), pool_timers);
        }
        pass.drop_failed_jobs_nodes(pools);
        pass.find_orphans();
        pass.delete(&mut self.state);
        pass.start_next_batch(&mut self.state);
        pass.lift_reservations(&self.state);
        let cancelled: Vec<bool> = intents
            .values()
            .map(|intent| pass.is_unwanted(intent))
            .collect();
        let withdrawn = pass.clear_deletes(intents.values().chain(self.state.intents.values()));
        let out = pass.out;
        for (intent, is_cancelled) in intents.values_mut().zip(cancelled) {
            intent.is_cancelled |= is_cancelled;
        }
        intents.retain(|key, _| !withdrawn.contains(key));
        self.state.intents.append(&mut intents);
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
            Work::Rebuild(machines) => pending.extend(
                machines
                    .iter()
                    .map(|machine| (&*machine.node, Pending::Rebuild)),
            ),
            Work::Delete(machines) => pending.extend(
                machines
                    .iter()
                    .map(|machine| (&*machine.node, Pending::Delete(&machine.id))),
            ),
        }
    }
    pending
}

impl Pass<'_> {
    /// Machines whose delete has failed before get separate intents, so that they delay no other.
    fn delete(&mut self, state: &mut FleetState) {
        let (mut together, mut suspects, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for (machine, why) in std::mem::take(&mut self.deletes) {
            let stuck = state.stuck.get(&machine.node);
            if stuck.is_some_and(|backoff| backoff.is_active(self.now))
                || !names.insert(&machine.node)
            {
                continue;
            }
            self.out.events.push(Event::new(
                &machine.node,
                format!("deleting machine {}: {why}", machine.id),
            ));
            match stuck {
                Some(_) => suspects.push(machine.clone()),
                None => together.push(machine.clone()),
            }
        }
        for machines in launches::apart(&suspects) {
            state.add_intent(Work::Delete(machines.to_vec()), None, self.now);
        }
        if !together.is_empty() {
            state.add_intent(Work::Delete(together), None, self.now);
        }
    }

    /// Gives the keys of those that are withdrawn. The next pass asks again for their other machines to go.
    fn clear_deletes<'i>(&mut self, intents: impl Iterator<Item = &'i Intent>) -> HashSet<String> {
        let mut withdrawn = HashSet::new();
        for intent in intents {
            let (Work::Delete(machines) | Work::Rebuild(machines)) = &intent.work else {
                continue;
            };
            let fences = machines.iter().filter_map(|machine| {
                Some((
                    *self.fences.get(&*machine.node)?,
                    &machine.node,
                    &machine.id,
                ))
            });
            match fences.max() {
                None | Some((Fence::Holds, ..)) => {
                    self.out.cleared.insert(intent.key.clone());
                }
                Some((Fence::IsOpen, ..)) => {}
                Some((Fence::IsBreached, node, id)) => {
                    withdrawn.insert(intent.key.clone());
                    self.out.events.push(Event::new(
                        node,
                        format!("keeping machine {id}, since its node is in use"),
                    ));
                }
            }
        }
        withdrawn
    }

    fn lift_reservations(&mut self, state: &FleetState) {
        // An `up` hides nodes, among which may be another driver's canary.
        if !self.observed.operator_at_work {
            let is_needed = |node: &String| {
                state
                    .updates
                    .get(node)
                    .is_some_and(|update| update.is_reserved)
            };
            let spare = self.reserved.iter().filter(|node| !is_needed(node));
            self.out.unreserve.extend(spare.cloned());
        }
    }

    fn is_unwanted(&self, intent: &Intent) -> bool {
        match &intent.work {
            Work::Create(launch) => launch
                .nodes
                .iter()
                .all(|node| self.unwanted.contains(&**node)),
            Work::Delete(_) | Work::Rebuild(_) => false,
        }
    }

    /// A job that lacks one node has no use for the others that were starting for it.
    fn drop_failed_jobs_nodes(&mut self, pools: &[Pool]) {
        if self.failed_jobs.is_empty() {
            return;
        }
        let ordered: HashSet<String> = self
            .out
            .orders
            .iter()
            .map(|order| order.node.clone())
            .collect();
        for node in pools
            .iter()
            .flat_map(|pool| pool.nodes.iter().skip(pool.statics))
        {
            let starting = self.observed.demand.get(node).filter(|demand| {
                demand.power == Power::Starting && demand.drain_state == DrainState::InService
            });
            let job = starting
                .and_then(|job| job.job.as_ref())
                .filter(|job| self.failed_jobs.contains_key(&*job.id));
            if let Some(job) = job.filter(|_| !ordered.contains(node)) {
                let reason = format!("job {} could not get all of its nodes", job.id);
                self.out.orders.push(Order {
                    node: node.clone(),
                    kind: OrderKind::Replace,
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
        let duplicates = self.duplicates.values().flatten();
        let mut orphans: Vec<&Machine> =
            self.machines.values().chain(duplicates).copied().collect();
        orphans.retain(|machine| {
            let is_busy = self
                .observed
                .demand
                .get(&machine.node)
                .is_some_and(|demand| demand.is_busy);
            let is_pending = self.pending.contains_key(machine.node.as_str());
            if is_busy && is_pending {
                self.fences.insert(&machine.node, Fence::IsBreached);
            }
            !is_busy && !machine.is_operators && !is_pending
        });
        orphans.sort_by_key(|machine| (&machine.node, &machine.id));
        self.deletes.extend(
            orphans
                .into_iter()
                .map(|machine| (machine, "the machine belongs to no node".into())),
        );
    }
}
