//! `internal`: the hidden commands that slurmyard's services, hooks and remote calls run.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use controller::autoscaler::Place;
use providers::sandbox;

use crate::{Exit, commands, console::Terminal, places::places};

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

pub fn run(command: Internal, global: &crate::args::Global, terminal: &Terminal) -> Result<Exit> {
    let never = match command {
        Internal::Serve => return host::session::serve().map(|()| Exit::Done),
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
            return controller::autoscaler::run(place, !no_fleet).map(|()| Exit::Done);
        }
        Internal::Agent => return node::agent::run().map(|()| Exit::Done),
        Internal::Exports => return node::exports::run().map(|()| Exit::Done),
        Internal::Evacuate => return node::agent::evacuate().map(|()| Exit::Done),
        Internal::Resume { nodes } => {
            return controller::resume(nodes.as_deref()).map(|()| Exit::Done);
        }
        Internal::AskDaemon => {
            let answer: serde_json::Value =
                local::daemon::ask(&serde_json::from_reader(std::io::stdin())?)?;
            return terminal
                .result(&answer, ToString::to_string)
                .map(|()| Exit::Done);
        }
        Internal::Backup { into: None, .. } => {
            return deploy::backup::pack_to(&mut std::io::stdout()).map(|()| Exit::Done);
        }
        Internal::Backup {
            into: Some(folder),
            keep,
        } => {
            let file = deploy::backup::pack_into(&folder, keep)?;
            return terminal
                .result(&file, |file| format!("Wrote {}", file.display()))
                .map(|()| Exit::Done);
        }
        Internal::LoadRecords { backup } => {
            let warning = deploy::backup::load_records(&backup, host::STATE_DIR.as_ref())?;
            return terminal
                .result(&warning, |_| String::new())
                .map(|()| Exit::Done);
        }
        Internal::SaveReplaced => {
            let copy = deploy::backup::pack_replaced(std::io::stdin())?;
            return terminal
                .result(&copy, |_| String::new())
                .map(|()| Exit::Done);
        }
        Internal::SyncDirectory { user } => {
            return node::directory_sync::sync(user.as_deref(), terminal).map(|()| Exit::Done);
        }
        Internal::AnswerLogin => {
            return node::directory_sync::answer_login(terminal).map(|()| Exit::Done);
        }
        Internal::ReleaseDirectory { cluster } => {
            return node::directory_sync::release(&cluster, terminal).map(|()| Exit::Done);
        }
        Internal::Bare {
            sandbox,
            hostlist,
            os,
            packages,
        } => {
            let (names, os) = (
                slurm::hostlist::expand(&hostlist, 1000)?,
                spec::Os::of_release(&os).context("no such system")?,
            );
            let config = sandbox::Sandbox::new(&sandbox, places()?)?
                .start_bare(&names, os, &packages, terminal)?;
            return terminal.result(&config, String::clone).map(|()| Exit::Done);
        }
        Internal::Connect {
            sandbox,
            host,
            port,
        } => return simcloud::connect(&sandbox, &host, port).map(|()| Exit::Done),
        Internal::Simcloud(command) => {
            return crate::simcloud_commands::run(command, global, terminal).map(|()| Exit::Done);
        }
        Internal::Tenants(command) => {
            return commands::tenants::run_internal(command, global, terminal);
        }
        Internal::Report(command) => {
            return commands::report::run_internal(command, global, terminal);
        }
        Internal::Verify(command) => {
            return commands::verify::run_internal(command, global, terminal);
        }
        Internal::Portal(command) => {
            return commands::portal::run_internal(command, global, terminal);
        }
        Internal::Rollout(command) => {
            return commands::rollout::run_internal(command, global, terminal);
        }
        Internal::Grid(command) => return commands::grid::run_internal(command, global, terminal),
        Internal::Doctor(command) => {
            return commands::doctor::run_internal(command, global, terminal);
        }
        Internal::Reimage(command) => {
            return commands::reimage::run_internal(command, global, terminal);
        }
        Internal::Logs(command) => {
            return commands::log_services::run_internal(command, global, terminal);
        }
        Internal::RunAs { user, argv } => host::run_as(&user, &argv)?,
        Internal::Supervise { sandbox } => sandbox::supervise(sandbox, simcloud::serve_rehearsal)?,
        Internal::Launch { sandbox, machine } => sandbox::launch(sandbox, &machine)?,
        Internal::Enter {
            leader,
            program,
            argv,
        } => sandbox::enter(leader, program.as_deref(), &argv)?,
    };
    match never {}
}
