//! The methods of the Compute API's `instances` collection.

use serde_json::{Value, json};

use super::api::Call;
use super::capacity::is_spot;
use super::error::{Failure, Kind, Result, require};
use super::json::{Json, duration_ms, merge, metadata_item};
use super::operations::Work;
use super::properties::check_metadata;
use super::rules::check_tags;
use super::vms::GRACE_MS;
use super::{Compute, catalog, link};

impl Compute {
    pub(super) fn vm_call(&mut self, call: &Call) -> Result<Value> {
        let (action, body) = (call.method.parts().1, &call.body);
        let path = match action {
            "insert" => return self.insert_vm(call),
            "delete" => &call.path,
            _ => link::parent(&call.path),
        };
        let vm = self.find(path)?.clone();
        let status = vm["status"].text();
        let only = |statuses: &[&str]| {
            statuses
                .contains(&status)
                .then_some(())
                .ok_or_else(|| Failure::not_ready(path))
        };
        let change = |fields| Work::Change {
            fields,
            guard: None,
        };
        let grace_ms = if call.parameter("noGracefulShutdown") == "true" {
            0
        } else {
            GRACE_MS
        };
        let work = match action {
            "getGuestAttributes" => return self.guest_attributes(call, path),
            "getSerialPortOutput" => return self.serial_port(call, path),
            "setMetadata" | "setTags" => {
                let key = if action == "setTags" {
                    "tags"
                } else {
                    "metadata"
                };
                if action == "setTags" {
                    check_tags(&body["items"])
                } else {
                    check_metadata(body)
                }?;
                let mut new = vm[key].clone();
                (new["items"], new["fingerprint"]) =
                    (body["items"].clone(), self.new_fingerprint().into());
                return self.guarded_change(
                    call,
                    &format!("/{key}/fingerprint"),
                    &body["fingerprint"],
                    json!({key: new}),
                );
            }
            "delete" if self.faults.deletes_fail(self.now) => Work::Fail(Failure::internal()),
            "delete" => {
                require(
                    vm["deletionProtection"] != true,
                    "The VM is protected against deletion.",
                )?;
                self.shut_down(path, true, grace_ms);
                Work::AwaitGone
            }
            "stop" => {
                self.shut_down(path, false, grace_ms);
                Work::Halt
            }
            "start" => only(&["TERMINATED", "RUNNING"]).map(|()| Work::Boot)?,
            "reset" => {
                only(&["RUNNING"])?;
                self.reset(path);
                Work::Nothing
            }
            "setDeletionProtection" => change(
                json!({"deletionProtection": call.parameter("deletionProtection") != "false"}),
            ),
            "setServiceAccount" => {
                only(&["TERMINATED"]).map(|()| change(json!({"serviceAccounts": [body]})))?
            }
            "setMachineType" => {
                only(&["TERMINATED"])?;
                let wanted = self.path_of("machineType", &body["machineType"], "machineTypes")?;
                let demand = self.demand(&vm, link::place(path), link::name(&wanted))?;
                self.with_vm(path, |vm| vm.demand = demand);
                change(json!({"machineType": link::url(&wanted)}))
            }
            "attachDisk" | "detachDisk" => {
                self.change_disks(call, path, &vm).map(|()| Work::Nothing)?
            }
            "performMaintenance" => {
                require(
                    !vm["resourceStatus"]["upcomingMaintenance"].is_null(),
                    "No maintenance is announced.",
                )?;
                self.announce_maintenance(path, self.step_ms());
                Work::Nothing
            }
            _ => {
                only(&["RUNNING"])?;
                match is_spot(&vm) {
                    true => self.preempt(
                        path,
                        duration_ms(&vm["scheduling"]["preemptionNoticeDuration"]).or(Some(0)),
                    ),
                    false => self.announce_maintenance(path, 60_000),
                }
                Work::Nothing
            }
        };
        Ok(self.begin(call, path, work))
    }

    /// A template's properties with a request's laid over them, checked.
    pub(super) fn properties(&self, template: &Value, overrides: &Value) -> Result<Value> {
        let mut properties = json!({});
        if !template.is_null() {
            let path = self.path_of("sourceInstanceTemplate", template, "instanceTemplates")?;
            properties = self.ready(&path)?["properties"].clone();
        }
        if overrides.is_object() {
            merge(&mut properties, overrides);
        }
        self.check_properties(&mut properties).map(|()| properties)
    }

