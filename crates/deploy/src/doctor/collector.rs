//! Collects the evidence for a diagnosis from the machines, Slurm and the daemon.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use fleet::{Condition, MachineState};
use host::{
    command::{Output, Run, quoted},
    disk, parallel,
    session::Session,
};
use proto::daemon::Status;
use providers::MachineInfo;
use roles::Secrets;
use slurm::client::Node;
use spec::Role;

use super::diagnosis::{Evidence, MachineResult, Reply};
use super::examine::{self, Checks, EXAMINATION_TIMEOUT, Outcome};
use crate::{
    Context,
    readiness::{is_broken, is_off},
    scheduler::{Scheduler, daemon_status},
    shell,
    state::{AppliedMachine, State},
};

/// So that a large cluster does not exhaust the controller.
const MAX_PARALLEL: usize = 32;

const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Collector<'a> {
    pub context: Context<'a>,
    pub control_name: &'a str,
    pub control: &'a Session,
    pub state: &'a State,
    /// The machines that the operator reaches directly.
    direct: HashMap<&'a str, &'a MachineInfo>,
    /// Empty unless `fleet` is good.
    status: Status,
    fleet: Outcome,
}

impl<'a> Collector<'a> {
    pub fn begin(
        context: Context<'a>,
        machines: &'a [MachineInfo],
        control_name: &'a str,
        control: &'a Session,
        state: &'a State,
    ) -> Self {
        let status = state.applied.has_daemon().then(|| daemon_status(control));
        let (status, fleet) = match status.transpose() {
            Ok(status) => (status.unwrap_or_default(), Ok(())),
            Err(error) => (Status::default(), Err(format!("{error:#}"))),
        };
        Self {
            context,
            control_name,
            control,
            state,
            direct: machines
                .iter()
                .map(|machine| (&*machine.name, machine))
                .collect(),
            status,
            fleet,
        }
    }

    pub fn collect(&self, only: &[String]) -> Evidence {
        let only = HashSet::<&String>::from_iter(only);
        let is_chosen = |name: &String| only.is_empty() || only.contains(name);
        let (nodes, hosts): (Vec<_>, Vec<_>) =
            (self.state.applied.machines.iter()).partition(|machine| !machine.is_host());
        let addresses = hosts
            .iter()
            .map(|host| (host.name.clone(), host.internal_address.clone()));
        let digest = |key| disk::digest(&self.state.secrets.get(key).0);
        let mut evidence = Evidence {
            control: self.control_name.into(),
            addresses: addresses.collect(),
            munge_key: digest(Secrets::MUNGE),
            authority: digest(Secrets::CA_CERTIFICATE),
            bad_copy: self.state.bad_copy.clone().filter(|copy| copy.is_damage()),
            borrowed: (self.state.applied.machines.iter())
                .filter(|machine| machine.is_pushed && self.context.provider.borrows_machines())
                .map(|machine| machine.name.clone())
                .collect(),
            has_all_nodes: only.is_empty(),
            held_by_audit: Vec::new(),
            is_queue_unsettled: self.state.restoring.is_some()
                || self.state.orphans_before.is_some(),
            is_unfinished: self.state.unfinished,
            fleet: self.fleet.clone().map(|()| self.status.clone()),
            nodes: Ok(Vec::new()),
            partitions: Vec::new(),
            machines: Vec::new(),
        };
        self.examine(&hosts, &mut evidence);
        if evidence.controller_answers() {
            let scheduler = Scheduler::on(self.control);
            let mut ask = || -> Result<_> {
                let nodes = registered_nodes(&scheduler, &is_chosen)?;
                evidence.partitions = scheduler.client().partitions()?;
                evidence.held_by_audit = scheduler.held_by_audit()?;
                Ok(nodes)
            };
            evidence.nodes = ask().map_err(|error| format!("{error:#}"));
        }
        let listed = evidence.nodes.iter().flatten();
        let serving = listed.filter(|node| node.state.is_responding() && !is_off(node));
        let serving = HashSet::<&str>::from_iter(serving.map(|node| node.name.as_str()));
        // A node that is starting or leaving can't be examined.
        let is_up = |name: &str| {
            let agent = self
                .status
                .nodes
                .get(name)
                .and_then(|report| report.agent.as_ref());
            let has_joined = agent.map_or(serving.contains(name), |condition| {
                *condition != Condition::SettingUp
            });
            has_joined && self.address_of_node(name).is_some()
        };
        let is_wanted =
            |node: &&AppliedMachine| is_chosen(&node.name) && (node.is_pushed || is_up(&node.name));
        let nodes = Vec::from_iter(nodes.into_iter().filter(is_wanted));
        self.examine(&nodes, &mut evidence);
        // If the daemon does not answer now, every result stands.
        if nodes.iter().any(|node| !node.is_pushed)
            && let Ok(now) = daemon_status(self.control)
        {
            evidence.forget_replaced(&now);
        }
        evidence
    }

    fn examine(&self, machines: &[&AppliedMachine], evidence: &mut Evidence) {
        let has_slurm = self.has_slurm();
        for batch in machines.chunks(MAX_PARALLEL) {
            let names = Vec::from_iter(batch.iter().map(|machine| &machine.name));
            let what = format!("examining {}", slurm::hostlist::short_list(&names));
            self.context.console.progress(None, &what);
            // Made afresh, so that no credential expires on a large cluster.
            let credential = Run::new(["munge", "--no-input", "--restrict-uid=0"]);
            let credential = self.control.stdout(&credential).ok();
            let results = parallel::map(batch, |machine| {
                let is_client = machine.nodeset.is_some()
                    || machine.roles.contains(&Role::Login)
                    || machine.roles.contains(&Role::Control);
                let is_client = is_client && has_slurm;
                let checks = Checks {
                    names: evidence.addresses.keys().cloned().collect(),
                    credential: credential.clone().filter(|_| is_client),
                    asks_controller: is_client,
                    asks_accounting: is_client && machine.name == self.control_name,
                };
                MachineResult {
                    name: machine.name.clone(),
                    reply: (self.examine_machine(&machine.name, &checks))
                        .map_err(|error| format!("{error:#}")),
                }
            });
            evidence.machines.extend(results);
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

    fn examine_machine(&self, machine: &str, checks: &Checks) -> Result<Reply> {
        let argv = [host::BINARY, "internal", "examine"];
        let (sent, output) = self.run(machine, &argv, &serde_json::to_vec(checks)?)?;
        let received = examine::now();
        ensure!(output.code == 0, "{}", output.last_words().trim());
        Ok(Reply {
            sent,
            received,
            found: serde_json::from_str(&output.stdout).context(
                "can't understand the machine's reply; run `slurmyard up` to update its slurmyard",
            )?,
        })
    }

    /// Also returns when the command was sent, by the operator's clock.
    pub fn run(&self, machine: &str, argv: &[&str], input: &[u8]) -> Result<(f64, Output)> {
        let send = |session: &Session, run: Run| {
            let sent = examine::now();
            Ok((
                sent,
                session.output(&run.stdin(input).timeout(EXAMINATION_TIMEOUT))?,
            ))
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
                ensure!(
                    info.is_none_or(|info| info.running),
                    "the machine is stopped"
                );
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
        nodes.retain(|node| is_chosen(&node.name));
        let is_awaited = |node: &Node| node.reason.is_none() && is_broken(node);
        if !nodes.iter().any(is_awaited) || began.elapsed() > REGISTRATION_TIMEOUT {
            return Ok(nodes);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
