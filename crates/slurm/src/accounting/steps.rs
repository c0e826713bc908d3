//! Getting from the observed database to the target, in an order that Slurm accepts.

use std::collections::BTreeSet;

use super::entity::{Entities, Entity};
use super::field::{Field, Settings, value};
use super::observed::Observed;
use super::owned::{Origin, Owned};
use super::removals::is_default;

pub(super) struct Step {
    /// Steps of one stage don't depend on each other, so they may be merged and reordered.
    pub stage: usize,
    pub verb: Verb,
    pub entity: Entity,
    pub settings: Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verb {
    Add,
    Modify,
    Delete,
    /// Deletes all of an account's or user's associations in this cluster, and nothing else.
    Leave,
}

pub(super) fn order(observed: &Observed, target: &Entities, owned: &Owned) -> Vec<Step> {
    let mut route = Route {
        observed,
        target,
        now: observed.entities.clone(),
        stale_ancestors: observed.stale_ancestors.clone(),
        steps: Vec::new(),
        stage: 0,
    };
    route.add();
    route.modify(|field| field != Field::Parent && !is_qos_access(field));
    route.remove_users();
    route.move_accounts();
    route.remove_accounts(owned);
    route.switch_qos();
    route.stage(
        Verb::Delete,
        route.leaving(|entity| matches!(entity, Entity::Qos(_))),
    );
    route.steps
}

/// The fields of `new` that `current` lacks or has otherwise.
pub(super) fn edits(current: &Settings, new: &Settings) -> Settings {
    let differs = |field: Field, new: &str| !field.same(value(current, field), new);
    new.iter()
        .filter(|(field, new)| differs(**field, new))
        .map(|(field, new)| (*field, new.clone()))
        .collect()
}

pub(super) fn is_qos_access(field: Field) -> bool {
    matches!(field, Field::Qos | Field::DefaultQos)
}

/// Accounts and members by their depth in the tree of `all`, from the top.
pub(super) fn levels<'a>(
    all: &Entities,
    entities: impl Iterator<Item = &'a Entity>,
) -> Vec<Vec<Entity>> {
    let associations = entities.filter(|entity| entity.is_association());
    let mut by_depth: Vec<_> = associations
        .map(|entity| (entity.lineage(all).count(), entity))
        .collect();
    by_depth.sort();
    by_depth
        .chunk_by(|one, other| one.0 == other.0)
        .map(|level| level.iter().map(|(_, entity)| (*entity).clone()).collect())
        .collect()
}

pub(super) struct Route<'a> {
    observed: &'a Observed,
    pub target: &'a Entities,
    /// The database after the steps so far.
    pub now: Entities,
    /// [`Observed::stale_ancestors`] after the steps so far.
    stale_ancestors: BTreeSet<Entity>,
    steps: Vec<Step>,
    stage: usize,
}

