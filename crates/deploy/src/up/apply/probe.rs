//! Proves that a changed cluster works, by trying its submit policy and running a job.

mod policy;
mod window;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use host::command::Run;
use host::session::Session;
use spec::{Cluster, Partition};

pub use self::window::held_nodes;
use super::registration::slurmd_log;
use crate::Context;
use crate::hosts::Hosts;
use crate::scheduler::Scheduler;
use crate::up::report::Probe;

const TIMEOUT: Duration = Duration::from_secs(120);

pub fn run(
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
    let held = held_nodes(control)?;
    let free = HashSet::from_iter(
        idle.iter()
            .copied()
            .filter(|node| !held.contains_key(*node)),
    );
    let Some((partition, node)) = choose(cluster, &free).or_else(|| choose(cluster, idle)) else {
        return skipped("no idle node is in a partition that is open to root");
    };
    context
        .console
        .progress(None, &format!("waiting for a probe job on {node}"));
    let mut srun = Run::new(slurm::client::launch::srun_probe(&partition.name, node));
    if let Some(window) = held.get(node) {
        srun = srun.env("SLURM_RESERVATION", window);
    }
    let error = match control.output(&srun.timeout(TIMEOUT)) {
        Ok(output) if output.code == 0 => return Ok(Probe::Passed { node: node.into() }),
        Ok(output) => output.last_words(),
        Err(error) => format!(" {error:#}"),
    };

    let scheduler = Scheduler::on(control);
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
            return skipped(&format!(
                "Slurm would not start the probe job at once:{error}"
            ));
        }
        None if is_lack_of_mpi(&error) => bail!(
            "a plain `srun` fails, because Slurm can't load the plugin that `MpiDefault` names:{error}\n\
             If this `up` installed Slurm, run `up` again, which falls back to pmi2. \
             Otherwise install the plugin and its library, or change `MpiDefault` in `[slurm.conf]`"
        ),
        None => {}
    }
    bail!(
        "the probe job failed on {node}:{error}{}",
        slurmd_log(hosts, node)
    )
}

fn is_lack_of_mpi(error: &str) -> bool {
    error.to_lowercase().contains("invalid mpi type")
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
