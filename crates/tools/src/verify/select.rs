//! Which nodes a request means, and which of them can take a job.

use std::collections::{BTreeMap, HashMap, HashSet};

use proto::health::UNHEALTHY;
use slurm::client::benchmarks::{Capacity, PartitionTerms};
use slurm::client::{Node, Reservation};

use super::Request;
use host::BadRequest;
use slurm::hostlist::short_list;

/// What Slurm says of the cluster.
pub struct ClusterState {
    pub capacities: Vec<Capacity>,
    pub states: Vec<Node>,
    pub partitions: Vec<PartitionTerms>,
    pub reservations: Vec<Reservation>,
}

#[derive(Debug)]
pub struct Selection {
    pub partition: PartitionTerms,
    pub nodes: Vec<Capacity>,
    /// The nodes that should work and can't be tested, each with its problem.
    pub broken: Vec<(String, String)>,
    pub notes: Vec<String>,
}

pub fn select(request: &Request, cluster: &ClusterState) -> Result<Selection, BadRequest> {
    let reservation = request.reservation.as_ref().map(|name| {
        let found = cluster
            .reservations
            .iter()
            .find(|reservation| reservation.name == *name);
        found.ok_or_else(|| {
            BadRequest(format!(
                "there is no reservation {name:?}; see `scontrol show reservation`"
            ))
        })
    });
    let reservation = reservation.transpose()?;
    let all = cluster.capacities.iter();
    within(
        request,
        "Slurm has no node",
        all.clone().map(|node| &node.name),
    )?;
    let mut named: HashSet<&String> = request.nodes.iter().collect();
    if let Some(reservation) = reservation {
        within(request, "the reservation lacks", reservation.nodes.iter())?;
        named.extend(
            reservation
                .nodes
                .iter()
                .filter(|_| request.nodes.is_empty()),
        );
    }
    let meant: Vec<&Capacity> =
        (all.filter(|node| named.is_empty() || named.contains(&node.name))).collect();
    let given = (request.partition.as_ref())
        .or(reservation.and_then(|reservation| reservation.partition.as_ref()));
    let partition = partition(given, &cluster.partitions, &meant, !named.is_empty())?;
    let (inside, outside): (Vec<&Capacity>, Vec<_>) =
        (meant.iter()).partition(|node| node.partitions.contains(&partition.name));
    let lacks = format!("the partition {} lacks", partition.name);
    within(request, &lacks, inside.iter().map(|node| &node.name))?;

    let mut left_out = BTreeMap::<String, Vec<&str>>::new();
    if request.partition.is_none() && !outside.is_empty() {
        let why = format!("outside the partition {}", partition.name);
        left_out.insert(why, outside.iter().map(|node| &*node.name).collect());
    }
    let states: HashMap<_, _> = cluster
        .states
        .iter()
        .map(|node| (&node.name, node))
        .collect();
    let (mut nodes, mut broken, is_named) = (Vec::new(), Vec::new(), !request.nodes.is_empty());
    for node in inside {
        let state = states.get(&node.name);
        match state.map_or(Availability::Away("hidden".into()), |node| {
            availability(node)
        }) {
            Availability::Ready => nodes.push(node.clone()),
            // Starting a machine costs money, so it has to be asked for.
            Availability::Off if !named.is_empty() => nodes.push(node.clone()),
            Availability::Off => {
                (left_out.entry("powered down".into()).or_default()).push(&node.name)
            }
            Availability::Away(why) if !is_named => {
                left_out.entry(why).or_default().push(&node.name)
            }
            Availability::Away(why) | Availability::Broken(why) => {
                broken.push((node.name.clone(), format!("the node is {why}")))
            }
        }
    }
    let note =
        |(why, nodes): (String, Vec<&str>)| format!("not tested, as {why}: {}", short_list(&nodes));
    Ok(Selection {
        partition: partition.clone(),
        notes: left_out.into_iter().map(note).collect(),
        nodes,
        broken,
    })
}

fn within<'a>(
    request: &Request,
    complaint: &str,
    known: impl Iterator<Item = &'a String>,
) -> Result<(), BadRequest> {
    let known: HashSet<&String> = known.collect();
    let unknown = Vec::from_iter(request.nodes.iter().filter(|node| !known.contains(node)));
    match unknown.is_empty() {
        true => Ok(()),
        false => Err(BadRequest(format!("{complaint} {}", short_list(&unknown)))),
    }
}

