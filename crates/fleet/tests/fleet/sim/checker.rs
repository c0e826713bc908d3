//! Judges a run by what happened in the world. It never sees the fleet or its state.

use std::collections::{HashMap, HashSet};

use slurmyard_fleet::{Cause, Choice, DrainState, OrderKind, Power, Time};

use super::cloud::{Origin, Vm};
use super::scheduler::{JobState, Node};
use super::world::{BOOT_SECONDS, Fact, World};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    NoDoubledVm,
    NoBusyNodeDeleted,
    NoJobEndedOnFineMachine,
    NothingForeignTouched,
    DrainLeftAlone,
    /// Above all, not for a link outage.
    NothingReplacedWithoutCause,
    AttemptsBackOff,
    NoOrphan,
    StaticsAllBack,
    EveryJobServed,
    NoJobOnUncheckedCanary,
    BrokenTemplateOnlyOnCanary,
    FewNodesOut,
    CanaryPutBack,
    NothingLeftReserved,
}

#[derive(Debug, PartialEq)]
pub struct Violation {
    pub rule: Rule,
    pub time: Time,
    pub what: String,
}

#[derive(Default)]
pub struct Checker {
    pub violations: Vec<Violation>,
    /// By node, since it last got a machine.
    refusals: HashMap<String, Vec<(Time, Choice, bool)>>,
    /// The templates that have passed a check, or that nodes have come by without a rollout.
    usual: HashSet<String>,
    /// The ids of the machines that were made for a reserved node.
    canaries: HashSet<String>,
}

impl Checker {
    pub fn note(&mut self, fact: &Fact, now: Time) {
        let mut check = |rule: Rule, is_broken: bool, what: &dyn std::fmt::Debug| {
            if is_broken
                && self
                    .violations
                    .iter()
                    .all(|violation| violation.rule != rule)
            {
                self.violations.push(Violation {
                    rule,
                    time: now,
                    what: format!("{what:?}"),
                });
            }
        };
        match fact {
            Fact::Made { node, others } => {
                self.refusals.remove(node);
                check(
                    Rule::NoDoubledVm,
                    others.iter().any(|vm| vm.origin == Origin::Fleet),
                    others,
                );
            }
            Fact::Deleted { vm, node, since } => {
                check(
                    Rule::NothingForeignTouched,
                    matches!(vm.origin, Origin::Operator | Origin::Stranger),
                    vm,
                );
                let Some(node) = node
                    .as_ref()
                    .filter(|node| node.boot == vm.boot && node.power == Power::On)
                else {
                    return;
                };
                check(
                    Rule::NoBusyNodeDeleted,
                    node.runs_job && vm.is_running(),
                    &(node, vm),
                );
                let was_held = node.drain_state == DrainState::AdminDrained
                    && node.held_since.max(node.power_since) <= *since;
                check(Rule::DrainLeftAlone, was_held, &(node, vm));
                check(
                    Rule::NothingReplacedWithoutCause,
                    node.is_static && is_faultless(vm),
                    &(node, vm),
                );
            }
            Fact::Ordered {
                order,
                polled,
                since,
                node,
                vm,
                is_over_budget,
            } => {
                // Its launch may be withdrawn, and then it does not matter how that ends.
                if order.kind == OrderKind::Release && order.reason != format!("{:?}", Cause::Other)
                {
                    self.refusals.remove(&order.node);
                }
                // Slurm has no compare-and-set, so an order is judged by what could be known.
                check(
                    Rule::DrainLeftAlone,
                    polled.drain_state == DrainState::AdminDrained,
                    &(order, polled),
                );
                let Some(vm) = vm
                    .as_ref()
                    .filter(|vm| vm.ailment.is_none() && vm.dies_at.is_none())
                else {
                    return;
                };
                let was_overdue =
                    polled.power == Power::Starting && *since > polled.power_since + BOOT_SECONDS;
                let ends_job =
                    node.runs_job && matches!(order.kind, OrderKind::Down | OrderKind::Release);
                check(
                    Rule::NoJobEndedOnFineMachine,
                    ends_job && !was_overdue,
                    &(order, polled, vm),
                );
                let replaces = order.kind == OrderKind::Replace && polled.power == Power::On;
                check(
                    Rule::NothingReplacedWithoutCause,
                    replaces && is_faultless(vm) && (node.is_static || !is_over_budget),
                    &(order, polled, vm),
                );
            }
            Fact::Refused {
                node,
                choice,
                is_shortage,
            } => {
                self.refusals.entry(node.clone()).or_default().push((
                    now,
                    choice.clone(),
                    *is_shortage,
                ));
            }
            Fact::Asked {
                node,
                choice,
                since,
            } => {
                let refusals = self.refusals.get(node).map_or(&[][..], Vec::as_slice);
                let lately = refusals
                    .iter()
                    .filter(|(time, tried, _)| tried == choice && time + 120 > *since);
                // Stock is tried for at a steady pace, but errors must be given ever longer to pass.
                let errors = refusals
                    .iter()
                    .rev()
                    .take_while(|(.., is_shortage)| !is_shortage)
                    .count();
                let wait = (5 << errors.min(6)) * u64::from(errors > 1);
                let is_hasty = refusals
                    .last()
                    .is_some_and(|(time, ..)| wait > 0 && *since < time + wait / 2);
                check(
                    Rule::AttemptsBackOff,
                    lately.count() > 7 || is_hasty,
                    &(node, refusals),
                );
            }
            Fact::MadeFromTemplate {
                machine,
                is_reserved,
                is_flawed,
                is_chosen,
            } => {
                check(
                    Rule::BrokenTemplateOnlyOnCanary,
                    *is_flawed && !is_reserved && !is_chosen,
                    machine,
                );
                self.usual
                    .extend((!is_reserved || *is_chosen).then(|| machine.template.clone()));
                self.canaries
                    .extend(is_reserved.then(|| machine.id.clone()));
            }
            Fact::UpdateBegan(node) => drop(self.refusals.remove(node)),
            Fact::Proved(template) => drop(self.usual.insert(template.clone())),
            Fact::JobBegan(machine) => {
                let is_unchecked =
                    self.canaries.contains(&machine.id) && !self.usual.contains(&machine.template);
                check(Rule::NoJobOnUncheckedCanary, is_unchecked, machine);
            }
            Fact::TakenOut { nodes, limit } => {
                check(Rule::FewNodesOut, nodes.len() > *limit, nodes)
            }
            Fact::StateLost => self.refusals.clear(),
        }
    }
}

