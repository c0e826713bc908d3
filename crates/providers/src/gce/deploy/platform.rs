//! What the roles are told about the cloud and its machines.

use std::net::Ipv4Addr;

use anyhow::Result;
use host::Facts;
use spec::Cluster;
use spec::features::gce::Network;

use super::catalog::Catalog;
use super::survey::{Kind, Survey};
use super::{Scene, gce_of, ground};
use crate::MachinePlan;
use crate::common::facts;
use crate::gce::Rehearsal;
use crate::gce::mark::Owner;

const METADATA: (Ipv4Addr, u16) = (Ipv4Addr::new(169, 254, 169, 254), 80);

pub fn preview(cluster: &Cluster) -> Result<MachinePlan> {
    let gce = gce_of(cluster)?;
    let owner = Owner {
        cluster: cluster.name.clone(),
        id: String::new(),
        region: gce.region.clone(),
    };
    let scene = Scene {
        outworn: Vec::new(),
        survey: Survey {
            owner,
            zones: Vec::new(),
            found: Vec::new(),
            subnetwork: None,
        },
        catalog: Catalog::default(),
        os: cluster.os.unwrap_or_default(),
        is_rehearsal: false,
        cluster,
        gce,
    };
    let site = gce.hosts.is_empty().then(|| crate::ssh::preview(cluster));
    plan(&scene, site.transpose()?, None)
}

/// Without the changes to the cloud.
pub fn plan(
    scene: &Scene<'_>,
    site: Option<MachinePlan>,
    rehearsal: Option<&Rehearsal>,
) -> Result<MachinePlan> {
    let Scene {
        cluster,
        gce,
        catalog,
        ..
    } = scene;
    let os = site.as_ref().map_or(scene.os, |site| site.os);
    let like = facts::basis(cluster, rehearsal.is_some())?;
    let facts = |vm, own: Option<spec::Os>| Facts {
        os: own.unwrap_or(os).name().into(),
        ..catalog.least(vm, &like)
    };
    let largest = facts::largest(gce.hosts.values().map(|vm| facts(vm, None)));
    let mut plan = site.unwrap_or_else(|| MachinePlan {
        new_machine: largest.unwrap_or_else(|| like.clone()),
        platform: Default::default(),
        cloud_machines: Default::default(),
        changes: Vec::new(),
        os,
    });
    for set in &cluster.nodesets {
        let vm = gce.nodesets.get(&set.name);
        plan.cloud_machines
            .extend(vm.map(|vm| (set.name.clone(), facts(vm, set.os))));
    }

    let range = match &gce.network {
        Network::Own { range } => Some(range.as_str()),
        Network::Existing { .. } => ground::existing(scene, "ipCidrRange"),
    };
    let first = range.and_then(|it| it.split('/').next()?.parse().ok());
    let first = first.unwrap_or(Ipv4Addr::new(10, 0, 0, 0)).to_bits();
    for (name, place) in gce.hosts.keys().zip(2..) {
        let found = scene.survey.of_host(Kind::Address, name);
        let found = found.and_then(|it| it["address"].as_str()?.parse().ok());
        // Google chooses one when it is reserved, and `up` then plans again.
        let address = found.unwrap_or(Ipv4Addr::from_bits(first.saturating_add(place)));
        plan.platform
            .addresses
            .insert(name.clone(), address.to_string());
    }
    let waits = gce.nodesets.values().filter_map(|vm| vm.flex_start);
    plan.platform.cloud = Some(proto::Cloud {
        networks: range.into_iter().map(String::from).collect(),
        metadata: rehearsal
            .map(|it| it.metadata)
            .or(gce.endpoint.is_none().then_some(METADATA)),
        queue_seconds: waits.map(|it| it.wait_seconds).max().unwrap_or(0),
        tells_topology: gce.nodesets.values().any(|vm| vm.topology),
    });
    if let Some(rehearsal) = rehearsal {
        plan.platform.sandbox.get_or_insert_with(|| proto::Sandbox {
            shares_dir: rehearsal.shares_dir.clone(),
            operator_key: None,
        });
    }
    Ok(plan)
}
