//! Slurm's nodes and jobs in the fleet's terms, and the fleet's orders in Slurm's.

use std::collections::{BTreeMap, HashMap, HashSet};

use fleet::rollout::REIMAGE;
use fleet::{Demand, DrainState, GROUP_REPAIR, Job, Order, OrderKind, Power};
use proto::AUTO_DRAIN_PREFIX;
use proto::REPLACE_PREFIX;
use proto::health::UNHEALTHY;
use slurm::client::{Client, Node};

use local::service::one_line;

/// Why Slurm itself sets a node down.
const SLURMS_REASONS: [&str; 3] = [
    "Not responding",
    "Node unexpectedly rebooted",
    "ResumeTimeout reached",
];
/// Why Slurm itself drains one. A cloud's is then replaced, or its machine would be paid for until somebody looked.
const SLURMS_DRAINS: [&str; 5] = [
    "Prolog error",
    "Epilog error",
    "Kill task failed",
    "batch job complete failure",
    "Duplicate jobid",
];
/// Starts the reason of a drain that `up` will lift. Such a node is healed like any other.
const OF_UP: &str = "slurmyard: ";
/// The old machine of a node that is reimaged is gone. Not worded as ours, so that a drain which outlasts the reboot is left alone.
const REIMAGING: &str = "reimage : its machine was replaced";

pub fn of(nodes: Vec<Node>, jobs: &[slurm::client::Job]) -> HashMap<String, Demand> {
    let mut all: HashMap<String, Demand> = nodes
        .into_iter()
        .map(|node| (node.name.clone(), of_node(&node)))
        .collect();
    // No component of a heterogeneous job has started while another waits for a node.
    let configuring = jobs.iter().filter(|job| job.is_configuring());
    let configuring = HashSet::<_>::from_iter(configuring.map(|job| job.id.whole()));
    let unrequeueable = jobs.iter().filter(|job| !job.can_requeue);
    let unrequeueable = HashSet::<_>::from_iter(unrequeueable.map(|job| job.id.whole()));
    for job in jobs {
        let id = job.id.whole();
        let can_requeue = !unrequeueable.contains(&id);
        for node in &job.nodes {
            let Some(demand) = all.get_mut(node).filter(|demand| !demand.is_down) else {
                continue;
            };
            demand.is_busy = true;
            // Of several, the one with most to lose.
            if configuring.contains(&id)
                && demand
                    .job
                    .as_ref()
                    .is_none_or(|other| other.can_requeue && !can_requeue)
            {
                demand.job = Some(Job {
                    id: id.to_string(),
                    can_requeue,
                });
            }
        }
    }
    all
}

