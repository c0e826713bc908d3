//! The HTTPS server under the exporters, the demand API, the log gate and the portal.
//!
//! [`serve`] applies the connection limit, TLS and the timeouts, and leaves HTTP/1 to hyper. Each request's
//! extensions hold the connection's `Arc<Slot>`, with which a handler reports a successful login.

use std::error::Error;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::connections::{self, IDLE_TIMEOUT, Limits, Slot};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Options {
    pub limits: Limits,
    /// The size of a request's line and headers. hyper needs at least 8 KiB.
    pub max_head_bytes: usize,
    /// The time to send a request's line and headers.
    pub head_timeout: Duration,
    /// How long a client may leave a response unread.
    pub write_timeout: Option<Duration>,
    /// How long a connection may last after its first byte, however steadily the client drips.
    pub max_lifetime: Option<Duration>,
    /// Whether a connection may carry more than one request.
    pub keep_alive: bool,
}

pub trait Service: Send + Sync + 'static {
    type Body: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static;

    /// Asked for each connection, so that a certificate can change. `None` closes the connection.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    /// Must not block. An error closes the connection with no response.
    fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Self::Body>>> + Send;
}

/// In a request's extensions if the client showed a certificate, which the handshake has then verified.
#[derive(Clone)]
pub(crate) struct ClientCertificate(pub CertificateDer<'static>);

/// A runtime that serves every connection on the thread that drives it.
pub(crate) fn runtime() -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // The connection limit bounds the blocking handlers. In a smaller pool, strangers' requests could delay all others.
    let runtime = builder.max_blocking_threads(4096).enable_all().build();
    runtime.context("can't start the HTTPS server")
}

/// Returns when the listener is shut down. Until then it takes one of the runtime's blocking threads.
pub async fn serve(
    listener: TcpListener,
    options: Options,
    service: Arc<impl Service>,
) -> Result<()> {
    let start = move |stream, slot: Slot| {
        let (peer, service) = (slot.peer(), service.clone());
        tokio::spawn(async move {
            // Usually the client went away, or distrusts the certificate.
            if let Err(error) = serve_connection(stream, slot, options, service).await {
                tracing::trace!("closed a connection from {peer}: {error:#}");
            }
        });
    };
    let accept = move || connections::accept(&listener, options.limits, start);
    Ok(tokio::task::spawn_blocking(accept).await?)
}

async fn serve_connection(
    stream: std::net::TcpStream,
    slot: Slot,
    options: Options,
    service: Arc<impl Service>,
) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    if let Some(limit) = options.write_timeout {
        // hyper has no timeout for writes, but the kernel has.
        rustix::net::sockopt::set_tcp_user_timeout(&stream, limit.as_millis().try_into()?)?;
    }
    let stream = TcpStream::from_std(stream)?;
    let first_byte_timeout = IDLE_TIMEOUT.min(options.head_timeout);
    timeout(first_byte_timeout, stream.peek(&mut [0])).await??;
    slot.note_first_byte();
    let requests = serve_requests(stream, Arc::new(slot), options, service);
    match options.max_lifetime {
        Some(limit) => timeout(limit, requests).await?,
        None => requests.await,
    }
}

async fn serve_requests(
    stream: TcpStream,
    slot: Arc<Slot>,
    options: Options,
    service: Arc<impl Service>,
) -> Result<()> {
    let acceptor = TlsAcceptor::from(service.tls().context("the service is switched off")?);
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let certificate = chain.first().cloned().map(ClientCertificate);
    let respond = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(slot.clone());
        if let Some(certificate) = &certificate {
            request.extensions_mut().insert(certificate.clone());
        }
        service.clone().respond(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(options.head_timeout)
        .max_buf_size(options.max_head_bytes)
        .keep_alive(options.keep_alive)
        // A client with a single request may close its sending side before the response.
        .half_close(!options.keep_alive)
        .serve_connection(TokioIo::new(stream), respond);
    Ok(connection.with_upgrades().await?)
}

pub(crate) fn slot_of(request: &Request<Incoming>) -> Result<Arc<Slot>> {
    let slot = request.extensions().get().cloned();
    slot.context("the request has no connection slot")
}

pub(crate) enum BodyError {
    TooLarge,
    /// The client closed the connection, or was silent for [`IDLE_TIMEOUT`].
    Incomplete,
}

/// Reads a whole body. A body that declares too large a length is refused unread.
pub(crate) async fn read_body(mut body: Incoming, max_bytes: u64) -> Result<Vec<u8>, BodyError> {
    let mut bytes = Vec::new();
    while body.size_hint().lower().saturating_add(bytes.len() as u64) <= max_bytes {
        match timeout(IDLE_TIMEOUT, body.frame()).await {
            Ok(None) => return Ok(bytes),
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Ok(Some(Err(_))) | Err(_) => return Err(BodyError::Incomplete),
        }
    }
    Err(BodyError::TooLarge)
}
