//! Reads slurmctld's queue and nodes, and its configuration on disk and in memory.

use anyhow::Result;
use host::command::Run;
use host::session::Session;
use slurm::conf::Conf;
use spec::{Cluster, Role};

use crate::hosts::{Hosts, has_any};
use crate::scheduler::{LiveSlurm, Scheduler};
use crate::slurm_conf::{on_disk, state_location};
use crate::state::State;
use crate::up::observed::SlurmConf;

/// `None` if slurmctld is not running.
pub(super) fn ask(hosts: &Hosts, control: Option<&str>) -> Result<Option<LiveSlurm>> {
    let Some(control) = control else {
        return Ok(None);
    };
    let scheduler = Scheduler::on(hosts.session(control)?);
    let is_running = scheduler.is_running("slurmctld")?;
    is_running.then(|| scheduler.snapshot()).transpose()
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
    let scheduler = Scheduler::on(control);
    let ask = || scheduler.client().running_settings();
    let mut conf = SlurmConf {
        running: (is_live && old.is_some()).then(ask).transpose()?,
        is_stopped: !is_live && !scheduler.is_running("slurmctld")?,
        missing_queue: None,
        truncated_files: Vec::new(),
        old,
        new,
    };
    if !is_live && is_ours && is_only_controller(cluster, state) {
        let folder = state_location(&conf.new);
        // Slurm would take a missing queue for an empty one.
        let queue = format!("{folder}/job_state");
        let is_lost = !has_any(control, &[&queue, &format!("{queue}.old")])?;
        conf.missing_queue = is_lost.then_some(queue);
        if conf.is_stopped {
            let find = Run::new(["sh", "-c", include_str!("truncated-state.sh"), "sh", folder]);
            conf.truncated_files = control.stdout(&find)?.lines().map(String::from).collect();
        }
    }
    Ok(conf)
}

/// With a backup controller, now or before, slurmctld's state is on a share or on its way from there.
fn is_only_controller(cluster: &Cluster, state: &State) -> bool {
    let machines = state.applied.machines.iter();
    let controllers = machines.filter(|machine| machine.roles.contains(&Role::Control));
    cluster.failover.is_none() && controllers.count() == 1
}
