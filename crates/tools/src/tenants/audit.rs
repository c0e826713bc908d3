//! Finds in accounting every pair of jobs that were on a node together, and should not have been. Pure.

use std::collections::BTreeMap;

use proto::tenants::{Claim, History, Occupant};
use serde::Serialize;
use slurm::client::usage::AccountedRun;

use super::Filter;

/// More are counted, and not listed.
const MAX_LISTED: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Audit {
    /// How many jobs were checked, and on how many nodes.
    pub jobs: usize,
    pub nodes: usize,
    pub isolated_partitions: Vec<String>,
    /// The number of jobs that started before this machine's record of policies, and were judged by their labels alone.
    pub jobs_judged_by_label: usize,
    /// If not, Slurm's privacy settings may have hidden some.
    pub sees_all_jobs: bool,
    /// slurmctld has no backlog of messages for slurmdbd.
    pub is_up_to_date: bool,
    pub overlap_count: usize,
    pub overlaps: Vec<Overlap>,
}

#[derive(Debug, Serialize)]
pub struct Overlap {
    pub node: String,
    /// In seconds since 1970. It has no end while both still run.
    pub from: u64,
    pub to: Option<u64>,
    pub jobs: [Run; 2],
}

#[derive(Debug, Serialize)]
pub struct Run {
    pub id: String,
    pub user: String,
    pub partition: String,
    pub tenant: String,
}

impl Overlap {
    pub fn began(&self) -> String {
        let time = jiff::Timestamp::from_second(self.from.cast_signed());
        time.map_or(self.from.to_string(), |time| time.to_string())
    }
}

impl Audit {
    pub(super) fn of(
        history: &History,
        runs: &[AccountedRun],
        filter: &Filter,
        named: Option<&[String]>,
    ) -> Self {
        let is_named = |node: &&String| named.is_none_or(|names| names.contains(node));
        let mut by_node = BTreeMap::<&str, Vec<&AccountedRun>>::new();
        for run in runs {
            for node in run.nodes.iter().filter(is_named) {
                by_node.entry(node).or_default().push(run);
            }
        }
        let is_here = |run: &&AccountedRun| run.nodes.iter().any(|node| is_named(&node));
        let mut audit = Self {
            jobs: runs.iter().filter(is_here).count(),
            nodes: by_node.len(),
            isolated_partitions: history.isolated_partitions(),
            jobs_judged_by_label: (runs.iter().filter(is_here))
                .filter(|run| history.at(run.started).is_none())
                .count(),
            ..Self::default()
        };
        for (node, mut runs) in by_node {
            // Of two that start in one second, one that also ends in it came first.
            runs.sort_by_key(|run| (run.started, run.ended.unwrap_or(u64::MAX)));
            let mut present: Vec<(&AccountedRun, Occupant)> = Vec::new();
            for run in runs {
                let newcomer = occupant(history, run);
                present
                    .retain(|(earlier, _)| earlier.ended.is_none() || earlier.ended > run.started);
                for (earlier, resident) in &present {
                    if !resident.may_share(&newcomer) {
                        audit.note(overlap(history, node, [earlier, run]), filter);
                    }
                }
                present.push((run, newcomer));
            }
        }
        audit
    }

    fn note(&mut self, overlap: Overlap, filter: &Filter) {
        let mut jobs = overlap.jobs.iter();
        if jobs.any(|job| filter.picks(&job.user, &job.tenant, &[])) {
            self.overlap_count += 1;
            (self.overlaps).extend((self.overlap_count <= MAX_LISTED).then_some(overlap));
        }
    }
}

fn occupant<'a>(history: &History, run: &'a AccountedRun) -> Occupant<'a> {
    let claim = Claim {
        user: &run.user,
        account: &run.account,
        partition: &run.partition,
        mcs_label: &run.mcs_label,
    };
    history.occupant(claim, run.started)
}

fn overlap(history: &History, node: &str, runs: [&AccountedRun; 2]) -> Overlap {
    Overlap {
        node: node.into(),
        from: runs.iter().filter_map(|run| run.started).max().unwrap_or(0),
        to: runs.iter().filter_map(|run| run.ended).min(),
        jobs: runs.map(|run| Run {
            id: run.shown_id.to_string(),
            user: run.user.clone(),
            partition: run.partition.clone(),
            tenant: occupant(history, run).tenant(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use proto::tenants::{Policy, Rules};

    use super::*;

    fn overlaps(runs: &[(&str, u64, Option<u64>)]) -> Vec<(u64, Option<u64>)> {
        let rules = Rules {
            policies: [("ci".into(), Policy::User)].into(),
            ..Rules::default()
        };
        let runs = Vec::from_iter(runs.iter().map(|&(user, start, end)| AccountedRun {
            user: user.into(),
            partition: "ci".into(),
            nodes: vec!["n1".into()],
            started: Some(start),
            ended: end,
            ..AccountedRun::default()
        }));
        let mut history = History::default();
        history.record(rules, 1);
        history.record(Rules::default(), 100);
        let audit = Audit::of(&history, &runs, &Filter::default(), None);
        audit
            .overlaps
            .iter()
            .map(|overlap| (overlap.from, overlap.to))
            .collect()
    }

    #[test]
    fn a_handover_within_one_second_is_no_overlap() {
        let runs = [("c", 9, None), ("a", 1, Some(9)), ("b", 9, Some(9))];
        assert_eq!(overlaps(&runs), []);
    }

    #[test]
    fn jobs_from_before_and_after_a_policy_are_not_judged_by_it() {
        assert_eq!(overlaps(&[("a", 0, Some(9)), ("b", 0, Some(9))]), []);
        assert_eq!(overlaps(&[("a", 100, None), ("b", 101, None)]), []);
    }

    #[test]
    fn a_short_job_within_a_long_one_is_found_past_those_between() {
        let runs = [("a", 1, None), ("a", 2, Some(3)), ("b", 5, Some(5))];
        assert_eq!(overlaps(&runs), [(5, Some(5))]);
        assert_eq!(overlaps(&[("a", 1, None), ("b", 1, None)]), [(1, None)]);
    }
}
