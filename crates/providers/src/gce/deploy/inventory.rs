//! Finds the project's resources that have the cluster's labels.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use spec::features::gce::{Gce, Network};

use super::{Google, locked};
use crate::gce::api::{
    self, Address, Disk, Firewall, Instance, InstanceGroup, InstanceTemplate, Reply, Resource,
    Subnetwork,
};
use crate::gce::labels::{self, Labelled, Owner};

pub const DATA: &[(&str, &str)] = &[(labels::KIND, "data")];
const HOSTS: &[(&str, &str)] = &[(labels::KIND, "host")];
const TEMPLATE_FIELDS: &str =
    "id,name,selfLink,description,creationTimestamp,properties(labels,machineType,scheduling)";

/// Each kind is created after the kinds above, and deleted before them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Network,
    Subnetwork,
    Firewall,
    Router,
    Address,
    Disk,
    HealthCheck,
    Policy,
    Template,
    Vm,
    Group,
}

const KINDS: [(Kind, &str, &str); 11] = [
    (Kind::Network, "network", "global/networks"),
    (Kind::Subnetwork, "subnetwork", "REGION/subnetworks"),
    (Kind::Firewall, "firewall rule", "global/firewalls"),
    (Kind::Router, "router", "REGION/routers"),
    (Kind::Address, "address", "REGION/addresses"),
    (Kind::Disk, "disk", "ZONE/disks"),
    (Kind::HealthCheck, "health check", "global/healthChecks"),
    (Kind::Policy, "placement policy", "REGION/resourcePolicies"),
    (
        Kind::Template,
        "instance template",
        "global/instanceTemplates",
    ),
    (Kind::Vm, "VM", "ZONE/instances"),
    (
        Kind::Group,
        "instance group",
        "REGION/instanceGroupManagers",
    ),
];

impl Kind {
    pub fn noun(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn collection(self, gce: &Gce, zone: &str) -> String {
        let rest = KINDS[self as usize].2;
        let rest = rest.replace("REGION", &format!("regions/{}", gce.region));
        format!(
            "projects/{}/{}",
            gce.project,
            rest.replace("ZONE", &format!("zones/{zone}"))
        )
    }
}

#[derive(Default)]
pub struct Inventory {
    pub owner: Owner,
    /// All of the region's zones.
    pub zones: Vec<String>,
    /// Every resource. The lists below repeat the kinds whose details matter.
    pub found: Vec<(Kind, Resource)>,
    pub subnetworks: Vec<Resource<Subnetwork>>,
    pub firewalls: Vec<Resource<Firewall>>,
    pub addresses: Vec<Resource<Address>>,
    pub disks: Vec<Resource<Disk>>,
    pub templates: Vec<Resource<InstanceTemplate>>,
    pub vms: Vec<Instance>,
    pub groups: Vec<Resource<InstanceGroup>>,
    /// The site's own subnetwork, if the file names one.
    pub existing: Option<Subnetwork>,
}

impl Inventory {
    /// With `is_for_removal`, also finds the nodes and their disks, but reads no details.
    pub fn read(google: &Google, is_for_removal: bool) -> Result<Self> {
        let mut inventory = Self {
            zones: zones(google)?,
            ..Self::default()
        };
        let list = |(kind, ..): (Kind, _, _)| match kind {
            Kind::Vm | Kind::Disk if is_for_removal => {
                in_zones(google, kind, &[], "id,name,selfLink,labels")
            }
            Kind::Vm => in_zones(google, kind, HOSTS, ""),
            Kind::Disk => in_zones(google, kind, DATA, ""),
            Kind::Template => list(
                google,
                &kind.collection(&google.gce, ""),
                "",
                TEMPLATE_FIELDS,
            ),
            _ => list(google, &kind.collection(&google.gce, ""), "", ""),
        };
        for ((kind, noun, _), replies) in KINDS.into_iter().zip(host::parallel::map(KINDS, list)) {
            for reply in replies? {
                let added = inventory.add(&google.name, kind, reply, !is_for_removal);
                added.with_context(|| format!("can't read a {noun} of the project"))?;
            }
        }
        let id = only_id(google, inventory.found.iter().map(|(_, resource)| resource))?;
        inventory.existing = match &google.gce.network {
            Network::Existing {
                network,
                subnetwork,
            } if !is_for_removal => Some(existing(google, network.as_deref(), subnetwork)?),
            _ => None,
        };
        inventory.owner = Owner {
            cluster: google.name.clone(),
            id: id.unwrap_or_else(|| google.new_id.clone()),
            region: google.gce.region.clone(),
        };
        Ok(inventory)
    }

    /// Ignores a resource that is not the cluster's.
    fn add(&mut self, cluster: &str, kind: Kind, reply: Value, has_details: bool) -> Reply<()> {
        let resource: Resource = api::parse(reply.clone())?;
        if labels::read(&resource, labels::CLUSTER) != cluster {
            return Ok(());
        }
        self.found.push((kind, resource));
        match kind {
            _ if !has_details => {}
            Kind::Subnetwork => self.subnetworks.push(api::parse(reply)?),
            Kind::Firewall => self.firewalls.push(api::parse(reply)?),
            Kind::Address => self.addresses.push(api::parse(reply)?),
            Kind::Disk => self.disks.push(api::parse(reply)?),
            Kind::Template => self.templates.push(api::parse(reply)?),
            Kind::Vm => self.vms.push(api::parse(reply)?),
            Kind::Group => self.groups.push(api::parse(reply)?),
            Kind::Network | Kind::Router | Kind::HealthCheck | Kind::Policy => {}
        }
        Ok(())
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        let found = self.found.iter();
        found
            .filter(move |(own, _)| *own == kind)
            .map(|(_, resource)| resource)
    }

