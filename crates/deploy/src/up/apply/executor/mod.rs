//! Applies a plan to the machines stage by stage, and rolls back a configuration that Slurm rejects.

mod check;
mod finish;
mod grid;
mod rolling_upgrade;

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use anyhow::{Context as _, Result, bail};
use host::command::Run;
use host::session::Session;
use host::{Action, Change, Stage, Subject, parallel};
use spec::{Cluster, Role};

use super::accounts::Accounts;
use super::rollback::Rollback;
use super::{builds, slurmctld};
use crate::up::observed::{Failure, Observed};
use crate::up::plan::{LossKind, Plan};
use crate::up::report::{self, Deployed, Located, Probe};
use crate::up::request::Request;

use crate::Context;
use crate::hosts::{Hosts, has_any};
use crate::scheduler::Scheduler;
use crate::state::State;
use crate::{backup, orphaned_jobs};

pub struct Executor<'a> {
    request: &'a Request<'a>,
    context: Context<'a>,
    cluster: &'a Cluster,
    hosts: &'a Hosts,
    control: &'a Session,
    observed: &'a Observed,
    plan: &'a Plan,
    state: State,
    /// The machines with something to change, less those that have failed.
    changing: Vec<&'a str>,
    done: Vec<Located>,
    failures: Vec<Failure>,
    notes: Vec<String>,
}

type Outcome<'a> = (&'a str, Result<Vec<Change>>);

impl<'a> Executor<'a> {
    /// `done` is what has been done already, as to the machines themselves.
    pub fn new(
        request: &'a Request<'a>,
        hosts: &'a Hosts,
        observed: &'a Observed,
        plan: &'a Plan,
        state: State,
        done: Vec<Located>,
    ) -> Result<Self> {
        let cluster = &request.loaded.cluster;
        // A restore stops services that the plan saw running.
        let changing = plan
            .host_changes
            .iter()
            .filter(|(_, changes)| !changes.is_empty() || state.restoring.is_some());
        Ok(Self {
            request,
            context: request.context,
            cluster,
            hosts,
            control: hosts.session(cluster.control_host())?,
            observed,
            plan,
            changing: changing.map(|(name, _)| name.as_str()).collect(),
            state,
            done,
            failures: observed.unreachable.clone(),
            notes: plan.warnings.clone(),
        })
    }

    pub fn run(mut self) -> Result<Deployed> {
        if let Some(mut stored) = self.observed.stored.clone() {
            if self.observed.is_state_lost {
                replace_lost_state(self.control, &stored)?;
            }
            // Even with --limit, an id is recorded before any machine gets it.
            stored.update(self.control, |stored| stored.ids = self.state.ids.clone())?;
        }
        let probe = if self.done.is_empty() && !self.plan.has_work {
            if self.cluster.has_slurm() && self.request.limit.includes_controller() {
                // This writes nothing, unless the last good configuration is missing or damaged.
                self.commit()?;
            }
            self.notes.extend(
                self.plan
                    .accounting
                    .iter()
                    .flat_map(|plan| plan.notes.clone()),
            );
            Probe::Skipped {
                reason: "nothing changed".into(),
            }
        } else if !self.cluster.has_slurm() {
            self.change_grid()?
        } else if self.request.limit.includes_controller() {
            self.change()?
        } else {
            self.change_within_limit()?
        };
        Ok(Deployed {
            cluster: self.cluster.name.clone(),
            generation: self.state.generation,
            changes: report::grouped(self.done),
            failures: self.failures,
            behind: self.observed.awaiting_rollout.clone(),
            probe,
            limitations: self.state.applied.limitations,
            notes: self.notes,
        })
    }

    /// Only machines change, and Slurm's configuration, its accounts and the state stay as they are.
    fn change_within_limit(&mut self) -> Result<Probe> {
        self.prepare_machines()?;
        self.update_backup_controller();
        let probe = self.check_nodes(self.everywhere(Stage::Clients))?;
        self.record(self.everywhere(Stage::Finish));
        Ok(probe)
    }

