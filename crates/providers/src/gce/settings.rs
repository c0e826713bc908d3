//! What `up` tells the daemon.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::Owner;

pub(super) const SCRIPT_KEY: &str = "startup-script";

/// What the daemon needs to make a cluster's nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Stands for Google's, and is sent no credentials.
    pub(super) endpoint: Option<String>,
    /// They are in [`super::CLOUD_CREDENTIALS`].
    pub(super) has_credentials: bool,
    pub(super) project: String,
    pub(super) owner: Owner,
    /// All of the region's, since a machine may be where none is made any more.
    pub(super) zones: Vec<String>,
    pub(super) pools: BTreeMap<String, Recipe>,
    /// The start-up script, which has the controllers' addresses.
    #[serde(default)]
    pub(super) script: String,
    /// The templates may have another.
    #[serde(skip)]
    pub(super) is_script_newer: bool,
}

impl Settings {
    /// Only the recipes stay, and not even those of their templates that `up` has replaced with the like.
    pub(crate) fn catch_up(&mut self, later: &Self) {
        let mut pools = std::mem::take(&mut self.pools);
        for (name, recipe) in &mut pools {
            let alike = later
                .pools
                .get(name)
                .filter(|newer| newer.shape == recipe.shape);
            for new in alike.iter().flat_map(|newer| &newer.templates) {
                recipe.replace_template(new);
            }
        }
        *self = Self {
            is_script_newer: self.is_script_newer || self.script != later.script,
            pools,
            ..later.clone()
        };
    }

    /// What a new machine must be given in the place of its template's.
    pub(super) fn newer_script(&self) -> Option<&str> {
        self.is_script_newer.then_some(&self.script)
    }
}

impl Recipe {
    fn replace_template(&mut self, new: &Template) {
        let mut all = self.templates.iter_mut();
        let Some(old) =
            all.find(|old| old.machine_type == new.machine_type && old.spot == new.spot)
        else {
            return;
        };
        let groups = self.shards.iter_mut().flat_map(|shard| &mut shard.groups);
        for template in groups.filter_map(|group| group.body.get_mut("instanceTemplate")) {
            if *template == old.path {
                *template = new.path.as_str().into();
            }
        }
        old.path.clone_from(&new.path);
    }
}

/// A VM's metadata. Google's own ways in would add users, whose ids can clash with the cluster's.
pub(super) fn metadata(script: &str) -> Value {
    let items = [
        (SCRIPT_KEY, script),
        ("enable-oslogin", "FALSE"),
        ("block-project-ssh-keys", "TRUE"),
    ];
    json!({"items": items.map(|(key, value)| json!({"key": key, "value": value}))})
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Recipe {
    pub shape: String,
    pub choices: Vec<fleet::Choice>,
    pub templates: Vec<Template>,
    /// One request may name several machine types.
    pub is_flexible: bool,
    pub boot_seconds: u64,
    /// With none, its machines are made by bulk insert.
    pub shards: Vec<Shard>,
    pub queue: Option<Queue>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Template {
    pub machine_type: String,
    pub spot: bool,
    /// From `projects/` on.
    pub path: String,
}

/// Up to a thousand nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Shard {
    /// A hostlist.
    pub nodes: String,
    /// A flexible one comes before those that stand in for it, which are made only if it is refused.
    pub groups: Vec<Group>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Group {
    pub name: String,
    pub machine_types: Vec<String>,
    pub spot: bool,
    /// What makes it.
    pub body: Value,
}

impl Group {
    /// A text field of the request that creates the group.
    pub fn field(&self, key: &str) -> &str {
        self.body[key].as_str().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Queue {
    pub run_seconds: u64,
    pub wait_seconds: u64,
}
