//! `rollout`: starts, follows and controls the update of nodes.

use std::time::Duration;

use anyhow::Result;
use deploy::rollout::Daemon;
use fleet::rollout::in_place::{Start, Task};
use fleet::rollout::{Limit, Phase, Purpose, RolloutCommand, Step};
use host::{BadRequest, Console};
use proto::rollout::{Out, Report};
use slurm::hostlist::short_list;
use spec::{Cluster, Nodeset, Role};

use crate::{
    Exit,
    args::Global,
    console::{Terminal, harmless},
    show::{counted, table},
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// How many nodes may be out of service at once, as a number or a percentage [default: 10%]
    #[arg(long, value_name = "N|N%")]
    max_unavailable: Option<Limit>,
    /// Update only these nodesets
    #[arg(long = "nodeset", value_name = "NAME", value_delimiter = ',')]
    nodesets: Vec<String>,
    /// Upgrade the packages of the hosts and then of the nodes, including fixes within Slurm's release
    #[arg(long)]
    patch: bool,
    /// Run this shell command as root on each node, after any patch
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// Reboot each node, after any patch or command
    #[arg(long)]
    reboot: bool,
    #[command(flatten)]
    following: Following,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the latest rollout, and which nodes are out of date
    Status,
    /// Stop draining nodes, and resume the nodes that are still draining
    Pause,
    /// Continue after a pause, or try again after a failure
    Resume(Following),
    /// Move the latest rollout's nodes back to their earlier template, as their jobs end
    Rollback(Following),
}

#[derive(clap::Args)]
struct Following {
    /// Return at once; the daemon continues the rollout
    #[arg(long)]
    detach: bool,
    /// How long to follow the rollout
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = slurm::parse_duration, conflicts_with = "detach")]
    timeout: Duration,
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Runs the smoke test on a reserved node, expecting what standard input says
    CheckCanary {
        node: String,
        reservation: String,
    },
    /// Starts the task on standard input on this node, and prints how it is going
    FollowRolloutTask,
    DoRolloutTask,
    /// Upgrades this machine's packages
    Patch,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let mut loaded = crate::cluster::load(global)?;
    let is_unknown = |name: &&String| loaded.cluster.nodesets.iter().all(|set| set.name != **name);
    if let Some(name) = args.nodesets.iter().find(is_unknown) {
        return Err(BadRequest(format!("the file has no nodeset {name:?}")).into());
    }
    let check = tools::verify::canary::expectations(&loaded.cluster)?;
    let in_place = in_place(&args, &loaded.cluster, &check, terminal)?;
    let patches_hosts = args.patch && args.nodesets.is_empty();
    let (command, following) = match args.action {
        Some(Action::Status) => (None, None),
        Some(Action::Pause) => (Some(RolloutCommand::Pause), None),
        Some(Action::Resume(following)) => (Some(RolloutCommand::Resume), Some(following)),
        Some(Action::Rollback(following)) => (Some(RolloutCommand::Rollback), Some(following)),
        None if in_place.is_some() => (None, Some(args.following)),
        None => {
            let start = RolloutCommand::Start {
                pools: args.nodesets,
                limit: args.max_unavailable,
                check,
            };
            (Some(start), Some(args.following))
        }
    };
    let reached = crate::provider::reach(loaded.identity(), Some(&mut loaded), global, terminal)?;
    let daemon = Daemon::find(reached.context())?;
    if let Some(start) = in_place {
        daemon.start_in_place(&loaded.cluster, start, patches_hosts)?;
    }
    if command.map(|command| daemon.send(command)).transpose()? == Some(false) {
        let text = "No node is behind. After a change to the file, run `slurmyard up` first.";
        terminal.result(&daemon.report()?, |_| text.into())?;
        return Ok(Exit::Done);
    }
    let Some(Following { timeout, .. }) = following.filter(|following| !following.detach) else {
        terminal.result(&daemon.report()?, described)?;
        return Ok(Exit::Done);
    };
    let tell =
        |report: &Report, problems: &[String]| terminal.progress(None, &progress(report, problems));
    let report = daemon.follow(timeout, &tell)?;
    terminal.result(&report, described)?;
    Ok(match report.state {
        Some(Phase::Done | Phase::RolledBack) => Exit::Done,
        _ => Exit::Failed,
    })
}

