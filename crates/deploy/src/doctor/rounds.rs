//! Visits the machines, and gathers what they, Slurm and the daemon say.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use fleet::{Condition, MachineState};
use host::command::{Output, Run, quoted};
use host::session::Session;
use host::{disk, parallel};
use proto::daemon::{Request, Status};
use providers::MachineInfo;
use roles::Secrets;
use slurm::client::Node;
use spec::Role;

use super::diagnosis::{Case, Patient, Visit};
use super::examine::{self, LONGEST, Order, Outcome};
use crate::Context;
use crate::readiness::{is_broken, is_off};
use crate::scheduler::{Scheduler, ask_daemon};
use crate::shell;
use crate::state::{AppliedMachine, State};

/// So that a large cluster does not exhaust the controller.
const AT_ONCE: usize = 32;

const REGISTRATION: Duration = Duration::from_secs(15);

pub struct Rounds<'a> {
    pub context: Context<'a>,
    pub control_name: &'a str,
    pub control: &'a Session,
    pub state: &'a State,
    /// Those that the operator reaches directly.
    direct: HashMap<&'a str, &'a MachineInfo>,
    /// Empty unless `fleet` is good.
    status: Status,
    fleet: Outcome,
}

impl<'a> Rounds<'a> {
    pub fn begin(
        context: Context<'a>,
        machines: &'a [MachineInfo],
        control_name: &'a str,
        control: &'a Session,
        state: &'a State,
    ) -> Self {
        let status = state
            .applied
            .has_daemon()
            .then(|| ask_daemon(control, &Request::Status));
        let (status, fleet) = match status.transpose() {
            Ok(status) => (status.unwrap_or_default(), Ok(())),
            Err(error) => (Status::default(), Err(format!("{error:#}"))),
        };
        Self {
            context,
            control_name,
            control,
            state,
            direct: machines.iter().map(|it| (&*it.name, it)).collect(),
            status,
            fleet,
        }
    }

    pub fn make(&self, only: &[String]) -> Case {
        let only = HashSet::<&String>::from_iter(only);
        let is_chosen = |name: &String| only.is_empty() || only.contains(name);
        let (nodes, hosts): (Vec<_>, Vec<_>) =
            (self.state.applied.machines.iter()).partition(|it| it.roles.is_empty());
        let addresses = hosts
            .iter()
            .map(|it| (it.name.clone(), it.internal_address.clone()));
        let digest = |key| disk::digest(&self.state.secrets.get(key).0);
        let mut case = Case {
            control: self.control_name.into(),
            addresses: addresses.collect(),
            munge_key: digest(Secrets::MUNGE),
            authority: digest(Secrets::CA_CERTIFICATE),
            bad_copy: self.state.bad_copy.clone().filter(|it| it.is_damage()),
            borrowed: (self.state.applied.machines.iter())
                .filter(|it| it.is_pushed && self.context.provider.borrows_machines())
                .map(|it| it.name.clone())
                .collect(),
            has_all_nodes: only.is_empty(),
            held_by_audit: Vec::new(),
            is_queue_unsettled: self.state.restoring.is_some()
                || self.state.orphans_before.is_some(),
            is_unfinished: self.state.unfinished,
            fleet: self.fleet.clone().map(|()| self.status.clone()),
            nodes: Ok(Vec::new()),
            partitions: Vec::new(),
            patients: Vec::new(),
        };
        self.examine(&hosts, &mut case);
        if case.controller_answers() {
            let scheduler = Scheduler::on_control(self.control);
            let mut ask = || -> Result<_> {
                let nodes = registered_nodes(&scheduler, &is_chosen)?;
                case.partitions = scheduler.client().partitions()?;
                case.held_by_audit = scheduler.held_by_audit()?;
                Ok(nodes)
            };
            case.nodes = ask().map_err(|it| format!("{it:#}"));
        }
        let listed = case.nodes.iter().flatten();
        let serving = listed.filter(|it| it.state.is_responding() && !is_off(it));
        let serving = HashSet::<&str>::from_iter(serving.map(|it| it.name.as_str()));
        // One that is starting or leaving has nothing to say.
        let is_up = |name: &str| {
            let agent = self.status.nodes.get(name).and_then(|it| it.agent.as_ref());
            let has_joined = agent.map_or(serving.contains(name), |it| *it != Condition::SettingUp);
            has_joined && self.address_of_node(name).is_some()
        };
        let is_wanted =
            |it: &&AppliedMachine| is_chosen(&it.name) && (it.is_pushed || is_up(&it.name));
        let nodes = Vec::from_iter(nodes.into_iter().filter(is_wanted));
        self.examine(&nodes, &mut case);
        case
    }

