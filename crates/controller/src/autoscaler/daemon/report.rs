//! Builds the daemon's answer to `status`.

use std::collections::BTreeMap;

use fleet::Work;
use proto::daemon::{NodeReport, Status};

use super::Daemon;
use crate::autoscaler::scheduler::shortage;
use crate::autoscaler::{published, spending};
use crate::problems;
use crate::storage::Folders;

impl Daemon {
    pub(super) fn status(&self) -> Status {
        let (state, now) = (&self.fleet.state, local::service::now());
        let mut nodes = BTreeMap::<String, NodeReport>::new();
        for pool in &self.published.config.pools {
            if let Some(why) = shortage(state, pool, now) {
                for node in pool.nodes.iter().take(pool.statics) {
                    nodes.entry(node.clone()).or_default().error = Some(why.into());
                }
            }
        }
        let registry = self.autoscaler.registry();
        for machine in self.listing.iter().flat_map(|listing| &listing.machines) {
            let beat = registry
                .heard
                .get(&machine.node)
                .map(|(beat, _)| beat)
                .filter(|beat| beat.machine == machine.id);
            let wanted = self
                .published
                .digest(&machine.node)
                .filter(|_| !self.published.is_pushed(&machine.node));
            let report = NodeReport {
                agent: beat.map(|beat| beat.condition.clone()),
                is_behind: wanted.is_some()
                    && beat.and_then(|beat| beat.applied.as_deref()) != wanted,
                error: beat
                    .filter(|beat| wanted.is_none() || beat.attempted.as_deref() == wanted)
                    .and_then(|beat| beat.error.clone())
                    .or(machine.trouble.clone()),
                waiting_for: None,
                machine: Some(machine.clone()),
            };
            nodes.insert(machine.node.clone(), report);
        }
        drop(registry);
        for (node, backoff) in state
            .backoffs
            .iter()
            .filter(|(_, backoff)| backoff.is_active(now))
            .chain(&state.stuck)
        {
            nodes.entry(node.clone()).or_default().error = Some(backoff.reason.clone());
        }
        for intent in state.intents.values() {
            let what = match intent.work {
                Work::Create(_) => "its machine to be made",
                Work::Delete(_) => "its machine to be deleted",
                Work::Rebuild(_) => "its machine to be rebuilt",
            };
            for node in intent.work.nodes() {
                let report = nodes.entry(node.into()).or_default();
                report.waiting_for = Some(what.into());
                match self.operations.note(&intent.key) {
                    Some((error, true)) => report.error = Some(error.clone()),
                    Some((note, false)) => report.waiting_for = Some(format!("{what}: {note}")),
                    None => {}
                }
            }
        }
        let is_current = self.decided_on.is_some() && self.decided_on == published::stamp().ok();
        Status {
            is_active: self.is_active,
            is_current,
            rollout: self.rollout_report(),
            grid: self
                .autoscaler
                .demand_store
                .as_ref()
                .map(|demand_store| demand_store.overview(&self.autoscaler)),
            problems: [problems::all(), self.warnings()].concat(),
            damaged_files: Folders::of_host().damaged_files(),
            nodes,
            spending: self.spending.clone(),
            shortages: (state.shortages.iter())
                .filter(|shortage| shortage.backoff.is_active(now))
                .cloned()
                .collect(),
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let budget = spending::check_budget(self.published.config.budget, self.spending.as_ref());
        let all = self.warnings.iter().cloned();
        all.chain(budget.map(|(text, _)| text)).collect()
    }
}