    pub fn vm(&self, host: &str) -> Option<&Instance> {
        labels::find(&self.vms, labels::HOST, host)
    }

    /// The host's reserved internal address.
    pub fn address(&self, host: &str) -> Option<&str> {
        let reserved = labels::find(&self.addresses, labels::HOST, host)?;
        reserved.details.address.as_deref()
    }
}

pub fn named<'r, D>(resources: &'r [Resource<D>], name: &str) -> Option<&'r Resource<D>> {
    resources.iter().find(|resource| resource.name == name)
}

pub fn hosts(google: &Google) -> Result<Vec<Instance>> {
    let vms = zonal(google, Kind::Vm, HOSTS, "")?;
    only_id(google, vms.iter())?;
    Ok(vms)
}

/// The nodes' VMs, with little more than their labels.
pub fn nodes(google: &Google, owner: &Owner) -> Result<Vec<Instance>> {
    let labels = [(labels::ID, &*owner.id), (labels::KIND, "node")];
    zonal(
        google,
        Kind::Vm,
        &labels,
        &format!("{},labels", Instance::FIELDS),
    )
}

fn zones(google: &Google) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Region {
        zones: Vec<String>,
    }
    let mut zones = locked(&google.zones);
    if zones.is_empty() {
        let Gce {
            project, region, ..
        } = &google.gce;
        let found = google
            .api
            .get(&format!("projects/{project}/regions/{region}"), &[]);
        let found: Region = found
            .with_context(|| format!("can't read the region {region} of the project {project}"))?;
        zones.extend(found.zones.iter().map(|link| api::last_part(link).into()));
        zones.sort();
        anyhow::ensure!(
            !zones.is_empty(),
            "Google lists no zone in {region}; check `region`"
        );
    }
    Ok(zones.clone())
}

/// The cluster's VMs or disks that have these labels too.
pub fn zonal<T: DeserializeOwned + Labelled>(
    google: &Google,
    kind: Kind,
    more: &[(&str, &str)],
    fields: &str,
) -> Result<Vec<T>> {
    let mut found: Vec<T> = api::parse_all(in_zones(google, kind, more, fields)?)?;
    found.retain(|resource| {
        labels::read(resource, labels::CLUSTER) == google.name && labels::has_all(resource, more)
    });
    Ok(found)
}

fn in_zones(
    google: &Google,
    kind: Kind,
    more: &[(&str, &str)],
    fields: &str,
) -> Result<Vec<Value>> {
    let filter = labels::filter(&[&[(labels::CLUSTER, &*google.name)], more].concat());
    let in_zone = |zone: String| {
        list(
            google,
            &kind.collection(&google.gce, &zone),
            &filter,
            fields,
        )
    };
    let lists = host::parallel::map(zones(google)?, in_zone).into_iter();
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}

fn list(google: &Google, path: &str, filter: &str, fields: &str) -> Result<Vec<Value>> {
    let found = google.api.list(path, filter, fields);
    found.with_context(|| format!("can't list {path}"))
}

fn only_id<'r, R: Labelled + 'r>(
    google: &Google,
    found: impl Iterator<Item = &'r R>,
) -> Result<Option<String>> {
    let owners = found.map(|resource| {
        (
            labels::read(resource, labels::ID),
            labels::read(resource, labels::REGION),
        )
    });
    let (name, project) = (&google.name, &google.gce.project);
    match Vec::from_iter(BTreeSet::from_iter(owners))[..] {
        [] => Ok(None),
        [(id, _)] if id.len() != 16 || !id.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            bail!(
                "a resource in {project} has the label `{}={name}`, but no valid `{}`; delete the resource, or remove that label",
                labels::CLUSTER,
                labels::ID
            )
        }
        [(id, region)] if region == google.gce.region => Ok(Some(id.into())),
        [(_, region)] => bail!(
            "{name} is in the region {region:?}, and can't move. Set `region` back, or choose another name"
        ),
        ref several => bail!(
            "{project} has several clusters named {name}, so none is touched. Their resources have `{}` {} in \
             their labels or descriptions; delete the resources of all but one cluster by hand",
            labels::ID,
            Vec::from_iter(several.iter().map(|(id, _)| format!("{id:?}"))).join(" or ")
        ),
    }
}

fn existing(google: &Google, network: Option<&str>, path: &str) -> Result<Subnetwork> {
    let found = google.api.get(path, &[]);
    let found: Subnetwork = found.with_context(|| format!("can't read the subnetwork {path}"))?;
    let own = api::relative(&found.network);
    if let Some(network) = network.filter(|network| *network != own) {
        let name = api::last_part(path);
        bail!(
            "the subnetwork {name} is in {own}, not in {network}; correct `network`, or remove it"
        );
    }
    Ok(found)
}
