//! `explain`: shows a node's state and history.

use anyhow::Result;

use crate::{Exit, args::Global, cluster, console::Terminal, show};

#[derive(clap::Args)]
pub struct Args {
    /// The node's name
    node: String,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    terminal.result(
        &deploy::explain(cluster.context(), &args.node)?,
        show::explanation,
    )?;
    Ok(Exit::Done)
}
