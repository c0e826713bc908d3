//! Compares each machine with the resources that the cluster file gives it.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use host::{Change, Content, Resource, parallel};
use roles::{DesiredCluster, Inherited, Inputs, Secrets};
use spec::{Cluster, Loaded, Machine, Role};

use super::inventory::Inventory;
use super::publication::Publication;
use crate::hosts::Hosts;
use crate::slurm_conf;
use crate::state::Applied;
use crate::up::request::Request;

pub struct Comparison {
    /// What the state would record of this cluster file.
    pub wanted: Applied,
    pub publication: Option<Publication>,
    pub slurm_conf: Option<String>,
    pub database_setup: Option<Content>,
    /// By machine that answers.
    pub outcomes: Vec<(String, Result<Vec<Change>>)>,
}

pub fn compare(
    request: &Request<'_>,
    cluster: &Cluster,
    hosts: &Hosts,
    inventory: &Inventory,
) -> Result<Comparison> {
    let state = inventory.state.as_ref();
    let facts = |name: &str| {
        hosts
            .facts(name)
            .or(inventory.assumed.get(name))
            .unwrap_or(&inventory.machines.new_machine)
    };
    let (masked, nothing) = (Secrets::masked(), Inherited::default());
    let inputs = Inputs {
        cluster,
        id: state.map_or("", |state| &state.id),
        platform: &inventory.machines.platform,
        facts: &facts,
        secrets: state.map_or(&masked, |state| &state.secrets),
        inherited: state.map_or(&nothing, |state| &state.inherited),
        slurm: roles::packages::slurm_version(cluster, facts(cluster.control_host()))
            .map_err(|why| anyhow!(why))?,
    };
    check(request.loaded, &inputs)?;
    let blueprint = DesiredCluster::new(inputs);
    let publication = match state {
        Some(_) => Publication::of(request.context, &inputs, &blueprint, &inventory.machines)?,
        None => None,
    };

    // A host's resources are read several times below. A node's are needed only once, and there may be thousands.
    let declared = cluster.machines().filter(|machine| machine.host.is_some());
    let of_hosts = BTreeMap::from_iter(parallel::map(declared, |host| {
        (host.name, blueprint.desired(&host))
    }));
    let diff = |machine: &Machine<'_>| {
        let preflight_errors = inputs.preflight_errors(machine);
        if !preflight_errors.is_empty() {
            return Err(anyhow!(preflight_errors.join("; ")));
        }
        let built = of_hosts.get(machine.name).cloned();
        let mut desired = built.unwrap_or_else(|| blueprint.desired(machine));
        if let Some(publication) = &publication {
            publication.add_to(machine, &mut desired);
        }
        hosts.session(machine.name)?.plan(desired)
    };
    let reachable = cluster
        .machines()
        .filter(|machine| state.is_some() && hosts.facts(machine.name).is_some());
    let outcomes = parallel::map(reachable, |machine| {
        (machine.name.to_owned(), diff(&machine))
    });

    let slurm_conf = of_hosts
        .get(cluster.control_host())
        .and_then(slurm_conf::within);
    let restoring = state.and_then(|state| state.restoring);
    let overwrites = restoring.is_some_and(|restoring| restoring.overwrites);
    let accounting = cluster
        .machines()
        .find(|machine| overwrites && machine.has(Role::Accounting));
    let database_setup = accounting.and_then(|host| {
        of_hosts
            .get(host.name)?
            .iter()
            .find_map(|resource| match resource {
                Resource::Step(step) if step.name == roles::DATABASE_SETUP => {
                    Some(step.stdin.clone())
                }
                _ => None,
            })
    });
    let wanted = Applied {
        node_setups: publication.as_ref().map(Publication::digest).transpose()?,
        ..Applied::of(&inputs, &blueprint, &of_hosts)
    };
    Ok(Comparison {
        wanted,
        publication,
        slurm_conf,
        database_setup,
        outcomes,
    })
}

/// The mistakes in the file that only the machines can show.
fn check(loaded: &Loaded, inputs: &Inputs<'_>) -> Result<(), spec::Problems> {
    loaded.check_slurm_version(inputs.slurm)?;
    let Some(shortfall) = roles::shortfalls(inputs.cluster, inputs.platform, inputs.facts)
        .into_iter()
        .next()
    else {
        return Ok(());
    };
    let is_host =
        |host: &spec::Host| host.name == shortfall.nodeset && host.roles.contains(&Role::Compute);
    let table = if inputs.cluster.hosts.iter().any(is_host) {
        "hosts"
    } else {
        "nodesets"
    };
    Err(loaded.problem_at(
        &[table, &shortfall.nodeset, shortfall.key],
        shortfall.message,
        shortfall.help,
    ))
}
