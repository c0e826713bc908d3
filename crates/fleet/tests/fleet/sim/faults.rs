//! Injects job submissions, operator actions and faults.

use slurmyard_fleet::{DrainState, MachineState, Power, STALENESS, Time};

use super::cloud::{Ailment, Origin, Vm};
use super::dice::Dice;
use super::scheduler::{Job, JobState, Node};
use super::world::{BOOT_SECONDS, World};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Stockout,
    Quota,
    DeletesFail,
    Curse,
    LinkOutage,
    CloudUnreachable,
    SchedulerUnreachable,
    BudgetStop,
    OperatorDrain,
    JobCancelled,
    NewTemplate,
    Intruder,
    Machine(Harm),
}

#[derive(Debug, Clone, Copy)]
enum Harm {
    Deleted,
    Stopped,
    SpotNotice,
    HostError,
    Rebooted,
    Sick(Ailment),
    AgentSilent,
    Maintenance,
}

const FAULTS: [Fault; 21] = [
    Fault::Stockout,
    Fault::Quota,
    Fault::DeletesFail,
    Fault::Curse,
    Fault::LinkOutage,
    Fault::CloudUnreachable,
    Fault::SchedulerUnreachable,
    Fault::BudgetStop,
    Fault::OperatorDrain,
    Fault::JobCancelled,
    Fault::NewTemplate,
    Fault::Intruder,
    Fault::Machine(Harm::Deleted),
    Fault::Machine(Harm::Stopped),
    Fault::Machine(Harm::SpotNotice),
    Fault::Machine(Harm::HostError),
    Fault::Machine(Harm::Rebooted),
    Fault::Machine(Harm::Sick(Ailment::Hung)),
    Fault::Machine(Harm::Sick(Ailment::SlurmdFrozen)),
    Fault::Machine(Harm::AgentSilent),
    Fault::Machine(Harm::Maintenance),
];

/// The default has no fault.
#[derive(Default)]
pub struct Weather {
    /// A seed has only some kinds, since with all at once most would hide the others.
    faults: Vec<Fault>,
    fault_percent: u64,
    pub lag: u64,
    pub operation_seconds: u64,
    pub partial_percent: u64,
    pub bad_boot_percent: u64,
    /// Of calls, replies and orders, each.
    pub loss_percent: u64,
    pub late_percent: u64,
    /// At each of the daemon's steps.
    pub kills_per_thousand: u64,
    /// Zone, Spot or not, and until when.
    pub stockouts: Vec<(&'static str, bool, Time)>,
    quota: (usize, Time),
    /// Every call about its machine fails, and a launch with it fails whole.
    pub cursed: Option<String>,
    pub deletes_fail_until: Time,
    pub link_down_until: Time,
    pub cloud_away_until: Time,
    pub scheduler_away_until: Time,
    pub budget_stop_until: Time,
}

impl Weather {
    pub fn new(dice: &mut Dice) -> Self {
        let faults = FAULTS.into_iter().filter(|_| dice.percent(40)).collect();
        let mut one_of = |levels: [u64; 3]| levels[dice.index(3)];
        Self {
            faults,
            fault_percent: one_of([3, 8, 20]),
            lag: one_of([0, STALENESS, STALENESS]),
            operation_seconds: one_of([0, 10, 40]),
            partial_percent: one_of([0, 10, 40]),
            bad_boot_percent: one_of([0, 10, 30]),
            loss_percent: one_of([0, 10, 40]),
            late_percent: one_of([0, 20, 80]),
            kills_per_thousand: one_of([0, 4, 20]),
            ..Self::default()
        }
    }

    pub fn quota(&self, now: Time) -> usize {
        if now < self.quota.1 {
            self.quota.0
        } else {
            usize::MAX
        }
    }
}

impl World {
    pub fn rage(&mut self) {
        if self.dice.percent(7) {
            let pool = (!self.dice.percent(25)).then(|| self.dice.index(self.pools.len()));
            let most = pool
                .map_or(self.nodes.len(), |place| self.pools[place].nodes.len())
                .min(4);
            self.jobs.push(Job {
                pool,
                size: 1 + self.dice.index(most),
                seconds: self.dice.range(5, 90),
                can_requeue: self.dice.percent(75),
                state: JobState::Queued { until: 0 },
            });
        }
        if !self.weather.faults.is_empty() && self.dice.percent(self.weather.fault_percent) {
            let fault = self.weather.faults[self.dice.index(self.weather.faults.len())];
            self.strike(fault);
        }
    }

