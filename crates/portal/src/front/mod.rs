//! The process that browsers reach. It has no privileges, and can't read any user's files.
//!
//! Apps are served on a port of their own. To a browser that is another origin, so they can't act as the portal.

mod apps;
mod assets;
mod backend;
mod feed;
mod http;
mod jobs;
mod login;
mod monitoring;
mod recent;
mod routes;
mod streams;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use host::disk::read_text;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use net::connections::{self, Limits, Slot};
use proto::logs::{Hits, Search, Server};
use proto::portal::{CERTIFICATE, KEY, PortalConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::board::Board;

const LIMITS: Limits = Limits {
    unauthenticated: 1024,
    ..Limits::USUAL
};

pub type SearchLogs = fn(&Server, &Search) -> Result<Hits>;

struct Portal {
    config: PortalConfig,
    /// By node.
    nodesets: HashMap<String, String>,
    board: RwLock<Board>,
    daemon: feed::Daemon,
    logins: login::Logins,
    monitoring: monitoring::Monitoring,
    connections: apps::Connections,
    recent: recent::Recent,
}

#[derive(Clone, Copy)]
enum Site {
    Portal,
    Apps,
}

impl Portal {
    fn board(&self) -> RwLockReadGuard<'_, Board> {
        self.board.read().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn run(search_logs: SearchLogs) -> Result<()> {
    let config = crate::config()?;
    let tls = net::tls::web_server(&read_text(CERTIFICATE)?, &read_text(KEY)?);
    let tls = TlsAcceptor::from(tls.context("can't use the portal's certificate and key")?);
    let mut nodesets = HashMap::new();
    for (nodeset, nodes) in config.nodesets.iter().filter(|it| !it.1.is_empty()) {
        let nodes = slurm::hostlist::expand(nodes, 1 << 22)?.into_iter();
        nodesets.extend(nodes.map(|node| (node, nodeset.clone())));
    }
    let portal = Arc::new(Portal {
        nodesets,
        board: RwLock::default(),
        daemon: feed::Daemon::new(&config)?,
        logins: login::Logins::new(&config),
        monitoring: monitoring::Monitoring::new(search_logs)?,
        connections: apps::Connections::default(),
        recent: recent::Recent::default(),
        config,
    });
    let follower = portal.clone();
    std::thread::Builder::new().spawn(move || feed::follow(&follower))?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(64).enable_all().build()?;
    let port = portal.config.entrance.port;
    let (apps, own) = (net::listen(port.saturating_add(1))?, net::listen(port)?);
    let accept = |listener, site| {
        connections::accept(listener, LIMITS, |stream, slot| {
            // A failure is the browser's going away, or its doubts about the certificate.
            runtime.spawn(serve(stream, slot, site, portal.clone(), tls.clone()));
        })
    };
    host::parallel::both(|| accept(&apps, Site::Apps), || accept(&own, Site::Portal));
    anyhow::bail!("the portal's sockets are no longer listening")
}

async fn serve(
    stream: std::net::TcpStream,
    slot: Slot,
    site: Site,
    portal: Arc<Portal>,
    tls: TlsAcceptor,
) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    let (stream, slot) = (TcpStream::from_std(stream)?, Arc::new(slot));
    tokio::time::timeout(connections::SILENCE, stream.peek(&mut [0])).await??;
    slot.note_first_byte();
    let stream = tokio::time::timeout(Duration::from_secs(30), tls.accept(stream)).await??;
    let service = hyper::service::service_fn(move |mut request: http::Request| {
        request.extensions_mut().insert(slot.clone());
        let portal = portal.clone();
        async move {
            Ok::<_, Infallible>(match site {
                Site::Portal => routes::respond(&portal, request).await,
                Site::Apps => apps::respond(&portal, request).await,
            })
        }
    });
    let mut server = http1::Builder::new();
    let server = server
        .timer(TokioTimer::new())
        .header_read_timeout(Duration::from_secs(60));
    let connection = server
        .max_buf_size(128 << 10)
        .serve_connection(TokioIo::new(stream), service);
    Ok(connection.with_upgrades().await?)
}

/// Runs what would hold up other viewers on a thread that may wait.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
