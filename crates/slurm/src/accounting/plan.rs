//! Deciding what the accounting database should become.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::changes::Change;
use super::commands::Command;
use super::entity::{Entities, Entity, flatten};
use super::field::{Field, Settings, value};
use super::observed::Observed;
use super::owned::{Claim, Origin, Owned};
use super::removals::Removals;
use super::renaming::Renames;
use super::steps::{Step, Verb};
use super::wanted::Wanted;
use super::{closing, commands, removals, steps};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// They must run in this order.
    pub commands: Vec<Command>,
    /// To store before the first command, so that the next plan can finish from any point.
    pub owned_during: Owned,
    /// To store after the last command, or at once if there are none.
    pub owned_after: Owned,
    /// What is no longer wanted but stays, and why.
    pub notes: Vec<String>,
    /// Why the plan must not run.
    pub blockers: Vec<String>,
}

impl Plan {
    /// A `load` adds thousands of users, and slurmdbd searches all associations for each of them.
    pub fn command_timeout(&self) -> Duration {
        let has_load = self
            .commands
            .iter()
            .any(|command| !command.stdin.is_empty());
        Duration::from_secs(if has_load { 30 * 60 } else { 60 })
    }
}

/// The least that makes the database as `wanted`, sparing whatever was made by hand.
///
/// - A field that is wanted wins over an edit by hand.
/// - A field that is no longer wanted is cleared only if it still has the value that we set.
/// - An entity that is no longer wanted is removed only if we created it, and nothing made by
///   hand would be lost with it.
/// - An association is removed by closing it, and one that is wanted again is reopened.
pub fn plan(cluster: &str, wanted: &Wanted, observed: &Observed, owned: &Owned) -> Plan {
    if wanted.renames.is_empty() {
        return plan_entities(cluster, wanted, observed, owned);
    }
    let renames = Renames::of(&wanted.renames, observed, owned);
    let plan = plan_entities(cluster, wanted, &renames.observed, &renames.owned);
    renames.before(plan, owned)
}

/// Gives these users of ours their new names, and changes nothing else.
pub fn plan_renames(names: &BTreeMap<String, String>, observed: &Observed, owned: &Owned) -> Plan {
    let renames = Renames::of(names, observed, owned);
    let plan = Plan {
        owned_during: renames.owned.clone(),
        owned_after: renames.owned.clone(),
        ..Plan::default()
    };
    renames.before(plan, owned)
}

fn plan_entities(cluster: &str, wanted: &Wanted, observed: &Observed, owned: &Owned) -> Plan {
    let wanted = flatten(wanted);
    let mut owned = owned.settled(observed);
    let mut target = observed.entities.clone();
    let mut owned_after = Owned::default();
    let closed = closing::closed(observed);

    for (entity, claim) in &owned.0 {
        // Unwanted entities of ours either go or stay whole, since others may rely on their limits.
        if (wanted.contains_key(entity)
            || claim.origin == Origin::Adopted
            || matches!(entity, Entity::User(_)))
            && let Some(settings) = target.get_mut(entity)
        {
            clear_our_values(entity, claim, settings);
        }
    }
    for entity in closed.iter().filter(|entity| wanted.contains_key(entity)) {
        // Only what we created is ever closed.
        owned.0.entry(entity.clone()).or_default().origin = Origin::Created;
        if let Some(settings) = target.get_mut(entity) {
            closing::reopen(entity, settings);
        }
    }
    for (entity, settings) in &wanted {
        let outside = observed.outside_accounts.get(entity);
        let current = observed.entities.get(entity).or(outside);
        let claim = claim_wanted(entity, settings, observed, owned.0.get(entity));
        owned_after.0.insert(entity.clone(), claim);
        let start = || current.cloned().unwrap_or_default();
        target
            .entry(entity.clone())
            .or_insert_with(start)
            .extend(settings.clone());
    }
    let Removals { going, kept } =
        removals::remove_unwanted(&mut target, &wanted, observed, &owned, &closed);
    for (entity, claim) in owned
        .0
        .iter()
        .filter(|(entity, _)| kept.contains_key(entity))
    {
        let mut claim = claim.clone();
        if let Entity::User(_) = entity {
            (claim.set, claim.found) = Default::default();
        }
        owned_after.0.insert(entity.clone(), claim);
    }

    let steps = steps::order(observed, &target, &owned);
    Plan {
        changes: changes(observed, (&wanted, &target), &owned, &closed, &going),
        commands: commands::batch(cluster, &steps, !observed.has_nested_sets),
        owned_during: owned_during(owned, &owned_after, &steps),
        owned_after,
        notes: notes(&kept),
        blockers: Vec::new(),
    }
}

