//! Finds a Slurm that somebody else set up, and starts the cluster's state from it.

use anyhow::{Context as _, Result, bail, ensure};
use host::command::Run;

use roles::Inherited;
use roles::Secrets;
use slurm::conf::value;
use spec::{Cluster, Role};

use crate::hosts::Hosts;
use crate::state::State;

/// Gives a new state the old controller's munge key, queue and accounting, if it ever ran.
pub fn inherit(cluster: &Cluster, hosts: &Hosts, state: &mut State) -> Result<()> {
    let foreign = |name: &str| hosts.survey(name)?.foreign.as_ref();
    let (control, accounting) = (cluster.control_host(), cluster.accounting_host());
    for machine in cluster.machines() {
        for (daemon, role) in [("slurmctld", Role::Control), ("slurmdbd", Role::Accounting)] {
            let runs = foreign(machine.name)
                .is_some_and(|found| found.running.iter().any(|name| name == daemon));
            ensure!(
                !runs || machine.has(role),
                "{} runs a {daemon} that slurmyard did not install; to adopt it, give that host the `{}` role, or else stop it",
                machine.name,
                role.name()
            );
        }
    }
    let Some(old) = foreign(control) else {
        return Ok(());
    };
    let Some(conf) = old.conf.as_ref().map(|conf| conf.text()) else {
        ensure!(
            old.running.is_empty(),
            "{control} runs a Slurm whose configuration is not in /etc/slurm; to adopt it, copy it there, or else stop it"
        );
        return Ok(());
    };
    let dbd = foreign(accounting).and_then(|found| Some(found.dbd_conf.as_ref()?.text()));
    let (inherited, password) = Inherited::read(&conf, dbd.as_deref());
    let queue = format!(
        "{}/job_state",
        inherited.get("StateSaveLocation").unwrap_or_default()
    );
    let has_queue = hosts
        .session(control)?
        .output(&Run::new(["test", "-e", &queue]))?
        .code
        == 0;
    if !has_queue && !old.running.iter().any(|name| name == "slurmctld") {
        return Ok(());
    }

    let name = value(&conf, "ClusterName")
        .unwrap_or_default()
        .to_lowercase();
    if name != cluster.name {
        bail!(
            "{control} has the Slurm cluster {name:?}, whose queue and accounting carry that name. To adopt it, \
             give the file that `name`; to start afresh, stop it and move /etc/slurm away"
        );
    }
    let had_accounting =
        value(&conf, "AccountingStorageType").is_some_and(|kind| kind.ends_with("slurmdbd"));
    ensure!(
        !had_accounting || dbd.is_some() || cluster.database.is_some(),
        "the Slurm on {control} has accounting, but {accounting} has no slurmdbd.conf; give the `accounting` role to the host that runs slurmdbd"
    );
    let key = old
        .munge_key
        .clone()
        .with_context(|| format!("{control} has no munge key to keep"))?;
    state.secrets.generated.insert(Secrets::MUNGE.into(), key);
    state
        .secrets
        .generated
        .extend(password.map(|password| (Secrets::DATABASE.into(), password)));
    state.applied.drain_key = roles::drain_key(&conf);
    state.inherited = inherited;
    Ok(())
}
