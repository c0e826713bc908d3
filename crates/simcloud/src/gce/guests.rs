//! Connects simulated VMs to the sandbox machines that run them: configuration, power state and reports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;

use serde_json::{Value, json};

use super::json::Json;
use super::vms::Vm;
use super::{Compute, link};
use crate::http::{Request, Response};
use crate::machines::{Guest, Hypervisor, Power, Shape, google, keep_output};
use crate::service::Shared;

/// A site's machines are kept as VMs of a project that no client can see.
const SITE: &str = "projects/-/zones/site/instances";
const SITE_NETWORK: &str = "projects/-/regions/site/subnetworks/site";

pub(super) fn address(vm: &Value) -> Option<Ipv4Addr> {
    vm["networkInterfaces"][0]["networkIP"].text().parse().ok()
}

impl Compute {
    pub(super) fn reach(&self, host: &str) -> Option<Ipv4Addr> {
        let mut vms = self.vms.keys().map(|path| self.document(path));
        let found = vms.find(|vm| {
            let interface = &vm["networkInterfaces"][0];
            [
                &vm["name"],
                &interface["networkIP"],
                &interface["accessConfigs"][0]["natIP"],
            ]
            .iter()
            .any(|known| *known == host)
        });
        address(found?)
    }

    pub(super) fn add_site_machine(&mut self, name: &str) {
        let path = format!("{SITE}/{name}");
        if self.documents.contains_key(&path) {
            return;
        }
        // The bridge's own range, so that the site is a router away from every subnetwork.
        self.store(SITE_NETWORK, json!({"ipCidrRange": "10.77.0.0/16"}));
        let address = self
            .assign_address(&path, SITE_NETWORK, &Value::Null)
            .unwrap_or_default();
        let interface = json!({"subnetwork": SITE_NETWORK, "networkIP": address});
        self.store(
            &path,
            json!({"status": "RUNNING", "networkInterfaces": [interface]}),
        );
        self.vms.insert(path.clone(), Vm::default());
        self.existing.extend([path, SITE_NETWORK.into()]);
    }

    /// The addresses of the site's machines.
    pub fn site(&self) -> BTreeMap<String, Ipv4Addr> {
        let machines = super::lists::within(&self.documents, SITE);
        machines
            .filter_map(|(path, vm)| Some((link::name(path).into(), address(vm)?)))
            .collect()
    }

    pub(super) fn vm(&self, guest: &Guest) -> Option<(&Vm, &Value)> {
        let document = self
            .documents
            .get(&guest.path)
            .filter(|vm| vm["id"] == guest.id);
        self.vms.get(&guest.path).zip(document)
    }
}

impl Hypervisor for Compute {
    const FILE: &str = "cloud.json";

    fn expect_machines(&mut self) {
        self.has_machines = true;
    }

    fn is_linked_to_site(&self) -> bool {
        !self.faults.link_is_cut
    }

    fn guests(&self) -> impl Iterator<Item = Guest> {
        let guest = |path: &String| Guest {
            id: self.document(path)["id"].text().into(),
            path: path.clone(),
            is_on_site: path.starts_with(SITE),
        };
        // So that a real controller can be shown more VMs than this computer could run.
        let is_real = |path: &&String| self.document(path)["labels"]["rehearse"] != "no-machine";
        self.vms.keys().filter(is_real).map(guest)
    }

    fn disk_ids(&self) -> BTreeSet<String> {
        let disks = self
            .documents
            .iter()
            .filter(|(path, _)| link::kind(path) == "disks");
        disks.map(|(_, disk)| disk["id"].text().into()).collect()
    }

    fn guest_at(&self, internal: Ipv4Addr) -> Option<Guest> {
        self.guests()
            .find(|guest| address(self.document(&guest.path)) == Some(internal))
    }

    fn may_call(&self, guest: &Guest) -> bool {
        let has_account = !self.document(&guest.path)["serviceAccounts"]
            .items()
            .is_empty();
        has_account
            || self
                .settings
                .key_holders
                .iter()
                .any(|name| name == guest.name())
    }

