//! The ledger with the real fleet, against a cloud that is a list.

use std::collections::{HashMap, HashSet};

use fleet::{
    Agent, Cause, Choice, Condition, Failure, Fleet, FleetState, Machine, MachineState,
    Observation, Outcome, Policy, Pool, Time, Work,
};
use host::disk::Stored;
use proto::demand::{
    self, Call, Lease, MachineState as Shown, Request, RequestState, Return, Returned,
};

use super::ledger::Ledger;
use super::reconcile::Inputs;
use super::silence::Silence;
use crate::autoscaler::scheduler::shortage;

const POLICY: Policy = Policy {
    hung_seconds: 60,
    shortage_seconds: 60,
};

struct World {
    ledger: Ledger,
    fleet: Fleet,
    pools: Vec<Pool>,
    machines: Vec<Machine>,
    /// By machine's id, what its agent says if not that it is ready. With `None`, nothing.
    faulty: HashMap<String, Option<Condition>>,
    silence: Silence,
    is_out_of_stock: bool,
    script_fails: bool,
    /// How many machines, and by how many calls.
    made: (usize, usize),
    /// The ids of those that were deleted while they ran.
    taken: HashSet<String>,
    now: Time,
}

impl World {
    fn new(statics: usize, burst: usize) -> Self {
        let pool = Pool {
            name: "a".into(),
            nodes: (0..statics + burst)
                .map(|number| format!("n{number}"))
                .collect(),
            choices: vec![Choice::default()],
            boot_seconds: 100,
            statics,
            ..Pool::default()
        };
        let mut world = Self {
            ledger: Ledger::default(),
            fleet: Fleet::new(FleetState::default()),
            pools: vec![pool],
            machines: Vec::new(),
            faulty: HashMap::new(),
            silence: Silence::default(),
            is_out_of_stock: false,
            script_fails: false,
            made: (0, 0),
            taken: HashSet::new(),
            now: 1000,
        };
        world.run(30);
        world
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds / 2 {
            self.now += 2;
            self.decide();
            self.serve_intents();
        }
    }

    fn decide(&mut self) {
        let heard = |other: &Machine| {
            let condition = self
                .faulty
                .get(&other.id)
                .cloned()
                .unwrap_or(Some(Condition::Ready))?;
            let machine = other.id.clone();
            Some((other.node.clone(), Agent { machine, condition }))
        };
        let running = self.machines.iter().filter(|machine| machine.is_running());
        let (agents, now) = (running.filter_map(heard).collect(), self.now);
        let hung = self.silence.hung(
            &self.pools,
            &self.machines,
            &agents,
            POLICY.hung_seconds,
            now,
        );
        let state = &self.fleet.state;
        let obstacles = self
            .pools
            .iter()
            .filter_map(|pool| Some((pool.name.clone(), shortage(state, pool, now)?.into())));
        let demand = self.ledger.reconcile(&Inputs {
            pools: &self.pools,
            machines: &self.machines,
            agents: &agents,
            hung: &hung,
            obstacles: &obstacles.collect(),
            setbacks: &HashMap::new(),
            state,
            now,
        });
        let seen = Observation {
            demand: &demand,
            machines: &self.machines,
            agents: &agents,
            operator_at_work: false,
            spending_stop: None,
        };
        for order in self.fleet.decide(&self.pools, POLICY, seen, now).orders {
            self.ledger.apply_orders(&order, now);
        }
    }

