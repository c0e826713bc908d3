//! Sees that the nodes work under the new configuration.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::{Executor, Outcome};
use crate::scheduler::Scheduler;
use crate::up::apply::{joining, probe, registration};
use crate::up::observed::Failure;
use crate::up::report::Probe;

impl<'a> Executor<'a> {
    /// An error here means that the configuration is at fault, not one machine.
    pub(super) fn check_nodes(&mut self, outcomes: Vec<Outcome<'a>>) -> Result<Probe> {
        let nodes = self
            .plan
            .applied
            .machines
            .iter()
            .filter(|machine| machine.nodeset.is_some() && machine.is_pushed);
        let working = |this: &Self| -> Vec<&str> {
            let names = nodes.clone().map(|machine| machine.name.as_str());
            names
                .filter(|name| !this.has_failed(name) && this.request.limit.includes(name))
                .collect()
        };
        let earlier_failures = self.failures.len();
        self.record(outcomes);
        let (mut now, late) =
            registration::wait(self.context, self.hosts, self.control, &working(self))?;
        self.failures.extend(late);

        let working = working(self);
        if let Some(Failure { host, error }) = self
            .failures
            .get(earlier_failures)
            .filter(|_| working.is_empty() && nodes.count() > 0)
        {
            bail!("no node works; on {host}: {error}");
        }
        let has_pulled = self
            .plan
            .applied
            .machines
            .iter()
            .any(|machine| !machine.is_pushed);
        if let Some(fleet) = self.observed.fleet.as_ref().filter(|_| {
            has_pulled
                && self.request.limit.includes_controller()
                && !self.has_failed(self.cluster.control_host())
        }) {
            self.failures.extend(joining::wait_for_nodes(
                self.context,
                self.control,
                &fleet.pools,
            )?);
            now = Scheduler::on(self.control).client().nodes()?;
        }
        let failed: HashSet<&str> = self
            .failures
            .iter()
            .map(|failure| failure.host.as_str())
            .collect();
        let resumed = self
            .plan
            .nodes
            .changes()
            .into_iter()
            .filter(|(name, _)| !failed.contains(name.as_str()));
        self.done.extend(
            resumed
                .map(|(name, change)| (Some(name), change))
                .collect::<Vec<_>>(),
        );
        // A rollout's reservation also puts a node in maintenance, but is no window.
        let held = match now.iter().any(crate::readiness::is_in_maintenance) {
            true => probe::held_nodes(self.control)?,
            false => Default::default(),
        };
        let idle = now.iter().filter(|node| {
            (node.state.is_idle() || node.state.is_idle_for_root() && held.contains_key(&node.name))
                && !failed.contains(&*node.name)
                && self.request.limit.includes(&node.name)
        });
        let idle: HashSet<&str> = idle.map(|node| node.name.as_str()).collect();
        probe::run(self.context, self.cluster, self.hosts, &idle)
    }
}
