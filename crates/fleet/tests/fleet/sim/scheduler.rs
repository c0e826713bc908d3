//! Slurm with power saving, one job to a node. It has no `ResumeTimeout`, so only the fleet can
//! rescue a job whose machine never comes.

use slurmyard_fleet::{self as fleet, Demand, DrainState, Order, OrderKind, Power, Time};

use slurmyard_fleet::rollout::ROLLING;

use super::world::{Fact, World};

const NOT_RESPONDING_SECONDS: u64 = 20;
const DOWN_SECONDS: u64 = 45;
const IDLE_SECONDS: u64 = 20;
const STOPPING_SECONDS: u64 = 10;

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub name: String,
    pub pool: usize,
    pub is_static: bool,
    pub power: Power,
    pub power_since: Time,
    pub drain_state: DrainState,
    pub held_since: Time,
    pub is_down: bool,
    /// It was set down only for its silence.
    pub may_return: bool,
    pub reason: String,
    pub job: Option<usize>,
    pub runs_job: bool,
    pub idle_since: Time,
    pub answered_at: Time,
    /// The one that it last registered from.
    pub boot: u64,
    /// An update took it out, and it has not served since.
    pub is_updating: bool,
}

#[derive(Debug)]
pub struct Job {
    /// With none, it runs in any.
    pub pool: Option<usize>,
    pub size: usize,
    pub seconds: u64,
    pub can_requeue: bool,
    pub state: JobState,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JobState {
    Queued {
        until: Time,
    },
    WaitsForNodes,
    Running {
        until: Time,
    },
    /// Finished, cancelled or lost.
    Over,
}

impl Node {
    pub fn is_responding(&self, now: Time) -> bool {
        self.power == Power::On && now <= self.answered_at + NOT_RESPONDING_SECONDS
    }

    fn set_power(&mut self, power: Power, now: Time) {
        (
            self.power,
            self.power_since,
            self.idle_since,
            self.answered_at,
        ) = (power, now, now, now);
    }

    /// If an update has only drained it, it is out to be healed from now on, which no limit counts.
    pub fn note_own_failure(&mut self) {
        self.is_updating &= !(self.drain_state == DrainState::ToReplace && self.reason == ROLLING);
    }

    pub fn resume(&mut self) {
        (self.drain_state, self.is_down, self.may_return) = (DrainState::InService, false, false);
        self.reason.clear();
        self.is_updating = false;
    }
}

impl World {
    pub fn demand(&self, node: &Node) -> Demand {
        Demand {
            power: node.power,
            drain_state: node.drain_state,
            is_down: node.is_down,
            reason: node.reason.clone(),
            is_busy: node.job.is_some(),
            is_responding: node.is_responding(self.now),
            job: node.job.filter(|_| !node.runs_job).map(|job| fleet::Job {
                id: job.to_string(),
                can_requeue: self.jobs[job].can_requeue,
            }),
        }
    }

    /// Like `scontrol`, it does as it is told, however the node has changed since it was polled.
    pub fn apply_orders(&mut self, order: Order, polled: Node, since: Time) {
        let Some(place) = self.place_of(&order.node) else {
            return;
        };
        self.say(|_| format!("slurm: obeys {order:?}, of {since}"));
        let (node, kind, reason) = (self.nodes[place].clone(), order.kind, order.reason.clone());
        let vm = self.vm_under(&node).cloned();
        self.facts.push(Fact::Ordered {
            order,
            polled,
            since,
            node,
            vm,
            is_over_budget: since < self.weather.budget_stop_until,
        });
        if reason == ROLLING && self.nodes[place].drain_state == DrainState::InService {
            self.nodes[place].is_updating = true;
            let out = self
                .nodes
                .iter()
                .filter(|node| node.is_updating && node.drain_state != DrainState::AdminDrained);
            let (nodes, limit) = (
                out.map(|node| node.name.clone()).collect(),
                self.rollouts.limit,
            );
            self.facts.push(Fact::TakenOut { nodes, limit });
        }
        let node = &mut self.nodes[place];
        if kind == OrderKind::Await {
            node.reason = reason;
            if node.power == Power::Starting {
                node.power_since = self.now;
            }
            return;
        }
        if kind == OrderKind::Replace && reason != ROLLING {
            node.note_own_failure();
        }
        (node.drain_state, node.reason, node.may_return) = (DrainState::AutoDrained, reason, false);
        match kind {
            OrderKind::Drain | OrderKind::Await => {}
            OrderKind::Replace => node.drain_state = DrainState::ToReplace,
            OrderKind::Return => node.resume(),
            OrderKind::Down | OrderKind::Release => {
                node.is_down = true;
                if kind == OrderKind::Release {
                    node.set_power(Power::Stopping, self.now);
                }
                self.requeue(place);
            }
        }
    }

    pub fn requeue(&mut self, place: usize) {
        if let Some(job) = self.nodes[place].job {
            let state = match self.jobs[job].can_requeue {
                true => JobState::Queued {
                    until: self.now + self.dice.range(0, 20),
                },
                false => JobState::Over,
            };
            self.take_off_nodes(job, state);
        }
    }

