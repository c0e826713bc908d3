//! Loads the fleet's settings and the node set-ups that `up` last wrote on the controller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use fleet::{Cloud, Condition};
use host::disk;
use proto::FleetConfig;
use proto::NodeSetups;
use proto::agent::{Beat, Update};
use providers::CloudSettings;

use super::templates::{self, Templates};
use crate::storage::settings::{self, written};

pub struct Published {
    pub stamp: Stamp,
    pub config: FleetConfig,
    pub cloud: Arc<dyn Cloud>,
    /// Changes whenever `cloud` may list the same machine under another template.
    pub naming: String,
    pub templates: Templates,
    /// Unlike `cloud`, this builds only the latest templates.
    connection: Arc<dyn Cloud>,
    setups: NodeSetups,
    /// By node, its set-up's digest, its pool's place, and whether `up` keeps it current.
    nodes: HashMap<String, (Arc<str>, usize, bool)>,
}

/// When each file was written.
pub type Stamp = [SystemTime; 2];

pub fn stamp() -> Result<Stamp> {
    Ok([written(proto::NODE_SETUPS)?, written(proto::FLEET_CONFIG)?])
}

impl Published {
    /// Reuses the old connection to the cloud, and its caches, if the cloud's settings are unchanged.
    pub fn load(old: Option<&Self>, is_needed: templates::IsNeeded<'_>) -> Result<Self> {
        let stamp = stamp()?;
        let mut config: FleetConfig = settings::load(proto::FLEET_CONFIG)?;
        let setups: NodeSetups = settings::load(proto::NODE_SETUPS)?;
        let connection: Arc<dyn Cloud> = match old.filter(|old| old.config.cloud == config.cloud) {
            Some(old) => old.connection.clone(),
            None => serde_json::from_value::<CloudSettings>(config.cloud.clone())?
                .open()?
                .into(),
        };
        let (cloud, naming, templates) =
            templates::recall(&mut config, connection.clone(), is_needed)?;
        let digest = |desired| {
            Ok::<Arc<str>, anyhow::Error>(disk::digest(&serde_json::to_vec(&desired)?).into())
        };
        let mut nodes = HashMap::new();
        for (place, pool) in config.pools.iter().enumerate() {
            let Some(usual) = setups.of_pool(&pool.name)?.map(digest).transpose()? else {
                continue;
            };
            for (index, node) in pool.nodes.iter().enumerate() {
                let digest = setups.of_node(node)?.map_or(Ok(usual.clone()), digest)?;
                nodes.insert(
                    node.clone(),
                    (digest, place, pool.is_pushed && index < pool.statics),
                );
            }
        }
        Ok(Self {
            stamp,
            config,
            cloud,
            naming,
            templates,
            connection,
            setups,
            nodes,
        })
    }

    pub fn has(&self, node: &str) -> bool {
        self.nodes.contains_key(node)
    }

    pub fn is_pushed(&self, node: &str) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|(.., is_pushed)| *is_pushed)
    }

    pub fn digest(&self, node: &str) -> Option<&str> {
        Some(&self.nodes.get(node)?.0)
    }

    pub fn is_left_to_up(&self, beat: &Beat) -> bool {
        self.is_pushed(&beat.node) && beat.condition == Condition::Ready
    }

    /// Whether the agent has applied this set-up, or is trying to.
    pub fn has_reached(&self, beat: &Beat) -> bool {
        beat.attempted.as_deref().or(beat.applied.as_deref()) == self.digest(&beat.node)
    }

    pub fn update(&self, node: &str) -> Result<Update> {
        let (digest, place, _) = self.nodes.get(node).context("the node is in no nodeset")?;
        let pool = &self
            .config
            .pools
            .get(*place)
            .context("the node is in no nodeset")?
            .name;
        let desired = match self.setups.of_node(node)? {
            Some(own) => own,
            None => self
                .setups
                .of_pool(pool)?
                .context("the node's nodeset has no published configuration; run `slurmyard up`")?
                .renamed(&proto::placeholder(pool), node)?,
        };
        // A controller that missed an `up` has an older file, and so can't take a node back to it.
        let generation = self.stamp[0]
            .duration_since(SystemTime::UNIX_EPOCH)?
            .as_secs();
        Ok(Update {
            generation,
            digest: digest.to_string(),
            desired,
        })
    }
}
