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
    scheduler::{Scheduler, ask_daemon, daemon_status},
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
    let applied = state.with_context(|| context.not_up())?.applied;
    let machine = applied.machine(name);
    let machine = machine.ok_or_else(|| no_such_machine(name, applied.nodes().into_keys()))?;
    let nodeset = machine.nodeset.clone().ok_or_else(|| {
        host::BadRequest(format!(
            "{name} is a host, and not a node; see `slurmyard status` or `doctor`"
        ))
    })?;
    let (mut status, history) = match applied.has_fleet {
        true => (
            daemon_status(&control)?,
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
                .context("slurmctld does not know this node; run `slurmyard up`")?;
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
        why: with_daemons_report(said, &fleet),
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
    let after = |prefix: &str| reason?.strip_prefix(prefix);
    if let Some(why) = after(proto::AUTO_DRAIN_PREFIX) {
        return format!("The autoscaler took the node out of service, and will resume it: {why}.");
    }
    if let Some(why) = after(proto::REPLACE_PREFIX) {
        return format!("The node's machine is replaced once it has no job: {why}.");
    }
    match reason {
Some(fleet::GROUP_REPAIR) => {
            "The cloud is recreating the node's machine. The node returns to service once slurmd has registered.".into()
        }
        Some(why) if why.starts_with(proto::rollout::FAILED_REASON) => {
            format!("The node is out of service until `slurmyard rollout resume` has updated it: {why}.")
        }
        Some(why) if why.starts_with("slurmyard") => {
            format!("slurmyard keeps the node out of service until this is resolved: {why}.")
        }
        Some(why) if !state.is_drained() && why.starts_with("Not responding") => {
            "Slurm set the node down, since its slurmd does not answer.".into()
        }
        Some(why) => format!(
            "An administrator or Slurm took the node out of service, and only `scontrol update NodeName={} State=RESUME` puts it back: {why}.",
            node.name
        ),
        None if state.has_flag("powering_up") => {
            "Slurm is waiting for the node's machine to start.".into()
        }
        None if state.has_flag("powering_down") => {
            "The node was idle for its `idle_timeout`, so its machine is being deleted.".into()
        }
        None if state.has_flag("powered_down") => {
            "The node is powered down, and gets a machine when a job needs it.".into()
        }
        None if !state.is_responding() => "The node's slurmd does not answer.".into(),
        None if state.is_busy() => "The node is running jobs.".into(),
        None => "The node is ready for jobs.".into(),
    }
}

fn with_daemons_report(said: String, report: &NodeReport) -> String {
    let waiting = report
        .waiting_for
        .iter()
        .map(|what| format!(" The autoscaler is waiting for {what}."));
    let error = report
        .error
        .iter()
        .filter(|error| !said.contains(*error))
        .map(|error| format!(" The node's last error: {error}"));
    said.clone() + &waiting.chain(error).collect::<String>()
}

pub fn fault(context: Context<'_>, mut fault: Fault) -> Result<()> {
    ensure!(!context.provider.machines()?.is_empty(), context.not_up());
    if let Fault::Kill(name) | Fault::Hang(name) | Fault::Preempt { node: name, .. } = &mut fault {
        *name = short_name(name).into();
    }
    context.provider.fault(&fault)
}
