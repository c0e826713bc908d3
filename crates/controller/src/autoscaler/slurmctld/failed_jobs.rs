//! Requeues the batch jobs that failed because one of their nodes had died.
//!
//! Slurm requeues a job when it sets the job's node down, which for a hung node takes `SlurmdTimeout`. A script that runs
//! `srun` in the meantime gets an error and exits, and Slurm takes that for the job's own failure.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use fleet::{Demand, Power};
use slurm::client::{Client, Job, JobId};

/// The jobs that have left a dead node, until Slurm has said whether they failed.
#[derive(Default)]
pub struct FailedJobs(HashSet<JobId>);

impl FailedJobs {
    /// Compares the allocations of two polls. An ended job holds a dead node until that node is set down.
    pub fn note(&mut self, before: &[Job], now: &[Job], nodes: &HashMap<String, Demand>) {
        let is_dead =
            |node: &Demand| node.is_down || !node.is_responding && node.power == Power::On;
        let had_dead_node =
            |job: &&Job| (job.nodes.iter()).any(|name| nodes.get(name).is_some_and(is_dead));
        let allocated = HashSet::<_>::from_iter(now.iter().map(|job| &job.id));
        let left = (before.iter()).filter(|job| job.can_requeue && !allocated.contains(&job.id));
        (self.0).extend(left.filter(had_dead_node).map(|job| job.id.whole()));
    }

    /// After an error, the next call tries again.
    pub fn requeue(&mut self, slurm: Client<'_>) -> Result<()> {
        if !self.0.is_empty() {
            let failed = HashSet::<_>::from_iter(slurm.failed_jobs()?.iter().map(JobId::whole));
            let ids = Vec::from_iter(self.0.intersection(&failed).cloned());
            slurm.requeue_ended(&ids)?;
            for id in ids {
                tracing::info!("requeued job {id}, which failed while one of its nodes was dead");
            }
            self.0.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_has_left_a_dead_node_is_a_candidate() {
        let nodes = [
            ("well", Power::On, true, false),
            ("hung", Power::On, false, false),
            ("down", Power::Stopping, false, true),
            ("asleep", Power::Stopping, false, false),
        ];
        let nodes = HashMap::from(nodes.map(|(name, power, is_responding, is_down)| {
            let demand = Demand {
                power,
                is_responding,
                is_down,
                is_busy: false,
                reason: String::new(),
                job: None,
                drain_state: fleet::DrainState::InService,
            };
            (name.to_owned(), demand)
        }));
        let job = |id: &str, node: &str, can_requeue| Job {
            id: id.into(),
            nodes: vec!["well".into(), node.into()],
            can_requeue,
            ..Job::default()
        };
        let before = [
            job("1", "hung", true),
            job("2", "hung", true),
            job("3+1", "down", true),
            job("4", "down", false),
            job("5", "asleep", true),
            job("6", "well", true),
        ];
        let mut failed = FailedJobs::default();
        failed.note(&before, &before[..1], &nodes);
        assert_eq!(failed.0, HashSet::from(["2".into(), "3".into()]));
    }
}
