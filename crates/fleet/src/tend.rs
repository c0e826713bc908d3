//! One pass over one pool.

use crate::decide::Pass;
use crate::fence::Fence;
use crate::launches::{self, Wanted};
use crate::node::{Node, Pending};
use crate::rollout::{Purpose, Turn};
use crate::watch::Watch;
use crate::{
    Choice, Condition, Demand, Event, Machine, MachineState, Memory, Order, Pool, Power, Standing,
    Work,
};

/// From this size, a pool with over a fifth sick is taken to have a cause that replacing won't mend.
const LARGE_POOL: usize = 10;

pub fn is_epidemic(sick: usize, size: usize) -> bool {
    size >= LARGE_POOL && sick * 5 > size
}

/// A node that the fleet looks after now, with what is seen of it.
pub(crate) struct Member<'a, 'w> {
    pub name: &'a str,
    is_static: bool,
    pub is_reserved: bool,
    pub demand: &'a Demand,
    pub machine: Option<&'a Machine>,
    pub agent: Option<&'a Condition>,
    pub watch: &'w mut Watch,
}

/// What a pass asks for in one of a pool's shapes.
struct Making<'a> {
    shape: &'a str,
    /// A rebuild leaves a machine's type and zone as they are.
    is_dropped: bool,
    choices: Result<Vec<Choice>, String>,
    wanted: Vec<Wanted<'a>>,
    rebuilds: Vec<Machine>,
}

impl Member<'_, '_> {
    pub fn is_running(&self) -> bool {
        self.machine
            .is_some_and(|it| it.state == MachineState::Running)
    }

    pub fn works(&self) -> bool {
        self.is_running() && self.watch.sick_since.is_none()
    }

    /// A canary's turn waits until no user's job can come to it.
    fn turn<'m>(&self, memory: &'m Memory) -> Option<&'m Turn> {
        let is_safe = self.is_reserved && self.demand.job.is_none();
        let turn = memory.turns.get(self.name);
        turn.filter(|it| it.purpose != Purpose::Canary || is_safe)
    }
}

impl<'a> Pass<'a> {
    /// `watches` has one for each of the pool's nodes, in their order.
    pub(crate) fn tend(&mut self, pool: &'a Pool, watches: &mut [Watch], memory: &mut Memory) {
        let mut members = self.survey(pool, watches, memory);
        let statics = ..members.partition_point(|it| it.is_static);
        memory.settle(pool, &members[statics]);
        self.take_up_turns(pool, &members[statics], memory);
        let is_cut_off = pool.is_remote && self.link_is_down;
        let is_spared = self.holds_back(pool, &members, is_cut_off, memory);
        self.call_off_turns(&members[statics], memory);
        let earlier = pool.earlier.iter();
        let earlier = earlier.map(|it| (&*it.shape, it.is_dropped, it.choices_in(pool)));
        let making = |(shape, is_dropped, choices)| Making {
            shape,
            is_dropped,
            choices: memory.choices(pool, choices, self.now),
            wanted: Vec::new(),
            rebuilds: Vec::new(),
        };
        let latest = (&*pool.shape, false, pool.choices.clone());
        let mut makings = Vec::from_iter(earlier.chain([latest]).map(making));
        let settled = memory.settled_shape(pool).to_owned();
        for member in &mut members {
            let shape = member.turn(memory).map_or(&settled, |it| &it.shape);
            let place = pool.place_of(shape, member.name);
            let making = &mut makings[place.unwrap_or(pool.earlier.len())];
            self.judge(pool, member, is_spared, making, memory);
            // Its time to answer begins only when the link is back.
            if is_cut_off && member.is_running() && member.demand.power != Power::Starting {
                member.watch.sick_since = None;
            }
        }
        for making in makings {
            self.ask_for(pool, making, memory);
        }
        self.follow_turns(pool, &members[statics], memory);
        self.line_up(pool, &members[statics], memory);
    }

