//! Restarts slurmctld on its unchanged slurm.conf, and keeps its queue and what was set with `scontrol`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use host::command::Run;
use host::session::Session;
use host::wait;
use slurm::client::overrides::{Override, Target};
use spec::Cluster;

use super::slurmctld::{refuse_unless_queue_is_saved, restore_overrides};
use crate::scheduler::Scheduler;
use crate::slurm_conf::{SLURM_CONF, last_good, on_disk};
use crate::state::State;
use crate::up::plan::reconfiguration::overrides_to_keep;

const TIMEOUT: Duration = Duration::from_secs(600);

pub struct SlurmctldRestart {
    overrides: Vec<Override>,
    closed_partitions: BTreeMap<String, String>,
}

impl SlurmctldRestart {
    /// Fails if a restart would lose anything.
    pub fn prepare(cluster: &Cluster, control: &Session) -> Result<Self> {
        ensure!(
            crate::hosts::read(control, SLURM_CONF)? == last_good(control)?,
            "slurm.conf was edited by hand, and a restart of slurmctld would apply the edit; run `slurmyard up`"
        );
        let conf = on_disk(control)?.context("the controller has no slurm.conf")?;
        refuse_unless_queue_is_saved(control, &conf)?;
        let scheduler = Scheduler::on(control);
        ensure!(
            scheduler.client().is_primary_up()?,
            "the primary slurmctld does not answer; see `slurmyard doctor`"
        );
        let running = scheduler.client().running_settings()?;
        let overrides = overrides_to_keep(cluster, &running, &conf);
        let made = slurm::client::overrides::overrides(&running, &conf, &conf);
        // A restart ends the jobs of a partition that slurm.conf lacks.
        let is_lost = |setting: &Override| {
            matches!(setting.target, Target::AddedPartition(_)) || !overrides.contains(setting)
        };
        if let Some((lost, _)) = made.iter().find(|(setting, _)| is_lost(setting)) {
            anyhow::bail!(
                "{lost} was set with scontrol, and would not outlast a restart of slurmctld; undo it, or put it in the cluster file"
            );
        }
        let partitions = scheduler.client().partitions()?.into_iter();
        let closed = partitions.filter(|partition| partition.state != "UP");
        Ok(Self {
            overrides,
            closed_partitions: closed
                .map(|partition| (partition.name, partition.state))
                .collect(),
        })
    }

    /// Gives notes for the operator. If it is cut short, `up` finishes it.
    pub fn run(self, control: &Session, state: &mut State) -> Result<Vec<String>> {
        state.update(control, |state| {
            state.overrides = Some(self.overrides.clone());
            (state.closed_partitions, state.unfinished) = (self.closed_partitions.clone(), true);
        })?;
        control.stdout(&Run::new(["systemctl", "restart", "slurmctld"]).timeout(TIMEOUT))?;
        let scheduler = Scheduler::on(control);
        wait::until_true("slurmctld to answer", TIMEOUT, || {
            scheduler.client().is_primary_up().unwrap_or(false)
        })?;
        let notes = restore_overrides(control, &self.overrides)?;
        for (name, closed) in &self.closed_partitions {
            scheduler.client().set_partition_state(name, closed)?;
        }
        state.update(control, |state| {
            (state.overrides, state.closed_partitions, state.unfinished) = Default::default();
        })?;
        Ok(notes)
    }
}
