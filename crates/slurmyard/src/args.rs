//! The command line. Help, completions and the man page all come from here.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::commands;

pub const USUAL_FILE: &str = "cluster.toml";

const AFTER_HELP: &str = "\
Environment:
  SLURMYARD_STATE_DIR    Where sandboxes and their data are kept [default: /var/lib/slurmyard]
  SLURMYARD_CACHE_DIR    Where node images are kept [default: /var/cache/slurmyard]
  SLURMYARD_HOST_BINARY  The build of slurmyard that machines get [default: this one]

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
    #[arg(short, long, global = true, default_value = USUAL_FILE)]
    pub file: PathBuf,
    /// Lay the file's [env.NAME] over the rest; the cluster's name gets -NAME
    #[arg(long, global = true, value_name = "NAME")]
    pub env: Option<String>,
    /// Answer yes to every question
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Agree to change the protected cluster of this name, which --yes does not
    #[arg(long, global = true, value_name = "CLUSTER")]
    pub confirm: Option<String>,
    /// Act on a local copy of the cloud, with its own state and no credentials
    #[arg(long, global = true)]
    pub rehearse: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    File(FileCommand),
    #[command(flatten)]
    Cluster(ClusterCommand),
    /// Show who holds each node, or prove that none was shared
    Tenants(commands::tenants::Args),
    /// Run a command in an allocation that you already hold, or in a new one
    Pack(commands::pack::Args),
    /// Show how well a job used what it asked for
    Report(commands::report::Args),
    /// Test the nodes and the network, and name what is at fault
    Verify(commands::verify::Args),
    /// Log in to the web portal
    Portal(commands::portal::Args),
    #[command(flatten)]
    Image(commands::image::Command),
    #[command(flatten)]
    Rollout(commands::rollout::Command),
    #[command(flatten)]
    Grid(commands::grid::Command),
    #[command(flatten)]
    Doctor(commands::doctor::Command),
    #[command(flatten)]
    Reimage(commands::reimage::Command),
    #[command(flatten)]
    Manual(ManualCommand),
    #[command(subcommand, hide = true)]
    Internal(crate::internal::Internal),
}

#[derive(Subcommand)]
pub enum FileCommand {
    /// Write a commented cluster file
    Init {
        #[arg(default_value = "sandbox", value_parser = clap::builder::PossibleValuesParser::new(templates()))]
        template: String,
        /// The cluster's name
        #[arg(long, default_value = "demo")]
        name: String,
    },
    /// Find every mistake in the file; needs no root, network or cluster
    Check,
    /// Write the files that each machine would get, with secrets masked; needs no cluster
    Render {
        /// Where to write MACHINE/etc/...
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Only this machine
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
    },
    /// Print a cluster file made from what a site has today, and list what did not carry over
    Import { kind: ImportKind, path: PathBuf },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ImportKind {
    /// slurm.conf or its folder
    SlurmConf,
    /// An inventory for the galaxyproject.slurm role, its folder, or a file of its variables
    Ansible,
    /// A Cluster Toolkit blueprint
    Blueprint,
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Show what `up` would change, what each change costs, and what has drifted
    Plan {
        /// Exit with 3 if there are changes
        #[arg(long)]
        exit_code: bool,
        #[command(flatten)]
        limit: Limit,
    },
    /// Make the cluster match the file, and wait until it is ready
    Up {
        /// How long to wait for jobs on nodes that must be empty
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = slurm::parse_duration)]
        drain_timeout: Duration,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show the hosts, their services and the nodes
    Status,
    /// Say why a node is in its state, and show its history
    Explain { node: String },
    /// Break a sandbox or a rehearsal on purpose, to watch it heal
    #[command(subcommand)]
    Fault(FaultCommand),
    /// Run a command in the cluster, passing on its input, output and exit code
    Exec {
        #[command(flatten)]
        place: Place,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// Log in to a machine through its sshd
    Ssh {
        #[command(flatten)]
        place: Place,
        /// A command for the remote shell, in place of a login
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Show the logs of the cluster's services
    Logs {
        /// slurmctld, slurmdbd, slurmd, mariadb, munge, sshd or any other unit [default: all of those]
        service: Option<String>,
        /// The machine [default: the one that runs the service, else the controller]
        #[arg(long, value_name = "HOST")]
        on: Option<String>,
        /// How many of the last lines
        #[arg(short = 'n', long, default_value_t = 100)]
        lines: u32,
        /// Keep showing new lines
        #[arg(long)]
        follow: bool,
    },
    /// Save the queue, accounting and secrets, while jobs run
    Backup {
        /// The file to write, or a folder for it
        #[arg(long, value_name = "PATH", default_value = ".")]
        out: PathBuf,
    },
    /// Bring the cluster up with a backup's queue, accounting and secrets
    Restore { backup: PathBuf },
    /// Replace generated secrets, while jobs run
    Rotate {
        /// [default: all that are generated]
        secrets: Vec<SecretName>,
    },
    /// Remove the cluster's machines, or take it off the site's; homes, shares, the queue and accounting stay
    Down {
        /// Delete the data too
        #[arg(long)]
        purge: bool,
    },
}

#[derive(Subcommand)]
pub enum FaultCommand {
    /// Delete a node's machine behind the cluster's back, or cut a host's power for a moment
    Kill { node: String },
    /// Freeze a machine, which the cloud goes on calling running
    Hang { node: String },
    /// Take a machine away, as Spot does
    Preempt {
        node: String,
        /// The seconds of notice that it gets
        #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(..=120))]
        notice: u64,
    },
    /// Refuse new machines, everywhere or only of one zone or type
    Stockout {
        #[arg(long)]
        zone: Option<String>,
        #[arg(long, value_name = "TYPE")]
        machine_type: Option<String>,
    },
    /// Allow only so many nodes' machines in all
    Quota { machines: u32 },
    /// End every stockout, quota and hang
    Clear,
}

impl From<FaultCommand> for providers::Fault {
    fn from(command: FaultCommand) -> Self {
        match command {
            FaultCommand::Kill { node } => Self::Kill(node),
            FaultCommand::Hang { node } => Self::Hang(node),
            FaultCommand::Preempt { node, notice } => Self::Preempt {
                node,
                notice_seconds: notice,
            },
            FaultCommand::Stockout { zone, machine_type } => Self::Stockout { zone, machine_type },
            FaultCommand::Quota { machines } => Self::Quota(machines),
            FaultCommand::Clear => Self::Clear,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SecretName {
    Munge,
    Database,
    Jwt,
}

#[derive(clap::Args)]
pub struct Limit {
    /// Only these machines, nodesets or roles, like 'cn[1-4],login'
    #[arg(long, value_name = "NAMES")]
    pub limit: Vec<String>,
}

#[derive(clap::Args)]
pub struct Place {
    /// The machine [default: the login host, else the controller]
    #[arg(long, value_name = "HOST")]
    pub on: Option<String>,
    /// The user to be [default: root; for `ssh` to a site's machine, you]
    #[arg(short, long)]
    pub user: Option<String>,
}

#[derive(Subcommand)]
pub enum ManualCommand {
    /// Print the cluster file's JSON Schema, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man {
        /// Write a page for each command there instead
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

fn templates() -> Vec<clap::builder::PossibleValue> {
    let value =
        |name| clap::builder::PossibleValue::new(name).help(spec::templates::describe(name));
    spec::templates::names().into_iter().map(value).collect()
}
