//! Which cluster owns a resource. Servers and volumes say so in their metadata, and Neutron's in their descriptions.

use serde::{Deserialize, Serialize};

pub use crate::cloud::labels::*;

/// The image's name in the cluster file.
pub const IMAGE: &str = "slurmyard_image";
/// The id that the image's name had when the server was created.
pub const IMAGE_ID: &str = "slurmyard_image_id";
/// New with each root disk, since a rebuilt server keeps its id.
pub const ROOT: &str = "slurmyard_root";
/// A digest of the key of the intent that made a node.
pub const INTENT: &str = "slurmyard_intent";
/// A digest of the flavor and zone that were asked for.
pub const CHOICE: &str = "slurmyard_choice";
/// Followed by a digest: an SSH key of the host's.
pub const HOST_KEY: &str = "slurmyard_host_key_";
/// Likewise, an SSH key that logs in as root.
pub const OPERATOR: &str = "slurmyard_operator_";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: String,
    /// Sixteen hexadecimal digits.
    pub id: String,
}

impl Owner {
    pub fn labels(&self, more: &[(&str, &str)]) -> Labels {
        of_cluster(&self.cluster, &self.id, more)
    }

    pub fn owns(&self, resource: &impl Labelled) -> bool {
        read(resource, ID) == self.id && read(resource, CLUSTER) == self.cluster
    }

    /// How the names of the cluster's key pairs and application credentials start, which can have no labels.
    pub fn prefix(&self) -> String {
        format!("slurmyard-{}-{}-", self.cluster, self.id)
    }
}

/// Nova finds servers by tags, but not by metadata.
pub fn tag(key: &str, value: &str) -> String {
    format!("{key}={value}")
}
