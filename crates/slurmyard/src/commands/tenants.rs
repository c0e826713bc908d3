//! `tenants`: shows and audits which tenant runs on which node.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use host::disk::Stored;
use local::LocalSlurm;
use proto::tenants::Rules;
use slurm::client::Client;
use tools::tenants::{Audit, Filter, HeldNode, Holders, Overlap};

use crate::{
    Exit,
    args::Global,
    console::{Terminal, harmless},
    show::{counted, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Show only the nodes on which this user has a job
    #[arg(long)]
    user: Option<String>,
    /// Show only the nodes of this tenant, or with a job that carries this job label
    #[arg(long)]
    label: Option<String>,
    /// Show only these nodes
    #[arg(long, value_name = "HOSTLIST")]
    node: Option<String>,
    /// Search accounting for nodes that two tenants shared, and exit with 1 if any is found
    #[arg(long)]
    audit: bool,
    /// How far back to audit: like 12h or 7d, or like 2026-03-01T08:00 [default: all that is kept]
    #[arg(long, requires = "audit", value_name = "WHEN", value_parser = since)]
    since: Option<String>,
}

/// Converts a span or a time to sacct's form.
fn since(text: &str) -> Result<String, String> {
    let units = [
        ("s", "seconds"),
        ("m", "minutes"),
        ("h", "hours"),
        ("d", "days"),
        ("w", "weeks"),
    ];
    let span = units.into_iter().find_map(|(letter, unit)| {
        let count: u32 = text.strip_suffix(letter)?.parse().ok()?;
        Some(format!("now-{count}{unit}"))
    });
    let is_slurms = text.starts_with("now-")
        || ["today", "midnight"].contains(&text)
        || text.contains(['-', ':'])
            && text
                .chars()
                .all(|c| c.is_ascii_digit() || "-:T".contains(c));
    span.or(is_slurms.then(|| text.into()))
        .ok_or_else(|| "write a span like 12h or 7d, or a time like 2026-03-01T08:00".into())
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let is_inside = Path::new(proto::tenants::RULES).exists();
    if global.names_cluster() || global.file.exists() && !is_inside {
        ask_cluster(&args, global, terminal)
    } else {
        ask_here(args, terminal)
    }
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Runs `tenants` against this machine's Slurm, ignoring any cluster file
    TenantsHere(Args),
    /// Add the isolation policy that is in force to the controller's record of policies
    RecordIsolation {
        #[arg(long, env = "SLURMYARD_ISOLATION")]
        rules: String,
        /// Only exit with 1 if the record lacks it
        #[arg(long)]
        check: bool,
    },
}

pub fn run_internal(command: Internal, terminal: &Terminal) -> Result<Exit> {
    match command {
        Internal::TenantsHere(args) => ask_here(args, terminal),
        Internal::RecordIsolation { rules, check } => {
            let rules = Rules::decode(rules.as_bytes())?;
            match check {
                true if local::isolation_history::is_recorded(&rules) => Ok(Exit::Done),
                true => Ok(Exit::Failed),
                false => local::isolation_history::record(rules).map(|()| Exit::Done),
            }
        }
    }
}

fn ask_cluster(args: &Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let reached = crate::cluster::find(global, terminal)?;
    let context = reached.context();
    let mut argv = Vec::from([host::BINARY, "internal", "tenants-here"].map(String::from));
    let options = [
        ("user", &args.user),
        ("label", &args.label),
        ("node", &args.node),
        ("since", &args.since),
    ];
    for (option, value) in options {
        argv.extend(value.iter().map(|value| format!("--{option}={value}")));
    }
    argv.extend(args.audit.then(|| "--audit".into()));
    argv.extend(global.json.then(|| "--json".into()));
    let host = match args.audit {
        true => deploy::remote::auditing_host(context)?,
        false => None,
    };
    crate::cluster::exec(deploy::exec(context, host.as_deref(), "root", &argv)?)
}

fn ask_here(args: Args, terminal: &Terminal) -> Result<Exit> {
    let (user, label, node) = (args.user, args.label, args.node);
    let filter = Filter { user, label, node };
    if !args.audit {
        let holders = tools::tenants::holders(Client::new(&LocalSlurm::USUAL), &filter)?;
        return terminal.result(&holders, nodes).map(|()| Exit::Done);
    }
    // Years of jobs take a while to read.
    let patient = LocalSlurm(std::time::Duration::from_secs(3600));
    let audit = tools::tenants::audit(Client::new(&patient), args.since.as_deref(), &filter)?;
    terminal.result(&audit, findings)?;
    Ok(if audit.overlap_count == 0 {
        Exit::Done
    } else {
        Exit::Failed
    })
}

fn nodes(holders: &Holders) -> String {
    if holders.nodes.is_empty() {
        return "No node matches.".into();
    }
    let joined = |set: &BTreeSet<String>| match set.is_empty() {
        true => "-".into(),
        false => Vec::from_iter(set.iter().map(String::as_str)).join(","),
    };
    let row = |node: &HeldNode| {
        let tenants = match (node.hidden, node.mixed) {
            (true, _) => "(hidden)".into(),
            (_, true) => format!("MIXED {}", joined(&node.tenants)),
            _ => joined(&node.tenants),
        };
        let jobs = if node.hidden {
            "-".into()
        } else {
            node.jobs.len().to_string()
        };
        [
            node.name.clone(),
            tenants,
            joined(&node.users),
            jobs,
            joined(&node.labels),
        ]
    };
    let cells = |node| row(node).map(|cell| harmless(&cell));
    let head = ["NODE", "TENANT", "USERS", "JOBS", "LABELS"];
    let text = table(head, holders.nodes.iter().map(cells).collect());
    text.trim_start().into()
}

fn findings(audit: &Audit) -> String {
    let line = |overlap: &Overlap| {
        let [one, other] = (overlap.jobs.each_ref())
            .map(|job| format!("job {} of {} ({})", job.id, job.user, job.tenant));
        let length = overlap.to.map_or("until now".into(), |to| {
            format!("for {} s", to.saturating_sub(overlap.from))
        });
        let (node, from) = (&overlap.node, overlap.began());
        harmless(&format!("{node}: {one} and {other}, from {from} {length}")) + "\n"
    };
    let scope = format!(
        "{} on {}",
        counted(audit.jobs, "job"),
        counted(audit.nodes, "node")
    );
    let mut text = String::from_iter(audit.overlaps.iter().map(line));
    text += &match audit.overlap_count {
        0 if audit.isolated_partitions.is_empty() => {
            format!("No partition has `isolate`, so all {scope} count as one tenant's.\n")
        }
        0 => format!("No node was shared by two tenants, among {scope}.\n"),
        count if count > audit.overlaps.len() => {
            format!("{count} overlaps among {scope}; only the first are listed.\n")
        }
        count => format!("{} among {scope}.\n", counted(count, "overlap")),
    };
    if audit.jobs_judged_by_label > 0 && !audit.isolated_partitions.is_empty() {
        let jobs = counted(audit.jobs_judged_by_label, "job");
        text += &format!(
            "This machine has no record of the policy in force when {jobs} started, so only their labels were \
             checked.\n"
        );
    }
    if !audit.is_up_to_date {
        text += "Accounting may lack the latest jobs: slurmctld has a backlog for slurmdbd, or does not respond.\n";
    }
    if !audit.sees_all_jobs {
        text += "Only the jobs that Slurm lets you see were checked. Run the audit as root to check all jobs.\n";
    }
    text
}
