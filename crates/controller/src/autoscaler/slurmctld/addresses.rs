//! Gives each node that has no machine an address that leads nowhere.
//!
//! Slurm puts a cloud node's name in place of its address at each power-down. If it then has a message for the node, as at a
//! reconfigure, Debian's slurmctld answers nobody for ten seconds while it looks that name up.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use slurm::client::Node;

use crate::autoscaler::handle::Handle;

/// So that the first look at a large cluster holds up no decision for long.
const MOST_AT_ONCE: usize = 2000;

#[derive(Default)]
pub struct Addresses {
    /// The nodes that were given a dummy address, and have been off or starting at every poll since.
    pointed: HashSet<String>,
    /// The nodes that need a dummy address, the starting ones first.
    due: Vec<String>,
}

impl Addresses {
    pub fn note(&mut self, nodes: &[Node]) {
        let with = |flag| {
            let has = move |node: &&Node| node.state.has_flag("cloud") && node.state.has_flag(flag);
            nodes.iter().filter(has).map(|node| &node.name)
        };
        let absent = || with("powering_up").chain(with("powered_down"));
        let still = HashSet::<&String>::from_iter(absent());
        self.pointed.retain(|node| still.contains(node));
        self.due = (absent()
            .filter(|node| !self.pointed.contains(*node))
            .cloned())
        .collect();
    }

    pub fn point(&mut self, autoscaler: &Handle) -> Result<()> {
        if self.due.is_empty() {
            return Ok(());
        }
        let held = || {
            let registry = autoscaler.registry();
            let held = registry.held_addresses();
            HashMap::<_, _>::from_iter(held.map(|(node, address)| (node.clone(), address)))
        };
        let published = autoscaler.registry().published.clone();
        let before = held();
        let mut due = std::mem::take(&mut self.due);
        due.retain(|node| published.has(node));
        due.truncate(MOST_AT_ONCE);
        let (made, unmade): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|node| before.contains_key(node));
        // These get their own address as they join, and may have it already.
        local::slurm().point_unaddressed_nowhere(&made)?;
        local::slurm().point_nowhere(&unmade)?;
        // A machine may have come and joined meanwhile.
        let after = held();
        for (node, address) in unmade.iter().filter_map(|node| after.get_key_value(node)) {
            local::slurm().set_address(node, &address.to_string())?;
        }
        self.pointed.extend(made.into_iter().chain(unmade));
        Ok(())
    }
}
