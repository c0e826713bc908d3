//! Nodesets: their sizes, their nodes' names and their hardware.

use slurm::{Version, hostlist};

use super::{hosts, settings};
use crate::features::isolation::{self, JobLabel};
use crate::features::{elastic, equipment};
use crate::file::{self, File, Hardware, NodesetTable};
use crate::read::{ENTRY_NAME, List};
use crate::report::{Mistake, Report, quoted};
use crate::values::{Hostlist, Int, ProviderKind, bad_hostlist, check_address, check_host_name};
use crate::{Gpus, MAX_NODES, Nodeset, Provider, Role};

/// Less than this can't run slurmd, and is most likely a number of GiB without its unit.
const MIN_MEMORY_MIB: u64 = 64;

/// The nodesets of compute hosts, and then those of `[nodesets]`. A nodeset whose nodes could not be named has no
/// nodes, and its `names` is marked invalid.
pub fn resolve(
    file: &File,
    cluster: &str,
    provider: &Provider,
    version: Version,
    report: &mut Report<'_>,
) -> Vec<Nodeset> {
    let mut nodesets = Vec::new();
    for (name, host) in file.hosts.iter() {
        if host.roles.has(Role::Compute) {
            let nodes = vec![name.to_owned()];
            nodesets.push(nodeset(
                ["hosts", name],
                nodes,
                &host.hardware,
                version,
                report,
            ));
        }
    }

    let sizes = sizes(file, nodesets.len(), report);
    let is_empty = nodesets.is_empty() && sizes.iter().all(|size| *size == Some(0));
    if is_empty && !report.is_invalid(&["nodesets"]) && !hosts::has_invalid_roles(file, report) {
        let first = file.nodesets.names().next().unwrap_or_default();
        let help = "add a nodeset, like `[nodesets.cpu]` with `static = 2`";
        let path = ["nodesets", first, "static"];
        report.value(&path, "the cluster has no nodes", help);
    }
    for ((name, table), size) in file.nodesets.iter().zip(sizes) {
        let nodes = size.and_then(|size| node_names(cluster, name, table, size, report));
        if nodes.is_none() {
            report.mark_invalid(&["nodesets", name, "names"]);
        }
        let nodes = nodes.unwrap_or_default();
        let is_on_cloud = provider.is_cloud()
            || super::provider::kind(file, table.provider.as_deref())
                .is_some_and(ProviderKind::is_cloud);
        let is_created = is_on_cloud || matches!(provider, Provider::Sandbox { .. });
        let elastic = elastic::of_nodeset(name, &table.elastic, is_created, nodes.len(), report);
        let mut one_each =
            |key, lists| addresses(&["nodesets", name, key], lists, nodes.len(), report);
        nodesets.push(Nodeset {
            addresses: one_each("addresses", &table.addresses),
            internal_addresses: one_each("internal_addresses", &table.internal_addresses),
            os: table.os,
            site_roles: table.roles.of_site().map(String::from).collect(),
            elastic,
            is_on_cloud,
            ..nodeset(["nodesets", name], nodes, &table.hardware, version, report)
        });
    }
    let of_labels = isolation::job_labels(file);
    for set in &mut nodesets {
        set.gres.extend(of_labels.iter().flat_map(JobLabel::gres));
    }
    nodesets
}

/// One address for each of that many nodes, or none.
pub fn addresses(
    path: &[&str],
    lists: &List<Hostlist>,
    nodes: usize,
    report: &mut Report<'_>,
) -> Vec<String> {
    let given = count(lists);
    if given == 0 || nodes == 0 || report.is_invalid(path) {
        return Vec::new();
    }
    let checked = match given == nodes as u64 {
        true => expand(lists).and_then(|all| {
            all.iter()
                .try_for_each(|one| check_address(one))
                .and(Ok(all))
        }),
        false => Err(Mistake::new(
            format!("the list has {given} addresses for {nodes} nodes"),
            "list one address for each node, in the order of the node names",
        )),
    };
    checked
        .map_err(|bad| report.value(path, bad.message, bad.help))
        .unwrap_or_default()
}

/// Counts every nodeset before any name is made, so that too many nodes cost no memory.
fn sizes(file: &File, compute_hosts: usize, report: &mut Report<'_>) -> Vec<Option<usize>> {
    let mut room = MAX_NODES.saturating_sub(compute_hosts);
    let mut sizes = Vec::new();
    for (name, table) in file.nodesets.iter() {
        let size = size(name, table, report).map(|size| size.try_into().unwrap_or(usize::MAX));
        let Some(left) = room.checked_sub(size.unwrap_or(0)) else {
            let key = if table.names.is_empty() {
                "static"
            } else {
                "names"
            };
            let message =
                format!("this nodeset takes the cluster past the limit of {MAX_NODES} nodes");
            report.value(&["nodesets", name, key], message, "declare fewer nodes");
            return vec![None; file.nodesets.iter().len()];
        };
        room = left;
        sizes.push(size);
    }
    sizes
}

