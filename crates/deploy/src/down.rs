//! `down`: removes a cluster's machines, or gives them back, and keeps its data and its queue unless told not to.

mod queue;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use host::command::Run;
use host::{LockHeld, Teardown, parallel};
use providers::MachineInfo;
use serde::Serialize;
use slurm::client::JobId;

use self::queue::{Parked, Queue};
use crate::Context;
use crate::Failure;
use crate::hosts::{self, Hosts};
use crate::state::{Damaged, State};

#[derive(Debug, Default, Serialize)]
pub struct Removed {
    pub cluster: String,
    pub machines: Vec<String>,
    /// The machines are the site's, and still exist.
    pub borrowed: bool,
    /// It had machines on a cloud, which is now found to have none of them.
    pub on_cloud: bool,
    /// Where a sandbox's shares, accounting and secrets still are.
    pub kept_data: Option<PathBuf>,
    /// The borrowed machines that still have some of those.
    pub data_on: Vec<String>,
    /// The running jobs that start again after the next `up`, and those that Slurm can't requeue.
    pub requeued_jobs: Vec<JobId>,
    pub cancelled_jobs: Vec<JobId>,
    pub failures: Vec<Failure>,
}

pub fn down(context: Context<'_>, purge: bool) -> Result<Removed> {
    let Context {
        name,
        provider,
        console,
        ..
    } = context;
    let holder = context.holder("down");
    let _lock = provider.lock(&holder)?;
    let (machines, borrowed) = (provider.machines()?, provider.borrows_machines());
    let (mut hosts, controllers) = (Hosts::default(), hosts::controllers(&machines));
    hosts.connect(context, controllers.iter().copied());
    lock(context, &hosts, &controllers, &holder)?;
    let mut state = open_state(context, &hosts, &controllers)?;
    context.confirm_if_protected(state.as_ref())?;
    let cloud = (state.as_ref()).and_then(|state| state.applied.nodes_cloud.as_ref());
    if let Some(cloud) = cloud.filter(|_| borrowed && !provider.has_cloud()) {
        bail!(
            "{name}'s machines in {cloud} would be left running: put that provider and its nodeset back in the file"
        );
    }
    if purge && (borrowed || provider.kept_data().is_some()) {
        console.confirm(&format!(
            "This deletes {name}'s homes, shares, jobs and accounting for good. Go on?"
        ))?;
    }

    // A site's machines may run a Slurm that was never this cluster's.
    let is_marked = |machine: &&str| match hosts.survey(machine) {
        Some(survey) => (survey.owner.as_ref()).is_some_and(|owner| owner.cluster == name),
        None => true,
    };
    let is_ours = state.is_some() || controllers.iter().any(is_marked);
    let is_grid = state.as_ref().is_some_and(|state| state.applied.is_grid);
    let mut parked = Parked::default();
    if is_grid {
        if let Some(control) = controllers.first().filter(|_| !purge) {
            crate::grid::wind_down(context, hosts.session(control))?;
        }
    } else if !purge && (is_ours || !borrowed) {
        if let Some(done) = park(context, &hosts, &machines)? {
            parked = done;
            let waiting = std::mem::take(&mut parked.waiting);
            let reservations = std::mem::take(&mut parked.reservations);
            record(&hosts, &controllers, &mut state, |state| state.park(waiting, reservations))
            .or_else(|error| {
                console.confirm(&format!(
                    "Slurm has kept its queue, but the list of its jobs can't be saved ({error:#}), so the next \
                     `up` can't check an edit against them. Go on?"
                ))
            })?;
        } else if let Some(control) = controllers.iter().find_map(|name| hosts.session(name).ok()) {
            // A state that an earlier release wrote has no slurm.conf yet.
            let remember = |conf: Option<String>| {
                record(&hosts, &controllers, &mut state, |state| {
                    state.unlisted_queue_conf = conf.or(state.unlisted_queue_conf.take())
                })
            };
            crate::slurm_conf::last_good(control).and_then(remember).or_else(|error| {
                console.confirm(&format!(
                    "The next `up` can't be told that the queue is unknown ({error:#}), so it can't refuse a \
                     change that would harm its jobs. Go on?"
                ))
            })?;
        }
    } else if purge && borrowed && is_ours {
        let cancel =
            |queue: Option<Queue<'_>>| queue.map_or(Ok(()), |queue| queue.cancel_all(context));
        if let Err(error) = Queue::find(&hosts, &controllers).and_then(cancel) {
            console.note(&format!(
                "jobs may still be running on the nodes: {error:#}"
            ));
        }
    }
    for name in controllers.iter().filter(|_| !purge && !borrowed) {
        // One that can't be reached has been asked about already.
        if let Ok(control) = hosts.session(name) {
            crate::backup::keep_replaced(context, name, control)?;
        }
    }
    if (state.as_ref()).map_or(is_ours, |state| state.applied.has_fleet) {
        stop_daemon(context, &hosts, &controllers)?;
    }

    let mut removed = Removed {
        cluster: name.into(),
        on_cloud: provider.has_cloud(),
        machines: machines
            .iter()
            .map(|machine| machine.name.clone())
            .collect(),
        borrowed,
        requeued_jobs: parked.requeued,
        cancelled_jobs: parked.cancelled,
        ..Removed::default()
    };
    let forget = |state: &mut State| state.applied.nodes_cloud = None;
    if borrowed {
        let recorded = record(&hosts, &controllers, &mut state, |state| {
            state.is_down = true
        });
        if !purge {
            recorded?;
        }
        // First, since a purge deletes the state, which is what keeps a file from losing that cloud.
        provider.destroy_burst(purge, console).context(
            "the cluster may still have machines in its cloud; run the same `down` again with this file",
        )?;
        give_back(context, &mut hosts, state.as_ref(), purge, &mut removed);
        provider.destroy(purge, console)?;
        if !purge && let Err(error) = record(&hosts, &controllers, &mut state, forget) {
            console.note(&format!(
                "the state still says that the cloud may have machines: {error:#}"
            ));
        }
    } else {
        // Here the controller is in that cloud too, so no file can leave the cloud out.
        if let Err(error) = record(&hosts, &controllers, &mut state, forget) {
            console.note(&format!("{error:#}"));
        }
        drop(hosts);
        provider.destroy(purge, console)?;
    }
    Ok(Removed {
        kept_data: provider.kept_data(),
        ..removed
    })
}

