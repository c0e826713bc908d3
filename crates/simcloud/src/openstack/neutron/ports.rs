//! Neutron's ports and floating IPs, and the allocation of addresses.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::forbidden;
use super::networks::range;
use crate::json::Json;
use crate::openstack::OpenStack;
use crate::openstack::error::{Result, refuse_as};
use crate::openstack::keystone::PROJECT_ID;
use crate::openstack::store::overlay;
use crate::range;

impl OpenStack {
    /// A port that names no security groups gets the project's default group.
    pub(super) fn complete_port(&mut self, port: &mut Value, asked: &Value) -> Result<()> {
        let network = port["network_id"].text().to_owned();
        if self.visible("networks", &network)?["project_id"] != PROJECT_ID {
            return forbidden("create_port");
        }
        if asked.get("security_groups").is_none() {
            port["security_groups"] = self.ids_with("security-groups", "name", "default").into();
        }
        self.check_groups(port)?;
        let mut wanted = port["fixed_ips"].items().to_vec();
        if asked.get("fixed_ips").is_none()
            && !self.ids_with("subnets", "network_id", &network).is_empty()
        {
            wanted.push(json!({}));
        }
        port["fixed_ips"] = wanted
            .iter()
            .map(|fixed_ip| self.lease(&network, fixed_ip))
            .collect::<Result<_>>()?;
        let id = port["id"].text();
        port["mac_address"] = format!("fa:16:3e:{}:{}:{}", &id[..2], &id[2..4], &id[4..6]).into();
        Ok(())
    }

    /// A `subnet_id` and an `ip_address` on the network, as far as `wanted` has them.
    fn lease(&mut self, network: &str, wanted: &Value) -> Result<Value> {
        let ports = self
            .all("ports")
            .filter(|port| port["network_id"] == network);
        let fixed = ports
            .flat_map(|port| port["fixed_ips"].items())
            .map(|fixed_ip| &fixed_ip["ip_address"]);
        let floating = self
            .all("floatingips")
            .filter(|floating| floating["floating_network_id"] == network);
        let taken = fixed.chain(floating.map(|floating| &floating["floating_ip_address"]));
        let taken: BTreeSet<Ipv4Addr> = taken
            .filter_map(|address| address.text().parse().ok())
            .collect();
        let address = wanted["ip_address"].as_str();
        let holds = |range: Ipv4Net| {
            address.is_none_or(|address| {
                range::parse(address)
                    .is_some_and(|one| one.prefix_len() == 32 && range.contains(&one))
            })
        };
        let found = self
            .all("subnets")
            .filter(|subnet| subnet["network_id"] == network)
            .find_map(|subnet| {
                let is_named = wanted.get("subnet_id").is_none_or(|id| *id == subnet["id"]);
                Some((
                    subnet["id"].text().to_owned(),
                    range(subnet).filter(|range| is_named && holds(*range))?,
                ))
            });
        let Some((subnet, range)) = found else {
            let why = format!(
                "{wanted} is not a valid IP for any of the subnets on the specified network."
            );
            return refuse_as(400, "InvalidIpForNetwork", why);
        };
        if let Some(address) = address {
            if address
                .parse()
                .is_ok_and(|address| taken.contains(&address))
            {
                return refuse_as(
                    409,
                    "IpAddressAlreadyAllocated",
                    format!("IP address {address} already allocated in subnet {subnet}"),
                );
            }
            return Ok(json!({"subnet_id": subnet, "ip_address": address}));
        }
        // The search resumes after the last allocation, so that an address is not reused at once.
        let (last, usable) = (
            self.last_leases.entry(subnet.clone()).or_default(),
            range::size(range) - 3,
        );
        let mut turns =
            (*last..*last + usable).map(|turn| (turn, range::nth(range, 2 + turn % usable)));
        let Some((turn, address)) = turns.find(|(_, address)| !taken.contains(address)) else {
            return refuse_as(
                409,
                "IpAddressGenerationFailure",
                format!("No more IP addresses available on network {network}."),
            );
        };
        *last = turn + 1;
        Ok(json!({"subnet_id": subnet, "ip_address": address}))
    }

    pub(in crate::openstack) fn set_port_device(&mut self, id: &str, device: &str, owner: &str) {
        let status = if device.is_empty() { "DOWN" } else { "ACTIVE" };
        let fields = json!({"device_id": device, "device_owner": owner, "status": status});
        self.edit("ports", id, |port| overlay(port, &fields));
    }

    /// The port's floating IP stays, and is still billed.
    pub(in crate::openstack) fn drop_port(&mut self, id: &str) {
        for floating in self.ids_with("floatingips", "port_id", id) {
            self.edit("floatingips", &floating, dissociate);
        }
        self.forget("ports", id);
    }

    pub(super) fn complete_floating_ip(&mut self, floating: &mut Value) -> Result<()> {
        let network = floating["floating_network_id"].text().to_owned();
        self.check_external(&network)?;
        self.associate(floating)?;
        floating["floating_ip_address"] = self.lease(&network, &json!({}))?["ip_address"].take();
        Ok(())
    }

    /// Fills in the fields that follow from a floating IP's `port_id`.
    pub(super) fn associate(&self, floating: &mut Value) -> Result<()> {
        let Some(id) = floating["port_id"].as_str() else {
            dissociate(floating);
            return Ok(());
        };
        let (fixed, network) = (
            &self.visible("ports", id)?["fixed_ips"][0],
            floating["floating_network_id"].text(),
        );
        if self
            .all("floatingips")
            .any(|other| other["port_id"] == id && other["id"] != floating["id"])
        {
            let why = format!(
                "Cannot associate floating IP with port {id}, as that fixed IP already has a floating IP on external network {network}."
            );
            return refuse_as(409, "FloatingIPPortAlreadyAssociated", why);
        }
        let subnet = fixed["subnet_id"].text();
        let Some(router) = self.router_between(subnet, network) else {
            let why = format!(
                "External network {network} is not reachable from subnet {subnet}.  Therefore, cannot associate Port {id} with a Floating IP."
            );
            return refuse_as(404, "ExternalGatewayForFloatingIPNotFound", why);
        };
        overlay(
            floating,
            &json!({"status": "ACTIVE", "fixed_ip_address": fixed["ip_address"], "router_id": router}),
        );
        Ok(())
    }
}

fn dissociate(floating: &mut Value) {
    overlay(
        floating,
        &json!({"status": "DOWN", "port_id": null, "fixed_ip_address": null, "router_id": null}),
    );
}