/// `None` unless the options ask for a patch, a command or a reboot.
fn in_place(
    args: &Args,
    cluster: &Cluster,
    check: &str,
    terminal: &Terminal,
) -> Result<Option<Start>> {
    let task = Task {
        patch: args.patch,
        run: args.run.clone(),
        reboot: args.reboot,
    };
    if task == Task::default() {
        return Ok(None);
    }
    if !cluster.has_slurm() {
        let why = "--patch, --run and --reboot need Slurm; roll out a new image instead";
        return Err(BadRequest(why.into()).into());
    }
    let mut nodes = Vec::new();
    for machine in cluster.machines() {
        let is_meant = |set: &&Nodeset| {
            machine.index < set.statics()
                && (args.nodesets.is_empty() || args.nodesets.contains(&set.name))
        };
        match machine.nodeset.filter(is_meant) {
            Some(_)
                if task.reboot
                    && machine
                        .host
                        .is_some_and(|host| host.roles != [Role::Compute].into()) =>
            {
                terminal.note(&format!(
                    "{} is left out, since it has other roles that a reboot would interrupt",
                    machine.name
                ))
            }
            Some(set) => nodes.push((machine.name.into(), set.name.clone())),
            None => {}
        }
    }
    if nodes.is_empty() && !(task.patch && args.nodesets.is_empty()) {
        let why =
            "there is no static node to update; burst nodes get their updates from a new image";
        return Err(BadRequest(why.into()).into());
    }
    Ok(Some(Start {
        task,
        nodes,
        limit: args.max_unavailable,
        check: check.into(),
    }))
}

pub fn run_internal(command: Internal, terminal: &Terminal) -> Result<()> {
    let stdin = || std::io::read_to_string(std::io::stdin());
    match command {
        Internal::CheckCanary { node, reservation } => {
            tools::verify::canary::check(&node, &reservation, &stdin()?, terminal)
        }
        Internal::FollowRolloutTask => {
            let state = node::rollout_task::follow(serde_json::from_str(&stdin()?)?)?;
            terminal.result(&serde_json::to_value(state)?, ToString::to_string)
        }
        Internal::DoRolloutTask => node::rollout_task::perform(),
        Internal::Patch => terminal.result(&node::patch::patch(&|_| ())?, ToString::to_string),
    }
}

/// The line that `plan`, `up` and `status` have, if any node is behind.
pub fn behind(nodes: &[String]) -> String {
    match nodes {
        [] => String::new(),
        _ => format!(
            "Behind, until `slurmyard rollout` moves them: {}\n",
            in_order(nodes)
        ),
    }
}

/// Sorts the nodes first, since a cloud lists them in any order, which would not fold into a hostlist.
fn in_order(nodes: &[String]) -> String {
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by_key(|node| (node.trim_end_matches(char::is_numeric), node.len(), *node));
    short_list(&nodes)
}

fn doing(out: &Out, is_in_place: bool) -> String {
    let purpose = match out.purpose {
        Purpose::Canary => "the canary, ",
        Purpose::Batch if is_in_place => "",
        Purpose::Batch => "moving, ",
        Purpose::PutBack => "going back, ",
        Purpose::Reimage => "reimaging, ",
    };
    let step = match out.step {
        Step::Draining if is_in_place => "closed to new jobs",
        Step::Draining => "waiting for its jobs to end",
        Step::Replacing => "waiting for its new machine",
        Step::Running => "being updated",
        Step::Rebooting => "rebooting",
        Step::Checking => "running the smoke test",
        Step::Stuck => "but its machines keep failing; see `slurmyard explain`",
    };
    format!("{purpose}{step}")
}

