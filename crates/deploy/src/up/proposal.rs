//! Compares the file with the live cluster.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use host::command::Run;
use host::{Action, Change, Content, Cost, Resource, Subject, parallel};
use providers::MachinePlan;
use roles::Blueprint;
use roles::Inherited;
use roles::Inputs;
use roles::Secrets;
use spec::{Loaded, Role};

use super::blockers::{Queue, Reconfiguration};
use super::inventory::{self, Inventory};
use super::losses::{self, Loss};
use super::people::People;
use super::publication::Publication;
use super::report::{self, Failure, HourlyCost, Located, Plan};
use super::request::Request;
use super::risks::{Live, Risks, Situation};
use super::upgrade::{self, Upgrade};
use super::{accounts, joining, reconfiguration, verify};
use crate::hosts::Hosts;
use crate::scheduler::{SLURM_CONF, Scheduler};
use crate::state::{Applied, State};
use host::BadRequest;

pub struct Proposal {
    pub machines: MachinePlan,
    /// The machine that has the state now, if it is running.
    pub control: Option<String>,
    /// As it will first be saved.
    pub state: Option<State>,
    pub stored: Option<State>,
    /// `stored` is a backup's, since the control host's can't be read.
    pub is_state_lost: bool,
    /// What the state will say once the controller has taken the change.
    pub applied: Applied,
    /// For each machine that is picked and answered, in the file's order.
    pub host_changes: Vec<(String, Vec<Change>)>,
    pub unreachable: Vec<Failure>,
    pub publication: Option<Publication>,
    /// Of the nodes that fetch their own set-up.
    pub node_changes: Vec<(String, Vec<Change>)>,
    /// The static nodes that `up` leaves to a rollout.
    pub behind: Vec<String>,
    hourly_cost: Option<HourlyCost>,
    /// `None` if slurmdbd could not be asked.
    pub accounting: Option<slurm::accounting::Plan>,
    /// `None` if slurmctld could not be asked.
    pub live: Option<Live>,
    /// By name, each one's state.
    pub closed_partitions: BTreeMap<String, String>,
    pub risks: Risks,
    pub upgrade: Option<Upgrade>,
    pub reconfiguration: Option<Reconfiguration>,
    pub losses: Vec<Loss>,
    /// The SQL that makes the cluster's own database, if a restore is to overwrite that.
    pub database_setup: Option<Content>,
    /// The nodes that must be empty before an upgrade begins. The others run their jobs on.
    pub early_drains: Vec<String>,
    /// What the operator must agree to.
    pub questions: Vec<String>,
    /// Those that hold for `up` too.
    pub warnings: Vec<String>,
    notes: Vec<String>,
    picks_controller: bool,
}

impl Proposal {
    /// One that nothing forbids, and that the operator has agreed to.
    pub fn agreed(request: &Request<'_>, hosts: &mut Hosts) -> Result<Self> {
        let proposal = Self::make(request, hosts)?;
        proposal.risks.refuse_if_blocked()?;
        parallel::locked(&request.consent).obtain(request.context, &proposal)?;
        Ok(proposal)
    }

