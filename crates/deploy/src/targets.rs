//! Picks machines by hostlist, nodeset, role or `all`, for `--limit`, `exec --on` and `maintenance add --nodes`.

use std::collections::HashSet;

use anyhow::Result;
use host::BadRequest;
use spec::{Cluster, Role};

use crate::state::Applied;

/// No machine or nodeset may have this name.
const ALL: &str = "all";

/// A machine that can be picked.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub is_node: bool,
    /// `up` itself reaches the machine. Any other has its machine from the daemon.
    pub is_pushed: bool,
    /// The machine's nodeset and roles.
    groups: Vec<&'a str>,
}

impl<'a> Candidate<'a> {
    pub fn new(
        name: &'a str,
        nodeset: Option<&'a str>,
        roles: &[Role],
        site_roles: &'a [String],
        is_pushed: bool,
    ) -> Self {
        let mut groups = vec![ALL];
        groups.extend(roles.iter().map(|role| role.name()));
        groups.extend(site_roles.iter().map(String::as_str));
        groups.extend(
            nodeset
                .into_iter()
                .flat_map(|set| [set, Role::Compute.name()]),
        );
        Self {
            name,
            is_node: nodeset.is_some(),
            is_pushed,
            groups,
        }
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.contains(&group)
    }
}

pub fn in_file(cluster: &Cluster) -> Vec<Candidate<'_>> {
    Vec::from_iter(cluster.machines().map(|machine| {
        let nodeset = machine.nodeset.map(|set| set.name.as_str());
        Candidate::new(
            machine.name,
            nodeset,
            &machine.roles(),
            machine.site_roles(),
            machine.is_pushed(),
        )
    }))
}

pub fn in_state(applied: &Applied) -> Vec<Candidate<'_>> {
    Vec::from_iter(applied.machines.iter().map(|machine| {
        let nodeset = machine.nodeset.as_deref();
        Candidate::new(
            &machine.name,
            nodeset,
            &machine.roles,
            &machine.site_roles,
            machine.is_pushed,
        )
    }))
}

/// The words that an option was given, with hostlists expanded.
pub struct Selection {
    option: &'static str,
    words: HashSet<String>,
}

impl Selection {
    pub fn parse(option: &'static str, lists: &[impl AsRef<str>]) -> Result<Self> {
        let mut words = HashSet::new();
        for list in lists {
            let names = slurm::hostlist::expand(list.as_ref(), spec::MAX_NODES);
            words.extend(names.map_err(|error| BadRequest(format!("{option}: {error}")))?);
        }
        Ok(Self { option, words })
    }

    pub fn is_all(&self) -> bool {
        self.words.contains(ALL)
    }

    /// Whether the machine was picked by its own name.
    pub fn names(&self, machine: &str) -> bool {
        self.words.contains(machine)
    }

    /// Keeps the candidates' order. A word that picks no machine is an error, since it may be a typo.
    pub fn pick<'a>(&self, mut candidates: Vec<Candidate<'a>>) -> Result<Vec<Candidate<'a>>> {
        let mut unmatched = HashSet::<&str>::from_iter(self.words.iter().map(String::as_str));
        candidates.retain(|machine| {
            let words = machine.groups.iter().chain([&machine.name]);
            let matched = words.filter(|word| self.words.contains(**word));
            matched.map(|word| unmatched.remove(*word)).count() > 0
        });
        match (unmatched.into_iter().min()).or(candidates.is_empty().then_some("")) {
            Some(word) => Err(BadRequest(format!(
                "{}: {word:?} is not a machine, nodeset or role of this cluster",
                self.option
            ))
            .into()),
            None => Ok(candidates),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(list: &str) -> Result<String, String> {
        let candidates = vec![
            Candidate::new("head", None, &[Role::Control], &[], true),
            Candidate::new("door", None, &[Role::Login], &[], true),
            Candidate::new("n1", Some("cpu"), &[], &[], true),
            Candidate::new("n2", Some("cpu"), &[], &[], true),
            Candidate::new("g1", Some("gpu"), &[], &[], false),
        ];
        let picked = Selection::parse("--on", &[list]).and_then(|words| words.pick(candidates));
        let picked = picked.map_err(|error| error.to_string())?;
        Ok(Vec::from_iter(picked.iter().map(|machine| machine.name)).join(" "))
    }

    #[test]
    fn each_machine_is_picked_once_in_the_clusters_order() {
        assert_eq!(pick("all").unwrap(), "head door n1 n2 g1");
        assert_eq!(pick("compute").unwrap(), "n1 n2 g1");
        assert_eq!(pick("gpu,n[1-2],cpu,login").unwrap(), "door n1 n2 g1");
    }

    #[test]
    fn a_word_that_picks_nothing_is_an_error() {
        for (list, word) in [("cpu,n[2-3]", "n3"), ("portal", "portal"), ("", "")] {
            let error = pick(list).unwrap_err();
            assert!(
                error.starts_with(&format!("--on: {word:?} is not")),
                "{error}"
            );
        }
        assert!(pick("n[1-").is_err());
    }
}
