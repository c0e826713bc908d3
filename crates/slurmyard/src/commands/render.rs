//! `render`: writes each machine's files to a local folder.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::{Exit, args::Global, cluster, console::Terminal, show::counted};

#[derive(clap::Args)]
pub struct Args {
    /// The folder in which to write MACHINE/etc/...
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write only this machine's files
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let folders = deploy::render(&cluster::load(global)?, &args.out, args.host.as_deref())?;
    let machines = counted(folders.len(), "machine");
    let text = format!(
        "Wrote the files of {machines} under {}.",
        args.out.display()
    );
    terminal.result(&json!({ "folders": folders }), |_| text)?;
    Ok(Exit::Done)
}
