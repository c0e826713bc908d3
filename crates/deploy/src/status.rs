//! `status`: gathers the state of the hosts and nodes from the machines, Slurm and the daemon.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use anyhow::Result;
use host::{command::Run, parallel, session::Session};
use proto::daemon::Spending;
use proto::demand::{Overview, RequestState};
use providers::MachineInfo;
use roles::Limitation;
use serde::Serialize;
use slurm::client::{Node, maintenance::Window};

use crate::{
    Context,
    grid::describe,
    hosts,
    readiness::{self, TakenOutBy, is_broken},
    scheduler::{LiveSlurm, Scheduler, daemon_status},
    site_services::{self, MachineService},
    state::{AppliedMachine, Damaged, State},
};

#[derive(Debug, Default, Serialize)]
pub struct Status {
    pub cluster: String,
    pub state: Health,
    pub generation: u64,
    pub hosts: Vec<HostStatus>,
    pub nodes: Vec<NodeStatus>,
    /// The site's own services, on each machine that is up.
    pub services: Vec<MachineService>,
    /// `None` if Slurm could not be asked.
    pub running_jobs: Option<usize>,
    pub waiting_jobs: Option<usize>,
    /// Where the login host's sshd is reached, as `address:port`.
    pub ssh: Option<String>,
    pub limitations: Vec<Limitation>,
    /// Why the cluster is degraded.
    pub problems: Vec<String>,
    pub data: Option<PathBuf>,
    /// This month's, if any nodeset has a price.
    pub spending: Option<Spending>,
    /// The static nodes that await a rollout.
    pub behind: Vec<String>,
    /// The present and future windows. `None` if Slurm could not be asked.
    pub maintenance: Option<Vec<Window>>,
    /// `nodesets` and `requests` are filled only for a grid. `requests` lists the unfinished requests.
    pub nodesets: Vec<proto::demand::Nodeset>,
    pub requests: Vec<proto::demand::Request>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Up,
    Degraded,
    #[default]
    Down,
}

#[derive(Debug, Serialize)]
pub struct HostStatus {
    pub name: String,
    /// The built-in roles, then the site's own.
    pub roles: Vec<String>,
    pub address: Option<String>,
    /// `running`, `stopped` or `unreachable`.
    pub state: &'static str,
    /// Each service's state in systemd.
    pub services: BTreeMap<String, String>,
    #[serde(skip)]
    problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub nodeset: String,
    /// Slurm's state in lower case, `unknown` if Slurm could not be asked, or `stopped` if the machine is stopped.
    pub state: String,
    pub reason: Option<String>,
    pub address: Option<String>,
    pub cpus: Option<u32>,
    pub allocated_cpus: Option<u32>,
    pub memory_mib: Option<u64>,
    /// The node's machine, if slurmyard manages the machine and the machine exists.
    pub machine: Option<fleet::Machine>,
    /// The last error in creating, setting up or deleting the machine.
    pub error: Option<String>,
}

pub fn status(context: Context<'_>) -> Result<Status> {
    let machines = context.provider.machines()?;
    let mut status = Status {
        cluster: context.name.into(),
        data: context.provider.kept_data(),
        ..Status::default()
    };
    if machines.iter().any(|machine| machine.running) {
        status.state = match look_inside(context, &machines, &mut status) {
            Ok(health) => health,
            Err(error) => {
                status.problems.push(format!("{error:#}"));
                Health::Degraded
            }
        };
    } else if !machines.is_empty() {
        let names = Vec::from_iter(machines.iter().map(|machine| &machine.name));
        status.problems.push(format!(
            "the cluster's stopped machines still exist ({}); `slurmyard up` starts them, and `slurmyard down` deletes them",
            slurm::hostlist::short_list(&names)
        ));
    }
    Ok(status)
}

