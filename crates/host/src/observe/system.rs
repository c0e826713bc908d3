//! A cache of this host's packages, users, groups and units. Each is looked up once, until it is changed.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, bail};

use crate::Passwd;
use crate::command::Run;
use crate::resources::{Installed, installed};

#[derive(Default)]
pub struct System {
    /// The names that the first look-up of users, groups or units asks for together.
    pub expected: Expected,
    packages: Option<Installed>,
    users: HashMap<String, Option<Passwd>>,
    groups: HashMap<String, Option<GroupEntry>>,
    units: HashMap<String, Unit>,
}

#[derive(Default)]
pub struct Expected {
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    pub units: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GroupEntry {
    pub name: String,
    pub gid: u32,
    pub members: HashSet<String>,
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
        if !self.users.contains_key(key) {
            let keys = unknown(key, &self.expected.users, &self.users);
            let lines = getent("passwd", &keys)?;
            self.users.extend(keys.into_iter().map(|key| (key, None)));
            for line in lines.lines() {
                let user = Passwd::parse(line)
                    .with_context(|| format!("can't parse getent's line {line:?}"))?;
                self.note_user(user);
            }
        }
        Ok(self.users.get(key).cloned().flatten())
    }

    /// Looks a group up by name or by number.
    pub fn group(&mut self, key: &str) -> Result<Option<&GroupEntry>> {
        if !self.groups.contains_key(key) {
            let keys = unknown(key, &self.expected.groups, &self.groups);
            let lines = getent("group", &keys)?;
            self.groups.extend(keys.into_iter().map(|key| (key, None)));
            for line in lines.lines() {
                let group = parse_group(line)
                    .with_context(|| format!("can't parse getent's line {line:?}"))?;
                self.note_group(group);
            }
        }
        Ok(self.groups.get(key).and_then(Option::as_ref))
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
        self.users.insert(user.uid.to_string(), Some(user.clone()));
        self.users.insert(user.name.clone(), Some(user));
    }

    pub fn note_group(&mut self, group: GroupEntry) {
        self.groups
            .insert(group.gid.to_string(), Some(group.clone()));
        self.groups.insert(group.name.clone(), Some(group));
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

fn unknown<T>(key: &str, expected: &BTreeSet<String>, known: &HashMap<String, T>) -> Vec<String> {
    let others = expected
        .iter()
        .filter(|name| *name != key && !known.contains_key(*name));
    others.cloned().chain([key.to_owned()]).collect()
}

/// Through `getent`, so that a statically linked binary sees directory users too.
fn getent(database: &str, keys: &[String]) -> Result<String> {
    const SOME_NOT_FOUND: i32 = 2;
    let output = Run::new(["getent", database, "--"]).args(keys).output()?;
    if output.code != 0 && output.code != SOME_NOT_FOUND {
        bail!(
            "`getent {database}` exited with {}{}",
            output.code,
            output.last_words()
        );
    }
    Ok(output.stdout)
}

fn parse_group(line: &str) -> Option<GroupEntry> {
    let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(GroupEntry {
        name: name.into(),
        gid: gid.parse().ok()?,
        members: members.split_terminator(',').map(str::to_owned).collect(),
    })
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