    /// Takes the cluster's lock, unless the request changes nothing.
    pub fn make(request: &Request<'_>, hosts: &mut Hosts) -> Result<Self> {
        let (loaded, cluster) = (request.loaded, &request.loaded.cluster);
        let mut inventory = Inventory::take(request, hosts)?;
        inventory::refuse_without_essentials(cluster, hosts)?;
        let people = People::assign(request, hosts, &mut inventory)?;
        let (state, control) = (inventory.state.as_ref(), inventory.control.as_deref());
        let upgrade = look_for_upgrade(request, hosts, &inventory)?;
        let (compared, (live, accounting)) = parallel::both(
            || compare(request, &people.cluster, hosts, &inventory),
            || {
                parallel::both(
                    || ask_slurmctld(hosts, control),
                    || ask_slurmdbd(hosts, loaded, state),
                )
            },
        );
        let Comparison {
            mut applied,
            publication,
            slurm_conf,
            database_setup,
            outcomes,
        } = compared?;
        let mut host_changes = Vec::new();
        for (name, outcome) in outcomes {
            match outcome {
                Ok(changes) => host_changes.push((name, changes)),
                Err(error) => hosts.set_aside(&name, format!("{error:#}")),
            }
        }
        inventory::refuse_without_essentials(cluster, hosts)?;

        let mut notes = Vec::new();
        let mut or_note = |what: &str, error: anyhow::Error| {
            notes.push(format!("{what} could not be asked: {error:#}"))
        };
        let live = live
            .map_err(|error| or_note("slurmctld", error))
            .ok()
            .flatten();
        let mut accounting = accounting
            .map_err(|error| or_note("slurmdbd", error))
            .ok()
            .flatten();
        refuse_unpicked_essentials(request, &host_changes)?;
        host_changes.retain(|(name, _)| request.picks(name));
        if let Some(state) = state.filter(|_| !request.picks_controller()) {
            (applied, accounting) = (state.applied.clone(), None);
        }

        let is_republished = |(_, changes): &(String, Vec<Change>)| {
            changes.iter().any(|it| it.is_to_file(proto::NODE_SETUPS))
        };
        let node_changes = match publication
            .as_ref()
            .zip(control)
            .filter(|_| host_changes.iter().any(is_republished))
        {
            Some((publication, control)) => {
                let serving = state.filter(|_| live.is_some()).map(|it| &it.applied);
                publication.node_changes(cluster, hosts.session(control)?, serving)?
            }
            None => Vec::new(),
        };
        let pools: Vec<_> = cluster
            .nodesets
            .iter()
            .filter_map(providers::pool)
            .collect();
        let all_changes = [&host_changes[..], &node_changes].concat();
        let changes = || all_changes.iter().flat_map(|(_, changes)| changes);
        let mut questions = inventory.questions.clone();
        let (mut reconfiguration, mut losses) = (None, Vec::new());
        if let Some((state, control)) = state.zip(control) {
            let is_borrowed = request.context.provider.borrows_machines();
            losses = losses::of_edit(cluster, state, &applied, changes(), is_borrowed);
            let rereads =
                state.restoring.is_some() || changes().any(|it| it.service() == Some("slurmctld"));
            if let Some(new) = slurm_conf.as_deref().filter(|_| rereads) {
                let control = hosts.session(control)?;
                let (found, lost) =
                    reconfiguration::observe(cluster, control, state, new, live.is_some())?;
                if live.is_none() {
                    questions.extend(reconfiguration::question_if_queue_is_lost(
                        cluster, control, state, &found.new,
                    )?);
                }
                reconfiguration = Some(found);
                losses.extend(lost);
            }
        }
        let situation = Situation {
            reconfiguration: reconfiguration.as_ref(),
            cluster,
            state,
            next: &applied,
            machine_changes: &inventory.machines.changes,
            host_changes: &all_changes,
            accounting: accounting.as_ref(),
            live: live.as_ref(),
            has_nfs: inventory.machines.platform.sandbox.is_none(),
        };
        let mut risks = Risks::of(&situation);
        let jobs = state.map_or(&[][..], |state| Queue::of(&situation, state).jobs);
        risks
            .blockers
            .extend(people.blockers(jobs, accounting.as_ref()));
        let early_drains = match &upgrade {
            Some(upgrade) => {
                notes.push(upgrade.summary());
                situation.drains_for_changes_to(&upgrade::servers(cluster))
            }
            None => Vec::new(),
        };
        let unreachable = cluster
            .machines()
            .filter(|machine| request.picks(machine.name))
            .filter_map(|machine| {
                Some(Failure {
                    host: machine.name.into(),
                    error: hosts.trouble(machine.name)?.into(),
                })
            });
        let os = hosts.facts(cluster.control_host());
        let os = os
            .and_then(|it| spec::Os::of_release(&it.os))
            .unwrap_or_default();
        questions.extend(upgrade.as_ref().and_then(|it| it.question(cluster, os)));
        // A run that was cut short may have had them reopened.
        let mut closed_partitions = state
            .map(|it| it.closed_partitions.clone())
            .unwrap_or_default();
        let closed = live
            .iter()
            .flat_map(|it| &it.partitions)
            .filter(|it| it.state != "UP");
        closed_partitions.extend(closed.map(|it| (it.name.clone(), it.state.clone())));
        let (mut warnings, of_plan) = match state {
            Some(_) => (inventory.notes, Vec::new()),
            None => (Vec::new(), inventory.notes),
        };
        notes.extend(of_plan);
        let behind = match (&publication, control) {
            (Some(it), Some(control)) if live.is_some() || !cluster.has_slurm() => {
                crate::rollout::behind(hosts.session(control)?, &it.plan.pools)
            }
            _ => Default::default(),
        };
        warnings.extend(behind.warning);
        let proposal = Self {
            behind: behind.nodes,
            unreachable: unreachable.collect(),
            control: inventory.control,
            machines: inventory.machines,
            state: inventory.state,
            stored: inventory.stored,
            picks_controller: request.picks_controller(),
            hourly_cost: fleet::money::hourly_range(&pools)
                .map(|(least, most)| HourlyCost { least, most }),
            publication,
            node_changes,
            applied,
            host_changes,
            accounting,
            closed_partitions,
            live,
            risks,
            upgrade,
            reconfiguration,
            losses,
            database_setup,
            is_state_lost: inventory.is_state_lost,
            early_drains,
            questions,
            warnings,
            notes,
        };
        Ok(super::grid::judge(proposal, cluster, hosts))
    }

