//! Blocking request handlers on the [`https`] server: the agent's and the daemon's exporters, and the demand API.
//!
//! A connection carries one request, which is authenticated and read whole before its [`Handler`] runs.

#[cfg(test)]
pub(crate) mod tests;

use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use rustls::ServerConfig;

use crate::connections::Limits;
use crate::https::{self, BodyError, ClientCertificate, Options};

const MAX_BODY_BYTES: u64 = 16 << 20;
const MAX_UNAUTHENTICATED_BODY_BYTES: u64 = 128 << 10;
const TIMEOUT: Duration = Duration::from_secs(20);
const OPTIONS: Options = Options {
    limits: Limits::USUAL,
    max_head_bytes: 16 << 10,
    head_timeout: TIMEOUT,
    write_timeout: None,
    max_lifetime: Some(TIMEOUT),
    keep_alive: false,
};

pub struct Request {
    pub method: String,
    /// With the query, if there is one.
    pub path: String,
    pub body: Vec<u8>,
    /// The client showed monitoring's certificate.
    pub is_trusted: bool,
    /// The client sent the handler's bearer token.
    pub has_token: bool,
}

pub enum Reply {
    Page(proto::monitor::page::Page),
    Json(String),
    JsonError(u16, String),
    TextError(u16, String),
    Forbidden,
    NotFound,
}

pub trait Handler: Send + Sync + 'static {
    /// `None` closes each new connection.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    fn token(&self) -> Option<&str> {
        None
    }

    /// May block. An error becomes status 500.
    fn handle(&self, request: Request) -> Result<Reply>;

    /// The reply to a request that is refused with this status.
    fn refuse(&self, status: u16, reason: &str) -> Result<Reply> {
        Ok(Reply::TextError(status, reason.into()))
    }
}

/// A running server. Dropping this leaves the server running.
pub struct Listening(TcpStream);

impl Listening {
    pub fn stop(self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Starts a server in the background, and returns once the port is open.
pub fn start(port: u16, handler: Arc<impl Handler>) -> Result<Listening> {
    start_on(crate::listen(port)?, OPTIONS, handler)
}

fn start_on(
    listener: TcpListener,
    options: Options,
    handler: Arc<impl Handler>,
) -> Result<Listening> {
    // Only a stream can be shut down, which is what wakes `accept`.
    let socket = OwnedFd::from(listener.try_clone()?).into();
    let (runtime, service) = (https::runtime()?, Arc::new(Blocking(handler)));
    std::thread::Builder::new()
        .spawn(move || runtime.block_on(https::serve(listener, options, service)))?;
    Ok(Listening(socket))
}

struct Blocking<H>(Arc<H>);

impl<H: Handler> https::Service for Blocking<H> {
    type Body = Full<Bytes>;

    fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.0.tls()
    }

    async fn respond(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
    ) -> Result<hyper::Response<Self::Body>> {
        let (handler, slot) = (self.0.clone(), https::slot_of(&request)?);
        let (head, body) = request.into_parts();
        // The authority also certifies nodes and the portal, which have no business here.
        let is_trusted = (head.extensions.get::<ClientCertificate>())
            .is_some_and(|certificate| crate::tls::has_name(&certificate.0, proto::monitor::NAME));
        let has_token = (handler.token()).is_some_and(|token| has_bearer(&head.headers, token));
        let max_bytes = if is_trusted || has_token {
            slot.authenticate_machine()?;
            MAX_BODY_BYTES
        } else {
            MAX_UNAUTHENTICATED_BODY_BYTES
        };
        let body = https::read_body(body, max_bytes).await;
        let handle = move || {
            // A handler that outlasts its connection still counts against the limit.
            let _slot = slot;
            match body {
                Ok(body) => handler.handle(Request {
                    method: head.method.to_string(),
                    path: head.uri.to_string(),
                    body,
                    is_trusted,
                    has_token,
                }),
                Err(BodyError::TooLarge) => {
                    handler.refuse(413, &format!("a request may have up to {max_bytes} bytes"))
                }
                Err(BodyError::Incomplete) => handler.refuse(400, "the request was cut short"),
            }
        };
        response(tokio::task::spawn_blocking(handle).await?)
    }
}

fn has_bearer(headers: &HeaderMap, token: &str) -> bool {
    // Digests are compared, so that the time taken tells nothing about the token.
    let digest = |token: &str| host::disk::digest(token.as_bytes());
    let credentials =
        (headers.get(AUTHORIZATION)).and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials.is_some_and(|(scheme, sent)| {
        scheme.eq_ignore_ascii_case("bearer") && digest(sent.trim()) == digest(token)
    })
}

fn response(reply: Result<Reply>) -> Result<hyper::Response<Full<Bytes>>> {
    const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
    const JSON: &str = "application/json";
    let (status, content_type, body) = match reply {
        Ok(Reply::Page(page)) => (200, TEXT, page.0),
        Ok(Reply::Json(text)) => (200, JSON, text),
        Ok(Reply::JsonError(status, text)) => (status, JSON, text),
        Ok(Reply::TextError(status, text)) => (status, TEXT, text),
        Ok(Reply::Forbidden) => (
            403,
            TEXT,
            "this page needs monitoring's client certificate".into(),
        ),
        Ok(Reply::NotFound) => (404, TEXT, "there is no such page".into()),
        Err(error) => (500, TEXT, format!("{error:#}")),
    };
    let response = hyper::Response::builder().status(status);
    Ok(response
        .header(CONTENT_TYPE, content_type)
        .body(body.into())?)
}
