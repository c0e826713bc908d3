//! `report`: shows a job's use of CPUs, memory and GPUs.

use std::{io::Write, path::Path};

use anyhow::Result;
use proto::monitor::report::{JobReport, NodeReport, Report};
use tools::report::size;

use crate::{
    Exit,
    args::Global,
    cluster,
    console::{Terminal, harmless},
    show::{counted, table},
};

const MAX_ROWS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// A job or an array, like 7, or one task, like 7_3
    job: String,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    tools::report::check_id(&args.job)?;
    // On a cluster's host, a stray cluster file does not mean that the user is the operator.
    let is_inside = Path::new("/etc/slurmyard").exists();
    if is_inside && !global.names_cluster() {
        return show(&args, terminal).map(|()| Exit::Done);
    }
    let words = [host::BINARY, "internal", "report-here", &args.job].into_iter();
    let argv = Vec::from_iter(
        words
            .chain(global.json.then_some("--json"))
            .map(String::from),
    );
    let cluster = cluster::find(global, terminal)?;
    cluster::exec(deploy::exec(cluster.context(), None, "root", &argv)?)
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Runs `report` against this machine's Slurm
    ReportHere(Args),
    /// Print a page of prometheus, alertmanager, node, agent or daemon
    AskMonitor {
        service: String,
        path: String,
        /// The query's parameters, as NAME=VALUE
        pairs: Vec<String>,
        /// The service's host [default: the monitor]
        #[arg(long)]
        at: Option<String>,
    },
}

pub fn run_internal(command: Internal, terminal: &Terminal) -> Result<()> {
    match command {
        Internal::ReportHere(args) => show(&args, terminal),
        Internal::AskMonitor {
            service,
            path,
            pairs,
            at,
        } => {
            let page = tools::monitoring::get(&service, at.as_deref(), &path, &pairs)?;
            Ok(std::io::stdout().write_all(&page)?)
        }
    }
}

fn show(args: &Args, terminal: &Terminal) -> Result<()> {
    let report = tools::report::report(&args.job)?;
    terminal.result(&report, words)?;
    for note in &report.notes {
        host::Console::note(terminal, note);
    }
    Ok(())
}

fn words(report: &Report) -> String {
    let mut text = match &report.jobs[..] {
        [job] => one(job),
        jobs => several(report, jobs),
    };
    for advice in &report.advice {
        text += &format!("\n{}", advice.text);
    }
    text
}

fn known<T>(value: Option<T>, text: impl Fn(T) -> String) -> String {
    value.map_or("unknown".into(), text)
}

fn percent(ratio: Option<f64>) -> String {
    known(ratio, |ratio| format!("{:.0}%", ratio * 100.0))
}

fn time(seconds: f64) -> String {
    match seconds as u64 {
        0..60 => format!("{seconds:.1} s"),
        all => format!("{}:{:02}:{:02}", all / 3600, all / 60 % 60, all % 60),
    }
}

fn title(job: &JobReport) -> String {
    let name = harmless(&job.name).replace('\n', " ");
    format!("\"{name:.80}\" of {}", job.user)
}

fn one(job: &JobReport) -> String {
    let head = format!("Job {}, {}: {}", job.shown_id, title(job), job.state);
    if job.nodes.is_empty() {
        return head + ". The job has not started.";
    }
    let mut text = format!(
        "{head}, {} on {}\n\nCPU     {:8} {} of CPU time, on {}\nMemory  {:8} {} at its peak, of {}\n",
        time(job.seconds),
        counted(job.nodes.len(), "node"),
        percent(job.efficiency.cpu),
        known(job.cpu_seconds, time),
        counted(job.cpus as usize, "CPU"),
        percent(job.efficiency.memory),
        known(job.peak_memory_bytes, size),
        known(job.memory_bytes, size),
    );
    if job.gpus > 0 {
        let gpus = counted(job.gpus as usize, "GPU");
        text += &format!(
            "GPU     {:8} of the time, on {gpus}\n",
            percent(job.efficiency.gpu)
        );
    }
    let row = |node: &NodeReport| {
        [
            node.name.clone(),
            percent(node.efficiency.cpu),
            known(node.cpu_seconds, time),
            percent(node.efficiency.memory),
            known(node.peak_memory_bytes, size),
            known(node.read_bytes, size),
            known(node.written_bytes, size),
        ]
    };
    let header = [
        "NODE", "CPU", "CPU TIME", "MEMORY", "PEAK", "READ", "WRITTEN",
    ];
    text += &rows(header, job.nodes.iter().map(row));
    let gpus = job.nodes.iter().flat_map(|node| {
        node.gpus.iter().map(|gpu| {
            let [peak, all] =
                [gpu.peak_memory_bytes, gpu.memory_bytes].map(|bytes| known(bytes, size));
            [
                node.name.clone(),
                gpu.index.to_string(),
                percent(gpu.busy),
                peak,
                all,
            ]
        })
    });
    text + &rows(["NODE", "GPU", "BUSY", "PEAK MEMORY", "OF"], gpus)
}

fn several(report: &Report, jobs: &[JobReport]) -> String {
    let gpu = |has_any: bool, ratio| if has_any { percent(ratio) } else { "-".into() };
    let row = |job: &JobReport| {
        [
            job.shown_id.to_string(),
            job.state.clone(),
            time(job.seconds),
            percent(job.efficiency.cpu),
            percent(job.efficiency.memory),
            known(job.peak_memory_bytes, size),
            gpu(job.gpus > 0, job.efficiency.gpu),
        ]
    };
    let all = report.efficiency;
    format!(
        "{}, {}: CPU {}, memory {}{}\n{}",
        jobs.last().map(title).unwrap_or_default(),
        counted(jobs.len(), "run"),
        percent(all.cpu),
        percent(all.memory),
        all.gpu
            .map_or(String::new(), |_| format!(", GPU {}", percent(all.gpu))),
        rows(
            ["JOB", "STATE", "TIME", "CPU", "MEMORY", "PEAK", "GPU"],
            jobs.iter().map(row)
        )
    )
}

fn rows<const N: usize>(header: [&str; N], mut all: impl Iterator<Item = [String; N]>) -> String {
    let first = table(header, all.by_ref().take(MAX_ROWS).collect());
    match all.count() {
        0 => first,
        more => format!("{first}and {more} more, which --json shows\n"),
    }
}
