//! Reads slurmctld's queue and nodes, and its configuration on disk and in memory.

use anyhow::{Context, Result};
use host::disk::Stored;
use host::parallel;
use host::session::Session;
use slurm::conf::Conf;
use spec::{Cluster, Role};

use crate::hosts::{self, Hosts, has_any};
use crate::scheduler::{SLURM_CONF, Scheduler};
use crate::state::State;
use crate::up::observed::{LiveSlurm, SlurmConf};

/// `None` if slurmctld is not running.
pub(super) fn ask(hosts: &Hosts, control: Option<&str>) -> Result<Option<LiveSlurm>> {
    let Some(control) = control else {
        return Ok(None);
    };
    let scheduler = Scheduler::on_control(hosts.session(control)?);
    if !scheduler.is_running("slurmctld")? {
        return Ok(None);
    }
    let client = scheduler.client();
    let ((nodes, jobs), (partitions, reservations)) = parallel::both(
        || parallel::both(|| client.nodes(), || client.jobs()),
        || parallel::both(|| client.partitions(), || client.reservations()),
    );

    Ok(Some(LiveSlurm {
        nodes: nodes?,
        jobs: jobs?,
        partitions: partitions?,
        reservations: reservations?,
    }))
}

/// For a slurmctld that is about to read `new`.
pub(super) fn conf(
    cluster: &Cluster,
    control: &Session,
    state: &State,
    new: &str,
    is_live: bool,
) -> Result<SlurmConf> {
    let new = Conf::parse(new)?;
    // Until the first `up` has finished, a slurm.conf that is there is somebody else's.
    let is_ours = state.generation > 0 && state.restoring.is_none();
    let mut old = if is_ours { on_disk(control)? } else { None };
    if let Some(text) = state
        .unlisted_queue_conf
        .as_deref()
        .filter(|_| is_ours && old.is_none())
    {
        old = Some(Conf::parse(text)?);
    }
    let ask = || Scheduler::on_control(control).client().running_settings();
    Ok(SlurmConf {
        running: (is_live && old.is_some()).then(ask).transpose()?,
        missing_queue: match is_live {
            true => None,
            false => missing_queue(cluster, control, state, &new)?,
        },
        old,
        new,
    })
}

/// For a slurmctld that is about to start. Slurm would take a missing queue for an empty one.
fn missing_queue(
    cluster: &Cluster,
    control: &Session,
    state: &State,
    conf: &Conf,
) -> Result<Option<String>> {
    let controllers = state
        .applied
        .machines
        .iter()
        .filter(|machine| machine.roles.contains(&Role::Control));
    // With a backup controller, now or before, the queue is on a share or on its way from there.
    let stays_here = cluster.failover.is_none() && controllers.count() == 1;
    if !stays_here || state.generation == 0 || state.restoring.is_some() {
        return Ok(None);
    }
    let file = format!("{}/job_state", state_location(conf));
    let is_lost = !has_any(control, &[&file, &format!("{file}.old")])?;
    Ok(is_lost.then_some(file))
}

pub fn state_location(conf: &Conf) -> &str {
    conf.general
        .get("statesavelocation")
        .map_or("/var/spool", String::as_str)
}

/// The configuration that slurmctld last read. A file that is missing or damaged is not that one.
pub fn on_disk(control: &Session) -> Result<Option<Conf>> {
    let whole = |text: &str| {
        Conf::parse(text)
            .ok()
            .filter(|conf| !conf.partitions.is_empty())
    };
    if let Some(conf) = hosts::read(control, SLURM_CONF)?.as_deref().and_then(whole) {
        return Ok(Some(conf));
    }
    Ok(last_good(control)?.as_deref().and_then(whole))
}

/// The text of the last slurm.conf that an `up` finished with.
pub fn last_good(control: &Session) -> Result<Option<String>> {
    let Some(stored) = hosts::read(control, host::LAST_GOOD)? else {
        return Ok(None);
    };
    let stored = host::Setup::decode(stored.as_bytes())
        .with_context(|| format!("both {SLURM_CONF} and {} are damaged", host::LAST_GOOD))?;
    let file = stored.desired.files().find(|file| file.path == SLURM_CONF);
    Ok(file.map(|file| file.content.text().into_owned()))
}