/// The given partition, or else the partition with most of the named nodes, preferring the default.
fn partition<'a>(
    given: Option<&String>,
    all: &'a [PartitionTerms],
    nodes: &[&Capacity],
    are_named: bool,
) -> Result<&'a PartitionTerms, BadRequest> {
    let Some(name) = given else {
        let open = all.iter().rev().filter(|partition| partition.is_up);
        let best = open.max_by_key(|partition| {
            let held = nodes
                .iter()
                .filter(|node| node.partitions.contains(&partition.name));
            (
                partition.is_default && !are_named,
                held.count(),
                partition.is_default,
            )
        });
        return best
            .ok_or_else(|| BadRequest("no partition is up; `sinfo` shows their states".into()));
    };
    match all.iter().find(|partition| partition.name == *name) {
        Some(found) if found.is_up => Ok(found),
        Some(_) => Err(BadRequest(format!(
            "the partition {name} is not up; choose another with --partition"
        ))),
        None => Err(BadRequest(format!(
            "there is no partition {name:?}; `sinfo` lists the partitions"
        ))),
    }
}

pub enum Availability {
    Ready,
    Off,
    /// Out of service on purpose, with the reason.
    Away(String),
    Broken(String),
}

pub fn availability(node: &Node) -> Availability {
    let (state, reason) = (&node.state, node.reason.as_deref().unwrap_or("no reason"));
    let is_known_bad = [
        UNHEALTHY,
        super::suite::DRAIN_REASON,
        proto::REPLACE_PREFIX,
        proto::AUTO_DRAIN_PREFIX,
    ]
    .iter()
    .any(|start| reason.starts_with(start));
    let has_any = |flags: [&str; 2]| flags.iter().any(|flag| state.has_flag(flag));
    if state.is_drained() && (is_known_bad || state.is_invalid()) {
        Availability::Broken(format!("drained ({reason})"))
    } else if state.is_drained() || state.has_flag("fail") {
        Availability::Away(format!("drained ({reason})"))
    } else if state.is_down() {
        Availability::Broken(format!("down ({reason})"))
    } else if has_any(["powered_down", "powering_down"]) {
        Availability::Off
    } else if state.is_responding() || has_any(["powering_up", "reboot_issued"]) {
        Availability::Ready
    } else {
        Availability::Broken("not responding".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(change: impl Fn(&mut Request)) -> Result<Selection, BadRequest> {
        let nodes = [
            ("a1", "batch", "idle", ""),
            ("a2", "batch", "idle+drain", "new fan"),
            ("a3", "batch", "down", "Not responding"),
            ("a4", "batch", "idle+cloud+powered_down", ""),
            ("b1", "gpu", "mixed", ""),
        ];
        let capacities = nodes.map(|(name, partition, ..)| Capacity {
            name: name.into(),
            partitions: vec![partition.into()],
            ..Capacity::default()
        });
        let states = nodes.map(|(name, _, state, reason)| Node {
            name: name.into(),
            state: state.parse().unwrap(),
            reason: Some(reason.into()),
            cpus: 1,
            allocated_cpus: 0,
            memory_mib: 1,
        });
        let partitions = ["gpu", "batch"].map(|name| PartitionTerms {
            name: name.into(),
            is_default: name == "batch",
            is_up: true,
            max_minutes: None,
        });
        let cluster = ClusterState {
            capacities: capacities.into(),
            states: states.into(),
            partitions: partitions.into(),
            reservations: Vec::new(),
        };
        let mut request = Request::new(Default::default());
        change(&mut request);
        select(&request, &cluster)
    }

    #[test]
    fn a_dead_node_is_a_finding_and_one_taken_out_is_a_note() {
        let found = selected(|_| ()).unwrap();
        assert_eq!(
            Vec::from_iter(found.nodes.iter().map(|node| &node.name)),
            ["a1"]
        );
        let dead = ("a3".into(), "the node is down (Not responding)".into());
        assert_eq!(found.broken, [dead]);
        let notes = [
            "drained (new fan): a2",
            "outside the partition batch: b1",
            "powered down: a4",
        ];
        assert_eq!(
            found.notes,
            notes.map(|note| format!("not tested, as {note}"))
        );
    }

    #[test]
    fn named_nodes_choose_their_partition_and_must_be_proved() {
        let of = |names: &'static [&str]| {
            selected(|request| request.nodes = names.iter().map(|name| name.to_string()).collect())
        };
        assert_eq!(of(&["b1"]).unwrap().partition.name, "gpu");
        let found = of(&["a2", "a4"]).unwrap();
        assert_eq!((&*found.nodes[0].name, &*found.broken[0].0), ("a4", "a2"));
        assert_eq!(
            of(&["a1", "b1"]).unwrap_err().0,
            "the partition batch lacks b1"
        );
        assert_eq!(of(&["c1"]).unwrap_err().0, "Slurm has no node c1");
    }
}
