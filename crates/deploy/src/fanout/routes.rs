//! Finds the machines that `--on` picks, and how to reach each.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use providers::MachineInfo;
use spec::{Cluster, Role};

use super::outcome::{Ending, Outcome};
use crate::scheduler::{Scheduler, daemon_status};
use crate::shell::{self, Route};
use crate::state::Applied;
use crate::targets::{self, Selection};
use crate::{Context, hosts, readiness};

pub struct Target {
    pub name: String,
    /// It was picked by its own name, and not only as one of a group.
    pub is_named: bool,
    /// Or the outcome, if there is no point in trying.
    pub route: Result<Route, Outcome>,
}

/// Whether `on` is one machine's name. That wins over a nodeset or role of the same name.
pub fn is_one_machine(context: Context<'_>, file: Option<&Cluster>, on: &str) -> Result<bool> {
    if on.contains(['[', ',']) {
        return Ok(false);
    }
    let applied;
    let candidates = match file {
        Some(cluster) => targets::in_file(cluster),
        None => {
            let machines = context.provider.machines()?;
            if machines.iter().any(|machine| machine.name == on) {
                return Ok(true);
            }
            applied = read_applied(context, &machines)?;
            targets::in_state(&applied)
        }
    };
    // A name that is nothing at all may still be a machine that has left the file.
    Ok(candidates.iter().any(|machine| machine.name == on)
        || !candidates.iter().any(|machine| machine.is_in(on)))
}

pub fn find(context: Context<'_>, file: Option<&Cluster>, on: Option<&str>) -> Result<Vec<Target>> {
    let Some(on) = on else {
        let route = shell::machine(context, None, Role::Login)?;
        return Ok(vec![Target {
            name: route.first_machine().into(),
            is_named: true,
            route: Ok(route),
        }]);
    };
    let selection = Selection::parse("--on", &[on])?;
    let machines = context.provider.machines()?;
    ensure!(!machines.is_empty(), context.not_up());
    let applied;
    let mut picked = selection.pick(match file {
        Some(cluster) => targets::in_file(cluster),
        None => {
            applied = read_applied(context, &machines)?;
            targets::in_state(&applied)
        }
    })?;
    if picked.iter().any(|machine| machine.name == on) {
        picked.retain(|machine| machine.name == on);
    }

    let is_running = HashMap::<&str, bool>::from_iter(
        (machines.iter()).map(|machine| (machine.name.as_str(), machine.running)),
    );
    let mut fleet = None;
    let targets = picked.into_iter().map(|machine| {
        let route = match is_running.get(machine.name) {
            Some(true) => Ok(Route::Direct(machine.name.into())),
            Some(false) => Err(Outcome::unreachable(&"the machine is stopped")),
            None if machine.is_pushed => Err(Outcome::unreachable(
                &"the machine does not exist; run `slurmyard up`",
            )),
            None => match fleet.get_or_insert_with(|| fleet_routes(context, &machines)) {
                Ok(routes) => {
                    (routes.remove(machine.name)).ok_or_else(|| Outcome::of(Ending::PoweredDown))
                }
                Err(error) => Err(Outcome::unreachable(error)),
            },
        };
        Target {
            name: machine.name.into(),
            is_named: selection.names(machine.name),
            route,
        }
    });
    Ok(targets.collect())
}

fn read_applied(context: Context<'_>, machines: &[MachineInfo]) -> Result<Applied> {
    ensure!(!machines.is_empty(), context.not_up());
    let (.., state) = hosts::any_controller(context, machines)?;
    Ok(state.with_context(|| context.not_up())?.applied)
}

/// By name, the nodes that have a machine from the daemon now.
fn fleet_routes(context: Context<'_>, machines: &[MachineInfo]) -> Result<HashMap<String, Route>> {
    let (control, session, _) = hosts::reach_controller(context, machines)?;
    let nodes = daemon_status(&session)?.nodes.into_iter();
    let routes = nodes.filter_map(|(name, report)| {
        let hop = shell::hop(&name, &report.machine?.address?);
        Some((name, Route::Through(control.into(), hop)))
    });
    Ok(routes.collect())
}

/// Those of the `unreachable` targets that Slurm has powered down. If Slurm can't tell, all count as unreachable.
pub fn asleep(context: Context<'_>, targets: &[Target], unreachable: &[usize]) -> HashSet<usize> {
    let ask = || -> Result<HashSet<usize>> {
        let mut silent = HashMap::<&str, usize>::from_iter(
            (unreachable.iter()).map(|index| (targets[*index].name.as_str(), *index)),
        );
        let mut machines = context.provider.machines()?;
        machines.retain(|machine| !silent.contains_key(machine.name.as_str()));
        let (_, control, _) = hosts::reach_controller(context, &machines)?;
        let scheduler = Scheduler::on(&control).with_timeout(Duration::from_secs(10));
        let nodes = scheduler.client().nodes()?;
        let off = nodes.iter().filter(|node| readiness::is_off(node));
        Ok(off.filter_map(|node| silent.remove(&*node.name)).collect())
    };
    match unreachable.is_empty() {
        true => HashSet::new(),
        false => ask().unwrap_or_default(),
    }
}
