//! Waits for the nodes that the daemon makes and sets up.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fleet::{MachineState, Pool};
use host::session::Session;
use host::wait::{self, Poll};
use proto::daemon::Status;
use slurm::client::Node;

use crate::Context;
use crate::scheduler::{Scheduler, daemon_status, is_ours_to_resume};
use crate::up::observed::Failure;
use crate::up::plan::grid;
use crate::up::plan::nodes::{can_be_replaced_now, is_settled_on_cloud};
use slurm::hostlist::short_list;

const DAEMON_START: Duration = Duration::from_secs(120);
/// A daemon that has just started has heard from every agent that lives by then.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(30);

/// Returns once each static node serves and each running node has its set-up, with those that can't for now.
pub fn wait_for_nodes(
    context: Context<'_>,
    control: &Session,
    pools: &[Pool],
) -> Result<Vec<Failure>> {
    let pulled = pools.iter().flat_map(|pool| {
        let nodes = pool
            .nodes
            .iter()
            .enumerate()
            .map(move |(index, node)| (node.as_str(), index < pool.statics, pool));
        nodes.filter(|(_, is_static, pool)| !(*is_static && pool.is_pushed))
    });
    let pulled: Vec<_> = pulled.collect();
    let Some(boot_seconds) = pulled.iter().map(|(.., pool)| pool.boot_seconds).max() else {
        return Ok(Vec::new());
    };
    let names: HashSet<&str> = pulled.iter().map(|(node, ..)| *node).collect();
    let scheduler = Scheduler::on(control);
    let mut first_look = None;
    wait_until_settled(context, control, boot_seconds, |status| {
        let may_be_heard = first_look.get_or_insert_with(Instant::now).elapsed() < FIRST_HEARTBEAT;
        // After the daemon has answered, so that its orders show.
        let nodes = scheduler
            .client()
            .partitions_nodes()
            .context("slurmctld stopped answering")?;
        let drained = nodes.iter().filter(|node| {
            names.contains(&*node.name) && is_ours_to_resume(node) && !node.state.is_invalid()
        });
        // It was emptied for its new set-up, and must get no job before it has that.
        let (held, due): (Vec<_>, Vec<_>) =
            drained.map(|node| node.name.clone()).partition(|name| {
                let report = status.nodes.get(name).filter(|report| report.is_behind);
                let machine = report.and_then(|report| report.machine.as_ref());
                machine.is_some_and(|machine| machine.state == MachineState::Running)
            });
        scheduler.client().resume(&due)?;
        let held = HashSet::<&str>::from_iter(held.iter().map(String::as_str));
        let nodes: HashMap<&str, &Node> = nodes.iter().map(|node| (&*node.name, node)).collect();
        let awaits_rollout = HashSet::<&String>::from_iter(&status.rollout.behind);
        let mut unsettled = Vec::new();
        for (name, is_static, pool) in &pulled {
            let report = status.nodes.get(*name).cloned().unwrap_or_default();
            let is_outdated = report.machine.as_ref().is_some_and(|machine| {
                machine.template != pool.template && !awaits_rollout.contains(&machine.node)
            });
            let serves = |node: &&Node| {
                status.rollout.out.contains_key(*name)
                    || is_settled_on_cloud(node) && !(is_outdated && can_be_replaced_now(node))
            };
            let is_running = report
                .machine
                .is_some_and(|machine| machine.state == MachineState::Running);
            let has_agent = report.agent.is_some()
                || may_be_heard
                    && nodes
                        .get(name)
                        .is_some_and(|node| node.state.is_responding());
            let is_behind =
                is_running && report.is_behind && (*is_static || has_agent || held.contains(name));
            let is_queued =
                pool.queue_seconds.is_some() && !is_running && report.waiting_for.is_some();
            if is_behind || *is_static && !nodes.get(name).is_some_and(serves) {
                let queued = report.waiting_for.filter(|_| is_queued);
                let queued =
                    queued.map(|awaited| format!("the node is still waiting for {awaited}"));
                unsettled.push((*name, report.error.or(queued)));
            }
        }
        Ok(unsettled)
    })
}

/// Likewise for a cluster without Slurm.
pub fn wait_for_grid(
    context: Context<'_>,
    control: &Session,
    pools: &[Pool],
) -> Result<Vec<Failure>> {
    let boot_seconds = pools.iter().map(|pool| pool.boot_seconds).max();
    wait_until_settled(context, control, boot_seconds.unwrap_or(0), |status| {
        let error = |node: &str| status.nodes.get(node)?.error.clone();
        let nodes = grid::unsettled(status, pools).into_iter();
        Ok(nodes.map(|node| (node, error(node))).collect())
    })
}

/// Waits while `look` gives a node that has had no error, and returns those that it still gives.
fn wait_until_settled<'n>(
    context: Context<'_>,
    control: &Session,
    boot_seconds: u64,
    mut look: impl FnMut(&Status) -> Result<Vec<(&'n str, Option<String>)>>,
) -> Result<Vec<Failure>> {
    let mut unsettled: Vec<(&str, Option<String>)> = Vec::new();
    let outcome = wait::until(
        "the node to join",
        Duration::from_secs(2 * boot_seconds),
        || {
            let status = current_status(context, control)?;
            let now = look(&status)?;
            // An error stands while the daemon tries again.
            let mut earlier = HashMap::<_, _>::from_iter(unsettled.drain(..));
            for (node, error) in now {
                unsettled.push((node, error.or(earlier.remove(node).flatten())));
            }
            let late = unsettled.iter().filter(|(_, error)| error.is_none());
            let late = Vec::from_iter(late.map(|(node, _)| *node));
            if late.is_empty() {
                return Ok(Poll::Ready(()));
            }
            let what = format!("waiting for {} to join and be set up", short_list(&late));
            context.console.progress(None, &what);
            Ok(Poll::Pending(status.problems.join("; ")))
        },
    );
    let of_the_late = match outcome {
        Err(error) if unsettled.is_empty() => return Err(error),
        Err(error) => format!("{error:#}"),
        Ok(()) => String::new(),
    };
    let failure = |(node, error): (&str, Option<String>)| Failure {
        host: node.into(),
        error: format!(
            "{}; the daemon keeps trying",
            error.as_ref().unwrap_or(&of_the_late).trim_end_matches('.')
        ),
    };
    Ok(unsettled.into_iter().map(failure).collect())
}

/// Once the daemon has taken up what `up` gave it.
fn current_status(context: Context<'_>, control: &Session) -> Result<Status> {
    wait::until("the daemon", DAEMON_START, || {
        let why = match daemon_status(control) {
            Ok(status) if status.is_current => return Ok(Poll::Ready(status)),
            Ok(status) => status.problems.join("; "),
            Err(error) => format!("{error:#}"),
        };
        context.console.progress(None, "waiting for the daemon");
        let advice = "see `slurmyard logs slurmyard-daemon`";
        Ok(Poll::Pending(match why.is_empty() {
            true => advice.into(),
            false => format!("{why}; {advice}"),
        }))
    })
}
