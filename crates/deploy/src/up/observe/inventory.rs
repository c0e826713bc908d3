//! Reaches the machines, opens the cluster's state, and sets aside the machines that are unfit.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use anyhow::{Result, bail};
use host::{Action, Change, Cost, Facts, Subject};
use providers::{MachineInfo, MachinePlan};
use spec::{Cluster, Machine, Role};

use super::preflight::{self, Seen};
use super::{addresses, adoption, lost_state, publication, secrets};
use crate::hosts::{self, Hosts};
use crate::state::{Damaged, State};
use crate::up::observed::replaced;
use crate::up::request::Request;
use slurm::hostlist::short_list;

pub struct Inventory {
    pub machines: MachinePlan,
    /// The machine that has the state now, if it is running.
    pub control: Option<String>,
    /// As it will first be saved, if the control host is running.
    pub state: Option<State>,
    /// As the control host has it.
    pub stored: Option<State>,
    /// `stored` is a backup's, since the control host's can't be read.
    pub is_state_lost: bool,
    /// What is assumed of the machines that were not reached.
    pub assumed: HashMap<String, Facts>,
    /// The machines that have a Slurm which slurmyard did not install.
    pub foreign_slurm: Vec<String>,
    pub notes: Vec<String>,
}

impl Inventory {
    pub fn take(request: &Request<'_>, hosts: &mut Hosts) -> Result<Self> {
        let (context, cluster) = (request.context, &request.loaded.cluster);
        let (mut machines, existing) = (
            context.provider.plan(cluster)?,
            context.provider.machines()?,
        );
        add_reinstalls(&request.reimaged, &existing, &mut machines);
        let uses_existing_hosts = context.provider.borrows_machines();
        let pulled: HashSet<&str> = cluster
            .machines()
            .filter(|machine| !machine.is_pushed())
            .map(|machine| machine.name)
            .collect();
        let wanted = existing.iter().filter(|machine| {
            machine.running
                && !pulled.contains(&*machine.name)
                && (!uses_existing_hosts
                    || machine.controls
                    || request.limit.includes(&machine.name)
                    || machine.name == cluster.accounting_host())
        });
        hosts.connect(context, wanted.map(|machine| machine.name.as_str()));
        let controllers = hosts::controllers(&existing);
        if uses_existing_hosts {
            require_servers(cluster, hosts)?;
        }
        let control = controllers
            .first()
            .map(|name| hosts.session(name).map(|_| name.to_string()))
            .transpose()?;
        let opened = hosts.open_state(context, &controllers, request.holder.as_deref());
        let (stored, is_state_lost) = match (opened, &request.archive, &control) {
            (Err(error), Some(archive), _) if error.is::<Damaged>() => {
                (Some(lost_state::stand_in(archive.state())), true)
            }
            (Ok(None), Some(archive), Some(control))
                if lost_state::has_controlled(cluster, hosts, control)? =>
            {
                (Some(lost_state::stand_in(archive.state())), true)
            }
            (opened, ..) => (opened?, false),
        };

        let mut inventory = Self {
            machines,
            control,
            state: None,
            stored,
            is_state_lost,
            assumed: HashMap::new(),
            foreign_slurm: Vec::new(),
            notes: Vec::new(),
        };
        if inventory.control.is_some() {
            let mut state = inventory.starting_state(request, hosts)?;
            state.secrets.supplied = request
                .supplied
                .over(&state.secrets.supplied, &mut inventory.notes)?;
            secrets::generate_missing(cluster, &mut state.secrets)?;
            if uses_existing_hosts {
                inventory.check_existing_hosts(request, hosts, &mut state);
            }
            inventory.state = Some(state);
        } else {
            // A sandbox that is down may have them, but one that is new must be given them.
            if context.provider.kept_data().is_none() && request.archive.is_none() {
                request
                    .supplied
                    .over(&Default::default(), &mut inventory.notes)?;
            }
            inventory.notes.push(match existing.is_empty() {
                true => {
                    "`slurmyard render --out DIR` writes the files that the new machines get".into()
                }
                false => {
                    "the control host is not up, so files and services could not be compared".into()
                }
            });
        }
        inventory.assume_unreached(request, hosts);
        Ok(inventory)
    }

