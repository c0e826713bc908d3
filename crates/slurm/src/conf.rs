//! Writing and reading values in Slurm's configuration files.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::hostlist;

/// More than any Slurm cluster has, and few enough to hold in memory.
const MAX_NODES: usize = 1 << 22;

/// Values by key, in lower case.
pub type Keys = BTreeMap<String, String>;

/// A slurm.conf as slurmyard writes it: with no `DEFAULT` lines and no includes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Conf {
    pub general: Keys,
    pub partitions: BTreeMap<String, Keys>,
    pub nodes: BTreeMap<String, Arc<Keys>>,
}

impl Conf {
    pub fn parse(file: &str) -> Result<Self, hostlist::Error> {
        let mut conf = Self::default();
        for line in file.lines().filter(|line| !line.starts_with('#')) {
            let mut keys = keys(line);
            if let Some(name) = keys.remove("partitionname") {
                conf.partitions.insert(name, keys);
            } else if let Some(names) = keys.remove("nodename") {
                let (names, keys) = (hostlist::expand(&names, MAX_NODES)?, Arc::new(keys));
                conf.nodes
                    .extend(names.into_iter().map(|name| (name, keys.clone())));
            } else {
                conf.general.extend(keys);
            }
        }
        Ok(conf)
    }

    pub fn licenses(&self) -> BTreeSet<&str> {
        let all = self.general.get("licenses").into_iter();
        let all = all.flat_map(|list| list.split([',', ';']));
        all.filter_map(|item| item.split([':', '=']).next())
            .collect()
    }

    pub fn features(&self) -> BTreeSet<&str> {
        self.listed_on_nodes(&["features", "feature"]).collect()
    }

    /// Each kind, such as `gpu`, and each with its type, such as `gpu:a100`.
    pub fn gres(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for item in self.listed_on_nodes(&["gres"]) {
            names.extend(item.split(':').next());
            names.extend(item.match_indices(':').map(|(end, _)| &item[..end]));
        }
        names
    }

    fn listed_on_nodes<'a>(&'a self, keys: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let lists =
            (self.nodes.values()).flat_map(|node| keys.iter().filter_map(|key| node.get(*key)));
        lists.flat_map(|list| list.split(','))
    }
}

/// The `Key=value` words of one line, in a file or from `scontrol --oneliner`.
pub(crate) fn keys(line: &str) -> Keys {
    let mut is_quoted = false;
    let words = line.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    let pairs = words.filter_map(|word| word.split_once('='));
    pairs
        .map(|(key, value)| (key.to_ascii_lowercase(), value.trim_matches('"').into()))
        .collect()
}

/// A value as it must stand after `Key=`, for Slurm to read back exactly `value`.
///
/// Slurm has no way to write a line break, or a double quote in a value that needs quoting.
/// The caller refuses those.
pub fn quote(value: &str) -> Cow<'_, str> {
    // Comments are cut off before quotes are looked at, so `#` needs its backslash even in them.
    let escaped = if value.contains(['#', '\\']) {
        Cow::Owned(value.replace('\\', r"\\").replace('#', r"\#"))
    } else {
        Cow::Borrowed(value)
    };
    if value.is_empty() || value.contains(char::is_whitespace) {
        Cow::Owned(format!("\"{escaped}\""))
    } else {
        escaped
    }
}

/// The last value that a configuration file gives a key of its own line, in any letter case.
pub fn value<'a>(file: &'a str, key: &str) -> Option<&'a str> {
    file.lines().rev().find_map(|line| {
        let (name, rest) = line.split_once('=')?;
        let rest = rest.trim_start();
        let value = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => rest.split(['#', ' ', '\t']).next(),
        };
        value.filter(|_| name.trim().eq_ignore_ascii_case(key))
    })
}

#[cfg(test)]
mod tests {
    use super::quote;

    #[test]
    fn only_values_that_would_split_or_vanish_are_quoted() {
        assert_eq!(quote("a=1,b"), "a=1,b");
        assert_eq!(quote("--pty /bin/sh"), r#""--pty /bin/sh""#);
        assert_eq!(quote(""), r#""""#);
    }

    #[test]
    fn comment_marks_and_backslashes_are_escaped() {
        assert_eq!(quote("rack #4"), r#""rack \#4""#);
        assert_eq!(quote(r"a\"), r"a\\");
    }
}
