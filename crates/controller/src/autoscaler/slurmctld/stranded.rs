//! The jobs and nodes that a restart or a reconfigure of slurmctld leaves unusable.

use slurm::client::{Job, Node};

/// Slurm looks for a job on its node only after `BatchStartTimeout` and a message's timeout, which are 20 s by default.
const LAUNCH_SECONDS: u64 = 25;

/// The nodes that may never have been told to launch a batch job.
///
/// A slurmctld that is stopping drops its launches, and the next one shows those jobs as running. It requeues such a
/// job when the node next registers, which otherwise takes half an hour.
pub fn hosts_of_unlaunched(jobs: &[Job], now: u64) -> impl Iterator<Item = &String> {
    let is_unlaunched = move |job: &&Job| {
        job.is_batch
            && job.state == "RUNNING"
            && job.reason == "Prolog"
            && job.started.is_some_and(|time| time + LAUNCH_SECONDS < now)
    };
    jobs.iter().filter(is_unlaunched).map(|job| &job.host)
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
        assert_eq!(Vec::from_iter(hosts_of_unlaunched(&jobs, 1000)), ["lost"]);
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
