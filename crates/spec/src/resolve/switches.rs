//! The network's topology: trees of switches that hold each node once.

use std::collections::{HashMap, HashSet};

use slurm::hostlist;

use super::hosts::Machines;
use super::{Names, nodesets};
use crate::file::{File, SwitchTable};
use crate::read::Fields;
use crate::report::{Mistake, Report, quoted};
use crate::{Nodeset, Switch};

pub fn resolve(
    file: &File,
    nodesets: &[Nodeset],
    machines: &Machines<'_>,
    report: &mut Report<'_>,
) -> Vec<Switch> {
    let Some(first) = file.switches.names().next() else {
        return Vec::new();
    };
    let mut leaves = Leaves {
        machines,
        nodesets: nodesets
            .iter()
            .map(|set| (set.name.as_str(), set))
            .collect(),
        switch_of: HashMap::with_capacity(machines.nodes.len()),
        names_left: 2 * machines.nodes.len() as u64 + 10_000,
        is_valid: !machines.is_incomplete && !report.is_invalid(&["switches"]),
    };
    let mut switches = Vec::new();
    for (name, table) in file.switches.iter() {
        leaves.is_valid &= check_shape(name, table, report);
        switches.push(Switch {
            name: name.to_owned(),
            nodes: leaves.nodes_on(name, table, report),
            switches: table.switches.strings(),
        });
    }
    check_trees(file, report);

    let nodes = nodesets.iter().flat_map(|set| &set.nodes);
    let left_out: Vec<&String> = nodes
        .filter(|node| !leaves.switch_of.contains_key(node.as_str()))
        .collect();
    if leaves.is_valid && !left_out.is_empty() {
        let message = format!(
            "the nodes {} are on no switch",
            quoted(&hostlist::fold(&left_out))
        );
        let help = "add these nodes to the `nodes` or `nodesets` of a switch";
        report.key(&["switches", first], message, help);
    }
    without_empty(switches)
}

/// Whether the switch has nodes or switches, and not both.
fn check_shape(name: &str, table: &SwitchTable, report: &mut Report<'_>) -> bool {
    let mut keys = SwitchTable::keys().into_iter();
    if keys.any(|key| report.is_invalid(&["switches", name, key])) {
        return false;
    }
    let has_nodes = !table.nodes.is_empty() || !table.nodesets.is_empty();
    let (message, help) = match (has_nodes, !table.switches.is_empty()) {
        (true, true) => (
            "a switch can't have both nodes and switches",
            "move the nodes to a new switch under this switch",
        ),
        (false, false) => (
            "the switch has no nodes or switches",
            "set `nodesets`, `nodes` or `switches`",
        ),
        _ => return true,
    };
    report.key(&["switches", name], message, help);
    false
}

/// Which switch each node is on.
struct Leaves<'a> {
    machines: &'a Machines<'a>,
    nodesets: HashMap<&'a str, &'a Nodeset>,
    switch_of: HashMap<&'a str, &'a str>,
    /// How many more names the hostlists may expand to, which bounds the cost of a mistaken range.
    names_left: u64,
    /// Whether every switch's nodes are known, so that nodes without a switch can be reported.
    is_valid: bool,
}

impl<'a> Leaves<'a> {
    fn nodes_on(
        &mut self,
        name: &'a str,
        table: &SwitchTable,
        report: &mut Report<'_>,
    ) -> Vec<String> {
        let path = ["switches", name, "nodesets"];
        self.is_valid &= (self.machines.nodesets).check_all(&path, table.nodesets.strs(), report);
        if self.machines.is_incomplete {
            return Vec::new();
        }
        let mut nodes = Vec::new();
        for nodeset in table.nodesets.strs() {
            let members = self.nodesets.get(nodeset).map(|set| &set.nodes[..]);
            let members = members.unwrap_or_default();
            match self.attach(members, name, report) {
                Ok(()) => nodes.extend_from_slice(members),
                Err(mistake) => report.item(&path, nodeset, mistake.message, mistake.help),
            }
        }
        match (self.expand(table))
            .and_then(|named| self.attach(&named, name, report).and(Ok(named)))
        {
            Ok(named) => nodes.extend(named),
            Err(mistake) => {
                self.is_valid = false;
                report.value(&["switches", name, "nodes"], mistake.message, mistake.help);
            }
        }
        nodes
    }

