//! Validates and accepts a request to create a server. The scheduler checks capacity later.

use serde_json::{Value, json};

use super::lifecycle::{Image, Server, State, Task, Volume};
use crate::http::Response;
use crate::json::Json;
use crate::openstack::call::{Call, reply};
use crate::openstack::error::{Result, refuse};
use crate::openstack::keystone::PROJECT_ID;
use crate::openstack::schema::{self, Field, Is, MANY, TEXT, is_true, may, must, since};
use crate::openstack::{Flavor, OpenStack};

const NETWORK: &[Field] = &[
    may("uuid", Is::Uuid),
    may("port", Is::OrNull(&Is::Uuid)),
    may("fixed_ip", TEXT),
    since(42, "tag", Is::Tag),
];
const DISK: &[Field] = &[
    must("source_type", Is::OneOf(&["volume", "image", "blank"])),
    must("destination_type", Is::OneOf(&["local", "volume"])),
    may("uuid", Is::Uuid),
    may("boot_index", Is::OrNull(&Is::AtLeast(i64::MIN))),
    may("volume_size", Is::AtLeast(1)),
    may("delete_on_termination", Is::Flag),
    may("device_name", TEXT),
    may("device_type", TEXT),
    may("disk_bus", TEXT),
    since(42, "tag", Is::Tag),
    since(67, "volume_type", Is::OrNull(&TEXT)),
];
const SERVER: &[Field] = &[
    must("name", Is::Name),
    must("flavorRef", Is::Name),
    may("imageRef", Is::Either(&Is::OneOf(&[""]), &Is::Uuid)),
    may(
        "networks",
        Is::Either(&Is::OneOf(&["none"]), &Is::List(&Is::Object(NETWORK), MANY)),
    ),
    may(
        "security_groups",
        Is::List(&Is::Object(&[must("name", Is::Name)]), MANY),
    ),
    may("block_device_mapping_v2", Is::List(&Is::Object(DISK), MANY)),
    may("availability_zone", Is::Name),
    may("key_name", Is::Name),
    may("metadata", Is::Metadata),
    may("user_data", Is::UserData),
    may("config_drive", Is::Flag),
    may("min_count", Is::AtLeast(1)),
    may("max_count", Is::AtLeast(1)),
    since(19, "description", Is::OrNull(&TEXT)),
    since(52, "tags", Is::List(&Is::Tag, 50)),
    since(90, "hostname", Is::Text(63)),
];
const BODY: &[Field] = &[
    must("server", Is::Object(SERVER)),
    may("os:scheduler_hints", Is::Any),
];
const METADATA_ITEMS: usize = 128;

pub fn check_metadata(metadata: &Value) -> Result<()> {
    match metadata.entries().count() > METADATA_ITEMS {
        true => refuse(
            403,
            format!("Quota exceeded for metadata: the most is {METADATA_ITEMS} items"),
        ),
        false => Ok(()),
    }
}

fn hostname(name: &str) -> String {
    let dashed = name.to_lowercase().replace([' ', '_', '.'], "-");
    let plain = dashed
        .chars()
        .filter(|character| character.is_ascii_alphanumeric() || *character == '-');
    plain.take(63).collect::<String>().trim_matches('-').into()
}

fn invalid_disks<T>(why: &str) -> Result<T> {
    refuse(400, format!("Block Device Mapping is Invalid: {why}"))
}

fn is_root(disk: &Value) -> bool {
    disk["boot_index"].number() == Some(0)
}

