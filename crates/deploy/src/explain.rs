//! `explain`, which reports a node's state, the reason and the node's history, and `fault`, which injects a failure.

use anyhow::{Context as _, Result, ensure};
use proto::daemon::{History, NodeReport, Request, Status};
use providers::Fault;
use serde::Serialize;
use slurm::client::Node;

use crate::{
    Context,
    grid::describe,
    hosts,
    scheduler::{Scheduler, ask_daemon},
    shell::no_such_machine,
};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub node: String,
    pub nodeset: String,
    pub state: String,
    pub reason: Option<String>,
    /// In plain words.
    pub why: String,
    pub jobs: Vec<String>,
    #[serde(flatten)]
    pub fleet: NodeReport,
    pub history: Vec<Happening>,
    /// The console log of the node's last machine that failed to come into service.
    pub console: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Happening {
    pub time: String,
    pub text: String,
}

fn short_name(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

pub fn explain(context: Context<'_>, name: &str) -> Result<Explanation> {
    let (machines, name) = (context.provider.machines()?, short_name(name));
    let (_, control, state) = hosts::any_controller(context, &machines)?;
    let applied = state
        .with_context(|| format!("{} is not up; run `slurmyard up`", context.name))?
        .applied;
    let machine = applied.machines.iter().find(|machine| machine.name == name);
    let machine = machine.ok_or_else(|| no_such_machine(name, applied.nodes().into_keys()))?;
    let nodeset = machine.nodeset.clone().ok_or_else(|| {
        host::BadRequest(format!(
            "{name} is a host, and not a node; see `slurmyard status` or `doctor`"
        ))
    })?;
    let (mut status, history) = match applied.has_fleet {
        true => (
            ask_daemon(&control, &Request::Status)?,
            ask_daemon(&control, &Request::History(name.into()))?,
        ),
        false => (Status::default(), History::default()),
    };
    let fleet = status.nodes.remove(name).unwrap_or_default();
    let (state, reason, said, jobs) = match &status.grid {
        Some(grid) => {
            let machine = grid.machines.iter().find(|machine| machine.name == name);
            let reason = machine.and_then(|machine| machine.reason.clone());
            (
                describe::state(machine),
                reason,
                describe::why(machine),
                Vec::new(),
            )
        }
        None => {
            let scheduler = Scheduler::on(&control);
            let mut nodes = scheduler.client().nodes()?.into_iter();
            let node = nodes
                .find(|node| node.name == name)
                .context("Slurm does not have it")?;
            let jobs = scheduler.client().jobs()?.into_iter();
            let jobs = jobs
                .filter(|job| job.nodes.contains(&node.name))
                .map(|job| job.id.to_string())
                .collect();
            (
                node.state.to_string(),
                node.reason.clone(),
                why(&node),
                jobs,
            )
        }
    };
    let happening = |(time, text): (u64, String)| {
        let time = jiff::Timestamp::from_second(time.cast_signed()).unwrap_or_default();
        Happening {
            time: time.to_string(),
            text,
        }
    };
    Ok(Explanation {
        why: with_fleets_word(said, &fleet),
        history: history.events.into_iter().map(happening).collect(),
        console: history.console,
        node: name.into(),
        state,
        reason,
        jobs,
        nodeset,
        fleet,
    })
}

fn why(node: &Node) -> String {
    let state = &node.state;
    let reason = node
        .reason
        .as_deref()
        .filter(|_| state.is_down() || state.is_drained());
    match reason.map(|reason| {
        (
            reason.strip_prefix(proto::AUTO_DRAIN_PREFIX),
            reason.strip_prefix(proto::REPLACE_PREFIX),
            reason,
        )
    }) {
        Some((Some(why), ..)) => format!("The fleet took it out, and will put it back: {why}."),
        Some((_, Some(why), _)) => format!("Its machine is replaced once it has no job: {why}."),
        Some((.., fleet::GROUP_REPAIR)) => {
            "The cloud is making its machine again. It returns once slurmd has registered.".into()
        }
        Some((.., why)) if why.starts_with("slurmyard") => {
            format!("It is out until this passes: {why}.")
        }
        Some((.., why)) if !state.is_drained() && why.starts_with("Not responding") => {
            "Slurm set it down, since its slurmd does not answer.".into()
        }
        Some((.., why)) => format!(
            "An operator or Slurm took it out, and only `scontrol update NodeName={} State=RESUME` puts it back: {why}.",
            node.name
        ),
        None if state.has_flag("powering_up") => {
            "Slurm is waiting for its machine to start.".into()
        }
        None if state.has_flag("powering_down") => {
            "It was idle for its `idle_timeout`, so its machine is being deleted.".into()
        }
        None if state.has_flag("powered_down") => {
            "It is off, and gets a machine when a job needs it.".into()
        }
        None if !state.is_responding() => "Its slurmd does not answer.".into(),
        None if state.is_busy() => "It is running jobs.".into(),
        None => "It is ready for jobs.".into(),
    }
}

fn with_fleets_word(said: String, report: &NodeReport) -> String {
    let waiting = report
        .waiting_for
        .iter()
        .map(|what| format!(" The fleet is waiting for {what}."));
    let error = report
        .error
        .iter()
        .filter(|error| !said.contains(*error))
        .map(|error| format!(" Its last error: {error}"));
    said.clone() + &waiting.chain(error).collect::<String>()
}

pub fn fault(context: Context<'_>, mut fault: Fault) -> Result<()> {
    ensure!(
        !context.provider.machines()?.is_empty(),
        "{} is not up; run `slurmyard up`",
        context.name
    );
    if let Fault::Kill(name) | Fault::Hang(name) | Fault::Preempt { node: name, .. } = &mut fault {
        *name = short_name(name).into();
    }
    context.provider.fault(&fault)
}
