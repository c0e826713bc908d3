//! What hosts' and nodes' servers have alike: how one is asked for, read and removed.

use base64::Engine;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::api::{self, Api, Method, Reply, Service};
use super::labels::{self, Labelled, Labels};

/// cloud-init runs this file at each boot.
const SCRIPT: &str = "/var/lib/cloud/scripts/per-boot/slurmyard";
const CONSOLE_LINES: u32 = 3000;

/// A server, as Nova describes it. The servers of a cell that is down lack most fields.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Server {
    pub id: String,
    pub name: String,
    status: String,
    pub user_id: String,
    pub created: String,
    pub updated: String,
    pub metadata: Labels,
    pub flavor: Flavor,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub zone: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task_state: Option<String>,
    #[serde(rename = "OS-EXT-STS:power_state")]
    power_state: u8,
    /// `None` if the server has never run.
    #[serde(rename = "OS-SRV-USG:launched_at")]
    pub launched_at: Option<String>,
    #[serde(rename = "os-extended-volumes:volumes_attached")]
    volumes: Vec<AttachedVolume>,
    pub fault: Fault,
    #[serde(rename = "image", deserialize_with = "image_id")]
    image_id: Option<String>,
    #[serde(deserialize_with = "of_all_networks")]
    addresses: Vec<Address>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Flavor {
    pub original_name: String,

    pub vcpus: u64,

    pub ram: u64,
}

#[derive(Clone, Default, Deserialize)]
pub struct Fault {
    pub message: Option<String>,
}

#[derive(Clone, Deserialize)]
struct AttachedVolume {
    id: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Address {
    addr: Option<String>,
    version: u8,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: String,
}

/// A server that boots from a volume has an empty string in place of an image.
fn image_id<'de, D: Deserializer<'de>>(image: D) -> Result<Option<String>, D::Error> {
    Ok(Value::deserialize(image)?["id"].as_str().map(String::from))
}

fn of_all_networks<'de, D: Deserializer<'de>>(networks: D) -> Result<Vec<Address>, D::Error> {
    let lists = Value::from_iter(Map::deserialize(networks)?.into_values());
    let lists = Vec::<Vec<Address>>::deserialize(lists).map_err(serde::de::Error::custom)?;
    Ok(lists.concat())
}

impl Labelled for Server {
    fn label(&self, key: &str) -> Option<&str> {
        self.metadata.label(key)
    }
}

/// A root disk, and what it is started with.
pub struct Root<'r> {
    pub hostname: &'r str,
    /// The image's id.
    pub image: &'r str,
    pub script: &'r str,
    pub labels: Labels,
}

pub struct ServerSpec<'m> {
    pub name: &'m str,
    /// The flavor's id.
    pub flavor: &'m str,
    pub zone: Option<&'m str>,
    pub boot_disk_gib: Option<u64>,
    pub volumes: &'m [&'m str],
}

impl Root<'_> {
    /// The body that makes a server, but for its network.
    pub fn new_server(&self, spec: &ServerSpec<'_>) -> Value {
        let tagged = [labels::CLUSTER, labels::ID, labels::KIND, labels::INTENT].into_iter();
        let tags = tagged.filter_map(|key| Some(labels::tag(key, self.labels.get(key)?)));
        let mut server = json!({
            "name": spec.name,
            "flavorRef": spec.flavor,
            "metadata": self.metadata(),
            "tags": Vec::from_iter(tags),
            "user_data": self.user_data(),
            // Bare metal often has no metadata service.
            "config_drive": true,
        });
        let disk = |source, id, destination, is_root: bool| {
            json!({
                "source_type": source,
                "uuid": id,
                "destination_type": destination,
                "boot_index": if is_root { 0 } else { -1 },
                "delete_on_termination": is_root,
            })
        };
        let mut root = disk("image", self.image, "local", true);
        match spec.boot_disk_gib {
            Some(gib) => {
                (root["destination_type"], root["volume_size"]) = ("volume".into(), gib.into())
            }
            None => server["imageRef"] = self.image.into(),
        }
        if spec.boot_disk_gib.is_some() || !spec.volumes.is_empty() {
            let data = spec
                .volumes
                .iter()
                .map(|id| disk("volume", id, "volume", false));
            server["block_device_mapping_v2"] = [root].into_iter().chain(data).collect();
        }
        if let Some(zone) = spec.zone {
            server["availability_zone"] = zone.into();
        }
        json!({"server": server})
    }

    pub fn rebuild(&self) -> Value {
        json!({"rebuild": {"imageRef": self.image, "metadata": self.metadata(), "user_data": self.user_data()}})
    }

    fn metadata(&self) -> Labels {
        let mut all = self.labels.clone();
        all.insert(labels::IMAGE_ID.into(), self.image.into());
        all
    }

    /// Any process on the server can read user data. JSON is YAML, so no text can leave its quotes.
    fn user_data(&self) -> String {
        let config = json!({
            // The image's own user would take an id that may be one of the cluster's. Root gets the key pair.
            "users": [],
            "disable_root": false,
            "manage_etc_hosts": false,
            "hostname": self.hostname.split('.').next(),
            "fqdn": self.hostname,
            "prefer_fqdn_over_hostname": false,
            "write_files": [{"path": SCRIPT, "permissions": "0700", "content": self.script}],
        });
        base64::engine::general_purpose::STANDARD.encode(format!("#cloud-config\n{config}\n"))
    }
}

