//! The hosts' VMs, their fixed addresses, and the disks that outlive them. Pure.

use anyhow::{Context, Result, ensure};
use host::{Action, Change, Cost, Subject};
use serde_json::{Value, json};
use spec::features::gce::{Access, Vm};
use spec::{Cluster, Machine, Os, Role};

use super::Scene;
use super::ground::{self, Wanted};
use super::steps::{Deed, Step};
use super::survey::{Kind, Survey, zone_of};
use super::vm::{self, Making};
use crate::common::disks::{self, DataDisk, os_label};
use crate::gce::api::{self, text};
use crate::gce::mark::{self, Marks};

struct Host<'h> {
    scene: &'h Scene<'h>,
    name: &'h str,
    vm: &'h Vm,
    os: Os,
    zone: String,
    controls: Option<&'static str>,
    disks: Vec<DataDisk>,
}

/// The file's, else the one that the cluster's data was made by.
pub fn os(cluster: &Cluster, survey: &Survey) -> Result<Os> {
    let state = survey.get(Kind::Disk, &format!("{}-state", cluster.name));
    disks::os(cluster, state)
}

/// All but the plain removal of hosts, which is only shown here, and done once they are drained.
pub fn steps(scene: &Scene<'_>, public_key: &str) -> Result<Vec<Step>> {
    let (cluster, survey) = (scene.cluster, &scene.survey);
    if scene.gce.hosts.is_empty() {
        return Ok(Vec::new());
    }
    let ground = ground::wanted(scene)?;
    let ground = ground.iter().filter_map(|it| it.step(survey));
    let mut steps = Vec::from_iter(ground.map(|step| step.under(cluster.control_host())));
    for machine in cluster.machines().take(cluster.hosts.len()) {
        let host = Host::new(scene, &machine)?;
        let own = [host.address(), host.data_disks()?, host.machine(public_key)].concat();
        steps.extend(own.into_iter().map(|step| step.under(host.name)));
    }
    let mut leaving = Vec::from_iter(
        survey
            .all(Kind::Vm)
            .chain(survey.all(Kind::Address))
            .map(|it| mark::read(it, mark::HOST)),
    );
    leaving.retain(|name| !scene.gce.hosts.contains_key(*name));
    leaving.sort_unstable();
    leaving.dedup();
    steps.extend(leaving.into_iter().flat_map(|name| removal(survey, name)));
    Ok(steps)
}

/// Those that take no step, only a wait.
pub fn booting(scene: &Scene<'_>) -> Vec<(String, Change)> {
    let is_booting = |name: &&String| {
        let status = scene
            .survey
            .of_host(Kind::Vm, name)
            .map(|vm| text(&vm["status"]));
        matches!(status, Some("PROVISIONING" | "STAGING" | "REPAIRING"))
    };
    let change = Change::new(Action::Start, Subject::Machine).detail("it is starting");
    let booting = scene.gce.hosts.keys().filter(is_booting);
    booting.map(|name| (name.clone(), change.clone())).collect()
}

pub fn removal(survey: &Survey, name: &str) -> Vec<Step> {
    let vm = survey.of_host(Kind::Vm, name);
    let is_data = |it: &Value| {
        survey
            .get(Kind::Disk, api::name_of(&it["source"]))
            .is_some()
    };
    let mut change = Some(
        match vm.is_some_and(|vm| api::items(&vm["disks"]).iter().any(is_data)) {
            true => Change::new(Action::Remove, Subject::Machine)
                .cost(Cost::Replace)
                .detail("its disks are kept, and move along with its roles"),
            false => Change::new(Action::Remove, Subject::Machine),
        },
    );
    let step = |kind| Some(Step::on(kind, survey.of_host(kind, name)?, Deed::Delete));
    let steps = [Kind::Vm, Kind::Address].into_iter().filter_map(step);
    steps
        .map(|step| step.under(name).shown(change.take()))
        .collect()
}

impl<'h> Host<'h> {
    fn new(scene: &'h Scene<'h>, machine: &Machine<'h>) -> Result<Self> {
        let (cluster, name) = (scene.cluster, machine.name);
        let vm = scene
            .gce
            .hosts
            .get(name)
            .with_context(|| format!("{name} is not on GCE"))?;
        let disks = disks::of(
            cluster,
            machine,
            (scene.gce.state_disk_gib, scene.gce.home_disk_gib),
            scene.is_rehearsal,
        );
        let place = if cluster.control_host() == name {
            "primary"
        } else {
            "backup"
        };
        Ok(Self {
            zone: zone(scene, name, vm, &disks)?,
            os: machine.os().unwrap_or(scene.os),
            controls: machine.has(Role::Control).then_some(place),
            scene,
            name,
            vm,
            disks,
        })
    }

