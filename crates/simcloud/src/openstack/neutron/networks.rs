//! Networks and their subnets.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::forbidden;
use crate::json::Json;
use crate::openstack::error::{Result, refuse, refuse_as};
use crate::openstack::keystone::PROJECT_ID;
use crate::openstack::schema::{is_true, is_uuid};
use crate::openstack::store::overlay;
use crate::openstack::{Network, OpenStack};

const DHCP: &str = "network:dhcp";

pub fn range(subnet: &Value) -> Option<Ipv4Net> {
    crate::range::parse(subnet["cidr"].text())
}

impl OpenStack {
    pub(in crate::openstack) fn seed_network(&mut self, given: &Network) -> Result<()> {
        let made = self.create_network_resource("networks", &json!({"name": given.name}))?;
        let mut network = self.visible("networks", &made)?.clone();
        // A cluster file may name the network by id.
        if is_uuid(&given.name) {
            self.forget("networks", &made);
            network["id"] = given.name.as_str().into();
        }
        let id = self.keep("networks", network);
        let subnet = json!({"name": given.name, "network_id": id, "cidr": given.range, "enable_dhcp": !given.is_external});
        let subnet = self.create_network_resource("subnets", &subnet)?;
        if given.is_external {
            let owner = json!({"project_id": "admin", "tenant_id": "admin"});
            self.edit("subnets", &subnet, |subnet| overlay(subnet, &owner));
            self.edit("networks", &id, |network| overlay(network, &owner));
            self.edit("networks", &id, |network| {
                network["router:external"] = true.into()
            });
            return Ok(());
        }
        let external = self
            .all("networks")
            .find(|network| network["router:external"] == true);
        let gateway = external.map(|network| json!({"network_id": network["id"]}));
        let router = json!({"name": given.name, "external_gateway_info": gateway});
        let router = self.create_network_resource("routers", &router)?;
        self.add_interface(&router, &subnet).map(drop)
    }

    pub(super) fn complete_subnet(&self, subnet: &mut Value) -> Result<()> {
        let (network, cidr) = (subnet["network_id"].text(), subnet["cidr"].text());
        if self.visible("networks", network)?["project_id"] != PROJECT_ID {
            return forbidden("create_subnet");
        }
        let is_sound =
            |range: &Ipv4Net| (1..=29).contains(&range.prefix_len()) && *range == range.trunc();
        let Some(own) = range(subnet)
            .filter(is_sound)
            .filter(|_| subnet["ip_version"].number() == Some(4))
        else {
            return refuse(
                400,
                format!("Invalid input for cidr. Reason: '{cidr}' is not a valid IP subnet."),
            );
        };
        if let Some(bad) = subnet["dns_nameservers"]
            .items()
            .iter()
            .find(|nameserver| nameserver.text().parse::<std::net::IpAddr>().is_err())
        {
            return refuse(
                400,
                format!(
                    "Invalid input for dns_nameservers. Reason: {bad} is not a valid nameserver."
                ),
            );
        }
        let siblings = self
            .all("subnets")
            .filter(|sibling| sibling["network_id"] == network);
        if siblings
            .filter_map(range)
            .any(|other| crate::range::overlap(other, own))
        {
            let why = format!(
                "Invalid input for operation: Requested subnet with cidr: {cidr} for network: {network} overlaps with another subnet."
            );
            return refuse_as(400, "InvalidInput", why);
        }
        subnet["gateway_ip"] = crate::range::nth(own, 1).to_string().into();
        subnet["allocation_pools"] = json!([{"start": crate::range::nth(own, 2), "end": crate::range::nth(own, crate::range::size(own) - 2)}]);
        Ok(())
    }

    /// The DHCP port is in the project's list of ports, and is deleted with the subnet.
    pub(super) fn add_dhcp_port(&mut self, id: &str) -> Result<()> {
        let (subnet, since) = (self.visible("subnets", id)?, self.counter);
        if is_true(&subnet["enable_dhcp"]) {
            let port = json!({"network_id": subnet["network_id"], "fixed_ips": [{"subnet_id": id}],
                "security_groups": [], "device_id": "dhcp", "device_owner": DHCP, "status": "ACTIVE"});
            // The subnet is created even if the DHCP port gets no address.
            let _ = self.create_network_resource("ports", &port);
            self.mark_seeded_since(since);
        }
        Ok(())
    }

    /// Removes Neutron's own ports from a subnet, unless the subnet has other ports.
    pub(super) fn empty_subnet(&mut self, id: &str) -> Result<()> {
        let is_on_subnet = |port: &&Value| {
            port["fixed_ips"]
                .items()
                .iter()
                .any(|fixed_ip| fixed_ip["subnet_id"] == id)
        };
        let ports = Vec::from_iter(self.all("ports").filter(is_on_subnet).cloned());
        if ports.iter().any(|port| port["device_owner"] != DHCP) {
            let why = format!(
                "Unable to complete operation on subnet {id}: One or more ports have an IP allocation from this subnet."
            );
            return refuse_as(409, "SubnetInUse", why);
        }
        ports
            .iter()
            .for_each(|port| self.drop_port(port["id"].text()));
        Ok(())
    }

    pub(super) fn empty_network(&mut self, id: &str) -> Result<()> {
        if self
            .all("ports")
            .any(|port| port["network_id"] == id && port["device_owner"] != DHCP)
        {
            let why = format!(
                "Unable to complete operation on network {id}. There are one or more ports still in use on the network."
            );
            return refuse_as(409, "NetworkInUse", why);
        }
        for subnet in self.ids_with("subnets", "network_id", id) {
            self.delete_network_resource("subnets", &subnet)?;
        }
        Ok(())
    }
}
