//! The network, its way out, and its firewall. Pure.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spec::features::gce::Network;

use super::PlanInputs;
use super::inventory::{Inventory, Kind, named};
use super::steps::{Request, Step};
use crate::gce::api::{self, Firewall};

/// Where Google's health checks come from.
const PROBES: [&str; 2] = ["130.211.0.0/22", "35.191.0.0/16"];

/// A resource that is to exist.
#[derive(Clone)]
pub struct Wanted {
    pub kind: Kind,
    pub path: String,
    pub body: Value,
}

impl Wanted {
    pub fn new(
        inputs: &PlanInputs<'_>,
        kind: Kind,
        name: &str,
        own_labels: &[(&str, &str)],
        mut body: Value,
    ) -> Self {
        body["name"] = name.into();
        body["description"] = inputs.inventory.owner.description(own_labels).into();
        let path = inputs.path(kind, name);
        Self { kind, path, body }
    }

    /// Of the kinds that come here, only a firewall rule changes under its name.
    fn step(&self, inventory: &Inventory) -> Result<Option<Step>> {
        let (name, step) = (api::last_part(&self.path), |request| {
            Step::new(self.kind, &self.path, request)
        });
        if inventory.all(self.kind).all(|found| found.name != name) {
            return Ok(Some(step(Request::Insert(self.body.clone()))));
        }
        let Some(rule) = named(&inventory.firewalls, name).filter(|_| self.kind == Kind::Firewall)
        else {
            return Ok(None);
        };
        let (found, wanted) = (&rule.details, api::parse::<Firewall>(self.body.clone())?);
        let changed = [
            ("sourceRanges", found.source_ranges != wanted.source_ranges),
            ("sourceTags", found.source_tags != wanted.source_tags),
            ("targetTags", found.target_tags != wanted.target_tags),
            ("allowed", found.allowed != wanted.allowed),
        ];
        let keys = Vec::from_iter(changed.iter().filter(|field| field.1).map(|field| field.0));
        let list = |key: &str| self.body.get(key).cloned().unwrap_or(json!([]));
        let patch = Value::from_iter(keys.iter().map(|key| (*key, list(key))));
        Ok((!keys.is_empty()).then(|| step(Request::Patch(patch)).detail(keys.join(", "))))
    }
}

/// The steps that create or correct these resources.
pub fn steps(all: &[Wanted], inventory: &Inventory) -> Result<Vec<Step>> {
    let steps = all.iter().map(|wanted| wanted.step(inventory));
    steps.filter_map(Result::transpose).collect()
}

pub fn subnetwork(inputs: &PlanInputs<'_>) -> String {
    match &inputs.gce.network {
        Network::Own { .. } => inputs.path(Kind::Subnetwork, &inputs.cluster.name),
        Network::Existing { subnetwork, .. } => subnetwork.clone(),
    }
}

fn network(inputs: &PlanInputs<'_>) -> String {
    match &inputs.inventory.existing {
        Some(existing) => api::relative(&existing.network).into(),
        None => inputs.path(Kind::Network, &inputs.cluster.name),
    }
}

pub fn wanted(inputs: &PlanInputs<'_>) -> Result<Vec<Wanted>> {
    let (gce, inventory, name) = (inputs.gce, &inputs.inventory, &inputs.cluster.name);
    refuse_moves(inputs)?;
    let mut all = Vec::new();
    if let Network::Own { range } = &gce.network {
        let mut add = |kind, body| all.push(Wanted::new(inputs, kind, name, &[], body));
        add(Kind::Network, json!({"autoCreateSubnetworks": false}));
        let network = network(inputs);
        add(
            Kind::Subnetwork,
            json!({"network": network, "ipCidrRange": range, "privateIpGoogleAccess": true}),
        );
        let nat = json!({
            "name": name,
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES",
        });
        add(Kind::Router, json!({"network": network, "nats": [nat]}));
    }
    let mut inside = json!({
        "sourceTags": [inventory.owner.tag()],
        "targetTags": [inventory.owner.tag()],
        "allowed": [{"IPProtocol": "all"}],
    });
    if !gce.trusted_ranges.is_empty() {
        inside["sourceRanges"] = json!(gce.trusted_ranges);
    }
    all.extend(rule(inputs, "inside", inside));
    let ssh = json!({
        "sourceRanges": gce.ssh_from,
        "targetTags": [inventory.owner.host_tag()],
        "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}],
    });
    all.extend(rule(inputs, "ssh", ssh).filter(|_| !gce.hosts.is_empty()));
    Ok(all)
}

pub fn probes(inputs: &PlanInputs<'_>, ports: &[String]) -> Option<Wanted> {
    let body = json!({
        "sourceRanges": PROBES,
        "targetTags": [inputs.inventory.owner.tag()],
        "allowed": [{"IPProtocol": "tcp", "ports": ports}],
    });
    rule(inputs, "probes", body).filter(|_| !ports.is_empty())
}

/// Whoever may reach SSH on the hosts may reach the portal.
pub fn portal(inputs: &PlanInputs<'_>) -> Option<Wanted> {
    let ports = inputs.cluster.portal.as_ref()?.ports();
    let body = json!({
        "sourceRanges": inputs.gce.ssh_from,
        "targetTags": [inputs.inventory.owner.host_tag()],
        "allowed": [{"IPProtocol": "tcp", "ports": ports.map(|port| port.to_string())}],
    });
    rule(inputs, "portal", body).filter(|_| !inputs.gce.hosts.is_empty())
}

/// A Shared VPC's rules are its own project's to make.
fn rule(inputs: &PlanInputs<'_>, name: &str, mut body: Value) -> Option<Wanted> {
    let network = network(inputs);
    let is_ours = network.split('/').nth(1) == Some(&inputs.gce.project);
    (body["network"], body["direction"]) = (network.into(), "INGRESS".into());
    is_ours.then(|| Wanted::new(inputs, Kind::Firewall, &inputs.named(name), &[], body))
}

fn refuse_moves(inputs: &PlanInputs<'_>) -> Result<()> {
    let inventory = &inputs.inventory;
    let (network, subnetwork) = (network(inputs), subnetwork(inputs));
    let is_own_range =
        |found: &str| matches!(&inputs.gce.network, Network::Own { range } if found == range);
    ensure!(
        (inventory.firewalls.iter()).all(|rule| api::relative(&rule.details.network) == network)
            && (inventory.addresses.iter())
                .all(|address| api::relative(&address.details.subnetwork) == subnetwork)
            && (inventory.subnetworks.iter()).all(|own| is_own_range(&own.details.ip_cidr_range)),
        "a cluster that is up can't change its network or its range. Set it back, or run `slurmyard down` \
         first, which keeps the data"
    );
    Ok(())
}
