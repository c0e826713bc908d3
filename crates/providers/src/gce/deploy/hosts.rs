//! The hosts' VMs, their fixed addresses, and the disks that outlive them. Pure.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use host::{Action, Change, Cost, Subject};
use serde_json::{Value, json};
use spec::features::gce::{Access, Vm};
use spec::{Cluster, Machine, Os};

use super::PlanInputs;
use super::inventory::{Inventory, Kind, named};
use super::network::{self, Wanted};
use super::steps::{Request, Step};
use super::vm::{self, VmSpec};
use crate::cloud::disks::{self, DataDisk, os_label};
use crate::cloud::steps::host_removal;
use crate::gce::api::{self, Instance, Resource};
use crate::gce::labels::{self, Labels};

struct Host<'h> {
    inputs: &'h PlanInputs<'h>,
    name: &'h str,
    vm: &'h Vm,
    os: Os,
    zone: String,
    controls: Option<&'static str>,
    disks: Vec<DataDisk>,
}

/// The cluster file's OS, else the OS that wrote the cluster's data.
pub fn os(cluster: &Cluster, inventory: &Inventory) -> Result<Os> {
    let state = named(&inventory.disks, &format!("{}-state", cluster.name));
    disks::os(cluster, state)
}

/// All but the plain removal of hosts, which is only shown here, and done once they are drained.
pub fn steps(inputs: &PlanInputs<'_>, public_key: &str) -> Result<Vec<Step>> {
    let (cluster, inventory) = (inputs.cluster, &inputs.inventory);
    if inputs.gce.hosts.is_empty() {
        return Ok(Vec::new());
    }
    let network = network::steps(&network::wanted(inputs)?, inventory)?.into_iter();
    let mut steps = Vec::from_iter(network.map(|step| step.under(cluster.control_host())));
    for machine in cluster.machines().take(cluster.hosts.len()) {
        let host = Host::new(inputs, &machine)?;
        let own = [
            host.address()?,
            host.data_disks()?,
            host.machine(public_key)?,
        ]
        .concat();
        steps.extend(own.into_iter().map(|step| step.under(host.name)));
    }
    let found = inventory.all(Kind::Vm).chain(inventory.all(Kind::Address));
    let mut leaving =
        BTreeSet::from_iter(found.map(|resource| labels::read(resource, labels::HOST)));
    leaving.retain(|name| !inputs.gce.hosts.contains_key(*name));
    steps.extend(leaving.iter().flat_map(|name| removal(inventory, name)));
    Ok(steps)
}

/// The hosts that are starting, which need no step, only a wait.
pub fn booting(inputs: &PlanInputs<'_>) -> Vec<(String, Change)> {
    let is_booting = |name: &&String| inputs.inventory.vm(name).is_some_and(Instance::is_booting);
    let change = Change::new(Action::Start, Subject::Machine).detail("it is starting");
    let booting = inputs.gce.hosts.keys().filter(is_booting);
    booting.map(|name| (name.clone(), change.clone())).collect()
}

pub fn removal(inventory: &Inventory, name: &str) -> Vec<Step> {
    let has_data = |vm: &Instance| inventory.disks.iter().any(|disk| vm.has_disk(&disk.name));
    let disks = inventory.vm(name).is_some_and(has_data).then_some("disks");
    let step = |kind| {
        let found =
            (inventory.all(kind)).find(|resource| labels::read(resource, labels::HOST) == name)?;
        Some(Step::new(kind, found.path(), Request::Delete))
    };
    let steps = [Kind::Vm, Kind::Address].into_iter().filter_map(step);
    host_removal(name, disks, steps)
}

impl<'h> Host<'h> {
    fn new(inputs: &'h PlanInputs<'h>, machine: &Machine<'h>) -> Result<Self> {
        let (cluster, name) = (inputs.cluster, machine.name);
        let vm = inputs
            .gce
            .hosts
            .get(name)
            .with_context(|| format!("{name} is not on GCE"))?;
        let disks = disks::of(
            cluster,
            machine,
            (inputs.gce.state_disk_gib, inputs.gce.home_disk_gib),
            inputs.is_rehearsal,
        );
        Ok(Self {
            zone: zone(inputs, name, vm, &disks)?,
            os: machine.os().unwrap_or(inputs.os),
            controls: labels::controls(cluster, machine),
            inputs,
            name,
            vm,
            disks,
        })
    }

