//! The commands that run the log services and search the collected logs.

use std::{net::TcpListener, os::fd::AsFd, path::PathBuf};

use anyhow::Result;
use node::logs::{self, settings};
use proto::logs::{GATE_SETTINGS, Hits, SEARCH_SETTINGS, SHIPPING_SETTINGS};

use crate::console::{Terminal, harmless};

#[derive(clap::Subcommand)]
#[allow(clippy::enum_variant_names)]
pub enum Internal {
    /// Sends this machine's journal, and on the controller finished jobs, to the log server
    ShipLogs {
        /// Only what the journal has now
        #[arg(long)]
        last: bool,
    },
    /// Serves the socket on standard input, as the gate of the log server
    GuardLogs,
    /// Succeeds if the log server in these settings is ready
    AwaitLogs { settings: PathBuf },
    /// Runs the search on standard input, as the portal would
    SearchLogs,
}

pub fn run_internal(command: Internal, terminal: &Terminal) -> Result<()> {
    match command {
        Internal::ShipLogs { last: false } => logs::ship(&settings(SHIPPING_SETTINGS)?),
        Internal::ShipLogs { last: true } => logs::ship_last_lines(&settings(SHIPPING_SETTINGS)?),
        Internal::GuardLogs => {
            let listener = TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
            // systemd passes the socket in non-blocking mode.
            listener.set_nonblocking(false)?;
            net::log_server::gate::serve(settings(GATE_SETTINGS)?, listener)
        }
        Internal::AwaitLogs { settings: path } => {
            net::log_server::client::await_server(&settings(path)?)
        }
        Internal::SearchLogs => {
            let search = serde_json::from_reader(std::io::stdin())?;
            terminal.result(
                &net::log_server::search(&settings(SEARCH_SETTINGS)?, &search)?,
                lines,
            )
        }
    }
}

fn lines(hits: &Hits) -> String {
    let lines = hits.lines.iter().rev();
    harmless(&String::from_iter(lines.map(|line| {
        format!(
            "{} {} {}: {}\n",
            line.time, line.host, line.service, line.message
        )
    })))
}
