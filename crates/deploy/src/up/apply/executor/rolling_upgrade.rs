//! Brings Slurm to a new release in the order that it demands: slurmdbd, slurmctld, then each node as it empties.
//! Other changes that need empty nodes, such as a patch release or a driver, go the same way.
//!
//! An ordinary change follows, for the other hosts and for the nodes that fetch their own set-up.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use host::command::Run;
use host::wait::{self, Poll};
use host::{Stage, parallel};
use spec::Role;

use super::Executor;
use crate::backup;
use crate::scheduler::Scheduler;
use crate::up::apply::registration;
use crate::up::plan::upgrade::{self, Upgrade};
use crate::up::report::{self, Located};
use slurm::hostlist::short_list;

const STOP_TIMEOUT: Duration = Duration::from_secs(600);

impl<'a> Executor<'a> {
    /// Gives the changes that were made. A node that fails stays drained, and the change that follows reports it.
    pub fn upgrade(
        mut self,
        upgrade: &'a Upgrade,
        drain_timeout: Duration,
    ) -> Result<Vec<Located>> {
        let (control, Upgrade { from, to, .. }) = (self.cluster.control_host(), upgrade);
        let old_release_serves = upgrade.is_unstarted && self.observed.live.is_some();
        if upgrade.moves_servers() && (old_release_serves || self.state.safety_copy.is_none()) {
            let made = backup::safety_copy(self.context, control, self.control);
            self.state.safety_copy = Some(made.with_context(|| {
                format!("Slurm was not upgraded from {from} to {to}, since no backup could be made; bring the cluster up with {from} first")
            })?);
        }
        (self.state.unfinished, self.state.is_down) = (true, false);
        self.state.applied.release = Some(*from);
        self.state.closed_partitions = self.plan.closed_partitions.clone();
        // The new release's commands could not ask for them again.
        self.state.overrides = self
            .plan
            .reconfiguration
            .as_ref()
            .map(|change| change.overrides.clone());
        self.state.write(self.control)?;

        self.upgrade_servers(upgrade).map_err(|error| {
            match self.state.safety_copy.as_ref().filter(|_| upgrade.moves_servers()) {
                Some(path) => anyhow!(
                    "{error:#}\nThe upgrade to {to} is unfinished, and was not rolled back. Fix the cause and run \
                     `up` again; {path} on {control} has the queue and accounting as {from} left them"
                ),
                None => error,
            }
        })?;
        self.upgrade_nodes(
            &upgrade.nodes,
            &format!("upgraded to Slurm {to}"),
            drain_timeout,
        )?;
        Ok(self.done)
    }

    /// Like [`Self::upgrade`], for the plan's `one_by_one`.
    pub fn change_one_by_one(mut self, drain_timeout: Duration) -> Result<Vec<Located>> {
        self.state.unfinished = true;
        self.state.write(self.control)?;
        self.change_servers(false)?;
        self.upgrade_nodes(&self.plan.one_by_one, "changed by `up`", drain_timeout)?;
        Ok(self.done)
    }

    fn upgrade_servers(&mut self, upgrade: &Upgrade) -> Result<()> {
        self.change_servers(upgrade.moves_servers())?;
        // The old release's configuration is nothing to roll back to.
        self.commit()?;
        let release = Some(upgrade.to);
        self.state
            .update(self.control, |state| state.applied.release = release)
    }

    fn change_servers(&mut self, converts_queue: bool) -> Result<()> {
        let controllers = Vec::from_iter(self.cluster.hosts_with(Role::Control));
        let accounting = self.cluster.accounting_host();
        // A controller gets its packages only once slurmdbd is known to work.
        let (first, second): (Vec<_>, Vec<_>) = upgrade::servers(self.cluster)
            .into_iter()
            .partition(|name| *name == accounting || !controllers.contains(name));
        self.prepare(&first)?;
        self.prepare(&second)?;
        let added = self.accounts()?.add_partition_qos(&mut self.state)?;
        self.done.extend(report::accounting_changes(&added));
        // A backup controller would take over with the old release, while the primary converts the queue.
        for backup in controllers.iter().skip(1).filter(|_| converts_queue) {
            if self.changing.contains(backup) {
                let stop = Run::new(["systemctl", "stop", "slurmctld"]);
                self.hosts
                    .session(backup)?
                    .stdout(&stop.timeout(STOP_TIMEOUT))?;
            }
        }
        self.apply_to_controller()?;
        self.update_backup_controller();
        Ok(())
    }

    fn upgrade_nodes(
        &mut self,
        nodes: &'a [String],
        changed: &str,
        timeout: Duration,
    ) -> Result<()> {
        let scheduler = Scheduler::on(self.control);
        let changing: HashSet<&str> = self.changing.iter().copied().collect();
        let mut waiting = Vec::from_iter(nodes.iter().map(String::as_str));
        waiting.retain(|name| changing.contains(name));
        wait::until("the nodes' jobs to end", timeout, || {
            // Each time, since a node that a health check had drained may be back.
            let names = Vec::from_iter(waiting.iter().map(ToString::to_string));
            scheduler.drain(&names, &format!("waiting to be {changed}"))?;
            let jobs = scheduler
                .client()
                .jobs()
                .context("slurmctld stopped answering")?;
            let busy: HashSet<&str> = jobs
                .iter()
                .flat_map(|job| &job.nodes)
                .map(String::as_str)
                .collect();
            let empty = Vec::from_iter(waiting.extract_if(.., |name| !busy.contains(name)));
            if !empty.is_empty() {
                self.upgrade_empty(empty)?;
            }
            if waiting.is_empty() {
                return Ok(Poll::Ready(()));
            }
            let list = short_list(&waiting);
            let what = format!(
                "waiting for the jobs on {list} to end, so that those nodes can be {changed}"
            );
            self.context.console.progress(None, &what);
            Ok(Poll::Pending(format!(
                "{list} has yet to be {changed}, and stays drained; the other nodes are in service. Run `up` again to go on"
            )))
        })
    }

    /// Upgrades nodes that have no job, and returns them to service.
    fn upgrade_empty(&mut self, mut nodes: Vec<&'a str>) -> Result<()> {
        self.prepare(&nodes)?;
        nodes.retain(|name| !self.has_failed(name));
        let start = |name: &&'a str| (*name, self.apply(name, Stage::Clients));
        self.record(parallel::map(&nodes, start));
        nodes.retain(|name| !self.has_failed(name));
        registration::wait(self.context, self.hosts, self.control, &nodes).map(drop)
    }
}
