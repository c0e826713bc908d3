//! What has changed between one poll of Slurm and the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use host::disk::Stored;
use proto::portal::{Node, Update};
use proto::tenants::{OPEN, RULES, Rules};
use slurm::client::QueueRow;

use super::listener::Listener;
use crate::poller::{Poller, Snapshot};

const MOST_EVENTS: u32 = 10_000;

/// Returns when the other controller is in charge, so that the portal goes there.
pub fn keep_sending(poller: &Arc<Poller>, listener: &Listener) -> Result<()> {
    let (mut round, mut last_event) = (0, 0);
    let mut sent: Option<(Arc<Snapshot>, Vec<Node>)> = None;
    while !listener.is_gone.load(Ordering::Relaxed) {
        let polled = poller.after(round);
        let is_late = std::mem::replace(&mut round, polled.round) == polled.round;
        let lateness = is_late.then(|| "Slurm has not answered for a minute".into());
        if let Some(problem) = polled.problem.or(lateness) {
            listener.send(&Update::QueueProblem(problem))?;
            continue;
        }
        let Some(snapshot) = polled.snapshot else {
            break;
        };
        let mut events = Vec::new();
        // Without the fleet's history the queue is still sent, and these follow once they can be read.
        if let Some(fleet) = poller.fleet.get()
            && let Ok(later) = fleet.store().events_after(last_event, MOST_EVENTS)
        {
            (events, last_event) = later;
        }
        let old_rows = sent.iter().flat_map(|(snapshot, _)| &snapshot.queue);
        let mut old: HashMap<u32, &QueueRow> = old_rows.map(|row| (row.number, row)).collect();
        let changed = (snapshot.queue.iter()).filter(|row| old.remove(&row.number) != Some(row));
        let changed = changed.map(|row| (&row.job()).into()).collect();
        let nodes = nodes(&snapshot);
        if !old.is_empty() {
            listener.expects_history.store(true, Ordering::Relaxed);
        }
        listener.send(&Update::Queue {
            nodes: (sent.as_ref().is_none_or(|(_, old)| *old != nodes)).then(|| nodes.clone()),
            present: (sent.is_none() || !old.is_empty())
                .then(|| snapshot.queue.iter().map(|row| row.number).collect()),
            changed,
            events,
        })?;
        sent = Some((snapshot, nodes));
    }
    Ok(())
}

fn nodes(snapshot: &Snapshot) -> Vec<Node> {
    let rules = Rules::load(RULES.as_ref())
        .ok()
        .flatten()
        .unwrap_or_default();
    let mut tenants = HashMap::new();
    for job in snapshot.jobs().filter(|job| !job.nodes.is_empty()) {
        let tenant = rules.tenant((&job).into());
        if tenant != OPEN {
            tenants.extend(job.nodes.into_iter().map(|node| (node, tenant.clone())));
        }
    }
    let describe = |node: &slurm::client::Node| Node {
        name: node.name.clone(),
        state: node.state.to_string(),
        reason: node.reason.clone(),
        cpus: node.cpus,
        allocated_cpus: node.allocated_cpus,
        memory_mib: node.memory_mib,
        tenant: tenants.get(&node.name).cloned(),
    };
    snapshot.nodes.iter().map(describe).collect()
}
