//! What became of the command on each machine, with equal outcomes grouped.

use std::collections::{HashMap, HashSet};

use serde::{Serialize, Serializer};

use super::routes::Target;

#[derive(Debug, Serialize)]
pub struct Report {
    pub cluster: String,
    /// The command ran somewhere, and exited with 0 on each machine but those of a group that are powered down.
    pub succeeded: bool,
    /// Successes first, so that failures are still on the screen at the end.
    pub groups: Vec<Group>,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub hosts: Vec<String>,
    pub hostlist: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Outcome {
    pub result: Ending,
    /// Only of a command that exited.
    pub exit_code: Option<i32>,
    /// Kept as bytes, so that outputs which differ only in what is not text stay apart.
    #[serde(serialize_with = "as_text")]
    pub stdout: Vec<u8>,
    #[serde(serialize_with = "as_text")]
    pub stderr: Vec<u8>,
    /// There was more output than is kept.
    pub truncated: bool,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited,
    TimedOut,
    Interrupted,
    /// The run was interrupted before the command was seen to start there.
    NotStarted,
    PoweredDown,
    Unreachable,
}

fn as_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}

impl Outcome {
    pub(super) fn of(result: Ending) -> Self {
        Self {
            result,
            exit_code: None,
            stdout: Vec::new(),
            stderr: Vec::new(),
            truncated: false,
            error: None,
        }
    }

    pub(super) fn unreachable(why: &impl std::fmt::Display) -> Self {
        Self {
            error: Some(format!("{why:#}")),
            ..Self::of(Ending::Unreachable)
        }
    }
}

/// Holds each distinct outcome once, with the indices of its targets.
#[derive(Default)]
pub struct Tally(HashMap<Outcome, Vec<usize>>);

impl Tally {
    pub fn add(&mut self, index: usize, outcome: Outcome) {
        self.0.entry(outcome).or_default().push(index);
    }

    pub fn unreachable(&self) -> Vec<usize> {
        let groups = (self.0.iter()).filter(|(outcome, _)| outcome.result == Ending::Unreachable);
        groups.flat_map(|(_, indices)| indices).copied().collect()
    }

    pub fn set_powered_down(&mut self, asleep: &HashSet<usize>) {
        self.0.retain(|_, indices| {
            indices.retain(|index| !asleep.contains(index));
            !indices.is_empty()
        });
        for index in asleep {
            self.add(*index, Outcome::of(Ending::PoweredDown));
        }
    }

    pub fn report(self, cluster: &str, targets: &[Target]) -> Report {
        let mut groups = Vec::from_iter(self.0);
        groups.iter_mut().for_each(|(_, indices)| indices.sort());
        groups.sort_by_key(|(outcome, indices)| {
            (outcome.result, outcome.exit_code, indices.first().copied())
        });
        let has_passed =
            |outcome: &Outcome| outcome.exit_code == Some(0) && outcome.error.is_none();
        let is_excused = |outcome: &Outcome, indices: &[usize]| {
            outcome.result == Ending::PoweredDown
                && indices.iter().all(|index| !targets[*index].is_named)
        };
        let succeeded = groups.iter().any(|(outcome, _)| has_passed(outcome))
            && (groups.iter())
                .all(|(outcome, indices)| has_passed(outcome) || is_excused(outcome, indices));
        let groups = groups.into_iter().map(|(outcome, indices)| {
            let hosts = Vec::from_iter(indices.iter().map(|index| targets[*index].name.clone()));
            Group {
                hostlist: slurm::hostlist::fold(&hosts),
                hosts,
                outcome,
            }
        });
        Report {
            cluster: cluster.into(),
            succeeded,
            groups: groups.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exited(code: i32, stdout: &[u8]) -> Outcome {
        Outcome {
            exit_code: Some(code),
            stdout: stdout.into(),
            ..Outcome::of(Ending::Exited)
        }
    }

    /// The outcomes are those of n0, n1 and so on, and arrive last first.
    fn report(outcomes: &[Outcome], is_named: bool, asleep: &[usize]) -> Report {
        let mut tally = Tally::default();
        for (index, outcome) in outcomes.iter().enumerate().rev() {
            tally.add(index, outcome.clone());
        }
        tally.set_powered_down(&asleep.iter().copied().collect());
        let targets = Vec::from_iter(outcomes.iter().enumerate().map(|(index, outcome)| Target {
            name: format!("n{index}"),
            is_named,
            route: Err(outcome.clone()),
        }));
        tally.report("c", &targets)
    }

    #[test]
    fn only_equal_bytes_and_codes_are_grouped_and_failures_come_last() {
        let usual = || exited(0, b"\xfe");
        let outcomes = [
            exited(1, b"\xfe"),
            usual(),
            usual(),
            exited(0, b"\xff"),
            usual(),
        ];
        let report = report(&outcomes, false, &[]);
        let lists = Vec::from_iter(report.groups.iter().map(|group| &group.hostlist));
        assert_eq!(lists, ["n[1-2,4]", "n3", "n0"]);
        assert!(!report.succeeded);
    }

    #[test]
    fn a_sleeping_node_fails_the_run_only_if_it_was_named_or_nothing_ran() {
        let outcomes = [Outcome::unreachable(&"no route"), exited(0, b"")];
        assert!(!report(&outcomes, false, &[]).succeeded);
        assert!(report(&outcomes, false, &[0]).succeeded);
        assert!(!report(&outcomes, true, &[0]).succeeded);
        assert!(!report(&outcomes[..1], false, &[0]).succeeded);
    }
}
