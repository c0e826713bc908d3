//! What became of jobs after a backup was made, and what a restore must therefore do to its queue. Pure.

use std::collections::{BTreeMap, HashMap};

use host::disk::Stored;
use serde::{Deserialize, Serialize};
use slurm::client::{Job, JobId};

/// What the replaced queue and accounting knew.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// When the backup was made, in seconds since 1970.
    pub since: u64,
    /// No job had this id, or a later one.
    pub next_id: u32,
    /// Of two with the same id and time, the later is the better informed.
    pub runs: Vec<JobRun>,
    /// What is left once the queue has been corrected: the true records of the jobs that were cancelled.
    #[serde(default)]
    pub records: Vec<Record>,
}

impl Stored for History {
    const FORMAT: u64 = 1;
}

/// A requeued job has several.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobRun {
    /// An array's own id stands for its tasks that never started.
    pub id: JobId,
    pub submitted: u64,
    pub outcome: Outcome,
    pub has_started: bool,
    pub record: Option<Record>,
}

/// A run's row in accounting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub number: u32,
    pub submitted: u64,
    /// The SQL assignments that say how it ended.
    pub columns: String,
    /// Likewise, by the number of each of its steps.
    #[serde(default)]
    pub steps: Vec<(i64, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Unfinished,
    Completed,
    Failed,
    /// It lost its nodes, and was requeued if it could be.
    Interrupted,
    /// It was cancelled while it waited, or Slurm failed it then.
    Withdrawn,
}

