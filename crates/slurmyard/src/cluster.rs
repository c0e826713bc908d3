//! Reads the cluster file and opens the cluster's provider, for a command.

use std::os::unix::process::CommandExt;

use anyhow::{Context as _, Result};
use spec::Loaded;

use crate::{
    Exit,
    args::Global,
    console::Terminal,
    provider::{OpenCluster, reach},
};

pub fn load(global: &Global) -> Result<Loaded> {
    Ok(spec::load(&global.file, global.env.as_deref())?)
}

/// For a command that needs the whole cluster file.
pub fn open<'a>(global: &Global, terminal: &'a Terminal) -> Result<(OpenCluster<'a>, Loaded)> {
    let mut loaded = load(global)?;
    let cluster = reach(loaded.identity(), Some(&mut loaded), global, terminal)?;
    Ok((cluster, loaded))
}

/// A sandbox is found by name alone, so these commands work on a sandbox while its cluster file is half edited.
pub fn find<'a>(global: &Global, terminal: &'a Terminal) -> Result<OpenCluster<'a>> {
    let identity = spec::load_identity(&global.file, global.env.as_deref())?;
    match identity.is_sandbox {
        true => reach(identity, None, global, terminal),
        false => Ok(open(global, terminal)?.0),
    }
}

/// Replaces this process, so that the command gets the terminal and signals, and gives the exit code.
pub fn exec(mut command: std::process::Command) -> Result<Exit> {
    let error = command.exec();
    Err(error).with_context(|| format!("can't run {}", command.get_program().display()))
}
