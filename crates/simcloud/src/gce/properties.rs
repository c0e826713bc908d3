//! Validates a VM's properties in an instance template's form, where types have bare names.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::capacity::is_spot;
use super::catalog::{self, MachineType};
use super::error::{Failure, Result, require};
use super::json::{Json, duration_ms};
use super::rules::{check_labels, check_tags};
use super::{Compute, disks, link};

pub fn check_metadata(metadata: &Value) -> Result<()> {
    let (mut keys, mut total) = (BTreeSet::new(), 0);
    for item in metadata["items"].items() {
        let (key, value) = (item["key"].text(), item["value"].text());
        let plain = key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !(plain && (1..=128).contains(&key.len()) && keys.insert(key)) {
            let why = "Keys are unique, and take up to 128 letters, digits, '-' and '_'.";
            return Err(Failure::field("metadata.items.key", key, why));
        }
        require(
            value.len() <= 256 << 10,
            &format!("The metadata value of '{key}' is larger than 262144 bytes."),
        )?;
        total += key.len() + value.len();
    }
    require(
        total < 512 << 10,
        "Metadata must be smaller than 512 KB in all.",
    )
}

/// Ten minutes to seven days.
pub fn check_flex_duration(duration: &Value) -> Result<()> {
    let good = matches!(duration_ms(duration), Some(600_000..=604_800_000));
    require(
        good,
        "Flex-start needs a run duration of 10 minutes to 7 days.",
    )
}

impl Compute {
    /// Also spells links out and fills in defaults.
    pub(super) fn check_properties(&self, properties: &mut Value) -> Result<()> {
        check_labels(&properties["labels"])?;
        check_tags(&properties["tags"]["items"])?;
        check_metadata(&properties["metadata"])?;
        self.check_disks(properties["disks"].items())?;
        let interfaces = properties["networkInterfaces"].items().len();
        require(
            (1..=10).contains(&interfaces),
            "A VM needs 1 to 10 network interfaces.",
        )?;
        for interface in properties.each_mut("networkInterfaces") {
            require(
                !interface["subnetwork"].is_null(),
                "A network with custom subnetworks needs one to be named.",
            )?;
            let subnetwork = self.depend(interface, "subnetwork", "subnetworks")?;
            let network = &self.document(&subnetwork)["network"];
            interface.default_to("network", network.clone());
            self.depend(interface, "network", "networks")?;
            require(
                interface["network"] == *network,
                "The subnetwork is not in that network.",
            )?;
            require(
                interface["accessConfigs"].items().len() <= 1,
                "An interface has at most one access config.",
            )?;
        }
        let accounts = properties["serviceAccounts"].items();
        let named = |account: &Value| {
            account["email"] == "default" || account["email"].text().contains('@')
        };
        require(
            accounts.len() <= 1 && accounts.iter().all(named),
            "A VM has at most one service account, named by its email.",
        )?;
        for policy in properties["resourcePolicies"].items() {
            link::check_name("resourcePolicies", policy.text())?;
            let policy = self.ready(&self.policy_path(policy))?;
            require(
                policy["workloadPolicy"].is_null(),
                "A workload policy belongs on a group, not on its VMs.",
            )?;
        }
        check_scheduling(properties)?;
        check_affinity(properties)?;
        self.check_fit(properties, properties["machineType"].text())
            .map(drop)
    }

    pub(super) fn policy_path(&self, name: &Value) -> String {
        format!(
            "{}/resourcePolicies/{}",
            self.settings.region_path(),
            name.text()
        )
    }

