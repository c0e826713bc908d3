//! The boot volume that Nova gives up on while Cinder is still filling it.
//!
//! It has no name and no mark, and only the fault of the failed server tells whose it is. So that server stays until it is gone.

use serde_json::Value;

use super::{api, server};
use crate::common::{items, text};

/// Its id, if this server has failed for want of it.
pub fn abandoned_by(server: &Value) -> Option<&str> {
    let fault = server["fault"]["message"].as_str();
    let (before, _) = fault?.split_once(" did not finish being created")?;
    let (_, id) = before.rsplit_once("Volume ")?;
    (server::status(server) == "ERROR" && api::is_uuid(id)).then_some(id)
}

/// Nobody has named it, marked it or attached it since.
pub fn is_unclaimed(volume: &Value) -> bool {
    text(&volume["name"]).is_empty()
        && items(&volume["attachments"]).is_empty()
        && volume["metadata"]
            .as_object()
            .is_none_or(|it| it.is_empty())
}

/// Cinder would refuse to delete it now, or is doing so.
pub fn is_changing(volume: &Value) -> bool {
    matches!(
        text(&volume["status"]),
        "creating" | "downloading" | "deleting"
    )
}