fn joined_late(vm: &Vm) -> bool {
    vm.registered_at
        .is_none_or(|time| time > vm.awaited_since + BOOT_SECONDS)
}

fn is_faultless(vm: &Vm) -> bool {
    vm.is_running() && !vm.is_blemished && !joined_late(vm)
}

/// What must no longer be so, some time after the last fault.
pub fn unsettled(world: &World) -> Vec<Violation> {
    let is_orphan = |vm: &&Vm| {
        let backs_static = vm
            .node
            .map(|place| &world.nodes[place])
            .is_some_and(|node| node.is_static && node.boot == vm.boot);
        matches!(vm.origin, Origin::Fleet | Origin::Stray) && !(backs_static && vm.is_running())
    };
    let orphan = world
        .vms
        .iter()
        .find(is_orphan)
        .map(|vm| format!("machine {} of {}", vm.machine.id, vm.machine.node));
    let orphan = orphan.or_else(|| {
        world
            .operations
            .keys()
            .next()
            .map(|key| format!("operation {key}"))
    });
    let job = world
        .jobs
        .iter()
        .position(|job| job.state != JobState::Over)
        .map(|job| format!("job {job}"));
    // A later job would wait for it for ever.
    let unusable = world.nodes.iter().find(|node| {
        !node.is_static && (node.power != Power::Off || node.drain_state != DrainState::InService)
    });
    [
        (Rule::NoOrphan, orphan),
        (
            Rule::CanaryPutBack,
            world
                .not_put_back()
                .filter(|_| world.rollouts.awaits_put_back)
                .map(String::from),
        ),
        (
            Rule::NothingLeftReserved,
            world.rollouts.reserved.first().cloned(),
        ),
        (
            Rule::StaticsAllBack,
            statics_missing(world).map(|node| node.name.clone()),
        ),
        (
            Rule::EveryJobServed,
            job.or_else(|| unusable.map(|node| node.name.clone())),
        ),
    ]
    .into_iter()
    .filter_map(|(rule, what)| {
        Some(Violation {
            rule,
            time: world.now,
            what: what?,
        })
    })
    .collect()
}

/// Leaves out one for which every call fails.
pub fn statics_missing(world: &World) -> Option<&Node> {
    let works = |node: &Node| {
        let is_sound = |vm: &Vm| {
            vm.has_slurmd(world.now)
                && !world.rollouts.flaws.contains_key(&vm.machine.template)
                && vm.machine.template == world.pools[node.pool].template
                && !vm.machine.awaits_maintenance
        };
        node.drain_state == DrainState::InService
            && node.is_responding(world.now)
            && world.vm_under(node).is_some_and(is_sound)
    };
    world.nodes.iter().find(|node| {
        node.is_static && Some(&node.name) != world.weather.cursed.as_ref() && !works(node)
    })
}
