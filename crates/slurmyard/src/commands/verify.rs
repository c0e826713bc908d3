//! `verify`: tests the nodes and the links among them.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use host::{BadRequest, Console};
use proto::health::RunSummary;
use tools::verify::{self, Answer, Expected, Order, Pace, Request, Test, outcome_word};

use crate::{
    Exit,
    args::Global,
    console::{Terminal, harmless},
    show::counted,
};

const MAX_NODES: usize = 100_000;
/// A node sends a heartbeat every two seconds.
const MIN_HANG_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The tests to run; the smoke test always runs [default: all]
    #[arg(value_name = "TEST", value_parser = one_of(Test::ALL.map(|test| (test.name(), test))))]
    tests: Vec<Test>,
    /// Test this partition [default: the partition of the nodes, else the default partition]
    #[arg(short, long)]
    partition: Option<String>,
    /// Test only these nodes, and start those that are powered down
    #[arg(short = 'w', long, value_name = "HOSTLIST")]
    nodes: Option<String>,
    /// Run in this reservation, by default on all its nodes
    #[arg(long)]
    reservation: Option<String>,
    /// Charge the jobs to this account
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// Run the jobs with this QOS
    #[arg(long)]
    qos: Option<String>,
    /// Use small problems, to take about a minute
    #[arg(long)]
    quick: bool,
    /// Drain the faulty nodes, with the finding as the reason
    #[arg(long)]
    drain: bool,
    /// Write the report, with its plots, to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// List the saved runs
    #[arg(long, conflicts_with_all = ["tests", "show", "drain", "html", "junit"])]
    list: bool,
    /// Show a saved run by its id, or `last`, and run no test
    #[arg(long, value_name = "RUN", conflicts_with_all = ["tests", "drain"])]
    show: Option<String>,
    /// Test the cluster that this host's Slurm commands reach; read only `[verify]` from a cluster file
    #[arg(long)]
    here: bool,
    /// A mount point that every node must have, in addition to the file's shares
    #[arg(long = "share", value_name = "PATH")]
    shares: Vec<String>,
    /// The path of the site's HPL program on the nodes [default: xhpl, else hpcc]
    #[arg(long, value_name = "PATH")]
    xhpl: Option<String>,
    /// HPL's block size [default: 192]
    #[arg(long, value_parser = clap::value_parser!(u32).range(8..=2048))]
    nb: Option<u32>,
    /// The plugin for `srun --mpi` [default: the cluster's own, else pmix, else pmi2]
    #[arg(long, value_name = "PLUGIN")]
    mpi: Option<String>,
    /// Whether nodes and pairs are measured at the same time; `auto` measures a sandbox's nodes in turn
    #[arg(long, default_value = "auto",
        value_parser = one_of([("auto", Pace::Auto), ("together", Pace::Together), ("in-turn", Pace::InTurn)]))]
    pace: Pace,
    /// How long a job may wait for busy nodes
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    wait: Duration,
    /// How long a node may send no heartbeat before it counts as hung
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    patience: Duration,
    /// Each job's time limit [default: by its size, within the partition's]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    time_limit: Option<Duration>,
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(move |given| {
        let found = choices.iter().find(|(name, _)| *name == given);
        found.map(|(_, value)| *value).ok_or("no such value")
    })
}

fn duration(text: &str) -> Result<Duration, String> {
    match slurm::parse_duration(text).map_err(|error| error.to_string())? {
        time if time.as_secs() > 365 * 86_400 => Err("the time must be at most a year".into()),
        time => Ok(time),
    }
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    for file in args.html.iter().chain(&args.junit) {
        let folder = std::path::absolute(file)?.with_file_name("");
        if file.is_dir() || !folder.is_dir() {
            bail!(BadRequest(format!(
                "can't write {}: name a file in a folder that exists",
                file.display()
            )));
        }
    }
    let has_file = global.file.exists() || global.names_cluster();
    let loaded = has_file.then(|| crate::cluster::load(global));
    let answer = match loaded.transpose()? {
        Some(mut loaded) if !args.here => {
            let identity = loaded.identity();
            let order = order(&args, Expected::of(&loaded.cluster))?;
            let reached = crate::provider::reach(identity, Some(&mut loaded), global, terminal)?;
            let context = reached.context();
            if args.drain && context.protected {
                terminal.confirm_name(context.name)?;
            }
            deploy::remote::verify(context, &order)?
        }
        loaded => {
            let expected = Expected {
                limits: loaded
                    .and_then(|loaded| loaded.cluster.verify)
                    .unwrap_or_default(),
                ..Expected::of_caller()
            };
            let order = order(&args, expected)?;
            let path = std::env::var_os("PATH").unwrap_or_default();
            if !std::env::split_paths(&path).any(|folder| folder.join("srun").exists()) {
                bail!(BadRequest(
                    "this host has no `srun`; run `verify` on a cluster's host, or name the cluster file with -f"
                        .into()
                ));
            }
            verify::here(&order, terminal)?
        }
    };
    present(
        answer,
        args.html.as_deref(),
        args.junit.as_deref(),
        terminal,
    )
}

