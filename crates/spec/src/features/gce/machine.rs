//! The VM settings of one host or nodeset, with the provider's defaults filled in.

use std::collections::BTreeMap;

use super::keys::{GceMachineKeys, GceProviderKeys};
use super::values::{GceImage, GceName, valid_names};
use super::{Engine, family, rules};
use crate::features::cloud::CloudMachineKeys;
use crate::report::Report;
use crate::{Cluster, Host, Nodeset, Role};

#[derive(Debug, Clone, PartialEq)]
pub struct Vm {
    /// Best first. Never empty; a host has one.
    pub machine_types: Vec<String>,
    /// A path that starts with `projects/`. `None` means the stock image of the VM's operating system.
    pub image: Option<String>,
    /// In order of preference. Empty means all of the region's zones.
    pub zones: Vec<String>,
    pub spot: bool,
    pub spot_fallback: bool,
    /// Never `Auto`.
    pub engine: Engine,
    pub flex_start: Option<FlexStart>,
    pub reservation: Option<String>,
    pub compact: bool,
    pub topology: bool,
    pub health_check_port: Option<u16>,
    /// The type and number of the GPUs that don't come with the machine type.
    pub attached_gpus: Option<(String, u32)>,
    pub boot_disk_gib: u64,
    pub disk_type: String,
    pub disks: Vec<Disk>,
    pub local_ssds: u32,
    pub labels: BTreeMap<String, String>,
    pub service_account: Option<String>,
    pub shielded: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FlexStart {
    pub run_seconds: u64,
    pub wait_seconds: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Disk {
    pub name: String,
    pub gib: u64,
    pub kind: String,
    pub is_preserved: bool,
}

/// The provider's defaults for its VMs.
pub(super) struct Defaults<'d> {
    pub keys: &'d GceProviderKeys,
    pub region: &'d str,
    pub zones: Vec<String>,
    pub image: Option<String>,
    pub has_credentials: bool,
    pub has_slurm: bool,
}

type Keys<'k> = (&'k CloudMachineKeys, &'k GceMachineKeys);

impl Vm {
    pub fn has_gpus(&self) -> bool {
        let mut types = self.machine_types.iter();
        self.attached_gpus.is_some() || types.any(|name| family::comes_with_gpus(name))
    }
}

pub(super) fn of_host(
    cluster: &Cluster,
    host: &Host,
    keys: Keys<'_>,
    provider: &Defaults<'_>,
    report: &mut Report<'_>,
) -> Vm {
    let table = ["hosts", &host.name];
    let mut vm = fill(table, keys, provider, "n2-standard-4", report);
    if host.roles.contains(&Role::Control) {
        let usual = (!provider.has_credentials).then_some("default");
        let shared = provider.keys.service_account.as_deref().or(usual);
        vm.service_account = vm.service_account.or(shared.map(String::from));
    }
    let as_node = cluster.machines().find(|machine| machine.name == host.name);
    let as_node = as_node.and_then(|machine| machine.nodeset);
    vm.attached_gpus = as_node.and_then(|set| rules::attached_gpus(table, set, &vm, report));
    rules::check_host(&host.name, &vm, report);
    vm
}

pub(super) fn of_nodeset(
    set: &Nodeset,
    keys: Keys<'_>,
    provider: &Defaults<'_>,
    report: &mut Report<'_>,
) -> Vm {
    let table = ["nodesets", &set.name];
    let mut vm = fill(table, keys, provider, "n2-standard-2", report);
    let ranks_gpus = vm.machine_types.len() > 1 && (set.gpus.is_some() || vm.has_gpus());
    vm.engine = match (keys.1.engine, provider.keys.engine) {
        (Some(own @ (Engine::Mig | Engine::Bulk)), _) => own,
        _ if vm.flex_start.is_some() => Engine::Mig,
        (None, Some(Engine::Mig)) => Engine::Mig,
        (None, Some(Engine::Bulk)) => Engine::Bulk,
        _ if !provider.has_slurm && !ranks_gpus => Engine::Mig,
        _ => Engine::Bulk,
    };
    vm.attached_gpus = rules::attached_gpus(table, set, &vm, report);
    rules::check_nodeset(set, &vm, provider.has_slurm, report);
    vm
}

fn fill(
    [table, name]: [&str; 2],
    (shared, keys): Keys<'_>,
    provider: &Defaults<'_>,
    default_type: &str,
    report: &mut Report<'_>,
) -> Vm {
    let project = provider.keys.project.as_deref().unwrap_or_default();
    let path = |key| [table, name, key];
    let zones = valid_names::<GceName>(&path("zones"), &*shared.zones, report);
    let mut machine_types =
        valid_names::<GceName>(&path("machine_type"), &*shared.machine_type, report);
    let image = valid_names::<GceImage>(&path("image"), &shared.image, report).pop();
    let disk_type = valid_names::<GceName>(&path("disk_type"), &shared.disk_type, report).pop();
    rules::check_zones(&path("zones"), &zones, provider.region, report);
    rules::check_labels(&path("labels"), &keys.labels, report);
    rules::check_machine_types(&path("machine_type"), &machine_types, report);
    if machine_types.is_empty() {
        machine_types.push(default_type.into());
    }
    let default_disk = match machine_types
        .iter()
        .any(|name| family::needs_hyperdisk(name))
    {
        true => "hyperdisk-balanced",
        false => "pd-balanced",
    };
    let disk_type = disk_type.as_deref().unwrap_or(default_disk);
    let mut disks = Vec::new();
    for (disk, given) in keys.disks.iter() {
        if given.size.is_none() {
            let help = "add it, like `size = \"500GiB\"`";
            report.missing(&[table, name, "disks", disk], "size", help);
        }
        disks.push(Disk {
            name: disk.into(),
            gib: given.size.map_or(0, |size| size.gib),
            kind: given.r#type.as_deref().unwrap_or(disk_type).into(),
            is_preserved: given.preserve.unwrap_or(false),
        });
    }
    let image = image.as_deref().or(provider.image.as_deref());
    let labels = provider.keys.labels.iter().chain(keys.labels.iter());
    Vm {
        image: image.map(|image| match image.starts_with("projects/") {
            true => image.into(),
            false => format!("projects/{project}/global/images/{image}"),
        }),
        zones: match zones.is_empty() {
            true => provider.zones.clone(),
            false => zones,
        },
        spot: keys.spot.unwrap_or(false),
        spot_fallback: keys.spot_fallback.unwrap_or(false),
        engine: Engine::Bulk,
        flex_start: keys.flex_start.map(|run| FlexStart {
            run_seconds: run.0.as_secs(),
            wait_seconds: keys.flex_start_wait.map_or(7200, |wait| wait.0.as_secs()),
        }),
        reservation: keys.reservation.as_deref().map(String::from),
        compact: keys.compact.unwrap_or(false),
        topology: keys.topology.unwrap_or(false),
        health_check_port: keys.health_check_port.map(|port| port.u16()),
        attached_gpus: None,
        boot_disk_gib: shared.boot_disk_size.map_or(50, |size| size.gib),
        disk_type: disk_type.into(),
        local_ssds: keys.local_ssds.map_or(0, |count| count.u32()),
        labels: labels
            .filter_map(|(key, value)| Some((key.into(), value.as_deref()?.into())))
            .collect(),
        service_account: keys.service_account.as_deref().map(String::from),
        shielded: keys.shielded,
        machine_types,
        disks,
    }
}
