//! Hosts that are reinstalled from their image: the consent, the wait for what would be lost, and what is carried over.

use std::time::Duration;

use anyhow::{Context as _, Result};
use host::session::Session;
use host::wait::{self, Poll};
use providers::ssh::HostKeys;
use slurm::hostlist::short_list;
use spec::Role;

use super::slurmctld;
use crate::Context;
use crate::backup;
use crate::hosts::Hosts;
use crate::job_ids::few;
use crate::scheduler::Scheduler;
use crate::up::observed::Observed;
use crate::up::plan::Plan;
use crate::up::request::Request;

pub fn confirm(context: Context<'_>, plan: &Plan, names: &[&str]) -> Result<()> {
    let when = match plan.nodes.drains.len() {
        0 => ", while batch jobs run on".into(),
        count if count == plan.applied.nodes().len() => ", once all jobs have ended".into(),
        _ => format!(
            ", once the jobs on {} have ended",
            short_list(&Vec::from_iter(plan.nodes.drains.keys()))
        ),
    };
    context.console.confirm(&format!(
        "This replaces {}{when}. Shares, the queue, accounting and SSH host keys are kept; everything else on the disk is lost, \
         and users are logged out. Go on?",
        short_list(names)
    ))
}

/// Returns once these hosts can be deleted.
pub fn prepare(
    request: &Request<'_>,
    hosts: &mut Hosts,
    observed: &Observed,
    plan: &Plan,
    names: &[String],
    timeout: Duration,
) -> Result<()> {
    let context = request.context;
    if let Some(control) = &observed.control {
        let session = hosts.session(control)?;
        let wait = || match observed.live.is_some() && request.loaded.cluster.has_slurm() {
            true => await_interactive_jobs(context, session, observed, names, timeout),
            false => Ok(()),
        };
        wait()?;
        save(request, hosts, observed, plan, control, names)?;
        // A backup may take long enough for more to start.
        wait()?;
    }
    match names
        .iter()
        .any(|name| Some(name) == observed.control.as_ref())
    {
        // Others may be reached through it.
        true => *hosts = Hosts::default(),
        false => names.iter().for_each(|name| hosts.disconnect(name)),
    }
    Ok(())
}

/// The job of an `srun` or an `salloc` ends with the host that it was typed on.
fn await_interactive_jobs(
    context: Context<'_>,
    control: &Session,
    observed: &Observed,
    names: &[String],
    timeout: Duration,
) -> Result<()> {
    let machines = observed
        .stored
        .iter()
        .flat_map(|state| &state.applied.machines);
    let aliases = machines
        .filter(|machine| names.contains(&machine.name))
        .flat_map(|machine| {
            [&machine.name, &machine.facts.hostname]
                .into_iter()
                .chain(&machine.internal_address)
        });
    let aliases = Vec::from_iter(aliases.map(String::as_str));
    let is_there = |host: &str| {
        aliases.contains(&host)
            || host
                .split('.')
                .next()
                .is_some_and(|short_name| aliases.contains(&short_name))
    };
    let what = format!(
        "the interactive jobs that were started on {}",
        short_list(names)
    );
    wait::until(&what, timeout, || {
        let jobs = Scheduler::on(control).client().interactive_jobs()?;
        let tied = jobs.iter().filter(|(_, host)| is_there(host));
        let ids = Vec::from_iter(tied.map(|(id, _)| id.as_str()));
        if ids.is_empty() {
            return Ok(Poll::Ready(()));
        }
        let ids = few(&ids);
        context
            .console
            .progress(None, &format!("waiting for {what}: job {ids}"));
        Ok(Poll::Pending(format!(
            "job {ids} is still there, so no host was replaced"
        )))
    })
}

/// Saves what the hosts must get back into the state, so that any later `up` can finish.
fn save(
    request: &Request<'_>,
    hosts: &Hosts,
    observed: &Observed,
    plan: &Plan,
    control_name: &str,
    names: &[String],
) -> Result<()> {
    let (context, control) = (request.context, hosts.session(control_name)?);
    let Some(mut state) = observed.stored.clone() else {
        return Ok(());
    };
    let keeps_data = |role| {
        state
            .applied
            .host_with(role)
            .is_some_and(|server| names.iter().any(|name| name == server))
    };
    if (keeps_data(Role::Control) || keeps_data(Role::Accounting))
        && state.generation > 0
        && !state.applied.is_grid
    {
        state.safety_copy = Some(backup::safety_copy(context, control_name, control).context(
            "no host was replaced, since no backup could be made. Fix the cause first; or run `slurmyard down` and \
             `slurmyard up`, which reinstall every host and keep the data",
        )?);
    }
    if names.iter().any(|name| name == control_name) {
        backup::keep_replaced(context, control_name, control)?;
    }
    let stays = |name: &&String| {
        request
            .loaded
            .cluster
            .hosts
            .iter()
            .any(|host| host.name == **name)
    };
    for name in names.iter().filter(stays) {
        // Those of a run that was cut short are the ones that users know.
        if !state.host_keys.contains_key(name) {
            match hosts.session(name).and_then(HostKeys::read) {
                Ok(keys) => drop(state.host_keys.insert(name.clone(), keys)),
                Err(error) => context.console.confirm(&format!(
                    "{name} gets new SSH host keys, since its own can't be read ({error:#}). Go on?"
                ))?,
            }
        }
    }
    // A new controller can't be asked for them.
    if let Some(live) = &observed.live {
        state.park(live.jobs.clone(), live.reservations.clone());
    }
    if observed.live.is_some() && names.iter().any(|name| name == control_name) {
        state.overrides = Some(slurmctld::current_overrides(
            &request.loaded.cluster,
            control,
            plan,
        )?);
    }
    state.closed_partitions = plan.closed_partitions.clone();
    state.unfinished = true;
    state.write(control)
}

/// Does nothing unless a host has been replaced, by this run or by one that was cut short.
/// Says whether there were keys to restore.
pub fn restore_host_keys(
    context: Context<'_>,
    hosts: &mut Hosts,
    observed: &Observed,
) -> Result<bool> {
    let stored = observed
        .stored
        .clone()
        .filter(|state| !state.host_keys.is_empty());
    let Some((mut state, control)) = stored.zip(observed.control.clone()) else {
        return Ok(false);
    };
    let owed = std::mem::take(&mut state.host_keys);
    for (name, keys) in &owed {
        if let Ok(session) = hosts.session(name) {
            let trusted = context.provider.trust_host_keys(name, &keys.public);
            let given = trusted.and_then(|()| keys.give(session));
            given.with_context(|| format!("can't give {name} its SSH host keys back"))?;
        } else if hosts.trouble(name).is_some() {
            state.host_keys.insert(name.clone(), keys.clone());
        }
    }
    state.write(hosts.session(&control)?)?;
    hosts.refresh_facts(|name| owed.contains_key(name));
    Ok(true)
}
