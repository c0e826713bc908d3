//! What the nodes that pull their configuration should have.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use host::disk::Stored;
use host::{Desired, Resource, Stage};
use serde::{Deserialize, Serialize};

/// It holds secrets. Every node has all the cluster's users, so what the set-ups share is stored once.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSetups {
    /// The resources of the first set-up that was added. Format 1 has none.
    #[serde(default)]
    base: Vec<(Stage, Resource)>,
    /// By pool, with its [`placeholder`] for the node's name.
    pools: BTreeMap<String, Setup>,
    /// By node, for those that the file singles out.
    nodes: BTreeMap<String, Setup>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Setup {
    /// Those that are not taken from the base.
    resources: Vec<(Stage, Resource)>,
    /// Runs of the base, each with the number of `resources` that come before it.
    #[serde(default)]
    from_base: Vec<(usize, Range<usize>)>,
}

impl Stored for NodeSetups {
    const FORMAT: u64 = 2;
}

impl NodeSetups {
    pub fn add_pool(&mut self, pool: &str, desired: Desired) {
        let setup = self.pack(desired);
        self.pools.insert(pool.into(), setup);
    }

    pub fn add_node(&mut self, node: &str, desired: Desired) {
        let setup = self.pack(desired);
        self.nodes.insert(node.into(), setup);
    }

    pub fn of_pool(&self, pool: &str) -> Result<Option<Desired>> {
        (self.pools.get(pool).map(|setup| self.unpack(setup))).transpose()
    }

    /// `None` unless the file singles the node out.
    pub fn of_node(&self, node: &str) -> Result<Option<Desired>> {
        (self.nodes.get(node).map(|setup| self.unpack(setup))).transpose()
    }

    fn pack(&mut self, desired: Desired) -> Setup {
        if self.base.is_empty() {
            self.base.clone_from(&desired.resources);
        }
        let (mut setup, mut next) = (Setup::default(), 0);
        for resource in desired.resources {
            let mut places = (next..self.base.len()).chain(0..next);
            let Some(place) = places.find(|place| self.base[*place] == resource) else {
                setup.resources.push(resource);
                continue;
            };
            next = place + 1;
            let own = setup.resources.len();
            match setup.from_base.last_mut() {
                Some((before, run)) if (*before, run.end) == (own, place) => run.end = next,
                _ => setup.from_base.push((own, place..next)),
            }
        }
        setup
    }

    fn unpack(&self, setup: &Setup) -> Result<Desired> {
        let (mut resources, mut taken) = (Vec::new(), 0);
        for (before, run) in &setup.from_base {
            let parts = (setup.resources.get(taken..*before)).zip(self.base.get(run.clone()));
            let (own, shared) = parts.context("a node's stored set-up is damaged")?;
            resources.extend(own.iter().chain(shared).cloned());
            taken = *before;
        }
        resources.extend(setup.resources.iter().skip(taken).cloned());
        Ok(Desired { resources })
    }
}

/// Stands for the name of any node of a pool.
pub fn placeholder(pool: &str) -> String {
    format!("each-node-of-{pool}-x7qk")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn desired(names: &str) -> Desired {
        let unit = |name: char| (Stage::Base, Resource::Enabled(vec![name.into()]));
        Desired {
            resources: names.chars().map(unit).collect(),
        }
    }

    #[test]
    fn each_setup_comes_back_in_its_order_and_what_they_share_is_stored_once() {
        let all = ["abcdef", "xabyefz", "fedcba", "", "aab", "xy"];
        let mut setups = NodeSetups::default();
        for names in all {
            setups.add_pool(names, desired(names));
        }
        setups.add_node("n1", desired("abq"));
        let stored = setups.encode().unwrap();
        assert_eq!(stored.matches("\"e\"").count(), 1);
        let setups = NodeSetups::decode(stored.as_bytes()).unwrap();
        for names in all {
            assert_eq!(setups.of_pool(names).unwrap(), Some(desired(names)));
        }
        assert_eq!(setups.of_node("n1").unwrap(), Some(desired("abq")));
        assert_eq!(setups.of_node("n2").unwrap(), None);
    }

    #[test]
    fn format_1_opens_and_a_run_past_the_base_is_an_error() {
        let open = |more: &str| {
            let pool = format!(r#"{{"resources": [["Base", {{"Enabled": ["a"]}}]]{more}}}"#);
            let file = format!(r#"{{"format": 1, "pools": {{"p": {pool}}}, "nodes": {{}}}}"#);
            NodeSetups::decode(file.as_bytes()).unwrap().of_pool("p")
        };
        assert_eq!(open("").unwrap(), Some(desired("a")));
        assert!(open(r#", "from_base": [[0, {"start": 0, "end": 1}]]"#).is_err());
    }
}
