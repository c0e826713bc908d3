//! The cluster before and after a change, from which drains and refusals are decided.

use std::collections::HashSet;

use host::Change;
use spec::Cluster;

use super::reconfiguration::Reconfiguration;
use crate::scheduler::LiveSlurm;
use crate::slurm_conf::SLURM_CONF;
use crate::state::{Applied, State};
use crate::up::observed::each_change;

#[derive(Clone, Copy)]
pub struct PlanInputs<'a> {
    pub cluster: &'a Cluster,
    pub state: &'a State,
    pub next: &'a Applied,
    pub machine_changes: &'a [(String, Change)],
    pub host_changes: &'a [(String, Vec<Change>)],
    pub accounting: Option<&'a slurm::accounting::Plan>,
    pub live: Option<&'a LiveSlurm>,
    /// If slurmctld is to start, or to read its files again.
    pub reconfiguration: Option<&'a Reconfiguration>,
    /// Shares are served over the network, as they are everywhere but in a sandbox.
    pub has_nfs: bool,
}

impl<'a> PlanInputs<'a> {
    /// The nodes that leave the cluster.
    pub fn leaving(&self) -> HashSet<&'a str> {
        let (old, next) = (self.state.applied.nodes(), self.next.nodes());
        // A killed `up` may have told Slurm of a node without noting it in the state.
        let has_machine = |name: &str| {
            self.machine_changes
                .iter()
                .any(|(machine, _)| machine == name)
        };
        let unrecorded = self
            .live_nodes()
            .filter(|name| has_machine(name) || self.state.is_adopting());
        let known = old.into_keys().chain(unrecorded);
        known.filter(|name| !next.contains_key(name)).collect()
    }

    /// Whether slurm.conf only goes back to what `up` last wrote, under the same rules of isolation.
    pub fn only_repairs_slurm_conf(&self) -> bool {
        let changes = || each_change(self.host_changes);
        self.state.restoring.is_none()
            && changes().any(|change| change.drift && change.is_to_file(SLURM_CONF))
            && !changes().any(|change| !change.drift && change.is_to_file(proto::tenants::RULES))
    }

    pub fn live_nodes(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let nodes = self.live.into_iter().flat_map(|live| &live.nodes);
        nodes.map(|node| node.name.as_str())
    }
}