/// A broken cluster can be removed without its lock, but never while somebody has that.
fn lock(context: Context<'_>, hosts: &Hosts, controllers: &[&str], holder: &str) -> Result<()> {
    let mut failures = Vec::new();
    for name in controllers {
        match hosts
            .session(name)
            .and_then(|control| control.lock_cluster(holder))
        {
            Err(error) if error.is::<LockHeld>() => return Err(error),
            Err(error) => failures.push(error),
            Ok(()) => {}
        }
    }
    match failures.first() {
        Some(error) if failures.len() == controllers.len() => context.console.confirm(&format!(
            "The cluster's lock can't be taken ({error:#}), so another operator may be changing it. Go on?"
        )),
        _ => Ok(()),
    }
}

fn open_state(context: Context<'_>, hosts: &Hosts, controllers: &[&str]) -> Result<Option<State>> {
    match hosts.open_state(context, controllers, None) {
        // A site's controller may be another cluster's.
        Err(error) if error.is::<Damaged>() || !context.provider.borrows_machines() => {
            context.console.confirm(&format!(
                "Whether {} is protected, and which machines it had, is unknown ({error:#}). Go on?",
                context.name
            ))?;
            Ok(None)
        }
        state => state,
    }
}

/// `None` if there is no queue, or the operator has agreed to go on without knowing it.
fn park(context: Context<'_>, hosts: &Hosts, machines: &[MachineInfo]) -> Result<Option<Parked>> {
    let controllers = hosts::controllers(machines);
    // A cloud's nodes outlive their controller, and are not among the machines.
    let is_stopped = controllers.is_empty() && machines.iter().any(|machine| machine.controls);
    let why = match Queue::find(hosts, &controllers) {
        Ok(Some(queue)) => return queue.park(context).map(Some),
        Err(error) => format!("{error:#}"),
        Ok(None) if is_stopped && context.provider.has_cloud() => {
            "the controller is not running".into()
        }
        Ok(None) => return Ok(None),
    };
    context.console.confirm(&format!(
        "Jobs may be running, but the controller can't say ({why}). Go on?"
    ))?;
    Ok(None)
}

