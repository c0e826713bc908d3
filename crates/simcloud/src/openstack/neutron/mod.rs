//! Neutron, the network service. Every collection takes the same five calls: create, list, show, update and delete.

mod groups;
mod kinds;
mod networks;
mod ports;
mod routers;

use serde_json::{Value, json};

use self::kinds::Kind;
use super::call::{Call, reply};
use super::error::{Result, refuse, refuse_as};
use super::keystone::PROJECT_ID;
use super::store::overlay;
use super::{OpenStack, lists, schema, timestamp};
use crate::http::Response;
use crate::json::Json;

/// Other projects' things are hidden, but for their external networks.
fn is_visible(document: &Value) -> bool {
    document["project_id"] == PROJECT_ID || document["router:external"] == true
}

fn forbidden<T>(rule: &str) -> Result<T> {
    refuse_as(
        403,
        "PolicyNotAuthorized",
        format!("rule:{rule} is disallowed by policy"),
    )
}

impl OpenStack {
    pub(super) fn neutron(&mut self, call: &Call) -> Result<Response> {
        let (verb, collection, rest) = match call.route() {
            ("GET", ["quotas", PROJECT_ID]) => return reply(200, self.network_quotas(false)),
            ("GET", ["quotas", PROJECT_ID, "details" | "details.json"]) => {
                return reply(200, self.network_quotas(true));
            }
            (verb, [collection, rest @ ..]) => (verb, *collection, rest),
            _ => return call.unknown(),
        };
        let Some(kind) = Kind::of(collection) else {
            return call.unknown();
        };
        let (status, id) = match (verb, rest) {
            ("GET", []) => return self.list_network_resources(call, kind),
            ("POST", []) => {
                let asked = wrapped(call, kind, kind.at_creation)?;
                (201, self.create_network_resource(collection, asked)?)
            }
            ("GET", [id]) => (200, self.visible(collection, id)?["id"].text().into()),
            (_, [id, ..]) if self.visible(collection, id)?["project_id"] != PROJECT_ID => {
                return forbidden(&format!("update_{}", kind.singular));
            }
            ("PUT", [id]) => {
                self.update_network_resource(collection, id, wrapped(call, kind, kind.later)?)?;
                (200, (*id).into())
            }
            ("DELETE", [id]) => {
                self.delete_network_resource(collection, id)?;
                return reply(204, Value::Null);
            }
            ("PUT", [id, action]) if collection == "routers" => {
                return self.router_action(call, id, action);
            }
            _ => return call.unknown(),
        };
        let shown = self.show_network_resource(collection, self.document(collection, &id.into()));
        reply(status, json!({kind.singular: shown}))
    }

    fn visible(&self, collection: &str, id: &str) -> Result<&Value> {
        let title = Kind::of(collection).map_or("Resource", |kind| kind.title);
        match self
            .find(collection, id)
            .filter(|resource| is_visible(resource))
        {
            Some(found) => Ok(found),
            None => refuse_as(
                404,
                &format!("{title}NotFound"),
                format!("{title} {id} could not be found."),
            ),
        }
    }

    fn show_network_resource(&self, collection: &str, document: &Value) -> Value {
        let (mut shown, id) = (document.clone(), document["id"].text());
        match collection {
            "networks" => shown["subnets"] = self.ids_with("subnets", "network_id", id).into(),
            "security-groups" => {
                shown["security_group_rules"] = self.rules_of(id).cloned().collect()
            }
            _ => {}
        }
        shown
    }

    /// Of a filter that is given twice, either value will do.
    fn list_network_resources(&self, call: &Call, kind: &Kind) -> Result<Response> {
        let blank = kind.blank();
        let filters = || call.query.iter().filter(|(key, _)| !lists::is_general(key));
        if let Some((key, _)) = filters().find(|(key, _)| blank.get(key).is_none()) {
            return refuse(400, format!("['{key}'] is invalid attribute for filtering"));
        }
        let visible = self
            .all(kind.collection)
            .filter(|resource| is_visible(resource));
        let all = visible
            .map(|resource| self.show_network_resource(kind.collection, resource))
            .collect();
        self.list(call, &kind.collection.replace('-', "_"), all, |document| {
            let passes = |key: &String| {
                filters().any(|(other, asked)| other == key && lists::equals(&document[key], asked))
            };
            filters().all(|(key, _)| passes(key)) && lists::has_tags(call, &document["tags"])
        })
    }

