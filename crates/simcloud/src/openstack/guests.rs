//! Connects simulated servers to the sandbox machines that run them: configuration, power state and reports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::keystone::PROJECT_ID;
use super::nova::{Server, Task};
use super::{OpenStack, site};
use crate::http::{Request, Response, split_target};
use crate::json::Json;
use crate::machines::cloud_init::{self, Seed};
use crate::machines::{Guest, Hypervisor, Power, Shape, keep_output};
use crate::range;
use crate::service::Shared;

const DOMAIN: &str = "novalocal";

impl Server {
    /// A rebuilt server is a different guest.
    fn guest(&self) -> Guest {
        let plain = |character: char| {
            if character.is_ascii_alphanumeric() {
                character
            } else {
                '-'
            }
        };
        Guest {
            path: format!(
                "{}/{}",
                self.id,
                self.name.chars().map(plain).collect::<String>()
            ),
            id: format!("{:.8}-{}", self.id, self.rebuilds),
            is_on_site: false,
        }
    }
}

fn server_id(guest: &Guest) -> &str {
    guest.path.split('/').next().unwrap_or_default()
}

fn address(port: &Value) -> Option<Ipv4Addr> {
    port["fixed_ips"][0]["ip_address"].text().parse().ok()
}

impl OpenStack {
    pub(super) fn reach(&self, host: &str, number: u16) -> Option<Ipv4Addr> {
        let floating = self
            .all("floatingips")
            .find(|floating| floating["floating_ip_address"] == host);
        let port = self.servers.values().find_map(|server| {
            self.port_of(server).filter(|port| {
                server.name == host
                    || port["fixed_ips"][0]["ip_address"] == host
                    || floating.is_some_and(|floating| floating["port_id"] == port["id"])
            })
        })?;
        address(port).filter(|_| self.admits(port, number))
    }

    fn server_of(&self, guest: &Guest) -> Option<&Server> {
        self.servers
            .get(server_id(guest))
            .filter(|server| server.guest() == *guest)
    }

    fn server_mut(&mut self, guest: &Guest) -> Option<&mut Server> {
        self.servers
            .get_mut(server_id(guest))
            .filter(|server| server.guest() == *guest)
    }

    /// A machine has only the server's first port.
    fn port_of(&self, server: &Server) -> Option<&Value> {
        server
            .ports
            .iter()
            .find_map(|port| self.find("ports", &port.id))
    }

    /// The content of the guest's config drive and metadata server.
    fn seed(&self, guest: &Guest) -> Option<Seed> {
        let server = self.server_of(guest)?;
        let keys = Value::from_iter(server.key.clone());
        Some(Seed {
            meta_data: json!({"uuid": server.id, "name": server.name, "meta": server.metadata,
                "hostname": format!("{}.{DOMAIN}", server.hostname), "public_keys": keys,
                "availability_zone": server.zone, "project_id": PROJECT_ID, "launch_index": 0}),
            user_data: server
                .user_data
                .as_ref()
                .and_then(|encoded| STANDARD.decode(encoded).ok()),
        })
    }
}

impl Hypervisor for OpenStack {
    const FILE: &str = "openstack.json";

    /// A server waits only for a machine that has asked what to do.
    fn expect_machines(&mut self) {}

    fn guests(&self) -> impl Iterator<Item = Guest> {
        let placed = self
            .servers
            .values()
            .filter(|server| self.port_of(server).is_some());
        placed.map(Server::guest).chain(self.site_guests())
    }

    fn guest_at(&self, internal: Ipv4Addr) -> Option<Guest> {
        let mut all = self.servers.values();
        all.find(|server| self.port_of(server).and_then(address) == Some(internal))
            .map(Server::guest)
            .or_else(|| self.site_guest_at(internal))
    }

    /// Only here are security groups enforced, and only by port. A guest must log in like any other caller.
    fn may_call(&self, _: &Guest) -> bool {
        true
    }

