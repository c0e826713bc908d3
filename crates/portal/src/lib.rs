//! The web portal. It is four kinds of process, so that the one that strangers reach can do the least.
//!
//! | Process | Runs as | Does |
//! |---|---|---|
//! | [`front`] | its own user | speaks HTTPS, keeps the daemon's feed, and decides who sees which job |
//! | [`broker`] | root | checks logins, keeps sessions, and starts a worker for a session's user |
//! | [`worker`] | the user | one task: a file, a submission, a terminal, a connection to an app |
//! | [`gate`] | the user, in a job | runs an app, and lets only its owner's workers reach it |

pub mod broker;
pub mod front;
pub mod gate;
pub mod link;
mod messages;
mod view;
pub mod worker;

use anyhow::{Context, Result};
use host::disk::Stored;
use host::parallel::locked;
use proto::portal::{CONFIG, PortalConfig};

fn now() -> u64 {
    host::now().as_secs()
}

fn config() -> Result<PortalConfig> {
    PortalConfig::load(CONFIG.as_ref())?.context("this host does not have the `portal` role")
}
