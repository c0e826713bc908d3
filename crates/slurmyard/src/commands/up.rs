//! `up`: makes the cluster match the file.

use std::time::Duration;

use anyhow::Result;
use deploy::{Deployed, UpOptions};
use host::Console;

use crate::{
    Exit,
    args::{Global, Limit},
    cluster,
    console::Terminal,
    show,
};

#[derive(clap::Args)]
pub struct Args {
    /// How long to wait for the jobs on nodes that must be drained
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = slurm::parse_duration)]
    drain_timeout: Duration,
    #[command(flatten)]
    limit: Limit,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (cluster, loaded) = cluster::open(global, terminal)?;
    let options = UpOptions {
        drain_timeout: args.drain_timeout,
        limit: &args.limit.limit,
    };
    report(&deploy::up(cluster.context(), &loaded, options)?, terminal)
}

/// Also for the commands that end in an `up`.
pub fn report(deployed: &Deployed, terminal: &Terminal) -> Result<Exit> {
    terminal.result(deployed, |deployed| {
        show::deployed(deployed, terminal.seconds())
    })?;
    deployed.notes.iter().for_each(|note| terminal.note(note));
    Ok(show::failures(&deployed.failures, terminal))
}