impl Route<'_> {
    pub fn stage(&mut self, verb: Verb, work: impl IntoIterator<Item = (Entity, Settings)>) {
        self.stage += 1;
        for (entity, settings) in work {
            match verb {
                Verb::Modify if settings.is_empty() => continue,
                Verb::Add | Verb::Modify => self
                    .now
                    .entry(entity.clone())
                    .or_default()
                    .extend(settings.clone()),
                Verb::Delete | Verb::Leave => drop(self.now.remove(&entity)),
            }
            self.steps.push(Step {
                stage: self.stage,
                verb,
                entity,
                settings,
            });
        }
    }

    /// What is still to be set on an entity, among the fields that `pick` accepts.
    pub fn remaining(&self, entity: &Entity, pick: impl Fn(Field) -> bool) -> Settings {
        let none = Settings::new();
        let mut edits = edits(
            self.now.get(entity).unwrap_or(&none),
            self.target.get(entity).unwrap_or(&none),
        );
        edits.retain(|field, _| pick(*field));
        edits
    }

    fn add(&mut self) {
        let (target, observed) = (self.target, self.observed);
        // While others' QOS are changing, a newcomer's may not fit its parent's yet.
        let moves_qos = |field| field == Field::Parent || is_qos_access(field);
        let defer_qos = self
            .now
            .keys()
            .any(|entity| !self.remaining(entity, moves_qos).is_empty());
        let addition = |entity: &Entity| {
            let mut settings = target.get(entity).cloned().unwrap_or_default();
            // sacctmgr ignores the texts of an account that it already knows.
            let known = observed.outside_accounts.contains_key(entity);
            settings.retain(|field, _| {
                !(defer_qos && is_qos_access(*field) || known && field.is_text())
            });
            (entity.clone(), settings)
        };
        let new = |pick: fn(&Entity) -> bool| {
            target
                .keys()
                .filter(move |entity| pick(entity) && !observed.entities.contains_key(entity))
        };

        self.stage(
            Verb::Add,
            new(|entity| matches!(entity, Entity::Qos(_))).map(addition),
        );
        for accounts in levels(target, new(|entity| matches!(entity, Entity::Account(_)))) {
            self.stage(Verb::Add, accounts.iter().map(addition));
        }
        for (account, texts) in &observed.outside_accounts {
            if let Some(settings) = self.now.get_mut(account) {
                settings.extend(texts.clone());
            }
        }
        let users = new(|entity| matches!(entity, Entity::User(_) | Entity::Member { .. }));
        self.stage(Verb::Add, users.map(addition));
    }

    fn modify(&mut self, pick: impl Fn(Field) -> bool) {
        self.modify_some(self.target.keys().cloned().collect(), pick);
    }

    pub fn modify_some(&mut self, entities: Vec<Entity>, pick: impl Fn(Field) -> bool) {
        let work: Vec<_> = entities
            .into_iter()
            .map(|entity| {
                let edits = self.remaining(&entity, &pick);
                (entity, edits)
            })
            .collect();
        self.stage(Verb::Modify, work);
    }

    fn leaving(&self, pick: impl Fn(&Entity) -> bool) -> Vec<(Entity, Settings)> {
        let gone = self
            .now
            .keys()
            .filter(|entity| !self.target.contains_key(entity) && pick(entity));
        gone.map(|entity| (entity.clone(), Settings::new()))
            .collect()
    }

    fn remove_users(&mut self) {
        let target = self.target;
        let is_member = |entity: &Entity| matches!(entity, Entity::Member { .. });
        let user_of = |member: &Entity| Entity::User(member.name().to_owned());
        let user_stays =
            |member: &Entity| is_member(member) && target.contains_key(&user_of(member));
        let (defaults, others): (Vec<_>, Vec<_>) = self
            .leaving(user_stays)
            .into_iter()
            .partition(|(member, _)| is_default(member, target));
        self.stage(Verb::Delete, others);
        // A default account goes only as the last one, from a user who stays for another cluster.
        self.stage(
            Verb::Leave,
            defaults
                .into_iter()
                .map(|(member, none)| (user_of(&member), none)),
        );
        self.stage(
            Verb::Delete,
            self.leaving(|entity| matches!(entity, Entity::User(_))),
        );
        self.now
            .retain(|entity, _| !is_member(entity) || target.contains_key(entity));
    }

    /// Top down, so that no account moves beneath its own descendant, and one at a time, since
    /// slurmdbd works out a batch from the tree as it was before.
    fn move_accounts(&mut self) {
        let is_parent = |field| field == Field::Parent;
        let moving = self
            .target
            .keys()
            .filter(|entity| !self.remaining(entity, is_parent).is_empty());
        for account in levels(self.target, moving).into_iter().flatten() {
            let is_deep_beneath = |entity: &Entity| {
                entity
                    .lineage(&self.now)
                    .skip(2)
                    .any(|above| above == account)
            };
            if self
                .now
                .keys()
                .chain(&self.observed.partition_members)
                .any(is_deep_beneath)
            {
                self.stale_ancestors
                    .extend(account.lineage(&self.now).skip(1));
            }
            self.modify_some(vec![account], is_parent);
        }
    }

    fn remove_accounts(&mut self, owned: &Owned) {
        let leaving = self.leaving(|entity| matches!(entity, Entity::Account(_)));
        for accounts in levels(&self.now, leaving.iter().map(|(account, _)| account))
            .into_iter()
            .rev()
        {
            let work = accounts
                .into_iter()
                .map(|account| (account, Settings::new()));
            let (deleted, emptied): (Vec<_>, Vec<_>) = work.partition(|(account, _)| {
                owned
                    .0
                    .get(account)
                    .is_some_and(|claim| claim.origin == Origin::Created)
                    && self.can_go_alone(account)
            });
            self.stage(Verb::Delete, deleted);
            self.stage(Verb::Leave, emptied);
        }
    }

    /// Whether deleting an account's record takes no other association with it.
    ///
    /// From 23.11, slurmdbd deletes every association whose stored path is `LIKE` the name. There
    /// `_` matches any character, and a path can be stale.
    fn can_go_alone(&self, account: &Entity) -> bool {
        let pattern = account.name().as_bytes();
        let is_like = |other: &Entity| {
            let name = other.name().as_bytes();
            matches!(other, Entity::Account(_))
                && other != account
                && name.len() == pattern.len()
                && pattern
                    .iter()
                    .zip(name)
                    .all(|(own, other)| own == other || *own == b'_')
        };
        !self.observed.in_other_clusters.contains(account)
            && !self.stale_ancestors.contains(account)
            && !self
                .now
                .keys()
                .chain(&self.observed.in_other_clusters)
                .any(is_like)
    }
}
