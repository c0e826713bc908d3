//! Reconciles one pool: matches its nodes with machines, decides on each node, and requests the missing machines.

use crate::decide::Pass;
use crate::fence::Fence;
use crate::launches::{self, Wanted};
use crate::node_rules::{Node, Pending};
use crate::rollout::{NodeUpdate, Purpose};
use crate::timers::NodeTimers;
use crate::{
    Choice, Condition, Demand, DrainState, Event, FleetState, Machine, MachineState, Order, Pool,
    Power, Work,
};

/// From this size, more than a fifth of a pool being unhealthy points to a cause that new machines would share.
const LARGE_POOL: usize = 10;

pub fn exceeds_unhealthy_threshold(unhealthy: usize, size: usize) -> bool {
    size >= LARGE_POOL && unhealthy * 5 > size
}

/// A node that the fleet looks after now, with what is seen of it.
pub(crate) struct Member<'a, 'w> {
    pub name: &'a str,
    is_static: bool,
    pub is_reserved: bool,
    pub demand: &'a Demand,
    pub machine: Option<&'a Machine>,
    pub agent: Option<&'a Condition>,
    pub timers: &'w mut NodeTimers,
}

/// What a pass asks for in one of a pool's templates.
struct TemplateRequests<'a> {
    template: &'a str,
    /// A rebuild leaves a machine's type and zone as they are.
    is_dropped: bool,
    choices: Result<Vec<Choice>, String>,
    wanted: Vec<Wanted<'a>>,
    rebuilds: Vec<Machine>,
}

impl Member<'_, '_> {
    pub fn is_running(&self) -> bool {
        self.machine.is_some_and(Machine::is_running)
    }

    pub fn works(&self) -> bool {
        self.is_running() && self.timers.unhealthy_since.is_none()
    }

    /// A canary's update waits until no user's job can come to it.
    fn update<'m>(&self, state: &'m FleetState) -> Option<&'m NodeUpdate> {
        let is_safe = self.is_reserved && self.demand.job.is_none();
        let update = state.updates.get(self.name);
        update.filter(|update| update.purpose != Purpose::Canary || is_safe)
    }
}

impl<'a> Pass<'a> {
    /// `watches` has one for each of the pool's nodes, in their order.
    pub(crate) fn reconcile_pool(
        &mut self,
        pool: &'a Pool,
        pool_timers: &mut [NodeTimers],
        state: &mut FleetState,
    ) {
        let mut members = self.observe_members(pool, pool_timers, state);
        let statics = ..members.partition_point(|member| member.is_static);
        state.settle(pool, &members[statics]);
        self.adopt_updates(pool, &members[statics], state);
        let is_cut_off = pool.is_remote && self.link_is_down;
        let is_replacement_paused = self.pauses_replacement(pool, &members, is_cut_off, state);
        self.cancel_updates(&members[statics], state);
        let earlier = pool.earlier.iter();
        let earlier = earlier.map(|earlier| {
            (
                &*earlier.template,
                earlier.is_dropped,
                earlier.choices_in(pool),
            )
        });
        let requests = |(template, is_dropped, choices)| TemplateRequests {
            template,
            is_dropped,
            choices: state.choices(pool, choices, self.now),
            wanted: Vec::new(),
            rebuilds: Vec::new(),
        };
        let latest = (&*pool.template, false, pool.choices.clone());
        let mut by_template = Vec::from_iter(earlier.chain([latest]).map(requests));
        let settled = state.settled_template(pool).to_owned();
        for member in &mut members {
            let template = member
                .update(state)
                .map_or(&settled, |update| &update.template);
            let place = pool.place_of(template, member.name);
            let requests = &mut by_template[place.unwrap_or(pool.earlier.len())];
            self.decide(pool, member, is_replacement_paused, requests, state);
            // Its time to answer begins only when the link is back.
            if is_cut_off && member.is_running() && member.demand.power != Power::Starting {
                member.timers.unhealthy_since = None;
            }
        }
        for requests in by_template {
            self.request_machines(pool, requests, state);
        }
        self.advance_updates(pool, &members[statics], state);
        self.collect_candidates(pool, &members[statics], state);
    }

