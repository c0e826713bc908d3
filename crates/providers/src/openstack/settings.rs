//! What `up` tells the daemon.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fleet::Choice;
use serde::{Deserialize, Serialize};

use super::api::Site;
use super::labels::{self, Owner};

/// The zone of a choice that leaves it to Nova.
pub const ANY_ZONE: &str = "any zone";

/// What the daemon needs to make a cluster's nodes. It has no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub(super) site: Site,
    /// A clouds.yaml that only root reads.
    pub(super) credential: PathBuf,
    /// The entry in that file, if the file has several.
    pub(super) cloud: Option<String>,
    pub(super) project: String,
    pub(super) owner: Owner,
    /// The network's id. `security_group` is an id too.
    pub(super) network: String,
    pub(super) security_group: String,
    /// The hosts are a site's, so the project may have no server at all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_burst: bool,
    pub(super) script: String,
    pub(super) pools: BTreeMap<String, Recipe>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Recipe {
    /// The image's name in the cluster file. The name is looked up for each launch, so retiring an image changes no shape.
    pub image: String,
    pub boot_disk_gib: Option<u64>,
    pub choices: Vec<Choice>,
    /// By the file's names, their ids.
    pub flavors: BTreeMap<String, String>,
    /// How long a server may take to be built.
    pub build_seconds: u64,
}

impl Settings {
    /// Only the recipes stay. The rest, such as the controllers' addresses in the script, must be today's.
    pub(crate) fn catch_up(&mut self, later: &Self) {
        *self = Self {
            pools: std::mem::take(&mut self.pools),
            ..later.clone()
        };
    }
}

impl Recipe {
    pub fn shape(&self) -> String {
        self.frame() + &labels::digest(&self.image, 8)
    }

    /// The start of the shape: the part that a rebuild can't change.
    pub fn frame(&self) -> String {
        labels::digest(&self.boot_disk_gib, 4)
    }
}