    pub fn take_off_nodes(&mut self, job: usize, state: JobState) {
        self.say(|_| format!("slurm: job {job} is {state:?}"));
        self.jobs[job].state = state;
        for node in self.nodes.iter_mut().filter(|node| node.job == Some(job)) {
            (node.job, node.runs_job, node.idle_since) = (None, false, self.now);
        }
    }

    pub fn run_scheduler(&mut self) {
        for place in 0..self.vms.len() {
            self.hear(place);
        }
        for place in 0..self.nodes.len() {
            self.run_node(place);
        }
        for job in 0..self.jobs.len() {
            self.run_job(job);
        }
    }

    /// A slurmd registers once a boot, and after that only answers pings.
    fn hear(&mut self, vm: usize) {
        let now = self.now;
        let Some(place) = self.vms[vm].node else {
            return;
        };
        if !self.vms[vm].has_slurmd(now) || !self.can_reach(self.nodes[place].pool) {
            return;
        }
        let (vm, node) = (&mut self.vms[vm], &mut self.nodes[place]);
        if vm.registered_at.is_none() {
            vm.registered_at = Some(now);
            let is_too_early = node.power == Power::Starting && vm.runs_at < node.power_since;
            if is_too_early || node.power == Power::Stopping {
                vm.is_blemished = true;
                return self.say(|world| format!("slurm: ignores {}", world.nodes[place].name));
            }
            let was_on = node.power == Power::On;
            node.boot = vm.boot;
            node.set_power(Power::On, now);
            self.say(|world| format!("slurm: {} registers", world.nodes[place].name));
            if was_on {
                self.set_down(place, "Node unexpectedly rebooted");
                self.nodes[place].may_return = false;
            }
        } else if node.power == Power::On && node.boot == vm.boot {
            node.answered_at = now;
            if node.may_return && node.drain_state == DrainState::AutoDrained {
                node.resume();
            }
        }
    }

    fn set_down(&mut self, place: usize, reason: &str) {
        self.say(|world| format!("slurm: sets {} down: {reason}", world.nodes[place].name));
        let node = &mut self.nodes[place];
        node.is_down = true;
        if node.drain_state == DrainState::InService {
            (node.drain_state, node.reason, node.may_return) =
                (DrainState::AutoDrained, reason.into(), true);
        }
        self.requeue(place);
    }

    fn run_node(&mut self, place: usize) {
        let (now, node) = (self.now, &mut self.nodes[place]);
        let is_spare =
            !node.is_static && node.job.is_none() && node.drain_state == DrainState::InService;
        match node.power {
            Power::On if !node.is_down && now > node.answered_at + DOWN_SECONDS => {
                self.set_down(place, "Not responding")
            }
            Power::On if is_spare && now > node.idle_since + IDLE_SECONDS => {
                node.set_power(Power::Stopping, now);
                self.say(|world| format!("slurm: stops {}", world.nodes[place].name));
            }
            Power::Stopping if now > node.power_since + STOPPING_SECONDS => {
                node.set_power(Power::Off, now)
            }
            _ => {}
        }
    }

    fn run_job(&mut self, job: usize) {
        let now = self.now;
        let mut nodes = self.nodes.iter().filter(|node| node.job == Some(job));
        match self.jobs[job].state {
            JobState::Queued { until } if now >= until => self.allocate(job),
            JobState::WaitsForNodes if nodes.all(|node| node.power == Power::On) => {
                self.jobs[job].state = JobState::Running {
                    until: now + self.jobs[job].seconds,
                };
                self.nodes
                    .iter_mut()
                    .filter(|node| node.job == Some(job))
                    .for_each(|node| node.runs_job = true);
                let nodes = self.nodes.iter().filter(|node| node.job == Some(job));
                let began = nodes
                    .filter_map(|node| Some(Fact::JobBegan(self.vm_under(node)?.machine.clone())));
                self.facts.extend(began.collect::<Vec<_>>());
                self.say(|_| format!("slurm: job {job} runs"));
            }
            JobState::Running { until }
                if now >= until && nodes.all(|node| node.answered_at == now) =>
            {
                self.take_off_nodes(job, JobState::Over);
            }
            _ => {}
        }
    }

    fn allocate(&mut self, job: usize) {
        let (now, Job { pool, size, .. }) = (self.now, &self.jobs[job]);
        let is_free = |node: &Node| {
            let is_usable =
                matches!(node.power, Power::Off | Power::Starting) || node.is_responding(now);
            is_usable
                && node.job.is_none()
                && (self.rollouts.admits_users || !self.rollouts.reserved.contains(&node.name))
                && node.drain_state == DrainState::InService
                && pool.is_none_or(|wanted| wanted == node.pool)
        };
        let mut free: Vec<usize> = (0..self.nodes.len())
            .filter(|&place| is_free(&self.nodes[place]))
            .collect();
        if free.len() < *size {
            return;
        }
        free.sort_by_key(|&place| self.nodes[place].power != Power::On);
        free.truncate(*size);
        for place in free {
            let node = &mut self.nodes[place];
            node.job = Some(job);
            if node.power == Power::Off {
                node.set_power(Power::Starting, now);
            }
            self.say(|world| {
                format!(
                    "slurm: gives {} ({:?}) to job {job}, {:?}",
                    world.nodes[place].name, world.nodes[place].power, world.jobs[job]
                )
            });
        }
        self.jobs[job].state = JobState::WaitsForNodes;
    }
}
