//! Creates the VM of a managed instance group's member: placement, and state preserved from the previous VM.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::bulk::Choices;
use super::error::{Failure, Result};
use super::healing::Member;
use super::json::Json;
use super::operations::Work;
use super::{Compute, link};

impl Member {
    fn state(&self) -> &Value {
        self.config.as_ref().unwrap_or(&Value::Null)
    }
}

/// Lays a map over a VM's metadata items.
fn add_metadata<'a>(vm: &mut Value, entries: impl Iterator<Item = (&'a String, &'a Value)>) {
    let mut items = vm["metadata"]["items"].items().to_vec();
    for (key, value) in entries {
        items.retain(|item| item["key"] != **key);
        items.push(json!({"key": key, "value": value}));
    }
    vm["metadata"]["items"] = items.into();
}

impl Compute {
    pub(super) fn place_member(
        &mut self,
        path: &str,
        name: &str,
        member: &mut Member,
        choices: &Choices,
        loads: &mut BTreeMap<String, usize>,
    ) -> Result<()> {
        let load = |zone: &str| loads.get(zone).copied().unwrap_or(0);
        let zones = choices.zones.iter().map(|(zone, _)| zone.as_str());
        let disk = member.state()["disks"]
            .entries()
            .next()
            .map(|(_, disk)| link::place(link::stored(&disk["source"])));
        let fixed = match choices.shape.as_str() {
            _ if !member.address.is_null() => member.zone.as_deref(),
            _ if disk.is_some() => disk,
            "EVEN" => member
                .zone
                .as_deref()
                .or(zones.min_by_key(|zone| load(zone))),
            "ANY_SINGLE_ZONE" => loads.keys().next().map(String::as_str),
            _ => None,
        }
        .map(str::to_owned);
        let mut ways: Vec<_> = choices
            .ways
            .iter()
            .filter(|(demand, _)| fixed.as_ref().is_none_or(|zone| *zone == demand.zone))
            .collect();
        if choices.shape == "BALANCED" {
            ways.sort_by_key(|(demand, _)| load(&demand.zone));
        }
        let first = fixed.or(ways.first().map(|(demand, _)| demand.zone.clone()));
        let mut outcome = Err(Failure::not_found("a way to make the VM in its zone"));
        for (demand, properties) in ways {
            outcome = self
                .ledger
                .clone()
                .take(demand)
                .and_then(|()| self.make_member(path, name, member, demand, properties));
            if outcome.is_ok() {
                *loads.entry(demand.zone.clone()).or_default() += 1;
                return outcome;
            }
        }
        member.zone = member.zone.take().or(first);
        outcome
    }

    pub(super) fn make_member(
        &mut self,
        path: &str,
        name: &str,
        member: &mut Member,
        demand: &super::capacity::Demand,
        properties: &Value,
    ) -> Result<()> {
        let (group, mut vm) = (self.document(path), properties.clone());
        let (shared, state) = (&group["allInstancesConfig"]["properties"], member.state());
        let own = json!({"instance-template": member.template, "created-by": path});
        add_metadata(
            &mut vm,
            shared["metadata"]
                .entries()
                .chain(state["metadata"].entries())
                .chain(own.entries()),
        );
        for (key, value) in shared["labels"].entries() {
            vm["labels"][key] = value.clone();
        }
        let mut disks = vm["disks"].items().to_vec();
        for (device, _) in group["statefulPolicy"]["preservedState"]["disks"].entries() {
            disks
                .iter_mut()
                .filter(|disk| disk["deviceName"] == **device)
                .for_each(|disk| disk["autoDelete"] = false.into());
        }
        for (device, kept) in state["disks"].entries() {
            let at = disks.iter().position(|disk| disk["deviceName"] == **device);
            let disk = json!({"deviceName": device, "source": kept["source"], "mode": kept["mode"], "boot": at == Some(0)});
            match at {
                Some(at) => disks[at] = disk,
                None => disks.push(disk),
            }
        }
        vm["disks"] = disks.into();
        let asked = &state["internalIPs"]["nic0"]["ipAddress"];
        let keeps = self.settings.doubts.repair_keeps_address
            || !group["statefulPolicy"]["preservedState"]["internalIPs"].is_null();
        if let Some(address) = asked
            .get("literal")
            .or(asked.get("address"))
            .or(keeps.then_some(&member.address))
        {
            vm["networkInterfaces"][0]["networkIP"] = address.clone();
        }
        let made = self.create_vm(name, &vm, demand, Some(path))?;
        let operation = self.open_operation(link::scope(&made), "insert", &made);
        self.later(self.step_ms(), Some(operation), &made, Work::Boot);
        member.address = self.document(&made)["networkInterfaces"][0]["networkIP"].clone();
        member.disks = self.document(&made)["disks"].clone();
        (member.zone, member.applied) = (Some(demand.zone.clone()), true);
        Ok(())
    }

    /// Applies a member's metadata to the member's running VM.
    pub(super) fn refresh_member(&mut self, name: &str, member: &mut Member) {
        let fingerprint = self.new_fingerprint();
        self.edit(&self.member_path(name, member), |vm| {
            add_metadata(vm, member.state()["metadata"].entries());
            vm["metadata"]["fingerprint"] = fingerprint.into();
        });
        member.applied = true;
    }

    pub(super) fn drop_preserved_disks(&mut self, group: &Value, member: &Member) {
        for disk in member.disks.items() {
            let device = disk["deviceName"].text();
            let rule = member.state()["disks"]
                .get(device)
                .unwrap_or(&group["statefulPolicy"]["preservedState"]["disks"][device]);
            if rule["autoDelete"] == "ON_PERMANENT_INSTANCE_DELETION" {
                self.detach("", disk, true);
            }
        }
    }
}
