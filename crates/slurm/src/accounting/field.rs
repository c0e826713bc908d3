//! The settings that we manage, and how sacctmgr spells them and their values.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::entity::{Entity, ROOT};

/// Values as sacctmgr takes them. An empty one is unset.
pub(super) type Settings = BTreeMap<Field, String>;

/// Each resource in a TRES list is a field of its own, so that others in the list are left alone.
/// These names are stored, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Field {
    Parent,
    Description,
    Organization,
    DefaultAccount,
    Admin,
    Priority,
    Fairshare,
    Qos,
    DefaultQos,
    MaxTime,
    /// Set only to close an association.
    TotalTime,
    RunningJobs,
    SubmittedJobs,
    Cpus,
    Memory,
    Nodes,
    Gpus,
    UserRunningJobs,
    UserSubmittedJobs,
    UserCpus,
    UserMemory,
    UserNodes,
    UserGpus,
}

/// A trackable resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tres {
    Cpu,
    Memory,
    Node,
    Gpu,
}

impl Tres {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Node, Self::Gpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "mem",
            Self::Node => "node",
            Self::Gpu => "gres/gpu",
        }
    }
}

impl Field {
    pub fn total(tres: Tres) -> Self {
        [Self::Cpus, Self::Memory, Self::Nodes, Self::Gpus][tres as usize]
    }

    pub fn per_user(tres: Tres) -> Self {
        [
            Self::UserCpus,
            Self::UserMemory,
            Self::UserNodes,
            Self::UserGpus,
        ][tres as usize]
    }

    pub fn tres(self) -> Option<Tres> {
        Tres::ALL
            .into_iter()
            .find(|&tres| self == Self::total(tres) || self == Self::per_user(tres))
    }

    /// sacctmgr's name for it.
    pub fn option(self) -> &'static str {
        self.names().0
    }

    /// What a plan calls it.
    pub fn label(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Parent => ("Parent", "parent"),
            Self::Description => ("Description", "description"),
            Self::Organization => ("Organization", "organization"),
            Self::DefaultAccount => ("DefaultAccount", "default account"),
            Self::Admin => ("AdminLevel", "admin level"),
            Self::Priority => ("Priority", "priority"),
            Self::Fairshare => ("Fairshare", "fairshare"),
            Self::Qos => ("QOS", "qos"),
            Self::DefaultQos => ("DefaultQOS", "default qos"),
            Self::MaxTime => ("MaxWall", "max time"),
            Self::TotalTime => ("GrpWall", "total time"),
            Self::RunningJobs => ("GrpJobs", "running jobs"),
            Self::SubmittedJobs => ("GrpSubmitJobs", "submitted jobs"),
            Self::Cpus => ("GrpTRES", "cpus"),
            Self::Memory => ("GrpTRES", "memory"),
            Self::Nodes => ("GrpTRES", "nodes"),
            Self::Gpus => ("GrpTRES", "gpus"),
            Self::UserRunningJobs => ("MaxJobsPerUser", "running jobs per user"),
            Self::UserSubmittedJobs => ("MaxSubmitJobsPerUser", "submitted jobs per user"),
            Self::UserCpus => ("MaxTRESPerUser", "cpus per user"),
            Self::UserMemory => ("MaxTRESPerUser", "memory per user"),
            Self::UserNodes => ("MaxTRESPerUser", "nodes per user"),
            Self::UserGpus => ("MaxTRESPerUser", "gpus per user"),
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Description | Self::Organization)
    }

    /// Whether it bears on what jobs may do, and is not just a name or a place.
    pub fn is_limit(self) -> bool {
        !self.is_text() && !matches!(self, Self::Parent | Self::DefaultAccount | Self::Admin)
    }

    /// The value that stands for "not set".
    pub fn initial(self, entity: &Entity) -> &str {
        match self {
            Self::Parent => ROOT,
            Self::Description | Self::Organization => entity.name(),
            Self::Admin => "None",
            Self::Priority => "0",
            Self::Fairshare => "1",
            _ => "",
        }
    }

    /// How sacctmgr prints `value` once it is set. Values are compared in this form, and one
    /// that is already in it stays as it is.
    pub fn shown(self, value: &str) -> String {
        match (self.tres(), value.parse()) {
            (Some(Tres::Memory), Ok(mib)) => shown_memory(mib),
            _ if self.is_text() => value.to_ascii_lowercase(),
            _ => value.to_owned(),
        }
    }

    pub fn same(self, one: &str, other: &str) -> bool {
        self.shown(one) == self.shown(other)
    }
}

/// sacctmgr moves to a larger unit while the whole part divides into halves of it. That can
/// round, as from 1024.5G to `1.00T`, so its output can't be turned back into a number.
fn shown_memory(mib: u64) -> String {
    let mut amount = mib as f64;
    let mut unit = "M";
    for larger in ["G", "T", "P"] {
        if amount < 1024.0 || amount.trunc() % 512.0 != 0.0 {
            break;
        }
        (amount, unit) = (amount / 1024.0, larger);
    }
    match mib {
        0 => "0".to_owned(),
        _ if amount.fract() == 0.0 => format!("{amount}{unit}"),
        _ => format!("{amount:.2}{unit}"),
    }
}

/// A list of QOS in one order, so that equal lists are equal text.
pub(super) fn qos_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: BTreeSet<_> = names.into_iter().filter(|name| !name.is_empty()).collect();
    Vec::from_iter(names).join(",")
}

/// The value of a field, which is empty if it is unset.
pub(super) fn value(settings: &Settings, field: Field) -> &str {
    settings.get(&field).map_or("", String::as_str)
}