    fn serve_intents(&mut self) {
        for (key, intent) in self.fleet.state.intents.clone() {
            let mut outcome = Outcome {
                done: intent.work.nodes().into_iter().map(String::from).collect(),
                failure: None,
            };
            match intent.work {
                Work::Create(_) if self.is_out_of_stock => {
                    outcome.done.clear();
                    outcome.failure = Some(Failure {
                        cause: Cause::Stockout,
                        reason: "no stock".into(),
                        choices: Vec::new(),
                    });
                }
                Work::Create(launch) => {
                    self.made.1 += 1;
                    launch.nodes.into_iter().for_each(|node| self.make(node));
                }
                Work::Delete(gone) => {
                    let ran = gone.iter().filter(|machine| machine.is_running());
                    self.taken.extend(ran.map(|machine| machine.id.clone()));
                    let gone = HashSet::<_>::from_iter(gone.iter().map(|machine| &machine.id));
                    self.machines.retain(|machine| !gone.contains(&machine.id));
                }
                other => panic!("{other:?}"),
            }
            self.fleet.finish(&key, &outcome, POLICY, self.now);
        }
    }

    fn make(&mut self, node: String) {
        self.made.0 += 1;
        let id = self.made.0.to_string();
        if self.script_fails {
            self.faulty
                .insert(id.clone(), Some(Condition::Failed("exit 1".into())));
        }
        self.machines.push(Machine {
            pool: "a".into(),
            template: self.pools[0].template.clone(),
            state: MachineState::Running,
            id,
            node,
            ..Machine::default()
        });
    }

    fn restart(&mut self) {
        self.ledger = Ledger::decode(self.ledger.encode().unwrap().as_bytes()).unwrap();
        self.fleet = Fleet::new(self.fleet.state.clone());
    }

    fn call(&mut self, call: Call) -> Result<Request, u16> {
        let before = self.ledger.clone();
        let answer = self.ledger.take(&call, &self.pools, self.now);
        assert!(answer.is_ok() || self.ledger == before);
        answer.map_err(|refusal| refusal.status)
    }

    fn scale(&mut self, count: usize, busy: Option<&str>) -> Result<Request, u16> {
        let busy = busy.map(|names| names.split_whitespace().map(String::from).collect());
        self.call(Call::Scale("a".into(), demand::Demand { count, busy }))
    }

    fn lease(&mut self, count: usize, key: Option<&str>) -> Result<Request, u16> {
        let key = key.map(String::from);
        self.call(Call::Lease("a".into(), Lease { count, key }))
    }

    fn give_back(&mut self, name: &str, lease: Option<&str>) -> Request {
        let (name, lease) = (name.into(), lease.map(String::from));
        let machines = vec![Returned { name, lease }];
        self.call(Call::Return(Return {
            machines,
            key: None,
        }))
        .unwrap()
    }

    fn request(&mut self, request: &Request) -> Request {
        self.call(Call::Show(request.id.clone())).unwrap()
    }

    fn nodes(&self) -> String {
        super::view::listed(self.machines.iter().map(|machine| &machine.node).collect())
    }

    fn machine(&mut self, node: &str) -> &mut Machine {
        self.machines
            .iter_mut()
            .find(|machine| machine.node == node)
            .unwrap()
    }

    fn shown(&self) -> Vec<demand::Machine> {
        (self
            .ledger
            .overview(&self.pools, &Default::default(), &HashMap::new(), self.now))
        .machines
    }

    fn states(&self) -> Vec<Shown> {
        self.shown().iter().map(|shown| shown.state).collect()
    }
}

#[test]
fn a_large_demand_is_one_launch_and_a_repeat_is_none() {
    let mut world = World::new(0, 6000);
    let request = world.scale(5000, None).unwrap();
    world.restart();
    world.run(4);
    assert_eq!(world.scale(5000, None).unwrap().id, request.id);
    world.run(2);
    assert_eq!(world.made, (5000, 1));
    assert_eq!(world.request(&request).state, RequestState::Complete);
}

#[test]
fn busy_machines_outlast_a_lower_count() {
    let mut world = World::new(1, 9);
    world.scale(6, None).unwrap();
    world.run(20);
    let request = world.scale(0, Some("N2.example.org n4")).unwrap();
    world.run(20);
    assert_eq!(world.nodes(), "n[0,2,4]");
    assert_eq!(
        world.request(&request).waiting_for.unwrap(),
        "2 of the machines to stop being busy"
    );
    assert_eq!(world.scale(0, Some("n2 n44")), Err(400));
    assert_eq!(world.scale(11, Some("")), Err(400));
    world.scale(0, Some("")).unwrap();
    world.run(20);
    assert_eq!(world.nodes(), "n0");
    assert_eq!(world.request(&request).state, RequestState::Complete);
}

