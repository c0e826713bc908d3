//! What the accounting database holds.

use std::collections::{BTreeMap, BTreeSet};

use super::closing::is_closed;
use super::entity::{Entities, Entity, ROOT};
use super::field::{Field, Settings};

/// One cluster's view of the database. Values are an entity's own, never inherited ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Observed {
    pub(super) entities: Entities,
    /// Accounts that have no association in this cluster.
    pub(super) outside_accounts: Entities,
    /// Accounts and users that have an association in another cluster.
    pub(super) in_other_clusters: BTreeSet<Entity>,
    /// Something that we never make and that would be lost with the entity, as a reason to keep it.
    pub(super) anchors: BTreeMap<Entity, String>,
    /// Users' associations for a single partition, as [`Entity::Member`].
    pub(super) partition_members: BTreeSet<Entity>,
    /// Accounts that slurmdbd wrongly takes some association to be beneath. When an account moves,
    /// 23.11 to 25.05 update the stored paths of its children, but of none further down.
    pub(super) stale_ancestors: BTreeSet<Entity>,
    /// Whether limits can keep jobs out of an association. If not, only deleting it does.
    pub(super) can_close: bool,
    /// slurmdbd renumbers half of the associations for each that it adds, unless a slurmctld of 23.11 or later has
    /// registered. Within the one transaction of a `sacctmgr load`, that takes minutes.
    pub(super) has_nested_sets: bool,
}

/// Whether, under this `AccountingStorageEnforce`, limits of 0 keep out all the jobs that a deletion would.
/// If not, a removed association is deleted, and its usage with it.
pub fn can_close(options: &str) -> bool {
    let options = options.to_ascii_lowercase();
    let has = |any: &[&str]| {
        options
            .split(',')
            .any(|option| any.contains(&option.trim()))
    };
    has(&["limits", "safe", "all", "2"]) || !has(&["associations", "qos", "wckeys", "1"])
}

impl Observed {
    /// For a cluster with this `AccountingStorageEnforce`.
    pub fn enforcing(self, options: &str) -> Self {
        Self {
            can_close: can_close(options),
            ..self
        }
    }

    /// A closed association does not count, here or in the next item.
    pub fn has_account(&self, name: &str) -> bool {
        self.is_open(&Entity::Account(name.into()))
    }

    pub fn has_member(&self, user: &str, account: &str) -> bool {
        self.is_open(&Entity::member(user, account))
    }

    fn is_open(&self, entity: &Entity) -> bool {
        (self.entities.get(entity)).is_some_and(|settings| !is_closed(settings))
    }

    pub fn default_account(&self, user: &str) -> Option<&str> {
        let settings = self.entities.get(&Entity::User(user.into()))?;
        settings.get(&Field::DefaultAccount).map(String::as_str)
    }

    pub(super) fn empty() -> Self {
        Self {
            entities: Entities::new(),
            outside_accounts: Entities::new(),
            in_other_clusters: BTreeSet::new(),
            anchors: BTreeMap::new(),
            partition_members: BTreeSet::new(),
            stale_ancestors: BTreeSet::new(),
            can_close: true,
            has_nested_sets: false,
        }
    }
}

/// A fresh database in which the cluster has just registered.
impl Default for Observed {
    fn default() -> Self {
        let settings = |pairs: &[(Field, &str)]| -> Settings {
            pairs
                .iter()
                .map(|&(field, value)| (field, value.to_owned()))
                .collect()
        };
        let normal = settings(&[
            (Field::Description, "Normal QOS default"),
            (Field::Priority, "0"),
        ]);
        let account = settings(&[
            (Field::Description, "default root account"),
            (Field::Organization, ROOT),
            (Field::Fairshare, "1"),
            (Field::Qos, "normal"),
        ]);
        let user = settings(&[
            (Field::DefaultAccount, ROOT),
            (Field::Admin, "Administrator"),
        ]);
        let entities = Entities::from([
            (Entity::Qos("normal".to_owned()), normal),
            (Entity::Account(ROOT.to_owned()), account),
            (Entity::User(ROOT.to_owned()), user),
            (
                Entity::member(ROOT, ROOT),
                settings(&[(Field::Fairshare, "1")]),
            ),
        ]);
        Self {
            entities,
            ..Self::empty()
        }
    }
}
