//! The packages that a host has.

use std::collections::{BTreeMap, HashSet};

#[derive(Debug, Default)]
pub struct Installed {
    pub(super) all: BTreeMap<String, Package>,
    /// Other names that they answer to.
    pub(super) provided: HashSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Package {
    pub version: String,
    pub source: String,
    pub is_held: bool,
}

impl Installed {
    pub(super) fn has(&self, name: &str) -> bool {
        self.all.contains_key(name) || self.provided.contains(name)
    }

    pub(super) fn is_held(&self, name: &str) -> bool {
        self.all.get(name).is_some_and(|package| package.is_held)
    }
}

/// Whether a version starts with these whole parts. Its epoch may be left out.
pub(super) fn is_of(version: &str, start: &str) -> bool {
    let plain = version.split_once(':').map_or(version, |(_, rest)| rest);
    [version, plain].iter().any(|version| {
        let rest = version.strip_prefix(start);
        rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric()))
    })
}
