//! An operation: Google's record of a request that changes something.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{ErrorList, Reply};
use crate::cloud::reply::number;

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub name: String,
    pub self_link: String,
    pub status: String,
    #[serde(default)]
    pub operation_type: String,
    /// The request's id.
    #[serde(default)]
    pub client_operation_id: String,
    /// Shared by a bulk insert and the operations of its VMs.
    pub operation_group_id: Option<String>,
    #[serde(default)]
    pub end_time: String,
    #[serde(default)]
    pub error: ErrorList,
    #[serde(default)]
    instances_bulk_insert_operation_metadata: BulkInsert,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BulkInsert {
    per_location_status: Option<BTreeMap<String, VmCounts>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VmCounts {
    #[serde(deserialize_with = "number")]
    created_vm_count: u64,
    #[serde(deserialize_with = "number")]
    deleted_vm_count: u64,
}

impl Operation {
    /// What a list asks for.
    pub const FIELDS: &str = "name,selfLink,status,operationType,clientOperationId,endTime,error";

    /// `None` while the operation runs.
    pub fn result(&self) -> Option<Reply<()>> {
        (self.status == "DONE").then(|| self.error.most_telling().map_or(Ok(()), Err))
    }

    /// How many VMs a bulk insert created and did not roll back, if Google says.
    pub fn vms_kept(&self) -> Option<u64> {
        let zones = &self
            .instances_bulk_insert_operation_metadata
            .per_location_status;
        let kept = |zone: &VmCounts| zone.created_vm_count.saturating_sub(zone.deleted_vm_count);
        Some(
            zones
                .as_ref()?
                .values()
                .map(kept)
                .fold(0, u64::saturating_add),
        )
    }
}