    pub(super) fn create_network_resource(
        &mut self,
        collection: &str,
        asked: &Value,
    ) -> Result<String> {
        let Some(kind) = Kind::of(collection) else {
            return refuse(404, format!("there are no {collection}"));
        };
        let (mut document, id) = (kind.blank(), self.new_id());
        overlay(&mut document, asked);
        let now = timestamp(self.now);
        overlay(
            &mut document,
            &json!({"id": id, "created_at": now, "updated_at": now}),
        );
        if document["project_id"] != PROJECT_ID || document["tenant_id"] != PROJECT_ID {
            return refuse(
                400,
                "Specifying 'project_id' or 'tenant_id' other than the authenticated project in request requires admin privileges",
            );
        }
        self.claim(kind.singular, 1)?;
        match collection {
            "subnets" => self.complete_subnet(&mut document)?,
            "routers" => self.check_gateway(&document["external_gateway_info"])?,
            "ports" => self.complete_port(&mut document, asked)?,
            "floatingips" => self.complete_floating_ip(&mut document)?,
            "security-groups" => self.add_egress_rules(&document)?,
            "security-group-rules" => self.complete_rule(&mut document)?,
            _ => {}
        }
        self.keep(collection, document);
        if collection == "subnets" {
            self.add_dhcp_port(&id)?;
        }
        Ok(id)
    }

    fn update_network_resource(&mut self, collection: &str, id: &str, asked: &Value) -> Result<()> {
        let mut document = self.visible(collection, id)?.clone();
        overlay(&mut document, asked);
        match collection {
            "ports" => self.check_groups(&document)?,
            "floatingips" => self.associate(&mut document)?,
            "routers" if asked.get("external_gateway_info").is_some() => {
                self.check_gateway(&document["external_gateway_info"])?;
                self.check_no_floating_ips(id)?;
            }
            _ => {}
        }
        document["revision_number"] =
            (document["revision_number"].number().unwrap_or(0) + 1).into();
        self.edit(collection, id, |old| *old = document);
        Ok(())
    }

    fn delete_network_resource(&mut self, collection: &str, id: &str) -> Result<()> {
        match collection {
            "networks" => self.empty_network(id)?,
            "subnets" => self.empty_subnet(id)?,
            "routers" if !self.ids_with("ports", "device_id", id).is_empty() => {
                return refuse_as(409, "RouterInUse", format!("Router {id} still has ports"));
            }
            "ports" if self.visible(collection, id)?["device_owner"] == routers::INTERFACE => {
                let why = format!(
                    "Port {id} cannot be deleted directly via the port API: has device owner {}.",
                    routers::INTERFACE
                );
                return refuse_as(409, "ServicePortInUse", why);
            }
            "ports" => self.drop_port(id),
            "security-groups" => self.empty_group(id)?,
            _ => {}
        }
        self.forget(collection, id);
        Ok(())
    }
}

fn wrapped<'a>(call: &'a Call, kind: &Kind, fields: &[schema::Field]) -> Result<&'a Value> {
    let Some(asked) = call.body.get(kind.singular).filter(|body| body.is_object()) else {
        return refuse(
            400,
            format!("Unable to find '{}' in request body", kind.singular),
        );
    };
    let mut own = asked.clone();
    // Every kind takes these.
    let common = ["description", "project_id", "tenant_id"].map(|key| own.drop_field(key));
    if common.iter().any(|project| {
        !project.is_null()
            && project
                .as_str()
                .is_none_or(|text| text.chars().count() > 255)
    }) {
        return refuse(
            400,
            "Invalid input for description. Reason: it must be a string of at most 255 characters.",
        );
    }
    schema::check(kind.singular, &own, fields, 0)?;
    Ok(asked)
}
