//! `import`: converts another tool's configuration to a cluster file.

use std::path::PathBuf;

use anyhow::Result;
use host::BadRequest;

use crate::{Exit, console::Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// What to convert
    kind: Kind,
    /// The file or folder to read
    path: PathBuf,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Exit> {
    let Args { kind, path } = args;
    let imported = match kind {
        Kind::SlurmConf => import::slurm_conf(&path),
        Kind::Ansible => import::ansible(&path),
        Kind::Blueprint => import::blueprint(&path),
    };
    let imported = imported.map_err(|error| BadRequest(error.to_string()))?;
    terminal.result(&imported, |imported| imported.file.trim_end().into())?;
    for import::Remark { place, text } in &imported.remarks {
        host::Console::note(terminal, &format!("{place}: {text}"));
    }
    Ok(Exit::Done)
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// slurm.conf or its folder
    SlurmConf,
    /// An inventory for the galaxyproject.slurm role, its folder, or a file of its variables
    Ansible,
    /// A Cluster Toolkit blueprint
    Blueprint,
}