/// Each activity in progress, with the affected nodes.
fn activities(report: &Report) -> Vec<[String; 2]> {
    let mut alike = std::collections::BTreeMap::<String, Vec<&String>>::new();
    for (node, out) in &report.out {
        alike
            .entry(doing(out, report.task.is_some()))
            .or_default()
            .push(node);
    }
    let row = |(doing, nodes): (String, Vec<&String>)| [short_list(&nodes), doing];
    alike.into_iter().map(row).collect()
}

fn progress(report: &Report, problems: &[String]) -> String {
    let moved: usize = report.nodesets.values().map(|nodeset| nodeset.moved).sum();
    let all: usize = report.nodesets.values().map(|nodeset| nodeset.nodes).sum();
    let done = if report.task.is_some() {
        "updated"
    } else {
        "moved"
    };
    let mut parts = vec![format!("{moved} of {} {done}", counted(all, "node"))];
    parts.extend(report.failure.clone());
    parts.extend(
        activities(report)
            .iter()
            .map(|activity| activity.join(": ")),
    );
    parts.extend(problems.iter().take(3).cloned());
    harmless(&parts.join("; "))
}

fn described(report: &Report) -> String {
    let limit = counted(report.max_unavailable.unwrap_or_default(), "node");
    let mut text = match report.state {
        None => "No rollout has been started.".into(),
        Some(_) if report.paused => {
            "The rollout is paused; `slurmyard rollout resume` continues it.".into()
        }
        Some(Phase::Moving) => {
            format!("The rollout is running, with at most {limit} out of service.")
        }
        Some(Phase::RollingBack) => {
            format!("The rollback is running, with at most {limit} out of service.")
        }
        Some(Phase::Done) => "The rollout is done.".into(),
        Some(Phase::RolledBack) => "The rollout was rolled back.".into(),
        Some(Phase::Failed) if report.task.is_some() => format!(
            "The rollout has stopped, because {}\n`slurmyard explain NODE` shows that node's state, and `slurmyard rollout resume` goes on.",
            report.failure.as_deref().unwrap_or_default().trim_end()
        ),
        Some(Phase::Failed) => format!(
            "The rollout has stopped, because {}.\n`slurmyard rollout resume` retries, and `slurmyard rollout \
             rollback` reverts the updated nodes.",
            report.failure.as_deref().unwrap_or_default().trim_end()
        ),
    } + "\n";
    if report.task.is_some() {
        return harmless(&(text + &described_in_place(report)));
    }
    let shape = |version: &str| if version.is_empty() { "-" } else { version }.to_owned();
    let nodesets = report.nodesets.iter().map(|(name, nodeset)| {
        let (moved, canary) = (
            format!("{}/{}", nodeset.moved, nodeset.nodes),
            nodeset.canary.clone(),
        );
        [
            name.clone(),
            shape(&nodeset.from),
            shape(&nodeset.to),
            moved,
            canary.unwrap_or_default(),
        ]
    });
    text += &table(
        ["NODESET", "FROM", "TO", "MOVED", "CANARY PASSED"],
        nodesets.collect(),
    );
    text += &table(["NODES", "ACTIVITY"], activities(report));
    text += &match &report.behind[..] {
        [] => "\nNo node is behind.".into(),
        nodes => format!("\nBehind: {}", in_order(nodes)),
    };
    harmless(&text)
}

fn described_in_place(report: &Report) -> String {
    let nodesets = report.nodesets.iter().map(|(name, nodeset)| {
        let updated = format!("{}/{}", nodeset.moved, nodeset.nodes);
        [
            name.clone(),
            updated,
            nodeset.canary.clone().unwrap_or_default(),
        ]
    });
    let tables = table(["NODESET", "UPDATED", "CANARY PASSED"], nodesets.collect())
        + &table(["NODES", "ACTIVITY"], activities(report));
    let remaining = in_order(&report.remaining);
    match report.state {
        _ if report.remaining.is_empty() => tables + "\nEvery node is updated.",
        Some(Phase::Done) => format!(
            "{tables}\nSkipped, as down or drained: {remaining}. `slurmyard rollout resume` updates them once they are back."
        ),
        _ => format!("{tables}\nNot yet updated: {remaining}"),
    }
}