    pub fn has_work(&self) -> bool {
        let Some(state) = &self.state else {
            return true;
        };
        let is_done = |plan: &slurm::accounting::Plan| {
            plan.commands.is_empty() && plan.owned_after == state.accounting
        };
        let is_here = |name: &str| self.host_changes.iter().any(|(host, _)| host == name);
        let pools = self
            .publication
            .iter()
            .flat_map(|it| &it.plan.pools)
            .filter(|pool| !pool.is_pushed);
        let on_cloud: std::collections::HashSet<&String> = pools
            .flat_map(|pool| pool.nodes.iter().take(pool.statics))
            .collect();
        let is_fine = |node: &slurm::client::Node| match on_cloud.contains(&node.name) {
            true => joining::is_settled(node),
            false => verify::is_settled(node) || !is_here(&node.name),
        };
        let of_controller = || {
            state.unfinished
                || state.bad_copy.is_some()
                || state.applied != self.applied
                || !self.accounting.as_ref().is_some_and(is_done)
        };
        self.stored.as_ref() != Some(state)
            || self
                .host_changes
                .iter()
                .any(|(_, changes)| !changes.is_empty())
            || !self.machines.changes.is_empty()
            || (self.picks_controller && !self.risks.resumes.is_empty())
            || self
                .publication
                .as_ref()
                .is_some_and(|it| !it.plan.changes.is_empty())
            || !self
                .live
                .as_ref()
                .is_some_and(|live| live.nodes.iter().all(is_fine))
            || (self.picks_controller && of_controller())
    }

