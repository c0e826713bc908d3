//! `doctor`: checks a live cluster, and prints each problem with a fix.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use deploy::{
    Probe,
    doctor::{self, Report, Severity},
};
use host::BadRequest;

use crate::{
    Exit,
    args::Global,
    console::{Terminal, harmless},
    show::counted,
};

#[derive(clap::Args)]
pub struct Args {
    /// Examine the hosts and only these nodes
    #[arg(long, value_name = "HOSTLIST")]
    nodes: Option<String>,
    /// Also write a support bundle, a .tar.gz with logs and no secrets
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Runs the checks given on standard input on this machine
    Examine,
}

pub fn run(Args { nodes, bundle }: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let nodes = slurm::hostlist::expand(&nodes.unwrap_or_default(), spec::MAX_NODES);
    let nodes = nodes.context(BadRequest(
        "--nodes is not a hostlist, such as n[1-4]".into(),
    ))?;
    let (reached, loaded) = crate::cluster::open(global, terminal)?;
    let report = doctor::doctor(
        reached.context(),
        &loaded.cluster,
        &nodes,
        bundle.as_deref(),
    )?;
    terminal.result(&report, words)?;
    Ok(match report.healthy {
        true => Exit::Done,
        false => Exit::Failed,
    })
}

pub fn run_internal(Internal::Examine: Internal) -> Result<()> {
    let checks = serde_json::from_reader(std::io::stdin())?;
    Ok(serde_json::to_writer(
        std::io::stdout(),
        &doctor::examine(&checks)?,
    )?)
}

fn words(report: &Report) -> String {
    let mut text = String::new();
    for finding in &report.findings {
        let severity = match finding.severity {
            Severity::Broken => "broken",
            Severity::Warning => "warning",
        };
        let place = match &finding.machines[..] {
            [] => String::new(),
            machines => format!(" on {}", slurm::hostlist::short_list(machines)),
        };
        let fix = &finding.fix;
        let (link, problem) = (finding.link.name(), finding.problem.replace('\n', "\n  "));
        text += &format!("{severity}: {link}{place}\n  {problem}\n  Fix: {fix}.\n\n");
    }
    let verdict = if report.healthy { "healthy" } else { "broken" };
    let job = match &report.probe {
        Probe::Passed { node } => format!(" A job ran on {node}."),
        Probe::Skipped { reason } if report.healthy => format!(" No job was run: {reason}."),
        Probe::Skipped { .. } => String::new(),
    };
    let examined = counted(report.machines.len(), "machine");
    text += &format!(
        "{} is {verdict}: examined {examined}.{job}\n",
        report.cluster
    );
    if let Some(bundle) = &report.bundle {
        text += &format!(
            "Wrote {}. The bundle contains user and machine names.\n",
            bundle.display()
        );
    }
    harmless(&text)
}
