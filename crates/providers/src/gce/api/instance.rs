//! A VM, as Google describes it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cloud::labels::{Labelled, Labels};

/// A list gives only the fields that were asked for, which must include [`Instance::FIELDS`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub status: String,
    #[serde(default)]
    pub self_link: String,
    /// A link.
    #[serde(default)]
    pub machine_type: String,
    #[serde(default)]
    pub labels: Labels,
    pub label_fingerprint: Option<String>,
    #[serde(default)]
    pub creation_timestamp: String,
    #[serde(default)]
    pub last_start_timestamp: String,
    #[serde(default)]
    pub scheduling: Scheduling,
    #[serde(default)]
    pub resource_status: ResourceStatus,
    #[serde(default)]
    metadata: Metadata,
    #[serde(default)]
    network_interfaces: Vec<NetworkInterface>,
    #[serde(default)]
    disks: Vec<AttachedDisk>,
}

#[derive(Deserialize)]
struct AttachedDisk {
    /// A link. A local SSD has none.
    source: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scheduling {
    pub provisioning_model: String,
    pub on_host_maintenance: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceStatus {
    /// Like `/cluster/rack/host`.
    pub physical_host: String,
    pub physical_host_topology: Topology,
    pub upcoming_maintenance: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
pub struct Topology {
    pub cluster: Option<String>,
    pub block: Option<String>,
    pub subblock: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    fingerprint: Option<String>,
    items: Vec<MetadataItem>,
}

#[derive(Serialize, Deserialize)]
struct MetadataItem {
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkInterface {
    #[serde(rename = "networkIP")]
    network_ip: Option<String>,
    access_configs: Vec<AccessConfig>,
}

#[derive(Deserialize)]
struct AccessConfig {
    #[serde(rename = "natIP")]
    nat_ip: Option<String>,
}

impl Instance {
    pub const FIELDS: &str = "id,name,status";

    pub fn has_disk(&self, name: &str) -> bool {
        let mut links = self.disks.iter().filter_map(|disk| disk.source.as_deref());
        links.any(|link| super::last_part(link) == name)
    }

    pub fn is_booting(&self) -> bool {
        matches!(&*self.status, "PROVISIONING" | "STAGING" | "REPAIRING")
    }

    pub fn path(&self) -> &str {
        super::relative(&self.self_link)
    }

    pub fn zone(&self) -> &str {
        self.path().split('/').nth(3).unwrap_or_default()
    }

    pub fn is_running(&self) -> bool {
        self.status == "RUNNING"
    }

    pub fn internal_address(&self) -> Option<&str> {
        self.network_interfaces.first()?.network_ip.as_deref()
    }

    pub fn public_address(&self) -> Option<&str> {
        let interface = self.network_interfaces.first()?;
        interface.access_configs.first()?.nat_ip.as_deref()
    }

    /// Empty if the VM has no such item.
    pub fn metadata(&self, key: &str) -> &str {
        let item = self.metadata.items.iter().find(|item| item.key == key);
        item.and_then(|item| item.value.as_deref())
            .unwrap_or_default()
    }

    /// The body of a `setMetadata` that changes one item. Google refuses it if any item has changed since.
    pub fn with_metadata(&self, key: &str, value: &str) -> Value {
        let new = MetadataItem {
            key: key.into(),
            value: Some(value.into()),
        };
        let others = self.metadata.items.iter().filter(|item| item.key != key);
        json!({"fingerprint": self.metadata.fingerprint, "items": Vec::from_iter(others.chain([&new]))})
    }
}

impl Labelled for Instance {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.label(key)
    }
}
