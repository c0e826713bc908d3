//! `status`: shows the hosts and nodes.

use anyhow::Result;

use crate::args::Global;
use crate::console::Terminal;
use crate::{Exit, cluster, show};

pub fn run(global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    terminal.result(&deploy::status(cluster.context())?, show::status)?;
    Ok(Exit::Done)
}
