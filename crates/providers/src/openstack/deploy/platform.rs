//! What the roles are told about the cloud and its machines.

use anyhow::Result;
use host::{Cpus, Facts};
use spec::features::openstack::{Network, Server};
use spec::{Cluster, Nodeset};

use super::catalog::Catalog;
use super::inventory::Inventory;
use super::{METADATA, PlanInputs, cloud_of, layout};
use crate::MachinePlan;
use crate::cloud::facts;
use crate::openstack::Guests;

pub fn preview(cluster: &Cluster) -> Result<MachinePlan> {
    let inputs = PlanInputs {
        cloud: cloud_of(cluster)?,
        inventory: Inventory::default(),
        catalog: Catalog::default(),
        os: cluster.os.unwrap_or_default(),
        is_rehearsal: false,
        metadata: METADATA,
        cluster,
    };
    plan(&inputs, None)
}

/// Without the changes to the cloud.
pub fn plan(inputs: &PlanInputs<'_>, guests: Option<&Guests>) -> Result<MachinePlan> {
    let PlanInputs {
        cluster,
        cloud,
        catalog,
        ..
    } = inputs;
    let basis = facts::basis(cluster, inputs.is_rehearsal)?;
    let of = |name: &str, server| {
        let set = cluster.nodesets.iter().find(|set| set.name == name);
        least(inputs, server, set, &basis)
    };
    let hosts = cloud.hosts.iter().map(|(name, server)| of(name, server));
    let nodesets = (cloud.nodesets.iter()).map(|(name, server)| (name.clone(), of(name, server)));
    let networks = match &cloud.network {
        Network::Own { range, .. } => vec![range.clone()],
        Network::Existing { .. } => catalog.existing.clone().unwrap_or_default().1,
    };
    let address = |name| {
        let mut fixed = inputs.inventory.port(name)?.details.fixed_ips.iter();
        fixed.find_map(|fixed| fixed.ip_address.parse().ok())
    };
    let addresses = cloud.hosts.keys().map(|name| (name, address(name)));
    let waits = cloud
        .nodesets
        .values()
        .filter_map(|server| layout::deploy_seconds(catalog, server));
    let for_roles = proto::Cloud {
        queue_seconds: waits.max().unwrap_or(0),
        // Nova's has no credentials to guard, and gives no notice of anything.
        metadata: None,
        tells_topology: false,
        networks,
    };
    Ok(MachinePlan {
        os: inputs.os,
        new_machine: facts::largest(hosts).unwrap_or_else(|| basis.clone()),
        cloud_machines: nodesets.collect(),
        platform: facts::platform(
            addresses,
            for_roles,
            guests.map(|guests| &guests.shares_dir),
        ),
        changes: Vec::new(),
    })
}

/// What every one of its machines has at least. A flavor that was not read is taken to fit the file.
fn least(inputs: &PlanInputs<'_>, server: &Server, set: Option<&Nodeset>, basis: &Facts) -> Facts {
    let flavors = || {
        server
            .flavors
            .iter()
            .filter_map(|name| inputs.catalog.flavor(name))
    };
    let smallest = flavors()
        .map(|flavor| (flavor.cpus, flavor.threads_per_core))
        .min();
    let (cpus, threads_per_core) =
        smallest.unwrap_or((set.and_then(|set| set.cpus).unwrap_or(2), 1));
    let memory_mib = flavors()
        .map(|flavor| facts::usable_mib(flavor.memory_mib))
        .min();
    Facts {
        os: set
            .and_then(|set| set.os)
            .unwrap_or(inputs.os)
            .name()
            .into(),
        cpus: Cpus {
            sockets: 1,
            cores_per_socket: cpus / threads_per_core,
            threads_per_core,
            restricted: false,
        },
        memory_mib: memory_mib
            .or(set.and_then(|set| set.memory_mib))
            .unwrap_or(4096),
        // A flavor names its PCI devices only by the site's own aliases.
        gpu_cards: set
            .and_then(|set| set.gpus.as_ref())
            .map_or(0, |gpus| gpus.count),
        gpus: Vec::new(),
        ..basis.clone()
    }
}
