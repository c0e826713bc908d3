//! `internal simcloud`: the simulated cloud itself, for tests and the benchmark.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Subcommand;
use host::BadRequest;
use serde::de::DeserializeOwned;
use simcloud::{Describes, Simcloud, gce, openstack, rehearsal::Rehearsed};
use spec::Cluster;

use crate::{args::Global, console::Terminal, provider::rehearsal_setup};

#[derive(Subcommand)]
pub enum SimcloudCommand {
    /// Serves a cloud with no machines, and prints its endpoint. Runs until it is killed
    Serve {
        /// OpenStack's services, in place of the Compute API
        #[arg(long)]
        openstack: bool,
        #[arg(long, default_value_t = 0)]
        port: u16,
        /// As JSON, like {"project": "p", "operation_ms": 500}
        #[arg(long, default_value = "{}")]
        settings: String,
        /// Where to write each request and its reply
        #[arg(long)]
        log: Option<PathBuf>,
    },
    #[command(flatten)]
    OnRehearsal(RehearsalCommand),
}

#[derive(Subcommand)]
pub enum RehearsalCommand {
    /// Prints all that has been made in the file's rehearsal, as JSON
    Inventory,
    /// Prints the rehearsal's requests and replies, as lines of JSON
    Log,
    /// Ends the rehearsal and deletes its files, whatever is left in its cloud
    Discard,
    /// Injects a fault into the rehearsal, like {"fail_deletes": {"seconds": 30}}
    Fault { fault: String },
}

pub fn run(command: SimcloudCommand, global: &Global, terminal: &Terminal) -> Result<()> {
    match command {
        SimcloudCommand::Serve {
            openstack,
            port,
            settings,
            log,
        } => match openstack {
            true => serve::<openstack::Settings>(port, &settings, log.as_deref()),
            false => serve::<gce::Settings>(port, &settings, log.as_deref()),
        },
        SimcloudCommand::OnRehearsal(command) => {
            let mut cluster = crate::cluster::load(global)?.cluster;
            match cluster.openstack {
                Some(_) => on_rehearsal::<openstack::OpenStack>(command, &mut cluster, terminal),
                None => on_rehearsal::<gce::Compute>(command, &mut cluster, terminal),
            }
        }
    }
}

fn on_rehearsal<C: Rehearsed>(
    command: RehearsalCommand,
    cluster: &mut Cluster,
    terminal: &Terminal,
) -> Result<()> {
    let (setup, mut stdout) = (rehearsal_setup(cluster)?, std::io::stdout());
    let mut env = || C::prepare(cluster, &setup, terminal);
    match command {
        RehearsalCommand::Inventory => {
            let inventory = serde_json::json!(env()?.inventory()?);
            Ok(writeln!(stdout, "{inventory:#}")?)
        }
        RehearsalCommand::Discard => env()?.end(true, terminal),
        RehearsalCommand::Log => env()?.write_log(&mut stdout),
        RehearsalCommand::Fault { fault } => {
            let fault = parse(&fault)?;
            env()?.inject(&fault)
        }
    }
}

fn serve<S: Describes + DeserializeOwned>(
    port: u16,
    settings: &str,
    log: Option<&Path>,
) -> Result<()> {
    let cloud = Simcloud::start_on(port, parse::<S>(settings)?, log)?;
    writeln!(std::io::stdout(), "{}", cloud.endpoint())?;
    loop {
        std::thread::park();
    }
}

/// Parses JSON, or a bare word as a JSON string.
fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let parsed = match text.trim_start().starts_with(['{', '"']) {
        true => serde_json::from_str(text),
        false => serde_json::from_value(text.into()),
    };
    Ok(parsed.map_err(|error| BadRequest(error.to_string()))?)
}
