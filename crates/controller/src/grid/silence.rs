//! Finds the machines that have hung. The fleet does not look again at one that it has doomed for another reason.

use std::collections::{HashMap, HashSet};

use fleet::{Agent, Machine, MachineState, Pool, Time};

/// By node, since when its machine has run without a word.
#[derive(Default)]
pub struct Silence(HashMap<String, Time>);

impl Silence {
    /// None of a pool of which so many are silent that the cause is more likely the network.
    pub fn hung(
        &mut self,
        pools: &[Pool],
        machines: &[Machine],
        agents: &HashMap<String, Agent>,
        patience: u64,
        now: Time,
    ) -> HashSet<String> {
        let earlier = std::mem::take(&mut self.0);
        for pool in pools
            .iter()
            .filter(|it| !(it.is_remote && agents.is_empty()))
        {
            let running = machines
                .iter()
                .filter(|it| it.pool == pool.name && it.state == MachineState::Running);
            let silent = running.clone().filter(|it| !agents.contains_key(&it.node));
            if !fleet::is_epidemic(silent.clone().count(), running.count()) {
                let since = |it: &Machine| earlier.get(&it.node).copied().unwrap_or(now);
                self.0.extend(silent.map(|it| (it.node.clone(), since(it))));
            }
        }
        let hung = self.0.iter().filter(|(_, since)| now >= **since + patience);
        hung.map(|(node, _)| node.clone()).collect()
    }
}
