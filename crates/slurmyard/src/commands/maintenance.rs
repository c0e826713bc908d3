//! `maintenance`: adds, lists and removes maintenance windows.

use std::time::Duration;

use anyhow::Result;
use deploy::maintenance::{self, End, Request};
use serde::Serialize;
use slurm::client::maintenance::Window;
use tools::maintenance::{Clock, describe};

use crate::{
    Exit,
    args::Global,
    cluster,
    console::{Terminal, harmless},
    show,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep jobs off nodes for a time, and tell users at login and in the portal
    Add(Add),
    /// Show the present and future windows, including MAINT reservations made with scontrol
    List,
    /// Cancel a window, or end it early
    Remove {
        /// The window's name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// When the window starts: '2030-03-09 08:00' in this computer's time zone, 2030-03-09T07:00Z, now or now+2h
    #[arg(long, value_name = "TIME")]
    start: String,
    /// How long the window lasts, like 4h
    #[arg(long, value_name = "TIME", required_unless_present = "end", value_parser = slurm::parse_duration)]
    duration: Option<Duration>,
    /// When the window ends, written like --start
    #[arg(long, value_name = "TIME", conflicts_with = "duration")]
    end: Option<String>,
    /// The nodes to keep free: hostlists or nodesets, like 'cn[1-4],gpu'
    #[arg(long, value_name = "NAMES", default_value = "all")]
    nodes: String,
    /// One line that users are shown
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The reservation's name [default: maintenance-DATE-TIME]
    #[arg(long)]
    name: Option<String>,
}

/// The windows that were added, listed or removed.
#[derive(Serialize)]
struct Windows<'a> {
    cluster: &'a str,
    windows: Vec<Window>,
}

pub fn run(command: Command, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    let (context, clock) = (cluster.context(), Clock::here());
    let (windows, text) = match command {
        Command::Add(add) => {
            let request = Request {
                name: add.name.as_deref(),
                start: &add.start,
                end: (add.end.as_deref())
                    .map_or(End::After(add.duration.unwrap_or_default()), End::At),
                nodes: &add.nodes,
                reason: add.reason.as_deref(),
            };
            let window = maintenance::add(context, &request, &clock)?;
            let text = format!(
                "Added {}. {}",
                window.name,
                describe(&window, &Clock::here())
            );
            (vec![window], text)
        }
        Command::List => {
            let windows = maintenance::list(context)?;
            let text = match windows.is_empty() {
                true => format!("{} has no maintenance window.", context.name),
                false => table(&windows, &clock),
            };
            (windows, text)
        }
        Command::Remove { name } => {
            let window = maintenance::remove(context, &name)?;
            (vec![window], format!("Removed {name}."))
        }
    };
    let cluster = context.name;
    terminal.result(&Windows { cluster, windows }, |_| {
        harmless(text.trim_start())
    })?;
    Ok(Exit::Done)
}

pub fn table(windows: &[Window], clock: &Clock) -> String {
    let row = |window: &Window| {
        let state = if window.is_under_way(clock.now) {
            "under way"
        } else {
            "planned"
        };
        [
            window.name.clone(),
            state.into(),
            clock.show(window.start),
            window.end.map_or("never".into(), |end| clock.show(end)),
            if window.all_nodes {
                "all".into()
            } else {
                window.nodes.clone()
            },
            window.reason.clone().unwrap_or_default(),
        ]
    };
    let header = ["MAINTENANCE", "STATE", "START", "END", "NODES", "REASON"];
    show::table(header, windows.iter().map(row).collect())
}
