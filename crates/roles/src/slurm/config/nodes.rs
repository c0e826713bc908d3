//! The lines that describe nodes: in slurm.conf, gres.conf and topology.conf.

use std::collections::HashMap;

use slurm::hostlist::fold;
use slurm::keys::ConfFile;
use spec::features::isolation::Isolate;
use spec::{Nodeset, Partition};

use super::Settings;
use crate::{HEADER, Hardware, Inputs};

/// Consecutive nodes of a nodeset with the same hardware, which share one `NodeName` line.
pub struct NodeRange<'a> {
    nodeset: &'a Nodeset,
    nodes: &'a [String],
    hardware: Hardware,
    /// Slurm must expect them to be off, and to come with new addresses.
    is_pulled: bool,
    weight: Option<u32>,
}

pub fn ranges<'a>(inputs: &Inputs<'a>) -> Vec<NodeRange<'a>> {
    let mut ranges = Vec::new();
    for nodeset in &inputs.cluster.nodesets {
        let hardware = |node: &String| Hardware::of(nodeset, (inputs.facts)(node));
        let (pushed, pulled) = nodeset.nodes.split_at(nodeset.pushed());
        let (statics, burst) = pulled.split_at(nodeset.statics() - pushed.len());
        for (part, is_pulled, is_burst) in [
            (pushed, false, false),
            (statics, true, false),
            (burst, true, true),
        ] {
            for nodes in part.chunk_by(|one, next| hardware(one) == hardware(next)) {
                let weight = nodeset.weight.or(usual_weight(inputs, nodeset, is_burst));
                ranges.extend(nodes.first().map(hardware).map(|hardware| NodeRange {
                    nodeset,
                    nodes,
                    hardware,
                    is_pulled,
                    weight,
                }));
            }
        }
    }
    ranges
}

/// A site's own nodes fill first, then those that are paid for anyway.
fn usual_weight(inputs: &Inputs<'_>, nodeset: &Nodeset, is_burst: bool) -> Option<u32> {
    let is_away = nodeset.is_on_cloud && matches!(inputs.cluster.provider, spec::Provider::Ssh(_));
    Some(100 * u32::from(is_burst) + 1000 * u32::from(is_away)).filter(|weight| *weight > 0)
}

pub fn node_lines(inputs: &Inputs<'_>, ranges: &[NodeRange<'_>]) -> String {
    let line = |NodeRange {
                    nodeset,
                    nodes,
                    hardware,
                    is_pulled,
                    weight,
                }: &NodeRange<'_>| {
        let addresses: Vec<&str> = nodes.iter().map(|node| inputs.address(node)).collect();
        let gres = hardware
            .gres
            .iter()
            .map(|(name, count)| format!("{name}:{count}"));
        let mut line = Settings::new(ConfFile::NodeLine, inputs.slurm);
        line.set_some("NodeAddr", (!nodeset.is_on_cloud).then(|| fold(&addresses)));
        line.set_some("State", is_pulled.then_some("CLOUD"));
        line.set("CPUs", hardware.cpus());
        line.set("Sockets", hardware.sockets);
        line.set("CoresPerSocket", hardware.cores_per_socket);
        line.set("ThreadsPerCore", hardware.threads_per_core);
        line.set("RealMemory", hardware.memory_mib);
        line.set_some(
            "MemSpecLimit",
            Some(hardware.reserved_mib).filter(|mib| *mib > 0),
        );
        line.set("Gres", gres.collect::<Vec<_>>().join(","));
        line.set("Features", nodeset.features.join(","));
        line.set_some("Weight", *weight);
        format!(
            "NodeName={} {}\n",
            fold(nodes),
            line.with_overrides(&nodeset.slurm).line()
        )
    };
    ranges.iter().map(line).collect()
}

