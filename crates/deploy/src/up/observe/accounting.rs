//! Compares Slurm's accounts, QOS and users with the cluster file.

use anyhow::Result;
use slurm::accounting::{self, Plan, Wanted};
use spec::{Cluster, Role};

use crate::hosts::Hosts;
use crate::scheduler::Scheduler;
use crate::state::State;

/// `None` if slurmdbd is not running.
pub(super) fn ask(hosts: &Hosts, cluster: &Cluster, state: Option<&State>) -> Result<Option<Plan>> {
    let Some((state, host)) =
        state.and_then(|state| Some((state, state.applied.host_with(Role::Accounting)?)))
    else {
        return Ok(None);
    };
    let scheduler = Scheduler::on_accounting(hosts.session(host)?);
    scheduler
        .is_running("slurmdbd")?
        .then(|| diff(&scheduler, cluster, cluster.accounting.clone(), state))
        .transpose()
}

pub fn diff(
    database: &Scheduler<'_>,
    cluster: &Cluster,
    wanted: Wanted,
    state: &State,
) -> Result<Plan> {
    let observed = database.client().accounting(&cluster.name)?;
    let mut settings = cluster.slurm.conf.iter();
    let observed = match settings.find(|setting| setting.key == "AccountingStorageEnforce") {
        Some(setting) => observed.enforcing(&setting.value),
        None => observed,
    };
    let wanted = Wanted {
        renames: state.ids.renamed_users(),
        ..wanted
    };
    Ok(accounting::plan(
        &cluster.name,
        &wanted,
        &observed,
        &state.accounting,
    ))
}
