//! The hidden commands that Slurm runs for each job, and as a node joins.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand, ValueEnum};
use node::health::{self, Occasion};
use proto::tenants::NodeIsolation;

#[derive(Parser)]
pub enum Internal {
    /// Runs this node's health checks, and drains the node if one fails. Before a job, also admits the job
    CheckNode {
        when: When,
        /// Refuse a second tenant, and clean the node if it is empty
        #[arg(long, value_parser = isolation)]
        isolation: Option<NodeIsolation>,
        /// Tell the agent whose the job is
        #[arg(long)]
        monitor: bool,
    },
    /// Cleans this node if its last job has ended
    CleanNode {
        #[arg(value_parser = isolation)]
        isolation: NodeIsolation,
    },
    /// Waits for a job's nodes to boot, as the end of the job's PrologSlurmctld
    AwaitNodes {
        seconds: u64,
        #[arg(long, env = "SLURM_JOB_ID")]
        job: u32,
        #[arg(long, env = "SLURM_JOB_NODELIST")]
        nodes: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum When {
    Joining,
    BeforeJob,
}

/// This process's command, if it is one of these. Parsing it as any other would cost each job a millisecond more.
pub fn from_args() -> Option<Internal> {
    let mut words = std::env::args_os()
        .skip(1)
        .map(|word| word.into_string().ok());
    let is_ours = words.next()?? == "internal" && Internal::has_subcommand(&words.next()??);
    is_ours.then(|| Internal::parse_from(std::env::args_os().skip(1)))
}

fn isolation(text: &str) -> serde_json::Result<NodeIsolation> {
    serde_json::from_str(text)
}

pub fn run_internal(command: Internal) -> Result<()> {
    match command {
        Internal::CheckNode {
            when,
            isolation,
            monitor,
        } => {
            let occasion = match when {
                When::Joining => Occasion::Joining,
                When::BeforeJob => Occasion::BeforeJob,
            };
            if let Some(cause) = health::check_once(occasion)? {
                bail!("this node is unhealthy: {cause}");
            }
            isolation.as_ref().map_or(Ok(()), node::tenancy::prolog)?;
            // Monitoring never holds a job back.
            if monitor && let Err(error) = node::note_job() {
                tracing::warn!("can't tell the agent whose this job is: {error:#}");
            }
            Ok(())
        }
        Internal::CleanNode { isolation } => node::tenancy::epilog(&isolation),
        Internal::AwaitNodes {
            seconds,
            job,
            nodes,
        } => controller::await_nodes(job, nodes, Duration::from_secs(seconds)),
    }
}
