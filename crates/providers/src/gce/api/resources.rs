//! Compute Engine's resources, with the fields that slurmyard reads.
//!
//! A field has a default only if Google may leave the field out, as with an empty list or a zero.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{ErrorList, relative};
use crate::cloud::labels::{self, Labelled, Labels};
use crate::cloud::reply::number;

/// The fields that every resource has, and the `details` of one kind.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource<D = ()> {
    pub id: String,
    pub name: String,
    self_link: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    labels: Labels,
    #[serde(flatten)]
    pub details: D,
}

impl<D> Resource<D> {
    pub fn path(&self) -> &str {
        relative(&self.self_link)
    }

    /// Of a zonal resource.
    pub fn zone(&self) -> &str {
        self.path().split('/').nth(3).unwrap_or_default()
    }
}

impl<D> Labelled for Resource<D> {
    fn label(&self, key: &str) -> Option<&str> {
        (self.labels.label(key)).or_else(|| labels::in_description(&self.description, key))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnetwork {
    pub network: String,
    pub ip_cidr_range: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Firewall {
    pub network: String,
    #[serde(default)]
    pub source_ranges: BTreeSet<String>,
    #[serde(default)]
    pub source_tags: BTreeSet<String>,
    #[serde(default)]
    pub target_tags: BTreeSet<String>,
    #[serde(default)]
    pub allowed: BTreeSet<Allowed>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Allowed {
    #[serde(rename = "IPProtocol")]
    protocol: String,
    #[serde(default)]
    ports: Vec<String>,
}

#[derive(Deserialize)]
pub struct Address {
    pub subnetwork: String,
    /// `None` while Google is still reserving the address.
    pub address: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    #[serde(deserialize_with = "number")]
    pub size_gb: u64,
    #[serde(rename = "type")]
    pub disk_type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceTemplate {
    pub creation_timestamp: String,
    pub properties: TemplateProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateProperties {
    pub machine_type: String,
    pub labels: Labels,
    pub scheduling: super::instance::Scheduling,
}

/// A managed instance group. A list may ask for only some of the fields, and every policy is optional.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceGroup {
    #[serde(deserialize_with = "number")]
    pub target_size: u64,
    pub instance_template: String,
    pub status: GroupStatus,
    pub auto_healing_policies: Vec<AutoHealing>,
    pub resource_policies: ResourcePolicies,
    pub instance_lifecycle_policy: Lifecycle,
    pub instance_flexibility_policy: Flexibility,
    pub stateful_policy: StatefulPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    pub is_stable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoHealing {
    health_check: Option<String>,
    #[serde(deserialize_with = "number")]
    initial_delay_sec: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourcePolicies {
    pub workload_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub force_update_on_repair: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Flexibility {
    pub instance_selections: BTreeMap<String, Selection>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selection {
    machine_types: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulPolicy {
    pub preserved_state: PreservedState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PreservedState {
    pub disks: BTreeMap<String, PreservedDisk>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreservedDisk {
    auto_delete: Option<String>,
}

impl InstanceGroup {
    /// The health check's path, and the seconds for which a new member is exempt.
    pub fn health_check(&self) -> Option<(&str, u64)> {
        let policy = self.auto_healing_policies.first()?;
        Some((
            relative(policy.health_check.as_deref()?),
            policy.initial_delay_sec,
        ))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResizeRequest {
    pub name: String,
    pub state: String,
    pub creation_timestamp: String,
    #[serde(default)]
    pub status: ResizeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResizeStatus {
    pub error: ErrorList,
    pub last_attempt: LastAttempt,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LastAttempt {
    pub error: ErrorList,
}

impl ResizeRequest {
    /// What a list must ask for.
    pub const FIELDS: &str = "name,state,creationTimestamp";
}