/// Changes the state, if there is one, on each controller that answers.
fn record(
    hosts: &Hosts,
    controllers: &[&str],
    state: &mut Option<State>,
    edit: impl FnOnce(&mut State),
) -> Result<()> {
    let Some(state) = state else {
        return Ok(());
    };
    let before = state.clone();
    edit(state);
    let sessions = controllers
        .iter()
        .filter_map(|name| hosts.session(name).ok());
    (sessions.filter(|_| *state != before)).try_for_each(|control| state.write(control))
}

/// Or it would make again what is being removed.
fn stop_daemon(context: Context<'_>, hosts: &Hosts, controllers: &[&str]) -> Result<()> {
    // The next `up` starts from the file alone, since what earlier machines were made from goes too.
    // systemctl's 5 says that there is no such service.
    let script = r#"systemctl stop "$1" || [ $? = 5 ] && shift && rm -rf -- "$@""#;
    let stop = Run::new(["sh", "-c", script, "sh"]);
    let stop = stop.args([roles::fleet::DAEMON, proto::rollout::TEMPLATES]);
    let stop = stop.args(proto::daemon::SPARES);
    // A controller that can't be reached is deleted first, or else is named among the failures.
    let reached =
        (controllers.iter().rev()).filter_map(|name| Some((name, hosts.session(name).ok()?)));
    let outcomes = parallel::map(reached, |(name, control)| {
        (control.stdout(&stop)).with_context(|| format!("can't stop the daemon on {name}"))
    });
    for error in outcomes.into_iter().filter_map(Result::err) {
        if context.provider.borrows_machines() {
            return Err(error);
        }
        context.console.note(&format!("{error:#}"));
    }
    Ok(())
}

/// Takes all that we put there off the machines that have the cluster's mark, and off no other.
fn give_back(
    context: Context<'_>,
    hosts: &mut Hosts,
    state: Option<&State>,
    purge: bool,
    removed: &mut Removed,
) {
    let mut names: BTreeSet<String> = std::mem::take(&mut removed.machines).into_iter().collect();
    for (name, address) in state.map(State::pushed_machines).unwrap_or_default() {
        context.provider.recall(&name, &address);
        names.insert(name);
    }
    hosts.connect(context, names.iter().map(String::as_str));
    let mut boots = BTreeSet::new();
    for name in names {
        let survey = hosts
            .survey(&name)
            .filter(|survey| boots.insert(&survey.boot_id));
        match (hosts.trouble(&name), survey.map(|survey| &survey.owner)) {
            (Some(why), _) => removed.failures.push(Failure {
                error: why.into(),
                host: name,
            }),
            (_, Some(Some(owner))) if owner.cluster == context.name => removed.machines.push(name),
            (_, Some(None)) => {
                // All that it has of ours is the binary that has just looked at it.
                let forget = Run::new(["rm", "-rf", host::BUILDS_DIR]);
                if let Err(error) = hosts
                    .session(&name)
                    .and_then(|session| session.stdout(&forget))
                {
                    let error = format!("{error:#}");
                    removed.failures.push(Failure { host: name, error });
                }
            }
            _ => {}
        }
    }
    for part in [Teardown::LetGo, Teardown::Remove { purge }] {
        let outcomes = parallel::map(std::mem::take(&mut removed.machines), |name| {
            let progress = |what: &str| context.console.progress(Some(&name), what);
            let outcome = hosts
                .session(&name)
                .and_then(|session| session.teardown(part, &progress));
            context.console.finished(&name);
            (name, outcome)
        });
        removed.data_on.clear();
        for (name, outcome) in outcomes {
            match outcome {
                Ok(has_data) => {
                    removed.data_on.extend(has_data.then(|| name.clone()));
                    removed.machines.push(name);
                }
                Err(error) => removed.failures.push(Failure {
                    host: name,
                    error: format!("{error:#}"),
                }),
            }
        }
    }
}
