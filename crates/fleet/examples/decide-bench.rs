//! Prints `NODES MILLISECONDS` for the median pass over a busy cluster.

#![allow(clippy::print_stdout)]

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Instant;

use slurmyard_fleet::{
    Agent, Choice, Condition, Demand, Fleet, FleetState, Job, Machine, MachineState, Observation,
    Policy, Pool, Power,
};

const POOLS: usize = 10;
const PASSES: u64 = 21;
const POLICY: Policy = Policy {
    hung_seconds: 120,
    shortage_seconds: 180,
};

fn main() {
    for nodes in [10_000, 100_000] {
        println!("{nodes} {:.1}", median_milliseconds(nodes));
    }
}

/// Of each hundred nodes, 60 are busy, 10 idle, 1 hung, 1 preempted, 3 stopping, 10 starting for
/// jobs of five, and 15 off. A fifth of each pool is static.
fn median_milliseconds(count: usize) -> f64 {
    let pools: Vec<Pool> = (0..POOLS).map(|place| pool(place, count / POOLS)).collect();
    let (mut demand, mut machines, mut agents) = (HashMap::new(), Vec::new(), HashMap::new());
    let nodes = pools
        .iter()
        .flat_map(|pool| pool.nodes.iter().map(move |node| (pool, node)));
    for (index, (pool, node)) in nodes.enumerate() {
        let (kind, id) = (index % 100, format!("{index:019}"));
        let power = match kind {
            0..72 => Power::On,
            72..75 => Power::Stopping,
            75..85 => Power::Starting,
            _ => Power::Off,
        };
        let job = (power == Power::Starting).then(|| Job {
            id: (index / 5).to_string(),
            can_requeue: true,
        });
        let (is_busy, is_responding) = (kind < 60 || job.is_some(), kind < 70);
        demand.insert(
            node.clone(),
            Demand {
                power,
                is_busy,
                is_responding,
                job,
                ..Demand::default()
            },
        );
        if is_responding {
            agents.insert(
                node.clone(),
                Agent {
                    machine: id.clone(),
                    condition: Condition::Ready,
                },
            );
        }
        if kind < 75 {
            let state = if kind == 71 {
                MachineState::Stopped
            } else {
                MachineState::Running
            };
            machines.push(Machine {
                id,
                state,
                node: node.clone(),
                pool: pool.name.clone(),
                ..Machine::default()
            });
        }
    }
    let observed = Observation {
        demand: &demand,
        machines: &machines,
        agents: &agents,
        operator_at_work: false,
        spending_stop: None,
    };
    let mut fleet = Fleet::new(FleetState::new("salt".into()));
    let mut times = Vec::new();
    for pass in 0..PASSES {
        // So that each pass has all of its launches and deletes to decide.
        fleet.state.intents.clear();
        let start = Instant::now();
        black_box(fleet.decide(&pools, POLICY, observed, 1000 + 5 * pass));
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

fn pool(place: usize, size: usize) -> Pool {
    let choice = |zone: &str| Choice {
        zone: zone.into(),
        machine_type: "n2-standard-8".into(),
        spot: false,
    };
    Pool {
        name: format!("set{place}"),
        nodes: (0..size)
            .map(|index| format!("cluster-set{place}-{index}"))
            .collect(),
        statics: size / 5,
        choices: ["a", "b", "c"].map(choice).into(),
        boot_seconds: 300,
        ..Pool::default()
    }
}
