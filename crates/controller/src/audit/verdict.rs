//! What one poll of Slurm shows to be wrong. Pure.

use std::collections::BTreeMap;

use proto::tenants::{HOLD_NOTE, History};
use slurm::client::usage::AccountedRun;
use slurm::client::{Job, JobId, Node};

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// Each node with its jobs and their tenants, in words.
    pub mixed: BTreeMap<String, String>,
    /// The mixed nodes that still take jobs.
    pub to_drain: Vec<String>,
    pub to_hold: Vec<JobId>,
    /// Held jobs, by the AdminComment that they should have.
    pub to_explain: BTreeMap<String, Vec<JobId>>,
}

impl Verdict {
    /// `last_run` asks accounting, and is called only for the jobs of a node that seems mixed.
    pub fn of(
        history: &History,
        nodes: &[Node],
        jobs: impl IntoIterator<Item = Job>,
        last_run: impl Fn(&Job) -> Option<AccountedRun>,
    ) -> Self {
        let mut verdict = Self::default();
        let mut occupants = Vec::new();
        for job in jobs {
            if proto::tenants::occupies(&job.state) {
                occupants.push(job);
            } else if job.state == "PENDING" && !history.protects((&job).into()) {
                if job.reason != "JobHeldAdmin" {
                    verdict.to_hold.push(job.id.clone());
                }
                if !job.admin_comment.starts_with(HOLD_NOTE) {
                    // What an administrator wrote there stays.
                    let comment = format!("{HOLD_NOTE} {}", job.admin_comment);
                    let jobs = verdict.to_explain.entry(comment.trim_end().into());
                    jobs.or_default().push(job.id.clone());
                }
            }
        }
        let mut by_node = BTreeMap::<&str, Vec<&Job>>::new();
        for job in &occupants {
            for node in &job.nodes {
                by_node.entry(node).or_default().push(job);
            }
        }
        let are_mixed = |jobs: &[&Job]| {
            let occupants = jobs
                .iter()
                .map(|job| history.occupant((*job).into(), job.started));
            proto::tenants::are_mixed(&Vec::from_iter(occupants))
        };
        for (node, mut jobs) in by_node {
            if !are_mixed(&jobs) {
                continue;
            }
            let newest = jobs.iter().filter_map(|job| job.started).max();
            jobs.retain(|job| !last_run(job).is_some_and(|run| had_ended(job, &run, newest)));
            if are_mixed(&jobs) {
                let named = |job: &&Job| {
                    let occupant = history.occupant((*job).into(), job.started);
                    format!("job {} of {}", job.id, occupant.tenant())
                };
                let jobs = Vec::from_iter(jobs.iter().map(named));
                verdict.mixed.insert(node.into(), jobs.join(", "));
            }
        }
        let serving = nodes.iter().filter(|node| !node.state.is_drained());
        let names = serving.map(|node| node.name.clone());
        verdict.to_drain = names
            .filter(|name| verdict.mixed.contains_key(name))
            .collect();
        verdict
    }
}

/// A slurmctld that is killed just after a job's end lists it as running again, though it knows that the node is free.
fn had_ended(job: &Job, run: &AccountedRun, by: Option<u64>) -> bool {
    let ends = [
        "COMPLETED",
        "FAILED",
        "CANCELLED",
        "TIMEOUT",
        "OUT_OF_MEMORY",
    ];
    job.state == "RUNNING"
        && ends.contains(&run.state.as_str())
        && run.started == job.started
        && run.ended.is_some_and(|ended| Some(ended) <= by)
}

#[cfg(test)]
mod tests {
    use proto::tenants::{Policy, Rules};

    use super::*;

    fn job(id: u32, state: &str, label: &str, nodes: &[&str]) -> Job {
        Job {
            number: id,
            id: id.to_string().into(),
            state: state.into(),
            partition: "labs".into(),
            mcs_label: Some(label.into()),
            nodes: nodes.iter().map(|node| node.to_string()).collect(),
            ..Job::default()
        }
    }

    fn verdict(jobs: Vec<Job>, run: Option<AccountedRun>) -> Verdict {
        let rules = Rules {
            policies: [("labs".into(), Policy::Group)].into(),
            ..Rules::default()
        };
        let last_run = |job: &Job| run.clone().filter(|_| job.number == 1);
        let mut history = History::default();
        history.record(rules, 0);
        Verdict::of(&history, &[], jobs, last_run)
    }

    #[test]
    fn a_job_counts_unless_accounting_saw_this_very_run_end_in_time() {
        for (state, started, ended, is_mixed) in [
            ("COMPLETED", 10, Some(20), false),
            ("COMPLETED", 10, Some(21), true),
            ("COMPLETED", 5, Some(8), true),
            ("RESIZING", 10, Some(15), true),
            ("RUNNING", 10, None, true),
        ] {
            let jobs = [(1, "group:a", 10), (2, "group:b", 20)].map(|(id, label, at)| Job {
                started: Some(at),
                ..job(id, "RUNNING", label, &["n1"])
            });
            let run = AccountedRun {
                state: state.into(),
                started: Some(started),
                ended,
                ..AccountedRun::default()
            };
            let mixed = verdict(jobs.into(), Some(run)).mixed;
            assert_eq!(!mixed.is_empty(), is_mixed, "{state} {started} {ended:?}");
        }
    }

    #[test]
    fn a_suspended_job_counts_and_a_stale_one_is_held() {
        let jobs = vec![
            job(1, "SUSPENDED", "group:a", &["n1", "n2"]),
            job(2, "RUNNING", "group:b", &["n1"]),
            job(3, "RUNNING", "group:a", &["n2"]),
            job(4, "PENDING", "group:b", &[]),
            job(5, "PENDING", "open", &[]),
        ];
        let verdict = verdict(jobs, None);
        assert_eq!(verdict.to_explain[HOLD_NOTE], ["5".into()]);
        let mixed = [("n1".into(), "job 1 of group:a, job 2 of group:b".into())];
        assert_eq!(
            (verdict.mixed, verdict.to_hold),
            (mixed.into(), vec!["5".into()])
        );
    }
}
