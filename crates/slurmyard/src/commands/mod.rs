//! The list of commands. Each command's file has the arguments and the output.

pub mod backup;
pub mod check;
pub mod doctor;
pub mod down;
pub mod exec;
pub mod explain;
pub mod fault;
pub mod grid;
pub mod image;
pub mod import;
pub mod init;
pub mod internal;
pub mod job_scripts;
pub mod log_services;
pub mod logs;
pub mod maintenance;
pub mod manual;
pub mod pack;
pub mod plan;
pub mod portal;
pub mod reimage;
pub mod render;
pub mod report;
pub mod restore;
pub mod rollout;
pub mod rotate;
pub mod ssh;
pub mod status;
pub mod tenants;
pub mod up;
pub mod verify;

use anyhow::{Result, bail};
use host::BadRequest;

use crate::{Exit, args::Global, console::Terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a commented cluster file
    Init(init::Args),
    /// Validate the cluster file; needs no root, network or cluster
    Check,
    /// Write the files that each machine would get, with secrets masked; needs no cluster
    Render(render::Args),
    /// Convert a site's existing configuration to a cluster file, and list what was left out
    Import(import::Args),
    /// Show what `up` would change, what each change interrupts, and what has drifted
    Plan(plan::Args),
    /// Make the cluster match the file, and wait until the cluster is ready
    Up(up::Args),
    /// Show the hosts, their services and the nodes
    Status,
    /// Show why a node is in its state, and the node's history
    Explain(explain::Args),
    /// Inject a failure into a sandbox or a rehearsal, to watch the cluster heal
    #[command(subcommand)]
    Fault(fault::Command),
    /// Run a command on one machine, or on many at once with equal output grouped
    Exec(exec::Args),
    /// Log in to a machine through its sshd
    Ssh(ssh::Args),
    /// Show the logs of the cluster's services
    Logs(logs::Args),
    /// Save the queue, accounting and secrets, while jobs run
    Backup(backup::Args),
    /// Bring the cluster up with a backup's queue, accounting and secrets
    Restore(restore::Args),
    /// Replace generated secrets, while jobs run
    Rotate(rotate::Args),
    /// Delete the cluster's machines, or uninstall it from a site's machines; homes, shares, the queue and accounting
    /// stay
    Down(down::Args),
    /// Show which tenant holds each node, or audit that no node was shared
    Tenants(tenants::Args),
    /// Run a command in an allocation that you already hold, or in a new allocation
    Pack(pack::Args),
    /// Show how much of its CPUs, memory and GPUs a job used
    Report(report::Args),
    /// Test the nodes and the network, and name the faulty part
    Verify(verify::Args),
    /// Log in to the web portal
    Portal(portal::Args),
    /// Build node images on this computer, and upload them
    #[command(subcommand)]
    Image(image::Command),
    /// Move nodes to the image or template that `up` last published, as their jobs end
    Rollout(rollout::Args),
    /// Add, list and remove maintenance windows, which users are told about
    #[command(subcommand)]
    Maintenance(maintenance::Command),
    #[command(flatten)]
    Grid(grid::Command),
    /// Check a live cluster end to end, and name what is broken and the fix
    Doctor(doctor::Args),
    /// Reinstall hosts from their image, keeping their data and SSH host keys
    Reimage(reimage::Args),
    #[command(flatten)]
    Manual(manual::Command),
    #[command(subcommand, hide = true)]
    Internal(internal::Internal),
}

impl Command {
    pub fn run(self, global: &Global, terminal: &Terminal) -> Result<Exit> {
        refuse_without_slurm(&self, global)?;
        match self {
            Self::Init(args) => init::run(args, global, terminal),
            Self::Check => check::run(global, terminal),
            Self::Render(args) => render::run(args, global, terminal),
            Self::Import(args) => import::run(args, terminal),
            Self::Plan(args) => plan::run(args, global, terminal),
            Self::Up(args) => up::run(args, global, terminal),
            Self::Status => status::run(global, terminal),
            Self::Explain(args) => explain::run(args, global, terminal),
            Self::Fault(command) => fault::run(command, global, terminal),
            Self::Exec(args) => exec::run(args, global, terminal),
            Self::Ssh(args) => ssh::run(args, global, terminal),
            Self::Logs(args) => logs::run(args, global, terminal),
            Self::Backup(args) => backup::run(args, global, terminal),
            Self::Restore(args) => restore::run(args, global, terminal),
            Self::Rotate(args) => rotate::run(args, global, terminal),
            Self::Down(args) => down::run(args, global, terminal),
            Self::Tenants(args) => tenants::run(args, global, terminal),
            Self::Pack(args) => pack::run(args, global, terminal),
            Self::Report(args) => report::run(args, global, terminal),
            Self::Verify(args) => verify::run(args, global, terminal),
            Self::Portal(args) => portal::run(args, global, terminal),
            Self::Image(command) => image::run(command, global, terminal),
            Self::Rollout(args) => rollout::run(args, global, terminal),
            Self::Maintenance(command) => maintenance::run(command, global, terminal),
            Self::Grid(command) => grid::run(command, global, terminal),
            Self::Doctor(args) => doctor::run(args, global, terminal),
            Self::Reimage(args) => reimage::run(args, global, terminal),
            Self::Manual(command) => manual::run(command),
            Self::Internal(command) => internal::run(command, global, terminal),
        }
    }
}

/// Mistakes in the file itself are left for the command to report.
fn refuse_without_slurm(command: &Command, global: &Global) -> Result<()> {
    let name = match command {
        Command::Tenants(_) => "tenants",
        Command::Pack(_) => "pack",
        Command::Report(_) => "report",
        Command::Verify(_) => "verify",
        Command::Portal(_) => "portal",
        Command::Reimage(_) => "reimage",
        Command::Backup(_) => "backup",
        Command::Restore(_) => "restore",
        Command::Rotate(_) => "rotate",
        Command::Maintenance(_) => "maintenance",
        _ => return Ok(()),
    };
    // A pipe can be read only once.
    if global.file.is_file()
        && let Ok(identity) = spec::load_identity(&global.file, global.env.as_deref())
        && !identity.has_slurm
    {
        let cluster = identity.name;
        let message = format!("`{name}` needs Slurm, and {cluster} has `scheduler = \"none\"`");
        bail!(BadRequest(message));
    }
    Ok(())
}
