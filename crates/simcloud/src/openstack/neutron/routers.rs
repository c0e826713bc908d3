//! Routers, whose interfaces are ports.

use serde_json::{Value, json};

use super::networks::range;
use crate::http::Response;
use crate::json::Json;
use crate::openstack::OpenStack;
use crate::openstack::call::{Call, reply};
use crate::openstack::error::{Result, refuse_as};
use crate::openstack::schema::{self, Field, Is, must};

pub const INTERFACE: &str = "network:router_interface";
const BY_SUBNET: &[Field] = &[must("subnet_id", Is::Uuid)];

impl OpenStack {
    pub(super) fn router_action(
        &mut self,
        call: &Call,
        id: &str,
        action: &str,
    ) -> Result<Response> {
        schema::check("body", &call.body, BY_SUBNET, 0)?;
        let subnet = call.body["subnet_id"].text();
        let port = match action {
            "add_router_interface" => self.add_interface(id, subnet)?,
            "remove_router_interface" => self.remove_interface(id, subnet)?,
            _ => return call.unknown(),
        };
        reply(
            200,
            json!({"id": id, "port_id": port, "subnet_id": subnet, "subnet_ids": [subnet]}),
        )
    }

    fn interfaces(&self) -> impl Iterator<Item = (&Value, &Value)> {
        let ports = self
            .all("ports")
            .filter(|port| port["device_owner"] == INTERFACE);
        ports.map(|port| (port, &port["fixed_ips"][0]["subnet_id"]))
    }

    pub(super) fn add_interface(&mut self, id: &str, subnet_id: &str) -> Result<String> {
        let subnet = self.visible("subnets", subnet_id)?;
        let overlaps = |other| {
            range(subnet)
                .zip(range(self.document("subnets", other)))
                .is_some_and(|(a, b)| crate::range::overlap(a, b))
        };
        if self
            .interfaces()
            .any(|(port, other)| port["device_id"] == id && overlaps(other))
        {
            let why = format!(
                "Bad router request: Router already has a port on subnet {subnet_id}, or on one that it overlaps."
            );
            return refuse_as(400, "BadRequest", why);
        }
        let port = json!({"network_id": subnet["network_id"], "device_id": id, "device_owner": INTERFACE, "status": "ACTIVE",
            "security_groups": [], "fixed_ips": [{"subnet_id": subnet_id, "ip_address": subnet["gateway_ip"]}]});
        self.create_network_resource("ports", &port)
    }

    fn remove_interface(&mut self, id: &str, subnet: &str) -> Result<String> {
        let found = self
            .interfaces()
            .find(|(port, other)| port["device_id"] == id && *other == subnet);
        let Some(port) = found.map(|(port, _)| port["id"].text().to_owned()) else {
            return refuse_as(
                404,
                "RouterInterfaceNotFoundForSubnet",
                format!("Router {id} has no interface on subnet {subnet}"),
            );
        };
        let floating = self
            .all("floatingips")
            .filter(|floating| floating["router_id"] == id);
        if floating
            .map(|floating| self.document("ports", &floating["port_id"]))
            .any(|port| port["fixed_ips"][0]["subnet_id"] == subnet)
        {
            let why = format!(
                "Router interface for subnet {subnet} on router {id} cannot be deleted, as it is required by one or more floating IPs."
            );
            return refuse_as(409, "RouterInterfaceInUseByFloatingIP", why);
        }
        self.drop_port(&port);
        Ok(port)
    }

    pub(super) fn router_between(&self, subnet: &str, external: &str) -> Option<&Value> {
        let attached = self.interfaces().filter(|(_, other)| *other == subnet);
        let mut routers = attached.map(|(port, _)| self.document("routers", &port["device_id"]));
        routers
            .find(|router| router["external_gateway_info"]["network_id"] == external)
            .map(|router| &router["id"])
    }

    pub(super) fn check_external(&self, network: &str) -> Result<()> {
        match self.visible("networks", network)?["router:external"] == true {
            true => Ok(()),
            false => refuse_as(
                400,
                "BadRequest",
                format!("Bad request: Network {network} is not a valid external network."),
            ),
        }
    }

    pub(super) fn check_gateway(&self, gateway: &Value) -> Result<()> {
        gateway["network_id"]
            .as_str()
            .map_or(Ok(()), |id| self.check_external(id))
    }

    pub(super) fn check_no_floating_ips(&self, id: &str) -> Result<()> {
        if self.ids_with("floatingips", "router_id", id).is_empty() {
            return Ok(());
        }
        let why = format!(
            "Gateway cannot be updated for router {id}, since it is required by one or more floating IPs."
        );
        refuse_as(409, "RouterExternalGatewayInUseByFloatingIp", why)
    }
}
