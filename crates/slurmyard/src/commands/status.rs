//! `status`: shows the hosts and nodes.

use anyhow::Result;

use crate::{Exit, args::Global, cluster, console::Terminal, show};

pub fn run(global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    terminal.result(&deploy::status(cluster.context())?, show::status)?;
    Ok(Exit::Done)
}