/// The servers with all of these labels, which must be among the tagged ones.
pub fn list(api: &Api, labels: &[(&str, &str)]) -> Reply<Vec<Server>> {
    let tags = Vec::from_iter(labels.iter().map(|(key, value)| labels::tag(key, value))).join(",");
    let mut all: Vec<Server> = api.list(Service::Compute, "servers/detail", &[("tags", &tags)])?;
    all.retain(|server| labels::has_all(server, labels));
    Ok(all)
}

/// Unlike a list, this finds a server that is soft-deleted.
pub fn find(api: &Api, id: &str) -> Reply<Option<Server>> {
    let found: Option<Server> = api.find(Service::Compute, &format!("servers/{id}"), "server")?;
    Ok(found.filter(|server| server.status != "DELETED"))
}

pub fn act(api: &Api, id: &str, action: &Value) -> Reply {
    api.call(
        Service::Compute,
        Method::POST,
        &format!("servers/{id}/action"),
        action,
    )
}

pub fn console(api: &Api, id: &str) -> Reply<String> {
    let mut reply = act(
        api,
        id,
        &json!({"os-getConsoleOutput": {"length": CONSOLE_LINES}}),
    )?;
    Ok(api::member::<Option<_>>(&mut reply, "output")?.unwrap_or_default())
}

impl Server {
    /// The call that takes the server a step nearer to being deleted, unless a deletion is under way.
    pub fn removal(&self) -> Option<(Method, String, Value)> {
        let path = format!("servers/{}", self.id);
        match self.status() {
            _ if self.is_deleting() => None,
            // The cloud would keep the server for a while, with its quota, its ports and its volumes.
            "SOFT_DELETED" => Some((Method::POST, path + "/action", json!({"forceDelete": null}))),
            _ => Some((Method::DELETE, path, Value::Null)),
        }
    }

    pub fn status(&self) -> &str {
        &self.status
    }

    /// What Nova is doing to the server.
    pub fn task(&self) -> Option<&str> {
        self.task_state.as_deref()
    }

    pub fn is_deleting(&self) -> bool {
        matches!(self.task(), Some("deleting" | "soft-deleting"))
    }

    pub fn is_running(&self) -> bool {
        let is_up = matches!(
            self.status(),
            "ACTIVE" | "MIGRATING" | "PASSWORD" | "VERIFY_RESIZE"
        );
        // Such as after a migration that failed, which leaves the guest and its jobs running.
        let runs_on = self.status == "ERROR"
            && self.power_state == 1
            && self.launched_at.is_some()
            && self.has_its_image();
        (is_up || runs_on) && !self.is_deleting()
    }

    /// A rebuild that the scheduler refuses leaves the new metadata on the old root disk.
    pub fn has_its_image(&self) -> bool {
        let booted = self.image_id.as_deref();
        booted.is_none_or(|id| id == labels::read(self, labels::IMAGE_ID))
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.status(), "BUILD" | "REBUILD") && !self.is_deleting()
    }

    /// The server will run again by itself.
    pub fn is_restarting(&self) -> bool {
        matches!(
            self.status(),
            "REBOOT" | "HARD_REBOOT" | "RESIZE" | "REVERT_RESIZE"
        )
    }

    pub fn fault(&self) -> String {
        api::one_line(
            self.fault
                .message
                .as_deref()
                .unwrap_or("Nova gave no reason"),
        )
    }

    /// The fixed IPv4 address.
    pub fn address(&self) -> Option<&str> {
        let is_fixed = |address: &&Address| address.version == 4 && address.kind != "floating";
        self.addresses.iter().find(is_fixed)?.addr.as_deref()
    }

    pub fn has_volume(&self, id: &str) -> bool {
        self.volumes.iter().any(|volume| volume.id == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_in_error_runs_while_it_has_power_and_the_root_that_was_asked_for() {
        let runs = |power: u8, image: &str| {
            let server = json!({
                "status": "ERROR",
                "OS-EXT-STS:power_state": power,
                "OS-SRV-USG:launched_at": "2026-01-01T00:00:00.000000",
                "image": {"id": image},
                "metadata": {labels::IMAGE_ID: "new"},
            });
            api::parse::<Server>(server).unwrap().is_running()
        };
        assert_eq!(
            [runs(1, "new"), runs(4, "new"), runs(1, "old")],
            [true, false, false]
        );
    }
}
