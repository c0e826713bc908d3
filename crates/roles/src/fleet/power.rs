//! The power-saving keys of slurm.conf, through which Slurm asks for elastic nodes and gives them up.

use slurm::hostlist::fold;
use spec::{Cluster, Nodeset};

use super::{RESUME, SUSPEND};
use crate::Inputs;
use crate::part::Part;
use crate::slurm::config::Settings;

/// Starts the name of a partition that takes no job, and only sets an idle time.
pub const IDLE_PARTITION: &str = "idle.";

pub(crate) const PART: Part = Part {
    slurm_conf,
    ..Part::EMPTY
};

fn idle_seconds(set: &Nodeset) -> Option<u64> {
    set.elastic
        .as_ref()
        .filter(|elastic| elastic.burst > 0)
        .map(|elastic| elastic.idle_seconds)
}

fn slurm_conf(inputs: &Inputs<'_>, conf: &mut Settings) {
    let nodesets = &inputs.cluster.nodesets;
    let pulled = nodesets.iter().filter(|set| set.pushed() < set.nodes.len());
    let Some(boot_seconds) = pulled
        .filter_map(|set| Some(set.elastic.as_ref()?.boot_seconds))
        .max()
    else {
        return;
    };
    let statics: Vec<&String> = nodesets
        .iter()
        .flat_map(|set| set.nodes.iter().take(set.statics()))
        .collect();
    let queue_seconds = inputs
        .platform
        .cloud
        .as_ref()
        .map_or(0, |cloud| cloud.queue_seconds);
    conf.set_all([
        ("ResumeProgram", RESUME),
        ("SuspendProgram", SUSPEND),
        ("ResumeFailProgram", SUSPEND),
        // The daemon paces the cloud's calls, and waits for an old machine to go before it makes the next.
        ("ResumeRate", "0"),
        ("SuspendRate", "0"),
        ("SuspendTimeout", "5"),
        ("SuspendExcNodes", &fold(&statics)),
        ("SuspendExcStates", "DOWN,DRAIN"),
        (
            "SlurmctldParameters",
            // Slurm then looks for nodes to start every second.
            "enable_configless,power_save_interval=0",
        ),
    ]);
    conf.set(
        "SuspendTime",
        nodesets
            .iter()
            .filter_map(idle_seconds)
            .min()
            .unwrap_or(3600),
    );
    // The daemon gives up on a node first. Slurm's timeout matters only while the daemon is down.
    conf.set(
        "ResumeTimeout",
        (queue_seconds + 4 * boot_seconds).min(65_533),
    );
    conf.set_some(
        "PrivateData",
        (!inputs.slurm.shows_cloud_nodes()).then_some("cloud"),
    );
    conf.set_some(
        "TreeWidth",
        (!inputs.slurm.forwards_cloud_addresses()).then_some(65_533),
    );
}

/// Only a partition can give some nodes a longer idle time than the rest.
pub(crate) fn idle_partitions(cluster: &Cluster) -> String {
    let shortest = cluster.nodesets.iter().filter_map(idle_seconds).min();
    let line = |set: &Nodeset| {
        let seconds = idle_seconds(set).filter(|seconds| Some(*seconds) != shortest)?;
        let nodes = fold(set.nodes.get(set.statics()..)?);
        Some(format!(
            "PartitionName={IDLE_PARTITION}{} Nodes={nodes} SuspendTime={seconds} Hidden=YES RootOnly=YES State=INACTIVE\n",
            set.name
        ))
    };
    cluster.nodesets.iter().filter_map(line).collect()
}

/// The nodes of each network that a job may not leave: the site's first, then the cloud's.
pub fn islands(cluster: &Cluster) -> Vec<Vec<String>> {
    let nodes = |on_cloud| {
        let nodesets = cluster
            .nodesets
            .iter()
            .filter(|set| (set.is_on_cloud && !cluster.fleet.spans_sites) == on_cloud);
        nodesets
            .flat_map(|set| set.nodes.clone())
            .collect::<Vec<_>>()
    };
    [nodes(false), nodes(true)]
        .into_iter()
        .filter(|nodes| !nodes.is_empty())
        .collect()
}

pub fn daemon_keeps_topology(inputs: &Inputs<'_>) -> bool {
    inputs.cluster.switches.is_empty()
        && inputs.cluster.slurm.topology.is_empty()
        && inputs
            .platform
            .cloud
            .as_ref()
            .is_some_and(|cloud| cloud.tells_topology)
}
