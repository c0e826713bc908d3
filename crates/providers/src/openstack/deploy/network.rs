//! The network, its way out, and the three security groups. Pure.

use anyhow::{Result, ensure};
use host::Action;
use serde_json::{Value, json};
use spec::features::openstack::Network;

use super::PlanInputs;
use super::inventory::{Inventory, Kind};
use super::steps::{Operation, Stage, Step};

use crate::openstack::api::{Method, Resource, SecurityRule, Service, Subnet};
use crate::openstack::labels;

/// The purpose of the cluster's own network, subnet and router.
const OWN: &str = "network";
pub const INSIDE: &str = "inside";
pub const SSH: &str = "ssh";
pub const PORTAL: &str = "portal";

/// Who may come in, and to which TCP port if not to all.
#[derive(PartialEq)]
struct Rule {
    from: Source,
    port: Option<u64>,
}

#[derive(PartialEq)]
enum Source {
    Range(String),
    Group(String),
}

/// The id of the one that the machines are on. Empty until it is made.
pub fn id<'s>(inputs: &'s PlanInputs<'_>) -> &'s str {
    let existing = inputs.catalog.existing.as_ref();
    existing.map_or(inputs.inventory.id(Kind::Network, OWN), |(id, _)| id)
}

pub fn steps(inputs: &PlanInputs<'_>) -> Result<Vec<Step>> {
    let (cloud, inventory) = (inputs.cloud, &inputs.inventory);
    let is_same = |subnet: &Resource<Subnet>| matches!(&cloud.network, Network::Own { range, .. } if subnet.details.cidr == *range);
    ensure!(
        (inventory.ports.iter()).all(|port| port.details.network_id == id(inputs))
            && inventory.subnets.iter().all(is_same),
        "a cluster that is up can't change its network or its range. Set it back, or run `slurmyard down` \
         first, which keeps the data"
    );
    let mut steps = match &cloud.network {
        Network::Own { range, nameservers } => own_network(inputs, range, nameservers),
        Network::Existing { .. } => Vec::new(),
    };
    let from = |ranges: &[String], port| {
        let rule = |range: &String| Rule {
            from: Source::Range(range.clone()),
            port,
        };
        Vec::from_iter(ranges.iter().map(rule))
    };
    let mut inside = from(&cloud.trusted_ranges, None);
    let members = Source::Group(inventory.id(Kind::Group, INSIDE).into());
    inside.push(Rule {
        from: members,
        port: None,
    });
    let ports = inputs
        .cluster
        .portal
        .iter()
        .flat_map(|portal| portal.ports());
    let portal: Vec<Rule> = ports
        .flat_map(|port| from(&cloud.ssh_from, Some(port.into())))
        .collect();
    steps.extend(group(inputs, INSIDE, &inside));
    if !inputs.is_burst() {
        steps.extend(group(inputs, SSH, &from(&cloud.ssh_from, Some(22))));
        steps.extend(group(inputs, PORTAL, &portal));
    }
    Ok(steps)
}

fn own_network(inputs: &PlanInputs<'_>, range: &str, nameservers: &[String]) -> Vec<Step> {
    let (inventory, name) = (&inputs.inventory, &inputs.cluster.name);
    let make = |stage, kind, mut fields: Value| {
        fields["name"] = name.as_str().into();
        fields["description"] = inputs.description(&[(labels::KIND, OWN)]).into();
        inventory
            .get(kind, OWN)
            .is_none()
            .then(|| Step::make(stage, kind, name, fields))
    };
    let gateway = json!({"external_gateway_info": {"network_id": inputs.catalog.external}});
    let subnet = json!({"network_id": id(inputs), "ip_version": 4, "cidr": range, "dns_nameservers": nameservers});
    let made = [
        make(Stage::Prerequisites, Kind::Network, json!({})),
        make(Stage::Prerequisites, Kind::Router, gateway),
        make(Stage::Subnet, Kind::Subnet, subnet).map(|step| step.detail(range)),
    ];
    let mut steps = Vec::from_iter(made.into_iter().flatten());
    let subnet = labels::find(&inventory.subnets, labels::KIND, OWN);
    let Some((subnet, router)) = subnet.zip(inventory.get(Kind::Router, OWN)) else {
        return steps;
    };
    if subnet.details.dns_nameservers != nameservers && !nameservers.is_empty() {
        let step = Step::update(
            Stage::Subnet,
            Kind::Subnet,
            subnet,
            json!({"dns_nameservers": nameservers}),
        );
        steps.push(step.detail("its DNS servers"));
    }
    if !is_routed(inventory, &router.id, &subnet.id) {
        let call = (
            Method::PUT,
            "/add_router_interface",
            json!({"subnet_id": subnet.id}),
        );
        steps.push(
            Step::on(Stage::Ports, Kind::Router, router, "connect", call)
                .detail("its interface in the subnet"),
        );
    }
    steps
}