    fn insert_vm(&mut self, call: &Call) -> Result<Value> {
        let path = self.new_resource_path(call)?;
        let (zone, mut asked) = (link::place(&path), call.body.clone());
        self.shorten(zone, &mut asked)?;
        check_hostname(&asked["hostname"])?;
        let properties =
            self.properties(&json!(call.query.get("sourceInstanceTemplate")), &asked)?;
        let demand = self.demand(&properties, zone, properties["machineType"].text())?;
        let work = match self.create_vm(link::name(&path), &properties, &demand, None) {
            Ok(_) => Work::Boot,
            Err(late) if matches!(late.kind, Kind::Stockout | Kind::NoAddresses) => {
                Work::Fail(late)
            }
            Err(failure) => return Err(failure),
        };
        Ok(self.begin(call, &path, work))
    }

    fn change_disks(&mut self, call: &Call, path: &str, vm: &Value) -> Result<()> {
        let mut disks = vm["disks"].items().to_vec();
        let device = call.body["deviceName"]
            .as_str()
            .unwrap_or(call.parameter("deviceName"));
        let position = disks.iter().position(|disk| disk["deviceName"] == device);
        if call.method.parts().1 == "attachDisk" {
            require(
                position.is_none(),
                "The VM has a disk with that device name.",
            )?;
            self.path_of("source", &call.body["source"], "disks")?;
            if !device.is_empty() {
                link::check_name("deviceName", device)?;
            }
            let machine = catalog::machine_type(link::name(vm["machineType"].text()));
            disks.push(self.attach(
                path,
                disks.len(),
                &call.body,
                &machine.ok_or_else(Failure::internal)?,
            )?);
        } else {
            let position = position.filter(|at| *at > 0);
            let position = position.ok_or_else(|| {
                Failure::field("deviceName", device, "No such disk can be detached.")
            })?;
            self.detach(path, &disks.remove(position), false);
        }
        self.edit(path, |vm| vm["disks"] = disks.into());
        Ok(())
    }

    fn guest_attributes(&self, call: &Call, path: &str) -> Result<Value> {
        let enabled = metadata_item(self.document(path), "enable-guest-attributes");
        require(
            enabled.is_some_and(|value| value.eq_ignore_ascii_case("true")),
            "Guest attributes are disabled for this VM.",
        )?;
        let all = &self
            .vms
            .get(path)
            .ok_or_else(Failure::internal)?
            .guest_attributes;
        let mut reply =
            json!({"kind": "compute#guestAttributes", "selfLink": link::url(&call.path)});
        let missing = |key| {
            Kind::NotFound.because(format!(
                "The resource '{key}' of type 'Guest Attribute' was not found."
            ))
        };
        if let Some(key) = call.query.get("variableKey") {
            reply["variableValue"] = all
                .get(key)
                .ok_or_else(|| missing(key.as_str()))?
                .as_str()
                .into();
            reply["variableKey"] = key.as_str().into();
            return Ok(reply);
        }
        let prefix = call.parameter("queryPath");
        let entry = |(key, value): (&String, &String)| {
            let (namespace, key) = key.split_once('/').filter(|_| key.starts_with(prefix))?;
            Some(json!({"namespace": namespace, "key": key, "value": value}))
        };
        let items: Vec<Value> = all.iter().filter_map(entry).collect();
        if items.is_empty() {
            return Err(missing(prefix));
        }
        (reply["queryPath"], reply["queryValue"]) = (prefix.into(), json!({"items": items}));
        Ok(reply)
    }

    fn serial_port(&self, call: &Call, path: &str) -> Result<Value> {
        require(
            ["", "1", "2", "3", "4"].contains(&call.parameter("port")),
            "A serial port is from 1 to 4.",
        )?;
        let vm = self.vms.get(path).filter(|vm| vm.boots > 0 && vm.charged);
        let vm = vm.ok_or_else(|| Failure::not_ready(path))?;
        let text = if ["", "1"].contains(&call.parameter("port")) {
            vm.serial.as_bytes()
        } else {
            &[]
        };
        let start = call
            .query
            .get("start")
            .map_or(Ok(0), |start| start.parse::<i64>());
        let start = start
            .map_err(|_| Failure::field("start", call.parameter("start"), "Must be a number."))?;
        let (first, length) = (vm.serial_start as i64, text.len() as i64);
        let skipped = if start < 0 {
            length + start
        } else {
            start - first
        }
        .clamp(0, length);
        Ok(
            json!({"kind": "compute#serialPortOutput", "selfLink": link::url(&call.path),
            "contents": String::from_utf8_lossy(&text[skipped as usize..]),
            "start": (first + skipped).to_string(), "next": (first + length).to_string()}),
        )
    }
}

pub fn check_hostname(hostname: &Value) -> Result<()> {
    let Some(name) = hostname.as_str() else {
        return Ok(());
    };
    require(
        name.contains('.') && name.len() <= 253,
        "A host name must be fully qualified.",
    )?;
    name.split('.')
        .try_for_each(|label| link::check_name("hostname", label))
}
