//! What the nodes are made from. Pure.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fleet::{Choice, Pool};
use spec::features::openstack::Server;

use super::PlanInputs;
use super::catalog::Catalog;
use crate::openstack::labels;
use crate::openstack::settings::{ANY_ZONE, Recipe};

/// For Ironic to write an image to a machine and restart it.
const BARE_METAL_SECONDS: u64 = 1800;

#[derive(Default)]
pub struct Layout {
    pub pools: Vec<Pool>,
    pub recipes: BTreeMap<String, Recipe>,
    /// By quota, what the static nodes that don't exist yet will take.
    pub needs: Vec<(&'static str, i64)>,
    pub warnings: Vec<String>,
}

/// How much longer than a VM its servers may take to be built.
pub fn deploy_seconds(catalog: &Catalog, server: &Server) -> Option<u64> {
    catalog.has_bare_metal(server).then_some(BARE_METAL_SECONDS)
}

impl Layout {
    pub fn new(inputs: &PlanInputs<'_>) -> Result<Self> {
        let mut layout = Self::default();
        for set in &inputs.cluster.nodesets {
            if let Some((server, pool)) = inputs.cloud.nodesets.get(&set.name).zip(crate::pool(set))
            {
                layout.add(inputs, server, pool)?;
            }
        }
        Ok(layout)
    }

    fn add(&mut self, inputs: &PlanInputs<'_>, server: &Server, pool: Pool) -> Result<()> {
        let (catalog, name) = (&inputs.catalog, &pool.name);
        let anywhere = [ANY_ZONE.to_owned()];
        let zones = if server.zones.is_empty() {
            &anywhere[..]
        } else {
            &server.zones
        };
        let in_zones = |flavor: &String| {
            Vec::from_iter(zones.iter().map(|zone| Choice {
                zone: zone.clone(),
                machine_type: flavor.clone(),
                spot: false,
            }))
        };
        let flavors = server
            .flavors
            .iter()
            .filter_map(|flavor| Some((flavor.clone(), catalog.flavor(flavor)?.id.clone())));
        let queue_seconds = deploy_seconds(catalog, server);
        let recipe = Recipe {
            image: server.image.clone(),
            boot_disk_gib: server.boot_disk_gib,
            choices: server.flavors.iter().flat_map(in_zones).collect(),
            flavors: flavors.collect(),
            build_seconds: pool.boot_seconds + queue_seconds.unwrap_or(0),
        };
        let (shape, existing) = (recipe.shape(), Vec::from_iter(inputs.inventory.nodes(name)));
        if let Err(why) = catalog.image(server) {
            let is_first_up = match inputs.is_burst() {
                true => inputs.inventory.found.is_empty(),
                false => inputs.inventory.host_servers().next().is_none(),
            };
            // They would be deleted for the sake of nodes that can't be made.
            if is_first_up
                || existing
                    .iter()
                    .any(|server| labels::read(server, labels::SHAPE) != shape)
            {
                return Err(why).with_context(|| format!("the nodes of {name} can't be made"));
            }
            self.warnings.push(format!(
                "{name} keeps its nodes, but can get no new ones: {why}"
            ));
        }
        if let Some(flavor) = server
            .flavors
            .first()
            .and_then(|flavor| catalog.flavor(flavor))
        {
            let mut each = vec![
                ("server", 1),
                ("port", 1),
                ("cores", flavor.cpus.into()),
                ("ram", flavor.memory_mib as i64),
            ];
            each.extend(
                server
                    .boot_disk_gib
                    .into_iter()
                    .flat_map(|gib| [("volume", 1), ("gigabytes", gib as i64)]),
            );
            let missing = pool.statics.saturating_sub(existing.len()) as i64;
            self.needs.extend(
                each.into_iter()
                    .map(|(quota, amount)| (quota, amount * missing)),
            );
        }
        self.recipes.insert(name.clone(), recipe.clone());
        self.pools.push(Pool {
            choices: recipe.choices,
            queue_seconds,
            is_remote: inputs.is_burst(),
            template: shape,
            ..pool
        });
        Ok(())
    }
}
