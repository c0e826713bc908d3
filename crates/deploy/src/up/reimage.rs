//! Hosts that get a new root: the consent, the wait for what would be lost, and what is carried over.

use anyhow::{Context as _, Result, ensure};
use host::session::Session;
use host::wait::{self, Poll};
use host::{Action, Change, Cost, Subject};
use providers::MachineInfo;
use providers::MachinePlan;
use spec::{Loaded, Role};

use super::proposal::Proposal;
use super::request::Request;
use super::risks::few;
use super::{Deployed, UpOptions, guard};
use crate::Context;
use crate::backup;
use crate::hosts::Hosts;
use crate::scheduler::Scheduler;
use host::BadRequest;
use providers::ssh::HostKeys;

/// An `up` in which these hosts get a new root. Without `servers`, none may run slurmctld or slurmdbd.
pub fn reimage(
    context: Context<'_>,
    loaded: &Loaded,
    names: &[String],
    servers: bool,
    options: UpOptions<'_>,
) -> Result<Deployed> {
    let (cluster, mut reimaged) = (&loaded.cluster, Vec::new());
    for list in names {
        let names = slurm::hostlist::expand(list, spec::MAX_NODES);
        reimaged.extend(names.map_err(|error| BadRequest(format!("{list:?}: {error}")))?);
    }
    ensure!(!reimaged.is_empty(), BadRequest("name a host".into()));
    for name in &reimaged {
        let machine = cluster.machines().find(|it| it.name == name);
        let refusal = match machine {
            None => format!("{name:?} is no host of this cluster"),
            Some(it) if it.host.is_none() => format!(
                "{name} is a node, which Slurm reimages once its jobs have ended: `scontrol reboot ASAP reason=reimage {name}`"
            ),
            Some(_) if context.provider.borrows_machines() => format!(
                "{name} is the site's own machine: reinstall it, then run `slurmyard up`, or for the controller `slurmyard restore`"
            ),
            Some(it) if !servers && (it.has(Role::Control) || it.has(Role::Accounting)) => format!(
                "{name} runs slurmctld or slurmdbd, which would be away for the time; pass --controller to agree"
            ),
            Some(_) => continue,
        };
        return Err(BadRequest(refusal).into());
    }
    let mut request = Request::new(context, loaded, options.limit, Some("reimage"))?;
    request.reimaged = reimaged;
    super::deploy(request, options)
}

/// A provider replaces each machine that its plan says to, whoever put it there.
pub fn ask_for(names: &[String], existing: &[MachineInfo], plan: &mut MachinePlan) {
    for name in names
        .iter()
        .filter(|name| existing.iter().any(|it| it.name == **name))
    {
        if !replaced(plan).contains(name) {
            plan.changes
                .retain(|(host, it)| host != name || it.action != Action::Start);
            let change = Change::new(Action::Change, Subject::Machine).cost(Cost::Replace);
            plan.changes
                .push((name.clone(), change.detail("it gets a new root")));
        }
    }
}

fn replaced(plan: &MachinePlan) -> Vec<String> {
    let replacements = plan
        .changes
        .iter()
        .filter(|(_, it)| it.cost == Cost::Replace);
    replacements.map(|(name, _)| name.clone()).collect()
}

