//! Google Compute Engine.
//!
//! [`deploy`] is the operator's side: the network, the hosts, and what nodes are made from. [`nodes`]
//! is the daemon's. Neither stores anything, since all that they create has ownership [`labels`].

mod api;
mod deploy;
mod labels;
mod nodes;
mod settings;

use std::net::Ipv4Addr;

use anyhow::Result;
use spec::Cluster;

use crate::{Bootstrap, Places, Provider};

pub(crate) use deploy::preview;
/// Where a controller has the credentials that the file supplies, as the secret `gce.credentials`.
pub use proto::paths::CLOUD_CREDENTIALS;
pub use settings::Settings;

/// A local copy of the cloud. It takes no credentials.
#[derive(Debug, Clone, PartialEq)]
pub struct Rehearsal {
    /// Stands for `https://compute.googleapis.com`, as the operator reaches it.
    pub endpoint: String,
    /// Likewise, as machines do.
    pub endpoint_inside: String,
    /// The metadata server, as machines reach it.
    pub metadata: (Ipv4Addr, u16),
    /// For ssh's `ProxyCommand`, with `%h` and `%p`: reaches any address of any machine.
    pub proxy_command: String,
    /// The folder that all machines share, in place of NFS.
    pub shares_dir: String,
}

/// Unlike a node's, it is not the machine's own name, which clusters in one project may share.
pub fn host_vm_name(cluster: &str, host: &str) -> String {
    format!("{cluster}-{host}")
}

pub fn provider(
    cluster: &Cluster,
    places: Places,
    bootstrap: &Bootstrap,

    rehearsal: Option<Rehearsal>,
) -> Result<Box<dyn Provider>> {
    let google = deploy::Google::new(cluster, places, bootstrap, rehearsal)?;
    crate::on_cloud(cluster, google)
}

pub fn open(settings: &Settings) -> Result<Box<dyn fleet::Cloud>> {
    Ok(Box::new(nodes::Nodes::new(settings)?))
}
