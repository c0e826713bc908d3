//! A plan's changes, as people read them.

use super::entity::Entity;
use super::field::{Field, Settings, value};
use super::owned::Claim;
use crate::client::Job;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub action: Action,
    pub subject: Entity,
    /// Such as `fairshare 1 -> 10`. It may be empty.
    pub detail: String,
    /// Whether this undoes an edit or a deletion made by hand.
    pub drift: bool,
    pub removes: Option<Removal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Add,
    Modify,
    Rename,
    Reopen,
    Remove,
}

/// Something that a plan takes away, and that jobs may still need.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Removal {
    entity: Entity,
}

impl Removal {
    /// Whether removing it would cancel or strand `job`.
    pub fn blocked_by(&self, job: &Job) -> bool {
        match &self.entity {
            Entity::Qos(name) => job.qos.split(',').any(|qos| qos == name),
            Entity::Account(name) => job.account == *name,
            Entity::User(name) => job.user.eq_ignore_ascii_case(name),
            Entity::Member { user, account } => {
                job.user.eq_ignore_ascii_case(user) && job.account == *account
            }
        }
    }
}

impl Change {
    pub(super) fn add(entity: &Entity, settings: &Settings, drift: bool) -> Self {
        let worth_telling = settings
            .iter()
            .filter(|(field, new)| *new != field.initial(entity));
        let details: Vec<_> = worth_telling
            .map(|(&field, new)| format!("{} {}", field.label(), readable(field, new)))
            .collect();
        Self {
            action: Action::Add,
            subject: entity.clone(),
            detail: details.join(", "),
            drift,
            removes: None,
        }
    }

    pub(super) fn modify(
        entity: &Entity,
        current: &Settings,
        edits: &Settings,
        claim: Option<&Claim>,
    ) -> Self {
        let mut details = Vec::new();
        let mut drift = false;
        for (&field, new) in edits {
            let old = value(current, field);
            details.push(format!(
                "{} {} -> {}",
                field.label(),
                readable(field, old),
                readable(field, new)
            ));
            let expected = claim.and_then(|claim| claim.expected(field));
            drift |= expected.is_some_and(|expected| !field.same(expected, old));
        }
        Self {
            action: Action::Modify,
            subject: entity.clone(),
            detail: details.join(", "),
            drift,
            removes: None,
        }
    }

    pub(super) fn reopen(entity: &Entity, settings: &Settings) -> Self {
        let mut change = Self::add(entity, settings, false);
        let comma = if change.detail.is_empty() { "" } else { ", " };
        change.action = Action::Reopen;
        change.detail = format!("reopened with its usage{comma}{}", change.detail);
        change
    }

    pub(super) fn rename(old: &str, new: &str) -> Self {
        Self {
            action: Action::Rename,
            subject: Entity::User(new.to_owned()),
            detail: format!("renamed from {old}"),
            drift: false,
            removes: None,
        }
    }

    pub(super) fn remove(entity: &Entity, keeps_usage: bool) -> Self {
        let detail = keeps_usage.then(|| "closed to jobs; its usage is kept".to_owned());
        Self {
            action: Action::Remove,
            subject: entity.clone(),
            detail: detail.unwrap_or_default(),
            drift: false,
            removes: Some(Removal {
                entity: entity.clone(),
            }),
        }
    }
}

fn readable(field: Field, value: &str) -> String {
    match field.shown(value) {
        text if field.is_text() => format!("{text:?}"),
        text if text.is_empty() => "unset".to_owned(),
        text => text,
    }
}
