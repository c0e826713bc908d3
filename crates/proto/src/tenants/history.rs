//! Which isolation policy was in force when, so that each job is judged by the policy of its time.

use host::disk::Stored;
use serde::{Deserialize, Serialize};

use super::{Claim, Occupant, Policy, Rules, readable};

/// On control hosts, where only root can read it.
pub const HISTORY: &str = "/var/lib/slurmyard/cluster/isolation-history.json";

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

impl History {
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
        let period = periods.rfind(|period| time.is_none_or(|time| period.since <= time));
        period.map(|period| &period.rules)
    }

    /// The partitions that are isolated, or ever were.
    pub fn isolated_partitions(&self) -> Vec<String> {
        let names = self
            .periods
            .iter()
            .flat_map(|period| period.rules.policies.keys());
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
        let first = self
            .periods
            .first()
            .map(|period| period.rules.occupant(job));
        let policy = match job.mcs_label.split_once(':') {
            Some(("user", _)) => Some(Policy::User),
            Some(("account", _)) => Some(Policy::Account),
            // Before 24.11, the label is the account's bare name.
            _ => (first.and_then(|occupant| occupant.policy))
                .filter(|policy| *policy == Policy::Account && job.mcs_label == job.account),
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
