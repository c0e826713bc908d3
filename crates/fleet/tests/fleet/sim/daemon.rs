//! The fleet's driver, which can be killed between any two of its steps.

use std::collections::{BTreeSet, HashMap};

use slurmyard_fleet::rollout::Handover;
use slurmyard_fleet::{
    Agent, Condition, Demand, DrainState, Fleet, FleetState, Intent, Machine, MachineState,
    Observation, Order, OrderKind, Progress, Time, Work,
};

use super::cloud::{Ailment, Origin, Vm};
use super::scheduler::Node;
use super::world::{Fact, POLICY, World};

const AGENT_LINGERS_SECONDS: u64 = 10;

/// Planted, to show that the checker can fail.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mistake {
    TrustsListsAfterFailover,
    OverlooksJobs,
    SetsDownToReplace,
    ListsStrangers,
    OverlooksDrains,
    OverlooksLink,
    OverlooksStopped,
    OverlooksStatics,
    NeverReturns,
    ForgetsFailures,
    ReservesForEverybody,
    PassesEveryCheck,
    OverlooksLimit,
    OverlooksFailedChecks,
    NeverUnreserves,
    OverlooksHandover,
}

#[derive(Default)]
pub struct Daemon {
    mistake: Option<Mistake>,
    process: Option<Process>,
    restarts_at: Time,
    /// `None` on a controller that has never been the active one.
    stored: Option<FleetState>,
    /// What the other controller left.
    handover: Option<Handover>,
    /// It must not trust lists yet. This outlives a process, as the state does.
    is_taking_over: bool,
    /// On their way: when each lands, and the poll that it came from.
    orders: Vec<(Time, Order, Node, Time)>,
}

struct Process {
    fleet: Fleet,
    demand: HashMap<String, Demand>,
    agents: HashMap<String, Agent>,
    /// By the node's place.
    heard_at: Vec<Option<Time>>,
    /// The canaries that are being checked, and until when.
    checks: Vec<(Machine, Time)>,
    /// What the last pass no longer wants reserved.
    unreserve: Vec<String>,
    /// The deletes that this step's pass has cleared.
    cleared: BTreeSet<String>,
}

struct Killed;

impl Daemon {
    pub fn new(mistake: Option<Mistake>) -> Self {
        Self {
            mistake,
            ..Self::default()
        }
    }

    fn errs(&self, mistake: Mistake) -> bool {
        self.mistake == Some(mistake)
    }

    pub fn step(&mut self, world: &mut World) {
        let now = world.now;
        self.land_orders(world);
        if now < self.restarts_at {
            return;
        }
        let mut process = self.process.take().unwrap_or_else(|| self.start(world));
        if self.work(&mut process, world).is_ok() {
            self.process = Some(process);
        } else if world.dice.percent(25) {
            world.say(|_| "daemon: fails over".into());
            world.facts.push(Fact::StateLost);
            let left = self.stored.as_ref().map(FleetState::handover);
            self.handover = left.or(self.handover.take());
            self.handover
                .take_if(|_| self.mistake == Some(Mistake::OverlooksHandover));
            (self.stored, self.restarts_at) = (None, now + world.dice.range(10, 40));
        } else {
            world.say(|_| "daemon: is killed".into());
            let longest = [2, 10, 90][world.dice.index(3)];
            self.restarts_at = now + world.dice.range(0, longest);
        }
        self.land_orders(world);
    }

    fn land_orders(&mut self, world: &mut World) {
        let now = world.now;
        for (_, order, polled, since) in self.orders.extract_if(.., |queued| queued.0 <= now) {
            world.apply_orders(order, polled, since);
        }
    }

    fn start(&mut self, world: &mut World) -> Process {
        world.say(|_| "daemon: starts".into());
        let json = self
            .stored
            .as_ref()
            .and_then(|stored| serde_json::to_string(stored).ok());
        let state = json.and_then(|json| serde_json::from_str(&json).ok());
        assert_eq!(state, self.stored, "the memory must survive being stored");
        self.is_taking_over |= state.is_none() && !self.errs(Mistake::TrustsListsAfterFailover);
        let mut state = state.unwrap_or_else(|| FleetState::new(world.now.to_string()));
        if let Some(handover) = self.handover.clone() {
            state.take_over(handover);
        }
        Process {
            fleet: Fleet::new(state),
            demand: world
                .nodes
                .iter()
                .map(|node| (node.name.clone(), Demand::default()))
                .collect(),
            agents: HashMap::new(),
            heard_at: vec![None; world.nodes.len()],
            checks: Vec::new(),
            unreserve: Vec::new(),
            cleared: BTreeSet::new(),
        }
    }