impl OpenStack {
    pub(super) fn create_server(&mut self, call: &Call) -> Result<Response> {
        schema::check("body", &call.body, BODY, call.version)?;
        let asked = &call.body["server"];
        if ["min_count", "max_count"]
            .iter()
            .any(|key| asked[key].number() > Some(1))
        {
            return refuse(400, "simcloud makes one server at a time");
        }
        let flavor = self.flavor(asked["flavorRef"].text(), 400)?.clone();
        let zone = asked["availability_zone"].as_str().map(String::from);
        if zone
            .as_ref()
            .is_some_and(|zone| !self.settings.zones.contains(zone))
        {
            return refuse(400, "The requested availability zone is not available");
        }
        let (image, key) = (
            self.boot_image(asked, &flavor)?,
            self.key(&asked["key_name"])?,
        );
        let wanted_ports = self.wanted_ports(asked, call.version)?;
        let (volumes, wanted_volumes) = self.wanted_volumes(asked)?;
        check_metadata(&asked["metadata"])?;
        self.claim("instances", 1)?;
        self.claim("cores", flavor.vcpus)?;
        self.claim("ram", flavor.ram_mb)?;
        volumes
            .iter()
            .for_each(|volume| self.set_volume(&volume.id, "reserved"));
        let (id, name) = (self.new_id(), asked["name"].text());
        let server = Server {
            id: id.clone(),
            serial: self.counter,
            name: name.into(),
            hostname: hostname(asked["hostname"].as_str().unwrap_or(name)),
            description: asked["description"].clone(),
            flavor,
            image,
            key,
            metadata: asked.get("metadata").cloned().unwrap_or(json!({})),
            tags: asked["tags"].items().into(),
            user_data: asked["user_data"].as_str().map(Into::into),
            has_config_drive: is_true(&asked["config_drive"]),
            zone,
            has_host: false,
            created: self.now,
            launched: None,
            wanted_ports,
            wanted_volumes,
            ports: Vec::new(),
            volumes,
            state: State::Building,
            task: None,
            is_doomed: false,
            fault: None,
            actions: Vec::new(),
            is_locked: false,
            is_on: false,
            is_hung: false,
            has_live_machine: false,
            shutdown_deadline: 0,
            boots: 0,
            rebuilds: 0,
            keeps_root: false,
            console: String::new(),
        };
        self.servers.insert(id.clone(), server);
        self.begin(&id, Task::Scheduling, "create", call.is_doomed);
        let groups = asked
            .get("security_groups")
            .cloned()
            .unwrap_or(json!([{"name": "default"}]));
        let links = super::view::links(&call.origin, "servers", &id);
        reply(
            202,
            json!({"server": {"id": id, "links": links, "OS-DCF:diskConfig": "MANUAL", "security_groups": groups}}),
        )
    }

    pub(super) fn key(&self, name: &Value) -> Result<Option<(String, String)>> {
        match self.find("keypairs", name.text()) {
            Some(pair) => Ok(Some((name.text().into(), pair["public_key"].text().into()))),
            None if name.is_null() => Ok(None),
            None => refuse(400, "Invalid key_name provided."),
        }
    }

    /// An image that can boot with this flavor, from the flavor's disk or from a volume of so many GiB.
    pub(super) fn usable_image(
        &self,
        id: &str,
        flavor: &Flavor,
        volume_gb: Option<u64>,
    ) -> Result<Image> {
        let Some(image) = self.find("images", id) else {
            return refuse(400, format!("Can not find requested image {id}"));
        };
        let number = |key: &str| image[key].as_u64().unwrap_or(0);
        let needed_gb = number("min_disk").max(number("virtual_size").div_ceil(1 << 30));
        match volume_gb {
            _ if image["status"] != "active" => refuse(400, format!("Image {id} is not active.")),
            _ if number("min_ram") > flavor.ram_mb => {
                refuse(400, "Flavor's memory is too small for requested image.")
            }
            None if flavor.disk_gb == 0 => refuse(
                403,
                "Only volume-backed servers are allowed for flavors with zero disk.",
            ),
            None if needed_gb > flavor.disk_gb => {
                refuse(400, "Flavor's disk is too small for requested image.")
            }
            Some(size) if needed_gb > size => refuse(
                400,
                "Volume is smaller than the minimum size specified in image metadata.",
            ),
            _ => Ok(Image {
                id: id.into(),
                name: image["name"].text().into(),
                is_on_volume: volume_gb.is_some(),
            }),
        }
    }

    fn boot_image(&self, asked: &Value, flavor: &Flavor) -> Result<Image> {
        let (named, disks) = (
            asked["imageRef"].text(),
            asked["block_device_mapping_v2"].items(),
        );
        let is_local = |disk: &Value| disk["destination_type"] == "local";
        if disks.iter().any(|disk| {
            disk["source_type"] == "image" && is_local(disk) && (named.is_empty() || !is_root(disk))
        }) {
            return invalid_disks("Mapping image to local is not supported.");
        }
        // A lone data volume also needs an entry for the image.
        match Vec::from_iter(disks.iter().filter(|disk| is_root(disk)))[..] {
            [] if named.is_empty() && disks.is_empty() => refuse(400, "Missing imageRef attribute"),
            [] if disks.is_empty() => self.usable_image(named, flavor, None),
            [root] if is_local(root) => self.usable_image(named, flavor, None),
            [root] if root["source_type"] == "image" => match root["volume_size"].number() {
                Some(size) => {
                    self.usable_image(root["uuid"].text(), flavor, Some(size.unsigned_abs()))
                }
                None => invalid_disks(
                    "Images with destination_type 'volume' need to have a non-zero size specified",
                ),
            },
            [_] => invalid_disks("simcloud boots only from an image"),
            _ => invalid_disks(
                "Boot sequence for the instance and image/block device mapping combination is not valid.",
            ),
        }
    }

