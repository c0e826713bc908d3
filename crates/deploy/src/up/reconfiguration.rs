//! Looks at slurmctld before it reads slurm.conf again, and gives it back afterwards what was set with `scontrol`.

use anyhow::{Context, Result};
use host::command::Run;
use host::disk::Stored;
use host::session::Session;
use slurm::client::overrides::{self, Override};
use slurm::conf::Conf;
use spec::{Cluster, Role};

use super::blockers::Reconfiguration;
use super::losses::{self, Loss};
use super::proposal::Proposal;
use super::request::Request;
use crate::backup::job_state::JobState;
use crate::hosts::{self, has_any};
use crate::scheduler::{SLURM_CONF, Scheduler};
use crate::state::State;

pub fn observe(
    cluster: &Cluster,
    control: &Session,
    state: &State,
    new: &str,
    is_live: bool,
) -> Result<(Reconfiguration, Vec<Loss>)> {
    let new = Conf::parse(new)?;
    // Until the first `up` has finished, a slurm.conf that is there is somebody else's.
    let is_ours = state.generation > 0 && state.restoring.is_none();
    let old = if is_ours { on_disk(control)? } else { None };
    let (mut overrides, mut losses) = (state.overrides.clone().unwrap_or_default(), Vec::new());
    if let Some(old) = old.as_ref().filter(|_| is_live) {
        let running = Scheduler::on_control(control).client().running_settings()?;
        // A run that was cut short may have written a file that slurmctld has yet to read.
        if state.overrides.is_none()
            || running
                .general
                .get("hash_val")
                .is_some_and(|it| it == "Match")
        {
            let (now, lost) =
                losses::of_overrides(cluster, overrides::overrides(&running, old, &new));
            overrides.retain(|saved| {
                !now.iter()
                    .any(|it| (&it.target, &it.key) == (&saved.target, &saved.key))
            });
            overrides.extend(now);
            losses = lost;
        }
    }
    Ok((
        Reconfiguration {
            old,
            new,
            overrides,
        },
        losses,
    ))
}

/// For a controller that is about to be replaced.
pub fn overrides_now(
    request: &Request<'_>,
    control: &Session,
    proposal: &Proposal,
) -> Result<Vec<Override>> {
    if let Some(change) = &proposal.reconfiguration {
        return Ok(change.overrides.clone());
    }
    let Some(conf) = on_disk(control)? else {
        return Ok(Vec::new());
    };
    let running = Scheduler::on_control(control).client().running_settings()?;
    let found = overrides::overrides(&running, &conf, &conf);
    Ok(losses::of_overrides(&request.loaded.cluster, found).0)
}

/// For a slurmctld that is about to start. Slurm would take a missing queue for an empty one.
pub fn question_if_queue_is_lost(
    cluster: &Cluster,
    control: &Session,
    state: &State,
    conf: &Conf,
) -> Result<Option<String>> {
    let controllers = state
        .applied
        .machines
        .iter()
        .filter(|it| it.roles.contains(&Role::Control));
    // With a backup controller, now or before, the queue is on a share or on its way from there.
    let stays_here = cluster.failover.is_none() && controllers.count() == 1;
    if !stays_here || state.generation == 0 || state.restoring.is_some() {
        return Ok(None);
    }
    let file = format!("{}/job_state", state_location(conf));
    let is_lost = !has_any(control, &[&file, &format!("{file}.old")])?;
    Ok(is_lost.then(|| {
        format!(
            "{file} is missing, and with it the queue; `slurmyard restore` brings back a backup's. \
             Without that, slurmctld starts with no jobs and gives out old job ids again"
        )
    }))
}

fn state_location(conf: &Conf) -> &str {
    conf.general
        .get("statesavelocation")
        .map_or("/var/spool", String::as_str)
}

/// A slurmctld that reads its files again takes its queue from the disk, and so loses what it could not save there.
pub fn refuse_unless_queue_is_saved(control: &Session, conf: &Conf) -> Result<()> {
    // The proof takes seconds, so it is asked for only where there is doubt.
    let has_room = r#"[ $(df -Pm -- "$1" | awk 'END { print $4 }') -gt $((100 + 2 * $(du -Sm --max-depth=0 -- "$1" | cut -f1))) ]"#;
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

/// Gives notes for the operator.
pub fn put_back(control: &Session, overrides: &[Override]) -> Result<Vec<String>> {
    let refused = Scheduler::on_control(control).client().put_back(overrides);
    Ok(notes(refused.context(
        "can't set again what was set with scontrol; run `up` again",
    )?))
}

/// With slurm.conf as it is. Gives notes for the operator.
pub fn reconfigure(control: &Session) -> Result<Vec<String>> {
    let conf = on_disk(control)?.context("the controller has no slurm.conf")?;
    refuse_unless_queue_is_saved(control, &conf)?;
    let scheduler = Scheduler::on_control(control);
    Ok(notes(
        scheduler.client().reconfigure_keeping_overrides(&conf)?,
    ))
}

fn notes(refused: Vec<(Override, String)>) -> Vec<String> {
    let note =
        |(it, why)| format!("{it} was set with scontrol, and Slurm would not take it again: {why}");
    refused.into_iter().map(note).collect()
}

/// The configuration that slurmctld last read. A file that is missing or damaged is not that one.
fn on_disk(control: &Session) -> Result<Option<Conf>> {
    let whole = |text: &str| {
        Conf::parse(text)
            .ok()
            .filter(|it| !it.partitions.is_empty())
    };
    if let Some(conf) = hosts::read(control, SLURM_CONF)?.as_deref().and_then(whole) {
        return Ok(Some(conf));
    }
    Ok(last_good(control)?.as_deref().and_then(whole))
}

/// Undoes an edit by hand, which may be what keeps Slurm's commands from asking slurmctld about its jobs.
pub fn put_back_last_good(control: &Session) -> Result<()> {
    let Some(conf) = last_good(control)? else {
        return Ok(());
    };
    let write = r#"umask 022; cat >"$1.new"; mv "$1.new" "$1""#;
    let write = Run::new(["sh", "-ec", write, "sh", SLURM_CONF]).stdin(conf.as_bytes());
    control.stdout(&write).map(drop)
}

fn last_good(control: &Session) -> Result<Option<String>> {
    let Some(stored) = hosts::read(control, host::LAST_GOOD)? else {
        return Ok(None);
    };
    let stored = host::Setup::decode(stored.as_bytes())
        .with_context(|| format!("both {SLURM_CONF} and {} are damaged", host::LAST_GOOD))?;
    let file = stored.desired.files().find(|file| file.path == SLURM_CONF);
    Ok(file.map(|file| file.content.text().into_owned()))
}
