//! What a site's own node does when Slurm tells it to reboot.

use anyhow::{Context, Result};
use host::command::Run;
use host::disk::Stored;
use host::{Setup, wait};
use proto::reimage::BY_CONTROLLER;

use local::reimage::{give_up, is_for_reimaging};
use local::slurm;

/// A node to be reimaged converges first, or is left to the controller if the site has a command for it.
pub fn reboot_node(name: &str) -> Result<()> {
    // slurmctld may be restarting.
    let nodes = wait::until(
        "slurmctld to answer",
        std::time::Duration::from_secs(300),
        || {
            Ok(slurm().nodes().map_or_else(
                |error| wait::Poll::Pending(error.to_string()),
                wait::Poll::Ready,
            ))
        },
    )?;
    if nodes
        .iter()
        .any(|node| node.name == name && is_for_reimaging(node))
    {
        if std::path::Path::new(BY_CONTROLLER).exists() {
            return Ok(());
        }
        if let Err(error) = converge() {
            give_up(name, &error)?;
            return Err(error);
        }
    }
    Run::new(["systemctl", "reboot"]).stdout().map(drop)
}

fn converge() -> Result<()> {
    let setup = Setup::load(host::SETUP.as_ref())?
        .context("this node has no saved configuration to apply; run `slurmyard up`")?;
    host::converge(&setup.desired, &|step| tracing::info!("{step}")).map(drop)
}
