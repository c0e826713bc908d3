//! Brings Slurm's accounts, QOS and users in line with the file.

use anyhow::{Context as _, Result};
use host::session::Session;

use slurm::accounting::{self, Entity, Plan, Wanted};
use spec::Cluster;

use crate::scheduler::Scheduler;
use crate::state::State;
use crate::up::observe;

pub struct Accounts<'a> {
    pub cluster: &'a Cluster,
    pub database: Scheduler<'a>,
    pub control: &'a Session,
}

impl Accounts<'_> {
    /// slurmctld won't take a partition whose QOS is missing, so these come before it, still bare.
    pub fn add_partition_qos(&self, state: &mut State) -> Result<Plan> {
        let partitions = self.cluster.partitions.iter();
        let named =
            partitions.flat_map(|partition| partition.qos.iter().chain(&partition.allow_qos));
        let names: Vec<&str> = named.map(String::as_str).collect();
        if names.is_empty() {
            return Ok(Plan::default());
        }
        self.database.client().register(&self.cluster.name)?;
        let observed = self.database.client().accounting(&self.cluster.name)?;
        let plan =
            accounting::plan_bare_qos(&self.cluster.name, &names, &observed, &state.accounting);
        self.apply(plan, state)
    }

    /// All that can be done in a database that slurmctld has yet to register in.
    pub fn reconcile_before_slurmctld(&self, state: &mut State) -> Result<Plan> {
        self.database.client().register(&self.cluster.name)?;
        self.reconcile_to(self.cluster.accounting.clone().without_gpu_limits(), state)
    }

    pub fn reconcile(&self, state: &mut State) -> Result<Plan> {
        self.reconcile_to(self.cluster.accounting.clone(), state)
    }

    fn reconcile_to(&self, wanted: Wanted, state: &mut State) -> Result<Plan> {
        let plan = observe::accounting::diff(&self.database, self.cluster, wanted, state)?;
        anyhow::ensure!(plan.blockers.is_empty(), "{}", plan.blockers.join("\n"));
        let removals: Vec<_> = plan
            .changes
            .iter()
            .filter_map(|change| Some((change, change.removes.as_ref()?)))
            .collect();
        if !removals.is_empty() {
            let jobs = Scheduler::on(self.control).client().jobs()?;
            let in_use = removals.iter().find_map(|(change, removal)| {
                Some((change, jobs.iter().find(|job| removal.blocked_by(job))?))
            });
            if let Some((change, job)) = in_use {
                anyhow::bail!(
                    "can't remove {}, which job {} needs; run `up` again when it has ended",
                    change.subject,
                    job.id
                );
            }
        }
        self.apply(plan, state)
    }

    /// Before 25.11, slurmctld does not pass an account's new limits down to its sub-accounts. It also
    /// remembers each uid's name.
    pub fn needs_reconfigure(&self, plan: &Plan) -> bool {
        let is_parent = |name: &str| {
            self.cluster
                .accounting
                .accounts
                .values()
                .any(|account| account.parent.as_deref() == Some(name))
        };
        (plan.changes.iter()).any(|change| match (&change.subject, change.action) {
            (_, accounting::Action::Rename) => true,
            (Entity::Account(name), accounting::Action::Modify | accounting::Action::Reopen) => {
                is_parent(name)
            }
            _ => false,
        })
    }

    fn apply(&self, plan: Plan, state: &mut State) -> Result<Plan> {
        if !plan.commands.is_empty() {
            state.update(self.control, |state| {
                state.accounting = plan.owned_during.clone()
            })?;
            (self.database.with_timeout(plan.command_timeout()).client())
                .apply_accounting(&plan)
                .context("can't change Slurm's accounts")?;
        }
        state.update(self.control, |state| {
            state.accounting = plan.owned_after.clone()
        })?;
        Ok(plan)
    }
}
