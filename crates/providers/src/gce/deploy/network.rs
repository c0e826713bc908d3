//! The network, its way out, and its firewall. Pure.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spec::features::gce::Network;

use super::PlanInputs;
use super::inventory::{Inventory, Kind};
use super::steps::{Request, Step};
use crate::gce::api::{self, text};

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

    pub fn name(&self) -> &str {
        text(&self.body["name"])
    }

    pub fn insert(&self) -> Step {
        Step::new(self.kind, &self.path, Request::Insert(self.body.clone()))
    }

    /// Of the kinds that come here, only a firewall rule changes under its name.
    pub fn step(&self, inventory: &Inventory) -> Option<Step> {
        let Some(found) = inventory.get(self.kind, self.name()) else {
            return Some(self.insert());
        };
        let sorted = |list: &Value| {
            let mut items = Vec::from_iter(api::items(list).iter().map(canonical));
            items.sort();
            items
        };
        let keys = ["sourceRanges", "sourceTags", "targetTags", "allowed"].into_iter();
        let keys = keys.filter(|key| {
            self.kind == Kind::Firewall && sorted(&found[key]) != sorted(&self.body[key])
        });
        let keys = Vec::from_iter(keys);
        let patch = keys
            .iter()
            .map(|&key| (key.to_owned(), api::items(&self.body[key]).into()));
        let step = Step::on(
            self.kind,
            found,
            Request::Patch(Value::Object(patch.collect())),
        );
        (!keys.is_empty()).then(|| step.detail(keys.join(", ")))
    }
}

fn canonical(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    value.to_string()
}

/// A field of the site's own subnetwork.
pub fn existing<'s>(inputs: &'s PlanInputs<'_>, field: &str) -> Option<&'s str> {
    inputs.inventory.subnetwork.as_ref()?[field].as_str()
}

pub fn subnetwork(inputs: &PlanInputs<'_>) -> String {
    match &inputs.gce.network {
        Network::Own { .. } => inputs.path(Kind::Subnetwork, &inputs.cluster.name),
        Network::Existing { subnetwork, .. } => subnetwork.clone(),
    }
}

fn network(inputs: &PlanInputs<'_>) -> String {
    match &inputs.inventory.subnetwork {
        Some(existing) => api::path_of(&existing["network"]).into(),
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
    let is_in = |kind, field, path: String| {
        inventory
            .all(kind)
            .all(|resource| api::path_of(&resource[field]) == path)
    };
    let is_same = |subnetwork: &Value| matches!(&inputs.gce.network, Network::Own { range } if subnetwork["ipCidrRange"] == **range);
    ensure!(
        is_in(Kind::Firewall, "network", network(inputs))
            && is_in(Kind::Address, "subnetwork", subnetwork(inputs))
            && inventory.all(Kind::Subnetwork).all(is_same),
        "a cluster that is up can't change its network or its range. Set it back, or run `slurmyard down` \
         first, which keeps the data"
    );
    Ok(())
}
