//! A role as the file names it: one of slurmyard's, or one of the site's own.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use toml::de::DeValue;

use super::SlurmName;
use crate::Role;
use crate::read::{List, Scalar};
use crate::report::{Mistake, listed};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum AnyRole {
    BuiltIn(Role),
    /// `resolve::roles` checks that the file declares it.
    Site(String),
}

impl AnyRole {
    pub fn name(&self) -> &str {
        match self {
            Self::BuiltIn(role) => role.name(),
            Self::Site(name) => name,
        }
    }
}

impl Role {
    pub const ALL: [Self; 9] = [
        Self::Control,
        Self::Accounting,
        Self::Storage,
        Self::Login,
        Self::Compute,
        Self::Monitor,
        Self::Grafana,
        Self::Logs,
        Self::Portal,
    ];

    /// The built-in role of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        (Self::ALL.into_iter()).find(|role| role.name().eq_ignore_ascii_case(name))
    }
}

impl Scalar for AnyRole {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let name = SlurmName::parse(value)?;
        Ok(Role::named(&name).map_or_else(|| Self::Site(name.to_string()), Self::BuiltIn))
    }
}

impl JsonSchema for AnyRole {
    fn schema_name() -> Cow<'static, str> {
        "Role".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let built_in = Role::ALL.map(Role::name);
        json_schema!({
            "description": format!(
                "One of {}, or a role of your own that `[roles.NAME]` declares.",
                listed(built_in)
            ),
            "type": "string",
            "examples": built_in,
        })
    }
}

impl List<AnyRole> {
    pub fn built_in(&self) -> impl Iterator<Item = Role> {
        self.iter().filter_map(|role| match role {
            AnyRole::BuiltIn(role) => Some(*role),
            AnyRole::Site(_) => None,
        })
    }

    pub fn of_site(&self) -> impl Iterator<Item = &str> {
        self.iter().filter_map(|role| match role {
            AnyRole::BuiltIn(_) => None,
            AnyRole::Site(name) => Some(name.as_str()),
        })
    }

    pub fn has(&self, role: Role) -> bool {
        self.contains(&AnyRole::BuiltIn(role))
    }
}