    fn address(&self) -> Vec<Step> {
        let body = json!({"addressType": "INTERNAL", "subnetwork": ground::subnetwork(self.scene)});
        let name = self.scene.named(self.name);
        let address = Wanted::new(
            self.scene,
            Kind::Address,
            &name,
            &[(mark::HOST, self.name)],
            body,
        );
        Vec::from_iter(address.step(&self.scene.survey))
    }

    fn labels(&self, marks: &[(&str, &str)]) -> Marks {
        let mut labels = self.vm.labels.clone();
        labels.extend(self.scene.survey.owner.labels(marks));
        labels
    }

    fn path(&self, kind: Kind, rest: &str) -> String {
        format!(
            "{}/{}",
            kind.collection(self.scene.gce, &self.zone),
            self.scene.named(rest)
        )
    }

    fn data_disks(&self) -> Result<Vec<Step>> {
        let (mut steps, scene) = (Vec::new(), self.scene);
        for DataDisk { purpose, gib, .. } in &self.disks {
            let name = scene.named(purpose);
            let labels = self.labels(&[(mark::KIND, "data"), (mark::OS, &os_label(self.os))]);
            let Some(found) = scene.survey.get(Kind::Disk, &name) else {
                let kind = format!(
                    "projects/{}/zones/{}/diskTypes/{}",
                    scene.gce.project, self.zone, self.vm.disk_type
                );
                let body = json!({"name": name, "sizeGb": gib.to_string(), "type": kind, "labels": labels});
                let step = Step::new(
                    Kind::Disk,
                    &self.path(Kind::Disk, purpose),
                    Deed::Insert(body),
                );
                steps.push(step.detail(format!("{gib} GiB")));
                continue;
            };
            let (size, kind) = (api::number(&found["sizeGb"]), api::name_of(&found["type"]));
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
                let step = Step::on(
                    Kind::Disk,
                    found,
                    Deed::Call("resize", json!({"sizeGb": gib.to_string()})),
                );
                steps.push(step.detail(format!("{size} -> {gib} GiB")));
            }
        }
        Ok(steps)
    }

    fn machine(&self, public_key: &str) -> Vec<Step> {
        let device = |disk: &DataDisk| format!("google-slurmyard-{}", disk.purpose);
        let (scene, first) = (self.scene, roles::google_startup_line(self.scene.cluster));
        let script = disks::host_script(&self.disks, device, &first);
        let machine_type = self.vm.machine_types.first().map_or("", String::as_str);
        let is_public = scene.gce.access == Access::Public;
        let mounts = Vec::from_iter(self.disks.iter().map(|it| (&it.purpose, &it.folders)));
        let essence = vm::essence(scene, self.vm, self.os);
        let shape = mark::digest(&(essence, machine_type, &self.zone, is_public, mounts), 12);
        let mut marks = vec![
            (mark::KIND, "host"),
            (mark::HOST, self.name),
            (mark::SHAPE, &shape),
        ];
        marks.extend(self.controls.map(|place| (mark::CONTROLS, place)));
        let labels = self.labels(&marks);
        let making = Making {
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
            Deed::Insert(self.body(&making, public_key)),
        );
        let detail = format!("{machine_type} in {}", self.zone);
        let Some(found) = scene.survey.of_host(Kind::Vm, self.name) else {
            return vec![insert.shown(Some(change(Action::Add).detail(detail)))];
        };
        if mark::read(found, mark::SHAPE) != shape || scene.outworn.contains(&found["id"]) {
            let old = format!(
                "{} in {}",
                api::name_of(&found["machineType"]),
                zone_of(found)
            );
            let why = match old == detail {
                true => "its image, disks, access, account or roles have changed".into(),
                false => format!("{old} -> {detail}"),
            };
            let replacement = change(Action::Change).cost(Cost::Replace).detail(why);
            let deletion = Step::on(Kind::Vm, found, Deed::Delete);
            return vec![deletion.shown(None), insert.shown(Some(replacement))];
        }
        let mut steps = Vec::new();
        let mut call =
            |method, body| steps.push(Step::on(Kind::Vm, found, Deed::Call(method, body)));
        // Google's own services label VMs too.
        let old = found["labels"].as_object().into_iter().flatten();
        let old = Marks::from_iter(old.map(|(key, value)| (key.clone(), text(value).into())));
        let mut new = labels.clone();
        new.extend(
            old.clone()
                .into_iter()
                .filter(|(key, _)| key.starts_with("goog-")),
        );
        if old != new {
            call(
                "setLabels",
                json!({"labels": new, "labelFingerprint": found["labelFingerprint"]}),
            );
        }
        if metadata(found, "startup-script") != script {
            call(
                "setMetadata",
                with_metadata(found, "startup-script", &script),
            );
        }
        let start = match text(&found["status"]) {
            "TERMINATED" | "STOPPED" | "STOPPING" => Some("start"),
            "SUSPENDED" | "SUSPENDING" => Some("resume"),
            _ => None,
        };
        let mut steps = Vec::from_iter(steps.into_iter().map(|step| {
            let is_labels = matches!(step.deed, Deed::Call("setLabels", _));
            step.detail(if is_labels {
                "its labels"
            } else {
                "its start-up script"
            })
        }));
        steps.extend(start.map(|method| {
            let change = change(Action::Start).drift(true).detail("it is stopped");
            Step::on(Kind::Vm, found, Deed::Call(method, Value::Null)).shown(Some(change))
        }));
        steps
    }

    fn body(&self, making: &Making<'_>, public_key: &str) -> Value {
        let (scene, mut body) = (self.scene, vm::properties(self.scene, making));
        body["name"] = scene.named(self.name).into();
        // By default it has the VM's name, and a data disk of that name would be booted from.
        body["disks"][0]["initializeParams"]["diskName"] = format!(
            "{:.54}-boot-{}",
            scene.named(self.name),
            mark::digest(&self.name, 3)
        )
        .into();
        let attached = self.disks.iter().map(|DataDisk { purpose, .. }| {
            let source = self.path(Kind::Disk, purpose);
            json!({"source": source, "deviceName": format!("slurmyard-{purpose}"), "autoDelete": false})
        });
        vm::push(&mut body["disks"], attached);
        vm::push(
            &mut body["tags"]["items"],
            [scene.survey.owner.host_tag().into()],
        );
        let keys = vm::item("ssh-keys", &format!("root:{public_key}"));
        vm::push(
            &mut body["metadata"]["items"],
            [keys, vm::item("enable-guest-attributes", "TRUE")],
        );
        let interface = &mut body["networkInterfaces"][0];
        if let Some(address) = scene.survey.of_host(Kind::Address, self.name) {
            interface["networkIP"] = address["address"].clone();
        }
        if scene.gce.access == Access::Public {
            interface["accessConfigs"] =
                json!([{"name": "External NAT", "type": "ONE_TO_ONE_NAT"}]);
        }
        body
    }
}

