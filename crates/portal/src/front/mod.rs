//! The process that browsers reach. It has no privileges, and can't read any user's files.
//!
//! Apps are served on a port of their own. To a browser that is another origin, so they can't act as the portal.

mod apps;
mod assets;
mod backend;
mod cache;
mod feed;
mod http;
mod jobs;
mod login;
mod monitoring;
mod routes;
mod streams;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use host::disk::read_text;
use net::connections::Limits;
use net::https::{self, Options};
use proto::portal::{CERTIFICATE, KEY, PortalConfig};
use rustls::ServerConfig;

use crate::view::ClusterView;

const OPTIONS: Options = Options {
    limits: Limits {
        unauthenticated: 1024,
        ..Limits::USUAL
    },
    max_head_bytes: 128 << 10,
    head_timeout: Duration::from_secs(60),
    // Terminals, apps and downloads last as long as their user wants.
    write_timeout: None,
    max_lifetime: None,
    keep_alive: true,
};
/// For calls to the broker, the daemon and monitoring, and one for each of the two listeners.
const BLOCKING_THREADS: usize = 64 + 2;

struct Portal {
    config: PortalConfig,
    tls: Arc<ServerConfig>,
    /// By node.
    nodesets: HashMap<String, String>,
    view: RwLock<ClusterView>,
    daemon: feed::Daemon,
    logins: login::Logins,
    monitoring: monitoring::Monitoring,
    connections: apps::Connections,
    cache: cache::Cache,
}

/// What one of the two ports serves.
enum Site {
    Portal(Arc<Portal>),
    Apps(Arc<Portal>),
}

impl Portal {
    fn view(&self) -> RwLockReadGuard<'_, ClusterView> {
        self.view.read().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn run() -> Result<()> {
    let config = crate::config()?;
    let tls = net::tls::web_server(&read_text(CERTIFICATE)?, &read_text(KEY)?);
    let tls = tls.context("can't use the portal's certificate and key")?;
    let mut nodesets = HashMap::new();
    for (nodeset, nodes) in config.nodesets.iter().filter(|entry| !entry.1.is_empty()) {
        let nodes = slurm::hostlist::expand(nodes, 1 << 22)?.into_iter();
        nodesets.extend(nodes.map(|node| (node, nodeset.clone())));
    }
    let portal = Arc::new(Portal {
        nodesets,
        view: RwLock::default(),
        daemon: feed::Daemon::new(&config)?,
        logins: login::Logins::new(&config),
        monitoring: monitoring::Monitoring::new()?,
        connections: apps::Connections::default(),
        cache: cache::Cache::default(),
        config,
        tls,
    });
    let follower = portal.clone();
    std::thread::Builder::new().spawn(move || feed::follow(&follower))?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let port = portal.config.entrance.port;
    let (apps, own) = (net::listen(port.saturating_add(1))?, net::listen(port)?);
    let apps = https::serve(apps, OPTIONS, Arc::new(Site::Apps(portal.clone())));
    let own = https::serve(own, OPTIONS, Arc::new(Site::Portal(portal)));
    runtime.block_on(async { tokio::try_join!(apps, own) })?;
    anyhow::bail!("the portal's sockets are no longer listening")
}

impl https::Service for Site {
    type Body = http::Body;

    fn tls(&self) -> Option<Arc<ServerConfig>> {
        let (Self::Portal(portal) | Self::Apps(portal)) = self;
        Some(portal.tls.clone())
    }

    async fn respond(self: Arc<Self>, request: http::Request) -> Result<http::Response> {
        Ok(match &*self {
            Self::Portal(portal) => routes::respond(portal, request).await,
            Self::Apps(portal) => apps::respond(portal, request).await,
        })
    }
}

/// Runs what would hold up other viewers on a thread that may wait.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