fn look_inside(
    context: Context<'_>,
    machines: &[MachineInfo],
    status: &mut Status,
) -> Result<Health> {
    let (name, control, state) = hosts::any_controller(context, machines)?;
    let is_down = match &state {
        Some(state) => state.is_down,
        None => !hosts::has_lost_state(&control)?,
    };
    if context.provider.borrows_machines() && is_down {
        status.data = state.map(|_| format!("{name}:{}", host::DATA_DIR).into());
        return Ok(Health::Down);
    }
    let State {
        applied,
        generation,
        unfinished,
        bad_copy,
        restoring,
        ..
    } = match state {
        Some(state) => state,
        None if !is_down => return Err(Damaged::missing().into()),
        None => anyhow::bail!("the first `up` has not finished; run `slurmyard up`"),
    };
    let has_backup = hosts::controllers(machines).len() > 1;
    let infos: HashMap<&str, &MachineInfo> = machines
        .iter()
        .map(|machine| (&*machine.name, machine))
        .collect();
    let info = |machine: &AppliedMachine| infos.get(&*machine.name).copied();
    let hosts = applied.hosts();
    let (hosts, slurm) = parallel::both(
        || parallel::map(hosts, |host| host_status(context, host, info(host))),
        || match applied.is_grid {
            true => Ok(None),
            false => ask_slurm(&control, has_backup),
        },
    );

    let problems = &mut status.problems;
    let can_answer =
        applied.is_grid || applied.has_daemon() && slurm.as_ref().is_ok_and(Option::is_some);
    let fleet = can_answer.then(|| daemon_status(&control));
    let mut fleet = fleet
        .transpose()
        .map_err(|error| problems.push(format!("{error:#}")))
        .ok()
        .flatten()
        .unwrap_or_default();
    problems.append(&mut fleet.problems);
    let mut errors = BTreeMap::<String, Vec<String>>::new();
    for (node, error) in fleet
        .nodes
        .iter()
        .filter_map(|(node, report)| Some((node, report.error.clone()?)))
    {
        errors.entry(error).or_default().push(node.clone());
    }
    problems.extend(
        errors
            .iter()
            .map(|(error, nodes)| format!("on {}: {error}", slurm::hostlist::short_list(nodes))),
    );
    status.spending = fleet.spending.take();
    status.behind = std::mem::take(&mut fleet.rollout.behind);
    problems.extend(match restoring {
        Some(_) => Some("a restore was cut short, and `slurmyard up` finishes it".into()),
        None => unfinished.then(|| "the last `up` has not finished".into()),
    });
    let damaged = bad_copy.filter(|copy| copy.is_damage());
    problems.extend(
        damaged.map(|copy| format!("{copy}; `slurmyard up` rewrites the file from the other copy")),
    );
    for host in &hosts {
        problems.extend(
            host.problems
                .iter()
                .map(|problem| format!("on {}: {problem}", host.name)),
        );
        problems
            .extend((host.state != "running").then(|| format!("{} is {}", host.name, host.state)));
        let stopped = host.services.iter().filter(|(_, state)| *state != "active");
        problems.extend(
            stopped.map(|(service, state)| format!("{service} on {} is {state}", host.name)),
        );
    }
    // With a host or a service out, this would only wait to say the same.
    if problems.is_empty()
        && !applied.is_grid
        && let Err(error) = Scheduler::on(&control).client().check_job_records()
    {
        problems.push(format!("slurmdbd can't read its job records: {error}"));
    }
    let (nodes, jobs) = match slurm {
        Ok(Some((slurm, held_by_audit, windows))) => {
            status.maintenance = Some(windows);
            problems.extend(scheduling_problems(&slurm, &held_by_audit));
            (Some(slurm.nodes), Some(slurm.jobs))
        }
        Ok(None) => (None, None),
        Err(error) => {
            problems.push(format!("{error:#}"));
            (None, None)
        }
    };
    let nodes: HashMap<&str, &Node> = nodes
        .iter()
        .flatten()
        .map(|node| (&*node.name, node))
        .collect();
    let is_up = |machine: &AppliedMachine| match machine.is_host() {
        true => (hosts.iter()).any(|host| host.name == machine.name && host.state == "running"),
        false if applied.is_grid => true,
        false => (nodes.get(&*machine.name)).is_some_and(|node| {
            node.state.is_responding() && !node.state.is_down() && !readiness::is_off(node)
        }),
    };
    let serving = (applied.machines.iter())
        .filter(|machine| !machine.site_services.is_empty() && is_up(machine));
    status.services = site_services::check(context, &control, &fleet, machines, serving);
    for problem in site_services::problems(&status.services) {
        // A host's stopped unit has been named already.
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }
    let (mut broken, mut stranded) = (Vec::new(), Vec::new());
    for machine in applied
        .machines
        .iter()
        .filter(|machine| machine.nodeset.is_some())
    {
        let (node, info) = (nodes.get(&*machine.name).copied(), info(machine));
        // A site's machine that has just left the file is still there.
        let is_running = !machine.is_pushed
            || info.map_or(context.provider.borrows_machines(), |info| info.running);
        let report = fleet.nodes.remove(&machine.name).unwrap_or_default();
        let is_stranded = |node: &Node| node.state.is_drained() && !node.state.is_busy();
        stranded.extend(
            (!machine.is_pushed && report.agent.is_some() && node.is_some_and(is_stranded))
                .then_some(&machine.name),
        );
        broken.extend((!is_running || node.is_some_and(is_broken)).then_some(&machine.name));
        status.nodes.push(NodeStatus {
            name: machine.name.clone(),
            nodeset: machine.nodeset.clone().unwrap_or_default(),
            // Slurm takes minutes to notice that a machine has stopped.
            state: match is_running {
                true => node.map_or("unknown".into(), |node| node.state.to_string()),
                false => "stopped".into(),
            },
            reason: node.and_then(|node| node.reason.clone()),
            address: info.map(|info| info.address.clone()).or(report
                .machine
                .as_ref()
                .and_then(|machine| machine.address.clone())),
            machine: report.machine,
            error: report.error,
            cpus: node.map(|node| node.cpus),
            allocated_cpus: node.map(|node| node.allocated_cpus),
            memory_mib: node.map(|node| node.memory_mib),
        });
    }
    problems.extend(
        (!broken.is_empty())
            .then(|| format!("{} can't run jobs", slurm::hostlist::short_list(&broken))),
    );

    problems.extend((!stranded.is_empty()).then(|| {
        format!(
            "{} is drained, and its machine is still paid for",
            slurm::hostlist::short_list(&stranded)
        )
    }));

    let count = |waiting| {
        jobs.as_ref().map(|jobs| {
            jobs.iter()
                .filter(|job| job.is_waiting() == waiting)
                .count()
        })
    };
    (status.running_jobs, status.waiting_jobs) = (count(false), count(true));
    (status.generation, status.hosts, status.limitations) =
        (generation, hosts, applied.limitations.clone());
    status.ssh = applied
        .login_host()
        .map(|login| context.provider.ssh_endpoint(login))
        .transpose()?
        .flatten();
    if let Some(overview) = fleet.grid {
        add_grid(status, overview);
    }
    Ok(if status.problems.is_empty() {
        Health::Up
    } else {
        Health::Degraded
    })
}