    pub fn report(self, cluster: &str) -> Plan {
        let repair = self.repair_of_state();
        let (mut notes, accounting) = (
            [self.warnings, self.notes].concat(),
            self.accounting.unwrap_or_default(),
        );
        notes.extend(accounting.notes.iter().cloned());
        if self
            .stored
            .as_ref()
            .is_some_and(|state| state.restoring.is_some())
        {
            notes.push("a restore was cut short: `up` finishes it, and so replaces the queue and accounting".into());
        } else if self.stored.is_some_and(|state| state.unfinished) {
            notes.push("the last `up` did not finish".into());
        }
        let on_hosts = self
            .host_changes
            .iter()
            .chain(&self.node_changes)
            .flat_map(|(host, changes)| report::on(host, changes.clone()));
        let located = |(host, change)| -> Located { (Some(host), change) };
        let changes = (self.risks.changes().into_iter().map(located))
            .chain(self.machines.changes.into_iter().map(located))
            .chain(
                self.publication
                    .into_iter()
                    .flat_map(|it| it.plan.changes)
                    .map(|change| (None, change)),
            )
            .chain(repair)
            .chain(on_hosts)
            .chain(accounts::changes(&accounting));
        Plan {
            cluster: cluster.into(),
            changes: report::grouped(changes),
            behind: self.behind,
            blockers: self.risks.blockers,
            hourly_cost: self.hourly_cost,
            questions: self.questions,
            losses: self.losses,
            unreachable: self.unreachable,
            notes,
        }
    }

    /// Any save of the state writes both copies.
    pub fn repair_of_state(&self) -> Option<Located> {
        let copy = self
            .stored
            .as_ref()?
            .bad_copy
            .as_ref()
            .filter(|_| self.picks_controller)?;
        let (action, detail) = match copy.cause {
            Some(_) => (Action::Change, "it is damaged, and the other copy is whole"),
            None => (Action::Add, "from the other copy"),
        };
        let change = Change::new(action, Subject::File(copy.path.into()));
        Some((
            self.control.clone(),
            change.drift(copy.is_damage()).detail(detail),
        ))
    }

    /// The services on a host that ran once and have stopped.
    pub fn stopped_services(&self, host: &str) -> Vec<&str> {
        let changes = self
            .host_changes
            .iter()
            .filter(|(name, _)| name == host)
            .flat_map(|(_, changes)| changes);
        let stopped = changes.filter(|change| change.action == Action::Start && change.drift);
        stopped.filter_map(Change::service).collect()
    }
}

fn look_for_upgrade(
    request: &Request<'_>,
    hosts: &Hosts,
    inventory: &Inventory,
) -> Result<Option<Upgrade>> {
    let (cluster, state) = (&request.loaded.cluster, inventory.state.as_ref());
    // A root that never ran Slurm has converted nothing, whichever release it came with.
    let is_passing = |(name, change): &(String, Change)| {
        let is_set_up = Run::new(["test", "-e", SLURM_CONF]);
        let ask = || hosts.session(name)?.output(&is_set_up);
        name == cluster.control_host()
            && change.cost == Cost::Replace
            && ask().is_ok_and(|it| it.code != 0)
    };
    if inventory.machines.changes.iter().any(is_passing) {
        return Ok(None);
    }
    let state = state.filter(|it| cluster.has_slurm() && !it.applied.is_grid);
    let Some((state, control)) = state.zip(hosts.facts(cluster.control_host())) else {
        return Ok(None);
    };
    let to = roles::packages::slurm_version(cluster, control).map_err(|why| anyhow!(why))?;
    let installed = |name: &str| roles::packages::installed_release(hosts.facts(name)?);
    let upgrade = Upgrade::of(cluster, state, to, &installed)?;
    if let Some(upgrade) = upgrade.as_ref().filter(|it| it.moves_servers()) {
        // The nodes read the new configuration while they still have the old release.
        request.loaded.check_slurm_version(upgrade.from)?;
    }
    Ok(upgrade.filter(|_| request.picks_controller()))
}

struct Comparison {
    applied: Applied,
    publication: Option<Publication>,
    slurm_conf: Option<String>,
    database_setup: Option<Content>,
    /// By machine.
    outcomes: Vec<(String, Result<Vec<Change>>)>,
}

