//! Glance, the image service. Only the size and the digest of an image's data are kept.

use serde_json::{Value, json};

use super::call::{Call, reply};
use super::error::{Refusal, Result, refuse};
use super::keystone::PROJECT_ID;
use super::schema::{self, Field, Is, MANY, TEXT, may};
use super::store::overlay;
use super::{OpenStack, lists, timestamp};
use crate::http::{Response, Upload};
use crate::json::Json;

/// Any other field is a property, which must be text.
const FIELDS: &[Field] = &[
    may("id", Is::Uuid),
    may("name", Is::OrNull(&TEXT)),
    may(
        "disk_format",
        Is::OneOf(&[
            "ami", "ari", "aki", "vhd", "vhdx", "vmdk", "raw", "qcow2", "vdi", "iso", "ploop",
        ]),
    ),
    may(
        "container_format",
        Is::OneOf(&[
            "ami",
            "ari",
            "aki",
            "bare",
            "ovf",
            "ova",
            "docker",
            "compressed",
        ]),
    ),
    may(
        "visibility",
        Is::OneOf(&["public", "community", "shared", "private"]),
    ),
    may("tags", Is::List(&TEXT, MANY)),
    may("min_disk", Is::AtLeast(0)),
    may("min_ram", Is::AtLeast(0)),
    may("protected", Is::Flag),
    may("os_hidden", Is::Flag),
];
const READ_ONLY: [&str; 10] = [
    "status",
    "size",
    "virtual_size",
    "checksum",
    "os_hash_algo",
    "os_hash_value",
    "created_at",
    "updated_at",
    "file",
    "self",
];

impl OpenStack {
    pub(super) fn glance(&mut self, call: &Call) -> Result<Response> {
        let (verb, id, rest) = match call.route() {
            ("GET", ["images"]) => return self.list_images(call),
            ("POST", ["images"]) => {
                let id = self.create_image(&call.body)?;
                return reply(201, self.document("images", &id.into()).clone());
            }
            (verb, ["images", id, rest @ ..]) => (verb, *id, rest),
            _ => return call.unknown(),
        };
        let missing = || Refusal::new(404, format!("No image found with ID {id}"));
        let image = self.find("images", id).ok_or_else(missing)?;
        match (verb, rest) {
            ("GET", []) => reply(200, image.clone()),
            _ if image["owner"] != PROJECT_ID => {
                refuse(403, "You are not permitted to modify this image.")
            }
            ("DELETE", []) if image["protected"] == true => refuse(
                403,
                format!("Image {id} is protected and cannot be deleted."),
            ),
            ("DELETE", []) => {
                self.forget("images", id);
                reply(204, Value::Null)
            }
            ("PUT", ["file"]) => {
                let fields = upload(image, call)?;
                self.edit("images", id, |image| overlay(image, &fields));
                reply(204, Value::Null)
            }
            _ => call.unknown(),
        }
    }

    pub(super) fn images_named(&self, name: &str) -> Vec<String> {
        [
            self.ids_with("images", "name", name),
            self.ids_with("images", "id", name),
        ]
        .concat()
    }

    pub(super) fn seed_image(&mut self, name: &str) {
        let mut image = self.blank_image(Some(name).filter(|name| schema::is_uuid(name)));
        let fields = json!({"name": name, "status": "active", "visibility": "public", "owner": "admin",
            "disk_format": "qcow2", "container_format": "bare", "size": 400 << 20, "virtual_size": 1 << 30,
            "os_hash_algo": "sha256", "os_hash_value": host::disk::digest(name.as_bytes())});
        overlay(&mut image, &fields);
        self.keep("images", image);
    }

    fn blank_image(&mut self, id: Option<&str>) -> Value {
        let (id, now) = (
            id.map_or_else(|| self.new_id(), Into::into),
            timestamp(self.now),
        );
        json!({"id": id, "name": null, "status": "queued", "visibility": "shared", "owner": PROJECT_ID,
            "disk_format": null, "container_format": null, "size": null, "virtual_size": null, "checksum": null,
            "os_hash_algo": null, "os_hash_value": null, "min_disk": 0, "min_ram": 0, "protected": false,
            "os_hidden": false, "tags": [], "created_at": now, "updated_at": now, "schema": "/v2/schemas/image",
            "self": format!("/v2/images/{id}"), "file": format!("/v2/images/{id}/file")})
    }

    fn create_image(&mut self, asked: &Value) -> Result<String> {
        let mut image = self.blank_image(asked["id"].as_str());
        let mut own = asked.clone();
        for (key, value) in asked.entries() {
            if READ_ONLY.contains(&key.as_str()) || key == "owner" {
                return refuse(403, format!("Attribute '{key}' is read-only."));
            }
            if image.get(key).is_none() && value.is_string() {
                own.drop_field(key);
            }
        }
        schema::check("image", &own, FIELDS, 0)?;
        if asked["visibility"] == "public" {
            return refuse(
                403,
                "You are not authorized to complete publicize_image action.",
            );
        }
        if self.find("images", image["id"].text()).is_some() {
            return refuse(
                409,
                format!(
                    "Image with identifier {} already exists!",
                    image["id"].text()
                ),
            );
        }
        overlay(&mut image, asked);
        Ok(self.keep("images", image))
    }

    /// Any parameter that is not general is a filter on the field or the property of that name.
    fn list_images(&self, call: &Call) -> Result<Response> {
        self.list(call, "images", self.newest_first("images"), |image| {
            let matches = |(key, asked): &(String, String)| match key.as_str() {
                "tag" => lists::equals(&image["tags"], asked),
                "visibility" if asked == "all" => true,
                key => lists::is_general(key) || lists::equals(&image[key], asked),
            };
            (call.parameter("os_hidden").is_some() || image["os_hidden"] != true)
                && call.query.iter().all(matches)
        })
    }
}

/// The fields that an upload adds to an image.
fn upload(image: &Value, call: &Call) -> Result<Value> {
    let is_bytes = call.request.header("content-type") == Some("application/octet-stream");
    let Some(Upload {
        size,
        sha512,
        start,
        ..
    }) = call.request.upload.as_ref().filter(|_| is_bytes)
    else {
        return refuse(
            415,
            "The request media type must be application/octet-stream.",
        );
    };
    if image["status"] != "queued" {
        return refuse(
            409,
            format!(
                "Image status transition from {} to saving is not allowed",
                image["status"].text()
            ),
        );
    }
    if image["disk_format"].is_null() || image["container_format"].is_null() {
        return refuse(
            400,
            "Properties disk_format, container_format must be set prior to saving data.",
        );
    }
    if call.is_doomed {
        return refuse(500, "The store failed to take the image.");
    }
    let qcow2_size = start
        .strip_prefix(b"QFI\xfb")
        .and_then(|rest| rest.get(20..28)?.try_into().ok());
    if qcow2_size.is_some() != (image["disk_format"] == "qcow2") {
        return refuse(415, "The image's data does not match its disk_format.");
    }
    let virtual_size = qcow2_size.map_or(*size, u64::from_be_bytes);
    Ok(
        json!({"status": "active", "size": size, "virtual_size": virtual_size, "os_hash_algo": "sha512", "os_hash_value": sha512}),
    )
}
