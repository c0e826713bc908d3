//! `backup`: saves the queue, accounting and secrets.

use anyhow::Result;

use crate::{Exit, args::Global, cluster, console::Terminal, show};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or a folder to write it in
    #[arg(long, value_name = "PATH", default_value = ".")]
    out: std::path::PathBuf,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    terminal.result(
        &deploy::backup::backup(cluster.context(), &args.out)?,
        show::saved,
    )?;
    Ok(Exit::Done)
}
