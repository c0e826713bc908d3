//! A cache of this host's packages, users, groups and units. Each is looked up once, until it is changed.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::nss::{Database, GroupEntry, unknown};
use crate::Passwd;
use crate::command::Run;
use crate::resources::{Installed, installed};

#[derive(Default)]
pub struct System {
    /// The names that the first look-up of users, groups or units asks for together.
    pub expected: Expected,
    packages: Option<Installed>,
    users: Database<Passwd>,
    groups: Database<GroupEntry>,
    units: HashMap<String, Unit>,
}

#[derive(Default)]
pub struct Expected {
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    pub units: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Unit {
    pub state: String,
    pub substate: String,
    pub enabled: bool,
    /// systemd also calls a unit enabled when only an alias of it is left, which starts nothing.
    pub starts_at_boot: bool,
}

impl Unit {
    pub fn is_running(&self) -> bool {
        self.state == "active" || self.state == "reloading"
    }
}

impl System {
    pub fn packages(&mut self) -> Result<&Installed> {
        let found = self.packages.take().map_or_else(installed, Ok)?;
        Ok(self.packages.insert(found))
    }

    /// Looks a user up by name or by number.
    pub fn user(&mut self, key: &str) -> Result<Option<Passwd>> {
        Ok(self.users.get(key, &self.expected.users)?.cloned())
    }

    /// Looks a group up by name or by number.
    pub fn group(&mut self, key: &str) -> Result<Option<&GroupEntry>> {
        self.groups.get(key, &self.expected.groups)
    }

    /// The uid and gid, if both names exist yet.
    pub fn owner(&mut self, user: &str, group: &str) -> Result<Option<(u32, u32)>> {
        if (user, group) == ("root", "root") {
            return Ok(Some((0, 0)));
        }
        let uid = self.user(user)?.map(|user| user.uid);
        Ok(uid.zip(self.group(group)?.map(|group| group.gid)))
    }

    pub fn unit(&mut self, name: &str) -> Result<Unit> {
        if !self.units.contains_key(name) {
            let names = unknown(name, &self.expected.units, &self.units);
            let properties = "--property=ActiveState,SubState,UnitFileState,WantedBy,RequiredBy";
            let shown = Run::new(["systemctl", "show", properties, "--"])
                .args(&names)
                .stdout()?;
            let units = shown.split("\n\n").map(parse_unit);
            self.units.extend(names.into_iter().zip(units));
        }
        let unit = self.units.get(name).cloned();
        unit.with_context(|| format!("systemctl said nothing about {name}"))
    }

    pub fn note_user(&mut self, user: Passwd) {
        self.users.note(user);
    }

    pub fn note_group(&mut self, group: GroupEntry) {
        self.groups.note(group);
    }

    pub fn forget_packages(&mut self) {
        self.packages = None;
    }

    pub fn forget_units(&mut self) {
        self.units.clear();
    }

    pub fn forget(&mut self) {
        *self = Self {
            expected: std::mem::take(&mut self.expected),
            ..Self::default()
        };
    }
}

fn parse_unit(properties: &str) -> Unit {
    let (mut unit, mut file_state, mut is_wanted) = (Unit::default(), "", false);
    for (key, value) in properties.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "ActiveState" => unit.state = value.into(),
            "SubState" => unit.substate = value.into(),
            "UnitFileState" => file_state = value,
            "WantedBy" | "RequiredBy" => is_wanted |= !value.is_empty(),
            _ => {}
        }
    }
    unit.enabled = matches!(file_state, "enabled" | "static" | "alias");
    unit.starts_at_boot = unit.enabled && (is_wanted || file_state != "enabled");
    unit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_are_found_by_name_and_number() {
        let mut system = System::default();
        assert_eq!(system.user("0").unwrap().unwrap().name, "root");
        assert_eq!(system.user("no-such-user").unwrap(), None);
    }
}
