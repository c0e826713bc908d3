//! `fault`: injects a failure into a sandbox or a rehearsal.

use anyhow::Result;

use crate::{Exit, args::Global, cluster, console::Terminal};

pub fn run(command: Command, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    let fault = providers::Fault::from(command);
    deploy::fault(cluster.context(), fault.clone())?;
    let done = serde_json::json!({ "cluster": cluster.identity.name, "fault": fault });
    let text = "Done. `slurmyard status` and `slurmyard explain NODE` show the effect.";
    terminal.result(&done, |_| text.into())?;
    Ok(Exit::Done)
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Delete a node's machine without telling the cluster, or power-cycle a host
    Kill { node: String },
    /// Freeze a machine, while the cloud still reports it as running
    Hang { node: String },
    /// Preempt a machine, as a cloud preempts a Spot VM
    Preempt {
        node: String,
        /// How many seconds of notice the machine gets
        #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(..=120))]
        notice: u64,
    },
    /// Make requests for new machines fail as out of stock
    Stockout {
        /// Only in this zone
        #[arg(long)]
        zone: Option<String>,
        /// Only for this machine type
        #[arg(long, value_name = "TYPE")]
        machine_type: Option<String>,
    },
    /// Limit the total number of machines for nodes
    Quota { machines: u32 },
    /// End every stockout, quota and hang
    Clear,
}

impl From<Command> for providers::Fault {
    fn from(command: Command) -> Self {
        match command {
            Command::Kill { node } => Self::Kill(node),
            Command::Hang { node } => Self::Hang(node),
            Command::Preempt { node, notice } => Self::Preempt {
                node,
                notice_seconds: notice,
            },
            Command::Stockout { zone, machine_type } => Self::Stockout { zone, machine_type },
            Command::Quota { machines } => Self::Quota(machines),
            Command::Clear => Self::Clear,
        }
    }
}
