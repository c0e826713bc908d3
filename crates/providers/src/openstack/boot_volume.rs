//! The boot volume that Nova gives up on while Cinder is still filling it.
//!
//! The volume has no name and no labels, and only the fault of the failed server tells whose it is. So that server
//! stays until the volume is gone.

use super::api::{self, Resource, Volume};
use super::server::Server;

/// The volume's id, if this server failed while waiting for its boot volume.
pub fn abandoned_by(server: &Server) -> Option<&str> {
    let fault = server.fault.message.as_deref();
    let (before, _) = fault?.split_once(" did not finish being created")?;
    let (_, id) = before.rsplit_once("Volume ")?;
    (server.status() == "ERROR" && api::is_uuid(id)).then_some(id)
}

/// Nobody has named, labelled or attached the volume since.
pub fn is_unclaimed(volume: &Resource<Volume>) -> bool {
    volume.name.is_empty() && volume.details.attachments.is_empty() && volume.metadata.is_empty()
}

/// Cinder would refuse to delete the volume now, or is doing so.
pub fn is_changing(volume: &Resource<Volume>) -> bool {
    matches!(&*volume.status, "creating" | "downloading" | "deleting")
}
