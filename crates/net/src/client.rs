//! The HTTP client: a builder for each kind of server, and [`send`], which logs each call.
//!
//! No client follows a redirect, which could carry credentials to another server.

use std::io::Read;
use std::net::ToSocketAddrs;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use proto::agent::Identity;
use reqwest::blocking::RequestBuilder;
use reqwest::{ClientBuilder, Method, StatusCode, Url};
use rustls::ClientConfig;

/// For a server outside the cluster, which the site may reach only through the environment's proxy.
pub fn external() -> ClientBuilder {
    static PROVIDER: Once = Once::new();
    // This fails only if a library has installed a provider already.
    PROVIDER.call_once(|| drop(crate::tls::provider().install_default()));
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none())
}

/// For a server at a fixed address. The environment's proxy is never used.
pub fn direct() -> ClientBuilder {
    external()
        .no_proxy()
        .connect_timeout(Duration::from_secs(5))
}

/// Like [`direct`], for `http://`. The machine need have no CA certificates.
pub fn plain() -> ClientBuilder {
    direct().tls_certs_only([])
}

/// Like [`direct`], for a server on `host` whose certificate is for `name`. URLs must use `name`.
pub fn direct_as(name: &str, host: &str) -> Result<ClientBuilder> {
    let addresses = (host, 0).to_socket_addrs();
    let addresses = Vec::from_iter(addresses.with_context(|| format!("can't find {host}"))?);
    Ok(direct().resolve_to_addrs(name, &addresses))
}

/// Builds a blocking client. The timeout covers a whole call, from connecting to the reply's last byte.
pub fn blocking(builder: ClientBuilder, timeout: Duration) -> Result<reqwest::blocking::Client> {
    // The blocking builder's own timeout would start again with each read.
    let builder = reqwest::blocking::ClientBuilder::from(builder.timeout(timeout)).timeout(None);
    builder.build().context("can't set up the HTTP client")
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: reqwest::header::HeaderMap,
    pub body: Vec<u8>,
}

/// Sends a request, and reads its whole reply. Any status is a success.
pub fn send(request: RequestBuilder, max_bytes: u64) -> Result<Reply> {
    let (client, request) = request.build_split();
    let request = request.map_err(reqwest::Error::without_url)?;
    let call = Call::start(request.method(), request.url());
    let exchange = || {
        let response = client
            .execute(request)
            .map_err(reqwest::Error::without_url)?;
        let (status, mut body) = (response.status(), Vec::new());
        let headers = response.headers().clone();
        let read = response.take(max_bytes + 1).read_to_end(&mut body);
        let length = read.context("the reply was cut short")? as u64;
        ensure!(
            length <= max_bytes,
            "the reply is longer than {max_bytes} bytes"
        );
        Ok(Reply {
            status,
            headers,
            body,
        })
    };
    let reply = exchange();
    call.log(reply.as_ref().map(|reply| reply.status));
    reply
}

/// Like [`send`], for a caller on a runtime that streams the reply's body.
pub(crate) async fn send_streaming(request: reqwest::RequestBuilder) -> Result<reqwest::Response> {
    let (client, request) = request.build_split();
    let request = request.map_err(reqwest::Error::without_url)?;
    let call = Call::start(request.method(), request.url());
    let response = client.execute(request).await;
    let response = response.map_err(|error| anyhow::Error::new(error.without_url()));
    call.log(response.as_ref().map(reqwest::Response::status));
    response
}

/// A call in progress, for the debug log.
struct Call {
    name: String,
    started: Instant,
}

impl Call {
    fn start(method: &Method, url: &Url) -> Self {
        // The URL's login and query may hold secrets.
        let name = format!(
            "{method} {}{}",
            url.origin().ascii_serialization(),
            url.path()
        );
        Self {
            name,
            started: Instant::now(),
        }
    }

    fn log(self, outcome: Result<StatusCode, &anyhow::Error>) {
        let (name, milliseconds) = (self.name, self.started.elapsed().as_millis());
        match outcome {
            Ok(status) => tracing::debug!("{name}: {status} in {milliseconds} ms"),
            Err(error) => tracing::debug!("{name}: failed in {milliseconds} ms: {error:#}"),
        }
    }
}

/// A client of the exporters, Prometheus and Alertmanager, which all show monitoring's certificate.
pub struct Client(Arc<ClientConfig>);

impl Client {
    const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
    pub const TIMEOUT: Duration = Duration::from_secs(20);
    const MAX_REPLY_BYTES: u64 = 256 << 20;

    /// `identity` is the client's certificate and key, in PEM.
    pub fn new(authority: &str, identity: Option<(&str, &str)>) -> Result<Self> {
        let identity = identity.map(|(certificate, key)| Identity {
            node: String::new(),
            machine: String::new(),
            certificate: certificate.into(),
            key: key.into(),
        });
        crate::tls::client(authority, identity.as_ref()).map(Self)
    }

    /// Any status but 200 is an error.
    pub fn get(&self, to: (&str, u16), path: &str, query: &[(&str, &str)]) -> Result<Vec<u8>> {
        self.call(to, path, |client, url| client.get(url).query(query))
    }

    /// A POST if there is a body, and otherwise a GET. Any status but 200 is an error.
    pub fn ask(&self, to: (&str, u16), path: &str, body: Option<&[u8]>) -> Result<Vec<u8>> {
        match body {
            Some(body) => self.call(to, path, |client, url| client.post(url).body(body.to_vec())),
            None => self.get(to, path, &[]),
        }
    }

    fn call(
        &self,
        (host, port): (&str, u16),
        path: &str,
        request: impl FnOnce(&reqwest::blocking::Client, Url) -> RequestBuilder,
    ) -> Result<Vec<u8>> {
        let _span = tracing::debug_span!("monitoring", host).entered();
        let exchange = || {
            // A reqwest client maps the name to one host, and keeps a thread, so each call has its own.
            let builder = direct_as(proto::monitor::NAME, host)?
                .connect_timeout(Self::CONNECT_TIMEOUT)
                .tls_backend_preconfigured(ClientConfig::clone(&self.0));
            let client = blocking(builder, Self::TIMEOUT)?;
            let mut url = Url::parse(&format!("https://{}:{port}", proto::monitor::NAME))?;
            url.set_path(path);
            let Reply { status, body, .. } = send(request(&client, url), Self::MAX_REPLY_BYTES)?;
            ensure!(
                status == StatusCode::OK,
                "the server answered {}: {:.400}",
                status.as_u16(),
                String::from_utf8_lossy(&body).trim()
            );
            Ok(body)
        };
        exchange().with_context(|| format!("can't ask {host}, port {port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_shows_no_login_or_query() {
        let url = "https://user:secret@logs.example:9200/a?token=secret"
            .parse()
            .unwrap();
        assert_eq!(
            Call::start(&Method::GET, &url).name,
            "GET https://logs.example:9200/a"
        );
    }
}
