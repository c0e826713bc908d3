//! `check`: validates the cluster file.

use anyhow::Result;
use serde_json::json;

use crate::{Exit, args::Global, cluster, console::Terminal, show::counted};

pub fn run(global: &Global, terminal: &Terminal) -> Result<Exit> {
    let loaded = cluster::load(global)?;
    let cluster = &loaded.cluster;
    let nodes: usize = cluster
        .nodesets
        .iter()
        .map(|nodeset| nodeset.nodes.len())
        .sum();
    let (hosts, partitions, users) = (
        cluster.hosts.len(),
        cluster.partitions.len(),
        cluster.users.len(),
    );
    let result = json!({
        "valid": true,
        "problems": [],
        "cluster": cluster.name,
        "hosts": hosts,
        "nodes": nodes,
        "partitions": partitions,
        "users": users,
        "environments": loaded.environments(),
    });
    let counts = [
        (hosts, "host"),
        (nodes, "node"),
        (partitions, "partition"),
        (users, "user"),
    ];
    let counts = counts.map(|(count, what)| counted(count, what)).join(", ");
    terminal.result(&result, |_| {
        format!(
            "{} is valid: {} has {counts}.",
            global.file.display(),
            cluster.name
        )
    })?;
    Ok(Exit::Done)
}
