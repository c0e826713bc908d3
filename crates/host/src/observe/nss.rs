//! Users and groups through `getent`, so that a statically linked binary sees a directory's too.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, bail};

use crate::command::Run;
use crate::{Passwd, disk};

/// Each look-up by name reads /etc/passwd again, so more than this many are answered from one listing.
const MOST_SINGLE_LOOKUPS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub struct GroupEntry {
    pub name: String,
    pub gid: u32,
    pub members: HashSet<String>,
}

pub trait Entry: Clone {
    const DATABASE: &str;

    fn parse(line: &str) -> Option<Self>;

    /// The name and the number.
    fn keys(&self) -> [String; 2];
}

/// By name and by number, the entries that were looked up.
pub struct Database<T>(HashMap<String, Option<T>>);

impl<T> Default for Database<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Entry> Database<T> {
    /// A first look-up also fetches all that are `expected`.
    pub fn get(&mut self, key: &str, expected: &BTreeSet<String>) -> Result<Option<&T>> {
        if !self.0.contains_key(key) {
            self.fetch(unknown(key, expected, &self.0))?;
        }
        Ok(self.0.get(key).and_then(Option::as_ref))
    }

    pub fn note(&mut self, entry: T) {
        self.0
            .extend(entry.keys().map(|key| (key, Some(entry.clone()))));
    }

    fn fetch(&mut self, mut keys: Vec<String>) -> Result<()> {
        let mut has_all = false;
        if keys.len() > MOST_SINGLE_LOOKUPS {
            let conf = disk::read("/etc/nsswitch.conf".as_ref())?.unwrap_or_default();
            has_all = can_list_all(&String::from_utf8_lossy(&conf), T::DATABASE);
            let options = if has_all {
                &[][..]
            } else {
                &["--service=files"]
            };
            // The host's own lines may be of any kind.
            for entry in getent(T::DATABASE, options)?.lines().filter_map(T::parse) {
                for key in entry.keys() {
                    self.0.entry(key).or_insert_with(|| Some(entry.clone()));
                }
            }
            keys.retain(|key| !self.0.contains_key(key));
        }
        let mut found = String::new();
        if !has_all && !keys.is_empty() {
            let arguments =
                Vec::from_iter(["--"].into_iter().chain(keys.iter().map(String::as_str)));
            found = getent(T::DATABASE, &arguments)?;
        }
        self.0.extend(keys.into_iter().map(|key| (key, None)));
        for line in found.lines() {
            self.note(
                T::parse(line).with_context(|| format!("can't parse getent's line {line:?}"))?,
            );
        }
        Ok(())
    }
}

/// `key`, and those that are expected and not yet known.
pub fn unknown<T>(
    key: &str,
    expected: &BTreeSet<String>,
    known: &HashMap<String, T>,
) -> Vec<String> {
    let others = expected
        .iter()
        .filter(|name| *name != key && !known.contains_key(*name));
    others.cloned().chain([key.to_owned()]).collect()
}

/// Whether nsswitch.conf names no directory, which would answer only for a name that it is asked.
fn can_list_all(conf: &str, database: &str) -> bool {
    let lines = conf
        .lines()
        .filter_map(|line| line.split('#').next()?.split_once(':'));
    let mut sources = lines
        .filter(|(name, _)| name.trim() == database)
        .flat_map(|(_, rest)| rest.split_whitespace());
    sources.all(|source| ["files", "systemd"].contains(&source) || source.starts_with('['))
}

fn getent(database: &str, arguments: &[&str]) -> Result<String> {
    const SOME_NOT_FOUND: i32 = 2;
    let output = Run::new(["getent", database]).args(arguments).output()?;
    if output.code != 0 && output.code != SOME_NOT_FOUND {
        bail!(
            "`getent {database}` exited with {}{}",
            output.code,
            output.last_words()
        );
    }
    Ok(output.stdout)
}

impl Entry for Passwd {
    const DATABASE: &str = "passwd";

    fn parse(line: &str) -> Option<Self> {
        Self::parse(line)
    }

    fn keys(&self) -> [String; 2] {
        [self.name.clone(), self.uid.to_string()]
    }
}

impl Entry for GroupEntry {
    const DATABASE: &str = "group";

    fn parse(line: &str) -> Option<Self> {
        let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            name: name.into(),
            gid: gid.parse().ok()?,
            members: members.split_terminator(',').map(str::to_owned).collect(),
        })
    }

    fn keys(&self) -> [String; 2] {
        [self.name.clone(), self.gid.to_string()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_names_get_the_answers_that_each_would_get_alone() {
        let expected = BTreeSet::from_iter((0..200).map(|number| number.to_string()));
        let mut together = Database::<Passwd>::default();
        for key in ["root", "0", "1", "199", "no-such-user"] {
            let alone = Database::<Passwd>::default()
                .get(key, &BTreeSet::new())
                .unwrap()
                .cloned();
            assert_eq!(
                together.get(key, &expected).unwrap(),
                alone.as_ref(),
                "{key}"
            );
        }
    }

    #[test]
    fn a_directory_is_asked_by_name() {
        let conf = "passwd: files sss\ngroup: files [SUCCESS=merge] systemd # ldap\n";
        assert_eq!(
            ["passwd", "group"].map(|database| can_list_all(conf, database)),
            [false, true]
        );
    }
}
