//! The HTTP client for a cloud's API. Every request goes through [`send`], which logs it.

use std::time::Duration;

use anyhow::Context;
use reqwest::blocking::{ClientBuilder, RequestBuilder};
use reqwest::header::HeaderMap;

use super::error::{Reason, Reply, as_reason};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 32 << 20;

pub struct Response<B = Vec<u8>> {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: B,
}

impl Response {
    pub fn with_body<B>(self, body: B) -> Response<B> {
        Response {
            status: self.status,
            headers: self.headers,
            body,
        }
    }
}

pub fn client(endpoint: &str) -> ClientBuilder {
    let builder = match endpoint.starts_with("http://") {
        true => net::client::plain(),
        false => net::client::external(),
    };
    ClientBuilder::from(builder)
        .user_agent(concat!("slurmyard/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .timeout(REQUEST_TIMEOUT)
}

/// Any status is a response. An error names `server` and not the URL, whose query may be a secret.
pub fn send(request: RequestBuilder, server: &str) -> Reply<Response> {
    let reply = net::client::send(request, MAX_REPLY_BYTES)
        .with_context(|| format!("no answer from {server}"))
        .map_err(as_reason(Reason::Unknown))?;
    Ok(Response {
        status: reply.status.as_u16(),
        headers: reply.headers,
        body: reply.body,
    })
}