impl Outcome {
    pub fn of(state: &str, has_started: bool) -> Self {
        match state {
            "COMPLETED" => Self::Completed,
            "CANCELLED" | "FAILED" if !has_started => Self::Withdrawn,
            "CANCELLED" | "FAILED" | "TIMEOUT" | "DEADLINE" | "OUT_OF_MEMORY" => Self::Failed,
            "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL" => Self::Interrupted,
            _ => Self::Unfinished,
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Corrections {
    /// These have run to their end.
    pub cancel: Vec<JobId>,
    /// These are not to run, but never have: their owners can release them.
    pub hold: Vec<JobId>,
    /// These wait again while their later run is still on a node, which refuses a new one until it has ended that.
    pub delay: Vec<JobId>,
    /// The jobs that get each new dependency, since Slurm takes a cancelled job for a failed one.
    pub dependencies: BTreeMap<String, Vec<JobId>>,
    /// What accounting must say of the ended jobs, in place of their cancellation.
    pub records: Vec<Record>,
}

/// By the id that `sbatch` printed, each unfinished job or task of the restored queue, and its true outcome.
type Families<'a> = HashMap<JobId, Vec<(&'a JobId, Outcome)>>;

impl History {
    pub fn has_ended_jobs(&self) -> bool {
        (self.runs.iter()).any(|run| run.outcome != Outcome::Unfinished)
    }

    pub fn corrections(&self, restored: &[Job]) -> Corrections {
        let mut runs = HashMap::<&JobId, Vec<&JobRun>>::new();
        for run in &self.runs {
            runs.entry(&run.id).or_default().push(run);
        }
        let (mut corrections, mut families) = (Corrections::default(), Families::new());
        let mut waiting = Vec::new();
        for job in restored {
            let outcome = match runs.get(&job.id) {
                Some(own) => self.outcome(job, own),
                None => (runs.get(&job.id.submitted_as()))
                    .map(|array| self.outcome(job, array))
                    .filter(|outcome| *outcome == Outcome::Withdrawn)
                    .unwrap_or(Outcome::Unfinished),
            };
            let has_run = matches!(outcome, Outcome::Completed | Outcome::Failed);
            if has_run {
                let own = runs.get(&job.id).into_iter().flatten();
                (corrections.records).extend(own.filter_map(|run| run.record.clone()));
            }
            // A heterogeneous job goes as its first component does.
            let is_follower = job.id.whole() != job.id && !job.id.ends_with("+0");
            if is_follower || Outcome::of(&job.state, job.has_started()) != Outcome::Unfinished {
                continue;
            }
            let family = families.entry(job.id.submitted_as()).or_default();
            family.push((&job.id, outcome));
            if has_run {
                corrections.cancel.push(job.id.whole());
            } else {
                waiting.push((job, outcome));
            }
        }
        for (job, outcome) in waiting {
            let is_running = |run: &&JobRun| run.has_started && run.outcome == Outcome::Unfinished;
            if !job.has_started()
                && runs
                    .get(&job.id)
                    .is_some_and(|own| own.iter().any(is_running))
            {
                corrections.delay.push(job.id.whole());
            }
            let need = dependency(job, &families);
            if outcome == Outcome::Withdrawn || need == Need::Never {
                corrections.hold.push(job.id.whole());
            }
            if let Need::Becomes(new) = need {
                let jobs = corrections.dependencies.entry(new).or_default();
                jobs.push(job.id.whole());
            }
        }
        corrections
    }

    fn outcome(&self, job: &Job, runs: &[&JobRun]) -> Outcome {
        // A cluster that was made afresh gives the same ids to other jobs. Slurm may have requeued this one just now.
        let is_this_job = |run: &&JobRun| {
            run.submitted == job.submitted
                || (job.submitted > self.since && run.submitted <= self.since)
        };
        let last = runs.iter().max_by_key(|run| run.submitted);
        match last.filter(|_| runs.iter().any(is_this_job)) {
            None => Outcome::Unfinished,
            Some(run) => match run.outcome {
                Outcome::Interrupted if job.can_requeue => Outcome::Unfinished,
                Outcome::Interrupted => Outcome::Failed,
                outcome => outcome,
            },
        }
    }
}

#[derive(PartialEq)]
enum Need {
    Stays,
    Becomes(String),
    /// It waits for the failure of a job that completed.
    Never,
}

fn dependency(job: &Job, families: &Families<'_>) -> Need {
    let is_any = job.dependency.contains('?');
    let (mut terms, mut is_changed) = (Vec::new(), false);
    for term in job.dependency.split([',', '?']) {
        let term = term.split('(').next().unwrap_or_default();
        let (kind, target) = term.split_once(':').unwrap_or_default();
        let array = JobId::from(target).submitted_as();
        let target = match job.id.split_once('_') {
            Some((_, task)) if kind == "aftercorr" => format!("{array}_{task}"),
            _ => target.into(),
        };
        let is_awaited = |id: &JobId| target.ends_with('*') || *id.whole() == *target;
        let awaited = families.get(&array).into_iter().flatten();
        let (completed, rest): (Vec<_>, Vec<_>) = awaited
            .filter(|(id, _)| is_awaited(id))
            .partition(|(_, outcome)| *outcome == Outcome::Completed);
        let has_failed = (rest.iter()).any(|(_, outcome)| *outcome == Outcome::Failed);
        match kind {
            _ if completed.is_empty() || has_failed => terms.push(term.into()),
            "afternotok" => return Need::Never,
            "afterok" | "aftercorr" if is_any && rest.is_empty() => {
                return Need::Becomes(String::new());
            }
            "afterok" | "aftercorr" if !is_any => {
                terms.extend(rest.iter().map(|(id, _)| format!("afterok:{id}")));
                is_changed = true;
            }
            _ => terms.push(term.into()),
        }
    }
    match is_changed {
        true => Need::Becomes(terms.join(",")),
        false => Need::Stays,
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    fn history(runs: &[(&str, u64, Outcome)]) -> History {
        let run = |&(id, submitted, outcome): &(&str, u64, Outcome)| JobRun {
            id: id.into(),
            submitted,
            outcome,
            has_started: outcome != Withdrawn,
            record: None,
        };
        History {
            since: 100,
            next_id: 0,
            runs: runs.iter().map(run).collect(),
            ..History::default()
        }
    }

    fn waiting(id: &str) -> Job {
        Job {
            id: id.into(),
            submitted: 50,
            state: "PENDING".into(),
            can_requeue: true,
            ..Job::default()
        }
    }

    fn text(ids: &[JobId]) -> String {
        crate::job_ids::listed(ids)
    }

    #[test]
    fn a_job_that_ran_is_cancelled_and_one_that_was_withdrawn_is_held() {
        let history = history(&[
            ("1", 50, Completed),
            ("2", 50, Withdrawn),
            ("3+0", 50, Failed),
            ("3+1", 50, Failed),
            ("5_1", 50, Completed),
            ("5_3", 50, Unfinished),
            ("5", 50, Withdrawn),
            ("9", 50, Unfinished),
            ("9", 150, Completed),
            ("10", 50, Completed),
            ("10", 150, Unfinished),
            ("11", 50, Interrupted),
        ]);
        let queue = "1 2 3+0 3+1 5_1 5_3 5_5 9 10 11 12".split(' ').map(waiting);
        let corrections = history.corrections(&Vec::from_iter(queue));
        assert_eq!(text(&corrections.cancel), "1, 3, 5_1, 9");
        assert_eq!(text(&corrections.hold), "2, 5_5");
        assert_eq!(text(&corrections.delay), "5_3, 10");
    }

    #[test]
    fn another_job_with_the_same_id_counts_for_nothing() {
        let history = history(&[("1", 150, Completed), ("2", 40, Completed)]);
        let corrections = history.corrections(&["1", "2"].map(waiting));
        assert_eq!(corrections, Corrections::default());
    }

    #[test]
    fn a_dependency_goes_by_how_the_job_really_ended() {
        let history = history(&[
            ("1", 50, Completed),
            ("2", 50, Failed),
            ("3_1", 50, Completed),
        ]);
        for (id, old, new) in [
            ("9", "afterok:1(unfulfilled)", ""),
            ("9", "afterok:1(unfulfilled),singleton", "singleton"),
            ("9", "afterok:2(unfulfilled)?afterok:1(unfulfilled)", ""),
            ("9", "afterok:3_*(unfulfilled)", "afterok:3_2"),
            ("9_1", "aftercorr:3_*(unfulfilled)", ""),
            ("9_2", "aftercorr:3_*(unfulfilled)", "the same"),
            ("9", "afterok:2(unfulfilled)", "the same"),
            ("9", "afterany:1(unfulfilled)", "the same"),
            ("9", "afternotok:1(unfulfilled)", "held"),
        ] {
            let mut queue = ["1", "2", "3_1", "3_2", id].map(waiting);
            queue[4].dependency = old.into();
            let corrections = history.corrections(&queue);
            let found = match corrections.dependencies.keys().next() {
                Some(new) => new,
                None if corrections.hold.is_empty() => "the same",
                None => "held",
            };
            assert_eq!(found, new, "{old}");
        }
    }
}
