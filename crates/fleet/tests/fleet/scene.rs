//! One pool of nodes `n0`, `n1`, ..., which a test arranges by hand.

use std::collections::HashMap;

use slurmyard_fleet::{
    Agent, Cause, Choice, Condition, Decisions, Demand, DrainState, Failure, Fleet, FleetState,
    Job, Launch, Machine, MachineState, Observation, OrderKind, Outcome, Policy, Pool, Power, Time,
    Work,
};

pub const BOOT: u64 = 300;
pub const POLICY: Policy = Policy {
    hung_seconds: 120,
    shortage_seconds: 180,
};

pub struct Scene {
    pub fleet: Fleet,
    pub pool: Pool,
    pub demand: HashMap<String, Demand>,
    pub machines: Vec<Machine>,
    pub agents: HashMap<String, Agent>,
    pub spending_stop: Option<&'static str>,
    pub now: Time,
    /// The last pass's.
    pub decisions: Decisions,
}

pub fn choice(zone: &str, machine_type: &str, spot: bool) -> Choice {
    Choice {
        zone: zone.into(),
        machine_type: machine_type.into(),
        spot,
    }
}

impl Scene {
    /// All off.
    pub fn new(statics: usize, burst: usize) -> Self {
        let nodes: Vec<String> = (0..statics + burst)
            .map(|index| format!("n{index}"))
            .collect();
        Self {
            fleet: Fleet::new(FleetState::new("salt".into())),
            demand: nodes
                .iter()
                .map(|node| (node.clone(), Demand::default()))
                .collect(),
            pool: Pool {
                name: "cpu".into(),
                choices: vec![choice("a", "n2", false)],
                boot_seconds: BOOT,
                nodes,
                statics,
                ..Pool::default()
            },
            machines: Vec::new(),
            agents: HashMap::new(),
            spending_stop: None,
            now: 1000,
            decisions: Decisions::default(),
        }
    }

    /// All have been working for a while.
    pub fn working(statics: usize, burst: usize) -> Self {
        let mut scene = Self::new(statics, burst);
        for node in scene.pool.nodes.clone() {
            scene.boot(&node, &format!("{node}-first"));
            scene.join(&node);
        }
        scene.wait(60);
        scene
    }

    pub fn node(&mut self, node: &str) -> &mut Demand {
        self.demand.entry(node.into()).or_default()
    }

    pub fn boot(&mut self, node: &str, id: &str) -> &mut Machine {
        self.machines.push_mut(Machine {
            id: id.into(),
            node: node.into(),
            pool: self.pool.name.clone(),
            state: MachineState::Running,
            ..Machine::default()
        })
    }

    /// Its latest machine's agent reports.
    pub fn report(&mut self, node: &str, condition: Condition) {
        let machines = self.machines.iter().filter(|machine| machine.node == node);
        self.agents.extend(machines.map(|machine| {
            (
                node.into(),
                Agent {
                    machine: machine.id.clone(),
                    condition: condition.clone(),
                },
            )
        }));
    }

    pub fn join(&mut self, node: &str) {
        self.report(node, Condition::Ready);
        let demand = self.node(node);
        (demand.power, demand.is_responding) = (Power::On, true);
    }

    pub fn hang(&mut self, node: &str) {
        self.agents.remove(node);
        self.node(node).is_responding = false;
    }

    pub fn submit(&mut self, id: &str, nodes: &[&str], can_requeue: bool) {
        for node in nodes {
            let demand = self.node(node);
            (demand.power, demand.is_busy) = (Power::Starting, true);
            demand.job = Some(Job {
                id: id.into(),
                can_requeue,
            });
        }
    }

    /// One pass, a second later. Returns its orders, which nothing has obeyed yet.
    pub fn pass(&mut self) -> Vec<(&str, OrderKind)> {
        self.now += 1;
        let observed = Observation {
            demand: &self.demand,
            machines: &self.machines,
            agents: &self.agents,
            operator_at_work: false,
            spending_stop: self.spending_stop,
        };
        self.decisions =
            self.fleet
                .decide(std::slice::from_ref(&self.pool), POLICY, observed, self.now);
        self.decisions
            .orders
            .iter()
            .map(|order| (&*order.node, order.kind))
            .collect()
    }

    /// Passes, whose orders are obeyed.
    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.pass();
            for order in self.decisions.orders.clone() {
                let demand = self.node(&order.node);
                demand.reason = order.reason;
                match order.kind {
                    OrderKind::Await => {}
                    OrderKind::Drain => demand.drain_state = DrainState::AutoDrained,
                    OrderKind::Replace => demand.drain_state = DrainState::ToReplace,
                    OrderKind::Return => {
                        (demand.drain_state, demand.is_down) = (DrainState::InService, false)
                    }
                    OrderKind::Down | OrderKind::Release => {
                        demand.drain_state = DrainState::AutoDrained;
                        (demand.is_down, demand.is_busy, demand.job) = (true, false, None)
                    }
                }
                if order.kind == OrderKind::Release {
                    (demand.power, demand.is_responding) = (Power::Off, false);
                }
            }
        }
    }

    pub fn launches(&self) -> Vec<&Launch> {
        let intents = self.fleet.state.intents.values();
        intents
            .filter_map(|intent| match &intent.work {
                Work::Create(launch) => Some(launch),
                Work::Delete(_) | Work::Rebuild(_) => None,
            })
            .collect()
    }

    pub fn creating(&self) -> Vec<&str> {
        self.launches()
            .into_iter()
            .flat_map(|launch| &launch.nodes)
            .map(String::as_str)
            .collect()
    }

    /// By id.
    pub fn deleting(&self) -> Vec<&str> {
        let machines = self
            .fleet
            .state
            .intents
            .values()
            .flat_map(|intent| match &intent.work {
                Work::Delete(machines) => &machines[..],
                Work::Create(_) | Work::Rebuild(_) => &[],
            });
        machines.map(|machine| &*machine.id).collect()
    }

    /// Ends every intent as `outcome` says, given its nodes. Deleted machines leave the list.
    pub fn end(&mut self, outcome: impl Fn(Vec<String>) -> Outcome) {
        for (key, intent) in self.fleet.state.intents.clone() {
            let outcome = outcome(intent.work.nodes().into_iter().map(String::from).collect());
            if let Work::Delete(machines) = &intent.work {
                self.machines.retain(|machine| {
                    !(machines.contains(machine) && outcome.done.contains(&machine.node))
                });
            }
            self.fleet.finish(&key, &outcome, POLICY, self.now);
        }
    }

    /// As when the daemon is killed.
    pub fn restart(&mut self) {
        self.fleet = Fleet::new(self.fleet.state.clone());
    }
}

pub fn done(nodes: Vec<String>) -> Outcome {
    Outcome {
        done: nodes,
        failure: None,
    }
}

pub fn failed(cause: Cause, reason: &str, choices: &[Choice]) -> Outcome {
    Outcome {
        done: Vec::new(),
        failure: Some(Failure {
            cause,
            reason: reason.into(),
            choices: choices.to_vec(),
        }),
    }
}
