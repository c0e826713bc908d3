//! The initial configuration of a simulated Compute Engine project.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Compute, link};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub project: String,
    pub region: String,
    pub zones: Vec<String>,
    /// How long an operation takes, and each step of a VM's life.
    pub operation_ms: u64,
    /// The least time that a VM is staged for.
    pub boot_ms: u64,
    /// How long a group waits to repair a member, or to try again.
    pub repair_ms: u64,
    /// How long a resize request is queued, even if there is capacity.
    pub queue_ms: u64,
    /// The most that a page holds, whatever is asked for.
    pub page_size: usize,
    /// For reads and for writes, each.
    pub requests_per_minute: u32,
    pub existing: Vec<Existing>,
    /// Machines outside the cloud that a VPN connects to the cloud's network.
    pub site: Vec<String>,
    /// Machines that may call the API though they have no service account.
    pub key_holders: Vec<String>,
    pub doubts: Doubts,
}

/// What the project's owner made. Paths start at `projects/`, and may be in other projects.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Existing {
    Network {
        network: String,
        subnetwork: String,
        range: String,
    },
    /// Also as `.../images/family/NAME`.
    Image(String),
    Reservation {
        path: String,
        machine_type: String,
        count: u32,
    },
}

/// What could not be confirmed of Google. A client must work either way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Doubts {
    /// A group with a flexibility policy refuses `createInstances` and resize requests.
    pub no_flexibility_with_named_members: bool,
    /// A bulk insert skips a name that is taken, instead of being refused.
    pub bulk_skips_taken_names: bool,
    /// A bulk insert that can't reach the minimum count creates some VMs and rolls back, instead of being refused.
    pub bulk_fails_late: bool,
    /// A group takes a Spot template whose VMs are deleted when preempted.
    pub groups_take_deleted_spot: bool,
    /// A repaired member keeps the same address.
    pub repair_keeps_address: bool,
    /// Every list starts with an empty page.
    pub empty_pages: bool,
    /// A short name resolves from other zones too.
    pub global_dns: bool,
    /// The region lists only the quotas `CPUS` and `INSTANCES`.
    pub few_quotas_listed: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(
            "simcloud",
            "us-central1",
            &["us-central1-a", "us-central1-b", "us-central1-c"],
        )
    }
}

impl Settings {
    pub fn new(project: &str, region: &str, zones: &[impl AsRef<str>]) -> Self {
        Self {
            project: project.into(),
            region: region.into(),
            zones: zones.iter().map(|zone| zone.as_ref().into()).collect(),
            operation_ms: 50,
            boot_ms: 0,
            site: Vec::new(),
            key_holders: Vec::new(),
            repair_ms: 500,
            queue_ms: 500,
            page_size: 500,
            requests_per_minute: 1500,
            existing: Vec::new(),
            doubts: Doubts::default(),
        }
    }

    pub(super) fn region_path(&self) -> String {
        format!("projects/{}/regions/{}", self.project, self.region)
    }

    pub(super) fn zone_path(&self, zone: &str) -> String {
        format!("projects/{}/zones/{zone}", self.project)
    }
}

impl Compute {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Takes new settings, and adds what they say exists.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
        self.next();
        for name in self.settings.site.clone() {
            self.add_site_machine(&name);
        }
        let mut documents = Vec::new();
        for existing in self.settings.existing.clone() {
            match existing {
                Existing::Network {
                    network,
                    subnetwork,
                    range,
                } => {
                    let url = link::url(&network);
                    let inner = json!({"network": url, "ipCidrRange": range, "privateIpGoogleAccess": true});
                    let outer = json!({"autoCreateSubnetworks": false, "subnetworks": [link::url(&subnetwork)]});
                    documents.extend([(network, outer), (subnetwork, inner)]);
                }
                Existing::Image(path) => {
                    let mut image = json!({"status": "READY", "diskSizeGb": "10"});
                    if link::kind(&path) == "family" {
                        image["family"] = link::name(&path).into();
                    }
                    documents.push((path.replace("/images/family/", "/images/"), image));
                }
                Existing::Reservation {
                    path,
                    machine_type,
                    count,
                } => {
                    let held = json!({"count": count.to_string(), "inUseCount": "0",
                        "instanceProperties": {"machineType": machine_type}});
                    let document = json!({"status": "READY", "specificReservationRequired": true,
                        "specificReservation": held});
                    documents.push((path, document));
                }
            }
        }
        for (path, document) in documents {
            if !self.documents.contains_key(&path)
                || self.existing.contains(&path) && link::kind(&path) == "reservations"
            {
                self.store(&path, document);
                self.existing.insert(path);
            }
        }
    }
}
