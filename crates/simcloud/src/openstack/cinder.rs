//! Cinder, the block storage service: volumes and their states.

use serde_json::{Value, json};

use super::call::{Call, reply};
use super::error::{Refusal, Result, refuse};
use super::keystone::USER_ID;
use super::schema::{Field, Is, TEXT, may, must};
use super::store::overlay;
use super::{OpenStack, lists, naive_timestamp};
use crate::http::Response;
use crate::json::Json;

const FIELDS: &[Field] = &[
    must("size", Is::AtLeast(1)),
    may("name", Is::OrNull(&TEXT)),
    may("description", Is::OrNull(&TEXT)),
    may("volume_type", Is::OrNull(&TEXT)),
    may("availability_zone", Is::OrNull(&TEXT)),
    may("metadata", Is::OrNull(&Is::Metadata)),
];
const EXTEND: &[Field] = &[must("new_size", Is::AtLeast(1))];
/// The microversion from which an attached volume can grow.
const EXTENDS_IN_USE: u32 = 42;
/// Cinder's zones need not be Nova's.
const ZONE: &str = "nova";

impl OpenStack {
    pub(super) fn cinder(&mut self, call: &Call) -> Result<Response> {
        let (verb, id, rest) = match call.route() {
            ("GET", ["limits"]) => {
                let names = [
                    ("volumes", "maxTotalVolumes", "totalVolumesUsed"),
                    ("gigabytes", "maxTotalVolumeGigabytes", "totalGigabytesUsed"),
                ];
                return reply(200, self.limits(&names));
            }
            ("GET", ["types"]) => {
                let types = self
                    .settings
                    .volume_types
                    .iter()
                    .map(|name| json!({"id": name, "name": name, "is_public": true}));
                return reply(200, json!({"volume_types": Vec::from_iter(types)}));
            }
            ("GET", ["volumes", "detail"]) => {
                return self.list(call, "volumes", self.newest_first("volumes"), |volume| {
                    let matches = |key| {
                        call.parameter(key)
                            .is_none_or(|wanted| lists::equals(&volume[key], wanted))
                    };
                    matches("name") && matches("status")
                });
            }
            ("POST", ["volumes"]) => {
                let id = self.create_volume(call.wrapped("volume", FIELDS)?)?;
                if call.is_doomed {
                    self.set_volume(&id, "error");
                }
                return reply(202, json!({"volume": self.find("volumes", &id)}));
            }
            (verb, ["volumes", id, rest @ ..]) => (verb, *id, rest),
            _ => return call.unknown(),
        };
        let missing = || Refusal::new(404, format!("Volume {id} could not be found."));
        let volume = self.find("volumes", id).ok_or_else(missing)?;
        match (verb, rest) {
            ("GET", []) => return reply(200, json!({"volume": volume})),
            ("DELETE", [])
                if ["available", "error", "error_extending"].contains(&volume["status"].text()) =>
            {
                self.set_volume(
                    id,
                    if call.is_doomed {
                        "error_deleting"
                    } else {
                        "deleting"
                    },
                );
            }
            ("DELETE", []) => {
                return refuse(
                    400,
                    "Invalid volume: Volume status must be available or error or error_restoring or error_extending or error_managing and must not be migrating, attached, belong to a group, have snapshots or be disassociated from snapshots after volume transfer.",
                );
            }
            ("POST", ["action"]) if call.action() == "os-extend" => self.extend_volume(id, call)?,
            _ => return call.unknown(),
        }
        reply(202, Value::Null)
    }

    pub(super) fn create_volume(&mut self, asked: &Value) -> Result<String> {
        let (size, types) = (
            asked["size"].number().unwrap_or(1),
            &self.settings.volume_types,
        );
        let kind = asked["volume_type"]
            .as_str()
            .or(types.first().map(String::as_str))
            .unwrap_or_default();
        if !types.iter().any(|known| known == kind) {
            return refuse(
                404,
                format!("Volume type with name {kind} could not be found."),
            );
        }
        if let Some(zone) = asked["availability_zone"]
            .as_str()
            .filter(|zone| *zone != ZONE)
        {
            return refuse(400, format!("Availability zone '{zone}' is invalid."));
        }
        self.claim("volumes", 1)?;
        self.claim("gigabytes", size.unsigned_abs())?;
        let mut volume = json!({"name": null, "description": null, "attachments": [], "bootable": "false",
            "encrypted": false, "multiattach": false, "user_id": USER_ID, "created_at": naive_timestamp(self.now)});
        overlay(&mut volume, asked);
        overlay(
            &mut volume,
            &json!({"size": size, "volume_type": kind, "availability_zone": ZONE}),
        );
        volume.default_to("metadata", json!({}));
        let id = self.keep("volumes", volume);
        self.set_volume(&id, "creating");
        Ok(id)
    }

    fn extend_volume(&mut self, id: &str, call: &Call) -> Result<()> {
        let wanted = call.wrapped("os-extend", EXTEND)?["new_size"]
            .number()
            .unwrap_or(0);
        let volume = self.document("volumes", &id.into());
        let (size, status) = (
            volume["size"].number().unwrap_or(0),
            volume["status"].text(),
        );
        if wanted <= size {
            return refuse(
                400,
                format!(
                    "Invalid input received: New size for extend must be greater than current size. (current: {size}, extended: {wanted})."
                ),
            );
        }
        if status != "available" && (status != "in-use" || call.version < EXTENDS_IN_USE) {
            return refuse(
                400,
                format!(
                    "Invalid volume: Volume {id} status must be 'available' to extend, currently {status}."
                ),
            );
        }
        self.claim("gigabytes", wanted.abs_diff(size))?;
        self.edit("volumes", id, |volume| volume["size"] = wanted.into());
        self.set_volume(id, "extending");
        Ok(())
    }

    /// A status that passes by itself does so a step later.
    pub(super) fn set_volume(&mut self, id: &str, status: &str) {
        self.edit("volumes", id, |volume| volume["status"] = status.into());
        self.plan(id, self.step_ms());
    }

    pub(super) fn attach_volume(&mut self, id: &str, server: &str, device: &str, status: &str) {
        let attachment = json!({"id": id, "volume_id": id, "attachment_id": self.new_id(), "server_id": server,
            "device": device, "host_name": null, "attached_at": naive_timestamp(self.now)});
        self.edit("volumes", id, |volume| {
            volume["attachments"] = json!([attachment])
        });
        self.set_volume(id, status);
    }

    /// Cinder may still report a volume as attached after the server is gone.
    pub(super) fn release_volume(&mut self, id: &str, is_deleted: bool) {
        self.set_volume(id, if is_deleted { "deleting" } else { "detaching" });
    }

    pub(super) fn step_volume(&mut self, id: &str) {
        let Some(volume) = self.find("volumes", id) else {
            return;
        };
        let next = match volume["status"].text() {
            "deleting" => return self.forget("volumes", id),
            "attaching" | "extending" if !volume["attachments"].items().is_empty() => "in-use",
            "creating" | "downloading" | "attaching" | "extending" | "detaching" => "available",
            _ => return,
        };
        self.edit("volumes", id, |volume| {
            volume["status"] = next.into();
            if next == "available" {
                volume["attachments"] = json!([]);
            }
        });
        for server in self.servers.values_mut().filter(|_| next == "available") {
            server.volumes.retain(|volume| volume.id != id);
        }
    }
}
