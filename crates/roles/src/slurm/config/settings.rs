//! Our defaults for one of Slurm's files or lines, with the site's settings laid over them.

use slurm::Version;
use slurm::conf::quote;
use slurm::keys::{self, ConfFile, Lookup};
use spec::Setting;

use crate::HEADER;

/// Lists whose entries the cluster depends on, so that the site's add to ours.
const ADDITIVE: [&str; 9] = [
    "AccountingStorageTRES",
    "AuthAltParameters",
    "AuthAltTypes",
    "GresTypes",
    "PrivateData",
    "PrologFlags",
    "ReconfigFlags",
    "SlurmctldParameters",
    "SlurmdParameters",
];

/// Groups of keys that conflict. If the site sets any key of a group, all of that group's defaults are dropped.
const MUTUALLY_EXCLUSIVE: [&[&str]; 4] = [
    &["PropagateResourceLimits", "PropagateResourceLimitsExcept"],
    &["DefMemPerCPU", "DefMemPerNode"],
    &["MaxMemPerCPU", "MaxMemPerNode"],
    &[
        "Boards",
        "Sockets",
        "SocketsPerBoard",
        "CoresPerSocket",
        "ThreadsPerCore",
    ],
];

pub struct Settings {
    file: ConfFile,
    version: Version,
    entries: Vec<(String, String)>,
}

impl Settings {
    pub fn new(file: ConfFile, version: Version) -> Self {
        Self {
            file,
            version,
            entries: Vec::new(),
        }
    }

    /// Sets a default, unless it is empty or this release has no such key.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        let value = value.to_string();
        let lookup = keys::lookup(self.file, key, self.version);
        if !value.is_empty() && !matches!(lookup, Lookup::TooNew { .. } | Lookup::Removed { .. }) {
            self.put(key, value);
        }
    }

    /// Adds one more line of a key that may have several.
    pub fn repeat(&mut self, key: &str, value: String) {
        self.entries.push((key.into(), value));
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    pub fn set_all<const N: usize>(&mut self, defaults: [(&str, &str); N]) {
        defaults
            .into_iter()
            .for_each(|(key, value)| self.set(key, value));
    }

    pub fn with_overrides(mut self, theirs: &[Setting]) -> Self {
        let is_theirs = |key: &str| theirs.iter().any(|setting| setting.key == key);
        for exclusive in MUTUALLY_EXCLUSIVE
            .iter()
            .filter(|exclusive| exclusive.iter().any(|key| is_theirs(key)))
        {
            self.entries
                .retain(|(key, _)| !exclusive.contains(&key.as_str()));
        }
        for Setting { key, value } in theirs {
            if let Some(ours) = self.get(key).filter(|_| key.starts_with("SuspendExc")) {
                // A hostlist has commas of its own, and a repeat does no harm.
                self.put(key, format!("{ours},{value}"));
                continue;
            }
            match self.get(key).filter(|_| ADDITIVE.contains(&key.as_str())) {
                Some(ours) => {
                    let is_new = |entry: &&str| {
                        !value
                            .split(',')
                            .any(|their| their.eq_ignore_ascii_case(entry))
                    };
                    let merged: Vec<&str> = ours
                        .split(',')
                        .filter(is_new)
                        .chain([value.as_str()])
                        .collect();
                    self.put(key, merged.join(","));
                }
                None if keys::is_repeatable_in(self.file, key, self.version) => {
                    self.entries.push((key.clone(), value.clone()));
                }
                None => self.put(key, value.clone()),
            }
        }
        self
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let entry = self.entries.iter().find(|(name, _)| name == key);
        entry.map(|(_, value)| value.as_str())
    }

    pub fn words(&self) -> impl Iterator<Item = (&str, String)> {
        self.entries
            .iter()
            .map(|(key, value)| (key.as_str(), format!("{key}={}", quote(value))))
    }

    pub fn line(&self) -> String {
        self.words()
            .map(|(_, word)| word)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn file(&self) -> String {
        self.words()
            .fold(HEADER.to_owned(), |text, (_, word)| text + &word + "\n")
    }

    fn put(&mut self, key: &str, value: String) {
        match self.entries.iter_mut().find(|(name, _)| name == key) {
            Some(entry) => entry.1 = value,
            None => self.entries.push((key.into(), value)),
        }
    }
}