    fn change(&mut self) -> Result<Probe> {
        let before = self.state.applied.clone();
        self.done.extend(self.state_repair());
        if let Some(archive) = &self.request.archive {
            let is_database_damaged = archive.send(
                self.context,
                self.cluster.control_host(),
                self.control,
                self.observed.stored.as_ref(),
            )?;
            // slurmdbd can no more start on a damaged database than on a later release's.
            if let Some(restoring) = self
                .state
                .restoring
                .as_mut()
                .filter(|restoring| restoring.overwrites)
            {
                restoring.crosses_releases |= is_database_damaged;
            }
        }
        (self.state.unfinished, self.state.is_down) = (true, false);
        if self
            .done
            .iter()
            .any(|(_, change)| change.action == Action::Start && change.subject == Subject::Machine)
        {
            self.state.orphans_before = Some(orphaned_jobs::controller_time(self.control)?);
        }
        self.state.write(self.control)?;
        let accounts = self.accounts()?;
        self.prepare_fleet()?;
        self.prepare_machines()?;
        self.load_backup()?;
        // slurmdbd takes four times as long over each account while it has a slurmctld to tell.
        let has_many_new_accounts = self.state.generation == 0
            && self.cluster.accounting.accounts.len() > 10
            && !(self.observed.wanted.release).is_some_and(slurm::Version::loads_users_quickly);
        // An older queue's jobs need their associations from the moment that those are enforced.
        if has_many_new_accounts || self.state.is_adopting() || self.has_new_database(&accounts)? {
            let early = accounts.reconcile_before_slurmctld(&mut self.state)?;
            self.done.extend(report::accounting_changes(&early));
        }
        let added = accounts.add_partition_qos(&mut self.state)?;
        self.done.extend(report::accounting_changes(&added));
        self.update_controller()?;
        backup::settle(self.context, self.control)?;
        self.update_backup_controller();

        let mut state = self.state.clone();
        let (reconciled, outcomes) = parallel::both(
            || accounts.reconcile(&mut state),
            || self.everywhere(Stage::Clients),
        );
        self.state = state;
        if reconciled
            .as_ref()
            .is_ok_and(|plan| accounts.needs_reconfigure(plan))
        {
            self.notes.extend(slurmctld::reconfigure(self.control)?);
        }
        let probe = match self.check_nodes(outcomes) {
            Ok(probe) => probe,
            Err(error) => {
                let error = (self.rollback()).after_nodes_failed(
                    self.observed,
                    &mut self.state,
                    before,
                    error,
                );
                // The state keeps them for the next `up`, if this fails too.
                let overrides = self.state.overrides.as_deref().unwrap_or_default();
                let _ = slurmctld::restore_overrides(self.control, overrides);
                return Err(error);
            }
        };
        let reconciled = reconciled?;
        self.done.extend(report::accounting_changes(&reconciled));
        self.notes.extend(reconciled.notes);
        if let Some(time) = self.state.orphans_before.take() {
            self.notes
                .extend(orphaned_jobs::requeue(self.hosts, self.control, time)?);
        }
        backup::put_back_outcomes(self.context, self.control)?;

        self.finish()?;
        Ok(probe)
    }

    /// Any save of the state makes this repair.
    fn state_repair(&self) -> Option<Located> {
        let (host, change) = self.plan.state_repair.clone()?;
        Some((Some(host), change))
    }

