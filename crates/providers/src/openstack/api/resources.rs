//! Neutron's and Cinder's resources, with the fields that slurmyard reads.
//!
//! A field has a default only if the field may be null, or belongs to an API extension.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cloud::labels::{self, Labelled, Labels};

/// The fields that most resources have, and the `details` of one kind.
#[derive(Clone, Deserialize)]
pub struct Resource<D = ()> {
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub status: String,
    #[serde(default)]
    pub created_at: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    pub metadata: Labels,
    #[serde(flatten)]
    pub details: D,
}

impl<D> Resource<D> {
    pub fn without_details(self) -> Resource {
        Resource {
            id: self.id,
            name: self.name,
            status: self.status,
            created_at: self.created_at,
            description: self.description,
            metadata: self.metadata,
            details: (),
        }
    }
}

impl<D> Labelled for Resource<D> {
    fn label(&self, key: &str) -> Option<&str> {
        (self.metadata.label(key)).or_else(|| labels::in_description(&self.description, key))
    }
}

#[derive(Deserialize)]
pub struct Subnet {
    pub cidr: String,
    pub ip_version: u8,
    #[serde(default)]
    pub dns_nameservers: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub struct Port {
    pub network_id: String,
    pub fixed_ips: Vec<FixedIp>,
    /// The id of the port's server or router. Empty if the port has neither.
    #[serde(default)]
    pub device_id: String,
    #[serde(default)]
    pub device_owner: String,
    #[serde(default)]
    pub security_groups: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub struct FixedIp {
    pub subnet_id: String,
    pub ip_address: String,
}

#[derive(Deserialize)]
pub struct FloatingIp {
    pub floating_ip_address: String,
    pub port_id: Option<String>,
}

#[derive(Deserialize)]
pub struct SecurityGroup {
    pub security_group_rules: Vec<Resource<SecurityRule>>,
}

#[derive(Deserialize)]
pub struct SecurityRule {
    pub direction: String,
    pub ethertype: String,
    /// Empty for all protocols.
    #[serde(default)]
    pub protocol: String,
    pub port_range_min: Option<u64>,
    pub port_range_max: Option<u64>,
    pub remote_group_id: Option<String>,
    pub remote_ip_prefix: Option<String>,
}

#[derive(Deserialize)]
pub struct Volume {
    /// In GiB.
    pub size: u64,
    pub attachments: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct KeyPair {
    pub name: String,
}
