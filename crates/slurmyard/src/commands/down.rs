//! `down`: removes the cluster.

use anyhow::Result;

use crate::{Exit, args::Global, cluster, console::Terminal, show};

#[derive(clap::Args)]
pub struct Args {
    /// Also delete the homes, shares, queue, accounting and secrets
    #[arg(long)]
    purge: bool,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    let removed = deploy::down(cluster.context(), args.purge)?;
    terminal.result(&removed, show::removed)?;
    Ok(show::failures(&removed.failures, terminal))
}