pub fn partition_lines(
    inputs: &Inputs<'_>,
    general: &Settings,
    ranges: &[NodeRange<'_>],
) -> String {
    let mut by_nodeset: HashMap<&str, Vec<&NodeRange<'_>>> = HashMap::new();
    for range in ranges {
        by_nodeset
            .entry(&range.nodeset.name)
            .or_default()
            .push(range);
    }
    let has_own_default = general
        .get("DefMemPerCPU")
        .or(general.get("DefMemPerNode"))
        .is_some();
    let line = |partition: &Partition| {
        let ranges = partition
            .nodesets
            .iter()
            .filter_map(|name| by_nodeset.get(name.as_str()))
            .flatten();
        let nodes: Vec<&String> = ranges.clone().flat_map(|range| range.nodes).collect();
        // An even share, so that jobs which name no memory can fill every CPU of every node.
        let share = ranges
            .map(|range| range.hardware.memory_per_cpu_mib())
            .min()
            .filter(|_| !has_own_default);
        let share = share.map(|share| share.min(partition.max_memory_per_cpu_mib.unwrap_or(share)));

        let mut line = Settings::new(ConfFile::PartitionLine, inputs.slurm);
        line.set("Nodes", fold(&nodes));
        line.set_some("Default", partition.default.then_some("YES"));
        line.set_some("MaxTime", partition.max_time);
        line.set_some("DefaultTime", partition.default_time);
        line.set_some("MaxNodes", partition.max_nodes);
        line.set_some(
            "DefMemPerCPU",
            partition.default_memory_per_cpu_mib.or(share),
        );
        line.set_some("MaxMemPerCPU", partition.max_memory_per_cpu_mib);
        line.set_some("PriorityTier", partition.priority);
        line.set_some("OverSubscribe", partition.exclusive.then_some("EXCLUSIVE"));
        // Unlike a label, this needs no submit script, and sees suspended jobs.
        let is_for_one_user = partition.isolate == Isolate::User;
        line.set_some("ExclusiveUser", is_for_one_user.then_some("YES"));
        line.set("AllowGroups", partition.allow_groups.join(","));
        line.set("AllowAccounts", partition.allow_accounts.join(","));
        line.set("AllowQos", partition.allow_qos.join(","));
        line.set_some("QOS", partition.qos.as_ref());
        let members: String = partition
            .allow_groups
            .iter()
            .map(|group| members(inputs, group))
            .collect();
        format!(
            "{members}PartitionName={} {}\n",
            partition.name,
            line.with_overrides(&partition.slurm).line()
        )
    };
    inputs
        .cluster
        .partitions
        .iter()
        .map(line)
        .collect::<String>()
        + &crate::fleet::idle_partitions(inputs.cluster)
}

/// Slurm caches a group's members. Naming them makes a change to them a change to slurm.conf.
fn members(inputs: &Inputs<'_>, group: &str) -> String {
    let members = inputs
        .cluster
        .users
        .iter()
        .filter(|user| user.groups.iter().any(|name| name == group));
    format!(
        "# {group}:{}\n",
        members
            .flat_map(|user| [" ", &user.name])
            .collect::<String>()
    )
}

/// The GPUs' device files, less their numbers.
pub fn gpu_device(inputs: &Inputs<'_>) -> &'static str {
    match inputs.platform.sandbox {
        Some(_) => "/dev/sandbox-gpu",
        None => "/dev/nvidia",
    }
}

pub fn gres_conf(inputs: &Inputs<'_>, ranges: &[NodeRange<'_>]) -> String {
    let mut text = HEADER.to_owned();
    for NodeRange {
        nodeset,
        nodes,
        hardware,
        ..
    } in ranges
    {
        let nodes = fold(nodes);
        if let Some((model, count)) = hardware.gpus() {
            let model = model
                .map(|model| format!(" Type={model}"))
                .unwrap_or_default();
            let files: Vec<String> = (0..count)
                .map(|i| format!("{}{i}", gpu_device(inputs)))
                .collect();
            text += &format!("NodeName={nodes} Name=gpu{model} File={}\n", fold(&files));
        }
        for (name, count) in &nodeset.gres {
            // With the flag, Slurm would not load the plugin that gives such a job its GPU.
            let is_part_of_gpu = ["mps", "shard"].contains(&&**name) && hardware.gpus().is_some();
            let flags = if is_part_of_gpu {
                ""
            } else {
                " Flags=CountOnly"
            };
            text += &format!("NodeName={nodes} Name={name} Count={count}{flags}\n");
        }
    }
    text
}

pub fn topology_conf(inputs: &Inputs<'_>) -> String {
    let islands = crate::fleet::islands(inputs.cluster);
    if inputs.cluster.switches.is_empty()
        && (islands.len() > 1 || crate::fleet::daemon_keeps_topology(inputs))
    {
        // With no switch above them, no job spans two.
        let lines = islands
            .iter()
            .enumerate()
            .map(|(index, nodes)| format!("SwitchName=site{index} Nodes={}\n", fold(nodes)));
        return HEADER.to_owned() + &lines.collect::<String>();
    }
    let line = |switch: &spec::Switch| match switch.nodes.is_empty() {
        true => format!(
            "SwitchName={} Switches={}\n",
            switch.name,
            switch.switches.join(",")
        ),
        false => format!("SwitchName={} Nodes={}\n", switch.name, fold(&switch.nodes)),
    };
    HEADER.to_owned() + &inputs.cluster.switches.iter().map(line).collect::<String>()
}
