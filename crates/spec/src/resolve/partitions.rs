//! Partitions: their members, their limits and which is the default.

use std::collections::HashSet;

use slurm::Version;

use super::{Names, settings};
use crate::file::{File, PartitionTable};
use crate::report::{Report, quoted};
use crate::values::Int;
use crate::{Nodeset, Partition};

/// What a partition may refer to.
pub struct Known<'a> {
    pub nodesets: &'a Names<'a>,
    pub groups: &'a Names<'a>,
    pub accounts: &'a Names<'a>,
    pub qos: &'a Names<'a>,
}

pub fn resolve(
    file: &File,
    nodesets: &[Nodeset],
    known: &Known<'_>,
    version: Version,
    report: &mut Report<'_>,
) -> Vec<Partition> {
    if file.partitions.is_empty() {
        return vec![Partition {
            nodesets: nodesets.iter().map(|set| set.name.clone()).collect(),
            default: true,
            ..partition("batch", &PartitionTable::default(), version, report)
        }];
    }

    let mut are_members_valid = !report.is_invalid(&["partitions"]);
    let mut partitions = Vec::new();
    for (name, table) in file.partitions.iter() {
        are_members_valid &= check_members(name, table, known, report);
        check_access(file, name, table, known, report);
        let partition = partition(name, table, version, report);
        check_limits(&partition, report);
        partitions.push(partition);
    }
    choose_default(file, &mut partitions, report);
    if are_members_valid {
        refuse_unused(nodesets, &partitions, report);
    }
    partitions
}

fn partition(
    name: &str,
    table: &PartitionTable,
    version: Version,
    report: &mut Report<'_>,
) -> Partition {
    Partition {
        name: name.to_owned(),
        nodesets: table.nodesets.strings(),
        default: table.default.unwrap_or(false),
        max_time: table.max_time.map(|time| time.0),
        default_time: table.default_time.map(|time| time.0),
        max_nodes: table.max_nodes.map(Int::u32),
        default_memory_per_cpu_mib: table.default_memory_per_cpu.map(|memory| memory.mib),
        max_memory_per_cpu_mib: table.max_memory_per_cpu.map(|memory| memory.mib),
        priority: table.priority.map(Int::u16),
        exclusive: table.exclusive.unwrap_or(false),
        isolate: table.isolate.unwrap_or_default(),
        allow_groups: table.allow_groups.strings(),
        allow_accounts: table.allow_accounts.strings(),
        allow_qos: table.allow_qos.strings(),
        qos: table.qos.as_deref().map(str::to_owned),
        slurm: settings::partition_line(name, &table.slurm, version, report),
    }
}

fn check_members(
    name: &str,
    table: &PartitionTable,
    known: &Known<'_>,
    report: &mut Report<'_>,
) -> bool {
    let path = ["partitions", name, "nodesets"];
    if table.nodesets.is_empty() {
        let help = "list its nodesets, like `nodesets = [\"cpu\"]`";
        report.missing(&["partitions", name], "nodesets", help);
        return false;
    }
    known
        .nodesets
        .check_all(&path, table.nodesets.strs(), report)
        && !report.is_invalid(&path)
}

fn check_access(
    file: &File,
    name: &str,
    table: &PartitionTable,
    known: &Known<'_>,
    report: &mut Report<'_>,
) {
    let path = |key| ["partitions", name, key];
    let Known {
        groups,
        accounts,
        qos,
        ..
    } = known;
    // A directory may have any group.
    if file.directory.uris.is_empty() {
        groups.check_all(&path("allow_groups"), table.allow_groups.strs(), report);
    }
    accounts.check_all(&path("allow_accounts"), table.allow_accounts.strs(), report);
    qos.check_all(&path("allow_qos"), table.allow_qos.strs(), report);
    qos.check_all(&path("qos"), table.qos.as_deref(), report);
}

fn check_limits(partition: &Partition, report: &mut Report<'_>) {
    let path = |key| ["partitions", &partition.name, key];
    if let (Some(default), Some(max)) = (partition.default_time, partition.max_time)
        && default > max
    {
        let message = "`default_time` is longer than `max_time`, so such jobs would never start";
        report.value(&path("default_time"), message, format!("use at most {max}"));
    }
    if let Some(default) = partition.default_memory_per_cpu_mib
        && let Some(max) = partition.max_memory_per_cpu_mib
        && (1..default).contains(&max)
    {
        let message = "`default_memory_per_cpu` is more than `max_memory_per_cpu`";
        let help = format!("use at most {max} MiB");
        report.value(&path("default_memory_per_cpu"), message, help);
    }
}

fn choose_default(file: &File, partitions: &mut [Partition], report: &mut Report<'_>) {
    let mut defaults = partitions.iter().filter(|partition| partition.default);
    if let Some(first) = defaults.next() {
        for other in defaults {
            let message = format!("{} is already the default partition", quoted(&first.name));
            let help = "set `default = false` on one of them";
            report.value(&["partitions", &other.name, "default"], message, help);
        }
        return;
    }
    let mut tables = partitions.iter_mut().zip(file.partitions.iter());
    if let Some((first, _)) = tables.find(|(_, (_, table))| table.default.is_none()) {
        first.default = true;
    } else if let Some(name) = file.partitions.names().next() {
        let help = "set `default = true` on one partition";
        let path = ["partitions", name, "default"];
        report.value(&path, "no partition is the default", help);
    }
}

fn refuse_unused(nodesets: &[Nodeset], partitions: &[Partition], report: &mut Report<'_>) {
    let used: HashSet<&String> = partitions
        .iter()
        .flat_map(|partition| &partition.nodesets)
        .collect();
    for set in nodesets.iter().filter(|set| !used.contains(&set.name)) {
        let is_declared = report.has(&["nodesets", &set.name]);
        let table = if is_declared { "nodesets" } else { "hosts" };
        let name = quoted(&set.name);
        let message = format!("{name} is in no partition, so no job could run on it");
        let help = format!("add {name} to a partition's `nodesets`");
        report.key(&[table, &set.name], message, help);
    }
}