    fn ask_for(&mut self, pool: &Pool, mut making: Making<'_>, memory: &mut Memory) {
        let wanted = &mut making.wanted;
        wanted.retain(|it| it.job.is_none_or(|job| !self.failed_jobs.contains_key(job)));
        for launch in launches::group(pool, &making.choices.unwrap_or_default(), wanted) {
            let text = match &launch.job {
                Some(job) => format!("asked for a machine, for job {job}"),
                None => "asked for a machine".into(),
            };
            let event = |node: &String| Event {
                node: node.clone(),
                text: text.clone(),
            };
            self.out.events.extend(launch.nodes.iter().map(event));
            memory.intend(Work::Create(launch), Some(making.shape), self.now);
        }
        for machines in launches::apart(&making.rebuilds) {
            self.out.events.extend(machines.iter().map(|it| Event {
                node: it.node.clone(),
                text: format!("rebuilding machine {}", it.id),
            }));
            memory.intend(
                Work::Rebuild(machines.to_vec()),
                Some(making.shape),
                self.now,
            );
        }
    }

    fn survey<'w>(
        &mut self,
        pool: &'a Pool,
        watches: &'w mut [Watch],
        memory: &mut Memory,
    ) -> Vec<Member<'a, 'w>> {
        let mut members = Vec::with_capacity(pool.nodes.len());
        for (index, (name, watch)) in pool.nodes.iter().zip(watches).enumerate() {
            let (machine, twins) = (
                self.machines.remove(name.as_str()),
                self.twins.remove(name.as_str()),
            );
            let is_static = index < pool.statics;
            let is_left = is_static && pool.is_pushed && self.seen.operator_at_work;
            let demand = self.seen.demand.get(name).filter(|_| !is_left);
            if demand.is_none() || watch.node != *name {
                *watch = Watch::new(name);
            }
            let Some(demand) = demand else {
                continue;
            };
            let machine = match twins {
                Some(twins) => {
                    self.keep_one(demand, watch, twins.into_iter().chain(machine).collect())
                }
                None => machine,
            };
            let agent = machine.and_then(|it| {
                self.seen
                    .agents
                    .get(name)
                    .filter(|agent| agent.machine == it.id)
            });
            let agent = agent.map(|agent| &agent.condition);
            watch.update(demand, machine, agent, self.now);
            let member = Member {
                name,
                is_static,
                is_reserved: self.reserved.contains(name),
                demand,
                machine,
                agent,
                watch,
            };
            if member.works() {
                memory.setbacks.remove(name);
            }
            members.push(member);
        }
        members
    }

    /// A name is unique only within a zone. Of twins, the one that has joined is the node.
    fn keep_one(
        &mut self,
        demand: &Demand,
        watch: &Watch,
        mut twins: Vec<&'a Machine>,
    ) -> Option<&'a Machine> {
        let agent = self.seen.agents.get(&watch.node);
        let has_joined = |it: &Machine| agent.is_some_and(|agent| agent.machine == it.id);
        twins.sort_by_key(|it| {
            let is_running = it.state == MachineState::Running;
            (has_joined(it), is_running, it.id == watch.machine, &it.id)
        });
        let kept = twins.pop()?;
        if demand.standing != Standing::Held && !self.pending.contains_key(&*watch.node) {
            twins.retain(|twin| has_joined(kept) || twin.state == MachineState::Stopped);
            self.deletes
                .extend(twins.into_iter().map(|twin| (twin, "it is a twin".into())));
        }
        Some(kept)
    }

    /// Whether replacing a running machine would not help, with a warning if so.
    fn holds_back(
        &mut self,
        pool: &Pool,
        members: &[Member<'_, '_>],
        is_cut_off: bool,
        memory: &Memory,
    ) -> bool {
        let is_sick = |it: &&Member<'_, '_>| {
            let Some(sick_for) = it.watch.sick_for(self.now) else {
                return false;
            };
            let should_work = it.watch.has_worked
                || sick_for > pool.boot_seconds
                || memory.setbacks.contains_key(it.name);
            should_work
                && it.demand.standing != Standing::Held
                && (it.is_static || it.demand.power == Power::On)
        };
        let running = || members.iter().filter(|it| it.is_running());
        let (size, sick) = (
            running().count().max(pool.statics),
            running().filter(is_sick).count(),
        );
        let (is_epidemic, name) = (is_epidemic(sick, size), &pool.name);
        let warnings = &mut self.out.warnings;
        if is_cut_off && sick > 0 {
            warnings.push(format!(
                "no node of {name} is heard, as when its link is down, so none is replaced"
            ));
        } else if is_epidemic {
            warnings.push(format!(
                "{sick} of {name}'s {size} machines run but don't work, so none is replaced"
            ));
        }
        is_epidemic || is_cut_off
    }

    /// Records the verdict on one node, but for a new machine, which is asked for with the pool's others.
    fn judge(
        &mut self,
        pool: &Pool,
        member: &mut Member<'a, '_>,
        is_spared: bool,
        making: &mut Making<'a>,
        memory: &mut Memory,
    ) {
        let Member {
            name,
            demand,
            machine,
            ..
        } = *member;
        let setback = memory.setbacks.get(name);
        let own_obstacle = setback
            .filter(|it| it.holds(self.now))
            .map(|it| &*it.reason);
        let shortage = making.choices.as_ref().err().map(String::as_str);
        let is_outdated = |it: &Machine| match member.is_static {
            true => !pool.can_make(&it.shape),
            false => it.shape != making.shape,
        };
        let turn = member.turn(memory).zip(machine);
        let node = Node {
            is_outdated: machine.is_some_and(|it| it.pool != pool.name || is_outdated(it)),
            is_due: turn.is_some_and(|(turn, machine)| !turn.is_met_by(machine)),
            policy: self.policy,
            is_static: member.is_static,
            agent: member.agent,
            watch: member.watch,
            pending: self.pending.get(name).copied(),
            may_exist: memory.may_exist(pool, name, self.now),
            obstacle: own_obstacle.or(shortage),
            is_short: shortage.is_some(),
            spending_stop: self.seen.spending_stop,
            now: self.now,
            pool,
            demand,
            machine,
            is_spared,
        };
        let (verdict, job) = (node.judge(), demand.job.as_ref().map(|job| &*job.id));
        let is_being_taken = |it: &&Machine| match node.pending {
            Some(Pending::Delete(id)) => id == it.id,
            pending => pending == Some(Pending::Rebuild),
        };
        let fence = machine.filter(is_being_taken).map(|it| node.fence(it));
        self.fences
            .extend(fence.filter(|it| *it != Fence::Holds).map(|it| (name, it)));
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
        let is_rebuilt = |it: &Machine| {
            let suits = it.can_rebuild && it.pool == pool.name && member.is_running();
            suits && node.is_due && node.is_doomed_for_turn() && !memory.stuck.contains_key(name)
        };
        match machine.zip(verdict.deletes) {
            Some((machine, _)) if is_rebuilt(machine) && !making.is_dropped => {
                making.rebuilds.push(machine.clone())
            }
            delete => self.deletes.extend(delete),
        }
        let wanted = Wanted {
            node: name,
            job: job.filter(|_| demand.power == Power::Starting),
            is_suspect: setback.is_some(),
        };
        if let (Some(machine), Some(why), None) = (machine, verdict.boot_failure, own_obstacle) {
            self.out.autopsies.push(machine.clone());
            // A requeued job waits for some minutes, and must not be given the same node again.
            let is_left = verdict.gives_up && !member.is_static;
            let least = if is_left {
                self.policy.shortage_seconds
            } else {
                0
            };
            memory.note_setback(name, &why, self.now, least);
        }
        making.wanted.extend(verdict.creates.then_some(wanted));
        if waits_afresh {
            (member.watch.starting_since, member.watch.was_renewed) = (Some(self.now), true);
        }
    }
}
