//! Compute API v1, as a state machine that does no I/O and is told the time.
//!
//! Every resource is stored as the document that `get` returns, keyed by the path from `projects/` on.

mod addresses;
mod api;
mod bulk;
mod capacity;
mod catalog;
mod disks;
mod dispatch;
mod error;
mod faults;
mod fields;
mod filter;
mod group_calls;
mod group_rules;
mod guests;
mod healing;
mod json;
mod link;
mod lists;
mod member_vms;
mod metadata;
mod model;
mod operations;
mod properties;
mod resize_requests;
mod resources;
mod rules;
mod settings;
mod storage;
#[cfg(test)]
mod tests;
mod vm_calls;
mod vms;

use std::collections::{BTreeMap, BTreeSet};

use host::disk::Stored;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use dispatch::Reply;
pub use faults::Fault;
pub use settings::{Doubts, Existing, Settings};

pub use crate::model::{Calls, Misbehaviour};

#[derive(Serialize, Deserialize, Default)]
pub struct Compute {
    settings: Settings,
    /// Milliseconds since 1970.
    now: u64,
    /// The source of ids and fingerprints, which every change increments.
    counter: u64,
    documents: BTreeMap<String, Value>,
    /// The resources that existed before the first client call.
    existing: BTreeSet<String>,
    /// The resources that an operation is creating or deleting.
    busy: BTreeSet<String>,
    vms: BTreeMap<String, vms::Vm>,
    groups: BTreeMap<String, healing::Group>,
    leases: BTreeMap<String, addresses::Leases>,
    ledger: capacity::Ledger,
    agenda: BTreeMap<u64, Vec<operations::Task>>,
    /// The operation that each `requestId` began.
    request_ids: BTreeMap<String, String>,
    faults: faults::Active,
    #[serde(default)]
    storage: storage::Storage,
    /// Whether real machines run the VMs.
    has_machines: bool,
    #[serde(skip)]
    rates: faults::Rates,
    /// A cache of VM paths by id, rebuilt after a miss.
    #[serde(skip)]
    vm_paths: BTreeMap<String, String>,
}

impl Stored for Compute {
    const FORMAT: u64 = 1;
}

impl Compute {
    pub fn new(settings: Settings) -> Self {
        let mut compute = Self::default();
        compute.configure(settings);
        compute
    }

    /// All that clients made and that is still there.
    pub fn inventory(&self) -> BTreeMap<String, Value> {
        let made = |path: &str| !self.existing.contains(path) && link::kind(path) != "operations";
        let documents = self.documents.iter().filter(|(path, _)| made(path));
        let documents = documents.map(|(k, v)| (k.clone(), v.clone()));
        documents.chain(self.storage.inventory()).collect()
    }

    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Too large for a double, and in no order, as Google's are.
    fn new_id(&mut self) -> String {
        let mixed = (self.next() + (self.now << 20)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed >> 1 | 1 << 60).to_string()
    }

    /// Eight bytes in base64.
    fn new_fingerprint(&mut self) -> String {
        format!("{:010x}A=", self.next())
    }

    fn document(&self, path: &str) -> &Value {
        self.documents.get(path).unwrap_or(&Value::Null)
    }

    fn find(&self, path: &str) -> error::Result<&Value> {
        let found = self.documents.get(path);
        found.ok_or_else(|| error::Failure::not_found(path))
    }

    fn edit(&mut self, path: &str, change: impl FnOnce(&mut Value)) {
        self.counter += 1;
        if let Some(document) = self.documents.get_mut(path) {
            change(document);
        }
    }

    /// Adds the common fields to a new resource, and stores the resource.
    fn store(&mut self, path: &str, mut document: Value) {
        link::describe(path, &mut document);
        document["id"] = self.new_id().into();
        document["creationTimestamp"] = json::timestamp(self.now).into();
        self.documents.insert(path.into(), document);
    }
}
