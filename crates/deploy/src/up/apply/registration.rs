//! Waits for the nodes that `up` has set up to register with slurmctld.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context as _, Result};
use host::command::{Run, last_lines};
use host::session::Session;
use host::wait::{self, Poll};
use slurm::client::Node;
use slurm::hostlist::short_list;

use crate::Context;
use crate::hosts::Hosts;
use crate::scheduler::{Scheduler, is_ours_to_resume};
use crate::up::observed::Failure;
use crate::up::plan::nodes::is_settled;

const TIMEOUT: Duration = Duration::from_secs(90);

/// Waits for these nodes to register, and returns to service those that we took out.
///
/// Gives all nodes as they then are, and those that never registered.
pub fn wait(
    context: Context<'_>,
    hosts: &Hosts,
    control: &Session,
    expected: &[&str],
) -> Result<(Vec<Node>, Vec<Failure>)> {
    let scheduler = Scheduler::on(control);
    let wanted: HashSet<&str> = expected.iter().copied().collect();
    let (mut last, mut late) = (None, Vec::new());
    let outcome = wait::until("the node's slurmd to register", TIMEOUT, || {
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
            "{error:#}; the node's state in Slurm is {}{}",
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

/// The end of the node's log, to append to an error.
pub fn slurmd_log(hosts: &Hosts, node: &str) -> String {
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