    pub(super) fn check_disks(&self, all: &[Value]) -> Result<()> {
        let boots = all.iter().filter(|disk| disk["boot"] == true).count();
        require(
            boots == 1 && all[0]["boot"] == true,
            "The first disk, and only it, must be the boot disk.",
        )?;
        let mut devices = BTreeSet::new();
        for disk in all {
            let new = &disk["initializeParams"];
            if let Some(device) = disk["deviceName"].as_str() {
                link::check_name("deviceName", device)?;
                require(
                    devices.insert(device),
                    "Two disks have the same device name.",
                )?;
            }
            require(
                new.is_null() != disk["source"].is_null(),
                "A disk has either a source or initializeParams.",
            )?;
            check_labels(&new["labels"])?;
            new["diskType"].as_str().map_or(Ok(()), disks::check_type)?;
            let scratch = disk["type"] == "SCRATCH";
            require(
                scratch == (new["diskType"] == "local-ssd"),
                "The type SCRATCH and the disk type local-ssd go together.",
            )?;
            require(
                !scratch || disk["autoDelete"] == true && disk["boot"] != true,
                "A local SSD needs autoDelete, and can't boot.",
            )?;
            let image = self.source_image(new)?;
            require(
                disk["boot"] != true || new.is_null() || !image.is_null(),
                "A new boot disk needs a source image.",
            )?;
            disks::size(&new["diskSizeGb"], &image)?;
        }
        Ok(())
    }

    pub(super) fn check_fit(&self, properties: &Value, name: &str) -> Result<MachineType> {
        let unknown = || {
            Failure::field(
                "machineType",
                name,
                "There is no machine type of that name.",
            )
        };
        let machine = catalog::machine_type(name).ok_or_else(unknown)?;
        let family = machine.family.as_str();
        let gpus = properties["guestAccelerators"].items();
        require(gpus.len() <= 1, "A VM has GPUs of one type.")?;
        for gpu in gpus {
            let (kind, count) = (
                gpu["acceleratorType"].text(),
                gpu["acceleratorCount"].number().unwrap_or(0),
            );
            let fits = match machine.gpus {
                Some(built_in) => built_in == (kind, count as u32),
                None => {
                    family == "n1"
                        && catalog::ATTACHABLE_GPUS.contains(&kind)
                        && [1, 2, 4, 8].contains(&count)
                }
            };
            require(
                fits,
                &format!("The machine type {name} can't have {count} of the accelerator '{kind}'."),
            )?;
        }
        let scheduling = &properties["scheduling"];
        let migrates = scheduling["onHostMaintenance"] != "TERMINATE";
        let pinned = !gpus.is_empty() || machine.gpus.is_some() || ["h3", "h4d"].contains(&family);
        require(
            !(pinned && migrates),
            "A VM that can't migrate, as with GPUs, needs onHostMaintenance TERMINATE.",
        )?;
        require(
            family != "e2" || migrates || is_spot(properties),
            "An E2 VM takes onHostMaintenance TERMINATE only as Spot.",
        )?;
        for disk in properties["disks"].items() {
            let new = &disk["initializeParams"];
            if let Some(kind) = new["diskType"].as_str() {
                require(
                    machine.takes_disk(kind),
                    &format!("The machine type {name} can't use {kind} disks."),
                )?;
            }
            let image = self.source_image(new)?;
            let runs = image["architecture"]
                .as_str()
                .is_none_or(|wanted| wanted == machine.architecture());
            require(
                runs,
                &format!("The image's architecture is not that of {name}."),
            )?;
        }
        for policy in properties["resourcePolicies"].items() {
            let compact = self.document(&self.policy_path(policy))["groupPlacementPolicy"]["collocation"]
                == "COLLOCATED";
            let loose = ["e2", "n1", "n4", "t2a", "t2d"].contains(&family);
            require(
                !(compact && loose),
                &format!("The machine type {name} can't have compact placement."),
            )?;
        }
        let threads = properties["advancedMachineFeatures"]["threadsPerCore"].number();
        require(
            matches!(threads, None | Some(1 | 2)),
            "threadsPerCore is 1 or 2.",
        )?;
        Ok(machine)
    }

