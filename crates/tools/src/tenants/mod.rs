//! `tenants`: who holds each node, and whether any was ever shared. It needs only Slurm's commands,
//! and sees what Slurm shows to whoever runs it.

mod audit;
mod holders;

use std::time::Duration;

use anyhow::Result;
use proto::tenants::History;
use slurm::client::Client;

pub use audit::{Audit, Overlap, Run};
pub use holders::{HeldJob, HeldNode, Holders};

use host::BadRequest;

const CATCH_UP: Duration = Duration::from_secs(20);

/// With any part given, only what matches all of them is shown.
#[derive(Debug, Default)]
pub struct Filter {
    pub user: Option<String>,
    /// A tenant, with or without its kind, or a job label.
    pub label: Option<String>,
    /// A hostlist.
    pub node: Option<String>,
}

pub fn holders(slurm: Client<'_>, filter: &Filter) -> Result<Holders> {
    let named = filter.nodes()?;
    let (nodes, jobs) =
        host::parallel::both(|| slurm.partitions_nodes(), || slurm.jobs_with_tenants());
    let nodes = match nodes {
        // `PrivateData=nodes` still lets users see where their jobs are.
        Err(error) if error.to_string().contains("permission denied") => Vec::new(),
        nodes => nodes?,
    };
    let is_unknown =
        |name: &&String| !nodes.is_empty() && !nodes.iter().any(|node| node.name == **name);
    if let Some(name) = named.iter().flatten().find(is_unknown) {
        return Err(BadRequest(format!("Slurm has no node {name:?}")).into());
    }
    let mut holders = Holders::of(&history()?, &nodes, &jobs?);
    holders.keep(filter, named.as_deref());
    Ok(holders)
}

/// `since` is in any form that sacct takes.
pub fn audit(slurm: Client<'_>, since: Option<&str>, filter: &Filter) -> Result<Audit> {
    let named = filter.nodes()?;
    let mut backlog = None;
    // A lasting backlog or a stopped controller must not prevent an audit of earlier jobs.
    let _ = host::wait::until_true("accounting to catch up", CATCH_UP, || {
        backlog = slurm.accounting_backlog().ok();
        backlog.is_none_or(|messages| messages == 0)
    });
    // No time zone makes this earlier than 1970.
    let runs = slurm.runs_since(since.unwrap_or("1970-01-03"))?;
    Ok(Audit {
        is_up_to_date: backlog == Some(0),
        sees_all_jobs: rustix::process::geteuid().is_root(),
        ..Audit::of(&history()?, &runs, filter, named.as_deref())
    })
}

fn history() -> Result<History> {
    let (history, problems) = local::isolation_history::load();
    match problems.into_iter().next() {
        Some(problem) => {
            Err(problem.context("the isolation policy is unknown; `slurmyard up` writes it again"))
        }
        None => Ok(history),
    }
}

impl Filter {
    fn nodes(&self) -> Result<Option<Vec<String>>> {
        let expand = |list| {
            slurm::hostlist::expand(list, spec::MAX_NODES)
                .map_err(|error| BadRequest(format!("--node is not a hostlist: {error}")))
        };
        Ok(self.node.as_deref().map(expand).transpose()?)
    }

    fn picks(&self, user: &str, tenant: &str, job_labels: &[String]) -> bool {
        let is_carried = |label: &String| {
            tenant == label
                || tenant
                    .split_once(':')
                    .is_some_and(|(_, name)| name == label)
                || job_labels.contains(label)
        };
        self.user.as_ref().is_none_or(|wanted| wanted == user)
            && self.label.as_ref().is_none_or(is_carried)
    }
}
