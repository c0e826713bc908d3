//! Keeps the components of a heterogeneous job together when the job loses a node.
//!
//! Slurm requeues the jobs of a failed node one record at a time, and a requeued component forgets its nodes at once.
//! The later components then no longer seem to touch the node. They idle until their time limit, while the first
//! component, which has the batch script, waits for them for ever. So the daemon requeues the whole job before it takes
//! a node away, and finishes the requeue when Slurm or an administrator has taken the node.

use std::collections::HashSet;

use anyhow::Result;
use fleet::{Order, OrderKind};
use slurm::client::{Client, Job, JobId};

fn is_component(job: &Job) -> bool {
    job.id.contains('+')
}

fn is_first(job: &Job) -> bool {
    job.id.ends_with("+0")
}

/// The heterogeneous jobs that these orders would split, and the nodes whose orders would do so.
pub fn split_by<'a>(
    orders: &[Order],
    jobs: &'a [Job],
    booting: &HashSet<String>,
) -> (HashSet<JobId>, HashSet<&'a String>) {
    let evicts_jobs = |order: &&Order| match order.kind {
        OrderKind::Down | OrderKind::Release => true,
        // Slurm treats the drain of a node that is booting as the node's failure.
        OrderKind::Drain | OrderKind::Replace => booting.contains(&order.node),
        OrderKind::Await | OrderKind::Return => false,
    };
    let failing = orders.iter().filter(evicts_jobs).map(|order| &order.node);
    let failing = HashSet::<_>::from_iter(failing);
    let mut split = (HashSet::new(), HashSet::new());
    for job in jobs.iter().filter(|job| is_component(job)) {
        for node in job.nodes.iter().filter(|node| failing.contains(node)) {
            split.0.insert(job.id.whole());
            split.1.insert(node);
        }
    }
    split
}

/// Requeues every running component of these jobs. Slurm itself ends all of a job that can't be requeued.
pub fn requeue(slurm: Client<'_>, ids: &HashSet<JobId>) -> Result<()> {
    if !ids.is_empty() {
        let mut jobs = slurm.running_jobs()?;
        jobs.retain(|job| job.can_requeue && ids.contains(&job.id));
        slurm.requeue(&jobs)?;
        for job in jobs {
            tracing::info!("requeued all components of job {}", job.id);
        }
    }
    Ok(())
}

/// Finishes the requeue of jobs that Slurm has split.
#[derive(Default)]
pub struct SplitJobs {
    /// The heterogeneous jobs that held nodes at the last poll, or were still split.
    watched: HashSet<JobId>,
    /// Jobs that lack their first component and are not split. Kept so that the whole queue is not read at every poll.
    checked: HashSet<JobId>,
}

impl SplitJobs {
    /// A job is split if its first component waits while another does not. The other may also have ended: if the
    /// failed node is still alive, it reports the end of the batch script, which ends the components that still run.
    pub fn repair(&mut self, slurm: Client<'_>, allocated: &[Job]) -> Result<()> {
        let components = || allocated.iter().filter(|job| is_component(job));
        let present = HashSet::<_>::from_iter(components().map(|job| job.id.whole()));
        self.watched.extend(present.iter().cloned());
        let mut suspects = self.watched.clone();
        for job in components().filter(|job| is_first(job) || job.state == "COMPLETING") {
            suspects.remove(&job.id.whole());
        }
        self.checked
            .retain(|id| present.contains(id) && suspects.remove(id));
        if suspects.is_empty() {
            return Ok(());
        }
        let mut known = slurm.known_jobs()?;
        known.retain(|job| is_component(job) && suspects.contains(&job.id.whole()));
        let (waiting, others): (Vec<_>, Vec<_>) = known.iter().partition(|job| job.is_waiting());
        let requeued = waiting.iter().filter(|job| is_first(job));
        let requeued = HashSet::<_>::from_iter(requeued.map(|job| job.id.whole()));
        let split = others.iter().map(|job| job.id.whole());
        let split = HashSet::<_>::from_iter(split.filter(|id| requeued.contains(id)));
        for id in suspects.difference(&split) {
            self.watched.remove(id);
            self.checked.insert(id.clone());
        }
        // A split job stays watched, so the next poll shows whether this worked.
        requeue(slurm, &split)?;
        for id in &split {
            slurm.requeue_ended_components(id)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_order_that_evicts_a_component_splits_its_job() {
        let jobs = [("7+0", "cold"), ("7+1", "warm"), ("9", "other")].map(|(id, node)| Job {
            id: id.into(),
            nodes: vec![node.into()],
            ..Job::default()
        });
        let booting = HashSet::from(["cold".to_owned()]);
        for (node, kind, splits) in [
            ("cold", OrderKind::Release, true),
            ("cold", OrderKind::Replace, true),
            ("cold", OrderKind::Await, false),
            ("warm", OrderKind::Down, true),
            ("warm", OrderKind::Drain, false),
            ("other", OrderKind::Down, false),
        ] {
            let order = Order {
                node: node.into(),
                kind,
                reason: String::new(),
            };
            let (ids, _) = split_by(&[order], &jobs, &booting);
            let expected = HashSet::from_iter(splits.then(|| JobId::from("7")));
            assert_eq!(ids, expected, "{kind:?} {node}");
        }
    }
}