    fn work(&mut self, process: &mut Process, world: &mut World) -> Result<(), Killed> {
        process.listen(world);
        process.cleared.clear();
        if world.now < world.weather.cloud_away_until {
            return survive(world);
        }
        if self.orders.is_empty() && world.now >= world.weather.scheduler_away_until {
            let was_making = world.is_making();
            if self.is_taking_over {
                process.fleet.state.distrust_lists(world.now);
            }
            self.steer_rollout(process, world)?;
            let orders = self.decide(process, world);
            survive(world)?;
            self.store(process, world.now);
            world.note_working();
            for node in process
                .unreserve
                .drain(..)
                .filter(|_| !self.errs(Mistake::NeverUnreserves))
            {
                survive(world)?;
                world.say(|_| format!("slurm: {node} is no longer reserved"));
                world.rollouts.reserved.remove(&node);
            }
            self.is_taking_over &= was_making;
            self.send(orders, world)?;
        }
        survive(world)?;
        let intents: Vec<Intent> = process.fleet.state.intents.values().cloned().collect();
        for intent in intents {
            let may_go =
                matches!(intent.work, Work::Create(_)) || process.cleared.contains(&intent.key);
            if !may_go || world.dice.percent(world.weather.loss_percent) {
                continue;
            }
            let progress = world.advance(&intent);
            survive(world)?;
            if let Progress::Ended(outcome) = progress
                && !world.dice.percent(world.weather.loss_percent)
            {
                process
                    .fleet
                    .finish(&intent.key, &outcome, POLICY, world.now);
                survive(world)?;
                self.store(process, world.now);
            }
        }
        Ok(())
    }

    fn steer_rollout(&mut self, process: &mut Process, world: &mut World) -> Result<(), Killed> {
        let (state, now) = (&mut process.fleet.state, world.now);
        if !world.rollouts.are_on {
            return Ok(());
        }
        let machines = world.list().to_vec();
        for command in std::mem::take(&mut world.rollouts.command) {
            let answer = state.apply_command(command, &world.pools, &machines, now);
            world.say(|_| format!("daemon: {answer:?}: {:?}", state.rollout));
        }
        if let Some(rollout) = state
            .rollout
            .as_mut()
            .filter(|_| self.errs(Mistake::OverlooksLimit))
        {
            rollout.max_unavailable = 100;
        }
        for (canary, _) in process.checks.extract_if(.., |(_, end)| *end <= now) {
            let is_there = |vm: &Vm| vm.machine.id == canary.id && vm.has_slurmd(now);
            let passes = !world.rollouts.flaws.contains_key(&canary.template)
                && world.vms.iter().any(is_there);
            world.say(|_| format!("daemon: {} passes its check: {passes}", canary.node));
            world
                .facts
                .extend(passes.then_some(Fact::Proved(canary.template)));
            let fault = (!passes && !self.errs(Mistake::PassesEveryCheck)).then_some("it failed");
            if passes || !self.errs(Mistake::OverlooksFailedChecks) {
                state.note_check(&canary.node, &canary.id, fault, now);
            }
        }
        survive(world)?;
        self.store(process, world.now);
        let wanted = process.fleet.state.to_reserve().cloned();
        process.fleet.reserved = world
            .rollouts
            .reserved
            .iter()
            .cloned()
            .chain(wanted)
            .collect();
        world.rollouts.reserved.clone_from(&process.fleet.reserved);
        world.rollouts.admits_users = self.errs(Mistake::ReservesForEverybody);
        Ok(())
    }

    fn store(&mut self, process: &mut Process, now: Time) {
        if self.stored.as_ref() != Some(&process.fleet.state) {
            let stored = self.stored.take().unwrap_or_default();
            process.fleet.state.date_handover(&stored, now);
            self.stored = Some(process.fleet.state.clone());
        }
    }

