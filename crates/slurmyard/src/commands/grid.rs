//! `scale` and `grid`: the commands of a cluster without Slurm.

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use deploy::grid::{Grid, host_factory};
use host::BadRequest;
use proto::demand::{Call, Demand, Request, RequestKind, RequestState, Return, Returned};
use serde_json::json;

use crate::{Exit, args::Global, console::Terminal, places::places, show};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set the number of machines in a nodeset, in a cluster without Slurm
    Scale {
        nodeset: String,
        /// The number of machines, counting static machines but not leased ones
        #[arg(value_name = "N")]
        count: usize,
        /// The busy machines, which must not be deleted, like 'g-cpu-[1-4]'; '' for none [default: the last list]
        #[arg(long, value_name = "NAMES")]
        busy: Option<Vec<String>>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Connect another scheduler to a cluster without Slurm, and follow its requests
    #[command(subcommand)]
    Grid(GridCommand),
}

#[derive(clap::Subcommand)]
pub enum GridCommand {
    /// Write a provider plug-in for Symphony's Host Factory
    Plugin(Folder),
    /// Write the demand API's address, certificate, token and description
    Access(Folder),
    /// Print the demand API's OpenAPI description; needs no cluster
    Openapi,
    /// Show the recent requests, or one request with its errors
    Requests { id: Option<String> },
    /// Delete leased machines
    Return {
        /// The machines, like 'g-cpu-[1-4]'
        #[arg(required = true)]
        names: Vec<String>,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
pub struct Folder {
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The address at which callers reach the control host [default: its internal address]
    #[arg(long, value_name = "ADDRESS")]
    host: Option<String>,
}

#[derive(clap::Args)]
pub struct Wait {
    /// Wait until the request has finished
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "30m", requires = "wait", value_parser = slurm::parse_duration)]
    timeout: Duration,
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Answers one call of Host Factory's, whose input is in the file
    HostFactory {
        conf: PathBuf,
        #[arg(value_parser = host_factory::CALLS)]
        call: String,
    },
}

fn expand(lists: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for list in lists.iter().filter(|list| !list.is_empty()) {
        let more = slurm::hostlist::expand(list, spec::MAX_NODES);
        names.extend(more.map_err(|error| BadRequest(error.to_string()))?);
    }
    Ok(names)
}

pub fn run(command: Command, global: &Global, terminal: &Terminal) -> Result<Exit> {
    if matches!(command, Command::Grid(GridCommand::Openapi)) {
        terminal.result(&proto::demand::openapi(), |description| {
            format!("{description:#}")
        })?;
        return Ok(Exit::Done);
    }
    let mut loaded = crate::cluster::load(global)?;
    if loaded.cluster.has_slurm() {
        let word = if matches!(command, Command::Grid(_)) {
            "grid"
        } else {
            "scale"
        };
        bail!(BadRequest(format!(
            "`{word}` is for a cluster with `scheduler = \"none\"`; {} scales with its Slurm queue",
            loaded.cluster.name
        )));
    }
    let reached = crate::provider::reach(loaded.identity(), Some(&mut loaded), global, terminal)?;
    let grid = Grid::open(reached.context())?;
    let wrote = |Folder { out, .. }: &Folder, url: String, next: &str| {
        let text = format!(
            "Wrote {}, for the demand API at {url}. {next}",
            out.display()
        );
        terminal.result(
            &json!({"folder": out.to_string_lossy(), "url": url}),
            |_| text,
        )
    };
    match command {
        Command::Scale {
            nodeset,
            count,
            busy,
            wait,
        } => {
            let busy = busy.as_deref().map(expand).transpose()?;
            return follow(
                &grid,
                Call::Scale(nodeset, Demand { count, busy }),
                &wait,
                terminal,
            );
        }
        Command::Grid(GridCommand::Return { names, wait }) => {
            let returned = |name| Returned { name, lease: None };
            let machines = expand(&names)?.into_iter().map(returned).collect();
            return follow(
                &grid,
                Call::Return(Return {
                    machines,
                    key: None,
                }),
                &wait,
                terminal,
            );
        }
        Command::Grid(GridCommand::Plugin(to)) => {
            let url =
                host_factory::write_plugin(&grid, &to.out, to.host.as_deref(), &places()?.binary)?;
            wrote(
                &to,
                url,
                "The `scripts` folder is the plug-in's `scriptPath`.",
            )?;
        }
        Command::Grid(GridCommand::Access(to)) => {
            let url = deploy::grid::write_access(&grid, &to.out, to.host.as_deref())?;
            let next = match to.host {
                Some(_) => format!(
                    "The API's certificate is for the name {}.",
                    net::tls::DAEMON_NAME
                ),
                None => "Anyone who can read the `token` file can request machines.".into(),
            };
            wrote(&to, url, &next)?;
        }
        Command::Grid(GridCommand::Requests { id: Some(id) }) => {
            terminal.result(&grid.call(Call::Show(id))?, show::grid::request)?;
        }
        Command::Grid(GridCommand::Requests { id: None } | GridCommand::Openapi) => {
            let requests = grid.overview()?.requests;
            terminal.result(&json!({"requests": requests}), |_| {
                show::grid::recent(&requests)
            })?;
        }
    }
    Ok(Exit::Done)
}

fn follow(grid: &Grid<'_>, call: Call, wait: &Wait, terminal: &Terminal) -> Result<Exit> {
    let mut request: Request = grid.call(call)?;
    if wait.wait {
        request = grid.await_end(&request.id, wait.timeout)?;
    }
    terminal.result(&request, show::grid::request)?;
    Ok(match request.state {
        RequestState::Running if request.kind == RequestKind::Return && request.failed > 0 => {
            Exit::Failed
        }
        RequestState::Running | RequestState::Complete => Exit::Done,
        RequestState::CompleteWithError | RequestState::Superseded => Exit::Failed,
    })
}

/// Host Factory reads errors from standard output too, and accepts only the exit codes 0 and 1.
pub fn run_internal(command: Internal, global: &Global) -> Result<Exit> {
    let Internal::HostFactory { conf, call } = command;
    let input =
        Some(&*global.file).filter(|file| *file != std::path::Path::new(crate::args::DEFAULT_FILE));
    let (answer, exit) = match host_factory::answer(&conf, &call, input) {
        Ok(answer) => (answer, Exit::Done),
        Err(error) => (json!({"message": format!("{error:#}")}), Exit::Failed),
    };
    writeln!(std::io::stdout(), "{answer}")?;
    Ok(exit)
}
