//! The initial configuration of a simulated OpenStack project.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::OpenStack;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub region: String,
    pub zones: Vec<String>,
    pub flavors: Vec<Flavor>,
    /// Public images. A name that is a UUID is the image's id too.
    pub images: Vec<String>,
    pub networks: Vec<Network>,
    pub volume_types: Vec<String>,
    /// Limits by each service's metric name, such as `cores`, `port` or `gigabytes`. Other metrics have no limit.
    pub quotas: BTreeMap<String, u64>,
    /// How long each step of a server's or a volume's life takes.
    pub operation_ms: u64,
    /// How long a server is spawning for, beyond that. Bare metal takes three times as long.
    pub boot_ms: u64,
    /// The most that a page holds, whatever is asked for.
    pub page_size: usize,
    pub token_seconds: u32,
    /// The minor number of Nova's newest.
    pub microversion: u32,
    /// A deleted server, with ports and volumes, is kept until a forced deletion.
    pub soft_deletes: bool,
    /// The link to a list's next page names a host that no client can reach.
    pub hides_links: bool,
    /// The names of the machines of a site that bursts into this cloud. An earlier build's cloud refuses this key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub site: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flavor {
    pub name: String,
    pub vcpus: u64,
    pub ram_mb: u64,
    /// With none, a server must boot from a volume.
    pub disk_gb: u64,
    #[serde(default)]
    pub is_bare_metal: bool,
}

/// An external network, or a project network with a router to the first external network.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub name: String,
    pub range: String,
    #[serde(default)]
    pub is_external: bool,
}

impl Flavor {
    pub fn new(name: &str, vcpus: u64, ram_mb: u64, disk_gb: u64) -> Self {
        Self {
            name: name.into(),
            vcpus,
            ram_mb,
            disk_gb,
            is_bare_metal: ["bm.", "metal"].iter().any(|part| name.contains(part)),
        }
    }
}

impl Network {
    pub fn private(name: &str) -> Self {
        Self {
            name: name.into(),
            range: "10.128.0.0/16".into(),
            is_external: false,
        }
    }

    /// An external network, with a range that the internet does not route.
    pub fn external(name: &str) -> Self {
        Self {
            name: name.into(),
            range: "198.18.0.0/16".into(),
            is_external: true,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            region: "RegionOne".into(),
            zones: vec!["nova".into()],
            flavors: vec![
                Flavor::new("m1.tiny", 1, 512, 1),
                Flavor::new("m1.small", 1, 2048, 20),
                Flavor::new("m1.medium", 2, 4096, 40),
                Flavor::new("m1.large", 4, 8192, 80),
                Flavor::new("m1.xlarge", 8, 16384, 160),
                Flavor::new("bm.large", 32, 131_072, 400),
            ],
            images: vec!["debian-13".into()],
            networks: vec![Network::external("public"), Network::private("private")],
            volume_types: vec!["__DEFAULT__".into()],
            quotas: BTreeMap::new(),
            operation_ms: 50,
            boot_ms: 0,
            page_size: 1000,
            token_seconds: 3600,
            microversion: 93,
            soft_deletes: false,
            hides_links: false,
            site: Vec::new(),
        }
    }
}

impl OpenStack {
    /// Adds only what is new in the settings, so that a retired resource does not come back.
    pub(super) fn configure(&mut self, settings: Settings) {
        let (since, is_first) = (self.counter, self.documents.is_empty());
        let mut old = std::mem::replace(&mut self.settings, settings.clone());
        self.counter += 1;
        if is_first {
            old.images.clear();
            old.networks.clear();
            self.seed_credential();
            self.add_default_group();
        }
        for name in settings
            .images
            .iter()
            .filter(|name| !old.images.contains(name))
        {
            if self.images_named(name).is_empty() {
                self.seed_image(name);
            }
        }
        let mut networks = Vec::from_iter(
            settings
                .networks
                .iter()
                .filter(|network| !old.networks.contains(network)),
        );
        networks.sort_by_key(|network| !network.is_external);
        for network in networks {
            crate::service::log_error(
                self.seed_network(network)
                    .map_err(|error| anyhow::anyhow!(error.message)),
            );
        }
        self.mark_seeded_since(since);
        settings
            .site
            .iter()
            .for_each(|name| self.add_site_machine(name));
    }
}