    fn decide(&self, process: &mut Process, world: &mut World) -> Vec<Order> {
        for node in &world.nodes {
            if let Some(demand) = process.demand.get_mut(&node.name) {
                *demand = world.demand(node);
            }
        }
        let (mut machines, mut pools) = (world.list().to_vec(), None);
        let (demand, state) = (process.demand.values_mut(), &mut process.fleet.state);
        match self.mistake {
            Some(Mistake::OverlooksJobs) => demand.for_each(|demand| demand.is_busy = false),
            Some(Mistake::OverlooksDrains) => {
                demand
                    .filter(|demand| demand.drain_state == DrainState::AdminDrained)
                    .for_each(|demand| demand.drain_state = DrainState::AutoDrained);
            }
            Some(Mistake::ListsStrangers) => {
                let strangers = world.vms.iter().filter(|vm| vm.origin == Origin::Stranger);
                machines.extend(strangers.map(|vm| vm.machine.clone()));
            }
            Some(Mistake::OverlooksStopped) => {
                machines.retain(|machine| machine.state != MachineState::Stopped)
            }
            Some(Mistake::OverlooksLink) => pools
                .insert(world.pools.clone())
                .iter_mut()
                .for_each(|pool| pool.is_remote = false),
            Some(Mistake::OverlooksStatics) => pools
                .insert(world.pools.clone())
                .iter_mut()
                .for_each(|pool| pool.statics = 0),
            Some(Mistake::ForgetsFailures) => {
                (state.shortages, state.backoffs) = Default::default()
            }
            _ => {}
        }
        let observed = Observation {
            demand: &process.demand,
            machines: &machines,
            agents: &process.agents,
            operator_at_work: false,
            spending_stop: (world.now < world.weather.budget_stop_until).then_some("over budget"),
        };
        let decisions = process.fleet.decide(
            pools.as_ref().unwrap_or(&world.pools),
            POLICY,
            observed,
            world.now,
        );
        for event in &decisions.events {
            world.say(|_| format!("fleet: {}: {}", event.node, event.text));
        }
        let updates = process.fleet.state.updates.iter();
        let new = updates.filter(|(_, update)| update.since == world.now);
        (world.facts).extend(new.map(|(node, _)| Fact::UpdateBegan(node.clone())));
        for canary in decisions.checks {
            if process
                .checks
                .iter()
                .all(|(checked, _)| checked.id != canary.id)
            {
                process
                    .checks
                    .push((canary, world.now + world.dice.range(1, 20)));
            }
        }
        (process.unreserve, process.cleared) = (decisions.unreserve, decisions.cleared);
        decisions.orders
    }

    fn send(&mut self, orders: Vec<Order>, world: &mut World) -> Result<(), Killed> {
        for mut order in orders {
            survive(world)?;
            if order.kind == OrderKind::Replace && self.errs(Mistake::SetsDownToReplace) {
                order.kind = OrderKind::Down;
            }
            let is_lost = world.dice.percent(world.weather.loss_percent)
                || order.kind == OrderKind::Return && self.errs(Mistake::NeverReturns);
            let delay = if world.dice.percent(world.weather.late_percent) {
                world.dice.range(1, 8)
            } else {
                0
            };
            if let Some(place) = world.place_of(&order.node).filter(|_| !is_lost) {
                self.orders.push((
                    world.now + delay,
                    order,
                    world.nodes[place].clone(),
                    world.now,
                ));
            }
        }
        Ok(())
    }
}

fn survive(world: &mut World) -> Result<(), Killed> {
    match world.dice.range(0, 999) < world.weather.kills_per_thousand {
        true => Err(Killed),
        false => Ok(()),
    }
}

impl Process {
    fn listen(&mut self, world: &mut World) {
        let now = world.now;
        for vm in world
            .vms
            .iter()
            .filter(|vm| vm.is_running() && now >= vm.silent_until)
        {
            let Some(place) = vm
                .node
                .filter(|&place| world.can_reach(world.nodes[place].pool))
            else {
                continue;
            };
            let condition = match vm.ailment {
                Some(Ailment::NeverJoins | Ailment::Hung) => continue,
                _ if now < vm.ready_at => Condition::SettingUp,
                Some(Ailment::FailsSetUp) => Condition::Failed("no such package".into()),
                Some(Ailment::SlurmdFrozen) | None => Condition::Ready,
            };
            // Agents find a daemon again one by one, within seconds.
            if self.heard_at[place].is_none() && (now + vm.boot) % 8 < 4 {
                continue;
            }
            self.heard_at[place] = Some(now);
            let known = self.agents.get(&vm.machine.node);
            if known
                .is_none_or(|agent| agent.machine != vm.machine.id || agent.condition != condition)
            {
                self.agents.insert(
                    vm.machine.node.clone(),
                    Agent {
                        machine: vm.machine.id.clone(),
                        condition,
                    },
                );
            }
        }
        for (node, heard_at) in world.nodes.iter().zip(&mut self.heard_at) {
            if heard_at
                .take_if(|time| now > *time + AGENT_LINGERS_SECONDS)
                .is_some()
            {
                self.agents.remove(&node.name);
            }
        }
    }
}
