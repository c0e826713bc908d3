//! Closing associations to jobs instead of deleting them.
//!
//! slurmctld forgets an association's usage when it is deleted, and usage can't be set. So one that
//! is no longer wanted stays, with no share and with limits that no job fits. Those values are also
//! what marks it as closed, so any planner can reopen it, whatever became of its record.

use std::collections::BTreeSet;

use super::entity::Entity;
use super::field::{Field, Settings, value};
use super::observed::Observed;

/// Several limits, since a QOS that sets one overrides the association's.
const CLOSED: [(Field, &str); 4] = [
    (Field::Fairshare, "0"),
    (Field::SubmittedJobs, "0"),
    (Field::RunningJobs, "0"),
    (Field::TotalTime, "00:00:00"),
];

pub(super) fn is_closed(settings: &Settings) -> bool {
    (CLOSED.iter()).all(|(field, closed)| value(settings, *field) == *closed)
}

/// The closed associations, and the users who have no other in this cluster.
pub(super) fn closed(observed: &Observed) -> BTreeSet<Entity> {
    let (closed, open): (Vec<_>, Vec<_>) = (observed.entities.iter())
        .filter(|(entity, _)| entity.is_association())
        .partition(|(_, settings)| is_closed(settings));
    let user_of = |entity: &Entity| match entity {
        Entity::Member { user, .. } => Some(Entity::User(user.clone())),
        _ => None,
    };
    let open = open.into_iter().map(|(entity, _)| entity);
    let active: BTreeSet<Entity> = (open.chain(&observed.partition_members))
        .filter_map(user_of)
        .collect();
    let closed = closed.into_iter().map(|(entity, _)| entity);
    let users = closed.clone().filter_map(user_of);
    (closed.cloned())
        .chain(users.filter(|user| !active.contains(user)))
        .collect()
}

/// Its other limits go too, so that it holds on to no QOS. A user loses any rights over Slurm.
pub(super) fn close(entity: &Entity, settings: &mut Settings) {
    if entity.is_association() {
        for (field, value) in settings.iter_mut().filter(|(field, _)| field.is_limit()) {
            *value = field.initial(entity).to_owned();
        }
        settings.extend(CLOSED.map(|(field, value)| (field, value.to_owned())));
    } else if let Some(level) = settings.get_mut(&Field::Admin) {
        *level = Field::Admin.initial(entity).to_owned();
    }
}

pub(super) fn reopen(entity: &Entity, settings: &mut Settings) {
    if entity.is_association() {
        settings.extend(CLOSED.map(|(field, _)| (field, field.initial(entity).to_owned())));
    }
}