/// What the state would say of this file, and how each machine that answers differs from it.
fn compare(
    request: &Request<'_>,
    cluster: &spec::Cluster,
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
    let blueprint = Blueprint::new(inputs);
    let publication = match state {
        Some(_) => Publication::of(request.context, &inputs, &blueprint, &inventory.machines)?,
        None => None,
    };
    let desired = |machine: &spec::Machine<'_>| {
        let mut desired = blueprint.desired(machine);
        publication
            .iter()
            .for_each(|it| it.add_to(machine, &mut desired));
        desired
    };
    let reachable = cluster
        .machines()
        .filter(|machine| state.is_some() && hosts.facts(machine.name).is_some());
    let plan = |machine: &spec::Machine<'_>| match inputs.objections(machine) {
        none if none.is_empty() => hosts.session(machine.name)?.plan(desired(machine)),
        objections => Err(anyhow!(objections.join("; "))),
    };
    let outcomes = parallel::map(reachable, |machine| {
        (machine.name.to_owned(), plan(&machine))
    });
    let control = cluster
        .machines()
        .find(|it| it.name == cluster.control_host());
    let slurm_conf = control.and_then(|control| {
        let desired = blueprint.desired(&control);
        let file = desired.files().find(|file| file.path == SLURM_CONF)?;
        Some(file.content.text().into_owned())
    });
    let overwrites = state
        .and_then(|it| it.restoring)
        .is_some_and(|it| it.overwrites);
    let accounting = cluster
        .machines()
        .find(|it| overwrites && it.has(Role::Accounting));
    let database_setup = accounting.and_then(|host| {
        blueprint
            .desired(&host)
            .iter()
            .find_map(|resource| match resource {
                Resource::Step(step) if step.name == roles::DATABASE_SETUP => {
                    Some(step.stdin.clone())
                }
                _ => None,
            })
    });
    let applied = Applied {
        node_setups: publication.as_ref().map(Publication::digest).transpose()?,
        ..Applied::of(&inputs, &blueprint)
    };
    Ok(Comparison {
        applied,
        publication,
        slurm_conf,
        database_setup,
        outcomes,
    })
}

/// The picked machines would be given a configuration that Slurm's own daemons don't have.
fn refuse_unpicked_essentials(
    request: &Request<'_>,
    host_changes: &[(String, Vec<Change>)],
) -> Result<()> {
    let is_shared = |change: &Change| {
        matches!(change.service(), Some("slurmctld" | "slurmdbd"))
            || change.is_to_file(roles::MUNGE_KEY)
    };
    let cluster = &request.loaded.cluster;
    let mut unpicked = host_changes.iter().filter(|(name, _)| {
        !request.picks(name)
            && [cluster.control_host(), cluster.accounting_host()].contains(&name.as_str())
    });
    match unpicked.find(|(_, changes)| changes.iter().any(is_shared)) {
        Some((name, _)) => Err(BadRequest(format!(
            "this change is also to Slurm itself; add {name} to --limit"
        ))
        .into()),
        None => Ok(()),
    }
}

/// The mistakes in the file that only the machines can show.
pub fn check(loaded: &Loaded, inputs: &Inputs<'_>) -> Result<(), spec::Problems> {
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

fn ask_slurmctld(hosts: &Hosts, control: Option<&str>) -> Result<Option<Live>> {
    let Some(control) = control else {
        return Ok(None);
    };
    let scheduler = Scheduler::on_control(hosts.session(control)?);
    scheduler
        .is_running("slurmctld")?
        .then(|| Live::read(&scheduler))
        .transpose()
}

fn ask_slurmdbd(
    hosts: &Hosts,
    loaded: &Loaded,
    state: Option<&State>,
) -> Result<Option<slurm::accounting::Plan>> {
    let Some((state, host)) =
        state.and_then(|state| Some((state, state.applied.host_with(Role::Accounting)?)))
    else {
        return Ok(None);
    };
    let scheduler = Scheduler::on_accounting(hosts.session(host)?);
    scheduler
        .is_running("slurmdbd")?
        .then(|| accounts::plan(&scheduler, &loaded.cluster, state))
        .transpose()
}
