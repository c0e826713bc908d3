//! A nodeset's managed instance groups. Pure.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spec::Nodeset;
use spec::features::gce::{Engine, Vm};

use super::PlanInputs;
use super::inventory::{Inventory, Kind, named};
use super::network::{self, Wanted};
use super::steps::{Request, Step};
use crate::gce::api::{self, InstanceGroup};
use crate::gce::labels;
use crate::gce::settings::{Group, Shard, Template};

const MAX_MEMBERS: usize = 1000;
const SELECTIONS: &str = "/instanceFlexibilityPolicy/instanceSelections";
const PRESERVED: &str = "/statefulPolicy/preservedState/disks";

pub const WAY_OUT: &str = "Give the nodeset a new name, and its old machines go as their jobs end; or set that \
    back with `static = 0` and `burst = 0`, run `slurmyard up`, and change it once they are gone";

pub struct Groups<'g> {
    pub inputs: &'g PlanInputs<'g>,
    pub set: &'g Nodeset,
    pub vm: &'g Vm,
    pub zones: BTreeSet<&'g str>,
    pub templates: &'g [Template],
    pub own_labels: &'g [(&'g str, &'g str)],
    pub policy: Option<String>,
    pub health_check: Option<String>,
    pub boot_seconds: u64,
}

impl Groups<'_> {
    pub fn shards(&self) -> Vec<Shard> {
        let shard = |(place, nodes): (usize, &[String])| {
            let mut groups = Vec::new();
            for ranked in self.templates.chunk_by(|one, next| one.spot == next.spot) {
                let fallback = if groups.is_empty() { "" } else { "-od" };
                let name = self
                    .inputs
                    .named(&format!("{}-mig-{place}{fallback}", self.set.name));
                groups.extend(self.group(name.clone(), ranked));
                let alone = ranked.chunks(1).filter(|_| ranked.len() > 1);
                groups.extend(alone.zip(ranked).filter_map(|(alone, template)| {
                    self.group(
                        format!("{name}-{}", labels::digest(&template.machine_type, 4)),
                        alone,
                    )
                }));
            }
            let nodes = slurm::hostlist::fold(nodes);
            Shard { nodes, groups }
        };
        let shards = self.set.nodes.chunks(MAX_MEMBERS).enumerate();
        shards
            .filter(|_| self.vm.engine == Engine::Mig)
            .map(shard)
            .collect()
    }

    fn group(&self, name: String, ranked: &[Template]) -> Option<Group> {
        let (best, is_queue) = (ranked.first()?, self.vm.flex_start.is_some());
        let zones = self.zones.iter();
        let zones = zones.map(
            |zone| json!({"zone": format!("projects/{}/zones/{zone}", self.inputs.gce.project)}),
        );
        let mut body = json!({
            "baseInstanceName": self.inputs.named(&self.set.name),
            "targetSize": 0,
            "instanceTemplate": best.path,
            "distributionPolicy": {
                "zones": Vec::from_iter(zones),
                "targetShape": if is_queue || self.vm.compact { "ANY_SINGLE_ZONE" } else { "ANY" },
            },
            "updatePolicy": {
                "type": "OPPORTUNISTIC",
                "instanceRedistributionType": "NONE",
                "replacementMethod": "RECREATE",
                "maxSurge": {"fixed": 0},
                "maxUnavailable": {"fixed": self.zones.len()},
            },
            "instanceLifecyclePolicy": match is_queue {
                true => json!({"defaultActionOnFailure": "DO_NOTHING"}),
                // With the group's latest template, a repair would skip a rollout's canary. A member whose own
                // can no longer join is replaced by the daemon.
                false => json!({"defaultActionOnFailure": "REPAIR", "forceUpdateOnRepair": "NO"}),
            },
            "listManagedInstancesResults": "PAGINATED",
        });
        if let Some(policy) = &self.policy {
            body["resourcePolicies"] = json!({"workloadPolicy": policy});
        }
        if let Some(check) = &self.health_check {
            let delay = (2 * self.boot_seconds).min(3600);
            body["autoHealingPolicies"] = json!([{"healthCheck": check, "initialDelaySec": delay}]);
        }
        for disk in self.vm.disks.iter().filter(|disk| disk.is_preserved) {
            body["statefulPolicy"]["preservedState"]["disks"][&disk.name] =
                json!({"autoDelete": "ON_PERMANENT_INSTANCE_DELETION"});
        }
        for (template, rank) in ranked.iter().zip(1u32..).filter(|_| ranked.len() > 1) {
            body["instanceFlexibilityPolicy"]["instanceSelections"][format!("rank-{rank}")] =
                json!({"machineTypes": [template.machine_type], "rank": rank});
        }
        let fixed = (
            &self.zones,
            is_queue,
            &self.policy,
            network::subnetwork(self.inputs),
        );
        let shape = labels::digest(&fixed, 12);
        let own_labels = [self.own_labels, &[(labels::SHAPE, &shape)]].concat();
        Some(Group {
            body: Wanted::new(self.inputs, Kind::Group, &name, &own_labels, body).body,
            machine_types: ranked
                .iter()
                .map(|template| template.machine_type.clone())
                .collect(),
            spot: best.spot,
            name,
        })
    }
}