#[test]
fn a_count_waits_out_a_stockout_and_a_lease_does_not() {
    let mut world = World::new(0, 9);
    world.is_out_of_stock = true;
    let requests = [world.scale(2, None).unwrap(), world.lease(3, None).unwrap()];
    world.run(20);
    let [count, lease] = requests.map(|id| world.request(&id));
    assert_eq!(
        (count.state, count.errors["no stock"]),
        (RequestState::Running, 2)
    );
    assert_eq!(
        (lease.state, lease.errors["no stock"]),
        (RequestState::CompleteWithError, 3)
    );
    world.is_out_of_stock = false;
    world.run(80);
    assert_eq!(world.request(&count).state, RequestState::Complete);
    assert_eq!(world.machines.len(), 2);
}

#[test]
fn a_lease_that_breaks_is_asked_back_and_not_replaced() {
    let mut world = World::new(0, 4);
    let lease = world.lease(4, Some("k")).unwrap();
    assert_eq!(world.lease(4, Some("k")).unwrap().id, lease.id);
    assert_eq!(world.lease(2, Some("k")), Err(409));
    world.run(40);
    world.machine("n0").state = MachineState::Stopped;
    let [hung, warned] = ["n1", "n2"].map(|node| world.machine(node).id.clone());
    world.faulty.insert(hung, None);
    world
        .faulty
        .insert(warned, Some(Condition::Failed(demand::NOTICE.into())));
    world.scale(0, Some("")).unwrap();
    world.run(200);
    assert_eq!(
        world.states(),
        [Shown::Lost, Shown::Broken, Shown::Broken, Shown::Ready]
    );
    assert_eq!(world.nodes(), "n[1-3]");

    let returns = ["n0", "n1", "n1"].map(|node| world.give_back(node, None));
    world.run(20);
    assert!(
        returns
            .iter()
            .all(|id| world.request(id).state == RequestState::Complete)
    );
    let next = world.lease(3, None).unwrap();
    world.run(20);
    world.give_back("n1", Some(&lease.id));
    world.run(20);
    assert_eq!(
        (world.request(&next).failed, &*world.nodes()),
        (1, "n[0-3]")
    );
    assert_eq!(world.give_back("stranger", None).failed, 1);
}

#[test]
fn a_failing_script_is_not_paid_for_without_a_pause() {
    let mut world = World::new(0, 100);
    world.script_fails = true;
    let request = world.scale(2, None).unwrap();
    world.run(50);
    assert_eq!((world.made.0, world.machines.len()), (2, 0));
    assert_eq!(
        world.request(&request).errors["configuring the machine failed: exit 1"],
        2
    );
}

#[test]
fn an_outage_of_the_network_asks_no_lease_back() {
    let mut world = World::new(0, 10);
    world.lease(10, None).unwrap();
    world.run(40);
    world.pools[0].template += "+";
    world.run(10);
    world.faulty.extend(
        world
            .machines
            .iter()
            .map(|machine| (machine.id.clone(), None)),
    );
    world.run(200);
    assert_eq!(world.states(), [Shown::Outdated; 10]);
    world.faulty.retain(|id, _| id == "1");
    world.run(100);
    assert_eq!(world.states()[..2], [Shown::Broken, Shown::Outdated]);
    world.faulty.clear();
    world.run(4);
    assert_eq!(world.states(), [Shown::Outdated; 10]);
}

#[test]
fn a_count_that_is_no_longer_met_is_a_new_request() {
    let mut world = World::new(0, 9);
    world.scale(2, None).unwrap();
    world.run(40);
    (world.is_out_of_stock, world.machine("n0").state) = (true, MachineState::Stopped);
    world.run(10);
    let again = world.scale(2, None).unwrap();
    assert_eq!((again.state, again.done), (RequestState::Running, 1));
}

