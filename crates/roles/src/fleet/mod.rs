//! The controller daemon, the node agent, and what lets Slurm start and stop nodes through them.

mod agent;
mod daemon;
pub(crate) mod grid;
mod metadata;
pub(crate) mod power;
pub(crate) mod reboot;

use host::Desired;
use spec::{Cluster, Machine, Role};

pub use agent::startup_script;
pub use daemon::{DAEMON, node_setups, publish};
pub(crate) use power::idle_partitions;
pub use power::{IDLE_PARTITION, daemon_keeps_topology, islands};

use crate::Inputs;
use crate::part::Part;

const RESUME: &str = "/etc/slurmyard/slurm-resume";
const SUSPEND: &str = "/etc/slurmyard/slurm-suspend";

pub(crate) const PART: Part = Part { add, ..Part::EMPTY };

pub fn has_fleet(cluster: &Cluster) -> bool {
    cluster.nodesets.iter().any(|set| set.elastic.is_some())
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if machine.has(Role::Control) {
        daemon::add(inputs, machine, out);
    }
    if let Some(set) = machine.nodeset {
        agent::add(inputs, machine, set, out);
    }
    if let Some(metadata) = inputs
        .platform
        .cloud
        .as_ref()
        .and_then(|cloud| cloud.metadata)
        .filter(|_| inputs.is_on_cloud(machine))
    {
        metadata::guard(metadata, out);
    }
}
