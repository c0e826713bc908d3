//! A VM's lifecycle, from creation to deletion.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::capacity::Demand;
use super::error::{Failure, Kind, Result};
use super::json::{Json, duration_ms, timestamp};
use super::operations::{Progress, Work};
use super::{Compute, catalog, link};

/// How long a guest has between the soft and the hard power-off.
pub const GRACE_MS: u64 = 10_000;
const SPOT_GRACE_MS: u64 = 30_000;

/// What a VM's document does not show.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vm {
    pub demand: Demand,
    /// The VM counts against quota. A stopped VM does not.
    pub charged: bool,
    pub group: Option<String>,
    pub boots: u32,
    staged_at: u64,
    pub booted_at: u64,
    pub deleting: bool,
    /// When the power is cut, if the VM is shutting down.
    pub power_off_at: u64,
    /// A real machine is running for the VM.
    pub powered: bool,
    pub hung: bool,
    /// Since when the VM has not answered a health check.
    pub silent_since: Option<u64>,
    pub preempted: bool,
    pub maintenance_at: Option<u64>,
    pub guest_attributes: BTreeMap<String, String>,
    /// Read again from the machine after a restart.
    #[serde(skip)]
    pub serial: String,
    /// How much has been dropped from the start of `serial`.
    #[serde(skip)]
    pub serial_start: usize,
}

impl Compute {
    /// Creates a VM from validated properties. `Work::Boot` then boots the VM.
    pub(super) fn create_vm(
        &mut self,
        name: &str,
        properties: &Value,
        demand: &Demand,
        group: Option<&str>,
    ) -> Result<String> {
        let zone = self.settings.zone_path(&demand.zone);
        let path = format!("{zone}/instances/{name}");
        if self.documents.contains_key(&path) {
            return Err(Failure::exists(&path));
        }
        self.ledger.take(demand)?;
        let mut vm = properties.clone();
        for only_input in ["params", "resourceManagerTags"] {
            vm.drop_field(only_input);
        }
        (vm["disks"], vm["networkInterfaces"]) = (Value::Null, Value::Null);
        if let Err(failure) =
            self.allocate_resources(&path, properties, &demand.machine_type, &mut vm)
        {
            self.ledger.release(demand);
            self.release_resources(&path, &vm, |index| {
                properties["disks"][index]["source"].is_null()
            });
            return Err(failure);
        }
        vm["machineType"] =
            link::url(&format!("{zone}/machineTypes/{}", demand.machine_type)).into();
        for gpu in vm.each_mut("guestAccelerators") {
            gpu["acceleratorType"] = link::url(&format!(
                "{zone}/acceleratorTypes/{}",
                gpu["acceleratorType"].text()
            ))
            .into();
        }
        for policy in vm.each_mut("resourcePolicies") {
            *policy = link::url(&self.policy_path(policy)).into();
        }
        let fingerprint = self.new_fingerprint();
        vm["metadata"]["kind"] = "compute#metadata".into();
        vm["metadata"]["fingerprint"] = fingerprint.as_str().into();
        vm["tags"]["fingerprint"] = fingerprint.as_str().into();
        vm["labelFingerprint"] = fingerprint.into();
        vm["status"] = "PROVISIONING".into();
        vm["resourceStatus"] = self.physical_host(properties, &demand.zone, group);
        self.store(&path, vm);
        self.note_reservation(demand);
        let hidden = Vm {
            demand: demand.clone(),
            charged: true,
            group: group.map(Into::into),
            ..Vm::default()
        };
        self.vms.insert(path.clone(), hidden);
        Ok(path)
    }

    /// Records in `vm` each resource that was allocated, even after a failure.
    fn allocate_resources(
        &mut self,
        path: &str,
        asked: &Value,
        machine_type: &str,
        vm: &mut Value,
    ) -> Result<()> {
        let push = |list: &mut Value, item: Value| {
            *list = list.items().iter().cloned().chain([item]).collect()
        };
        for (index, interface) in asked["networkInterfaces"].items().iter().enumerate() {
            let (mut shown, subnetwork) =
                (interface.clone(), link::stored(&interface["subnetwork"]));
            self.ready(subnetwork)?;
            let access = shown.drop_field("accessConfigs");
            shown["kind"] = "compute#networkInterface".into();
            shown["name"] = format!("nic{index}").into();
            shown["networkIP"] = self.assign_address(path, subnetwork, &interface["networkIP"])?;
            push(&mut vm["networkInterfaces"], shown);
            if let Some(mut access) = access.items().first().cloned() {
                access["natIP"] = self.assign_address(path, "", &access["natIP"])?;
                access.default_to("type", "ONE_TO_ONE_NAT");
                access.default_to("name", "external-nat");
                vm["networkInterfaces"][index]["accessConfigs"] = json!([access]);
            }
        }
        let machine =
            catalog::machine_type(machine_type).ok_or_else(|| Failure::not_found(machine_type))?;
        for (index, disk) in asked["disks"].items().iter().enumerate() {
            push(&mut vm["disks"], self.attach(path, index, disk, &machine)?);
        }
        Ok(())
    }