    fn address(&self) -> Result<Vec<Step>> {
        let body =
            json!({"addressType": "INTERNAL", "subnetwork": network::subnetwork(self.inputs)});
        let name = self.inputs.named(self.name);
        let address = Wanted::new(
            self.inputs,
            Kind::Address,
            &name,
            &[(labels::HOST, self.name)],
            body,
        );
        network::steps(&[address], &self.inputs.inventory)
    }

    fn labels(&self, own_labels: &[(&str, &str)]) -> Labels {
        let mut labels = self.vm.labels.clone();
        labels.extend(self.inputs.inventory.owner.labels(own_labels));
        labels
    }

    fn path(&self, kind: Kind, rest: &str) -> String {
        format!(
            "{}/{}",
            kind.collection(self.inputs.gce, &self.zone),
            self.inputs.named(rest)
        )
    }

    fn data_disks(&self) -> Result<Vec<Step>> {
        let (mut steps, inputs) = (Vec::new(), self.inputs);
        for DataDisk { purpose, gib, .. } in &self.disks {
            let name = inputs.named(purpose);
            let labels = self.labels(&[(labels::KIND, "data"), (labels::OS, &os_label(self.os))]);
            let Some(found) = named(&inputs.inventory.disks, &name) else {
                let kind = format!(
                    "projects/{}/zones/{}/diskTypes/{}",
                    inputs.gce.project, self.zone, self.vm.disk_type
                );
                let body = json!({"name": name, "sizeGb": gib.to_string(), "type": kind, "labels": labels});
                let step = Step::new(
                    Kind::Disk,
                    &self.path(Kind::Disk, purpose),
                    Request::Insert(body),
                );
                steps.push(step.detail(format!("{gib} GiB")));
                continue;
            };
            let (size, kind) = (
                found.details.size_gb,
                api::last_part(&found.details.disk_type),
            );
            ensure!(
                size <= *gib,
                "the disk {name} has {size} GiB, and can't shrink to {gib}; set its size back"
            );
            // The old VM would be gone by the time that Google refused the new one.
            ensure!(
                !kind.starts_with("pd-") || self.vm.disk_type.starts_with("pd-"),
                "the disk {name} is {kind}, which {} may not take with its {}; set `machine_type` and `disk_type` back",
                self.name,
                self.vm.disk_type
            );
            if size < *gib {
                let step = Step::new(
                    Kind::Disk,
                    found.path(),
                    Request::Call("resize", json!({"sizeGb": gib.to_string()})),
                );
                steps.push(step.detail(format!("{size} -> {gib} GiB")));
            }
        }
        Ok(steps)
    }

    fn machine(&self, public_key: &str) -> Result<Vec<Step>> {
        let device = |disk: &DataDisk| format!("google-slurmyard-{}", disk.purpose);
        let inputs = self.inputs;
        let script = disks::host_script(&self.disks, device, &inputs.startup_line);
        let machine_type = self.vm.machine_types.first().map_or("", String::as_str);
        let is_public = inputs.gce.access == Access::Public;
        let mounts = Vec::from_iter(self.disks.iter().map(|disk| (&disk.purpose, &disk.folders)));
        let immutable_properties = vm::immutable_properties(inputs, self.vm, self.os);
        let shape = labels::digest(
            &(
                immutable_properties,
                machine_type,
                &self.zone,
                is_public,
                mounts,
            ),
            12,
        );
        let mut own_labels = vec![
            (labels::KIND, "host"),
            (labels::HOST, self.name),
            (labels::SHAPE, &shape),
        ];
        own_labels.extend(self.controls.map(|place| (labels::CONTROLS, place)));
        let labels = self.labels(&own_labels);
        let vm_spec = VmSpec {
            vm: self.vm,
            spot: false,
            os: self.os,
            labels: &labels,
            script: &script,
            zone: Some(&self.zone),
            machine_type,
        };
        let change = |action| Change::new(action, Subject::Machine);
        let insert = Step::new(
            Kind::Vm,
            &self.path(Kind::Vm, self.name),
            Request::Insert(self.body(&vm_spec, public_key)),
        );
        let detail = format!("{machine_type} in {}", self.zone);
        let Some(found) = inputs.inventory.vm(self.name) else {
            return Ok(vec![insert.shown(Some(change(Action::Add).detail(detail)))]);
        };

        let on_vm = |request| Step::new(Kind::Vm, found.path(), request);
        if labels::read(found, labels::SHAPE) != shape || inputs.to_replace.contains(&found.id) {
            let old = format!(
                "{} in {}",
                api::last_part(&found.machine_type),
                found.zone()
            );
            let why = match old == detail {
                true => "its image, disks, access, account or roles have changed".into(),
                false => format!("{old} -> {detail}"),
            };
            let replacement = change(Action::Change).cost(Cost::Replace).detail(why);
            return Ok(vec![
                on_vm(Request::Delete).shown(None),
                insert.shown(Some(replacement)),
            ]);
        }
        let mut steps = Vec::new();
        // Google's own services label VMs too.
        let of_google = found.labels.clone().into_iter();
        let mut wanted = labels.clone();
        wanted.extend(of_google.filter(|(key, _)| key.starts_with("goog-")));
        if found.labels != wanted {
            let body = json!({"labels": wanted, "labelFingerprint": found.label_fingerprint});
            steps.push(on_vm(Request::Call("setLabels", body)).detail("its labels"));
        }
        if found.metadata("startup-script") != script {
            let body = found.with_metadata("startup-script", &script);
            steps.push(on_vm(Request::Call("setMetadata", body)).detail("its start-up script"));
        }
        let start = match &*found.status {
            "TERMINATED" | "STOPPED" | "STOPPING" => Some("start"),
            "SUSPENDED" | "SUSPENDING" => Some("resume"),
            _ => None,
        };
        steps.extend(start.map(|method| {
            let change = change(Action::Start).drift(true).detail("it is stopped");
            on_vm(Request::Call(method, Value::Null)).shown(Some(change))
        }));
        Ok(steps)
    }

