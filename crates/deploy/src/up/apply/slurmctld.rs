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
use crate::hosts::Hosts;
use crate::scheduler::{SLURM_CONF, Scheduler};
use crate::up::observe::slurmctld::{last_good, on_disk, state_location};
use crate::up::observed::Observed;
use crate::up::plan::{Plan, reconfiguration};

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
        put_back_last_good(hosts.session(control)?)?;
    }
    if !plan.stopped_services(control).contains(&"slurmctld") {
        return Scheduler::on_control(hosts.session(control)?).is_running("slurmctld");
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
fn put_back_last_good(control: &Session) -> Result<()> {
    let Some(conf) = last_good(control)? else {
        return Ok(());
    };
    let conf = reconfiguration::interim_conf(&conf);
    let write = r#"umask 022; cat >"$1.new"; mv "$1.new" "$1""#;
    let write = Run::new(["sh", "-ec", write, "sh", SLURM_CONF]).stdin(conf.as_bytes());
    control.stdout(&write).map(drop)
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
fn refuse_unless_queue_is_saved(control: &Session, conf: &Conf) -> Result<()> {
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
    let saved = JobState::on(control)?.await_save(Scheduler::on_control(control).client());
    saved
        .context("slurmctld was not reconfigured, since it would lose jobs")
        .map(drop)
}

/// Sets again what was set with `scontrol`. Gives notes for the operator.
pub fn restore_overrides(control: &Session, overrides: &[Override]) -> Result<Vec<String>> {
    let refused = Scheduler::on_control(control).client().put_back(overrides);
    Ok(notes(refused.context(
        "can't set again what was set with scontrol; run `up` again",
    )?))
}

/// Has slurmctld read slurm.conf as it is. Gives notes for the operator.
pub fn reconfigure(control: &Session) -> Result<Vec<String>> {
    let conf = on_disk(control)?.context("the controller has no slurm.conf")?;
    refuse_unless_queue_is_saved(control, &conf)?;
    let scheduler = Scheduler::on_control(control);
    Ok(notes(
        scheduler.client().reconfigure_keeping_overrides(&conf)?,
    ))
}

fn notes(refused: Vec<(Override, String)>) -> Vec<String> {
    let note = |(setting, why)| {
        format!("{setting} was set with scontrol, and Slurm would not take it again: {why}")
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
    let running = Scheduler::on_control(control).client().running_settings()?;
    Ok(reconfiguration::overrides_to_keep(cluster, &running, &conf))
}