/// Adds those of these QOS that are missing, with no settings, and changes nothing else.
pub fn plan_bare_qos(cluster: &str, names: &[&str], observed: &Observed, owned: &Owned) -> Plan {
    let is_missing = |name: &String| !observed.entities.contains_key(&Entity::Qos(name.clone()));
    let missing = names.iter().map(|name| name.to_string()).filter(is_missing);
    let wanted = Wanted {
        qos: missing.map(|name| (name, Default::default())).collect(),
        ..Wanted::default()
    };
    let mut plan = plan(cluster, &wanted, observed, &Owned::default());
    for new in [&mut plan.owned_during, &mut plan.owned_after] {
        new.0 = owned
            .0
            .clone()
            .into_iter()
            .chain(std::mem::take(&mut new.0))
            .collect();
    }
    plan
}

fn clear_our_values(entity: &Entity, claim: &Claim, settings: &mut Settings) {
    for (&field, ours) in &claim.set {
        // A user always has a default account.
        if field != Field::DefaultAccount && field.same(ours, value(settings, field)) {
            settings.insert(field, field.initial(entity).to_owned());
        }
    }
}

/// Our claim on a wanted entity once the plan has run.
fn claim_wanted(
    entity: &Entity,
    wanted: &Settings,
    observed: &Observed,
    before: Option<&Claim>,
) -> Claim {
    let current = observed.entities.get(entity);
    let outside = observed.outside_accounts.get(entity);
    let origin = match (current, outside, before.map(|claim| claim.origin)) {
        (Some(_), _, origin) => origin.unwrap_or(Origin::Adopted),
        (None, None, _) | (None, _, Some(Origin::Created)) => Origin::Created,
        (None, Some(_), _) => Origin::Joined,
    };
    let mut claim = Claim {
        origin,
        ..Claim::default()
    };
    for (&field, new) in wanted {
        let already = current
            .or(outside)
            .is_some_and(|current| field.same(value(current, field), new));
        let ours = before
            .and_then(|claim| claim.set.get(&field))
            .is_some_and(|ours| field.same(ours, new));
        let values = if already && !ours {
            &mut claim.found
        } else {
            &mut claim.set
        };
        values.insert(field, new.clone());
    }
    claim
}

/// Everything that was ours, and everything that any of the steps could make ours.
fn owned_during(mut owned: Owned, after: &Owned, steps: &[Step]) -> Owned {
    if steps.is_empty() {
        return after.clone();
    }
    for step in steps {
        // An entity with no claim is at most having its default account moved.
        let Some(origin) = after
            .0
            .get(&step.entity)
            .or(owned.0.get(&step.entity))
            .map(|claim| claim.origin)
        else {
            continue;
        };
        if let Verb::Add = step.verb {
            owned.0.insert(
                step.entity.clone(),
                Claim {
                    origin,
                    adding: true,
                    ..Claim::default()
                },
            );
        }
        let claim = owned.0.entry(step.entity.clone()).or_default();
        for (&field, new) in &step.settings {
            claim.writing.entry(field).or_default().push(new.clone());
        }
    }
    owned
}

fn changes(
    observed: &Observed,
    (wanted, target): (&Entities, &Entities),
    owned: &Owned,
    closed: &BTreeSet<Entity>,
    going: &BTreeSet<Entity>,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for (entity, settings) in target.iter().filter(|(entity, _)| !going.contains(entity)) {
        let claim = owned.0.get(entity);
        let Some(current) = observed.entities.get(entity) else {
            changes.push(Change::add(entity, settings, claim.is_some()));
            continue;
        };
        if let Some(settings) = wanted.get(entity).filter(|_| closed.contains(entity)) {
            changes.push(Change::reopen(entity, settings));
            continue;
        }
        let edits = steps::edits(current, settings);
        if !edits.is_empty() {
            changes.push(Change::modify(entity, current, &edits, claim));
        }
    }
    // A plan that was cut short may have closed it already.
    let is_done = |entity: &Entity| {
        let both = observed.entities.get(entity).zip(target.get(entity));
        closed.contains(entity) && both.is_some_and(|(now, new)| steps::edits(now, new).is_empty())
    };
    let removed = going.iter().rev().filter(|entity| !is_done(entity));
    changes.extend(removed.map(|entity| Change::remove(entity, target.contains_key(entity))));
    changes
}

fn notes(kept: &BTreeMap<Entity, String>) -> Vec<String> {
    kept.iter()
        .map(|(entity, reason)| {
            format!("{entity} is no longer in the cluster file, but stays because {reason}")
        })
        .collect()
}