    fn request_machines(
        &mut self,
        pool: &Pool,
        mut requests: TemplateRequests<'_>,
        state: &mut FleetState,
    ) {
        let wanted = &mut requests.wanted;
        wanted.retain(|wanted| {
            wanted
                .job
                .is_none_or(|job| !self.failed_jobs.contains_key(job))
        });
        for launch in launches::group(pool, &requests.choices.unwrap_or_default(), wanted) {
            let text = match &launch.job {
                Some(job) => format!("asked for a machine, for job {job}"),
                None => "asked for a machine".into(),
            };
            let event = |node: &String| Event::new(node, text.clone());
            self.out.events.extend(launch.nodes.iter().map(event));
            state.add_intent(Work::Create(launch), Some(requests.template), self.now);
        }
        for machines in launches::apart(&requests.rebuilds) {
            self.out.events.extend(machines.iter().map(|machine| {
                Event::new(&machine.node, format!("rebuilding machine {}", machine.id))
            }));
            state.add_intent(
                Work::Rebuild(machines.to_vec()),
                Some(requests.template),
                self.now,
            );
        }
    }

    fn observe_members<'w>(
        &mut self,
        pool: &'a Pool,
        pool_timers: &'w mut [NodeTimers],
        state: &mut FleetState,
    ) -> Vec<Member<'a, 'w>> {
        let mut members = Vec::with_capacity(pool.nodes.len());
        for (index, (name, timers)) in pool.nodes.iter().zip(pool_timers).enumerate() {
            let (machine, duplicates) = (
                self.machines.remove(name.as_str()),
                self.duplicates.remove(name.as_str()),
            );
            let is_static = index < pool.statics;
            let is_left = is_static && pool.is_pushed && self.observed.operator_at_work;
            let demand = self.observed.demand.get(name).filter(|_| !is_left);
            if demand.is_none() || timers.node != *name {
                *timers = NodeTimers::new(name);
            }
            let Some(demand) = demand else {
                continue;
            };
            let machine = match duplicates {
                Some(duplicates) => self.resolve_duplicates(
                    demand,
                    timers,
                    duplicates.into_iter().chain(machine).collect(),
                ),
                None => machine,
            };
            let agent = machine.and_then(|machine| {
                self.observed
                    .agents
                    .get(name)
                    .filter(|agent| agent.machine == machine.id)
            });
            let agent = agent.map(|agent| &agent.condition);
            timers.update(demand, machine, agent, self.now);
            let member = Member {
                name,
                is_static,
                is_reserved: self.reserved.contains(name),
                demand,
                machine,
                agent,
                timers,
            };
            if member.works() {
                state.backoffs.remove(name);
            }
            members.push(member);
        }
        members
    }

    /// A name is unique only within a zone. Of duplicates, the one that has joined is the node.
    fn resolve_duplicates(
        &mut self,
        demand: &Demand,
        timers: &NodeTimers,
        mut duplicates: Vec<&'a Machine>,
    ) -> Option<&'a Machine> {
        let agent = self.observed.agents.get(&timers.node);
        let has_joined = |machine: &Machine| agent.is_some_and(|agent| agent.machine == machine.id);
        duplicates.sort_by_key(|machine| {
            let is_running = machine.is_running();
            (
                has_joined(machine),
                is_running,
                machine.id == timers.machine,
                &machine.id,
            )
        });
        let kept = duplicates.pop()?;
        if demand.drain_state != DrainState::AdminDrained
            && !self.pending.contains_key(&*timers.node)
        {
            duplicates
                .retain(|duplicate| has_joined(kept) || duplicate.state == MachineState::Stopped);
            self.deletes.extend(
                duplicates
                    .into_iter()
                    .map(|duplicate| (duplicate, "the node has another machine".into())),
            );
        }
        Some(kept)
    }

    /// Whether replacing a running machine would not help, with a warning if so.
    fn pauses_replacement(
        &mut self,
        pool: &Pool,
        members: &[Member<'_, '_>],
        is_cut_off: bool,
        state: &FleetState,
    ) -> bool {
        let is_unhealthy = |member: &&Member<'_, '_>| {
            let Some(unhealthy_for) = member.timers.unhealthy_for(self.now) else {
                return false;
            };
            let should_work = member.timers.has_worked
                || unhealthy_for > pool.boot_seconds
                || state.backoffs.contains_key(member.name);
            should_work
                && member.demand.drain_state != DrainState::AdminDrained
                && (member.is_static || member.demand.power == Power::On)
        };
        let running = || members.iter().filter(|member| member.is_running());
        let (size, unhealthy) = (
            running().count().max(pool.statics),
            running().filter(is_unhealthy).count(),
        );
        let (exceeds_unhealthy_threshold, name) =
            (exceeds_unhealthy_threshold(unhealthy, size), &pool.name);
        let warnings = &mut self.out.warnings;
        if is_cut_off && unhealthy > 0 {
            warnings.push(format!(
                "no agent of {name} responds, as when its link is down, so no machine is replaced; check the VPN"
            ));
        } else if exceeds_unhealthy_threshold {
            warnings.push(format!(
                "{unhealthy} of {name}'s {size} machines run but don't work, so none is replaced; see `slurmyard explain NODE`"
            ));
        }
        exceeds_unhealthy_threshold || is_cut_off
    }

    /// Records the verdict on one node, but for a new machine, which is asked for with the pool's others.
    fn decide(
        &mut self,
        pool: &Pool,
        member: &mut Member<'a, '_>,
        is_replacement_paused: bool,
        requests: &mut TemplateRequests<'a>,
        state: &mut FleetState,
    ) {
        let Member {
            name,
            demand,
            machine,
            ..
        } = *member;
        let backoff = state.backoffs.get(name);
        let own_obstacle = backoff
            .filter(|backoff| backoff.is_active(self.now))
            .map(|backoff| &*backoff.reason);
        let shortage = requests.choices.as_ref().err().map(String::as_str);
        let is_outdated = |machine: &Machine| match member.is_static {
            true => !pool.can_make(&machine.template),
            false => machine.template != requests.template,
        };
        let update = member.update(state).zip(machine);
        let node = Node {
            is_outdated: machine
                .is_some_and(|machine| machine.pool != pool.name || is_outdated(machine)),
            is_due: update.is_some_and(|(update, machine)| !update.is_met_by(machine)),
            policy: self.policy,
            is_static: member.is_static,
            agent: member.agent,
            timers: member.timers,
            pending: self.pending.get(name).copied(),
            may_exist: state.may_exist(pool, name, self.now),
            obstacle: own_obstacle.or(shortage),
            is_short: shortage.is_some(),
            spending_stop: self.observed.spending_stop,
            now: self.now,
            pool,
            demand,
            machine,
            is_replacement_paused,
        };
        let (verdict, job) = (node.decide(), demand.job.as_ref().map(|job| &*job.id));
        let is_being_taken = |machine: &&Machine| match node.pending {
            Some(Pending::Delete(id)) => id == machine.id,
            pending => pending == Some(Pending::Rebuild),
        };
        let fence = machine
            .filter(is_being_taken)
            .map(|machine| node.fence(machine));
        self.fences.extend(
            fence
                .filter(|fence| *fence != Fence::Holds)
                .map(|fence| (name, fence)),
        );
        let waits_afresh = node.waits_out_shortage() && verdict.order.is_some();
        if !node.is_wanted() && node.pending.is_some() {
            self.unwanted.insert(name);
        }
        if let (Some(job), Some(why), None, None) = (job, node.obstacle, machine, node.pending) {
            self.out.job_notes.insert(job.into(), why.into());
        }
        if let Some((kind, reason)) = verdict.order {
            if let Some(job) = job.filter(|_| verdict.gives_up) {
                self.failed_jobs.insert(job, reason.clone());
            }
            self.out.orders.push(Order {
                node: name.into(),
                kind,
                reason,
            });
        }
        let is_rebuilt = |machine: &Machine| {
            let suits = machine.can_rebuild && machine.pool == pool.name && member.is_running();
            suits && node.is_due && node.is_drained_for_update() && !state.stuck.contains_key(name)
        };
        match machine.zip(verdict.deletes) {
            Some((machine, _)) if is_rebuilt(machine) && !requests.is_dropped => {
                requests.rebuilds.push(machine.clone())
            }
            delete => self.deletes.extend(delete),
        }
        let wanted = Wanted {
            node: name,
            job: job.filter(|_| demand.power == Power::Starting),
            is_suspect: backoff.is_some(),
        };
        if let (Some(machine), Some(why), None) = (machine, verdict.boot_failure, own_obstacle) {
            self.out.consoles_to_save.push(machine.clone());
            // A requeued job waits for some minutes, and must not be given the same node again.
            let is_left = verdict.gives_up && !member.is_static;
            let least = if is_left {
                self.policy.shortage_seconds
            } else {
                0
            };
            state.record_failure(name, &why, self.now, least);
        }
        requests.wanted.extend(verdict.creates.then_some(wanted));
        if waits_afresh {
            (member.timers.starting_since, member.timers.was_renewed) = (Some(self.now), true);
        }
    }
}
