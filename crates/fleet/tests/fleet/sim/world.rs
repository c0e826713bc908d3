//! The true state of the simulated cluster, which may differ from what the fleet observes.

use std::collections::{BTreeMap, VecDeque};

use slurmyard_fleet::{Choice, Machine, MachineState, Order, Policy, Pool, Time};

use super::cloud::{Operation, Vm};
use super::dice::Dice;
use super::faults::Weather;
use super::rollouts::Rollouts;
use super::scheduler::{Job, Node};

pub const BOOT_SECONDS: u64 = 60;
pub const POLICY: Policy = Policy {
    hung_seconds: 30,
    shortage_seconds: 30,
};

pub struct World {
    pub now: Time,
    pub dice: Dice,
    pub weather: Weather,
    pub rollouts: Rollouts,
    pub pools: Vec<Pool>,
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
    pub vms: Vec<Vm>,
    pub serial: u64,
    /// By key, those under way.
    pub operations: BTreeMap<String, Operation>,
    pub ended: BTreeMap<String, slurmyard_fleet::Outcome>,
    /// What a true list would have shown, from each time on.
    pub lists: VecDeque<(Time, Vec<Machine>)>,
    pub facts: Vec<Fact>,
    pub log: Option<Vec<String>>,
}

/// What the daemon did to the world, with how things stood just before.
pub enum Fact {
    Asked {
        node: String,
        choice: Choice,
        since: Time,
    },
    Refused {
        node: String,
        choice: Choice,
        is_shortage: bool,
    },
    Made {
        node: String,
        others: Vec<Vm>,
    },
    Deleted {
        vm: Vm,
        node: Option<Node>,
        since: Time,
    },
    /// `polled` is the node as the daemon saw it at `since`, and `vm` the one that it registered from.
    Ordered {
        order: Order,
        polled: Node,
        since: Time,
        node: Node,
        vm: Option<Vm>,
        is_over_budget: bool,
    },
    StateLost,
    /// A machine's first boot. `is_chosen` if an operator has asked for its template with no canary.
    MadeFromTemplate {
        machine: Machine,
        is_reserved: bool,
        is_flawed: bool,
        is_chosen: bool,
    },
    /// A canary of this template passed its check.
    Proved(String),
    JobBegan(Machine),
    /// This node is to have another template, of which earlier refusals say nothing.
    UpdateBegan(String),
    /// An update took a node out, and these are now out for one.
    TakenOut {
        nodes: Vec<String>,
        limit: usize,
    },
}

impl World {
    pub fn new(seed: u64, logs: bool) -> Self {
        let mut dice = Dice(seed);
        let pools: Vec<Pool> = (0..dice.range(1, 3))
            .map(|place| pool(place, &mut dice))
            .collect();
        let mut nodes = Vec::new();
        for (place, pool) in pools.iter().enumerate() {
            nodes.extend(pool.nodes.iter().enumerate().map(|(index, name)| Node {
                name: name.clone(),
                pool: place,
                is_static: index < pool.statics,
                ..Node::default()
            }));
        }
        let mut world = Self {
            now: 10_000,
            weather: Weather::new(&mut dice),
            rollouts: match seed % 3 {
                2 => Rollouts::new(&mut dice),
                _ => Rollouts::default(),
            },
            dice,
            pools,
            nodes,
            jobs: Vec::new(),
            vms: Vec::new(),
            serial: 0,
            operations: BTreeMap::new(),
            ended: BTreeMap::new(),
            lists: VecDeque::from([(0, Vec::new())]),
            facts: Vec::new(),
            log: logs.then(Vec::new),
        };
        world.say(|world| format!("{:?}", world.pools));
        world
    }

    pub fn say(&mut self, line: impl FnOnce(&Self) -> String) {
        if let Some(mut log) = self.log.take() {
            log.push(line(self));
            self.log = Some(log);
        }
    }

    pub fn place_of(&self, node: &str) -> Option<usize> {
        self.nodes.iter().position(|other| other.name == node)
    }

    /// The machine that the node registered from, unless it has since stopped or rebooted.
    pub fn vm_under(&self, node: &Node) -> Option<&Vm> {
        self.vms
            .iter()
            .find(|vm| vm.boot == node.boot && vm.machine.state == MachineState::Running)
    }

    pub fn can_reach(&self, pool: usize) -> bool {
        !self.pools[pool].is_remote || self.now >= self.weather.link_down_until
    }
}

fn pool(place: u64, dice: &mut Dice) -> Pool {
    let (statics, burst) = (dice.index(4), dice.index(5));
    let mut pool = Pool {
        template: "0".into(),
        boot_seconds: BOOT_SECONDS,
        ..Pool::default()
    };
    let (kind, statics, burst) = match dice.range(0, 16) {
        0..=5 => ("bulk", statics, burst),
        6..=8 => ("mig", statics + 1, 0),
        9..=11 => ("flex", 0, burst + 1),
        12..=15 => ("remote", statics, burst),
        _ => ("large", 10 + statics, burst),
    };
    pool.name = format!("{kind}{place}");
    pool.nodes = (0..(statics + burst).max(1))
        .map(|index| format!("{}-{index}", pool.name))
        .collect();
    pool.statics = statics;
    pool.repairs_itself = kind == "mig";
    pool.is_remote = kind == "remote";
    pool.queue_seconds = (kind == "flex").then_some(150);
    pool.launches_per_job = kind == "flex";
    let purchases: &[bool] = [&[false][..], &[true], &[true, false]][dice.index(3)];
    let zones = &["a", "b"][..1 + dice.index(2)];
    for &spot in purchases {
        pool.choices.extend(zones.iter().map(|&zone| Choice {
            zone: zone.into(),
            machine_type: "n2".into(),
            spot,
        }));
    }
    pool
}