    fn strike(&mut self, fault: Fault) {
        let (now, place) = (self.now, self.dice.index(self.nodes.len()));
        let until = now + self.dice.range(5, 200);
        self.say(|world| {
            format!(
                "fault: {fault:?}, near {}, until {until}",
                world.nodes[place].name
            )
        });
        let (weather, node) = (&mut self.weather, &mut self.nodes[place]);
        match fault {
            Fault::Stockout => weather.stockouts.push((
                ["a", "a", "b"][self.dice.index(3)],
                self.dice.percent(50),
                until,
            )),
            Fault::Quota => weather.quota = (self.dice.index(self.vms.len() + 2), until),
            Fault::DeletesFail => weather.deletes_fail_until = until,
            Fault::Curse => weather.cursed = Some(node.name.clone()),
            Fault::LinkOutage => weather.link_down_until = until,
            Fault::CloudUnreachable => weather.cloud_away_until = until,
            Fault::SchedulerUnreachable => weather.scheduler_away_until = until,
            Fault::BudgetStop => weather.budget_stop_until = until,
            Fault::OperatorDrain if node.drain_state == DrainState::AdminDrained => node.resume(),
            Fault::OperatorDrain => {
                (node.drain_state, node.reason, node.held_since) =
                    (DrainState::AdminDrained, "bad fan".into(), now);
            }
            Fault::JobCancelled => {
                if let Some(job) = node.job {
                    self.take_off_nodes(job, JobState::Over);
                }
            }
            Fault::NewTemplate if self.rollouts.are_on => {
                self.publish(self.nodes[place].pool, None)
            }
            Fault::NewTemplate => {
                let pool = &mut self.pools[node.pool];
                pool.template = now.to_string();
                let outdated = self
                    .vms
                    .iter_mut()
                    .filter(|vm| vm.machine.pool == pool.name);
                outdated.for_each(|vm| vm.is_blemished = true);
            }
            Fault::Intruder => {
                let origin = [
                    Origin::Stray,
                    Origin::Stray,
                    Origin::Operator,
                    Origin::Stranger,
                ][self.dice.index(4)];
                let is_namesake = origin != Origin::Operator && self.dice.percent(60);
                let name = if is_namesake {
                    node.name.clone()
                } else {
                    format!("other-{now}")
                };
                let mut vm = self.new_vm(&name, origin);
                if self.dice.percent(30) {
                    vm.machine.state = MachineState::Stopped;
                }
                self.vms.push(vm);
            }
            Fault::Machine(harm) => {
                let is_target = |vm: &Vm| {
                    vm.node == Some(place) && vm.origin == Origin::Fleet && vm.is_running()
                };
                if let Some(vm) = self.vms.iter().position(is_target) {
                    self.harm(vm, place, harm, until);
                }
            }
        }
    }

    fn harm(&mut self, place: usize, node: usize, harm: Harm, until: Time) {
        let is_in_group = self.is_in_group(&self.vms[place]);
        let vm = &mut self.vms[place];
        vm.is_blemished = true;
        match harm {
            Harm::Deleted if is_in_group => {
                vm.machine.id.clear();
                self.stop(place, MachineState::Repairing);
            }
            Harm::Deleted => drop(self.vms.remove(place)),
            Harm::Stopped => self.stop(place, MachineState::Stopped),
            Harm::HostError => self.stop(place, MachineState::Repairing),
            Harm::Rebooted => self.reboot(place),
            Harm::Sick(ailment) => vm.ailment = vm.ailment.or(Some(ailment)),
            Harm::AgentSilent => vm.silent_until = until,
            Harm::Maintenance => vm.machine.awaits_maintenance = true,
            Harm::SpotNotice => {
                vm.dies_at = Some(self.now + 30);
                let slurm_node = &mut self.nodes[node];
                if slurm_node.boot == vm.boot && slurm_node.power == Power::On {
                    slurm_node.note_own_failure();
                    if slurm_node.drain_state != DrainState::AdminDrained {
                        (slurm_node.drain_state, slurm_node.reason) =
                            (DrainState::ToReplace, "preempted".into());
                    }
                    self.requeue(node);
                }
            }
        }
    }

    /// No new fault comes, and drains are lifted. Machines that are broken stay so.
    pub fn calm(&mut self, calm_for: u64) {
        let Weather {
            lag,
            operation_seconds,
            ..
        } = self.weather;
        self.weather = Weather {
            lag,
            operation_seconds,
            cursed: self.weather.cursed.take(),
            budget_stop_until: self.weather.budget_stop_until.min(self.now),
            ..Weather::default()
        };
        self.nodes
            .iter_mut()
            .filter(|node| node.drain_state == DrainState::AdminDrained)
            .for_each(Node::resume);
        if calm_for > 3 * BOOT_SECONDS {
            (0..self.pools.len()).for_each(|pool| self.rescue(pool));
        }
    }

    /// In two cases the fleet holds back by design and warns, and an operator deletes the broken
    /// machines: over a fifth of a large pool is unhealthy, or not one remote agent speaks.
    fn rescue(&mut self, pool: usize) {
        let is_in_pool = |vm: &Vm| {
            vm.is_running() && vm.node.is_some_and(|place| self.nodes[place].pool == pool)
        };
        let is_broken = |vm: &Vm| {
            let works = vm.node.is_some_and(|place| {
                self.nodes[place].boot == vm.boot && self.nodes[place].is_responding(self.now)
            });
            is_in_pool(vm)
                && !works
                && vm.origin != Origin::Stranger
                && self.now > vm.runs_at + 3 * BOOT_SECONDS
        };
        let broken: Vec<u64> = self
            .vms
            .iter()
            .filter(|vm| is_broken(vm))
            .map(|vm| vm.boot)
            .collect();
        let statics = self.pools[pool].statics;
        let exceeds_unhealthy_threshold = statics >= 10 && broken.len() * 5 > statics;
        let speaks = |vm: &Vm| {
            let is_remote = vm
                .node
                .is_some_and(|place| self.pools[self.nodes[place].pool].is_remote);
            is_remote
                && vm.is_running()
                && !matches!(vm.ailment, Some(Ailment::Hung | Ailment::NeverJoins))
        };
        if !broken.is_empty()
            && (exceeds_unhealthy_threshold
                || self.pools[pool].is_remote && !self.vms.iter().any(speaks))
        {
            self.say(|_| format!("operator: deletes the machines of boots {broken:?}"));
            self.vms.retain(|vm| !broken.contains(&vm.boot));
        }
    }
}