    fn expand(&mut self, table: &SwitchTable) -> Result<Vec<String>, Mistake> {
        let left = self.names_left.checked_sub(nodesets::count(&table.nodes));
        self.names_left = left.ok_or_else(|| {
            let nodes = self.machines.nodes.len();
            let message = format!("the switches name far more nodes than the cluster's {nodes}");
            Mistake::new(message, "name each node once")
        })?;
        nodesets::expand(&table.nodes)
    }

    fn attach(
        &mut self,
        nodes: &[String],
        switch: &'a str,
        report: &Report<'_>,
    ) -> Result<(), Mistake> {
        let known = &self.machines.nodes;
        for node in nodes {
            let mistake = match known.get_key_value(node.as_str()) {
                None => Mistake::new(
                    format!("there is no node {}", quoted(node)),
                    report.suggest(node, known.keys().copied(), NODE_NAMES_HELP),
                ),
                Some((node, _)) => match self.switch_of.insert(node, switch) {
                    None => continue,
                    Some(other) => Mistake::new(
                        format!(
                            "{} is already on the switch {}",
                            quoted(node),
                            quoted(other)
                        ),
                        "put each node on one switch",
                    ),
                },
            };
            self.is_valid = false;
            return Err(mistake);
        }
        Ok(())
    }
}

const NODE_NAMES_HELP: &str = "unless `names` says otherwise, nodes are CLUSTER-NODESET-0 and so on, and `--env` is part of CLUSTER";

/// Refuses a switch that is under two others, or under itself.
fn check_trees(file: &File, report: &mut Report<'_>) {
    let known = Names::new("switch", "switches", file.switches.names());
    let mut parents = HashMap::new();
    for (name, table) in file.switches.iter() {
        let path = ["switches", name, "switches"];
        known.check_all(&path, table.switches.strs(), report);
        for child in table.switches.strs().filter(|child| known.has(child)) {
            let parent = *parents.entry(child).or_insert(name);
            if parent != name {
                let message = format!(
                    "the switch {} is already under {}",
                    quoted(child),
                    quoted(parent)
                );
                report.item(&path, child, message, "give each switch at most one parent");
            }
        }
    }

    // A walk upwards that meets its own trail has gone round.
    let mut trails = HashMap::new();
    for start in file.switches.names() {
        let mut name = start;
        while !trails.contains_key(name)
            && let Some(parent) = parents.get(name).copied()
        {
            trails.insert(name, start);
            if trails.get(parent) == Some(&start) {
                let message = format!("the switch {} is under itself", quoted(name));
                let path = ["switches", parent, "switches"];
                report.item(&path, name, message, "remove one switch from the cycle");
            }
            name = parent;
        }
    }
}

/// Drops the switches that have no nodes beneath them, which Slurm would reject.
fn without_empty(mut switches: Vec<Switch>) -> Vec<Switch> {
    let children = switches.iter().flat_map(|switch| {
        let children = switch.switches.iter();
        children.map(|child| (child.as_str(), switch.name.as_str()))
    });
    let parents: HashMap<&str, &str> = children.collect();
    let mut used = HashSet::new();
    for leaf in switches.iter().filter(|switch| !switch.nodes.is_empty()) {
        let mut next = Some(leaf.name.as_str());
        while let Some(name) = next.filter(|name| used.insert((*name).to_owned())) {
            next = parents.get(name).copied();
        }
    }
    switches.retain(|switch| used.contains(&switch.name));
    for switch in &mut switches {
        switch.switches.retain(|child| used.contains(child));
    }
    switches
}