    fn starting_state(&self, request: &Request<'_>, hosts: &Hosts) -> Result<State> {
        let cluster = &request.loaded.cluster;
        if let Some(archive) = &request.archive {
            let state = archive.starting_state(self.stored.as_ref())?;
            return Ok(State {
                overrides: None,
                leaving: self
                    .stored
                    .iter()
                    .flat_map(|stored| stored.leaving.clone())
                    .collect(),
                ..state
            });
        }
        if let Some(stored) = &self.stored {
            return Ok(stored.clone());
        }
        let control = self.control.as_deref().unwrap_or(cluster.control_host());
        lost_state::refuse_unless_new(cluster, hosts, control)?;
        let mut state = State::generate(&cluster.name)?;
        if cluster.has_slurm() {
            adoption::inherit(cluster, hosts, &mut state)?;
        }
        Ok(state)
    }

    fn check_existing_hosts(
        &mut self,
        request: &Request<'_>,
        hosts: &mut Hosts,
        state: &mut State,
    ) {
        let (context, cluster) = (request.context, &request.loaded.cluster);
        let faults = preflight::faults(cluster, &state.id, &seen(cluster, hosts));
        for (name, fault) in Vec::from_iter(
            faults
                .into_iter()
                .map(|(name, fault)| (name.to_owned(), fault)),
        ) {
            hosts.set_aside(&name, fault);
        }
        let fit = seen(cluster, hosts);
        self.assign_addresses(cluster, &fit, state);
        let foreign = fit.iter().filter(|seen| {
            seen.survey.foreign.is_some() && request.limit.includes(seen.machine.name)
        });
        self.foreign_slurm = foreign.map(|seen| seen.machine.name.into()).collect();

        let untested = fit
            .iter()
            .filter_map(|seen| spec::Os::of_release(&seen.facts.os))
            .find(|os| !os.is_tested());
        self.notes
            .extend(untested.map(|os| format!("slurmyard has never been tested on {}", os.name())));

        let staying: HashSet<&str> = cluster.machines().map(|machine| machine.name).collect();
        if request.limit.includes_controller() {
            state.leaving = state.pushed_machines();
            state
                .leaving
                .retain(|name, _| !staying.contains(name.as_str()));
            for (name, address) in &state.leaving {
                context.provider.recall(name, address);
                let change = Change::new(Action::Remove, Subject::Machine)
                    .detail("the machine keeps its packages and its data");
                self.machines.changes.push((name.clone(), change));
            }
        }
        hosts.connect(
            context,
            self.machines.changes.iter().map(|(name, _)| name.as_str()),
        );
    }

