//! What the daemon says when asked, and in its log.

use std::collections::BTreeMap;

use fleet::{Event, Memory, Order, OrderKind, Pool, Time, Work};
use proto::daemon::{NodeReport, Status};

use super::{Daemon, spending};
use crate::storage::Folders;
use crate::troubles;
use local::service::log;

impl Daemon {
    pub(super) fn status(&self) -> Status {
        let (memory, now) = (&self.fleet.memory, local::service::now());
        let mut nodes = BTreeMap::<String, NodeReport>::new();
        for pool in &self.published.config.pools {
            if let Some(why) = shortage(memory, pool, now) {
                for node in pool.nodes.iter().take(pool.statics) {
                    nodes.entry(node.clone()).or_default().error = Some(why.into());
                }
            }
        }
        let roster = self.shared.roster();
        for machine in self.listing.iter().flat_map(|it| &it.machines) {
            let beat = roster
                .heard
                .get(&machine.node)
                .map(|(beat, _)| beat)
                .filter(|it| it.machine == machine.id);
            let wanted = self
                .published
                .digest(&machine.node)
                .filter(|_| !self.published.is_pushed(&machine.node));
            let report = NodeReport {
                agent: beat.map(|it| it.condition.clone()),
                is_behind: wanted.is_some() && beat.and_then(|it| it.applied.as_deref()) != wanted,
                error: beat
                    .filter(|it| wanted.is_none() || it.attempted.as_deref() == wanted)
                    .and_then(|it| it.error.clone())
                    .or(machine.trouble.clone()),
                waiting_for: None,
                machine: Some(machine.clone()),
            };
            nodes.insert(machine.node.clone(), report);
        }
        drop(roster);
        for (node, setback) in memory
            .setbacks
            .iter()
            .filter(|(_, it)| it.holds(now))
            .chain(&memory.stuck)
        {
            nodes.entry(node.clone()).or_default().error = Some(setback.reason.clone());
        }
        for intent in memory.intents.values() {
            let what = match intent.work {
                Work::Create(_) => "its machine to be made",
                Work::Delete(_) => "its machine to be deleted",
                Work::Rebuild(_) => "its machine to be rebuilt",
            };
            for node in intent.work.nodes() {
                let report = nodes.entry(node.into()).or_default();
                report.waiting_for = Some(what.into());
                match self.errands.note(&intent.key) {
                    Some((error, true)) => report.error = Some(error.clone()),
                    Some((note, false)) => report.waiting_for = Some(format!("{what}: {note}")),
                    None => {}
                }
            }
        }
        let is_current =
            self.decided_on.is_some() && self.decided_on == super::published::stamp().ok();
        Status {
            is_active: self.is_active,
            is_current,
            rollout: self.rollout_report(),
            grid: self
                .shared
                .book
                .as_ref()
                .map(|it| it.overview(&self.shared)),
            problems: [troubles::all(), self.warnings()].concat(),
            damaged_files: Folders::of_host().damaged_files(),
            nodes,
            spending: self.spending.clone(),
            shortages: (memory.shortages.iter())
                .filter(|it| it.setback.holds(now))
                .cloned()
                .collect(),
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let budget = spending::judge(self.published.config.budget, self.spending.as_ref());
        let all = self.warnings.iter().cloned();
        all.chain(budget.map(|(text, _)| text)).collect()
    }
}

/// Why none of a pool's choices can be had now.
pub fn shortage<'m>(memory: &'m Memory, pool: &Pool, now: Time) -> Option<&'m str> {
    let short = || {
        let all = memory.shortages.iter();
        all.filter(|it| it.pool == pool.name && it.setback.holds(now))
    };
    let is_short = |choice: &fleet::Choice| short().any(|it| it.choice == *choice);
    let is_exhausted = memory.settled_choices(pool).iter().all(is_short);
    short()
        .next_back()
        .filter(|_| is_exhausted)
        .map(|it| &*it.setback.reason)
}

pub fn of_order(Order { node, kind, reason }: &Order) -> Event {
    let text = match kind {
        OrderKind::Drain => format!("drained: {reason}"),
        OrderKind::Doom => format!("drained, to be replaced: {reason}"),
        OrderKind::Down => format!("set down: {reason}"),
        OrderKind::Release => format!("given up: {reason}"),
        OrderKind::Await => format!("still starting: {reason}"),
        OrderKind::Return => "back in service".into(),
    };
    Event {
        node: node.clone(),
        text,
    }
}

/// One line for all the nodes that an event befell, and only so many lines.
pub fn log_events(events: &[Event]) {
    const MOST_LINES: usize = 200;
    let mut alike = BTreeMap::<&str, Vec<&str>>::new();
    for Event { node, text } in events {
        alike.entry(text).or_default().push(node);
    }
    for (text, nodes) in alike.iter().take(MOST_LINES) {
        log(&format!(
            "{:.2000}: {}",
            slurm::hostlist::fold(nodes),
            local::service::one_line(text)
        ));
    }
}