    fn examine(&self, machines: &[&AppliedMachine], case: &mut Case) {
        let has_slurm = self.has_slurm();
        for some in machines.chunks(AT_ONCE) {
            let names = Vec::from_iter(some.iter().map(|it| &it.name));
            let what = format!("examining {}", slurm::hostlist::short_list(&names));
            self.context.console.progress(None, &what);
            // Made afresh, so that none expires on a long round.
            let credential = Run::new(["munge", "--no-input", "--restrict-uid=0"]);
            let credential = self.control.stdout(&credential).ok();
            let patients = parallel::map(some, |machine| {
                let is_client = machine.nodeset.is_some()
                    || machine.roles.contains(&Role::Login)
                    || machine.roles.contains(&Role::Control);
                let is_client = is_client && has_slurm;
                let order = Order {
                    names: case.addresses.keys().cloned().collect(),
                    credential: credential.clone().filter(|_| is_client),
                    asks_controller: is_client,
                    asks_accounting: is_client && machine.name == self.control_name,
                };
                Patient {
                    name: machine.name.clone(),
                    visit: (self.visit(&machine.name, &order)).map_err(|it| format!("{it:#}")),
                }
            });
            case.patients.extend(patients);
        }
    }

    pub fn has_slurm(&self) -> bool {
        !self.state.applied.is_grid
    }

    fn address_of_node(&self, node: &str) -> Option<&str> {
        let report = self.status.nodes.get(node)?;
        let machine = report.machine.as_ref()?;
        let is_up = machine.state == MachineState::Running && report.waiting_for.is_none();
        machine.address.as_deref().filter(|_| is_up)
    }

    fn visit(&self, machine: &str, order: &Order) -> Result<Visit> {
        let argv = [host::BINARY, "internal", "examine"];
        let (sent, output) = self.run(machine, &argv, &serde_json::to_vec(order)?)?;
        let received = examine::now();
        ensure!(output.code == 0, "{}", output.last_words().trim());
        Ok(Visit {
            sent,
            received,
            found: serde_json::from_str(&output.stdout).context("a bad reply")?,
        })
    }

    /// Gives also when, by our clock, it was sent.
    pub fn run(&self, machine: &str, argv: &[&str], input: &[u8]) -> Result<(f64, Output)> {
        let send = |session: &Session, run: Run| {
            let sent = examine::now();
            Ok((sent, session.output(&run.stdin(input).timeout(LONGEST))?))
        };
        if machine == self.control_name {
            return send(self.control, Run::new(argv));
        }
        match (self.direct.get(machine), self.address_of_node(machine)) {
            (None, Some(address)) => {
                let words = argv.iter().map(|word| quoted(word));
                send(
                    self.control,
                    Run::new(shell::hop(machine, address)).args(words),
                )
            }
            (info, _) => {
                ensure!(info.is_none_or(|it| it.running), "it is stopped");
                send(&self.context.provider.session(machine)?, Run::new(argv))
            }
        }
    }
}

/// Gives nodes the moment that they need to register, after slurmctld's start or a resume.
fn registered_nodes(
    scheduler: &Scheduler<'_>,
    is_chosen: &dyn Fn(&String) -> bool,
) -> slurm::client::Result<Vec<Node>> {
    let began = Instant::now();
    loop {
        let mut nodes = scheduler.client().nodes()?;
        nodes.retain(|it| is_chosen(&it.name));
        let is_awaited = |it: &Node| it.reason.is_none() && is_broken(it);
        if !nodes.iter().any(is_awaited) || began.elapsed() > REGISTRATION {
            return Ok(nodes);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
