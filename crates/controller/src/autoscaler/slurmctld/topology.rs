//! Rewrites topology.conf from the physical placement that the cloud reports for each machine.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::Machine;
use host::disk;
use slurm::client::Client;
use slurm::conf::Conf;
use slurm::hostlist::fold;

const FILE: &str = "/etc/slurm/topology.conf";
/// Each change costs Slurm a reconfigure.
const PAUSE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Topology {
    /// By node, where its last machine was. One that is off keeps its place, and so causes no change.
    places: HashMap<String, Vec<String>>,
    written: Option<Instant>,
}

impl Topology {
    pub fn keep(&mut self, islands: &[Vec<String>], machines: &[Machine]) -> Result<()> {
        let placed = machines
            .iter()
            .filter(|machine| !machine.location.is_empty());
        self.places
            .extend(placed.map(|machine| (machine.node.clone(), machine.location.clone())));
        if self.places.is_empty() || self.written.is_some_and(|when| when.elapsed() < PAUSE) {
            return Ok(());
        }
        let text = conf(islands, &self.places);
        if disk::read_text(FILE)? != text {
            self.written = Some(Instant::now());
            disk::write(FILE.as_ref(), text.as_bytes(), 0o644, None)?;
            let conf = Conf::parse(&disk::read_text("/etc/slurm/slurm.conf")?)?;
            let refused =
                Client::new(&local::LocalSlurm::USUAL).reconfigure_keeping_overrides(&conf)?;
            if let Some((setting, why)) = refused.first() {
                anyhow::bail!(
                    "Slurm rejected {setting} after a reconfigure; set it again with scontrol: {why}"
                );
            }
        }
        Ok(())
    }
}

fn conf(islands: &[Vec<String>], places: &HashMap<String, Vec<String>>) -> String {
    let (mut leaves, mut branches) = (
        BTreeMap::<String, Vec<&String>>::new(),
        BTreeMap::<String, BTreeSet<String>>::new(),
    );
    for (index, nodes) in islands.iter().enumerate() {
        for node in nodes {
            let mut switch = format!("site{index}");
            // A digest, since the cloud's names are long, and are the cloud's text.
            let steps = places
                .get(node)
                .into_iter()
                .flatten()
                .take(3)
                .map(|part| format!("{:.6}", disk::digest(part.as_bytes())));
            for step in steps.chain(["nodes".into()]) {
                let child = format!("{switch}-{step}");
                branches
                    .entry(std::mem::replace(&mut switch, child.clone()))
                    .or_default()
                    .insert(child);
            }
            leaves.entry(switch).or_default().push(node);
        }
    }
    let leaves = leaves
        .iter()
        .map(|(name, nodes)| format!("SwitchName={name} Nodes={}\n", fold(nodes)));
    let branches = branches.into_iter().map(|(name, below)| {
        format!(
            "SwitchName={name} Switches={}\n",
            Vec::from_iter(below).join(",")
        )
    });
    ["# Written by slurmyard's daemon.\n".into()]
        .into_iter()
        .chain(leaves)
        .chain(branches)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn neighbours_share_a_switch_and_islands_share_none() {
        let names = |list: &str| list.split(' ').map(String::from).collect::<Vec<_>>();
        let places = [("c1", "b s1"), ("c2", "b s1"), ("c3", "b s2")]
            .map(|(node, place)| (node.into(), names(place)));
        let conf = super::conf(&[names("l1"), names("c1 c2 c3 c4")], &places.into());
        let mut leaves: Vec<&str> = conf
            .lines()
            .filter_map(|line| Some(line.split_once(" Nodes=")?.1))
            .collect();
        leaves.sort_unstable();
        assert_eq!(leaves, ["c3", "c4", "c[1-2]", "l1"]);
        assert!(
            !conf
                .lines()
                .any(|line| line.contains("site0") && line.contains("site1"))
        );
    }
}