    fn release_resources(&mut self, path: &str, vm: &Value, delete_disk: impl Fn(usize) -> bool) {
        for interface in vm["networkInterfaces"].items() {
            self.unassign_address(
                link::stored(&interface["subnetwork"]),
                &interface["networkIP"],
            );
            self.unassign_address("", &interface["accessConfigs"][0]["natIP"]);
        }
        for (index, disk) in vm["disks"].items().iter().enumerate() {
            self.detach(path, disk, delete_disk(index));
        }
    }

    /// Google reports a VM's host only if the VM has a placement policy or a reservation, or sets `exposeHostTopology`.
    fn physical_host(&mut self, properties: &Value, zone: &str, group: Option<&str>) -> Value {
        let workload =
            &self.document(group.unwrap_or_default())["resourcePolicies"]["workloadPolicy"];
        let policy = properties["resourcePolicies"][0]
            .as_str()
            .or(workload.as_str())
            .map(str::to_owned);
        let reserved = !properties["reservationAffinity"]["values"].is_null();
        if policy.is_none() && !reserved && properties["scheduling"]["exposeHostTopology"] != true {
            return json!({});
        }
        let hash = |text: String| host::disk::digest(text.as_bytes())[..32].to_owned();
        let place = self.vms.len();
        let block = hash(format!(
            "{zone} {}",
            policy.unwrap_or_else(|| (place / 4 % 2).to_string())
        ));
        let (cluster, subblock, host) = (
            hash(zone.into()),
            hash(format!("{block} {}", place / 2 % 8)),
            hash(self.new_id()),
        );
        json!({"physicalHost": format!("/{block}/{subblock}/{host}"),
            "physicalHostTopology": {"cluster": cluster, "block": block, "subblock": subblock, "host": host}})
    }

    pub(super) fn status(&self, path: &str) -> &str {
        self.document(path)["status"].text()
    }

    fn set_status(&mut self, path: &str, status: &str) {
        self.edit(path, |vm| vm["status"] = status.into());
        self.wake_group_of(path);
    }

    pub(super) fn with_vm(&mut self, path: &str, change: impl FnOnce(&mut Vm)) {
        self.next();
        if let Some(vm) = self.vms.get_mut(path) {
            change(vm);
        }
    }

    pub(super) fn boot(&mut self, path: &str) -> Result<Progress> {
        let now = self.now;
        match self.status(path) {
            "RUNNING" => {}
            "TERMINATED" | "PROVISIONING" => {
                if let Some(demand) = self
                    .vms
                    .get(path)
                    .filter(|vm| !vm.charged)
                    .map(|vm| vm.demand.clone())
                {
                    self.ledger.take(&demand)?;
                    self.note_reservation(&demand);
                    self.with_vm(path, |vm| vm.charged = true);
                }
                self.set_status(path, "STAGING");
                self.with_vm(path, |vm| vm.staged_at = now);
                return Ok(Progress::Then(Work::Boot));
            }
            "STAGING"
                if self
                    .vms
                    .get(path)
                    .is_some_and(|vm| now - vm.staged_at < self.settings.boot_ms) =>
            {
                return Ok(Progress::Then(Work::Boot));
            }
            "STAGING" => {
                self.reset(path);
                self.edit(path, |vm| vm["lastStartTimestamp"] = timestamp(now).into());
                self.set_status(path, "RUNNING");
                if let Some(limit) =
                    duration_ms(&self.document(path)["scheduling"]["maxRunDuration"])
                {
                    self.later(limit, None, path, Work::Expire { started: now });
                }
            }
            _ => {
                return Err(Kind::NotReady.because(format!(
                    "The operation on '{path}' was canceled by its shutdown."
                )));
            }
        }
        Ok(Progress::Done)
    }

    /// Starts a new boot, with no shutdown.
    pub(super) fn reset(&mut self, path: &str) {
        let (now, real) = (self.now, self.has_machines);
        self.with_vm(path, |vm| {
            (vm.boots, vm.booted_at) = (vm.boots + 1, now);
            (vm.hung, vm.preempted) = (false, false);
            // A real machine counts as silent until the first answer.
            vm.silent_since = real.then_some(now);
        });
        self.wake_group_of(path);
    }

