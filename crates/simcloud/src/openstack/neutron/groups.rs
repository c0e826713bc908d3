//! Security groups and their rules.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::kinds::Kind;
use crate::json::Json;
use crate::openstack::error::{Result, refuse_as};
use crate::openstack::store::overlay;
use crate::openstack::{OpenStack, lists};

const RULES: &str = "security-group-rules";

/// What makes a rule the same as another. Neutron takes no range and all ranges to be alike.
fn rule_identity(rule: &Value) -> [Value; 7] {
    let keys = [
        "direction",
        "ethertype",
        "protocol",
        "port_range_min",
        "port_range_max",
        "remote_ip_prefix",
        "remote_group_id",
    ];
    keys.map(|key| {
        Some(&rule[key])
            .filter(|value| !value.text().ends_with("/0"))
            .cloned()
            .unwrap_or_default()
    })
}

fn ports(rule: &Value) -> (Option<i64>, Option<i64>) {
    (
        rule["port_range_min"].number(),
        rule["port_range_max"].number(),
    )
}

impl OpenStack {
    pub(in crate::openstack) fn add_default_group(&mut self) {
        let (id, mut group) = (self.new_id(), blank("security-groups"));
        overlay(
            &mut group,
            &json!({"id": id, "name": "default", "description": "Default security group"}),
        );
        self.keep("security-groups", group);
        self.add_rules(&json!({"security_group_id": id, "direction": "egress"}));
        self.add_rules(
            &json!({"security_group_id": id, "direction": "ingress", "remote_group_id": id}),
        );
    }

    pub(super) fn add_egress_rules(&mut self, group: &Value) -> Result<()> {
        if group["name"] == "default" {
            return refuse_as(
                409,
                "SecurityGroupDefaultAlreadyExists",
                "Default security group already exists.",
            );
        }
        self.claim("security_group_rule", 2)?;
        self.add_rules(&json!({"security_group_id": group["id"], "direction": "egress"}));
        Ok(())
    }

    fn add_rules(&mut self, fields: &Value) {
        for family in ["IPv4", "IPv6"] {
            let mut rule = blank(RULES);
            overlay(&mut rule, fields);
            (rule["ethertype"], rule["description"]) = (family.into(), Value::Null);
            self.keep(RULES, rule);
        }
    }

    pub(super) fn rules_of(&self, group: &str) -> impl Iterator<Item = &Value> {
        self.all(RULES)
            .filter(move |rule| rule["security_group_id"] == group)
    }

    pub(super) fn complete_rule(&self, rule: &mut Value) -> Result<()> {
        for group in ["security_group_id", "remote_group_id"]
            .iter()
            .filter_map(|key| rule[key].as_str())
        {
            self.visible("security-groups", group)?;
        }
        match (rule["protocol"].as_str(), ports(rule)) {
            (_, (None, None)) | (Some("icmp"), _) => {}
            (None, _) => {
                return refuse_as(
                    400,
                    "SecurityGroupProtocolRequiredWithPorts",
                    "Must also specify protocol if port range is given.",
                );
            }
            // Neutron keeps this as no range at all.
            (_, (Some(1), Some(65535))) => overlay(
                rule,
                &json!({"port_range_min": null, "port_range_max": null}),
            ),
            (_, (Some(first @ 1..), Some(last @ ..=65535))) if first <= last => {}
            _ => {
                return refuse_as(
                    400,
                    "SecurityGroupInvalidPortRange",
                    "For TCP/UDP protocols, port_range_min must be <= port_range_max",
                );
            }
        }
        if let Some(prefix) = rule["remote_ip_prefix"].as_str() {
            if !rule["remote_group_id"].is_null() {
                return refuse_as(
                    400,
                    "SecurityGroupMultipleRemoteEntites",
                    "Only remote_ip_prefix or remote_group_id may be provided.",
                );
            }
            let most = if rule["ethertype"] == "IPv4" { 32 } else { 128 };
            let (address, bits) = prefix
                .split_once('/')
                .map_or((prefix, Ok(most)), |(address, bits)| {
                    (address, bits.parse::<u8>())
                });
            let is_of_family = address
                .parse()
                .is_ok_and(|address: IpAddr| address.is_ipv4() == (most == 32));
            let Some(bits) = bits.ok().filter(|bits| is_of_family && *bits <= most) else {
                let why = format!(
                    "Conflicting value ethertype {} for CIDR {prefix}",
                    rule["ethertype"].text()
                );
                return refuse_as(400, "SecurityGroupRuleParameterConflict", why);
            };
            rule["remote_ip_prefix"] = format!("{address}/{bits}").into();
        }
        match self
            .rules_of(rule["security_group_id"].text())
            .find(|other| rule_identity(other) == rule_identity(rule))
        {
            Some(twin) => refuse_as(
                409,
                "SecurityGroupRuleExists",
                format!(
                    "Security group rule already exists. Rule id is {}.",
                    twin["id"].text()
                ),
            ),
            None => Ok(()),
        }
    }

    pub(super) fn check_groups(&self, port: &Value) -> Result<()> {
        let mut groups = port["security_groups"].items().iter();
        groups.try_for_each(|id| self.visible("security-groups", id.text()).map(drop))
    }

    /// Also deletes other groups' rules that refer to this group.
    pub(super) fn empty_group(&mut self, id: &str) -> Result<()> {
        if self.visible("security-groups", id)?["name"] == "default" {
            return refuse_as(
                409,
                "SecurityGroupCannotRemoveDefault",
                "Insufficient rights for removing default security group.",
            );
        }
        if self
            .all("ports")
            .any(|port| lists::equals(&port["security_groups"], id))
        {
            return refuse_as(
                409,
                "SecurityGroupInUse",
                format!("Security Group {id} in use."),
            );
        }
        for rule in ["security_group_id", "remote_group_id"]
            .map(|key| self.ids_with(RULES, key, id))
            .concat()
        {
            self.forget(RULES, &rule);
        }
        Ok(())
    }

    /// Whether any rule lets TCP in to this port number, from anywhere at all.
    pub(in crate::openstack) fn admits(&self, port: &Value, number: u16) -> bool {
        let mut rules = port["security_groups"]
            .items()
            .iter()
            .flat_map(|id| self.rules_of(id.text()));
        rules.any(|rule| {
            let (first, last) = ports(rule);
            rule["direction"] == "ingress"
                && rule["protocol"]
                    .as_str()
                    .is_none_or(|protocol| protocol == "tcp")
                && (first.unwrap_or(1)..=last.unwrap_or(65535)).contains(&number.into())
        })
    }
}

fn blank(collection: &str) -> Value {
    Kind::of(collection).map(Kind::blank).unwrap_or_default()
}
