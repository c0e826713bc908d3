//! What the roles are told about the cloud and its machines.

use std::net::Ipv4Addr;

use anyhow::Result;
use host::{Cpus, Facts};
use spec::features::openstack::{Network, Server};
use spec::{Cluster, Nodeset};

use super::catalog::Catalog;
use super::survey::{Kind, Survey};
use super::{METADATA, Scene, cloud_of, layout};
use crate::MachinePlan;
use crate::common::{facts, items};
use crate::openstack::Guests;

pub fn preview(cluster: &Cluster) -> Result<MachinePlan> {
    let scene = Scene {
        cloud: cloud_of(cluster)?,
        survey: Survey::default(),
        catalog: Catalog::default(),
        os: cluster.os.unwrap_or_default(),
        is_rehearsal: false,
        metadata: METADATA,
        cluster,
    };
    plan(&scene, None)
}

/// Without the changes to the cloud.
pub fn plan(scene: &Scene<'_>, guests: Option<&Guests>) -> Result<MachinePlan> {
    let Scene {
        cluster,
        cloud,
        catalog,
        ..
    } = scene;
    let basis = facts::basis(cluster, scene.is_rehearsal)?;
    let of = |name: &str, server| {
        let set = cluster.nodesets.iter().find(|it| it.name == name);
        least(scene, server, set, &basis)
    };
    let hosts = cloud.hosts.iter().map(|(name, it)| of(name, it));
    let mut plan = MachinePlan {
        os: scene.os,
        new_machine: facts::largest(hosts).unwrap_or_else(|| basis.clone()),
        cloud_machines: cloud
            .nodesets
            .iter()
            .map(|(name, it)| (name.clone(), of(name, it)))
            .collect(),
        platform: Default::default(),
        changes: Vec::new(),
    };
    let networks = match &cloud.network {
        Network::Own { range, .. } => vec![range.clone()],
        Network::Existing { .. } => catalog.existing.clone().unwrap_or_default().1,
    };
    let first = networks
        .first()
        .and_then(|it| it.split('/').next()?.parse().ok());
    let first = first.unwrap_or(Ipv4Addr::new(10, 0, 0, 0)).to_bits();
    for (name, place) in cloud.hosts.keys().zip(2..) {
        let port = scene.survey.of_host(Kind::Port, name).into_iter();
        let mut found = port.flat_map(|it| items(&it["fixed_ips"]));
        let found = found.find_map(|it| it["ip_address"].as_str()?.parse().ok());
        // Neutron chooses one when the port is made, and `up` then plans again.
        let address = found.unwrap_or(Ipv4Addr::from_bits(first.saturating_add(place)));
        plan.platform
            .addresses
            .insert(name.clone(), address.to_string());
    }
    let waits = cloud
        .nodesets
        .values()
        .filter_map(|it| layout::deploy_seconds(catalog, it));
    plan.platform.cloud = Some(proto::Cloud {
        queue_seconds: waits.max().unwrap_or(0),
        // Nova's has no credentials to guard, and gives no notice of anything.
        metadata: None,
        tells_topology: false,
        networks,
    });
    plan.platform.sandbox = guests.map(|it| proto::Sandbox {
        shares_dir: it.shares_dir.clone(),
        operator_key: None,
    });
    Ok(plan)
}

/// What every one of its machines has at least. A flavor that was not read is taken to fit the file.
fn least(scene: &Scene<'_>, server: &Server, set: Option<&Nodeset>, basis: &Facts) -> Facts {
    let flavors = || {
        server
            .flavors
            .iter()
            .filter_map(|it| scene.catalog.flavor(it))
    };
    let smallest = flavors().map(|it| (it.cpus, it.threads_per_core)).min();
    let (cpus, threads_per_core) = smallest.unwrap_or((set.and_then(|it| it.cpus).unwrap_or(2), 1));
    let memory_mib = flavors().map(|it| facts::usable_mib(it.memory_mib)).min();
    Facts {
        os: set.and_then(|it| it.os).unwrap_or(scene.os).name().into(),
        cpus: Cpus {
            sockets: 1,
            cores_per_socket: cpus / threads_per_core,
            threads_per_core,
            restricted: false,
        },
        memory_mib: memory_mib
            .or(set.and_then(|it| it.memory_mib))
            .unwrap_or(4096),
        // A flavor names its PCI devices only by the site's own aliases.
        gpu_cards: set.and_then(|it| it.gpus.as_ref()).map_or(0, |it| it.count),
        gpus: Vec::new(),
        ..basis.clone()
    }
}