fn size(name: &str, table: &NodesetTable, report: &mut Report<'_>) -> Option<u64> {
    let burst = table.elastic.burst.map(Int::u64);
    let stated = table.r#static.map(|count| count.u64() + burst.unwrap_or(0));
    if report.is_invalid(&["nodesets", name, "names"]) {
        return None;
    }
    if table.names.is_empty() {
        let stated = stated.or(burst);
        if stated.is_none() && !report.is_invalid(&["nodesets", name, "burst"]) {
            let help =
                "set a size, like `static = 2`, or list the nodes, like `names = \"cn[1-2]\"`";
            report.missing(&["nodesets", name], "static", help);
        }
        return stated;
    }
    let named = count(&table.names);
    match stated {
        Some(stated) if stated != named && named <= MAX_NODES as u64 => {
            let keys = if burst.is_some() {
                "`static` with `burst`"
            } else {
                "`static`"
            };
            let message = format!("{keys} is {stated}, but `names` lists {named}");
            let help = "correct the count, or remove `static`";
            report.value(&["nodesets", name, "static"], message, help);
            None
        }
        None if burst > Some(named) => {
            let message = format!("`burst` is more than the {named} nodes in `names`");
            let help = "list the burst nodes in `names` too, after the static nodes";
            report.value(&["nodesets", name, "burst"], message, help);
            None
        }
        _ => Some(named),
    }
}

/// How many hosts the lists name together.
pub fn count(lists: &List<Hostlist>) -> u64 {
    let counts = lists.strs().filter_map(|list| hostlist::count(list).ok());
    counts.fold(0, u64::saturating_add)
}

/// The names in the lists, which the caller has counted.
pub fn expand(lists: &List<Hostlist>) -> Result<Vec<String>, Mistake> {
    let mut names = Vec::new();
    for list in lists.strs() {
        names.extend(hostlist::expand(list, MAX_NODES).map_err(|error| bad_hostlist(&error))?);
    }
    Ok(names)
}

fn node_names(
    cluster: &str,
    name: &str,
    table: &NodesetTable,
    size: usize,
    report: &mut Report<'_>,
) -> Option<Vec<String>> {
    let check = |node: &str| {
        check_host_name(node).map_err(|mistake| Mistake {
            message: format!(
                "a node can't be named {}: {}",
                quoted(node),
                mistake.message
            ),
            ..mistake
        })
    };
    if !table.names.is_empty() {
        let nodes = expand(&table.names);
        let nodes = nodes.and_then(|nodes| nodes.iter().try_for_each(|n| check(n)).and(Ok(nodes)));
        let path = ["nodesets", name, "names"];
        return nodes
            .map_err(|bad| report.value(&path, bad.message, bad.help))
            .ok();
    }
    if report.is_invalid(&["nodesets", name, ENTRY_NAME]) {
        return None;
    }
    let node = |index: usize| format!("{cluster}-{name}-{index}");
    if let Some(Err(mistake)) = size.checked_sub(1).map(|last| check(&node(last))) {
        let help = "rename the nodeset, or name its nodes, like `names = \"cn[1-2]\"`";
        report.key(&["nodesets", name], mistake.message, help);
        return None;
    }
    if report.is_invalid(&["cluster", "name"]) {
        // What refers to these nodes can't be checked until the cluster has its name.
        report.mark_invalid(&["nodesets", name, "names"]);
    }
    Some((0..size).map(node).collect())
}

fn nodeset(
    [table, name]: [&str; 2],
    nodes: Vec<String>,
    hardware: &Hardware,
    version: Version,
    report: &mut Report<'_>,
) -> Nodeset {
    let memory_mib = hardware.memory.map(|memory| memory.mib);
    let reserved_memory_mib = hardware.reserved_memory.map(|memory| memory.mib);
    match (memory_mib, reserved_memory_mib) {
        (Some(memory), _) if memory < MIN_MEMORY_MIB => {
            let message = format!("{memory} MiB is too little memory for a node");
            let help = "a bare number is MiB; add a unit, like \"2GiB\"";
            report.value(&[table, name, "memory"], message, help);
        }
        (Some(memory), Some(reserved)) if reserved >= memory => {
            let help = format!("reserve less than the node's {memory} MiB");
            let path = [table, name, "reserved_memory"];
            report.value(&path, "`reserved_memory` leaves no memory for jobs", help);
        }
        _ => {}
    }

    for gres in hardware.gres.names() {
        if gres.eq_ignore_ascii_case("gpu") {
            let help = "write `gpus = 2`, or `gpus = { count = 2, model = \"a100\" }`";
            let path = [table, name, "gres", gres];
            report.key(&path, "GPUs can't be declared in `gres`", help);
        }
    }
    let gres = hardware.gres.iter();
    let gres = gres.filter_map(|(gres, count)| Some((gres.to_owned(), (*count)?.u64())));

    Nodeset {
        name: name.to_owned(),
        equipment: equipment::resolve([table, name], &hardware.equipment, &nodes, report),
        nodes,
        site_roles: Vec::new(),
        addresses: Vec::new(),
        internal_addresses: Vec::new(),
        os: None,
        elastic: None,
        is_on_cloud: false,
        cpus: hardware.cpus.map(Int::u32),
        memory_mib,
        reserved_memory_mib,
        gpus: gpus(&[table, name, "gpus"], &hardware.gpus, report),
        gres: gres.collect(),
        features: hardware.features.strings(),
        weight: hardware.weight.map(Int::u32),
        scratch: hardware.scratch.as_deref().map(String::from),
        slurm: settings::node_line([table, name], &hardware.slurm, version, report),
    }
}

fn gpus(path: &[&str], gpus: &file::Gpus, report: &mut Report<'_>) -> Option<Gpus> {
    let (count, model) = match gpus {
        file::Gpus::None => return None,
        file::Gpus::Count(count) => (Some(*count), None),
        file::Gpus::Table(table) => (table.count, table.model.as_deref()),
    };
    if count.is_none() {
        report.missing(path, "count", "add the GPUs per node, like `count = 2`");
    }
    let count = count?.u32();
    let model = model.map(str::to_owned);
    Some(Gpus { count, model })
}
