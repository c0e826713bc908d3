//! `rollout`: starts, follows and controls the update of nodes.

use std::time::Duration;

use anyhow::Result;
use deploy::rollout::Daemon;
use fleet::rollout::{Limit, Phase, Purpose, RolloutCommand, Step};
use host::{BadRequest, Console};
use proto::rollout::{Out, Report};
use slurm::hostlist::short_list;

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
    CheckCanary { node: String, reservation: String },
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let mut loaded = crate::cluster::load(global)?;
    let (command, following) = match args.action {
        Some(Action::Status) => (None, None),
        Some(Action::Pause) => (Some(RolloutCommand::Pause), None),
        Some(Action::Resume(following)) => (Some(RolloutCommand::Resume), Some(following)),
        Some(Action::Rollback(following)) => (Some(RolloutCommand::Rollback), Some(following)),
        None => {
            let nodesets = &loaded.cluster.nodesets;
            let is_unknown = |name: &&String| nodesets.iter().all(|set| set.name != **name);
            if let Some(name) = args.nodesets.iter().find(is_unknown) {
                return Err(BadRequest(format!("the file has no nodeset {name:?}")).into());
            }
            let start = RolloutCommand::Start {
                pools: args.nodesets,
                limit: args.max_unavailable,
                check: tools::verify::canary::expectations(&loaded.cluster)?,
            };
            (Some(start), Some(args.following))
        }
    };
    let reached = crate::provider::reach(loaded.identity(), Some(&mut loaded), global, terminal)?;
    let daemon = Daemon::find(reached.context())?;
    if command.map(|command| daemon.wish(command)).transpose()? == Some(false) {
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

pub fn run_internal(command: Internal, terminal: &Terminal) -> Result<()> {
    let Internal::CheckCanary { node, reservation } = command;
    let expectations = std::io::read_to_string(std::io::stdin())?;
    tools::verify::canary::check(&node, &reservation, &expectations, terminal)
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

fn doing(out: &Out) -> String {
    let purpose = match out.purpose {
        Purpose::Canary => "the canary",
        Purpose::Batch => "moving",
        Purpose::PutBack => "going back",
        Purpose::Reimage => "reimaging",
    };
    let step = match out.step {
        Step::Draining => "waiting for its jobs to end",
        Step::Replacing => "waiting for its new machine",
        Step::Checking => "running the smoke test",
        Step::Stuck => "but its machines keep failing; see `slurmyard explain`",
    };
    format!("{purpose}, {step}")
}

/// Each activity in progress, with the affected nodes.
fn activities(report: &Report) -> Vec<[String; 2]> {
    let mut alike = std::collections::BTreeMap::<String, Vec<&String>>::new();
    for (node, out) in &report.out {
        alike.entry(doing(out)).or_default().push(node);
    }
    let row = |(doing, nodes): (String, Vec<&String>)| [short_list(&nodes), doing];
    alike.into_iter().map(row).collect()
}

fn progress(report: &Report, problems: &[String]) -> String {
    let moved: usize = report.nodesets.values().map(|nodeset| nodeset.moved).sum();
    let all: usize = report.nodesets.values().map(|nodeset| nodeset.nodes).sum();
    let mut parts = vec![format!("{moved} of {} moved", counted(all, "node"))];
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
        Some(Phase::Failed) => format!(
            "The rollout has stopped, because {}.\n`slurmyard rollout resume` retries, and `slurmyard rollout \
             rollback` reverts the updated nodes.",
            report.failure.as_deref().unwrap_or_default().trim_end()
        ),
    } + "\n";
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
