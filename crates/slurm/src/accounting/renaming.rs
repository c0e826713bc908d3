//! Renaming users, which keeps their associations and so their usage.

use std::collections::BTreeMap;

use super::changes::Change;
use super::closing;
use super::commands::Command;
use super::entity::Entity;
use super::observed::Observed;
use super::owned::Owned;
use super::plan::Plan;

/// The renames that are due, and the database and our record as they will be afterwards.
pub(super) struct Renames {
    /// Maps each old name to the new name.
    due: BTreeMap<String, String>,
    /// Those that Slurm would refuse, since it has both names.
    blockers: Vec<String>,
    pub observed: Observed,
    pub owned: Owned,
}

impl Renames {
    pub fn of(names: &BTreeMap<String, String>, observed: &Observed, owned: &Owned) -> Self {
        let closed = closing::closed(observed);
        let exists = |name: &str| observed.entities.contains_key(&Entity::User(name.into()));
        let (mut due, mut done, mut blockers) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (old, new) in names {
            let (old, new) = (old.to_ascii_lowercase(), new.to_ascii_lowercase());
            // Anybody else of the old name came later, by hand or from the directory.
            let is_ours = owned.0.contains_key(&Entity::User(old.clone()));
            let is_closed = closed.contains(&Entity::User(old.clone()));
            match (exists(&old), exists(&new)) {
                (true, false) if is_ours || is_closed => drop(due.insert(old, new)),
                (true, true) if is_ours => blockers.push(format!(
                    "user {old} can't be renamed to {new}, since Slurm's accounting already has a user {new}: \
                     choose another name, or first rename that user with `sacctmgr modify user {new} set NewName=OTHER`"
                )),
                (false, _) => drop(done.insert(old, new)),
                _ => {}
            }
        }
        let rename = |entity: &Entity| renamed(entity, &due).unwrap_or_else(|| entity.clone());
        let mut observed = observed.clone();
        observed.entities = (observed.entities.into_iter())
            .map(|(entity, settings)| (rename(&entity), settings))
            .collect();
        observed.anchors = (observed.anchors.into_iter())
            .map(|(entity, reason)| (rename(&entity), reason))
            .collect();
        observed.partition_members = observed.partition_members.iter().map(rename).collect();
        observed.in_other_clusters = observed.in_other_clusters.iter().map(rename).collect();

        let mut after = owned.clone();
        for (entity, claim) in &owned.0 {
            if let Some(new) = renamed(entity, &due).or_else(|| renamed(entity, &done)) {
                after.0.remove(entity);
                after.0.entry(new).or_insert_with(|| claim.clone());
            }
        }
        Self {
            due,
            blockers,
            observed,
            owned: after,
        }
    }

    /// Puts the renames first in a plan that was made for the database as they leave it.
    pub fn before(self, mut plan: Plan, owned: &Owned) -> Plan {
        let changes = self.due.iter().map(|(old, new)| Change::rename(old, new));
        plan.changes.splice(0..0, changes);
        plan.commands.splice(0..0, self.commands());
        // The claims under the old names hold until Slurm has taken the new ones.
        let mut old = owned.0.clone();
        old.retain(|entity, _| renamed(entity, &self.due).is_some());
        plan.owned_during.0.extend(old);
        plan.blockers = self.blockers;
        plan
    }

    fn commands(&self) -> impl Iterator<Item = Command> {
        self.due.iter().map(|(old, new)| {
            let (old, new) = (format!("Name={old}"), format!("NewName={new}"));
            Command::new(&["modify", "user", "where", &old, "set", &new])
        })
    }
}

fn renamed(entity: &Entity, names: &BTreeMap<String, String>) -> Option<Entity> {
    match entity {
        Entity::User(name) => Some(Entity::User(names.get(name)?.clone())),
        Entity::Member { user, account } => Some(Entity::member(names.get(user)?, account)),
        Entity::Qos(_) | Entity::Account(_) => None,
    }
}