/// What keeps jobs from starting, beyond the nodes that are broken.
fn scheduling_problems(slurm: &LiveSlurm, held_by_audit: &[String]) -> Vec<String> {
    let mut problems = Vec::new();
    let is_left =
        |node: &&Node| readiness::taken_out_by(node) == Some(TakenOutBy::Up) && !is_broken(node);
    let left = Vec::from_iter(slurm.nodes.iter().filter(is_left).map(|node| &node.name));
    if !left.is_empty() {
        let nodes = slurm::hostlist::short_list(&left);
        problems.push(format!(
            "{nodes} takes no jobs until `slurmyard up` has finished"
        ));
    } else if readiness::has_no_node_in_service(&slurm.nodes) && !slurm.nodes.iter().all(is_broken)
    {
        problems.push("no node is in service, so no job can start".into());
    }
    if readiness::are_all_closed(&slurm.partitions) {
        problems.push("every partition is closed".into());
    }
    if !held_by_audit.is_empty() {
        let ids = crate::job_ids::few(held_by_audit);
        problems.push(format!(
            "the tenant audit holds job {ids}, which must be submitted again"
        ));
    }
    problems
}

/// Also has the jobs that the audit holds, and the maintenance windows.
type SlurmAnswers = (LiveSlurm, Vec<String>, Vec<Window>);

