//! The things in the accounting database, and [`Wanted`] as a flat list of them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::field::{Field, Settings, Tres, qos_list, value};
use super::wanted::{AdminLevel, Association, Limits, Qos, Wanted};
use crate::TimeLimit;

/// The account at the top of every cluster's tree.
pub(super) const ROOT: &str = "root";

/// Stored as it prints, such as `user u1 in lab`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Entity {
    Qos(String),
    /// An account together with its association in this cluster.
    Account(String),
    User(String),
    /// A user's association with an account in this cluster, for all partitions.
    Member {
        user: String,
        account: String,
    },
}

pub(super) type Entities = BTreeMap<Entity, Settings>;

impl Entity {
    pub fn member(user: &str, account: &str) -> Self {
        Self::Member {
            user: user.to_owned(),
            account: account.to_owned(),
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Qos(name)
        | Self::Account(name)
        | Self::User(name)
        | Self::Member { user: name, .. }) = self;
        name
    }

    pub(super) fn is_association(&self) -> bool {
        matches!(self, Self::Account(_) | Self::Member { .. })
    }

    /// The account from which an association inherits.
    pub(super) fn parent(&self, all: &Entities) -> Option<Self> {
        match self {
            Self::Member { account, .. } => Some(account),
            Self::Account(name) if name != ROOT => all.get(self)?.get(&Field::Parent),
            _ => None,
        }
        .map(|account| Self::Account(account.clone()))
    }

    /// Itself, then each account above it. Bounded, in case parents form a loop.
    pub(super) fn lineage(&self, all: &Entities) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.clone()), |entity| entity.parent(all)).take(all.len() + 1)
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qos(name) => write!(f, "qos {name}"),
            Self::Account(name) => write!(f, "account {name}"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Member { user, account } => write!(f, "user {user} in {account}"),
        }
    }
}

impl From<Entity> for String {
    fn from(entity: Entity) -> Self {
        entity.to_string()
    }
}

impl TryFrom<String> for Entity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match *text.split(' ').collect::<Vec<_>>() {
            ["qos", name] => Ok(Self::Qos(name.to_owned())),
            ["account", name] => Ok(Self::Account(name.to_owned())),
            ["user", name] => Ok(Self::User(name.to_owned())),
            ["user", user, "in", account] => Ok(Self::member(user, account)),
            _ => Err(format!("{text:?} is not a QOS, account or user")),
        }
    }
}

/// Each QOS that an association's own settings mention.
pub(super) fn named_qos(settings: &Settings) -> impl Iterator<Item = Entity> {
    let names = value(settings, Field::Qos)
        .split(',')
        .chain([value(settings, Field::DefaultQos)]);
    names
        .filter(|name| !name.is_empty())
        .map(|name| Entity::Qos(name.trim_start_matches(['+', '-']).to_owned()))
}

/// Each wanted entity, with the fields that are managed.
pub(super) fn flatten(wanted: &Wanted) -> Entities {
    let mut all = Entities::new();
    for (name, qos) in &wanted.qos {
        all.insert(Entity::Qos(name.clone()), qos_settings(name, qos));
    }
    for (name, account) in &wanted.accounts {
        let mut settings = association_settings(&account.association);
        let parent = account.parent.as_deref().unwrap_or(ROOT);
        settings.extend(
            [
                set(Field::Parent, Some(parent).filter(|_| name != ROOT)),
                text(Field::Description, &account.description, name),
                text(Field::Organization, &account.organization, name),
            ]
            .into_iter()
            .flatten(),
        );
        all.insert(Entity::Account(name.clone()), settings);
    }
    for (name, user) in &wanted.users {
        // Slurm can't keep a user without an account, and keeps names in lower case.
        let Some(default) = user.accounts.first() else {
            continue;
        };
        let name = name.to_ascii_lowercase();
        for account in &user.accounts {
            all.insert(
                Entity::member(&name, account),
                association_settings(&user.association),
            );
        }
        let admin = user.admin.map(|level| match level {
            AdminLevel::None => "None",
            AdminLevel::Operator => "Operator",
            AdminLevel::Administrator => "Administrator",
        });
        let settings = [
            set(Field::DefaultAccount, Some(default)),
            set(Field::Admin, admin),
        ];
        all.insert(Entity::User(name), settings.into_iter().flatten().collect());
    }
    all
}

fn qos_settings(name: &str, qos: &Qos) -> Settings {
    let own = [
        text(Field::Description, &qos.description, name),
        set(Field::Priority, qos.priority),
        max_time(qos.max_time),
        set(Field::UserRunningJobs, qos.per_user.running_jobs),
        set(Field::UserSubmittedJobs, qos.per_user.submitted_jobs),
    ];
    let per_user = resources(&qos.per_user, Field::per_user);
    own.into_iter()
        .flatten()
        .chain(per_user)
        .chain(totals(&qos.total))
        .collect()
}

fn association_settings(association: &Association) -> Settings {
    let qos = association
        .qos
        .as_ref()
        .map(|names| qos_list(names.iter().map(String::as_str)));
    let own = [
        set(Field::Fairshare, association.fairshare),
        set(Field::Qos, qos),
        set(Field::DefaultQos, association.default_qos.as_ref()),
        max_time(association.max_time),
    ];
    own.into_iter()
        .flatten()
        .chain(totals(&association.limits))
        .collect()
}

fn totals(limits: &Limits) -> impl Iterator<Item = (Field, String)> {
    let jobs = [
        set(Field::RunningJobs, limits.running_jobs),
        set(Field::SubmittedJobs, limits.submitted_jobs),
    ];
    jobs.into_iter()
        .flatten()
        .chain(resources(limits, Field::total))
}

fn resources(limits: &Limits, field: fn(Tres) -> Field) -> impl Iterator<Item = (Field, String)> {
    [
        set(field(Tres::Cpu), limits.cpus),
        set(field(Tres::Memory), limits.memory_mib),
        set(field(Tres::Node), limits.nodes),
        set(field(Tres::Gpu), limits.gpus),
    ]
    .into_iter()
    .flatten()
}

fn max_time(limit: Option<TimeLimit>) -> Option<(Field, String)> {
    match limit? {
        // Slurm can't tell an unlimited time from none at all.
        TimeLimit::Unlimited => set(Field::MaxTime, Some("")),
        limit => set(Field::MaxTime, Some(limit)),
    }
}

/// Slurm 22.05 refuses an empty text, so that stands for its default: the entity's name.
fn text(field: Field, text: &Option<String>, name: &str) -> Option<(Field, String)> {
    set(
        field,
        text.as_deref()
            .map(|text| if text.is_empty() { name } else { text }),
    )
}

fn set(field: Field, value: Option<impl ToString>) -> Option<(Field, String)> {
    Some((field, value?.to_string()))
}