/// Whether the router has a port in the subnet. Both are ids.
pub fn is_routed(inventory: &Inventory, router: &str, subnet: &str) -> bool {
    let ports = inventory.other_ports.iter().map(|port| &port.details);
    let ports = ports.filter(|port| port.device_id == router);
    let mut addresses = ports.flat_map(|port| &port.fixed_ips);
    addresses.any(|address| address.subnet_id == subnet)
}

/// Rules that others have added are left.
fn group(inputs: &PlanInputs<'_>, purpose: &str, wanted: &[Rule]) -> Vec<Step> {
    let (name, description) = (
        inputs.named(purpose),
        inputs.description(&[(labels::KIND, purpose)]),
    );
    let Some(group) = labels::find(&inputs.inventory.groups, labels::KIND, purpose) else {
        let step = Step::make(
            Stage::Prerequisites,
            Kind::Group,
            &name,
            json!({"name": name, "description": description}),
        );
        // It comes with two that let all out.
        return vec![step.needs("security_group_rule", wanted.len() as i64 + 2)];
    };
    let found = group.details.security_group_rules.iter();
    let found = Vec::from_iter(found.filter_map(|entry| Some((Rule::of(&entry.details)?, entry))));
    let step = |action, verb, rule: &Rule, call| {
        let operation = Operation::call(verb, Service::Network, call);
        Step::new(
            Stage::Subnet,
            action,
            format!("rule of {name} for {rule}"),
            operation,
        )
    };
    let missing = wanted
        .iter()
        .filter(|rule| found.iter().all(|entry| entry.0 != **rule));
    let added = missing.map(|rule| {
        let body = json!({"security_group_rule": rule.fields(&group.id, &description)});
        step(
            Action::Add,
            "make",
            rule,
            (Method::POST, "security-group-rules".into(), body),
        )
        .needs("security_group_rule", 1)
    });
    let spare = found
        .iter()
        .filter(|(rule, entry)| inputs.inventory.owner.owns(entry) && !wanted.contains(rule));
    let removed = spare.map(|(rule, entry)| {
        let path = format!("security-group-rules/{}", entry.id);
        step(
            Action::Remove,
            "delete",
            rule,
            (Method::DELETE, path, Value::Null),
        )
    });
    added.chain(removed).collect()
}

impl Rule {
    /// `None` if it is of a sort that is never made here.
    fn of(found: &SecurityRule) -> Option<Self> {
        let port = found.port_range_min;
        let is_plain = found.direction == "ingress"
            && found.ethertype == "IPv4"
            && found.port_range_max == port
            && found.protocol == port.map_or("", |_| "tcp");
        let from = match (&found.remote_group_id, &found.remote_ip_prefix) {
            (Some(group), _) => Source::Group(group.clone()),
            (None, range) => Source::Range(range.as_deref().unwrap_or("0.0.0.0/0").into()),
        };
        is_plain.then_some(Self { from, port })
    }

    fn fields(&self, group: &str, description: &str) -> Value {
        let mut fields = json!({"security_group_id": group, "direction": "ingress", "ethertype": "IPv4", "description": description});
        match &self.from {
            Source::Range(range) => fields["remote_ip_prefix"] = range.as_str().into(),
            Source::Group(id) => fields["remote_group_id"] = id.as_str().into(),
        }
        if let Some(port) = self.port {
            fields["protocol"] = "tcp".into();
            (fields["port_range_min"], fields["port_range_max"]) = (port.into(), port.into());
        }
        fields
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.from {
            Source::Range(range) => f.write_str(range)?,
            Source::Group(_) => f.write_str("its members")?,
        }
        self.port
            .iter()
            .try_for_each(|port| write!(f, " to port {port}"))
    }
}
