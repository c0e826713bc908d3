//! What the nodes are made from: templates, groups, policies and health checks. Pure.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use fleet::{Choice, Pool};
use serde_json::json;
use spec::Nodeset;
use spec::features::gce::{Engine, Vm};

use super::PlanInputs;
use super::groups::{self, Groups};
use super::inventory::{Inventory, Kind};
use super::network::{self, Wanted};
use super::preflight::Demand;
use super::steps::{Request, Step};
use super::vm::{self, VmSpec};
use crate::gce::api::{self, Instance};
use crate::gce::labels::{self, Labelled};
use crate::gce::settings::{Queue, Recipe, Settings, Shard, Template};

pub struct Layout {
    pub settings: Settings,
    pub pools: Vec<Pool>,
    /// All but the groups, which are in the settings.
    wanted: Vec<Wanted>,
    /// The path of the groups' collection.
    groups: String,
    /// By nodeset, the value of its engine label.
    engines: BTreeMap<String, &'static str>,
    /// Of the static nodes.
    pub demand: Demand,
}

impl Layout {
    pub fn new(inputs: &PlanInputs<'_>, script: &str, endpoint: Option<&String>) -> Result<Self> {
        let gce = inputs.gce;
        let mut layout = Self {
            settings: Settings {
                endpoint: endpoint.cloned(),
                has_credentials: gce.has_credentials,
                project: gce.project.clone(),
                owner: inputs.inventory.owner.clone(),
                zones: inputs.inventory.zones.clone(),
                pools: BTreeMap::new(),
                script: script.into(),
                is_script_newer: false,
            },
            pools: Vec::new(),
            wanted: network::wanted(inputs)?,
            groups: inputs.collection(Kind::Group),
            engines: BTreeMap::new(),
            demand: Demand::default(),
        };
        let ports =
            BTreeSet::from_iter(gce.nodesets.values().filter_map(|vm| vm.health_check_port));
        let ports = Vec::from_iter(ports.iter().map(u16::to_string));
        layout.wanted.extend(network::probes(inputs, &ports));
        layout.wanted.extend(network::portal(inputs));
        for set in &inputs.cluster.nodesets {
            if let Some((vm, pool)) = gce.nodesets.get(&set.name).zip(crate::pool(set)) {
                layout.add(inputs, set, vm, pool, script)?;
            }
        }
        Ok(layout)
    }

    fn add(
        &mut self,
        inputs: &PlanInputs<'_>,
        set: &Nodeset,
        vm: &Vm,
        pool: Pool,
        script: &str,
    ) -> Result<()> {
        let (prefix, os) = (inputs.named(&set.name), set.os.unwrap_or(inputs.os));
        let (choices, engine) = (choices(inputs, &set.name, vm)?, engine(vm));
        let shape = labels::digest(&vm::immutable_properties(inputs, vm, os), 12);
        let own_labels = [(labels::POOL, &*set.name), (labels::ENGINE, engine)];
        let mut want = |kind, rest: &str, body| {
            let wanted = Wanted::new(inputs, kind, &format!("{prefix}-{rest}"), &own_labels, body);
            self.wanted.push(wanted.clone());
            wanted.path
        };
        let policy = vm.compact.then(|| match vm.engine {
            Engine::Mig => want(
                Kind::Policy,
                "workload",
                json!({"workloadPolicy": {"type": "HIGH_THROUGHPUT"}}),
            ),
            _ => want(
                Kind::Policy,
                "compact",
                json!({"groupPlacementPolicy": {"collocation": "COLLOCATED"}}),
            ),
        });
        let health_check = vm.health_check_port.map(|port| {
            let body = json!({
                "type": "TCP",
                "tcpHealthCheck": {"port": port},
                "checkIntervalSec": 30,
                "timeoutSec": 10,
                "healthyThreshold": 1,
                "unhealthyThreshold": 4,
            });
            want(Kind::HealthCheck, &format!("tcp-{port}"), body)
        });

        let mut labels = vm.labels.clone();
        let own = [(labels::KIND, "node"), (labels::SHAPE, &shape)];
        labels.extend(inputs.inventory.owner.labels(&[own_labels, own].concat()));
        let mut templates = Vec::<Template>::new();
        for Choice {
            machine_type, spot, ..
        } in choices.iter().cloned()
        {
            if templates
                .iter()
                .any(|choice| choice.machine_type == machine_type && choice.spot == spot)
            {
                continue;
            }
            let vm_spec = VmSpec {
                vm,
                machine_type: &machine_type,
                spot,
                os,
                labels: &labels,
                script,
                zone: None,
            };
            let mut properties = vm::properties(inputs, &vm_spec);
            if vm.compact && vm.engine == Engine::Bulk {
                properties["resourcePolicies"] = json!([format!("{prefix}-compact")]);
            }
            let path = want(
                Kind::Template,
                &labels::digest(&properties, 10),
                json!({"properties": properties}),
            );
            templates.push(Template {
                machine_type,
                spot,
                path,
            });
        }
        let groups = Groups {
            zones: choices.iter().map(|choice| &*choice.zone).collect(),
            boot_seconds: pool.boot_seconds,
            templates: &templates,
            own_labels: &own_labels,
            inputs,
            set,
            vm,
            policy,
            health_check,
        };
        let recipe = Recipe {
            shards: groups.shards(),
            is_flexible: !vm.has_gpus(),
            boot_seconds: pool.boot_seconds,
            queue: vm.flex_start.map(|flex| Queue {
                run_seconds: flex.run_seconds,
                wait_seconds: flex.wait_seconds,
            }),
            shape: shape.clone(),
            choices: choices.clone(),
            templates,
        };
        self.demand.add(inputs, vm, os, pool.statics as u64);
        self.engines.insert(set.name.clone(), engine);
        self.settings.pools.insert(set.name.clone(), recipe);
        self.pools.push(Pool {
            queue_seconds: vm.flex_start.map(|flex| flex.wait_seconds),
            launches_per_job: vm.flex_start.is_some() || vm.compact,
            repairs_itself: engine == "mig",
            is_remote: inputs.gce.hosts.is_empty(),
            choices,
            template: shape,
            ..pool
        });
        Ok(())
    }

