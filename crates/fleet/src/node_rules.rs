//! The rules for a single node: when to create or delete its machine, and when to drain, down or resume it.

use crate::fence::Fence;
use crate::rollout::{REIMAGE, ROLLING};
use crate::timers::NodeTimers;
use crate::{
    Condition, Demand, DrainState, GROUP_REPAIR, Machine, MachineState, OrderKind, Policy, Pool,
    Power, Time,
};

/// How many times its usual wait is given to a job that would be lost, not requeued.
const LAST_CHANCES: u64 = 3;
/// How long a burst node that is out of service keeps an idle machine, for an operator to look into.
const LONGEST_UNUSED: u64 = 24 * 3600;
const POWERED_DOWN: &str = "the node was powered down";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pending<'a> {
    Create,
    Rebuild,
    /// With the machine's id, because the delete may be of a duplicate.
    Delete(&'a str),
}

pub(crate) struct Node<'a> {
    pub pool: &'a Pool,
    pub policy: Policy,
    pub is_static: bool,
    pub demand: &'a Demand,
    pub machine: Option<&'a Machine>,
    /// What the agent of `machine` reports, never that of an earlier machine.
    pub agent: Option<&'a Condition>,
    pub timers: &'a NodeTimers,
    pub pending: Option<Pending<'a>>,
    /// The node may have a machine that the cloud's list lacks.
    pub may_exist: bool,
    /// Why the node can't get a machine now.
    pub obstacle: Option<&'a str>,
    /// The obstacle is that the cloud has no stock or quota.
    pub is_short: bool,
    pub spending_stop: Option<&'a str>,
    /// Replacing a running machine would not help: too many are unhealthy, or the link is down.
    pub is_replacement_paused: bool,
    /// The machine's template is neither current nor kept for a rollout.
    pub is_outdated: bool,
    /// A rollout's update must replace the machine.
    pub is_due: bool,
    pub now: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    pub order: Option<(OrderKind, String)>,
    pub creates: bool,
    /// Why its machine is deleted.
    pub deletes: Option<String>,
    /// Why its machine never came to work.
    pub boot_failure: Option<String>,
    /// The job that waits for it is sent back to the queue.
    pub gives_up: bool,
}