    /// The existing volumes to attach, and the volumes to create.
    fn wanted_volumes(&self, asked: &Value) -> Result<(Vec<Volume>, Vec<Value>)> {
        let (mut existing, mut new) = (Vec::<Volume>::new(), Vec::new());
        let disks = asked["block_device_mapping_v2"].items().iter();
        for disk in disks.filter(|disk| disk["destination_type"] == "volume") {
            let goes_with_server = is_true(&disk["delete_on_termination"]);
            if disk["source_type"] == "volume" {
                let id = disk["uuid"].text().to_owned();
                if self.find("volumes", &id).is_none()
                    || existing.iter().any(|volume| volume.id == id)
                {
                    return invalid_disks(&format!("failed to get volume {id}."));
                }
                self.check_free(&id)?;
                existing.push(Volume {
                    id,
                    is_root: false,
                    goes_with_server,
                });
                continue;
            }
            let kind = disk["volume_type"].as_str();
            if let Some(kind) =
                kind.filter(|kind| !self.settings.volume_types.iter().any(|known| known == kind))
            {
                return refuse(400, format!("Volume type {kind} could not be found."));
            }
            let volume = json!({"size": disk["volume_size"], "volume_type": kind, "name": ""});
            new.push(json!({"volume": volume, "is_root": is_root(disk), "goes_with_server": goes_with_server}));
        }
        Ok((existing, new))
    }

    pub(super) fn check_free(&self, volume: &str) -> Result<()> {
        match self
            .find("volumes", volume)
            .map(|volume| volume["status"].text())
        {
            Some("available") => Ok(()),
            Some(status) => refuse(
                400,
                format!(
                    "Invalid volume: Volume {volume} status must be available or downloading to reserve, but the current status is {status}."
                ),
            ),
            None => refuse(404, format!("Volume {volume} could not be found.")),
        }
    }

    /// Each entry is a port's `id`, or the fields of a port that Nova must create.
    fn wanted_ports(&self, asked: &Value, version: u32) -> Result<Vec<Value>> {
        let group = |asked: &Value| {
            let name = asked["name"].text();
            match &[
                self.ids_with("security-groups", "id", name),
                self.ids_with("security-groups", "name", name),
            ]
            .concat()[..]
            {
                [id] => Ok(id.clone()),
                [] => refuse(
                    400,
                    format!("Security group {name} not found for project {PROJECT_ID}."),
                ),
                _ => refuse(
                    409,
                    format!(
                        "Multiple security groups found matching '{name}'. Use an ID to be more specific."
                    ),
                ),
            }
        };
        let groups = asked["security_groups"]
            .items()
            .iter()
            .map(group)
            .collect::<Result<Vec<_>>>()?;
        let mut networks = asked["networks"].items().to_vec();
        if asked["networks"].is_null() {
            if version >= 37 {
                return refuse(
                    400,
                    "Invalid input for field/attribute server. 'networks' is a required property",
                );
            }
            let [only] = &self.ids_with("networks", "project_id", PROJECT_ID)[..] else {
                return refuse(
                    409,
                    "Multiple possible networks found, use a Network ID to be more specific.",
                );
            };
            networks.push(json!({"uuid": only}));
        }
        let one = |network: &Value| {
            if let Some(id) = network["port"].as_str() {
                return match self.find("ports", id) {
                    None => refuse(400, format!("Port id {id} could not be found.")),
                    Some(port) if port["device_id"] != "" => {
                        refuse(409, format!("Port {id} is still in use."))
                    }
                    Some(_) => Ok(json!({"id": id})),
                };
            }
            let id = network["uuid"].text();
            match self.find("networks", id) {
                None => return refuse(400, format!("Network {id} could not be found.")),
                Some(found) if found["project_id"] != PROJECT_ID => {
                    return refuse(
                        403,
                        format!(
                            "It is not allowed to create an interface on external network {id}"
                        ),
                    );
                }
                Some(_) if self.ids_with("subnets", "network_id", id).is_empty() => {
                    return refuse(
                        400,
                        format!("Network {id} requires a subnet in order to boot instances on."),
                    );
                }
                Some(_) => self
                    .claim("port", 1)
                    .or_else(|_| refuse(403, "Maximum number of ports exceeded"))?,
            }
            let mut port = json!({"network_id": id});
            if !groups.is_empty() {
                port["security_groups"] = json!(groups);
            }
            if let Some(address) = network.get("fixed_ip") {
                port["fixed_ips"] = json!([{"ip_address": address}]);
            }
            Ok(port)
        };
        networks.iter().map(one).collect()
    }
}