    fn shape(&self, guest: &Guest) -> Option<Shape> {
        if guest.is_on_site {
            return self.site_shape(guest);
        }
        let server = self.server_of(guest)?;
        let port = self.port_of(server)?;
        let subnet = self.document("subnets", &port["fixed_ips"][0]["subnet_id"]);
        Some(Shape {
            full_name: format!("{}.{DOMAIN}", server.hostname),
            search: DOMAIN.into(),
            address: address(port)?,
            prefix_length: range::parse(subnet["cidr"].text())?.prefix_len().into(),
            image: server.image.name.clone(),
            disks: Vec::new(),
        })
    }

    fn plugged(&self, guest: &Guest) -> Option<BTreeMap<String, String>> {
        let is_attached = |id: &str| {
            let status = self
                .find("volumes", id)
                .map(|volume| volume["status"].text());
            matches!(status, Some("in-use" | "extending"))
        };
        let volumes = self.server_of(guest)?.volumes.iter();
        let data = volumes.filter(|volume| !volume.is_root && is_attached(&volume.id));
        Some(
            data.map(|volume| (format!("virtio-{:.20}", volume.id), volume.id.clone()))
                .collect(),
        )
    }

    fn disk_ids(&self) -> BTreeSet<String> {
        self.all("volumes")
            .map(|volume| volume["id"].text().into())
            .collect()
    }

    fn is_linked_to_site(&self) -> bool {
        !self.faults.link_is_cut
    }

    fn power(&mut self, guest: &Guest) -> Option<Power> {
        if guest.is_on_site {
            return Some(self.site.get(guest.name())?.power());
        }
        let server = self.server_mut(guest)?;
        let power = match server.task {
            _ if !server.is_on => Power::Off,
            Some(Task::PoweringOff | Task::Rebooting | Task::Rebuilding) => Power::ShuttingDown,
            _ => Power::On {
                boot: server.boots,
                hung: server.is_hung,
            },
        };
        if matches!(power, Power::On { .. }) && !server.has_live_machine {
            server.has_live_machine = true;
            self.counter += 1;
        }
        Some(power)
    }

    fn report_off(&mut self, guest: &Guest) {
        let Some(server) = self
            .server_mut(guest)
            .filter(|server| server.has_live_machine)
        else {
            return;
        };
        server.has_live_machine = false;
        match server.task {
            None => server.halt(),
            Some(_) => self.plan(server_id(guest), self.step_ms()),
        }
        self.counter += 1;
    }

    fn report_output(&mut self, guest: &Guest, text: &str) {
        if let Some(server) = self.server_mut(guest) {
            keep_output(&mut server.console, text);
        }
    }

    /// Many clouds have no names for their servers, so only a site has any.
    fn resolve(&self, asker: Ipv4Addr, name: &str) -> Option<Ipv4Addr> {
        self.site_guest_at(asker)?;
        self.reach_site(name.strip_suffix(site::DOMAIN)?.strip_suffix('.')?)
    }

    fn resolve_back(&self, asker: Ipv4Addr, wanted: Ipv4Addr) -> Option<String> {
        self.site_guest_at(asker)?;
        Some(self.site_shape(&self.site_guest_at(wanted)?)?.full_name)
    }

    fn install_guest_files(
        shared: &Shared<Self>,
        guest: &Guest,
        upper: &Path,
        image: &Path,
    ) -> anyhow::Result<()> {
        let seed = shared.with(|cloud| cloud.seed(guest));
        cloud_init::install_guest_files(
            upper,
            image,
            &anyhow::Context::context(seed, "the server is gone")?,
        )
    }

    fn answer_metadata(shared: &Shared<Self>, guest: &Guest, request: &Request) -> Response {
        let seed = shared
            .with(|cloud| cloud.seed(guest))
            .filter(|_| request.verb == "GET");
        let found = seed.and_then(|seed| match split_target(&request.target).0 {
            "/openstack/latest/meta_data.json" => Some(seed.meta_data.to_string()),
            "/openstack/latest/user_data" => Some(String::from_utf8_lossy(&seed.user_data?).into()),
            _ => None,
        });
        match found {
            Some(text) => Response::new(200, "text/plain", text),
            None => Response::new(404, "text/plain", "404 Not Found\n".into()),
        }
    }
}