    fn shape(&self, guest: &Guest) -> Option<Shape> {
        let (_, vm) = self.vm(guest)?;
        let source = |disk: &Value| self.document(link::stored(&disk["source"]));
        let mut local = 0..;
        let disks =
            vm["disks"]
                .items()
                .iter()
                .skip(1)
                .map(|disk| match source(disk)["id"].as_str() {
                    Some(id) => (
                        format!("google-{}", disk["deviceName"].text()),
                        Some(id.into()),
                    ),
                    None => {
                        let kind = if disk["interface"] == "NVME" {
                            "local-nvme-ssd"
                        } else {
                            "local-ssd"
                        };
                        (format!("google-{kind}-{}", local.next().unwrap_or(0)), None)
                    }
                });
        Some(Shape {
            full_name: self.full_name(guest),
            search: self.search_domains(guest),
            address: address(vm)?,
            prefix_length: self
                .range(link::stored(&vm["networkInterfaces"][0]["subnetwork"]))
                .prefix_len()
                .into(),
            image: link::name(source(&vm["disks"][0])["sourceImage"].text()).into(),
            disks: disks.collect(),
        })
    }

    fn power(&mut self, guest: &Guest) -> Option<Power> {
        let (vm, document) = self.vm(guest)?;
        let power = match document["status"].text() {
            "RUNNING" => Power::On {
                boot: vm.boots,
                hung: vm.hung,
            },
            "STOPPING" if self.now < vm.power_off_at => Power::ShuttingDown,
            _ => Power::Off,
        };
        if matches!(power, Power::On { .. }) && !vm.powered {
            self.with_vm(&guest.path, |vm| vm.powered = true);
        }
        Some(power)
    }

    fn report_off(&mut self, guest: &Guest) {
        if self.vm(guest).is_some_and(|(vm, _)| vm.powered) {
            self.with_vm(&guest.path, |vm| vm.powered = false);
            if self.status(&guest.path) == "RUNNING" {
                self.shut_down(&guest.path, false, 0);
            }
        }
    }

    fn checked_port(&self, guest: &Guest) -> Option<u16> {
        self.probed_port(self.vm(guest)?.0.group.as_ref()?)
    }

    fn report_health(&mut self, guest: &Guest, answers: bool) {
        let now = self.now;
        if self
            .vm(guest)
            .is_some_and(|(vm, _)| !vm.hung && vm.silent_since.is_some() == answers)
        {
            self.with_vm(&guest.path, |vm| {
                vm.silent_since = (!answers).then_some(now)
            });
            self.wake_group_of(&guest.path);
        }
    }

    fn report_output(&mut self, guest: &Guest, text: &str) {
        if let Some(vm) = self
            .vm(guest)
            .is_some()
            .then(|| self.vms.get_mut(&guest.path))
            .flatten()
        {
            vm.serial_start += keep_output(&mut vm.serial, text);
        }
    }

    fn resolve(&self, asker: Ipv4Addr, name: &str) -> Option<Ipv4Addr> {
        match name {
            "metadata.google.internal" => Some(providers::sandbox::guests::GATEWAY),
            _ => self.address_of(asker, name),
        }
    }

    fn resolve_back(&self, asker: Ipv4Addr, wanted: Ipv4Addr) -> Option<String> {
        self.name_of(asker, wanted)
    }

    fn install_guest_agent(upper: &Path) -> anyhow::Result<()> {
        google::install_guest_agent(upper)
    }

    fn install_guest_files(
        _: &Shared<Self>,
        _: &Guest,
        upper: &Path,
        _: &Path,
    ) -> anyhow::Result<()> {
        google::install_guest_files(upper)
    }

    fn answer_metadata(shared: &Shared<Self>, guest: &Guest, request: &Request) -> Response {
        google::answer_metadata(shared, guest, request)
    }
}