    /// An address that a machine has been given stays while the machine has it, whoever logs in from where.
    fn assign_addresses(&mut self, cluster: &Cluster, fit: &[Seen<'_>], state: &State) {
        let surveys: Vec<_> = fit
            .iter()
            .map(|seen| (seen.machine.name, seen.survey))
            .collect();
        let (chosen, surveys) = (
            addresses::choose(&surveys),
            HashMap::<_, _>::from_iter(surveys),
        );
        let old: HashMap<&str, _> = state
            .applied
            .machines
            .iter()
            .map(|old| (&*old.name, old))
            .collect();
        let platform = &mut self.machines.platform;
        let unplaced = cluster
            .machines()
            .filter(|machine| machine.is_pushed() && machine.internal_address().is_none());
        for (machine, number) in unplaced.zip(0..) {
            let survey = surveys.get(machine.name);
            let kept = old.get(machine.name).and_then(|old| {
                let address = old.internal_address.clone()?;
                let has_it = |survey: &&host::HostSnapshot| {
                    survey
                        .networks
                        .iter()
                        .any(|network| network.address.to_string() == address)
                };
                survey
                    .map_or(old.address == machine.address(), has_it)
                    .then_some(address)
            });
            let is_unknown = survey.is_none() && machine.address().parse::<IpAddr>().is_err();
            let address = kept
                .or_else(|| chosen.get(machine.name).map(ToString::to_string))
                .or_else(|| is_unknown.then(|| slurm::nowhere(number).to_string()));
            platform
                .addresses
                .extend(address.map(|address| (machine.name.into(), address)));
        }
        let logins = fit
            .iter()
            .filter_map(|seen| Some((seen.machine.name.into(), seen.survey.login.clone()?)));
        platform.logins = logins.collect();
    }

    /// A machine is as it was last seen, else as its nodeset's others are.
    fn assume_unreached(&mut self, request: &Request<'_>, hosts: &Hosts) {
        let (cluster, uses_existing_hosts) = (
            &request.loaded.cluster,
            request.context.provider.borrows_machines(),
        );
        let known = self.state.iter().flat_map(|state| &state.applied.machines);
        let known: HashMap<&str, &Facts> = known.map(|old| (&*old.name, &old.facts)).collect();
        let any = |name: &str| hosts.facts(name).or(known.get(name).copied());
        let like: HashMap<&str, Option<&Facts>> = cluster
            .nodesets
            .iter()
            .map(|set| (&*set.name, set.nodes.iter().find_map(|node| any(node))))
            .collect();
        let assume = |machine: Machine<'_>| match known.get(machine.name) {
            Some(last) if uses_existing_hosts || hosts.trouble(machine.name).is_some() => {
                Some((*last).clone())
            }
            _ if uses_existing_hosts => {
                let sibling = machine.nodeset.and_then(|set| *like.get(&*set.name)?);
                Some(roles::guess(
                    machine.nodeset,
                    sibling.or(any(cluster.control_host()))?,
                ))
            }
            _ => None,
        };
        let unseen = cluster
            .machines()
            .filter(|machine| machine.is_pushed() && hosts.facts(machine.name).is_none());
        self.assumed = unseen
            .filter_map(|machine| Some((machine.name.to_owned(), assume(machine)?)))
            .collect();
        let (control, secrets) = (
            hosts.facts(cluster.control_host()),
            self.state.as_ref().map(|state| &state.secrets),
        );
        self.assumed.extend(publication::cloud_facts(
            cluster,
            &self.machines,
            control,
            secrets,
        ));
    }
}

fn seen<'a>(cluster: &'a Cluster, hosts: &'a Hosts) -> Vec<Seen<'a>> {
    let see = |machine: Machine<'a>| {
        Some(Seen {
            machine,
            facts: hosts.facts(machine.name)?,
            survey: hosts.survey(machine.name)?,
        })
    };
    cluster.machines().filter_map(see).collect()
}

/// Nothing can change without the primary controller and the accounting host. The error names every fault.
pub fn require_servers(cluster: &Cluster, hosts: &Hosts) -> Result<()> {
    let essentials =
        [Role::Control, Role::Accounting].map(|role| cluster.host_with(role).unwrap_or_default());
    if essentials.iter().all(|name| hosts.trouble(name).is_none()) {
        return Ok(());
    }
    let mut alike = std::collections::BTreeMap::<&str, Vec<&str>>::new();
    for machine in cluster.machines() {
        if let Some(why) = hosts.trouble(machine.name) {
            alike.entry(why).or_default().push(machine.name);
        }
    }
    let lines: Vec<String> = alike
        .iter()
        .map(|(why, names)| format!("on {}: {why}", short_list(names)))
        .collect();
    bail!(
        "nothing was changed, since the controller or the accounting host can't take the change:\n  {}",
        lines.join("\n  ")
    )
}

/// A provider replaces each machine that its plan says to, whoever put it there.
fn add_reinstalls(names: &[String], existing: &[MachineInfo], plan: &mut MachinePlan) {
    for name in names
        .iter()
        .filter(|name| existing.iter().any(|machine| machine.name == **name))
    {
        if !replaced(&plan.changes).any(|host| host == name) {
            plan.changes
                .retain(|(host, change)| host != name || change.action != Action::Start);
            let change = Change::new(Action::Change, Subject::Machine).cost(Cost::Replace);
            plan.changes
                .push((name.clone(), change.detail("reinstalled from its image")));
        }
    }
}
