//! The checks that a cluster must pass after a change.

mod policy;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use host::command::{Run, last_lines};
use host::session::Session;
use host::wait::{self, Poll};
use slurm::client::Node;
use spec::{Cluster, Partition};

use super::report::{Failure, Probe};
use crate::Context;
use crate::hosts::Hosts;
use crate::scheduler::{Scheduler, is_ours_to_resume};
use slurm::hostlist::short_list;

const REGISTRATION: Duration = Duration::from_secs(90);
const PROBE: Duration = Duration::from_secs(120);

/// Waits for these nodes to register, and returns to service those that we took out.
///
/// Gives all nodes as they then are, and those that never registered.
pub fn nodes(
    context: Context<'_>,
    hosts: &Hosts,
    control: &Session,
    expected: &[&str],
) -> Result<(Vec<Node>, Vec<Failure>)> {
    let scheduler = Scheduler::on_control(control);
    let wanted: HashSet<&str> = expected.iter().copied().collect();
    let (mut last, mut late) = (None, Vec::new());
    let outcome = wait::until("its slurmd to register", REGISTRATION, || {
        last = None;
        let nodes = last.insert(
            scheduler
                .client()
                .nodes()
                .context("slurmctld stopped answering")?,
        );
        let ours = nodes
            .iter()
            .filter(|node| wanted.contains(node.name.as_str()));
        let resumable = ours
            .clone()
            .filter(|node| is_ours_to_resume(node) && !node.state.is_invalid());
        scheduler
            .client()
            .resume(&resumable.map(|node| node.name.clone()).collect::<Vec<_>>())?;

        let ready: HashSet<&str> = ours
            .filter(|node| is_settled(node))
            .map(|node| node.name.as_str())
            .collect();
        late = expected
            .iter()
            .copied()
            .filter(|name| !ready.contains(name))
            .collect();
        if late.is_empty() {
            return Ok(Poll::Ready(()));
        }
        context.console.progress(
            None,
            &format!(
                "waiting for {} to register with slurmctld",
                short_list(&late)
            ),
        );
        Ok(Poll::Pending(String::new()))
    });
    let (nodes, error) = match (last, outcome) {
        (None, Err(error)) => return Err(error),
        (nodes, Ok(())) => return Ok((nodes.unwrap_or_default(), Vec::new())),
        (Some(nodes), Err(error)) => (nodes, error),
    };
    let failure = |name: &str| {
        let node = nodes.iter().find(|node| node.name == name);
        let state = node.map_or("unknown".into(), |node| {
            format!(
                "{} {}",
                node.state,
                node.reason.as_deref().unwrap_or_default()
            )
        });
        let error = format!(
            "{error:#}; to Slurm it is {}{}",
            state.trim(),
            slurmd_log(hosts, name)
        );
        Failure {
            host: name.into(),
            error,
        }
    };
    let failures = late.into_iter().map(failure).collect();
    Ok((nodes, failures))
}

/// In service, or out of it by an administrator's wish.
pub fn is_settled(node: &Node) -> bool {
    let state = &node.state;
    let is_set_down = state.is_down() && node.reason.as_deref() != Some("Not responding");
    !state.is_invalid() && !is_ours_to_resume(node) && (state.is_responding() || is_set_down)
}

/// Tries the submit policy, and runs a job.
pub fn probe(
    context: Context<'_>,
    cluster: &Cluster,
    hosts: &Hosts,
    idle: &HashSet<&str>,
) -> Result<Probe> {
    let control = hosts.session(cluster.control_host())?;
    if cluster.has_submit_policy() {
        let revision =
            policy::probe(cluster, control).context("the submit policy is not in force")?;
        let proof = format!("the submit policy is live: revision {revision} answered a probe");
        context.console.note(&proof);
    }
    probe_job(context, cluster, hosts, control, idle)
}

/// Runs a job on a node that is idle now. It never waits for a busy one.
pub fn probe_job(
    context: Context<'_>,
    cluster: &Cluster,
    hosts: &Hosts,
    control: &Session,
    idle: &HashSet<&str>,
) -> Result<Probe> {
    let skipped = |reason: &str| {
        Ok(Probe::Skipped {
            reason: reason.into(),
        })
    };
    if idle.is_empty() {
        return skipped("no node is idle");
    }
    let Some((partition, node)) = choose(cluster, idle) else {
        return skipped("no idle node is in a partition that is open to root");
    };
    context
        .console
        .progress(None, &format!("waiting for a probe job on {node}"));
    let srun = Run::new([
        "srun",
        "--job-name=slurmyard-probe",
        "--immediate=5",
        "--time=1",
        "--ntasks=1",
    ])
    .args([
        "--mpi=none",
        "--partition",
        &partition.name,
        "--nodelist",
        node,
        "true",
    ]);
    let error = match control.output(&srun.timeout(PROBE)) {
        Ok(output) if output.code == 0 => return Ok(Probe::Passed { node: node.into() }),
        Ok(output) => output.last_words(),
        Err(error) => format!(" {error:#}"),
    };

    let scheduler = Scheduler::on_control(control);
    let nodes = scheduler
        .client()
        .nodes()
        .context("slurmctld stopped answering")?;
    let drained = nodes
        .iter()
        .find(|now| now.name == node && now.state.is_drained());
    match drained.and_then(|node| node.reason.as_deref()) {
        // The next `up` then resumes the node, and tries again.
        Some(reason) => {
            scheduler.take_out(&[node.into()], &format!("the probe job failed: {reason}"))?
        }
        None if error.contains("Unable to allocate resources") => {
            return skipped(&format!("Slurm would not start it at once:{error}"));
        }
        None => {}
    }
    bail!(
        "the probe job failed on {node}:{error}{}",
        slurmd_log(hosts, node)
    )
}

fn choose<'a>(cluster: &'a Cluster, idle: &HashSet<&str>) -> Option<(&'a Partition, &'a str)> {
    let is_open = |partition: &&Partition| {
        partition.allow_accounts.is_empty() && partition.allow_qos.is_empty()
    };
    let mut partitions: Vec<&Partition> = cluster.partitions.iter().filter(is_open).collect();
    partitions.sort_by_key(|partition| !partition.default);
    partitions.into_iter().find_map(|partition| {
        let nodesets = cluster
            .nodesets
            .iter()
            .filter(|nodeset| partition.nodesets.contains(&nodeset.name));
        let node = nodesets
            .flat_map(|nodeset| &nodeset.nodes)
            .find(|node| idle.contains(node.as_str()))?;
        Some((partition, node.as_str()))
    })
}

fn slurmd_log(hosts: &Hosts, node: &str) -> String {
    let journal = Run::new([
        "journalctl",
        "--no-pager",
        "--output=cat",
        "--lines=12",
        "--unit=slurmd",
    ]);
    let log = hosts
        .session(node)
        .and_then(|session| session.stdout(&journal));
    log.map(|log| format!("\nslurmd's log ends:{}", last_lines(&log)))
        .unwrap_or_default()
}
