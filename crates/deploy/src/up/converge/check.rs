//! Sees that the nodes work under the new configuration.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::{Convergence, Outcome};
use crate::scheduler::Scheduler;
use crate::up::report::{Failure, Probe};
use crate::up::{joining, verify};

impl<'a> Convergence<'a> {
    /// An error here means that the configuration is at fault, not one machine.
    pub(super) fn check_nodes(&mut self, outcomes: Vec<Outcome<'a>>) -> Result<Probe> {
        let nodes = self
            .proposal
            .applied
            .machines
            .iter()
            .filter(|it| it.nodeset.is_some() && it.is_pushed);
        let working = |this: &Self| -> Vec<&str> {
            let names = nodes.clone().map(|it| it.name.as_str());
            names
                .filter(|name| !this.has_failed(name) && this.request.picks(name))
                .collect()
        };
        let earlier_failures = self.failures.len();
        self.record(outcomes);
        let (mut now, late) =
            verify::nodes(self.context, self.hosts, self.control, &working(self))?;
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
            .proposal
            .applied
            .machines
            .iter()
            .any(|it| !it.is_pushed);
        if let Some(publication) = self.proposal.publication.as_ref().filter(|_| {
            has_pulled
                && self.request.picks_controller()
                && !self.has_failed(self.cluster.control_host())
        }) {
            self.failures.extend(joining::wait_for_nodes(
                self.context,
                self.control,
                &publication.plan.pools,
            )?);
            now = Scheduler::on_control(self.control).client().nodes()?;
        }
        let failed: HashSet<&str> = self.failures.iter().map(|it| it.host.as_str()).collect();
        let resumed = self
            .proposal
            .risks
            .changes()
            .into_iter()
            .filter(|(name, _)| !failed.contains(name.as_str()));
        self.done.extend(
            resumed
                .map(|(name, change)| (Some(name), change))
                .collect::<Vec<_>>(),
        );
        let idle = now.iter().filter(|node| {
            node.state.is_idle() && !failed.contains(&*node.name) && self.request.picks(&node.name)
        });
        let idle: HashSet<&str> = idle.map(|node| node.name.as_str()).collect();
        verify::probe(self.context, self.cluster, self.hosts, &idle)
    }
}
