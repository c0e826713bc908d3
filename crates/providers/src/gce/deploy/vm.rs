//! The properties that hosts' VMs and nodes' templates have alike. Pure.

use serde_json::{Value, json};
use spec::Os;
use spec::features::gce::{Engine, Vm, family};

use super::{PlanInputs, network};
use crate::gce::labels::Labels;
use crate::gce::settings;

pub struct VmSpec<'m> {
    pub vm: &'m Vm,
    pub machine_type: &'m str,
    pub spot: bool,
    pub os: Os,
    pub labels: &'m Labels,
    pub script: &'m str,
    /// A template has none, and takes bare names where a VM takes paths.
    pub zone: Option<&'m str>,
}

pub fn image(vm: &Vm, os: Os) -> String {
    let is_arm = vm.machine_types.iter().any(|name| family::is_arm(name));
    let (project, family, x86) = match os {
        Os::Debian13 => ("debian-cloud", "debian-13", ""),
        Os::Debian12 => ("debian-cloud", "debian-12", ""),
        Os::Ubuntu2404 => ("ubuntu-os-cloud", "ubuntu-2404-lts", "-amd64"),
        Os::Rocky9 => ("rocky-linux-cloud", "rocky-linux-9", ""),
        Os::Alma9 => ("almalinux-cloud", "almalinux-9", ""),
        Os::Rhel9 => ("rhel-cloud", "rhel-9", ""),
    };
    let suffix = if is_arm { "-arm64" } else { x86 };
    let stock = || format!("projects/{project}/global/images/family/{family}{suffix}");
    vm.image.clone().unwrap_or_else(stock)
}

/// What a machine can't change without being replaced, but for its type, its zone and Spot.
pub fn immutable_properties(inputs: &PlanInputs<'_>, vm: &Vm, os: Os) -> Value {
    let disks = vm
        .disks
        .iter()
        .map(|disk| json!([disk.name, disk.gib, disk.kind]));
    json!([
        image(vm, os),
        network::subnetwork(inputs),
        [
            json!(vm.boot_disk_gib),
            json!(vm.disk_type),
            json!(vm.local_ssds),
            disks.collect::<Value>()
        ],
        vm.attached_gpus,
        vm.reservation,
        vm.compact,
        vm.service_account,
        vm.shielded,
    ])
}

pub fn properties(inputs: &PlanInputs<'_>, vm_spec: &VmSpec<'_>) -> Value {
    let VmSpec {
        vm, zone, labels, ..
    } = *vm_spec;
    let in_zone = |collection: &str, name: &str| match zone {
        Some(zone) => format!(
            "projects/{}/zones/{zone}/{collection}/{name}",
            inputs.gce.project
        ),
        None => name.into(),
    };
    let disk = |name: &str, gib: u64, kind| {
        json!({
            "deviceName": name,
            "autoDelete": true,
            "initializeParams": {"diskSizeGb": gib.to_string(), "diskType": in_zone("diskTypes", kind), "labels": labels},
        })
    };
    let mut boot = disk("slurmyard-boot", vm.boot_disk_gib, &vm.disk_type);
    boot["boot"] = true.into();
    boot["initializeParams"]["sourceImage"] = image(vm, vm_spec.os).into();
    let mut disks = vec![boot];
    disks.extend(
        vm.disks
            .iter()
            .map(|extra| disk(&extra.name, extra.gib, &extra.kind)),
    );
    disks.extend((0..vm.local_ssds).map(|_| {
        json!({
            "type": "SCRATCH",
            "interface": "NVME",
            "autoDelete": true,
            "initializeParams": {"diskType": in_zone("diskTypes", "local-ssd")},
        })
    }));
    let mut all = json!({
        "machineType": in_zone("machineTypes", vm_spec.machine_type),
        "disks": disks,
        "networkInterfaces": [{"subnetwork": network::subnetwork(inputs)}],
        "tags": {"items": [inputs.inventory.owner.tag()]},
        "labels": labels,
        "metadata": settings::metadata(vm_spec.script),
        "scheduling": scheduling(vm_spec),
    });
    if vm.topology {
        all["scheduling"]["exposeHostTopology"] = true.into();
    }
    if let Some((kind, count)) = &vm.attached_gpus {
        all["guestAccelerators"] = json!([{"acceleratorType": in_zone("acceleratorTypes", kind), "acceleratorCount": count}]);
    }
    if let Some(email) = &vm.service_account {
        all["serviceAccounts"] =
            json!([{"email": email, "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}]);
    }
    if let Some(on) = vm.shielded {
        all["shieldedInstanceConfig"] =
            json!({"enableSecureBoot": on, "enableVtpm": on, "enableIntegrityMonitoring": on});
    }
    if let Some(name) = &vm.reservation {
        all["reservationAffinity"] = json!({
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [name],
        });
    } else if vm.flex_start.is_some() {
        all["reservationAffinity"] = json!({"consumeReservationType": "NO_RESERVATION"});
    }
    all
}

pub fn item(key: &str, value: &str) -> Value {
    json!({"key": key, "value": value})
}

/// Adds to a list that `properties` has.
pub fn push(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    if let Value::Array(list) = list {
        list.extend(more);
    }
}

fn scheduling(vm_spec: &VmSpec<'_>) -> Value {
    let vm = vm_spec.vm;
    let passing = |model, action| {
        json!({
            "provisioningModel": model,
            "instanceTerminationAction": action,
            "onHostMaintenance": "TERMINATE",
            "automaticRestart": false,
        })
    };
    if let Some(flex) = vm.flex_start {
        let mut queued = passing("FLEX_START", "DELETE");
        queued["maxRunDuration"] = json!({"seconds": flex.run_seconds.to_string()});
        return queued;
    }
    if vm_spec.spot {
        return passing(
            "SPOT",
            if vm.engine == Engine::Mig {
                "STOP"
            } else {
                "DELETE"
            },
        );
    }
    let stops = vm.has_gpus()
        || vm.compact
        || vm
            .machine_types
            .iter()
            .any(|name| family::cannot_migrate(name));
    json!({
        "provisioningModel": "STANDARD",
        "onHostMaintenance": if stops { "TERMINATE" } else { "MIGRATE" },
        "automaticRestart": !vm.compact,
    })
}