/// `None` if slurmctld is stopped, which the control host's status reports.
fn ask_slurm(control: &Session, has_backup: bool) -> Result<Option<SlurmAnswers>> {
    let scheduler = Scheduler::on(control);
    if !has_backup && !scheduler.is_running("slurmctld")? {
        return Ok(None);
    }
    let ((live, held), windows) = parallel::both(
        || parallel::both(|| scheduler.snapshot(), || scheduler.held_by_audit()),
        || scheduler.client().maintenance_windows(),
    );
    Ok(Some((live?, held?, windows?)))
}

fn host_status(
    context: Context<'_>,
    host: &AppliedMachine,
    info: Option<&MachineInfo>,
) -> HostStatus {
    let ask = || -> Result<_> {
        let is_active = Run::new(["systemctl", "is-active"]).args(&host.services);
        let session = context.provider.session(&host.name)?;
        let output = session.output(&is_active.timeout(std::time::Duration::from_secs(5)))?;
        Ok((
            readiness::service_states(&host.services, &output.stdout),
            session.survey()?,
        ))
    };
    let (state, services, problems) = match info.filter(|info| info.running).map(|_| ask()) {
        None => ("stopped", BTreeMap::new(), Vec::new()),
        Some(Err(_)) => ("unreachable", BTreeMap::new(), Vec::new()),
        Some(Ok((services, survey))) => {
            let (folder, free) = survey.fullest;
            let full_disk =
                (free < readiness::FULL_DISK_MIB).then(|| format!("{folder} has {free} MiB free"));
            let problems = full_disk.into_iter().chain(survey.problems.into_values());
            ("running", services, problems.collect())
        }
    };
    HostStatus {
        name: host.name.clone(),
        roles: (host.roles.iter().map(|role| role.name().into()))
            .chain(host.site_roles.clone())
            .collect(),
        address: info.map(|info| info.address.clone()),
        state,
        problems,
        services,
    }
}

/// A grid has no Slurm, so the daemon gives each node's state.
fn add_grid(status: &mut Status, mut overview: Overview) {
    let machines = HashMap::<_, _>::from_iter(
        overview
            .machines
            .iter()
            .map(|machine| (&machine.name, machine)),
    );
    let kinds = HashMap::<_, _>::from_iter(
        overview
            .nodesets
            .iter()
            .map(|nodeset| (&nodeset.name, &nodeset.kind)),
    );
    for node in status
        .nodes
        .iter_mut()
        .filter(|node| node.state != "stopped")
    {
        let (machine, kind) = (machines.get(&node.name).copied(), kinds.get(&node.nodeset));
        (node.state, node.reason) = (
            describe::state(machine),
            machine.and_then(|machine| machine.reason.clone()),
        );
        (node.cpus, node.memory_mib) = kind.map(|kind| (kind.cpus, kind.memory_mib)).unzip();
    }
    let short = overview
        .nodesets
        .iter()
        .filter(|nodeset| nodeset.ready + nodeset.starting < nodeset.wanted + nodeset.leased);
    let short = short.filter_map(|nodeset| {
        Some(format!(
            "{} is short of machines: {}",
            nodeset.name,
            nodeset.obstacle.as_ref()?
        ))
    });
    status.problems.extend(short.chain(overview.warnings));
    overview
        .requests
        .retain(|request| request.state == RequestState::Running);
    (status.nodesets, status.requests) = (overview.nodesets, overview.requests);
}