    pub fn refuse_engine_changes(&self, inventory: &Inventory, nodes: &[Instance]) -> Result<()> {
        let filled = (inventory.groups.iter()).filter(|group| group.details.target_size > 0);
        let filled = filled.map(|group| group as &dyn Labelled);
        for found in nodes.iter().map(|vm| vm as &dyn Labelled).chain(filled) {
            let label = |key| found.label(key).unwrap_or_default();
            let (pool, old) = (label(labels::POOL), label(labels::ENGINE));
            if let Some(new) = self.engines.get(pool).filter(|new| **new != old) {
                let said = |engine: &str| {
                    if engine == "queue" {
                        "flex-start".into()
                    } else {
                        format!("`{engine}`")
                    }
                };
                bail!(
                    "the nodeset {pool} has machines, so its engine can't change from {} to {}. {}",
                    said(old),
                    said(new),
                    groups::WAY_OUT
                );
            }
        }
        Ok(())
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        let recipes = self.settings.pools.values();
        recipes.flat_map(|recipe| &recipe.shards)
    }

    pub fn steps(&self, inventory: &Inventory) -> Result<Vec<Step>> {
        let mut steps = network::steps(&self.wanted, inventory)?;
        for shard in self.shards() {
            steps.extend(groups::steps(&self.groups, shard, inventory)?);
        }
        Ok(steps)
    }

    /// The steps that create the groups which stand in for the group at this path.
    pub fn stand_ins(&self, path: &str) -> Vec<Step> {
        self.shards()
            .flat_map(|shard| groups::stand_ins(&self.groups, shard, path))
            .collect()
    }

    /// A group that still has members stays, and so do its template, health check and policy.
    pub fn tidying(&self, inventory: &Inventory, nodes: &[Instance]) -> Vec<Step> {
        let wanted = self.shards().flat_map(|shard| &shard.groups);
        let names = BTreeSet::from_iter(wanted.map(|group| &group.name));
        let old = (inventory.groups.iter()).filter(|group| !names.contains(&group.name));
        let (empty, filled): (Vec<_>, Vec<_>) =
            old.partition(|group| group.details.target_size == 0);
        let mut needed = BTreeSet::from_iter(self.wanted.iter().map(|wanted| &*wanted.path));
        let mut is_probed = false;
        for group in filled.iter().map(|group| &group.details) {
            needed.insert(api::relative(&group.instance_template));
            needed.insert(api::relative(&group.resource_policies.workload_policy));
            needed.extend(group.health_check().map(|(path, _)| path));
            is_probed |= group.health_check().is_some();
        }
        for pool in &self.pools {
            needed.extend(super::earlier::templates(pool, inventory, nodes));
        }
        let found = inventory.found.iter();
        let spare = found
            .map(|(kind, resource)| (*kind, resource.path()))
            .filter(|(kind, path)| {
                let may_go = matches!(kind, Kind::Template | Kind::HealthCheck | Kind::Policy)
                    || *kind == Kind::Firewall && !is_probed;
                may_go && !needed.contains(path)
            });
        let spare = spare.chain(empty.into_iter().map(|group| (Kind::Group, group.path())));
        spare
            .map(|(kind, path)| Step::new(kind, path, Request::Delete))
            .collect()
    }
}

fn engine(vm: &Vm) -> &'static str {
    match vm.flex_start {
        Some(_) => "queue",
        None => vm.engine.name(),
    }
}

/// Spot before on-demand, then by type, then by zone.
fn choices(inputs: &PlanInputs<'_>, name: &str, vm: &Vm) -> Result<Vec<Choice>> {
    let offers = Vec::from_iter(
        vm.machine_types
            .iter()
            .map(|machine_type| (machine_type, inputs.catalog.zones(vm, machine_type))),
    );
    let first = offers.first().and_then(|(_, zones)| zones.first());
    let first = first.with_context(|| format!("no zone offers {name}'s machine type"))?;
    let is_usable = |zone: &&String| {
        let suits_groups =
            vm.engine == Engine::Bulk || offers.iter().all(|(_, zones)| zones.contains(zone));
        suits_groups && (!vm.compact || *zone == first)
    };
    let mut choices = Vec::new();
    for spot in [vm.spot]
        .into_iter()
        .chain(vm.spot_fallback.then_some(false))
    {
        for (machine_type, zones) in &offers {
            choices.extend(zones.iter().filter(is_usable).map(|zone| Choice {
                zone: zone.clone(),
                machine_type: (*machine_type).clone(),
                spot,
            }));
        }
    }
    ensure!(
        !choices.is_empty(),
        "no zone offers all of {name}'s machine types, as a managed instance group needs; list fewer types, or other `zones`"
    );
    Ok(choices)
}
