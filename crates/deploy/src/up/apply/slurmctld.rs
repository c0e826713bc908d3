//! Takes slurmctld through a reconfigure without losing its queue, or what was set with `scontrol`.

use std::time::Duration;

use anyhow::{Context as _, Result};
use host::command::Run;
use host::session::Session;
use slurm::client::overrides::Override;
use slurm::conf::Conf;
use spec::{Cluster, Role};

use crate::Context;
use crate::backup::job_state::JobState;
use crate::hosts::{Hosts, write_command};
use crate::scheduler::Scheduler;
use crate::slurm_conf::{SLURM_CONF, last_good, on_disk, state_location};

use crate::up::observed::Observed;
use crate::up::plan::{Plan, reconfiguration};

/// Replaces the truncated state files, which the plan lists as losses.
pub fn use_previous_saves(hosts: &Hosts, observed: &Observed) -> Result<()> {
    if let Some((control, conf)) = observed.control.as_ref().zip(observed.slurm_conf.as_ref())
        && !conf.truncated_files.is_empty()
    {
        let replace = Run::new(["sh", "-c", include_str!("use-previous-save.sh"), "sh"]);
        let replaced = hosts
            .session(control)?
            .stdout(&replace.args(&conf.truncated_files));
        replaced
            .context("can't replace slurmctld's truncated state; check that its disk has room")?;
    }
    Ok(())
}

/// Before a change that could harm jobs, starts a stopped slurmctld on the configuration that it has.
/// Says whether to ask about jobs again.
pub fn start_to_ask(
    context: Context<'_>,
    hosts: &Hosts,
    observed: &Observed,
    plan: &Plan,
) -> Result<bool> {
    let Some((state, control)) = observed.state.as_ref().zip(observed.control.as_deref()) else {
        return Ok(false);
    };
    if !plan.may_harm_jobs() || observed.live.is_some() || state.restoring.is_some() {
        return Ok(false);
    }
    if plan.repairs_slurm_conf(control) {
        put_back_last_good(hosts.session(control)?, plan)?;
    }
    if !plan.stopped_services(control).contains(&"slurmctld") {
        return Scheduler::on(hosts.session(control)?).is_running("slurmctld");
    }
    context
        .console
        .progress(None, "waiting for slurmctld to start, to ask it about jobs");
    for host in state
        .applied
        .host_with(Role::Accounting)
        .into_iter()
        .chain([control])
    {
        let mut stopped = plan.stopped_services(host);
        stopped.retain(|service| *service != "slurmd");
        if !stopped.is_empty() {
            // If this fails, the new configuration may be the cure.
            let start = Run::new(["systemctl", "start", "--"]).args(stopped);
            hosts
                .session(host)?
                .output(&start.timeout(Duration::from_secs(300)))?;
        }
    }
    Ok(true)
}

/// Undoes an edit by hand, which may be what keeps Slurm's commands from asking slurmctld about its jobs.
///
/// A running slurmctld may have partitions that only the edited file had. They stay in slurm.conf until the next plan
/// has checked them against the queue, since any restart would otherwise end their jobs.
fn put_back_last_good(control: &Session, plan: &Plan) -> Result<()> {
    let Some(conf) = last_good(control)? else {
        return Ok(());
    };
    let write = |partitions: &[&str]| {
        let interim = reconfiguration::interim_conf(&conf, partitions)?;
        control
            .stdout(&write_command(SLURM_CONF, "022").stdin(interim.as_bytes()))
            .map(drop)
    };
    let scheduler = Scheduler::on(control);
    if !scheduler.is_running("slurmctld")? {
        // The operator has agreed to lose the partitions that were added by hand.
        return write(&[]);
    }
    let edited = plan.reconfiguration.iter().flat_map(|change| &change.old);
    let mut partitions = Vec::from_iter(
        edited
            .flat_map(|old| old.partitions.keys())
            .map(String::as_str),
    );
    write(&partitions)?;
    // The mistake may be in a partition's own line. If slurmctld still does not answer, the next plan says so.
    let jobs = scheduler.client().jobs().unwrap_or_default();
    partitions.extend(jobs.iter().flat_map(|job| job.partitions()));
    write(&partitions)
}

/// Only a slurmctld that has read a file of ours has a queue to take back from the disk.
pub fn require_saved_queue(hosts: &Hosts, observed: &Observed, plan: &Plan) -> Result<()> {
    let old = plan
        .reconfiguration
        .as_ref()
        .and_then(|change| change.old.as_ref());
    match (&observed.control, old, &observed.live) {
        (Some(control), Some(old), Some(_)) => {
            refuse_unless_queue_is_saved(hosts.session(control)?, old)
        }
        _ => Ok(()),
    }
}

/// A slurmctld that reads its files again takes its queue from the disk, and so loses what it could not save there.
pub fn refuse_unless_queue_is_saved(control: &Session, conf: &Conf) -> Result<()> {
    // The proof takes seconds, so it is asked for only where there is doubt.
    let has_room = include_str!("has-room.sh");
    let location = state_location(conf);
    if control
        .output(&Run::new(["sh", "-c", has_room, "sh", location]))?
        .code
        == 0
    {
        return Ok(());
    }
    let saved = JobState::on(control)?.await_save(Scheduler::on(control).client());
    saved
        .context("slurmctld was not reconfigured, since it would lose jobs")
        .map(drop)
}

/// Sets again what was set with `scontrol`. Gives notes for the operator.
pub fn restore_overrides(control: &Session, overrides: &[Override]) -> Result<Vec<String>> {
    let refused = Scheduler::on(control).client().put_back(overrides);
    Ok(notes(refused.context(
        "can't restore the settings that were made with scontrol; run `up` again",
    )?))
}

/// Has slurmctld read slurm.conf as it is. Gives notes for the operator.
pub fn reconfigure(control: &Session) -> Result<Vec<String>> {
    let conf = on_disk(control)?.context("the controller has no slurm.conf")?;
    refuse_unless_queue_is_saved(control, &conf)?;
    let scheduler = Scheduler::on(control);
    Ok(notes(
        scheduler.client().reconfigure_keeping_overrides(&conf)?,
    ))
}

fn notes(refused: Vec<(Override, String)>) -> Vec<String> {
    let note = |(setting, why)| {
        format!(
            "{setting} was set with scontrol, and Slurm refused it after the reconfigure: {why}"
        )
    };
    refused.into_iter().map(note).collect()
}

/// What was set with `scontrol` on a controller that is about to be replaced.
pub fn current_overrides(
    cluster: &Cluster,
    control: &Session,
    plan: &Plan,
) -> Result<Vec<Override>> {
    if let Some(change) = &plan.reconfiguration {
        return Ok(change.overrides.clone());
    }
    let Some(conf) = on_disk(control)? else {
        return Ok(Vec::new());
    };
    let running = Scheduler::on(control).client().running_settings()?;
    Ok(reconfiguration::overrides_to_keep(cluster, &running, &conf))
}