    fn body(&self, vm_spec: &VmSpec<'_>, public_key: &str) -> Value {
        let (inputs, mut body) = (self.inputs, vm::properties(self.inputs, vm_spec));
        body["name"] = inputs.named(self.name).into();
        // By default it has the VM's name, and a data disk of that name would be booted from.
        body["disks"][0]["initializeParams"]["diskName"] = format!(
            "{:.54}-boot-{}",
            inputs.named(self.name),
            labels::digest(&self.name, 3)
        )
        .into();
        let attached = self.disks.iter().map(|DataDisk { purpose, .. }| {
            let source = self.path(Kind::Disk, purpose);
            json!({"source": source, "deviceName": format!("slurmyard-{purpose}"), "autoDelete": false})
        });
        vm::push(&mut body["disks"], attached);
        vm::push(
            &mut body["tags"]["items"],
            [inputs.inventory.owner.host_tag().into()],
        );
        let keys = vm::item("ssh-keys", &format!("root:{public_key}"));
        vm::push(
            &mut body["metadata"]["items"],
            [keys, vm::item("enable-guest-attributes", "TRUE")],
        );
        let interface = &mut body["networkInterfaces"][0];
        if let Some(address) = inputs.inventory.address(self.name) {
            interface["networkIP"] = address.into();
        }
        if inputs.gce.access == Access::Public {
            interface["accessConfigs"] =
                json!([{"name": "External NAT", "type": "ONE_TO_ONE_NAT"}]);
        }
        body
    }
}

/// The zone of the host's data disks, else of its VM, else of the other hosts' disks.
fn zone(inputs: &PlanInputs<'_>, name: &str, vm: &Vm, disks: &[DataDisk]) -> Result<String> {
    let inventory = &inputs.inventory;
    let machine_type = vm.machine_types.first().map_or("", String::as_str);
    let possible = inputs.catalog.zones(vm, machine_type);
    let is_possible = |zone: &&str| possible.iter().any(|known| known == zone);
    let kept = Vec::from_iter(
        disks
            .iter()
            .filter_map(|disk| named(&inventory.disks, &inputs.named(&disk.purpose))),
    );
    if let Some(zone) = kept.first().map(|disk| disk.zone()) {
        let places = kept
            .iter()
            .map(|disk| format!("{} in {}", disk.name, disk.zone()));
        ensure!(
            is_possible(&zone) && kept.iter().all(|disk| disk.zone() == zone),
            "{name} needs the disks {}, which can't move, but can be only in {}; set its `zones`, its \
             `machine_type` or its roles back",
            Vec::from_iter(places).join(" and "),
            possible.join(" or ")
        );
        return Ok(zone.into());
    }
    let others = inventory.disks.iter().filter(|_| vm.zones.is_empty());
    let own = inventory.vm(name).map(Instance::zone);
    let known = own.into_iter().chain(others.map(Resource::zone));
    let zone = known
        .chain(possible.iter().map(String::as_str))
        .find(is_possible);
    Ok(zone
        .with_context(|| format!("no zone offers {machine_type}"))?
        .into())
}
