//! Ownership labels. A resource has them as labels or metadata where it can, and else in its description.

use std::collections::BTreeMap;

use serde::Serialize;
use spec::{Cluster, Machine, Role};

pub const CLUSTER: &str = "slurmyard_cluster";
pub const ID: &str = "slurmyard_id";
/// On VMs and disks: `host`, `node`, or `data` for a disk that outlives its host.
pub const KIND: &str = "slurmyard_kind";
pub const HOST: &str = "slurmyard_host";
/// `primary` or `backup`.
pub const CONTROLS: &str = "slurmyard_controls";
pub const OS: &str = "slurmyard_os";
pub const POOL: &str = "slurmyard_pool";
/// A digest of what can't change without replacing the resource.
pub const SHAPE: &str = "slurmyard_shape";

pub type Labels = BTreeMap<String, String>;

/// A resource that may have labels.
pub trait Labelled {
    fn label(&self, key: &str) -> Option<&str>;
}

impl Labelled for Labels {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

impl<T: Labelled> Labelled for &T {
    fn label(&self, key: &str) -> Option<&str> {
        T::label(self, key)
    }
}

/// Empty if the resource has no such label.
pub fn read<'r>(resource: &'r impl Labelled, key: &str) -> &'r str {
    resource.label(key).unwrap_or_default()
}

/// The first of the resources whose label has this value.
pub fn find<'r, R: Labelled>(resources: &'r [R], key: &str, value: &str) -> Option<&'r R> {
    let mut resources = resources.iter();
    resources.find(|resource| resource.label(key) == Some(value))
}

pub fn has_all(resource: &impl Labelled, labels: &[(&str, &str)]) -> bool {
    labels
        .iter()
        .all(|(key, value)| read(resource, key) == *value)
}

/// The labels that all of a cluster's resources have, and `more`.
pub fn of_cluster(cluster: &str, id: &str, more: &[(&str, &str)]) -> Labels {
    let own = [(CLUSTER, cluster), (ID, id)];
    let all = own.iter().chain(more);
    all.map(|&(key, value)| (key.into(), value.into()))
        .collect()
}

/// The value of a host's [`CONTROLS`], if the host is a controller.
pub fn controls(cluster: &Cluster, host: &Machine<'_>) -> Option<&'static str> {
    let is_primary = cluster.control_host() == host.name;
    (host.has(Role::Control)).then_some(if is_primary { "primary" } else { "backup" })
}

/// For a resource that can have no labels.
pub fn description(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}

/// Reads a label from what [`description`] wrote.
pub fn in_description<'d>(description: &'d str, key: &str) -> Option<&'d str> {
    let mut words = description.split(' ');
    words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

pub fn digest(of: &impl Serialize, digits: usize) -> String {
    let mut digest = host::disk::digest(&serde_json::to_vec(of).unwrap_or_default());
    digest.truncate(digits);
    digest
}
