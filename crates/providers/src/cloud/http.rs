//! The HTTP client for a cloud's API. Every request goes through [`send`], which logs it.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::Context;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder};
use reqwest::header::HeaderMap;

use super::error::{Reason, Reply, as_reason};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 32 << 20;

pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// The client follows no redirect, which would carry credentials elsewhere.
pub fn client(endpoint: &str) -> ClientBuilder {
    // ring has no post-quantum key exchange, but is a far smaller build. This fails only if it is done already.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .user_agent(concat!("slurmyard/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(REQUEST_TIMEOUT);
    match endpoint.starts_with("http://") {
        // A local endpoint needs neither, and its machine may have no certificates to load.
        true => client.no_proxy().tls_certs_only([]),
        false => client,
    }
}

/// Any status is a response. An error names `server` and not the URL, whose query may be a secret.
pub fn send(request: RequestBuilder, server: &str) -> Reply<Response> {
    exchange(request)
        .with_context(|| format!("no answer from {server}"))
        .map_err(as_reason(Reason::Unknown))
}

fn exchange(request: RequestBuilder) -> anyhow::Result<Response> {
    let (client, request) = request.build_split();
    let request = request.map_err(reqwest::Error::without_url)?;
    let (method, path) = (request.method().clone(), request.url().path().to_owned());
    let start = Instant::now();
    let response = read(&client, request);
    let elapsed = start.elapsed();
    match &response {
        Ok(Response { status, .. }) => {
            tracing::debug!(%method, %path, status, ?elapsed, "API call")
        }
        Err(error) => tracing::debug!(%method, %path, ?elapsed, "API call failed: {error:#}"),
    }
    response
}

fn read(client: &Client, request: reqwest::blocking::Request) -> anyhow::Result<Response> {
    let reply = client
        .execute(request)
        .map_err(reqwest::Error::without_url)?;
    let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
    let mut body = Vec::new();
    reply.take(MAX_REPLY_BYTES).read_to_end(&mut body)?;
    Ok(Response {
        status,
        headers,
        body,
    })
}