    /// Ends with the VM stopped or gone.
    pub(super) fn shut_down(&mut self, path: &str, delete: bool, grace_ms: u64) {
        let (stopping, deadline) = (self.status(path) == "STOPPING", self.now + grace_ms);
        self.with_vm(path, |vm| {
            vm.deleting |= delete;
            vm.power_off_at = if stopping {
                vm.power_off_at.min(deadline)
            } else {
                deadline
            };
        });
        if !stopping {
            self.set_status(path, "STOPPING");
            self.later(self.step_ms(), None, path, Work::Halt);
        }
    }

    pub(super) fn halt(&mut self, path: &str) -> Progress {
        let stopping = self.status(path) == "STOPPING";
        let Some(vm) = self.vms.get_mut(path).filter(|_| stopping) else {
            return Progress::Done;
        };
        if vm.powered {
            return Progress::Then(Work::Halt);
        }
        let (deleting, demand) = (vm.deleting, vm.demand.clone());
        (vm.hung, vm.maintenance_at) = (false, None);
        if std::mem::take(&mut vm.charged) {
            self.ledger.release(&demand);
            self.note_reservation(&demand);
        }
        self.set_status(path, "TERMINATED");
        let now = timestamp(self.now);
        self.edit(path, |vm| {
            vm["lastStopTimestamp"] = now.into();
            vm["resourceStatus"].drop_field("upcomingMaintenance");
        });
        if deleting {
            self.vms.remove(path);
            let vm = self.documents.remove(path).unwrap_or_default();
            self.release_resources(path, &vm, |index| vm["disks"][index]["autoDelete"] == true);
        }
        Progress::Done
    }

    fn terminate(&mut self, path: &str, grace_ms: u64) {
        let delete = self.document(path)["scheduling"]["instanceTerminationAction"] == "DELETE";
        self.shut_down(path, delete, grace_ms);
    }

    pub(super) fn expire(&mut self, path: &str, started: u64) {
        if self.status(path) == "RUNNING"
            && self.document(path)["lastStartTimestamp"] == timestamp(started)
        {
            self.terminate(path, GRACE_MS);
        }
    }

    /// With no notice, the guest is not told at all.
    pub(super) fn preempt(&mut self, path: &str, notice_ms: Option<u64>) {
        self.system_event(path, "compute.instances.preempted");
        match notice_ms {
            Some(notice_ms) => {
                self.with_vm(path, |vm| vm.preempted = true);
                self.later(notice_ms, None, path, Work::Evict);
            }
            None => self.terminate(path, 0),
        }
    }

    pub(super) fn evict(&mut self, path: &str) {
        if self.status(path) == "RUNNING" && self.vms.get(path).is_some_and(|vm| vm.preempted) {
            self.terminate(path, SPOT_GRACE_MS);
        }
    }

    pub(super) fn announce_maintenance(&mut self, path: &str, in_ms: u64) {
        let at = self.now + in_ms;
        let window = json!({"type": "SCHEDULED", "maintenanceStatus": "PENDING", "canReschedule": true,
            "windowStartTime": timestamp(at), "latestWindowStartTime": timestamp(at), "windowEndTime": timestamp(at + 14_400_000)});
        self.edit(path, |vm| {
            vm["resourceStatus"]["upcomingMaintenance"] = window
        });
        self.with_vm(path, |vm| vm.maintenance_at = Some(at));
        self.later(in_ms, None, path, Work::Maintain);
    }

    pub(super) fn maintain(&mut self, path: &str) {
        let due = self.vms.get(path).and_then(|vm| vm.maintenance_at);
        if due.is_none_or(|at| at > self.now) {
            return;
        }
        self.with_vm(path, |vm| vm.maintenance_at = None);
        self.edit(path, |vm| {
            drop(vm["resourceStatus"].drop_field("upcomingMaintenance"))
        });
        let scheduling = &self.document(path)["scheduling"];
        if scheduling["onHostMaintenance"] != "TERMINATE" {
            return self.system_event(path, "compute.instances.migrateOnHostMaintenance");
        }
        match scheduling["automaticRestart"] == true {
            true => self.reset(path),
            false => self.shut_down(path, false, GRACE_MS),
        }
        self.system_event(path, "compute.instances.terminateOnHostMaintenance");
    }

    fn system_event(&mut self, path: &str, kind: &str) {
        let operation = self.open_operation(link::scope(path), kind, path);
        self.finish(&operation, &[]);
    }
}
