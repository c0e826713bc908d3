//! What the roles are told about the cloud and its machines.

use std::net::Ipv4Addr;

use anyhow::Result;
use host::Facts;
use spec::Cluster;
use spec::features::gce::Network;

use super::catalog::Catalog;
use super::inventory::Inventory;
use super::{PlanInputs, gce_of};
use crate::MachinePlan;
use crate::cloud::facts;
use crate::gce::Rehearsal;

const METADATA: (Ipv4Addr, u16) = (Ipv4Addr::new(169, 254, 169, 254), 80);

pub fn preview(cluster: &Cluster) -> Result<MachinePlan> {
    let gce = gce_of(cluster)?;
    let inputs = PlanInputs {
        to_replace: Vec::new(),
        inventory: Inventory::default(),
        catalog: Catalog::default(),
        os: cluster.os.unwrap_or_default(),
        is_rehearsal: false,
        startup_line: String::new(),
        cluster,
        gce,
    };
    plan(&inputs, None)
}

/// Without the changes to the cloud.
pub fn plan(inputs: &PlanInputs<'_>, rehearsal: Option<&Rehearsal>) -> Result<MachinePlan> {
    let PlanInputs {
        cluster,
        gce,
        catalog,
        ..
    } = inputs;
    let os = inputs.os;
    let like = facts::basis(cluster, rehearsal.is_some())?;
    let facts = |vm, own: Option<spec::Os>| Facts {
        os: own.unwrap_or(os).name().into(),
        ..catalog.least(vm, &like)
    };
    let largest = facts::largest(gce.hosts.values().map(|vm| facts(vm, None)));
    let nodesets = cluster.nodesets.iter();
    let nodesets = nodesets.filter_map(|set| {
        Some((
            set.name.clone(),
            facts(gce.nodesets.get(&set.name)?, set.os),
        ))
    });
    let range = match &gce.network {
        Network::Own { range } => Some(range.as_str()),
        Network::Existing { .. } => {
            (inputs.inventory.existing.as_ref()).map(|found| &*found.ip_cidr_range)
        }
    };
    let address = |name| inputs.inventory.address(name)?.parse().ok();
    let hosts = gce.hosts.keys().map(|name| (name, address(name)));
    let waits = gce.nodesets.values().filter_map(|vm| vm.flex_start);
    let cloud = proto::Cloud {
        networks: range.into_iter().map(String::from).collect(),
        metadata: rehearsal
            .map(|rehearsal| rehearsal.metadata)
            .or(gce.endpoint.is_none().then_some(METADATA)),
        queue_seconds: waits.map(|flex| flex.wait_seconds).max().unwrap_or(0),
        tells_topology: gce.nodesets.values().any(|vm| vm.topology),
    };
    Ok(MachinePlan {
        new_machine: largest.unwrap_or_else(|| like.clone()),
        platform: facts::platform(
            hosts,
            cloud,
            rehearsal.map(|rehearsal| &rehearsal.shares_dir),
        ),
        cloud_machines: nodesets.collect(),
        changes: Vec::new(),
        os,
    })
}