fn insert(collection: &str, group: &Group) -> Step {
    let path = format!("{collection}/{}", group.name);
    Step::new(Kind::Group, &path, Request::Insert(group.body.clone()))
}

/// Each main group, with those that stand in for it.
fn families(shard: &Shard) -> impl Iterator<Item = (&Group, &[Group])> {
    let families = shard.groups.chunk_by(|one, next| one.spot == next.spot);
    families.filter_map(<[Group]>::split_first)
}

pub fn stand_ins(collection: &str, shard: &Shard, path: &str) -> Vec<Step> {
    let own = families(shard).filter(|(main, _)| insert(collection, main).work.path == path);
    own.flat_map(|(_, stand_ins)| stand_ins)
        .map(|group| insert(collection, group))
        .collect()
}

pub fn steps(collection: &str, shard: &Shard, inventory: &Inventory) -> Result<Vec<Step>> {
    let (mut steps, find) = (Vec::new(), |group: &Group| {
        named(&inventory.groups, &group.name)
    });
    for (main, stand_ins) in families(shard) {
        let was_refused =
            !stand_ins.is_empty() && stand_ins.iter().all(|stand_in| find(stand_in).is_some());
        steps.extend((find(main).is_none() && !was_refused).then(|| insert(collection, main)));
    }
    for (group, found) in shard
        .groups
        .iter()
        .filter_map(|group| Some((group, find(group)?)))
    {
        let on = |request| Step::new(Kind::Group, found.path(), request);
        let shape = |description| labels::in_description(description, labels::SHAPE);
        if shape(&found.description) != shape(group.field("description")) {
            ensure!(
                found.details.target_size == 0,
                "{} has members, so its zones, its network and `compact` can't change. {WAY_OUT}",
                group.name
            );
            steps.extend([on(Request::Delete), insert(collection, group)]);
            continue;
        }
        let template = group.field("instanceTemplate");
        if api::relative(&found.details.instance_template) != template {
            let step = on(Request::Call(
                "setInstanceTemplate",
                json!({"instanceTemplate": template}),
            ));
            steps.push(step.detail(format!(
                "new members come from {}",
                api::last_part(template)
            )));
        }
        let patch = patch(&found.details, &group.body)?;
        steps.extend(patch.map(|body| {
            on(Request::Patch(body))
                .detail("its machine types, repairs, health check or preserved disks")
        }));
    }
    Ok(steps)
}

/// A merge patch for the settings that can change while a group has members, if any of them has changed.
fn patch(found: &InstanceGroup, body: &Value) -> Result<Option<Value>> {
    let (mut patch, wanted) = (json!({}), api::parse::<InstanceGroup>(body.clone())?);
    if found.health_check() != wanted.health_check() {
        let policies = body.get("autoHealingPolicies").cloned();
        patch["autoHealingPolicies"] = policies.unwrap_or(json!([]));
    }
    if found.instance_lifecycle_policy.force_update_on_repair == "YES" {
        patch["instanceLifecyclePolicy"] = json!({"forceUpdateOnRepair": "NO"});
    }
    let selections = &found.instance_flexibility_policy.instance_selections;
    if *selections != wanted.instance_flexibility_policy.instance_selections {
        patch["instanceFlexibilityPolicy"]["instanceSelections"] =
            replacing(selections, body.pointer(SELECTIONS));
    }
    let disks = &found.stateful_policy.preserved_state.disks;
    if *disks != wanted.stateful_policy.preserved_state.disks {
        patch["statefulPolicy"]["preservedState"]["disks"] =
            replacing(disks, body.pointer(PRESERVED));
    }
    Ok((patch != json!({})).then_some(patch))
}

/// A merge patch that replaces a map's entries. An old key stays unless the patch sets the key to null.
fn replacing<T>(old: &BTreeMap<String, T>, new: Option<&Value>) -> Value {
    let gone = old.keys().map(|key| (key.clone(), Value::Null));
    let new = new.and_then(Value::as_object).cloned().unwrap_or_default();
    gone.chain(new).collect()
}
