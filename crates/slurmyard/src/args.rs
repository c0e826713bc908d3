//! The options that commands share.

use std::path::{Path, PathBuf};

use clap::Parser;
use tracing::level_filters::LevelFilter;

use crate::commands::Command;

pub const DEFAULT_FILE: &str = "cluster.toml";

const AFTER_HELP: &str = "\
Environment:
  SLURMYARD_STATE_DIR    Where sandboxes and their data are kept [default: /var/lib/slurmyard]
  SLURMYARD_CACHE_DIR    Where node images are kept [default: /var/cache/slurmyard]
  SLURMYARD_HOST_BINARY  The build of slurmyard that machines get [default: this one]
  SLURMYARD_LOG          `debug` is the same as -v, and `trace` as -vv

Exit codes: 0 done, 1 failed, 2 bad input or usage, 3 changes found by `plan --exit-code`.";

/// A real Slurm cluster from one binary and one file
#[derive(Parser)]
#[command(name = "slurmyard", version, after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The cluster file
    #[arg(short, long, global = true, default_value = DEFAULT_FILE)]
    pub file: PathBuf,
    /// Apply the file's [env.NAME] overrides, and add -NAME to the cluster's name
    #[arg(long, global = true, value_name = "NAME")]
    pub env: Option<String>,
    /// Answer yes to every question
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Confirm a change to the protected cluster with this name; --yes does not confirm one
    #[arg(long, global = true, value_name = "CLUSTER")]
    pub confirm: Option<String>,
    /// Use a local simulation of the cloud, with its own state and no credentials
    #[arg(long, global = true)]
    pub rehearse: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Log each remote command and API call to standard error; -vv logs more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    #[arg(long, env = "SLURMYARD_LOG", hide = true, default_value = "info")]
    log_level: LevelFilter,
}

impl Global {
    /// Whether the options select a cluster, as opposed to the cluster of this host.
    pub fn names_cluster(&self) -> bool {
        self.file != Path::new(DEFAULT_FILE) || self.env.is_some() || self.rehearse
    }

    pub fn log_level(&self) -> LevelFilter {
        match self.verbose {
            0 => self.log_level,
            1 => LevelFilter::DEBUG,
            _ => LevelFilter::TRACE,
        }
    }
}

#[derive(clap::Args)]
pub struct Limit {
    /// Act only on these machines, nodesets or roles, like 'cn[1-4],login'
    #[arg(long, value_name = "NAMES")]
    pub limit: Vec<String>,
}

#[derive(clap::Args)]
pub struct Target {
    /// The machine to use [default: the login host, else the controller]
    #[arg(long, value_name = "HOST")]
    pub on: Option<String>,
    /// The user to run as [default: root; for `ssh` to a site's machine, your own user]
    #[arg(short, long)]
    pub user: Option<String>,
}
