//! `render`: writes each machine's files to a local folder.

use anyhow::Result;
use serde_json::json;
use std::path::PathBuf;

use crate::args::Global;
use crate::console::Terminal;
use crate::{Exit, cluster, show::counted};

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
