//! A job's id, and the forms of it that Slurm's commands take.

use std::fmt;

/// As squeue shows it: `7`, `7+1` for a component of a heterogeneous job, `7_3` for a task of an array, or
/// `7_[4-9:2%1]` for the waiting tasks of an array.
///
/// Slurm's plain number is no substitute: an array's last task has the array's own, which names every task.
#[derive(
    Debug,
    Clone,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(transparent)]
pub struct JobId(String);

impl JobId {
    pub fn task(array: u32, task: u32) -> Self {
        Self(format!("{array}_{task}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What Slurm requeues and cancels as one: for a component, its whole heterogeneous job.
    pub fn whole(&self) -> Self {
        self.0.split('+').next().unwrap_or_default().into()
    }

    /// The id that `sbatch` printed: that of the job, its array or its first component.
    pub fn submitted_as(&self) -> Self {
        self.0.split(['+', '_']).next().unwrap_or_default().into()
    }

    /// How many jobs it stands for: `7_[1-9:2,12%3]` is six.
    pub fn count(&self) -> u32 {
        let Some(list) = self.0.split(['[', '%', ']']).nth(1) else {
            return 1;
        };
        let count = |range: &str| {
            let mut numbers = range
                .split(['-', ':'])
                .filter_map(|text| text.parse::<u32>().ok());
            let first = numbers.next().unwrap_or(0);
            let (last, step) = (numbers.next().unwrap_or(first), numbers.next().unwrap_or(1));
            (last.saturating_sub(first) / step.max(1)).saturating_add(1)
        };
        list.split(',').map(count).fold(0, u32::saturating_add)
    }

    /// The same jobs as scontrol and scancel take them. They refuse an array's step and its throttle.
    pub fn arguments(&self) -> Vec<String> {
        let Some((array, tasks)) = self
            .0
            .strip_suffix(']')
            .and_then(|text| text.split_once("_["))
        else {
            return vec![self.0.clone()];
        };
        let ranges = tasks.split('%').next().unwrap_or_default().split(',');
        let arguments = ranges.flat_map(|range| match stepped(range) {
            Some(tasks) => tasks.map(|task| format!("{array}_{task}")).collect(),
            None if range.contains('-') => vec![format!("{array}_[{range}]")],
            None => vec![format!("{array}_{range}")],
        });
        arguments.collect()
    }
}

/// The tasks of `1-9:2`.
fn stepped(range: &str) -> Option<impl Iterator<Item = u32>> {
    let (range, step) = range.split_once(':')?;
    let (first, last) = range.split_once('-')?;
    let step: std::num::NonZeroUsize = step.parse().ok()?;
    // Slurm's own limit on MaxArraySize.
    let last = last.parse().ok().filter(|last| *last <= 4_000_001)?;
    Some((first.parse().ok()?..=last).step_by(step.get()))
}

impl From<&str> for JobId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for JobId {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> Self {
        id.0
    }
}

impl std::ops::Deref for JobId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_id_has_a_form_that_commands_take() {
        for (id, whole, arguments) in [
            ("7", "7", "7"),
            ("7+1", "7", "7+1"),
            ("7_3", "7_3", "7_3"),
            ("7_[4-9]", "7_[4-9]", "7_[4-9]"),
            ("7_[1-9:4%2]", "7_[1-9:4%2]", "7_1 7_5 7_9"),
            ("7_[1,4-6%1]", "7_[1,4-6%1]", "7_1 7_[4-6]"),
        ] {
            let id = JobId::from(id);
            assert_eq!(id.whole().as_str(), whole);
            assert_eq!(id.submitted_as().as_str(), "7");
            assert_eq!(id.arguments().join(" "), arguments);
        }
        assert_eq!(JobId::from("7_[1-9:2,12%3]").count(), 6);
    }
}
