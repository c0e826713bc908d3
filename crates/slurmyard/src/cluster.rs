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
    Ok(find_with_file(global, terminal)?.0)
}

/// Also gives the cluster file, unless the cluster is a sandbox.
pub fn find_with_file<'a>(
    global: &Global,
    terminal: &'a Terminal,
) -> Result<(OpenCluster<'a>, Option<Loaded>)> {
    let identity = spec::load_identity(&global.file, global.env.as_deref())?;
    match identity.is_sandbox {
        true => Ok((reach(identity, None, global, terminal)?, None)),
        false => open(global, terminal).map(|(cluster, loaded)| (cluster, Some(loaded))),
    }
}

/// Replaces this process, so that the command gets the terminal and signals, and gives the exit code.
pub fn exec(mut command: std::process::Command) -> Result<Exit> {
    let error = command.exec();
    Err(error).with_context(|| format!("can't run {}", command.get_program().display()))
}
