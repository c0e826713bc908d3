//! Finds the project's resources that have the cluster's labels.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use spec::features::gce::{Gce, Network};

use super::{Google, locked};
use crate::gce::api::{self, Instance, text};
use crate::gce::labels::{self, Owner};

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

pub struct Inventory {
    pub owner: Owner,
    /// All of the region's zones.
    pub zones: Vec<String>,
    pub found: Vec<(Kind, Value)>,
    /// The site's own subnetwork, if the file names one.
    pub subnetwork: Option<Value>,
}

impl Inventory {
    /// With `is_for_removal`, also the nodes and their disks, but only what names each.
    pub fn read(google: &Google, is_for_removal: bool) -> Result<Self> {
        let zones = zones(google)?;
        let list = |(kind, ..): (Kind, _, _)| -> Result<Vec<(Kind, Value)>> {
            let found = match kind {
                Kind::Vm | Kind::Disk if is_for_removal => {
                    zonal(google, kind, &[], "id,name,selfLink,labels")?
                }
                Kind::Vm => host_resources(google)?,
                Kind::Disk => data_disks(google)?,
                Kind::Template => labelled(
                    google,
                    kind,
                    "id,name,selfLink,description,creationTimestamp,properties(labels,machineType,scheduling)",
                )?,
                _ => labelled(google, kind, "")?,
            };
            Ok(found.into_iter().map(|resource| (kind, resource)).collect())
        };
        let found = host::parallel::map(KINDS, list);
        let found = found.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let id = only_id(google, found.iter().map(|(_, resource)| resource))?;
        let subnetwork = match &google.gce.network {
            Network::Existing {
                network,
                subnetwork,
            } if !is_for_removal => Some(existing(google, network.as_deref(), subnetwork)?),
            _ => None,
        };
        let owner = Owner {
            cluster: google.name.clone(),
            id: id.unwrap_or_else(|| google.new_id.clone()),
            region: google.gce.region.clone(),
        };
        Ok(Self {
            owner,
            zones,
            found,
            subnetwork,
        })
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        let found = self.found.iter();
        found
            .filter(move |(own, _)| *own == kind)
            .map(|(_, resource)| resource)
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.all(kind).find(|resource| resource["name"] == name)
    }

    pub fn of_host(&self, kind: Kind, host: &str) -> Option<&Value> {
        self.all(kind)
            .find(|resource| labels::read(resource, labels::HOST) == host)
    }
}

pub fn hosts(google: &Google) -> Result<Vec<Instance>> {
    Ok(api::parse_all(host_resources(google)?)?)
}

fn host_resources(google: &Google) -> Result<Vec<Value>> {
    let vms = zonal(google, Kind::Vm, &[(labels::KIND, "host")], "")?;
    only_id(google, vms.iter())?;
    Ok(vms)
}

pub fn data_disks(google: &Google) -> Result<Vec<Value>> {
    zonal(google, Kind::Disk, &[(labels::KIND, "data")], "")
}

/// The nodes' VMs, with only their labels.
pub fn nodes(google: &Google, owner: &Owner) -> Result<Vec<Value>> {
    zonal(
        google,
        Kind::Vm,
        &[(labels::ID, &owner.id), (labels::KIND, "node")],
        "labels",
    )
}

/// The zone of a VM or a disk.
pub fn zone_of(resource: &Value) -> &str {
    let mut parts = api::path_of(&resource["selfLink"]).split('/');
    parts.nth(3).unwrap_or_default()
}

fn zones(google: &Google) -> Result<Vec<String>> {
    let mut zones = locked(&google.zones);
    if zones.is_empty() {
        let Gce {
            project, region, ..
        } = &google.gce;
        let found = google
            .api
            .get(&format!("projects/{project}/regions/{region}"), &[]);
        let found = found
            .with_context(|| format!("can't read the region {region} of the project {project}"))?;
        zones.extend(
            api::items(&found["zones"])
                .iter()
                .map(|link| api::name_of(link).into()),
        );
        zones.sort();
        anyhow::ensure!(!zones.is_empty(), "Google names no zone in {region}");
    }
    Ok(zones.clone())
}

fn zonal(google: &Google, kind: Kind, more: &[(&str, &str)], fields: &str) -> Result<Vec<Value>> {
    let labels = [&[(labels::CLUSTER, &*google.name)], more].concat();
    let filter = labels::filter(&labels);
    let list = |zone: String| {
        google
            .api
            .list::<Value>(&kind.collection(&google.gce, &zone), &filter, fields)
    };
    let lists = host::parallel::map(zones(google)?, list).into_iter();
    let lists = lists.collect::<Result<Vec<_>, _>>();
    let mut found = lists
        .with_context(|| format!("can't list the {}s", kind.noun()))?
        .concat();
    found.retain(|resource| labels::has_all(resource, &labels));
    Ok(found)
}

fn labelled(google: &Google, kind: Kind, fields: &str) -> Result<Vec<Value>> {
    let (path, mut found) = (kind.collection(&google.gce, ""), Vec::new());
    let keep = |resource: Value| {
        found.extend((labels::read(&resource, labels::CLUSTER) == google.name).then_some(resource))
    };
    (google.api.each(&path, "", fields, keep)).with_context(|| format!("can't list {path}"))?;
    Ok(found)
}

fn only_id<'v>(google: &Google, found: impl Iterator<Item = &'v Value>) -> Result<Option<String>> {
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
                "something in {project} is marked `{}={name}`, but has no valid `{}`",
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
             their labels or descriptions; remove those of all but one by hand",
            labels::ID,
            Vec::from_iter(several.iter().map(|(id, _)| format!("{id:?}"))).join(" or ")
        ),
    }
}

fn existing(google: &Google, network: Option<&str>, path: &str) -> Result<Value> {
    let found = google.api.get(path, &[]);
    let found = found.with_context(|| format!("can't read the subnetwork {path}"))?;
    let own = api::path_of(&found["network"]);
    if let Some(network) = network.filter(|network| *network != own) {
        bail!(
            "the subnetwork {} is in {own}, not in {network}",
            text(&found["name"])
        );
    }
    Ok(found)
}
