//! Which isolation policy was in force when, so that each job is judged by the policy of its time.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Error, Result};
use host::disk::{self, Stored};
use serde::{Deserialize, Serialize};

use super::{Claim, Occupant, Policy, RULES, Rules, readable};

/// On control hosts, where only root can read it.
pub const HISTORY: &str = "/var/lib/slurmyard/cluster/isolation-history.json";
const SLURM_CONF: &str = "/etc/slurm/slurm.conf";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// The oldest first. Each lasts until the next begins.
    periods: Vec<Period>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Period {
    /// In seconds since 1970.
    since: u64,
    rules: Rules,
}

impl Stored for History {
    const FORMAT: u64 = 1;
}

fn modified(path: &str) -> Result<u64> {
    let metadata = std::fs::metadata(path).with_context(|| format!("can't read {path}"))?;
    Ok(metadata.mtime().try_into()?)
}

impl History {
    /// All that this machine and this user can know, and why any file could not be used.
    pub fn load_here() -> (Self, Vec<Error>) {
        let mut problems = Vec::new();
        let is_for_root = |error: &Error| {
            error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::PermissionDenied)
        };
        let recorded = Self::load(HISTORY.as_ref()).unwrap_or_else(|error| {
            problems.extend(Some(error).filter(|it| !is_for_root(it)));
            None
        });
        let mut history = recorded.unwrap_or_default();
        let current = Rules::load(RULES.as_ref())
            .and_then(|rules| rules.map(|it| Ok((it, modified(RULES)?))).transpose());
        match current {
            Ok(Some((rules, since))) => history.record(rules, since),
            Ok(None) => {}
            Err(error) => problems.push(error),
        }
        (history, problems)
    }

    /// Whether the record on this machine is sound, and ends with these rules.
    pub fn is_recorded(rules: &Rules) -> bool {
        matches!(Self::load(HISTORY.as_ref()), Ok(Some(it)) if it.latest() == Some(rules))
    }

    /// For the end of `up`, when these rules are in force.
    pub fn record_here(rules: Rules) -> Result<()> {
        // `up` wrote that file while the nodes were drained. The end of isolation always changes slurm.conf.
        let is_isolated = !rules.policies.is_empty();
        let since = modified(if is_isolated { RULES } else { SLURM_CONF })?;
        let mut history = Self::default();
        if let Some(bytes) = disk::read(HISTORY.as_ref())? {
            match Self::decode(&bytes) {
                Ok(recorded) => history = recorded,
                // Earlier jobs are then judged by their labels.
                Err(_) => std::fs::rename(HISTORY, format!("{HISTORY}.damaged"))?,
            }
        }
        history.record(rules, since);
        disk::make_dir(host::STATE_DIR.as_ref(), 0o700)?;
        history.save(HISTORY.as_ref())
    }

    pub fn record(&mut self, rules: Rules, since: u64) {
        if self.latest() != Some(&rules) {
            let since = since.max(self.periods.last().map_or(0, |last| last.since));
            self.periods.push(Period { since, rules });
        }
    }

    pub fn latest(&self) -> Option<&Rules> {
        self.periods.last().map(|period| &period.rules)
    }

    /// `None` before the record begins. With no time, the latest rules.
    pub fn at(&self, time: Option<u64>) -> Option<&Rules> {
        let mut periods = self.periods.iter();
        let period = periods.rfind(|it| time.is_none_or(|time| it.since <= time));
        period.map(|it| &it.rules)
    }

    /// Those that are isolated, or ever were.
    pub fn isolated_partitions(&self) -> Vec<String> {
        let names = self.periods.iter().flat_map(|it| it.rules.policies.keys());
        Vec::from_iter(std::collections::BTreeSet::from_iter(names.cloned()))
    }

    /// Whether a waiting job may start now.
    pub fn protects(&self, job: Claim<'_>) -> bool {
        self.latest().is_none_or(|rules| rules.protects(job))
    }

    pub fn occupant<'a>(&self, job: Claim<'a>, started: Option<u64>) -> Occupant<'a> {
        if let Some(rules) = self.at(started) {
            return rules.occupant(job);
        }
        // Before the record begins, a job's label tells the policy that it was submitted under.
        let first = self.periods.first().map(|it| it.rules.occupant(job));
        let policy = match job.mcs_label.split_once(':') {
            Some(("user", _)) => Some(Policy::User),
            Some(("account", _)) => Some(Policy::Account),
            // Before 24.11, the label is the account's bare name.
            _ => (first.and_then(|it| it.policy))
                .filter(|it| *it == Policy::Account && job.mcs_label == job.account),
        };
        Occupant {
            job,
            policy,
            has_label: readable(job.mcs_label).is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{job, rules};
    use super::*;

    #[test]
    fn each_job_is_judged_by_the_policy_at_its_start() {
        let mut history = History::default();
        for (rules, since) in [(rules(), 100), (rules(), 150), (Rules::default(), 200)] {
            history.record(rules, since);
        }
        let history = History::decode(history.encode().unwrap().as_bytes()).unwrap();
        for (one, other, starts, may) in [
            ("u1 x a", "u2 y a", [50, 60], true),
            ("u1 x a", "u2 y a", [100, 120], false),
            ("u1 x a", "u2 y a", [200, 210], true),
            // The first still had its node to itself.
            ("u1 x u user:u1", "u2 y u", [199, 210], false),
            // Before the record, labels tell.
            ("u1 x o user:u1", "u2 x o user:u1", [50, 60], false),
            ("u1 x o group:p", "u2 x o open", [50, 60], false),
            ("u1 x a x", "u2 y a y", [50, 60], false),
            ("u1 x u open", "u2 y u open", [50, 60], true),
        ] {
            let occupant = |text, start| history.occupant(job(text), Some(start));
            let shares = occupant(one, starts[0]).may_share(&occupant(other, starts[1]));
            assert_eq!(shares, may, "{one} with {other} at {starts:?}");
        }
    }
}
