//! The jobs and nodes that a restart or a reconfigure of slurmctld leaves unusable.

use std::collections::BTreeSet;

use anyhow::Result;
use host::disk::Stored;
use serde::{Deserialize, Serialize};
use slurm::client::{Client, Job, JobId, Node};

use crate::storage::{Document, Folders};

/// Just before Slurm would miss the job on its node: after `BatchStartTimeout` and a message's timeout, 20 s by default.
const LAUNCH_SECONDS: u64 = 15;

/// The batch jobs that their nodes may never have been told to launch.
///
/// A job that starts while slurmctld is stopping is saved as running, and its launch is dropped.
/// Slurm requeues it when its node next registers, which may take half an hour, and fails it if it has `--no-requeue`.
#[derive(Default)]
pub struct Unlaunched {
    /// The nodes that should register.
    pub hosts: Vec<String>,
    /// `None` until it is loaded.
    excused: Option<Excused>,
}

/// The jobs with `--no-requeue` that may be requeued for now, since they have not begun.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Excused {
    jobs: BTreeSet<JobId>,
}

impl Stored for Excused {
    const FORMAT: u64 = 1;
}

impl Unlaunched {
    pub fn note(&mut self, slurm: Client<'_>, jobs: &[Job], now: u64) -> Result<()> {
        self.hosts.clear();
        let document = Document::new(&Folders::of_host(), "unlaunched.json");
        let old = match self.excused.take() {
            Some(excused) => excused,
            None => document.load()?.unwrap_or_default(),
        };
        let jobs = Vec::from_iter(jobs.iter().filter(|job| is_unlaunched(job, now)));
        let excused = (jobs.iter()).filter(|job| !job.can_requeue || old.jobs.contains(&job.id));
        let new = Excused {
            jobs: excused.map(|job| job.id.clone()).collect(),
        };
        // In this order, a daemon that is killed leaves no such job requeueable.
        let restored = slurm.update_jobs(&Vec::from_iter(&old.jobs - &new.jobs), "Requeue=0");
        if new != old {
            document.save(&new)?;
        }
        self.excused = Some(new);
        let unrequeueable = jobs.iter().filter(|job| !job.can_requeue);
        let unrequeueable = Vec::from_iter(unrequeueable.map(|job| job.id.clone()));
        slurm.update_jobs(&unrequeueable, "Requeue=1")?;
        self.hosts = jobs.iter().map(|job| job.host.clone()).collect();
        Ok(restored?)
    }
}

fn is_unlaunched(job: &Job, now: u64) -> bool {
    job.is_batch
        && job.state == "RUNNING"
        && job.reason == "Prolog"
        && job.started.is_some_and(|time| time + LAUNCH_SECONDS < now)
}

/// The powered-down nodes that were resumed, which Slurm marks as not responding.
///
/// After the next reconfigure, Slurm gives such a node no job, and so never powers it up. Powering it down again
/// removes the mark.
pub fn marked_while_off(nodes: &[Node]) -> Vec<String> {
    let is_marked = |node: &&Node| {
        let has = |flag| node.state.has_flag(flag);
        has("powered_down")
            && has("not_responding")
            && !(node.state.is_busy() || node.state.is_down() || node.state.is_drained())
            && !["power_up", "powering_up", "power_down", "fail"]
                .into_iter()
                .any(has)
    };
    let marked = nodes.iter().filter(is_marked);
    marked.map(|node| node.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batch_job_that_has_long_awaited_its_prolog_counts_as_unlaunched() {
        let jobs = [
            ("lost", true, "RUNNING", "Prolog", 900),
            ("new", true, "RUNNING", "Prolog", 990),
            ("running", true, "RUNNING", "None", 900),
            ("booting", true, "CONFIGURING", "Prolog", 900),
            ("login", false, "RUNNING", "Prolog", 900),
        ];
        let jobs = jobs.map(|(host, is_batch, state, reason, started)| Job {
            host: host.into(),
            is_batch,
            state: state.into(),
            reason: reason.into(),
            started: Some(started),
            ..Job::default()
        });
        let found = jobs.iter().filter(|job| is_unlaunched(job, 1000));
        assert_eq!(Vec::from_iter(found.map(|job| &job.host)), ["lost"]);
    }

    #[test]
    fn only_an_unused_node_in_service_is_powered_down_again() {
        let states = [
            "idle+cloud+powered_down+not_responding",
            "idle+cloud+powered_down",
            "idle+cloud+not_responding",
            "idle+cloud+drain+powered_down+not_responding",
            "idle+cloud+power_up+powered_down+not_responding",
            "allocated+cloud+powered_down+not_responding",
            "down+cloud+powered_down+not_responding",
        ];
        let nodes = states.map(|state| Node {
            name: state.into(),
            state: state.parse().unwrap(),
            reason: None,
            cpus: 1,
            allocated_cpus: 0,
            memory_mib: 1,
        });
        assert_eq!(marked_while_off(&nodes), states[..1]);
    }
}
