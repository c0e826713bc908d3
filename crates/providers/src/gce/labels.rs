//! Which cluster owns a resource, and the labels that are used only on Compute Engine.

use serde::{Deserialize, Serialize};

use super::api::Operation;
pub use crate::cloud::labels::*;

pub const REGION: &str = "slurmyard_region";
/// `bulk`, `mig`, or `queue` for a group that is filled by resize requests.
pub const ENGINE: &str = "slurmyard_engine";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: String,
    /// Sixteen hexadecimal digits.
    pub id: String,
    pub region: String,
}

impl Owner {
    pub fn labels(&self, more: &[(&str, &str)]) -> Labels {
        of_cluster(
            &self.cluster,
            &self.id,
            &[&[(REGION, &*self.region)], more].concat(),
        )
    }

    pub fn description(&self, more: &[(&str, &str)]) -> String {
        description(&self.labels(more))
    }

    /// The network tag of all of the cluster's VMs.
    pub fn tag(&self) -> String {
        format!("slurmyard-{}", self.id)
    }

    pub fn host_tag(&self) -> String {
        self.tag() + "-host"
    }

    /// A UUID that the same words always give. Operations have no labels, so the UUID starts with the cluster's id.
    pub fn request_id(&self, words: &[&str]) -> String {
        let digits = digest(&(&self.id, words), 22);
        let part = |from, to| digits.get(from..to).unwrap_or_default();
        let (a, b, c, d) = (part(0, 4), part(4, 7), part(7, 10), part(10, 22));
        format!("{:.8}-{a}-4{b}-8{c}-{d}", self.id)
    }

    pub fn began(&self, operation: &Operation) -> bool {
        operation
            .client_operation_id
            .starts_with(&format!("{:.8}-", self.id))
    }
}

pub fn filter(labels: &[(&str, &str)]) -> String {
    let terms = labels.iter();
    Vec::from_iter(terms.map(|(key, value)| format!("(labels.{key} = \"{value}\")"))).join(" AND ")
}
