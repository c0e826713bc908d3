//! `internal`: the hidden commands that slurmyard's services, hooks and remote calls run.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use controller::autoscaler::Place;
use providers::sandbox;

use crate::{Exit, args::Global, commands, console::Terminal, places::places};

#[derive(Subcommand)]
pub enum Internal {
    Serve,
    Daemon {
        #[arg(long)]
        primary: bool,
        #[arg(long)]
        backup: bool,
        #[arg(long)]
        no_fleet: bool,
    },
    Agent,
    /// Keeps this file server's exports in step with the fleet's machines
    Exports,
    /// Requeues this node's jobs if its machine is shutting down
    Evacuate,
    /// Slurm's resume program, and with no nodes its suspend program
    Resume {
        nodes: Option<String>,
    },
    /// Passes a request from standard input to the daemon on this host
    AskDaemon,
    /// Makes a backup on this controller, by default on standard output
    Backup {
        #[arg(long)]
        into: Option<PathBuf>,
        #[arg(long)]
        keep: Option<usize>,
    },
    /// Saves what a restore is about to replace on this controller, with the state from standard input
    SaveReplaced,
    /// Gives this controller the daemon's records from a backup
    LoadRecords {
        backup: std::path::PathBuf,
    },
    /// Gives the directory's users, or one of them, their homes and accounts
    SyncDirectory {
        #[arg(long)]
        user: Option<String>,
    },
    /// Serves a login host's request for one user's home and accounts
    AnswerLogin,
    /// Takes the directory's users out of the accounts that no group maps to
    ReleaseDirectory {
        cluster: String,
    },
    /// Rewrites this host's notice of maintenance windows
    RefreshMaintenance,
    /// Starts machines that have only systemd and sshd, and prints an SSH configuration for them
    Bare {
        sandbox: String,
        hostlist: String,
        #[arg(long, default_value = "debian-13")]
        os: String,
        #[arg(long, value_delimiter = ',')]
        packages: Vec<String>,
    },
    #[command(flatten)]
    Tenants(commands::tenants::Internal),
    #[command(flatten)]
    Report(commands::report::Internal),
    #[command(flatten)]
    Verify(commands::verify::Internal),
    #[command(flatten)]
    Portal(commands::portal::Internal),
    #[command(flatten)]
    Logs(commands::log_services::Internal),
    #[command(flatten)]
    Rollout(commands::rollout::Internal),
    #[command(flatten)]
    Grid(commands::grid::Internal),
    #[command(flatten)]
    Doctor(commands::doctor::Internal),
    #[command(flatten)]
    Reimage(commands::reimage::Internal),
    RunAs {
        user: String,
        argv: Vec<String>,
    },
    Supervise {
        sandbox: PathBuf,
    },
    #[command(subcommand)]
    Simcloud(crate::simcloud_commands::SimcloudCommand),
    /// Joins standard input and output to a port of a rehearsal's machine
    Connect {
        sandbox: PathBuf,
        host: String,
        port: u16,
    },
    Launch {
        sandbox: PathBuf,
        machine: String,
    },
    Enter {
        leader: u32,
        #[arg(long)]
        program: Option<PathBuf>,
        argv: Vec<String>,
    },
}

pub fn run(command: Internal, global: &Global, terminal: &Terminal) -> Result<Exit> {
    match command {
        Internal::Serve => host::session::serve()?,
        Internal::Daemon {
            primary,
            backup,
            no_fleet,
        } => {
            let place = match (primary, backup) {
                (true, _) => Place::Primary,
                (_, true) => Place::Backup,
                _ => Place::Only,
            };
            controller::autoscaler::run(place, !no_fleet)?
        }
        Internal::Agent => node::agent::run()?,
        Internal::Exports => node::exports::run()?,
        Internal::Evacuate => node::agent::evacuate()?,
        Internal::Resume { nodes } => controller::resume(nodes.as_deref())?,
        Internal::AskDaemon => {
            let request = serde_json::from_reader(std::io::stdin())?;
            let answer: serde_json::Value = local::daemon::ask(&request)?;
            terminal.result(&answer, ToString::to_string)?
        }
        Internal::Backup { into, keep } => match into {
            None => deploy::backup::pack_to(&mut std::io::stdout())?,
            Some(folder) => {
                let file = deploy::backup::pack_into(&folder, keep)?;
                terminal.result(&file, |file| format!("Wrote {}", file.display()))?
            }
        },
        Internal::LoadRecords { backup } => {
            let warning = deploy::backup::load_records(&backup, host::STATE_DIR.as_ref())?;
            terminal.result(&warning, |_| String::new())?
        }
        Internal::SaveReplaced => {
            let copy = deploy::backup::pack_replaced(std::io::stdin())?;
            terminal.result(&copy, |_| String::new())?
        }
        Internal::SyncDirectory { user } => node::directory_sync::sync(user.as_deref(), terminal)?,
        Internal::AnswerLogin => node::directory_sync::answer_login(terminal)?,
        Internal::ReleaseDirectory { cluster } => {
            node::directory_sync::release(&cluster, terminal)?
        }
        Internal::RefreshMaintenance => tools::maintenance::refresh()?,
        Internal::Bare {
            sandbox,
            hostlist,
            os,
            packages,
        } => {
            let names = slurm::hostlist::expand(&hostlist, 1000)?;
            let os = spec::Os::of_release(&os).context("unknown operating system")?;
            let sandbox = sandbox::Sandbox::new(&sandbox, places()?)?;
            let config = sandbox.start_bare(&names, os, &packages, terminal)?;
            terminal.result(&config, String::clone)?
        }
        Internal::Connect {
            sandbox,
            host,
            port,
        } => simcloud::connect(&sandbox, &host, port)?,
        Internal::Simcloud(command) => crate::simcloud_commands::run(command, global, terminal)?,
        Internal::Tenants(command) => return commands::tenants::run_internal(command, terminal),
        Internal::Grid(command) => return commands::grid::run_internal(command, global),
        Internal::Report(command) => commands::report::run_internal(command, terminal)?,
        Internal::Verify(command) => commands::verify::run_internal(command, terminal)?,
        Internal::Portal(command) => commands::portal::run_internal(command)?,
        Internal::Rollout(command) => commands::rollout::run_internal(command, terminal)?,
        Internal::Doctor(command) => commands::doctor::run_internal(command)?,
        Internal::Reimage(command) => commands::reimage::run_internal(command)?,
        Internal::Logs(command) => commands::log_services::run_internal(command, terminal)?,
        // These four return only with an error.
        Internal::RunAs { user, argv } => match host::run_as(&user, &argv)? {},
        Internal::Supervise { sandbox } => {
            match sandbox::supervise(sandbox, simcloud::serve_rehearsal)? {}
        }
        Internal::Launch { sandbox, machine } => match sandbox::launch(sandbox, &machine)? {},
        Internal::Enter {
            leader,
            program,
            argv,
        } => match sandbox::enter(leader, program.as_deref(), &argv)? {},
    }
    Ok(Exit::Done)
}
