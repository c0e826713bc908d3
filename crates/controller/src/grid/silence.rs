//! Finds the machines that have hung. The fleet does not look again at one that it has drained for replacement for another reason.

use std::collections::{HashMap, HashSet};

use fleet::{Agent, Machine, Pool, Time};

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
        timeout: u64,
        now: Time,
    ) -> HashSet<String> {
        let earlier = std::mem::take(&mut self.0);
        for pool in pools
            .iter()
            .filter(|pool| !(pool.is_remote && agents.is_empty()))
        {
            let running = machines
                .iter()
                .filter(|machine| machine.pool == pool.name && machine.is_running());
            let silent = running
                .clone()
                .filter(|machine| !agents.contains_key(&machine.node));
            if !fleet::exceeds_unhealthy_threshold(silent.clone().count(), running.count()) {
                let since = |machine: &Machine| earlier.get(&machine.node).copied().unwrap_or(now);
                self.0
                    .extend(silent.map(|machine| (machine.node.clone(), since(machine))));
            }
        }
        let hung = self.0.iter().filter(|(_, since)| now >= **since + timeout);
        hung.map(|(node, _)| node.clone()).collect()
    }
}