    /// Turns the URLs that `instances.insert` takes into bare names.
    pub(super) fn shorten(&self, zone: &str, instance: &mut Value) -> Result<()> {
        let shorten = |link: &mut Value, kind: &str| -> Result<()> {
            let path = self.path_of(link::singular(kind), link, kind)?;
            let near = [zone, &self.settings.region].contains(&link::place(&path));
            require(
                near,
                &format!("The resource '{path}' is not where the VM is."),
            )?;
            *link = link::name(&path).into();
            Ok(())
        };
        if let Some(link) = instance.get_mut("machineType") {
            shorten(link, "machineTypes")?;
        }
        for disk in instance.each_mut("disks") {
            if let Some(link) = disk.pointer_mut("/initializeParams/diskType") {
                shorten(link, "diskTypes")?;
            }
            if let Some(link) = disk.get_mut("source") {
                shorten(link, "disks")?;
            }
        }
        for gpu in instance.each_mut("guestAccelerators") {
            shorten(&mut gpu["acceleratorType"], "acceleratorTypes")?;
        }
        instance
            .each_mut("resourcePolicies")
            .try_for_each(|link| shorten(link, "resourcePolicies"))
    }
}

fn check_scheduling(properties: &mut Value) -> Result<()> {
    let spot = is_spot(properties);
    properties.default_to("scheduling", json!({}));
    let scheduling = &mut properties["scheduling"];
    scheduling.default_to("provisioningModel", "STANDARD");
    let flex = scheduling["provisioningModel"] == "FLEX_START";
    scheduling.default_to(
        "onHostMaintenance",
        if spot { "TERMINATE" } else { "MIGRATE" },
    );
    scheduling.default_to("automaticRestart", !spot);
    scheduling.default_to("preemptible", spot);
    let terminates = scheduling["onHostMaintenance"] == "TERMINATE";
    let limited =
        !scheduling["maxRunDuration"].is_null() || !scheduling["terminationTime"].is_null();
    let acts = !scheduling["instanceTerminationAction"].is_null();
    require(
        !spot || terminates && scheduling["automaticRestart"] == false,
        "A Spot VM needs onHostMaintenance TERMINATE and no automatic restart.",
    )?;
    require(
        !acts || spot || limited,
        "instanceTerminationAction needs Spot or a limited run.",
    )?;
    require(
        !limited || spot || acts,
        "A limited run needs an instanceTerminationAction.",
    )?;
    require(
        duration_ms(&scheduling["maxRunDuration"]).is_none_or(|ms| ms >= 30_000),
        "maxRunDuration is at least 30 seconds.",
    )?;
    let notice = duration_ms(&scheduling["preemptionNoticeDuration"]);
    require(
        notice.is_none_or(|ms| spot && ms <= 120_000),
        "preemptionNoticeDuration is for Spot, and at most 120 seconds.",
    )?;
    let timeout = scheduling["hostErrorTimeoutSeconds"].number();
    require(
        timeout.is_none_or(|s| (90..=330).contains(&s) && s % 30 == 0),
        "hostErrorTimeoutSeconds is 90 to 330, in steps of 30.",
    )?;
    if flex {
        require(
            terminates && !spot,
            "Flex-start needs onHostMaintenance TERMINATE, and is not preemptible.",
        )?;
        check_flex_duration(&scheduling["maxRunDuration"])?;
    }
    if spot {
        scheduling.default_to("instanceTerminationAction", "STOP");
    }
    Ok(())
}

fn check_affinity(properties: &Value) -> Result<()> {
    let affinity = &properties["reservationAffinity"];
    let specific = affinity["consumeReservationType"] == "SPECIFIC_RESERVATION";
    let named = affinity["key"] == "compute.googleapis.com/reservation-name"
        && !affinity["values"].items().is_empty();
    let blank = affinity["key"].is_null() && affinity["values"].items().is_empty();
    require(
        if specific { named } else { blank },
        "A key and values go with SPECIFIC_RESERVATION, and only with it.",
    )?;
    require(
        !(specific && is_spot(properties)),
        "A Spot VM can't use a reservation.",
    )?;
    match properties["scheduling"]["provisioningModel"].text() {
        "FLEX_START" => require(
            affinity["consumeReservationType"] == "NO_RESERVATION",
            "Flex-start needs NO_RESERVATION.",
        ),
        "RESERVATION_BOUND" => require(specific, "RESERVATION_BOUND needs a specific reservation."),
        _ => Ok(()),
    }
}