impl Node<'_> {
    pub fn is_wanted(&self) -> bool {
        self.is_static || matches!(self.demand.power, Power::Starting | Power::On)
    }

    /// Nobody has put it back in service, and its machine has cost money for nothing.
    pub fn is_forgotten(&self) -> bool {
        !self.is_static && self.timers.unused_for(self.now) > LONGEST_UNUSED
    }

    /// Releasing the node would lose its job, and the shortage may yet end.
    pub fn waits_out_shortage(&self) -> bool {
        self.is_short
            && self.demand.power == Power::Starting
            && self.demand.drain_state != DrainState::AdminDrained
            && self.machine.is_none()
            && self.pending.is_none()
            && !self.may_exist
            && !self.can_requeue()
    }

    pub fn decide(&self) -> Verdict {
        let mut verdict = self.verdict();
        if let Some(machine) = self
            .machine
            .filter(|machine| self.fence(machine) != Fence::Holds)
            && let Some(why) = verdict.deletes.take()
        {
            verdict.order = verdict.order.or_else(|| self.fencing(machine, &why));
        }
        verdict
    }

    fn verdict(&self) -> Verdict {
        let demand = self.demand;
        let is_starting = demand.power == Power::Starting;
        if !self.is_wanted() {
            return self.unwanted();
        }
        if self.is_forgotten() && self.pending.is_none() {
            return deletion("its node has been out of service for a day");
        }
        if demand.drain_state == DrainState::AdminDrained && !(is_starting && demand.is_busy) {
            return self.held();
        }
        if self.waits_out_shortage() {
            // A new driver can't know how much of the scheduler's timeout is left.
            let is_due = self.is_overdue() || !self.timers.was_renewed;
            let why = self.obstacle.filter(|_| is_due);
            return why.map_or_else(Verdict::default, |why| order(OrderKind::Await, why));
        }
        if demand.drain_state == DrainState::ToReplace
            && !demand.is_busy
            && (is_starting || !self.is_static)
        {
            return self.set_down(&demand.reason);
        }
        if demand.power == Power::On && !demand.is_down && self.is_in_doubt() {
            return Verdict::default();
        }
        let is_queued = self.pool.queue_seconds.is_some()
            && self
                .machine
                .is_none_or(|machine| machine.state == MachineState::Starting);
        if is_queued && is_starting && !demand.is_busy {
            // Not released at once, for another job may be given it meanwhile.
            return order(OrderKind::Replace, "its job is gone");
        }
        let machine = self.machine.filter(|machine| match self.pending {
            Some(Pending::Create) => machine.is_running(),
            Some(Pending::Delete(id)) => id != machine.id,
            Some(Pending::Rebuild) => false,
            None => true,
        });
        let mut verdict = match machine {
            None => self.without_machine(),
            Some(machine) => self.with_machine(machine),
        };
        // The listed machine may be an earlier one, and the replacement would fall on its successor.
        if self.may_have_newer() {
            verdict
                .order
                .take_if(|(kind, _)| *kind == OrderKind::Replace);
        }
        // Until its launch ends, the cloud may still roll it back.
        verdict.deletes = verdict.deletes.filter(|_| self.pending.is_none());
        verdict.boot_failure = verdict.boot_failure.filter(|_| self.pending.is_none());
        verdict
    }

    pub fn is_drained_for_update(&self) -> bool {
        let is_for_update = || [ROLLING, REIMAGE].contains(&&*self.demand.reason);
        self.is_static && self.demand.drain_state == DrainState::ToReplace && is_for_update()
    }

    fn may_have_newer(&self) -> bool {
        self.may_exist || self.pending == Some(Pending::Create)
    }

    /// Whether a node that is up may be fine, whatever the list and the intents say.
    fn is_in_doubt(&self) -> bool {
        let is_running = self.machine.is_some_and(Machine::is_running);
        let list_may_lag =
            self.may_have_newer() || self.machine.is_some() && self.timers.is_newly_up(self.now);
        match self.pending {
            // It joined after it was given up, and the delete is withdrawn.
            Some(Pending::Delete(_) | Pending::Rebuild) if is_running && self.demand.is_busy => {
                true
            }
            _ => list_may_lag && !(is_running && self.agent.is_some()),
        }
    }

    /// An operator's drain is left alone, but the node still follows their order to power it up or down.
    fn held(&self) -> Verdict {
        match (self.demand.power, self.machine, self.pending) {
            (Power::Stopping, Some(_), None) if !self.demand.is_busy => deletion(POWERED_DOWN),
            (Power::Starting, None, None) => Verdict {
                creates: !self.may_exist
                    && self.obstacle.is_none()
                    && self.pool.queue_seconds.is_none()
                    && (self.is_static || self.spending_stop.is_none()),
                ..Verdict::default()
            },
            _ => Verdict::default(),
        }
    }

    fn unwanted(&self) -> Verdict {
        const LEFT_OVER: &str = "its machine is no longer wanted";
        let demand = self.demand;
        if demand.is_busy {
            return Verdict::default();
        }
        let is_clear = self.machine.is_none() && self.pending.is_none();
        let why_not = self
            .spending_stop
            .or(self.obstacle)
            .or((!is_clear).then_some(LEFT_OVER));
        let verdict = match (demand.power, demand.drain_state, why_not) {
            // So that jobs go elsewhere or wait, and none starts on a machine that is about to go.
            (Power::Off, DrainState::InService, Some(why)) => return order(OrderKind::Drain, why),
            (Power::Stopping, DrainState::InService, _) if !is_clear => {
                return order(OrderKind::Drain, LEFT_OVER);
            }
            (Power::Off, DrainState::AutoDrained | DrainState::ToReplace, None) => {
                order(OrderKind::Return, "")
            }
            _ => Verdict::default(),
        };
        let deletes = self.machine.is_some() && self.pending.is_none();
        Verdict {
            deletes: deletes.then(|| "the machine is no longer wanted".into()),
            ..verdict
        }
    }

    fn without_machine(&self) -> Verdict {
        let demand = self.demand;
        let is_free = self.pending.is_none() && !self.may_exist;
        let obstacle = self.obstacle.filter(|_| self.pending.is_none());
        if demand.power == Power::Starting {
            // A budget loses no job, so one that can't be requeued still gets its machine.
            let stop = self
                .spending_stop
                .filter(|_| !self.is_static && self.can_requeue());
            return match obstacle.or(stop) {
                Some(why) if is_free => self.give_up(why),
                _ if self.is_overdue() && self.may_give_up() => {
                    self.give_up("the cloud did not create its machine in time")
                }
                _ => Verdict {
                    creates: is_free,
                    ..Verdict::default()
                },
            };
        }
        let is_out = matches!(
            demand.drain_state,
            DrainState::AutoDrained | DrainState::ToReplace
        );
        let why = match obstacle {
            Some(why) => why,
            None if is_out && !demand.reason.is_empty() => &demand.reason,
            None if demand.power == Power::On => "its machine is gone",
            None => "its machine is being created",
        };
        // While the node is drained for replacement, its next machine would be too.
        let creates = self.is_static && is_free && demand.drain_state != DrainState::ToReplace;
        Verdict {
            creates: creates && obstacle.is_none(),
            ..self.set_down(why)
        }
    }

    fn with_machine(&self, machine: &Machine) -> Verdict {
        let demand = self.demand;
        let is_repaired = match machine.state {
            MachineState::Repairing => true,
            MachineState::Stopped => self.pool.repairs_itself,
            MachineState::Starting | MachineState::Running => {
                return self.with_live_machine(machine);
            }
        };
        let why = match (is_repaired, self.pool.repairs_itself) {
            (true, true) => GROUP_REPAIR,
            (true, false) => "the cloud is repairing its machine",
            (false, _) => "its machine has stopped",
        };
        let is_late = self
            .timers
            .unhealthy_for(self.now)
            .is_some_and(|unhealthy| unhealthy > self.pool.boot_seconds);
        let deletes = match &machine.trouble {
            _ if !is_repaired => Some(why.into()),
            // It may come back at any moment, and take a job.
            _ if demand.drain_state == DrainState::InService || demand.is_busy => None,
            _ if !self.is_static => Some(why.into()),
            // The group tries only its own way, and there may be others.
            Some(trouble) => Some(format!("the cloud can't repair the machine: {trouble}")),
            None => is_late.then(|| "the cloud did not repair the machine in time".into()),
        };
        let verdict = match demand.power {
            Power::Starting if self.is_overdue() => self.give_up(why),
            // Its job goes on waiting, for the repair or the next machine.
            Power::Starting => Verdict::default(),
            _ => self.set_down(why),
        };
        Verdict { deletes, ..verdict }
    }

    fn with_live_machine(&self, machine: &Machine) -> Verdict {
        let (demand, timers) = (self.demand, self.timers);
        if timers.was_swapped {
            let why = if self.pool.repairs_itself {
                GROUP_REPAIR
            } else {
                "the cloud recreated its machine"
            };
            return self.set_down(why);
        }
        if demand.power == Power::Starting {
            return self.starting(machine);
        }
        let is_cancelled = self.is_drained_for_update() && !self.is_due;
        if demand.drain_state == DrainState::ToReplace && !is_cancelled {
            return Verdict {
                deletes: (!demand.is_busy).then(|| demand.reason.clone()),
                ..Verdict::default()
            };
        }
        let retirement = match machine.awaits_maintenance {
            _ if demand.power == Power::Stopping && timers.has_worked => Some(POWERED_DOWN),
            _ if self.is_due => Some(ROLLING),
            _ if self.is_outdated => Some("its machine is from an earlier node template"),
            true => Some("the cloud has announced maintenance"),
            // Or new jobs could keep it up for the rest of the month.
            false => self.spending_stop.filter(|_| !self.is_static),
        };
        if let Some(why) = retirement.filter(|_| machine.is_running()) {
            return order(OrderKind::Replace, why);
        }
        let Some(unhealthy_for) = timers.unhealthy_for(self.now) else {
            // Another driver may have begun to delete it.
            let is_ours = demand.drain_state == DrainState::AutoDrained
                || is_cancelled && !self.may_have_newer();
            let is_back = is_ours && self.agent == Some(&Condition::Ready);
            return if is_back {
                order(OrderKind::Return, "")
            } else {
                Verdict::default()
            };
        };

        match self
            .boot_failure(machine)
            .filter(|_| !timers.has_worked && !demand.is_busy)
        {
            Some(why) if !self.is_replacement_paused => Verdict {
                boot_failure: Some(why.clone()),
                ..order(OrderKind::Replace, &why)
            },
            Some(why) if demand.drain_state == DrainState::AutoDrained && demand.reason != why => {
                order(OrderKind::Drain, &why)
            }
            // While it has jobs, it is for the scheduler to give up on them.
            None if timers.has_worked
                && unhealthy_for > self.policy.hung_seconds
                && !demand.is_busy
                && !self.is_replacement_paused =>
            {
                order(OrderKind::Replace, "its machine stopped answering")
            }
            _ if demand.power == Power::Off && demand.drain_state == DrainState::InService => {
                order(OrderKind::Drain, "its machine is being created")
            }
            _ => Verdict::default(),
        }
    }

    /// For a node that the scheduler waits for, and whose machine is alive.
    fn starting(&self, machine: &Machine) -> Verdict {
        if self.timers.has_worked {
            // The scheduler takes only a machine that booted after it asked.
            let verdict = match self.is_overdue() {
                true => self.give_up("its earlier machine is still there"),
                false => Verdict::default(),
            };
            return Verdict {
                deletes: Some("the machine predates the node's power-down".into()),
                ..verdict
            };
        }
        let Some(why) = self.boot_failure(machine) else {
            return Verdict::default();
        };
        // It may yet join and start the job, so if the job can leave, that comes first.
        Verdict {
            deletes: (!self.may_give_up()).then(|| why.clone()),
            boot_failure: Some(why.clone()),
            ..self.give_up(&why)
        }
    }

    fn boot_failure(&self, machine: &Machine) -> Option<String> {
        (self.timers).boot_failure(self.pool, machine, self.agent, self.now)
    }

    fn is_overdue(&self) -> bool {
        self.timers.starting_for(self.now)
            > self.pool.queue_seconds.unwrap_or(0) + self.pool.boot_seconds
    }

    /// Whether a waiting job can be sent back, with no loss to it or to an operator's drain.
    fn can_requeue(&self) -> bool {
        self.demand.drain_state != DrainState::AdminDrained
            && self.demand.job.as_ref().is_none_or(|job| job.can_requeue)
    }

    fn may_give_up(&self) -> bool {
        let limit = self.pool.queue_seconds.unwrap_or(0) + LAST_CHANCES * self.pool.boot_seconds;
        let is_hopeless = self.timers.starting_for(self.now) > limit;
        self.can_requeue() || is_hopeless && self.demand.drain_state != DrainState::AdminDrained
    }

    fn give_up(&self, why: &str) -> Verdict {
        match self.may_give_up() {
            true => Verdict {
                gives_up: true,
                ..self.set_down(why)
            },
            false => Verdict::default(),
        }
    }

    /// For a node with no machine that a job could be running on.
    fn set_down(&self, why: &str) -> Verdict {
        let demand = self.demand;
        let is_so = demand.drain_state == DrainState::AutoDrained && demand.reason == why;
        match demand.power {
            _ if !self.is_static => order(OrderKind::Release, why),
            Power::Off | Power::Stopping if is_so => Verdict::default(),
            // A job that has just been given it can wait for it.
            Power::Off | Power::Stopping => order(OrderKind::Drain, why),
            Power::On if is_so && demand.is_down => Verdict::default(),
            Power::On => order(OrderKind::Down, why),
            Power::Starting => order(OrderKind::Release, why),
        }
    }
}

fn order(kind: OrderKind, why: &str) -> Verdict {
    Verdict {
        order: Some((kind, why.into())),
        ..Verdict::default()
    }
}

fn deletion(why: &str) -> Verdict {
    Verdict {
        deletes: Some(why.into()),
        ..Verdict::default()
    }
}
