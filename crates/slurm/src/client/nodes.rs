//! Listing, draining and resuming nodes.

use std::collections::HashSet;

use super::records::{Format, hosts, number, scontrol_records, scontrol_value};
use super::{Client, NAMES_PER_COMMAND, NodeState, Result};
use crate::hostlist;

const LINES_OF_SINFO: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub state: NodeState,
    /// Why it is down or drained.
    pub reason: Option<String>,
    pub cpus: u32,
    pub allocated_cpus: u32,
    pub memory_mib: u64,
}

impl Client<'_> {
    /// Every node that Slurm shows, once. It hides `FUTURE` nodes, and 22.05 hides cloud nodes
    /// that are off unless `PrivateData=cloud`.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        let mut nodes = self.partitions_nodes()?;
        // sinfo does not list a node that has no partition.
        let all = self.run_checked(&["scontrol", "--all", "--oneliner", "show", "nodes"])?;
        nodes.extend(all.parse(|text| {
            scontrol_records(text, "NodeName=", "No nodes in the system")?
                .filter(|record| scontrol_value(record, "Partitions").is_err())
                .map(from_scontrol)
                .collect::<Result<Vec<_>, _>>()
        })?);
        let mut seen = HashSet::new();
        nodes.retain(|node| seen.insert(node.name.clone()));
        Ok(nodes)
    }

    /// Cheaper than [`Self::nodes`], but has only those that are in a partition.
    ///
    /// sinfo's time grows with the square of its lines. So it is asked for one for all nodes that
    /// are alike, and then for one each only where a sum of CPUs does not tell how busy each is.
    pub fn partitions_nodes(&self) -> Result<Vec<Node>> {
        let ask = |argv: &[&str]| {
            let fields = ["NodeList", "StateComplete", "CPUsState", "Memory", "Reason"];
            self.records(argv, Format::Names, fields, from_sinfo)
        };
        let (mut nodes, mut uneven) = (Vec::new(), Vec::new());
        for group in ask(&["sinfo", "--exact"])? {
            match group.is_even() {
                true => nodes.extend(group.into_nodes()),
                false => uneven.extend(group.names),
            }
        }
        for names in uneven.chunks(LINES_OF_SINFO) {
            let each = ask(&["sinfo", "--Node", "--nodes", &hostlist::fold(names)])?;
            nodes.extend(each.into_iter().flat_map(Alike::into_nodes));
        }
        nodes.sort_by(|a, b| in_order(&a.name).cmp(&in_order(&b.name)));
        nodes.dedup_by(|a, b| a.name == b.name);
        Ok(nodes)
    }

    /// Stops new jobs from starting on `nodes`. This replaces any reason that they had.
    pub fn drain(&self, nodes: &[String], reason: &str) -> Result<()> {
        // scontrol takes off one pair of quotes, even if they belong to the text.
        let reason = format!("Reason=\"{reason}\"");
        self.update_nodes(nodes, &["State=DRAIN", &reason])
    }

    /// Returns drained or down nodes to service. Those already in service are left alone.
    pub fn resume(&self, nodes: &[String]) -> Result<()> {
        for nodes in nodes.chunks(NAMES_PER_COMMAND) {
            // scontrol fails if any node was in service, but still resumes the others.
            if let Err(error) = self.update_nodes(nodes, &["State=RESUME"])
                && !self.are_in_service(nodes)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn are_in_service(&self, names: &[String]) -> bool {
        let all = self.nodes().unwrap_or_default();
        let out =
            |state: &NodeState| state.is_drained() || state.is_down() || state.has_flag("fail");
        let serving: HashSet<_> = all
            .iter()
            .filter(|node| !out(&node.state))
            .map(|node| &node.name)
            .collect();
        names.iter().all(|name| serving.contains(name))
    }

    pub(super) fn update_nodes(&self, nodes: &[String], settings: &[&str]) -> Result<()> {
        nodes.chunks(NAMES_PER_COMMAND).try_for_each(|nodes| {
            let names = format!("NodeName={}", hostlist::fold(nodes));
            self.run_checked(&[&["scontrol", "update", &names], settings].concat())
                .map(drop)
        })
    }
}

/// Nodes of one state, size and reason.
struct Alike {
    names: Vec<String>,
    /// With the CPUs of all.
    together: Node,
}

impl Alike {
    fn is_even(&self) -> bool {
        self.names.len() == 1 || [0, self.together.cpus].contains(&self.together.allocated_cpus)
    }

    fn into_nodes(self) -> impl Iterator<Item = Node> {
        let count = u32::try_from(self.names.len()).unwrap_or(u32::MAX);
        self.names.into_iter().map(move |name| Node {
            name,
            cpus: self.together.cpus / count,
            allocated_cpus: self.together.allocated_cpus / count,
            ..self.together.clone()
        })
    }
}

/// Puts `n9` before `n10`.
fn in_order(name: &str) -> (&str, usize, &str) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name.len(), name)
}

fn from_sinfo([names, state, cpus, memory, reason]: [&str; 5]) -> Result<Alike, String> {
    let [allocated, _idle, _other, total] = *cpus.split('/').collect::<Vec<_>>() else {
        return Err(format!("{cpus:?} is not four counts of CPUs"));
    };
    Ok(Alike {
        names: hosts(names)?,
        together: Node {
            name: String::new(),
            state: state.parse()?,
            reason: (!matches!(reason, "" | "none")).then(|| reason.to_owned()),
            cpus: number(total)?,
            allocated_cpus: number(allocated)?,
            memory_mib: number(memory)?,
        },
    })
}

fn from_scontrol(record: &str) -> Result<Node, String> {
    // The reason is followed by `[user@time]`, and then by other keys.
    let reason = record.split_once(" Reason=").map(|(_, rest)| {
        let mut stamps = rest
            .match_indices(" [")
            .map(|(start, _)| rest.split_at(start));
        let is_stamp = |text: &str| {
            text.split_once(']')
                .is_some_and(|(inside, _)| inside.contains('@'))
        };
        stamps
            .find(|(_, stamp)| is_stamp(stamp))
            .map_or(rest.trim_end(), |(reason, _)| reason)
    });
    Ok(Node {
        name: record.split(' ').next().unwrap_or_default().to_owned(),
        state: scontrol_value(record, "State")?.parse()?,
        reason: reason.map(str::to_owned),
        cpus: number(scontrol_value(record, "CPUTot")?)?,
        allocated_cpus: number(scontrol_value(record, "CPUAlloc")?)?,
        memory_mib: number(scontrol_value(record, "RealMemory")?)?,
    })
}
