//! Reaches the machines, opens the cluster's state, and sets aside the machines that are unfit.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use anyhow::{Result, bail};
use host::{Action, Change, Facts, Subject};
use providers::MachinePlan;
use spec::{Cluster, Machine, Role};

use super::preflight::{self, Seen};
use super::request::Request;
use super::{addresses, adoption, lost_state, publication};
use crate::hosts::{self, Hosts};
use crate::state::{Damaged, State};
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
    pub questions: Vec<String>,
    pub notes: Vec<String>,
}

impl Inventory {
    pub fn take(request: &Request<'_>, hosts: &mut Hosts) -> Result<Self> {
        let (context, cluster) = (request.context, &request.loaded.cluster);
        let (mut machines, existing) = (
            context.provider.plan(cluster)?,
            context.provider.machines()?,
        );
        super::reimage::ask_for(&request.reimaged, &existing, &mut machines);
        let is_borrowed = context.provider.borrows_machines();
        let pulled: HashSet<&str> = cluster
            .machines()
            .filter(|it| !it.is_pushed())
            .map(|it| it.name)
            .collect();
        let wanted = existing.iter().filter(|it| {
            it.running
                && !pulled.contains(&*it.name)
                && (!is_borrowed
                    || it.controls
                    || request.picks(&it.name)
                    || it.name == cluster.accounting_host())
        });
        hosts.connect(context, wanted.map(|it| it.name.as_str()));
        let controllers = hosts::controllers(&existing);
        if is_borrowed {
            refuse_without_essentials(cluster, hosts)?;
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

        let mut this = Self {
            machines,
            control,
            state: None,
            stored,
            is_state_lost,
            assumed: HashMap::new(),
            questions: Vec::new(),
            notes: Vec::new(),
        };
        if this.control.is_some() {
            let mut state = this.starting_state(request, hosts)?;
            state.secrets.supplied = request
                .supplied
                .over(&state.secrets.supplied, &mut this.notes)?;
            super::generated::add(cluster, &mut state.secrets)?;
            if is_borrowed {
                this.look_over_borrowed(request, hosts, &mut state);
            }
            this.state = Some(state);
        } else {
            // A sandbox that is down may have them, but one that is new must be given them.
            if context.provider.kept_data().is_none() && request.archive.is_none() {
                request
                    .supplied
                    .over(&Default::default(), &mut this.notes)?;
            }
            this.notes.push(match existing.is_empty() {
                true => {
                    "`slurmyard render --out DIR` writes the files that the new machines get".into()
                }
                false => {
                    "the control host is not up, so files and services could not be compared".into()
                }
            });
        }
        this.assume(request, hosts);
        Ok(this)
    }

    fn starting_state(&mut self, request: &Request<'_>, hosts: &Hosts) -> Result<State> {
        let cluster = &request.loaded.cluster;
        if let Some(archive) = &request.archive {
            self.questions.extend(
                self.stored
                    .as_ref()
                    .and_then(|stored| archive.question(stored)),
            );
            let state = archive.starting_state(self.stored.as_ref())?;
            return Ok(State {
                overrides: None,
                leaving: self
                    .stored
                    .iter()
                    .flat_map(|it| it.leaving.clone())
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

    fn look_over_borrowed(&mut self, request: &Request<'_>, hosts: &mut Hosts, state: &mut State) {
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
        self.place(cluster, &fit, state);
        let picked: Vec<&str> = fit
            .iter()
            .map(|it| it.machine.name)
            .filter(|name| request.picks(name))
            .collect();
        self.questions
            .extend(adoption::question(&picked, hosts, state));
        let untested = fit
            .iter()
            .filter_map(|it| spec::Os::of_release(&it.facts.os))
            .find(|os| !os.is_tested());
        self.notes
            .extend(untested.map(|os| format!("slurmyard has never been tested on {}", os.name())));

        let staying: HashSet<&str> = cluster.machines().map(|it| it.name).collect();
        if request.picks_controller() {
            state.leaving = state.pushed_machines();
            state
                .leaving
                .retain(|name, _| !staying.contains(name.as_str()));
            for (name, address) in &state.leaving {
                context.provider.recall(name, address);
                let change = Change::new(Action::Remove, Subject::Machine)
                    .detail("its packages and its data stay on it");
                self.machines.changes.push((name.clone(), change));
            }
        }
        hosts.connect(
            context,
            self.machines.changes.iter().map(|(name, _)| name.as_str()),
        );
    }

    /// An address that a machine has been given stays while the machine has it, whoever logs in from where.
    fn place(&mut self, cluster: &Cluster, fit: &[Seen<'_>], state: &State) {
        let surveys: Vec<_> = fit.iter().map(|it| (it.machine.name, it.survey)).collect();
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
            .filter(|it| it.is_pushed() && it.internal_address().is_none());
        for (machine, number) in unplaced.zip(0..) {
            let survey = surveys.get(machine.name);
            let kept = old.get(machine.name).and_then(|old| {
                let address = old.internal_address.clone()?;
                let has_it = |survey: &&host::Survey| {
                    survey
                        .networks
                        .iter()
                        .any(|it| it.address.to_string() == address)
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
            .filter_map(|it| Some((it.machine.name.into(), it.survey.login.clone()?)));
        platform.logins = logins.collect();
    }

    /// A machine is as it was last seen, else as its nodeset's others are.
    fn assume(&mut self, request: &Request<'_>, hosts: &Hosts) {
        let (cluster, is_borrowed) = (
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
            Some(last) if is_borrowed || hosts.trouble(machine.name).is_some() => {
                Some((*last).clone())
            }
            _ if is_borrowed => {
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
            .filter(|it| it.is_pushed() && hosts.facts(it.name).is_none());
        self.assumed = unseen
            .filter_map(|it| Some((it.name.to_owned(), assume(it)?)))
            .collect();
        let (control, secrets) = (
            hosts.facts(cluster.control_host()),
            self.state.as_ref().map(|it| &it.secrets),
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
pub fn refuse_without_essentials(cluster: &Cluster, hosts: &Hosts) -> Result<()> {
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
