//! Asks the provider, the machines and Slurm what the cluster is like. Nothing here changes the cluster.
//!
//! A machine is compared with the resources that it should have, and those depend on addresses, secrets and user
//! ids. So these are chosen here too, though they are saved only when a plan is applied.

pub mod accounting;
mod addresses;
mod adoption;
mod inventory;
mod lost_state;
mod people;
mod preflight;
mod publication;
mod resources;
mod secrets;
mod slurmctld;

use anyhow::{Result, anyhow};
use host::command::Run;
use host::{Change, Cost, parallel};
use spec::{Cluster, Os};

pub use publication::cloud_facts;

use self::inventory::Inventory;
use super::observed::{Failure, Observed, Releases};
use super::plan::upgrade;
use super::request::Request;
use crate::hosts::Hosts;
use crate::scheduler::daemon_status;
use crate::slurm_conf::SLURM_CONF;

/// Takes the cluster's lock, unless the request changes nothing.
pub fn observe(request: &Request<'_>, hosts: &mut Hosts) -> Result<Observed> {
    let (cluster, limit) = (&request.loaded.cluster, &request.limit);
    let mut inventory = Inventory::take(request, hosts)?;
    inventory::require_servers(cluster, hosts)?;
    let people = people::assign_ids(cluster, hosts, &mut inventory)?;
    let (state, control) = (inventory.state.as_ref(), inventory.control.as_deref());
    let releases = releases(cluster, hosts, &inventory)?;
    // Comparing the machines with a release that they can't get would fail with a less useful error.
    upgrade::decide(request.loaded, state, releases.as_ref())?;

    let (compared, (live, accounting)) = parallel::both(
        || resources::compare(request, &people.cluster, hosts, &inventory),
        || {
            parallel::both(
                || slurmctld::ask(hosts, control),
                || accounting::ask(hosts, cluster, state),
            )
        },
    );
    let compared = compared?;
    let mut host_changes = Vec::new();
    for (name, outcome) in compared.outcomes {
        match outcome {
            Ok(changes) => host_changes.push((name, changes)),
            Err(error) => hosts.set_aside(&name, format!("{error:#}")),
        }
    }
    inventory::require_servers(cluster, hosts)?;
    let mut notes = Vec::new();
    let live = or_note("slurmctld", live, &mut notes);
    let accounting = or_note("slurmdbd", accounting, &mut notes);

    let included = host_changes.iter().filter(|(name, _)| limit.includes(name));
    let included = Vec::from_iter(included.flat_map(|(_, changes)| changes));
    let (mut node_changes, mut slurm_conf, mut grid) = (Vec::new(), None, None);
    let mut behind = crate::rollout::Behind::default();
    if let Some((state, control)) = state.zip(control) {
        let session = || hosts.session(control);
        if let Some(publication) = &compared.publication {
            if included
                .iter()
                .any(|change| change.is_to_file(proto::NODE_SETUPS))
            {
                let serving = live.is_some().then_some(&state.applied);
                node_changes = publication.node_changes(cluster, session()?, serving)?;
            }
            if live.is_some() || !cluster.has_slurm() {
                behind = crate::rollout::behind(session()?, &publication.plan.pools);
            }
        }
        let rereads = state.restoring.is_some()
            || included
                .iter()
                .any(|change| change.service() == Some("slurmctld"));
        if let Some(new) = compared.slurm_conf.as_deref().filter(|_| rereads) {
            slurm_conf = Some(slurmctld::conf(
                cluster,
                session()?,
                state,
                new,
                live.is_some(),
            )?);
        }
        if !cluster.has_slurm() {
            grid = session().and_then(daemon_status).ok();
        }
    }

    let mut warnings = Vec::new();
    match state {
        Some(_) => warnings.extend(inventory.notes),
        None => notes.extend(inventory.notes),
    }
    warnings.extend(behind.warning);
    let machines = cluster
        .machines()
        .filter(|machine| limit.includes(machine.name));
    let unreachable = machines.filter_map(|machine| {
        Some(Failure {
            host: machine.name.into(),
            error: hosts.trouble(machine.name)?.into(),
        })
    });
    Ok(Observed {
        machines: inventory.machines,
        fleet: compared.publication.map(|publication| publication.plan),
        uses_existing_hosts: request.context.provider.borrows_machines(),
        control: inventory.control,
        stored: inventory.stored,
        is_state_lost: inventory.is_state_lost,
        state: inventory.state,
        backup_made: request
            .archive
            .as_ref()
            .map(|archive| archive.made().into()),
        foreign_slurm: inventory.foreign_slurm,
        people,
        releases,
        wanted: compared.wanted,
        wanted_conf: compared.slurm_conf,
        host_changes,
        node_changes,
        unreachable: unreachable.collect(),
        database_setup: compared.database_setup,
        live,
        accounting,
        slurm_conf,
        grid,
        awaiting_rollout: behind.nodes,
        warnings,
        notes,
    })
}

/// A daemon that does not answer is no error, since the change may be what repairs it.
fn or_note<T>(daemon: &str, answer: Result<Option<T>>, notes: &mut Vec<String>) -> Option<T> {
    answer.unwrap_or_else(|error| {
        notes.push(format!("{daemon} could not be asked: {error:#}"));
        None
    })
}

fn releases(cluster: &Cluster, hosts: &Hosts, inventory: &Inventory) -> Result<Option<Releases>> {
    // A controller that never ran Slurm has converted nothing, whichever release its image came with.
    let is_unused_controller = |(name, change): &(String, Change)| {
        let is_set_up = Run::new(["test", "-e", SLURM_CONF]);
        let ask = || hosts.session(name)?.output(&is_set_up);
        name == cluster.control_host()
            && change.cost == Cost::Replace
            && ask().is_ok_and(|output| output.code != 0)
    };
    if inventory.machines.changes.iter().any(is_unused_controller) {
        return Ok(None);
    }
    let has_slurm = cluster.has_slurm()
        && inventory
            .state
            .as_ref()
            .is_some_and(|state| !state.applied.is_grid);
    let Some(control) = hosts.facts(cluster.control_host()).filter(|_| has_slurm) else {
        return Ok(None);
    };
    let installed = cluster.machines().filter_map(|machine| {
        let release = roles::packages::installed_release(hosts.facts(machine.name)?)?;
        Some((machine.name.to_owned(), release))
    });
    Ok(Some(Releases {
        wanted: roles::packages::slurm_version(cluster, control).map_err(|why| anyhow!(why))?,
        installed: installed.collect(),
        os: Os::of_release(&control.os).unwrap_or_default(),
    }))
}