fn of_node(node: &Node) -> Demand {
    let (state, reason) = (&node.state, node.reason.as_deref().unwrap_or_default());
    // Slurm adds this to whatever reason a silent node had.
    let reason = reason.trim_end_matches(" : Not responding");
    let powers = [
        ("powering_up", Power::Starting),
        ("powering_down", Power::Stopping),
        ("powered_down", Power::Off),
    ];
    let power = powers.into_iter().find(|(flag, _)| state.has_flag(flag));
    // Slurm acts on our release only at its next round.
    let is_released = state.is_down() && state.has_flag("power_down");
    let power = power
        .map(|(_, power)| power)
        .or(is_released.then_some(Power::Stopping));
    let is_slurms = !state.is_drained()
        && SLURMS_REASONS
            .iter()
            .any(|prefix| reason.starts_with(prefix));
    let (drain_state, reason) = match (
        reason.strip_prefix(AUTO_DRAIN_PREFIX),
        reason.strip_prefix(REPLACE_PREFIX),
    ) {
        // As `nextstate=DOWN` asks.
        _ if state.is_down() && reason.ends_with(" : reboot complete") => {
            (DrainState::AdminDrained, reason)
        }
        _ if state.is_down() && reason.starts_with(REIMAGING) => (DrainState::AutoDrained, REIMAGE),
        _ if state.is_down() && is_reimage_issued(reason) => (DrainState::ToReplace, REIMAGE),
        (None, None) if state.is_down() && reason.ends_with("reboot timed out") => {
            (DrainState::AutoDrained, reason)
        }
        (None, None) if state.has_flag("reboot_issued") => (DrainState::AdminDrained, reason),
        _ if state.has_flag("reboot_requested") || state.has_flag("fail") => {
            (DrainState::AdminDrained, reason)
        }
        _ if !state.is_down() && !state.is_drained() => (DrainState::InService, ""),
        (Some(why), _) => (DrainState::AutoDrained, why),
        (_, Some(why)) => (DrainState::ToReplace, why),
        // An operator must give a reason, but Slurm forgets ours when a node that was off registers.
        _ if reason.is_empty() => (DrainState::AutoDrained, reason),
        _ if reason == GROUP_REPAIR || is_slurms => (DrainState::AutoDrained, reason),
        _ if state.has_flag("cloud")
            && SLURMS_DRAINS
                .iter()
                .any(|prefix| reason.starts_with(prefix)) =>
        {
            (DrainState::ToReplace, reason)
        }
        // Its agent would lift this, but has gone with its machine.
        _ if reason.starts_with(UNHEALTHY) && !state.is_responding() => {
            (DrainState::AutoDrained, reason)
        }
        _ if reason.starts_with(OF_UP) && !state.is_down() => (DrainState::InService, ""),
        _ if reason.starts_with(OF_UP) => (DrainState::AutoDrained, reason),
        _ => (DrainState::AdminDrained, reason),
    };
    Demand {
        power: power.unwrap_or(Power::On),
        is_down: state.is_down(),
        is_busy: state.is_busy(),
        is_responding: state.is_responding() && !state.is_invalid(),
        reason: reason.into(),
        job: None,
        drain_state,
    }
}

/// Slurm adds what befalls a node to the reason that `scontrol reboot` gave it.
fn is_reimage_issued(reason: &str) -> bool {
    let mut parts = reason.split(" : ");
    parts.next() == Some(REIMAGE) && parts.any(|part| part == "reboot issued")
}

/// Slurm has just asked for these, so a poll of it would only cost time.
pub fn note_resumed(all: &mut HashMap<String, Demand>, resumed: Vec<(String, Option<String>)>) {
    for (node, job) in resumed {
        if let Some(demand) = all.get_mut(&node).filter(|demand| {
            demand.power == Power::Off && demand.drain_state == DrainState::InService
        }) {
            (demand.power, demand.is_busy) = (Power::Starting, job.is_some());
            demand.job = job.map(|id| Job {
                id,
                can_requeue: false,
            });
        }
    }
}

/// Drops those that Slurm already has, but for the way that it words a reason.
pub fn would_change(order: &Order, demand: &Demand) -> bool {
    let is_worded_so = demand.reason == one_line(&order.reason);
    !match order.kind {
        OrderKind::Drain => is_worded_so && demand.drain_state == DrainState::AutoDrained,
        OrderKind::Down => {
            is_worded_so && demand.drain_state == DrainState::AutoDrained && demand.is_down
        }
        OrderKind::Replace | OrderKind::Release | OrderKind::Await | OrderKind::Return => false,
    }
}

