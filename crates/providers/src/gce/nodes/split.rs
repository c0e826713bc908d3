//! Splits an intent into parts. Pure, so that a new process splits it alike.

use std::collections::BTreeMap;

use fleet::{Choice, Intent, Launch, Machine, Work};

use super::bulk::Bulk;
use super::delete::DeleteVms;
use super::group::Join;
use super::members::DeleteMembers;
use super::queue::Queued;
use super::{Nodes, Part, outcome, vm_name};
use crate::gce::api::{ApiError, Reason};
use crate::gce::settings::{Group, Recipe};

const MAX_IN_BULK: usize = 5000;

/// Some of a launch's nodes.
pub struct Batch {
    /// No other batch has it.
    pub key: String,
    pub names: Vec<String>,
    pub choices: Vec<Choice>,
    pub all_or_none: bool,
    pub job: Option<String>,
}

pub fn parts(nodes: &Nodes, intent: &Intent) -> Vec<Box<dyn Part>> {
    match &intent.work {
        Work::Delete(machines) => deletes(&intent.key, machines),
        // No VM says that it can be.
        Work::Rebuild(_) => vec![Box::new(fleet::Outcome::default())],
        Work::Create(launch) => match nodes.project.settings.pools.get(&launch.pool) {
            Some(recipe) if recipe.shards.is_empty() => bulks(nodes, &intent.key, launch, recipe),
            Some(recipe) => joins(nodes, intent, launch, recipe),
            None => vec![impossible(launch)],
        },
    }
}

fn impossible(launch: &Launch) -> Box<dyn Part> {
    let why = format!(
        "the nodeset {} no longer has this machine type or node",
        launch.pool
    );
    Box::new(outcome(
        Vec::new(),
        Some(&ApiError::new(Reason::Other, why)),
        &[],
    ))
}

fn batch(key: String, nodes: impl Iterator<Item = impl AsRef<str>>, launch: &Launch) -> Batch {
    Batch {
        key,
        names: nodes.map(|node| vm_name(node.as_ref()).into()).collect(),
        choices: launch.choices.clone(),
        all_or_none: launch.all_or_none,
        job: launch.job.clone(),
    }
}

fn bulks(nodes: &Nodes, key: &str, launch: &Launch, recipe: &Recipe) -> Vec<Box<dyn Part>> {
    let mut templates = recipe.templates.iter();
    let template = launch.choices.first().and_then(|best| {
        templates.find(|template| {
            template.machine_type == best.machine_type && template.spot == best.spot
        })
    });
    let Some(template) = template else {
        return vec![impossible(launch)];
    };
    let part = |(place, names): (usize, &[String])| -> Box<dyn Part> {
        let batch = batch(format!("{key}/{place}"), names.iter(), launch);
        Box::new(Bulk::new(
            &nodes.project,
            batch,
            template,
            recipe.is_flexible,
        ))
    };
    launch
        .nodes
        .chunks(MAX_IN_BULK)
        .enumerate()
        .map(part)
        .collect()
}

fn joins(nodes: &Nodes, intent: &Intent, launch: &Launch, recipe: &Recipe) -> Vec<Box<dyn Part>> {
    let mut by_shard = BTreeMap::<_, Vec<_>>::new();
    for node in &launch.nodes {
        let shard = nodes
            .shards
            .get(&launch.pool)
            .and_then(|shards| shards.get(vm_name(node)));
        by_shard.entry(shard).or_default().push(node);
    }
    let part = |(place, names): (Option<&usize>, Vec<&String>)| -> Option<Box<dyn Part>> {
        let (place, best) = (place?, launch.choices.first()?);
        let fits = |group: &&Group| {
            group.spot == best.spot && group.machine_types.contains(&best.machine_type)
        };
        let mut groups = recipe
            .shards
            .get(*place)?
            .groups
            .iter()
            .filter(fits)
            .cloned();
        let (group, stand_in) = (groups.next()?, groups.next());
        let batch = batch(format!("{}/{place}", intent.key), names.iter(), launch);
        Some(match recipe.queue {
            Some(queue) => Box::new(Queued::new(&nodes.project, batch, &group, queue)),
            None => Box::new(Join::new(&nodes.project, batch, group, stand_in, recipe)),
        })
    };
    let parts = by_shard.into_iter().map(part);
    parts
        .map(|part| part.unwrap_or_else(|| impossible(launch)))
        .collect()
}

fn deletes(key: &str, machines: &[Machine]) -> Vec<Box<dyn Part>> {
    let mut by_group = BTreeMap::<&str, Vec<&Machine>>::new();
    for machine in machines {
        by_group.entry(&machine.handle).or_default().push(machine);
    }
    let part = |(group, machines): (&str, Vec<&Machine>)| -> Box<dyn Part> {
        let ids = machines
            .iter()
            .map(|machine| (vm_name(&machine.node).into(), Some(machine.id.clone())));
        match group {
            "" => Box::new(DeleteVms::new(key, &machines)),
            _ => Box::new(DeleteMembers::new(key, group, ids.collect())),
        }
    };
    by_group.into_iter().map(part).collect()
}
