//! `logs`: shows the journal of the cluster's services.

use anyhow::Result;

use crate::{Exit, args::Global, cluster, console::Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// slurmctld, slurmdbd, slurmd, mariadb, munge, sshd or any other unit [default: all of these]
    service: Option<String>,
    /// The machine whose logs to show [default: the host that runs the service, else the controller]
    #[arg(long, value_name = "HOST")]
    on: Option<String>,
    /// How many of the last lines to show
    #[arg(short = 'n', long, default_value_t = 100)]
    lines: u32,
    /// Keep showing new lines
    #[arg(long)]
    follow: bool,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    let logs = deploy::Logs {
        service: args.service.as_deref(),
        lines: args.lines,
        follow: args.follow,
        json: global.json,
    };
    cluster::exec(deploy::logs(cluster.context(), args.on.as_deref(), &logs)?)
}