fn order(args: &Args, mut expected: Expected) -> Result<Order> {
    match &args.show {
        Some(id) => return Ok(Order::Show(id.clone())),
        None if args.list => return Ok(Order::List),
        None => {}
    }
    let nodes = slurm::hostlist::expand(args.nodes.as_deref().unwrap_or_default(), MAX_NODES)
        .map_err(|error| BadRequest(format!("--nodes is not a hostlist: {error}")))?;
    if args.nodes.is_some() && nodes.is_empty() {
        bail!(BadRequest("--nodes names no node".into()));
    }
    if args.patience < MIN_HANG_TIMEOUT {
        bail!(BadRequest("--patience must be at least 10s".into()));
    }
    (expected.shares).extend(args.shares.iter().map(|path| (path.clone(), None)));
    let limits = &mut expected.limits;
    limits.xhpl = args.xhpl.clone().or(limits.xhpl.take());
    limits.nb = args.nb.unwrap_or(limits.nb);
    Ok(Order::Run(Box::new(Request {
        tests: args.tests.clone(),
        partition: args.partition.clone(),
        reservation: args.reservation.clone(),
        account: args.account.clone(),
        qos: args.qos.clone(),
        mpi: args.mpi.clone(),
        quick: args.quick,
        drain: args.drain,
        pace: args.pace,
        wait: args.wait,
        patience: args.patience,
        time_limit: args.time_limit,
        nodes,
        expected,
    })))
}

fn present(
    answer: Answer,
    html_file: Option<&Path>,
    junit_file: Option<&Path>,
    terminal: &Terminal,
) -> Result<Exit> {
    let (summary, html) = match answer {
        Answer::List(runs) => {
            return terminal
                .result(&runs, |runs| listed(runs))
                .map(|()| Exit::Done);
        }
        Answer::Run { summary, html } => (summary, html),
    };
    terminal.result(&summary, |summary| verdict(summary, html_file))?;
    for (file, text) in [(html_file, html), (junit_file, verify::junit(&summary))] {
        if let Some(file) = file {
            std::fs::write(file, text)
                .with_context(|| format!("can't write {}", file.display()))?;
        }
    }
    Ok(if summary.passed {
        Exit::Done
    } else {
        Exit::Failed
    })
}

fn verdict(run: &RunSummary, html_file: Option<&Path>) -> String {
    let mut text = String::new();
    for test in &run.tests {
        text += &format!(
            "{:<11} {:<8} {}\n",
            test.name,
            outcome_word(test.outcome),
            test.detail
        );
    }
    text.extend(run.notes.iter().map(|note| format!("note: {note}\n")));
    text += &match run.passed {
        true => format!("\n{} passed.\n", run.cluster),
        false => format!(
            "\n{} FAILED, with {}:\n",
            run.cluster,
            counted(run.findings.len(), "finding")
        ),
    };
    for finding in &run.findings {
        text += &format!(
            "  {} ({}): {}\n",
            finding.subject, finding.test, finding.problem
        );
    }
    if !run.drained.is_empty() {
        text += &format!("Drained {}.\n", slurm::hostlist::short_list(&run.drained));
    }
    text += &match html_file {
        Some(file) => format!("The report is {}.", file.display()),
        None => format!(
            "`slurmyard verify --show {} --html FILE` writes the report.",
            run.id
        ),
    };
    harmless(&text)
}

fn listed(runs: &[RunSummary]) -> String {
    let line = |run: &RunSummary| {
        let tests = Vec::from_iter(run.tests.iter().map(|test| &*test.name)).join(",");
        let outcome = if run.passed { "passed" } else { "FAILED" };
        let size = if run.quick { "quick" } else { "full" };
        format!(
            "{}  {outcome}  {size:<5}  {}  {:.60}  {tests}\n",
            run.id, run.partition, run.nodes
        )
    };
    match runs {
        [] => "No runs are saved.".into(),
        _ => harmless(&String::from_iter(runs.iter().map(line))),
    }
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Runs the `verify` request on standard input
    Verify,
}

pub fn run_internal(command: Internal, terminal: &Terminal) -> Result<()> {
    match command {
        Internal::Verify => verify::serve(terminal),
    }
}
