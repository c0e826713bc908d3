//! Nova, the compute service: servers, flavors, availability zones and key pairs.

mod actions;
mod create;
mod lifecycle;
mod view;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub use self::lifecycle::{Server, Task};
use super::call::{Call, reply};
use super::error::{Refusal, Result, refuse};
use super::keystone::USER_ID;
use super::schema::{Field, Is, must, since};
use super::{Flavor, OpenStack};
use crate::http::Response;
use crate::json::Json;

/// Nova would make the key if none were given, until 2.92.
const KEY_PAIR: &[Field] = &[
    must("name", Is::Name),
    must("public_key", Is::Text(65535)),
    since(2, "type", Is::OneOf(&["ssh"])),
];

impl Flavor {
    /// Differs from the flavor's name, to expose a client that confuses the two.
    fn id(&self) -> String {
        format!("{:.12}", host::disk::digest(self.name.as_bytes()))
    }

    fn extra_specs(&self) -> Value {
        match self.is_bare_metal {
            true => json!({"resources:CUSTOM_BAREMETAL": "1", "resources:VCPU": "0",
                "resources:MEMORY_MB": "0", "resources:DISK_GB": "0"}),
            false => json!({}),
        }
    }

    fn show(&self, version: u32) -> Value {
        let mut shown = json!({"id": self.id(), "name": self.name, "vcpus": self.vcpus, "ram": self.ram_mb,
            "disk": self.disk_gb, "swap": if version < 75 { json!("") } else { json!(0) }, "rxtx_factor": 1.0,
            "OS-FLV-EXT-DATA:ephemeral": 0, "OS-FLV-DISABLED:disabled": false, "os-flavor-access:is_public": true, "links": []});
        if version >= 55 {
            shown["description"] = Value::Null;
        }
        if version >= 61 {
            shown["extra_specs"] = self.extra_specs();
        }
        shown
    }
}

impl OpenStack {
    pub(super) fn nova(&mut self, call: &Call) -> Result<Response> {
        match call.route() {
            ("GET", ["limits"]) => {
                let names = [
                    ("instances", "maxTotalInstances", "totalInstancesUsed"),
                    ("cores", "maxTotalCores", "totalCoresUsed"),
                    ("ram", "maxTotalRAMSize", "totalRAMUsed"),
                ];
                reply(200, self.limits(&names))
            }
            ("GET", ["os-availability-zone"]) => {
                let zone = |name| json!({"zoneName": name, "zoneState": {"available": true}, "hosts": null});
                reply(
                    200,
                    json!({"availabilityZoneInfo": Vec::from_iter(self.settings.zones.iter().map(zone))}),
                )
            }
            ("GET", ["flavors", "detail"]) => {
                let all = self
                    .settings
                    .flavors
                    .iter()
                    .map(|flavor| flavor.show(call.version));
                self.list(call, "flavors", all.collect(), |_| true)
            }
            ("GET", ["flavors", id]) => reply(
                200,
                json!({"flavor": self.flavor(id, 404)?.show(call.version)}),
            ),
            (_, ["os-keypairs", ..]) => self.key_pair_call(call),
            ("GET", ["servers"] | ["servers", "detail"]) => self.list_servers(call),
            ("POST", ["servers"]) => self.create_server(call),
            (_, ["servers", id, ..]) if self.servers.contains_key(*id) => {
                self.server_call(call, id)
            }
            (_, ["servers", id, ..]) => refuse(404, format!("Instance {id} could not be found.")),
            _ => call.unknown(),
        }
    }

    fn flavor(&self, id: &str, status: u16) -> Result<&Flavor> {
        let found = self
            .settings
            .flavors
            .iter()
            .find(|flavor| flavor.id() == id);
        found.ok_or_else(|| Refusal::new(status, format!("Flavor {id} could not be found.")))
    }

    fn key_pair_call(&mut self, call: &Call) -> Result<Response> {
        let (made, deleted) = if call.version < 2 {
            (200, 202)
        } else {
            (201, 204)
        };
        match call.route() {
            ("GET", [_]) => {
                let all = self
                    .all("keypairs")
                    .map(|key_pair| json!({"keypair": without_id(key_pair)}));
                reply(200, json!({"keypairs": Vec::from_iter(all)}))
            }
            ("POST", [_]) => {
                let asked = call.wrapped("keypair", KEY_PAIR)?;
                let (name, key) = (asked["name"].text(), asked["public_key"].text());
                let signs = if call.version < 92 { "_- " } else { "_- @." };
                if !name
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || signs.contains(character))
                {
                    return refuse(
                        400,
                        "Keypair data is invalid: Keypair name contains unsafe characters",
                    );
                }
                let Some(blob) = key_blob(key) else {
                    return refuse(
                        400,
                        "Keypair data is invalid: failed to generate fingerprint",
                    );
                };
                if self.find("keypairs", name).is_some() {
                    return refuse(409, format!("Key pair '{name}' already exists."));
                }
                self.claim("key_pairs", 1)?;
                let digest = host::disk::digest(&blob);
                let fingerprint =
                    Vec::from_iter((0..16).map(|at| &digest[2 * at..2 * at + 2])).join(":");
                let pair = json!({"id": name, "name": name, "public_key": key, "type": "ssh", "fingerprint": fingerprint});
                let mut shown = without_id(&pair);
                shown["user_id"] = USER_ID.into();
                self.keep("keypairs", pair);
                reply(made, json!({"keypair": shown}))
            }
            (verb @ ("GET" | "DELETE"), [_, name]) => match self.find("keypairs", name) {
                None => refuse(404, format!("Keypair {name} not found for user {USER_ID}")),
                Some(pair) if verb == "GET" => reply(200, json!({"keypair": without_id(pair)})),
                Some(_) => {
                    self.forget("keypairs", name);
                    reply(deleted, Value::Null)
                }
            },
            _ => call.unknown(),
        }
    }
}

fn without_id(pair: &Value) -> Value {
    let mut shown = pair.clone();
    shown.drop_field("id");
    shown
}

/// The key itself, if the line is an OpenSSH public key.
fn key_blob(line: &str) -> Option<Vec<u8>> {
    let mut words = line.split_whitespace();
    let (kind, blob) = (words.next()?, STANDARD.decode(words.next()?).ok()?);
    blob.get(4..)?.starts_with(kind.as_bytes()).then_some(blob)
}