/// Returns once the planned replacements can be made.
pub fn prepare(
    request: &Request<'_>,
    hosts: &mut Hosts,
    proposal: &mut Proposal,
    options: UpOptions<'_>,
) -> Result<()> {
    let (context, names) = (request.context, replaced(&proposal.machines));
    if names.is_empty() {
        return Ok(());
    }
    let when = match proposal.risks.drains.len() {
        0 => ", while batch jobs run on".into(),
        count if count == proposal.applied.nodes().len() => ", once all jobs have ended".into(),
        _ => format!(
            ", once the jobs on {} have ended",
            slurm::hostlist::short_list(&Vec::from_iter(proposal.risks.drains.keys()))
        ),
    };
    context.console.confirm(&format!(
        "This replaces {}{when}. Shares, the queue, accounting and SSH host keys are kept; all else there is lost, \
         and its logins end. Go on?",
        names.join(", ")
    ))?;
    guard::make_safe(request, hosts, proposal, options)?;
    if let Some(control) = &proposal.control {
        let session = hosts.session(control)?;
        let wait = || match proposal.live.is_some() && request.loaded.cluster.has_slurm() {
            true => await_interactive_jobs(context, session, proposal, &names, options),
            false => Ok(()),
        };
        wait()?;
        save(request, hosts, proposal, control, &names)?;
        // A backup may take long enough for more to start.
        wait()?;
    }
    match names
        .iter()
        .any(|name| Some(name) == proposal.control.as_ref())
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
    proposal: &Proposal,
    names: &[String],
    options: UpOptions<'_>,
) -> Result<()> {
    let machines = proposal.stored.iter().flat_map(|it| &it.applied.machines);
    let aliases = machines
        .filter(|it| names.contains(&it.name))
        .flat_map(|it| {
            [&it.name, &it.facts.hostname]
                .into_iter()
                .chain(&it.internal_address)
        });
    let aliases = Vec::from_iter(aliases.map(String::as_str));
    let is_there = |host: &str| {
        aliases.contains(&host)
            || host
                .split('.')
                .next()
                .is_some_and(|it| aliases.contains(&it))
    };
    let what = format!(
        "the interactive jobs that were started on {}",
        names.join(", ")
    );
    wait::until(&what, options.drain_timeout, || {
        let jobs = Scheduler::on_control(control).client().interactive_jobs()?;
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

/// Into the state, so that any later `up` can finish.
fn save(
    request: &Request<'_>,
    hosts: &Hosts,
    proposal: &Proposal,
    control_name: &str,
    names: &[String],
) -> Result<()> {
    let (context, control) = (request.context, hosts.session(control_name)?);
    let Some(mut state) = proposal.stored.clone() else {
        return Ok(());
    };
    let keeps_data = |role| {
        state
            .applied
            .host_with(role)
            .is_some_and(|it| names.iter().any(|name| name == it))
    };
    if (keeps_data(Role::Control) || keeps_data(Role::Accounting))
        && state.generation > 0
        && !state.applied.is_grid
    {
        state.safety_copy = Some(backup::safety_copy(context, control_name, control).context(
            "no host was replaced, since no backup could be made. Mend that first; or run `slurmyard down` and \
             `slurmyard up`, which give every host a new root and keep the data",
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
            .any(|it| it.name == **name)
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
    if let Some(live) = &proposal.live {
        state.parked_jobs = live.jobs.clone();
        state.parked_reservations = live.reservations.clone();
    }
    if proposal.live.is_some() && names.iter().any(|name| name == control_name) {
        state.overrides = Some(super::reconfiguration::overrides_now(
            request, control, proposal,
        )?);
    }
    state.closed_partitions = proposal.closed_partitions.clone();
    state.unfinished = true;
    state.write(control)
}

/// Does nothing unless a host has been replaced, by this run or by one that was cut short.
pub fn give_keys_back(
    request: &Request<'_>,
    hosts: &mut Hosts,
    proposal: &mut Proposal,
) -> Result<()> {
    let stored = proposal
        .stored
        .clone()
        .filter(|it| !it.host_keys.is_empty());
    let Some((mut state, control)) = stored.zip(proposal.control.clone()) else {
        return Ok(());
    };
    let owed = std::mem::take(&mut state.host_keys);
    for (name, keys) in &owed {
        if let Ok(session) = hosts.session(name) {
            let trusted = request.context.provider.trust_host_keys(name, &keys.public);
            let given = trusted.and_then(|()| keys.give(session));
            given.with_context(|| format!("can't give {name} its SSH host keys back"))?;
        } else if hosts.trouble(name).is_some() {
            state.host_keys.insert(name.clone(), keys.clone());
        }
    }
    state.write(hosts.session(&control)?)?;
    hosts.look_again(|name| owed.contains_key(name));
    *proposal = Proposal::agreed(request, hosts)?;
    Ok(())
}