pub fn metadata<'v>(vm: &'v Value, key: &str) -> &'v str {
    let mut items = api::items(&vm["metadata"]["items"]).iter();
    items
        .find(|it| it["key"] == key)
        .map_or("", |it| text(&it["value"]))
}

/// The body that changes one key, unless somebody has changed any since.
pub fn with_metadata(vm: &Value, key: &str, value: &str) -> Value {
    let others = api::items(&vm["metadata"]["items"])
        .iter()
        .filter(|it| it["key"] != key);
    let items: Value = others.cloned().chain([vm::item(key, value)]).collect();
    json!({"fingerprint": vm["metadata"]["fingerprint"], "items": items})
}

/// Where its data is, else where it is, else beside the others.
fn zone(scene: &Scene<'_>, name: &str, vm: &Vm, disks: &[DataDisk]) -> Result<String> {
    let survey = &scene.survey;
    let machine_type = vm.machine_types.first().map_or("", String::as_str);
    let possible = scene.catalog.zones(vm, machine_type);
    let is_possible = |zone: &&str| possible.iter().any(|it| it == zone);
    let kept = Vec::from_iter(
        disks
            .iter()
            .filter_map(|it| survey.get(Kind::Disk, &scene.named(&it.purpose))),
    );
    if let Some(zone) = kept.first().map(|disk| zone_of(disk)) {
        let places = kept
            .iter()
            .map(|it| format!("{} in {}", text(&it["name"]), zone_of(it)));
        ensure!(
            is_possible(&zone) && kept.iter().all(|disk| zone_of(disk) == zone),
            "{name} needs the disks {}, which can't move, but can be only in {}; set its `zones`, its \
             `machine_type` or its roles back",
            Vec::from_iter(places).join(" and "),
            possible.join(" or ")
        );
        return Ok(zone.into());
    }
    let others = survey.all(Kind::Disk).filter(|_| vm.zones.is_empty());
    let known = survey
        .of_host(Kind::Vm, name)
        .into_iter()
        .chain(others)
        .map(zone_of);
    let zone = known
        .chain(possible.iter().map(String::as_str))
        .find(is_possible);
    Ok(zone
        .with_context(|| format!("no zone offers {machine_type}"))?
        .into())
}
