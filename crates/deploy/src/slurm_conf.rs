//! Reads the controller's slurm.conf, and the last good copy of it that `up` keeps.

use anyhow::{Context, Result};
use host::disk::Stored;
use host::session::Session;
use slurm::conf::Conf;

use crate::hosts;

pub const SLURM_CONF: &str = "/etc/slurm/slurm.conf";

pub fn state_location(conf: &Conf) -> &str {
    conf.general
        .get("statesavelocation")
        .map_or("/var/spool", String::as_str)
}

/// The configuration that slurmctld last read. A file that is missing or damaged is not that one.
pub fn on_disk(control: &Session) -> Result<Option<Conf>> {
    let whole = |text: &str| {
        Conf::parse(text)
            .ok()
            .filter(|conf| !conf.partitions.is_empty())
    };
    if let Some(conf) = hosts::read(control, SLURM_CONF)?.as_deref().and_then(whole) {
        return Ok(Some(conf));
    }
    Ok(last_good(control)?.as_deref().and_then(whole))
}

/// The text of the last slurm.conf that an `up` finished with.
pub fn last_good(control: &Session) -> Result<Option<String>> {
    let stored = hosts::read(control, host::LAST_GOOD)?;
    let conf = stored.map_or(Ok(None), |stored| in_last_good(stored.as_bytes()));
    conf.context("the last slurm.conf that worked is unknown; delete the damaged file on the controller, and run the command again")
}

/// The slurm.conf in the contents of [`host::LAST_GOOD`]. An accounting host's copy has none.
pub fn in_last_good(stored: &[u8]) -> Result<Option<String>> {
    let stored =
        host::Setup::decode(stored).with_context(|| format!("{} is damaged", host::LAST_GOOD))?;
    Ok(within(&stored.desired))
}

pub fn within(resources: &host::Desired) -> Option<String> {
    let file = resources.files().find(|file| file.path == SLURM_CONF)?;
    Some(file.content.text().into_owned())
}