    fn accounts(&self) -> Result<Accounts<'a>> {
        Ok(Accounts {
            cluster: self.cluster,
            database: Scheduler::on_accounting(self.hosts.session(self.cluster.accounting_host())?),
            control: self.control,
        })
    }

    /// The queue is older than the database, which was lost or has moved.
    fn has_new_database(&self, accounts: &Accounts<'_>) -> Result<bool> {
        let has_moved = self
            .plan
            .losses
            .iter()
            .any(|loss| loss.kind == LossKind::Database);
        if self.state.generation == 0 || self.plan.accounting.is_some() && !has_moved {
            return Ok(false);
        }
        Ok(accounts.database.client().register(&self.cluster.name)?)
    }

    fn slurmdbd_waits_for_backup(&self) -> bool {
        self.state
            .restoring
            .is_some_and(|restoring| restoring.crosses_releases)
    }

    fn load_backup(&mut self) -> Result<()> {
        let slurmdbd_waits = self.slurmdbd_waits_for_backup();
        let note = backup::load(self.context, self.cluster, self.hosts, &mut self.state)?;
        self.notes.extend(note);
        if slurmdbd_waits {
            let name = self.cluster.accounting_host();
            let changes = self.apply(name, Stage::Accounting);
            let changes = changes.with_context(|| format!("on {name}"))?;
            self.done.extend(report::on(name, changes));
        }
        Ok(())
    }

    fn prepare_fleet(&mut self) -> Result<()> {
        let Some(fleet) = &self.observed.fleet else {
            return Ok(());
        };
        self.context
            .provider
            .prepare_fleet(fleet, self.context.console)?;
        self.done
            .extend(fleet.changes.iter().map(|change| (None, change.clone())));
        for (name, changes) in &self.observed.node_changes {
            self.done.extend(report::on(name, changes.clone()));
        }
        Ok(())
    }

    /// Everything that the controller's new configuration may rely on.
    fn prepare_machines(&mut self) -> Result<()> {
        self.prepare(&self.changing.clone())
    }

    fn prepare(&mut self, names: &[&'a str]) -> Result<()> {
        let names: HashSet<&str> = names.iter().copied().collect();
        let due = |this: &Self| {
            Vec::from_iter(
                this.changing
                    .iter()
                    .copied()
                    .filter(|name| names.contains(name)),
            )
        };
        let (control, accounting) = (self.cluster.control_host(), self.cluster.accounting_host());
        let waits_for_build = builds::is_needed(self.cluster);
        if waits_for_build {
            let prerequisites = |name| (name, self.apply(name, Stage::Prerequisites));
            self.record(parallel::map(due(self), prerequisites));
            let failed = builds::share(self.context, self.cluster, self.hosts, &due(self))?;
            self.record(
                failed
                    .into_iter()
                    .map(|(name, error)| (name, Err(error)))
                    .collect(),
            );
        }
        // A machine waits only for the file servers, and then goes on at its own pace.
        let due = due(self);
        let servers = self.cluster.hosts_with(Role::Storage);
        let servers = servers.filter(|name| due.contains(name));
        let servers: HashMap<&str, OnceLock<()>> =
            servers.map(|name| (name, OnceLock::new())).collect();
        let prepare = |name| {
            let prerequisites = if waits_for_build {
                Ok(Vec::new())
            } else {
                self.apply(name, Stage::Prerequisites)
            };
            servers.get(name).map(|served| served.set(()));
            let mut changes = prerequisites?;
            servers.values().for_each(|served| *served.wait());
            changes.extend(self.apply(name, Stage::Base)?);
            if let Some(setup) =
                (self.observed.database_setup.as_ref()).filter(|_| name == accounting)
            {
                backup::reset_unless_it_starts(
                    self.context,
                    name,
                    self.hosts.session(name)?,
                    setup,
                )?;
            }
            if name == accounting && !self.slurmdbd_waits_for_backup() {
                changes.extend(self.apply_or_roll_back(name, Stage::Accounting)?);
            }
            Ok(changes)
        };
        let outcomes = parallel::map(due.iter().copied(), |name| (name, prepare(name)));
        self.record(outcomes);
        match self
            .failures
            .iter()
            .find(|failure| failure.host == control || failure.host == accounting)
        {
            Some(Failure { host, error }) => bail!("on {host}: {error}"),
            None => Ok(()),
        }
    }

    fn update_controller(&mut self) -> Result<()> {
        self.apply_to_controller()?;
        self.state.update(self.control, |state| {
            state.applied = self.plan.applied.clone();
            (state.parked_jobs, state.parked_reservations) = Default::default();
            state.unlisted_queue_conf = self.observed.wanted_conf.clone();
        })
    }

    fn apply_to_controller(&mut self) -> Result<()> {
        let name = self.cluster.control_host();
        if let Some(change) = &self.plan.reconfiguration {
            (self.state).update(self.control, |state| {
                state.overrides = Some(change.overrides.clone());
                state.closed_partitions = self.plan.closed_partitions.clone();
            })?;
        }
        let changes = self.apply_or_roll_back(name, Stage::Control);
        // After a rollback too, which is a reconfigure like any other.
        let overrides = self.state.overrides.as_deref().unwrap_or_default();
        let refusals = slurmctld::restore_overrides(self.control, overrides);
        let changes = changes.with_context(|| format!("on {name}"))?;
        self.notes.extend(refusals?);
        // A restart, unlike a reconfigure, reopens the partitions that an administrator closed.
        for partition in &self.cluster.partitions {
            if let Some(state) = self.state.closed_partitions.get(&partition.name) {
                Scheduler::on(self.control)
                    .client()
                    .set_partition_state(&partition.name, state)?;
            }
        }
        (self.state).update(self.control, |state| state.closed_partitions.clear())?;
        self.done.extend(report::on(name, changes));
        Ok(())
    }

    fn update_backup_controller(&mut self) {
        let backups = self
            .cluster
            .hosts_with(Role::Control)
            .skip(1)
            .filter(|name| self.changing.contains(name));
        let outcomes = backups
            .map(|name| (name, self.apply(name, Stage::Control)))
            .collect();
        self.record(outcomes);
    }

    fn rollback(&self) -> Rollback<'a> {
        Rollback {
            context: self.context,
            hosts: self.hosts,
        }
    }

    fn everywhere(&self, stage: Stage) -> Vec<Outcome<'a>> {
        parallel::map(self.changing.iter().copied(), |name| {
            (name, self.apply(name, stage))
        })
    }

    fn apply(&self, name: &str, stage: Stage) -> Result<Vec<Change>> {
        let console = self.context.console;
        let outcome = self
            .hosts
            .session(name)?
            .apply(stage, &|what| console.progress(Some(name), what));
        console.finished(name);
        outcome
    }

    fn apply_or_roll_back(&self, name: &str, stage: Stage) -> Result<Vec<Change>> {
        self.apply(name, stage)
            .map_err(|error| self.rollback().after_failure(name, error))
    }

    fn record(&mut self, outcomes: Vec<Outcome<'a>>) {
        for (name, outcome) in outcomes {
            match outcome {
                Ok(changes) => self.done.extend(report::on(name, changes)),
                Err(error) => {
                    self.changing.retain(|other| *other != name);
                    self.failures.push(Failure {
                        host: name.into(),
                        error: format!("{error:#}"),
                    });
                }
            }
        }
    }

    fn has_failed(&self, name: &str) -> bool {
        self.failures.iter().any(|failure| failure.host == name)
    }
}

/// Saves a backup's state in place of one that was lost, and keeps any damaged copy beside it.
fn replace_lost_state(control: &Session, stand_in: &State) -> Result<()> {
    for path in host::STATE_COPIES {
        if has_any(control, &[path])? {
            control.stdout(&Run::new(["mv", "--", path, &format!("{path}.damaged")]))?;
        }
    }
    stand_in.write(control)
}
