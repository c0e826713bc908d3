//! The metadata and the internal DNS names that a VM sees.

use std::net::Ipv4Addr;

use serde_json::{Map, Value, json};

use super::capacity::is_spot;
use super::guests::address;
use super::json::{Json, metadata_item};
use super::{Compute, link};
use crate::machines::{Guest, Hypervisor};

impl Compute {
    fn domain(&self, guest: &Guest) -> String {
        match guest.is_on_site {
            true => "site.internal".into(),
            false => format!(
                "{}.c.{}.internal",
                link::place(&guest.path),
                self.settings.project
            ),
        }
    }

    pub(super) fn search_domains(&self, guest: &Guest) -> String {
        match guest.is_on_site {
            true => self.domain(guest),
            false => format!(
                "{} c.{}.internal google.internal",
                self.domain(guest),
                self.settings.project
            ),
        }
    }

    pub(super) fn full_name(&self, guest: &Guest) -> String {
        let own = self.document(&guest.path)["hostname"].as_str();
        own.map_or_else(
            || format!("{}.{}", guest.name(), self.domain(guest)),
            Into::into,
        )
    }

    /// The site and the cloud don't know each other's names. A stopped VM has none.
    fn neighbours(&self, asker: Ipv4Addr) -> impl Iterator<Item = Guest> {
        let side = self.guest_at(asker).map(|asker| asker.is_on_site);
        self.guests().filter(move |other| {
            Some(other.is_on_site) == side && self.status(&other.path) != "TERMINATED"
        })
    }

    pub(super) fn address_of(&self, asker: Ipv4Addr, name: &str) -> Option<Ipv4Addr> {
        let (short, domain) = name.split_once('.')?;
        let global = self.settings.doubts.global_dns
            && domain == format!("c.{}.internal", self.settings.project);
        let found = self
            .neighbours(asker)
            .find(|other| other.name() == short && (global || self.domain(other) == domain));
        address(self.document(&found?.path))
    }

    pub(super) fn name_of(&self, asker: Ipv4Addr, wanted: Ipv4Addr) -> Option<String> {
        let found = self
            .neighbours(asker)
            .find(|other| address(self.document(&other.path)) == Some(wanted))?;
        Some(format!("{}.{}", found.name(), self.domain(&found)))
    }

    /// The value or the folder at a path beneath `computeMetadata/v1/`.
    pub fn metadata(&self, guest: &Guest, path: &str) -> Option<Value> {
        let (vm, document) = self.vm(guest).filter(|_| !guest.is_on_site)?;
        let truth = |is| if is { "TRUE" } else { "FALSE" };
        let migrates = document["scheduling"]["onHostMaintenance"] == "MIGRATE";
        let event = match vm.maintenance_at.map(|at| at.saturating_sub(self.now)) {
            Some(..=60_000) if migrates => "MIGRATE_ON_HOST_MAINTENANCE",
            Some(..=3_600_000) if !migrates => "TERMINATE_ON_HOST_MAINTENANCE",
            _ => "NONE",
        };
        // These two are watched all the time, so the rest is not built for them.
        match path {
            "instance/preempted" => return Some(truth(vm.preempted).into()),
            "instance/maintenance-event" => return Some(event.into()),
            _ => {}
        }
        let items = document["metadata"]["items"].items().iter();
        let mut attributes: Map<_, _> = items
            .map(|item| (item["key"].text().into(), item["value"].text().into()))
            .collect();
        if let Some(host) = document["resourceStatus"].get("physicalHost") {
            attributes.insert("physical_host".into(), host.clone());
        }
        let mut published = json!({});
        for (key, value) in &vm.guest_attributes {
            let (namespace, key) = key.split_once('/')?;
            published[namespace][key] = value.as_str().into();
        }
        let (project, interface) = (&self.settings.project, &document["networkInterfaces"][0]);
        let upcoming = document["resourceStatus"]
            .get("upcomingMaintenance")
            .map(Value::to_string);
        let all = json!({
            "project": {"project-id": project, "attributes": {}},
            "instance": {
                "id": guest.id, "name": guest.name(), "hostname": self.full_name(guest),
                "zone": link::scope(&guest.path),
                "machine-type": format!("projects/{project}/machineTypes/{}", vm.demand.machine_type),
                "preempted": truth(vm.preempted), "maintenance-event": event,
                "upcoming-maintenance": upcoming.as_deref().unwrap_or("NONE"),
                "scheduling": {"preemptible": truth(is_spot(document)), "on-host-maintenance": document["scheduling"]["onHostMaintenance"]},
                "network-interfaces": {"0": {"ip": interface["networkIP"],
                    "access-configs": {"0": {"external-ip": interface["accessConfigs"][0]["natIP"].text()}}}},
                "attributes": attributes, "guest-attributes": published,
            },
        });
        let mut parts = path.split('/').filter(|part| !part.is_empty());
        parts
            .try_fold(&all, |folder, part| folder.get(part))
            .cloned()
    }

    /// Sets or removes the guest attribute `NAMESPACE/KEY`, and says whether that is allowed.
    pub fn publish(&mut self, guest: &Guest, key: &str, value: Option<String>) -> bool {
        let enabled = self
            .vm(guest)
            .and_then(|(_, vm)| metadata_item(vm, "enable-guest-attributes"));
        let allowed = enabled.is_some_and(|value| value.eq_ignore_ascii_case("true"))
            && matches!(key.split('/').collect::<Vec<_>>()[..], [a, b] if !a.is_empty() && !b.is_empty())
            && value.as_ref().is_none_or(|value| value.len() <= 256 << 10);
        if allowed {
            self.with_vm(&guest.path, |vm| match value {
                Some(value) => drop(vm.guest_attributes.insert(key.into(), value)),
                None => drop(vm.guest_attributes.remove(key)),
            });
        }
        allowed
    }
}
