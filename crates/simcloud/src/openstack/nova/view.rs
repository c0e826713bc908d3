//! Servers as each microversion shows them.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::lifecycle::{Server, State};
use crate::http::Response;
use crate::json::Json;
use crate::openstack::call::Call;
use crate::openstack::error::{Refusal, Result, refuse};
use crate::openstack::keystone::{PROJECT_ID, USER_ID};
use crate::openstack::{OpenStack, lists, naive_timestamp, timestamp};

const FILTERS: [&str; 4] = ["name", "status", "image", "flavor"];

pub fn links(origin: &str, kind: &str, id: &str) -> Value {
    json!([{"rel": "self", "href": format!("{origin}/compute/v2.1/{kind}/{id}")}])
}

impl OpenStack {
    pub(super) fn list_servers(&self, call: &Call) -> Result<Response> {
        let is_known = |key: &str| lists::is_general(key) || FILTERS.contains(&key);
        // Earlier microversions ignore what they don't know.
        if let Some((key, _)) = call
            .query
            .iter()
            .find(|(key, _)| call.version >= 75 && !is_known(key))
        {
            return refuse(
                400,
                format!(
                    "Invalid input for query parameters {key}. Additional properties are not allowed"
                ),
            );
        }
        let pattern = regex_lite::Regex::new(call.parameter("name").unwrap_or_default());
        let pattern = pattern.map_err(|_| {
            Refusal::new(
                400,
                "Invalid input for query parameters name. It is not a 'regex'",
            )
        })?;
        let before = match call.parameter("marker") {
            None => u64::MAX,
            Some(id) => match self
                .servers
                .get(id)
                .map(|server| &server.serial)
                .or(self.deleted_servers.get(id))
            {
                Some(serial) => *serial,
                None => return lists::unknown_marker(call, id),
            },
        };
        let is_wanted = |server: &&Server| {
            let is = |key, value: &str| {
                call.parameter(key)
                    .is_none_or(|wanted| wanted.eq_ignore_ascii_case(value))
            };
            server.is_listed()
                && server.serial < before
                && pattern.is_match(&server.name)
                && is("status", server.status())
                && is("image", &server.image.id)
                && is("flavor", &server.flavor.id())
                && (call.version < 26 || lists::has_tags(call, &server.tags))
        };
        let mut wanted: Vec<&Server> = self.servers.values().filter(is_wanted).collect();
        wanted.sort_by_key(|server| Reverse(server.serial));
        let show = |server: &Server| match call.parts.last() {
            Some(&"detail") => self.show_server(server, call.version, &call.origin),
            _ => {
                json!({"id": server.id, "name": server.name, "links": links(&call.origin, "servers", &server.id)})
            }
        };
        self.page(call, "servers", wanted.into_iter().map(show))
    }

    pub(in crate::openstack) fn show_server(
        &self,
        server: &Server,
        version: u32,
        origin: &str,
    ) -> Value {
        let Server {
            id, flavor, image, ..
        } = server;
        let linked = |kind, id: &str| json!({"id": id, "links": links(origin, kind, id)});
        let volumes = server.volumes.iter().map(|volume| match version {
            ..3 => json!({"id": volume.id}),
            _ => json!({"id": volume.id, "delete_on_termination": volume.goes_with_server}),
        });
        let mut shown = json!({
            "id": id, "name": server.name, "status": server.status(), "tenant_id": PROJECT_ID, "user_id": USER_ID,
            "metadata": server.metadata, "links": links(origin, "servers", id), "addresses": self.addresses(server),
            "image": if image.is_on_volume { json!("") } else { linked("images", &image.id) },
            "flavor": linked("flavors", &flavor.id()),
            "hostId": if server.has_host { format!("{:.56}", host::disk::digest(id.as_bytes())) } else { String::new() },
            "created": timestamp(server.created), "updated": timestamp(server.launched.unwrap_or(server.created)),
            "key_name": server.key.as_ref().map(|(name, _)| name), "accessIPv4": "", "accessIPv6": "",
            "config_drive": if server.has_config_drive { "True" } else { "" }, "OS-DCF:diskConfig": "MANUAL",
            "OS-EXT-AZ:availability_zone": server.zone.as_deref().unwrap_or_default(),
            "OS-EXT-STS:vm_state": server.state, "OS-EXT-STS:task_state": server.task,
            "OS-EXT-STS:power_state": if server.is_on { 1 } else if server.launched.is_some() { 4 } else { 0 },
            "OS-SRV-USG:launched_at": server.launched.map(naive_timestamp), "OS-SRV-USG:terminated_at": null,
            "os-extended-volumes:volumes_attached": Vec::from_iter(volumes),
        });
        let embedded = json!({"original_name": flavor.name, "vcpus": flavor.vcpus, "ram": flavor.ram_mb,
            "disk": flavor.disk_gb, "ephemeral": 0, "swap": 0, "extra_specs": flavor.extra_specs()});
        let later = [
            (9, "locked", json!(server.is_locked)),
            (19, "description", server.description.clone()),
            (26, "tags", server.tags.clone()),
            (47, "flavor", embedded),
            (63, "trusted_image_certificates", Value::Null),
            (73, "locked_reason", Value::Null),
            (90, "OS-EXT-SRV-ATTR:hostname", json!(server.hostname)),
        ];
        for (_, key, value) in later.into_iter().filter(|(since, ..)| *since <= version) {
            shown[key] = value;
        }
        if let Some(fault) = server.fault.as_ref().filter(|_| server.status() == "ERROR") {
            shown["fault"] = fault.clone();
        }
        shown
    }

    /// The server's addresses by network name, which are hidden while the server builds.
    fn addresses(&self, server: &Server) -> Value {
        let mut all = json!({});
        let ports = server
            .ports
            .iter()
            .filter(|_| server.state != State::Building);
        for port in ports.filter_map(|port| self.find("ports", &port.id)) {
            let entry = |kind, address: &Value| json!({"version": 4, "addr": address, "OS-EXT-IPS:type": kind, "OS-EXT-IPS-MAC:mac_addr": port["mac_address"]});
            let fixed = port["fixed_ips"]
                .items()
                .iter()
                .map(|fixed_ip| entry("fixed", &fixed_ip["ip_address"]));
            let floating = self
                .all("floatingips")
                .filter(|floating| floating["port_id"] == port["id"]);
            let both = fixed.chain(
                floating.map(|floating| entry("floating", &floating["floating_ip_address"])),
            );
            let name = self.document("networks", &port["network_id"])["name"].text();
            all[name] = all[name].items().iter().cloned().chain(both).collect();
        }
        all
    }
}
