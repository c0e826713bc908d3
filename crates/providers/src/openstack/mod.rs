//! OpenStack.
//!
//! [`deploy`] is the operator's side: the network, the hosts and their volumes. [`nodes`] is the
//! daemon's. Neither stores anything, since all that they create has ownership [`labels`].

mod api;
mod boot_volume;
mod deploy;
mod image;
mod labels;
mod nodes;
mod server;
mod settings;

use std::net::Ipv4Addr;

use anyhow::Result;
use spec::Cluster;

use crate::{Places, Provider};

pub use api::{Api, ApiError, Identity, Profile, Reason, Service};
pub(crate) use deploy::preview;
pub use settings::{ANY_ZONE, Settings};

/// A local copy of the cloud. None of the operator's own credentials are read.
#[derive(Clone)]
pub struct Rehearsal {
    pub profile: Profile,
    /// Keystone, as machines reach it.
    pub auth_url_inside: String,
    /// `None` if its servers are no more than entries in a list.
    pub guests: Option<Guests>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Guests {
    /// The metadata server, as machines reach it.
    pub metadata: (Ipv4Addr, u16),
    /// For ssh's `ProxyCommand`, with `%h` and `%p`: reaches any address of any machine.
    pub proxy_command: String,
    /// The folder that all machines share, in place of NFS.
    pub shares_dir: String,
}

pub fn provider(
    cluster: &Cluster,
    places: Places,
    rehearsal: Option<Rehearsal>,
) -> Result<Box<dyn Provider>> {
    let project = deploy::Project::new(cluster, places, rehearsal)?;
    crate::on_cloud(cluster, project)
}

pub fn open(settings: &Settings) -> Box<dyn fleet::Cloud> {
    Box::new(nodes::Nodes::new(settings))
}