#[test]
fn a_lost_ledger_takes_no_machine() {
    let mut world = World::new(0, 9);
    world.scale(3, None).unwrap();
    world.run(20);
    world.ledger = Ledger::default();
    world.run(100);
    assert_eq!(world.nodes(), "n[0-2]");
    world.scale(0, Some("n1")).unwrap();
    world.scale(0, Some("")).unwrap();
    world.give_back("n0", None);
    world.run(20);
    assert_eq!(world.nodes(), "n2");
}

#[test]
fn whatever_happens_nothing_busy_is_taken_and_nothing_leaks() {
    for seed in 0..20u64 {
        let mut state = seed;
        let mut dice = |sides: usize| {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            (state >> 33) as usize % sides
        };
        let mut world = World::new(2, 12);
        world.pools[0].repairs_itself = seed % 2 == 0;
        // The ids of the machines that the callers use: those called busy, and those on lease.
        let (mut busy, mut leased) = (HashSet::new(), HashSet::new());
        for _ in 0..150 {
            let shown = world.shown();
            let usable = world
                .machines
                .iter()
                .filter(|machine| machine.is_running())
                .filter_map(|machine| {
                    let shown = shown.iter().find(|shown| shown.name == machine.node)?;
                    let is_usable =
                        matches!(shown.state, Shown::Ready | Shown::Outdated | Shown::Broken);
                    is_usable.then(|| {
                        (
                            machine.node.clone(),
                            machine.id.clone(),
                            shown.lease.is_some(),
                        )
                    })
                });
            let usable = Vec::from_iter(usable);
            leased.extend(
                usable
                    .iter()
                    .filter(|entry| entry.2)
                    .map(|entry| entry.1.clone()),
            );
            match (dice(10), usable.get(dice(usable.len().max(1))).cloned()) {
                (0 | 1, _) => {
                    let picked =
                        Vec::from_iter(usable.iter().filter(|entry| !entry.2 && dice(2) == 0));
                    busy = picked.iter().map(|entry| entry.1.clone()).collect();
                    let names = Vec::from_iter(picked.iter().map(|entry| &*entry.0)).join(" ");
                    world.scale(dice(9), Some(&names)).unwrap();
                }
                (2, _) => drop(world.lease(1 + dice(3), None).unwrap()),
                (3, Some((node, id, true))) => {
                    leased.remove(&id);
                    world.give_back(&node, None);
                }
                (4, Some((node, ..))) => world.machine(&node).state = MachineState::Stopped,
                (5, Some((_, id, _))) => drop(world.faulty.insert(id, None)),
                (6, _) => {
                    (world.is_out_of_stock, world.script_fails) = (dice(4) == 0, dice(6) == 0)
                }
                (7, _) => world.restart(),
                (8, _) if dice(5) == 0 => world.pools[0].template += "+",
                _ => {}
            }
            world.run(2 + 2 * dice(10) as u64);
            let lost = world
                .taken
                .iter()
                .find(|id| busy.contains(*id) || leased.contains(*id));
            assert_eq!(lost, None, "seed {seed}");
        }
        (world.is_out_of_stock, world.script_fails) = (false, false);
        world.faulty.retain(|_, condition| condition.is_some());
        world.run(120);
        world.scale(3, Some("")).unwrap();
        for machine in world
            .shown()
            .iter()
            .filter(|machine| machine.lease.is_some())
        {
            world.give_back(&machine.name, None);
        }
        world.run(1000);
        assert_eq!(world.states(), [Shown::Ready; 3], "seed {seed}");
        assert_eq!(world.machines.len(), 3, "seed {seed}");
        assert!(
            !world
                .ledger
                .records
                .iter()
                .any(|record| record.is_running()),
            "seed {seed}"
        );
    }
}
