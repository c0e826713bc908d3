//! Proves that the controller enforces the file's isolation. It needs no node, and queues nothing.

use anyhow::{Context as _, Result, ensure};
use host::session::Session;
use roles::isolation::{PROBE, mcs_settings, revision};
use spec::Cluster;
use spec::features::isolation::Isolate;

use crate::scheduler::Scheduler;

/// Gives the revision that answered.
pub fn probe(cluster: &Cluster, control: &Session) -> Result<String> {
    let scheduler = Scheduler::on(control);
    let (slurm, revision) = (scheduler.client(), revision(cluster));
    // Slurm keeps an old script that it could not replace, and says so only in its log.
    let answer = slurm.test_submission(PROBE)?;
    ensure!(
        answer.contains(&revision),
        "revision {revision} did not answer a trial job, which got: {}",
        answer.trim()
    );

    let conf = slurm.running_conf()?;
    let version = slurm::conf::value(&conf, "SLURM_VERSION").unwrap_or_default();
    let version = version.parse().context("can't tell Slurm's release")?;
    for (key, wanted) in mcs_settings(cluster, version) {
        let live = slurm::conf::value(&conf, key).unwrap_or_default();
        ensure!(live == wanted, "slurmctld has {key}={live}, not {wanted}");
    }
    for partition in
        (cluster.partitions.iter()).filter(|partition| partition.isolate == Isolate::User)
    {
        let name = &partition.name;
        ensure!(
            slurm.is_for_one_user(name)?,
            "partition {name} does not keep nodes for one user"
        );
    }
    Ok(revision)
}