/// Returns what failed. One failure stops no other order.
pub fn apply(slurm: Client<'_>, orders: &[Order], off: &HashSet<String>) -> Vec<String> {
    let mut grouped = BTreeMap::<_, Vec<String>>::new();
    for Order { node, kind, reason } in orders {
        grouped
            .entry((*kind, reason))
            .or_default()
            .push(node.clone());
    }
    let apply = |((kind, why), nodes): ((OrderKind, &String), Vec<String>)| {
        let reason = match kind {
            OrderKind::Replace => format!("{REPLACE_PREFIX}{}", one_line(why)),
            OrderKind::Down if why == REIMAGE => REIMAGING.into(),
            _ if why == GROUP_REPAIR => why.clone(),
            _ => format!("{AUTO_DRAIN_PREFIX}{}", one_line(why)),
        };
        match kind {
            OrderKind::Drain | OrderKind::Replace => slurm.drain(&nodes, &reason),
            OrderKind::Down => slurm.set_down(&nodes, &reason),
            OrderKind::Release => slurm
                .set_down(&nodes, &reason)
                .and_then(|()| slurm.power_down(&nodes, &reason)),
            OrderKind::Await => slurm.power_up(&nodes),
            OrderKind::Return => {
                let (off, on): (Vec<_>, Vec<_>) =
                    nodes.into_iter().partition(|node| off.contains(node));
                slurm.set_idle(&off).and(slurm.resume(&on))
            }
        }
    };
    grouped
        .into_iter()
        .filter_map(|group| Some(apply(group).err()?.to_string()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heterogeneous_job_waits_on_all_its_nodes_as_one_job() {
        let components = [("7+0", "CONFIGURING", "n0"), ("7+1", "RUNNING", "n1")];
        let jobs = components.map(|(id, state, node)| slurm::client::Job {
            id: id.into(),
            state: state.into(),
            nodes: vec![node.into()],
            can_requeue: node == "n0",
            ..Default::default()
        });
        let nodes = components.map(|(.., name)| Node {
            name: name.into(),
            state: "allocated".parse().unwrap(),
            reason: None,
            cpus: 1,
            allocated_cpus: 1,
            memory_mib: 1,
        });
        let demand = of(nodes.into(), &jobs);
        let whole = Some(Job {
            id: "7".into(),
            can_requeue: false,
        });
        assert_eq!([&demand["n0"].job, &demand["n1"].job], [&whole; 2]);
    }

    #[test]
    fn only_what_we_or_slurm_took_out_is_ours_to_mend() {
        for (state, reason, drain_state) in [
            ("idle+drain", "bad fan", DrainState::AdminDrained),
            (
                "mixed+drain+reboot_requested",
                "reimage",
                DrainState::AdminDrained,
            ),
            (
                "down+reboot_issued",
                "reimage : reboot issued",
                DrainState::ToReplace,
            ),
            (
                "down+reboot_issued",
                "reimage : Not responding : reboot issued",
                DrainState::ToReplace,
            ),
            ("down+reboot_issued", REIMAGING, DrainState::AutoDrained),
            ("idle+drain", REIMAGING, DrainState::AdminDrained),
            (
                "down",
                &format!("{REIMAGING} : reboot complete"),
                DrainState::AdminDrained,
            ),
            (
                "down+reboot_issued",
                "kernel : reboot issued",
                DrainState::AdminDrained,
            ),
            (
                "down",
                "kernel : reboot issued : reboot timed out",
                DrainState::AutoDrained,
            ),
            (
                "down+not_responding",
                "Not responding",
                DrainState::AutoDrained,
            ),
            (
                "down+drain+not_responding",
                "Not responding",
                DrainState::AdminDrained,
            ),
            ("down", GROUP_REPAIR, DrainState::AutoDrained),
            ("idle+cloud+drain", "", DrainState::AutoDrained),
            ("idle+drain", "", DrainState::AutoDrained),
            ("idle+cloud+drain", "Epilog error", DrainState::ToReplace),
            (
                "idle+drain",
                "slurmyard replaces it: preempted",
                DrainState::ToReplace,
            ),
            (
                "idle+drain",
                "slurmyard health: the share /home is missing",
                DrainState::AdminDrained,
            ),
            (
                "down+drain+not_responding",
                "slurmyard health: the link ib0 is down : Not responding",
                DrainState::AutoDrained,
            ),
            (
                "idle+cloud+powered_down",
                "slurmyard fleet: lifted since",
                DrainState::InService,
            ),
        ] {
            let node = Node {
                name: "n".into(),
                state: state.parse().unwrap(),
                reason: Some(reason.into()),
                cpus: 1,
                allocated_cpus: 0,
                memory_mib: 1,
            };
            assert_eq!(of_node(&node).drain_state, drain_state, "{state} {reason}");
        }
    }
}
