//! The only way in to the `logs` role's OpenSearch: a proxy that adds TLS, logins, and the rights of each login.
//!
//! A connection carries one request, which is read whole, checked, and written afresh for OpenSearch.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use host::disk::digest;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response};
use proto::logs::{Gate, Right};
use rustls::ServerConfig;
use serde_json::Value;

use super::client::create_action;
use super::indices::{Kind, template_path};
use crate::client;
use crate::connections::{IDLE_TIMEOUT, Limits, Slot};
use crate::https::{self, BodyError, Options};

const MAX_BODY_BYTES: u64 = 32 << 20;
const UPSTREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const OPTIONS: Options = Options {
    // Each authenticated connection may hold a body in memory.
    limits: Limits {
        per_client: 64,
        ..Limits::USUAL
    },
    max_head_bytes: 32 << 10,
    head_timeout: IDLE_TIMEOUT,
    write_timeout: Some(IDLE_TIMEOUT),
    max_lifetime: None,
    keep_alive: false,
};
/// The only headers of an administrator that reach OpenSearch. No header of another login does.
const FORWARDED_HEADERS: [&str; 5] = [
    "accept",
    "accept-encoding",
    "content-encoding",
    "content-type",
    "x-opaque-id",
];

/// A status, and the reason for the client.
type Rejection = (u16, &'static str);
const BAD_REQUEST: Rejection = (400, "Bad request");

struct Proxy {
    settings: Gate,
    tls: Arc<ServerConfig>,
    upstream: reqwest::Client,
}

/// Returns only with an error.
pub fn serve(settings: Gate, listener: TcpListener) -> Result<()> {
    let upstream = client::plain().read_timeout(UPSTREAM_IDLE_TIMEOUT);
    let proxy = Proxy {
        tls: crate::tls::web_server(&settings.certificate, &settings.key)?,
        upstream: upstream.pool_max_idle_per_host(0).build()?,
        settings,
    };
    https::runtime()?.block_on(https::serve(listener, OPTIONS, Arc::new(proxy)))?;
    bail!("the gate's socket is no longer listening")
}

impl https::Service for Proxy {
    type Body = reqwest::Body;

    fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.tls.clone())
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Self::Body>> {
        let slot = https::slot_of(&request)?;
        self.forward(request, &slot)
            .await
            .or_else(|(status, reason)| {
                let response = Response::builder().status(status);
                let response = response.header(header::WWW_AUTHENTICATE, "Basic realm=\"logs\"");
                Ok(response.body(format!("{status} {reason}").into())?)
            })
    }
}

impl Proxy {
    async fn forward(
        &self,
        request: Request<Incoming>,
        slot: &Slot,
    ) -> Result<Response<reqwest::Body>, Rejection> {
        let (head, body) = request.into_parts();
        let right = right_of(&self.settings, &head.headers).ok_or((401, "A login is needed"))?;
        slot.authenticate_machine()
            .or(Err((429, "This machine has too many connections open")))?;
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            return Err((411, "Give a Content-Length"));
        }
        let target = head.uri.to_string();
        let path = target.strip_prefix('/').ok_or(BAD_REQUEST)?;
        let body = https::read_body(body, MAX_BODY_BYTES)
            .await
            .map_err(|error| match error {
                BodyError::TooLarge => (413, "A request may have up to 32 MiB"),
                BodyError::Incomplete => BAD_REQUEST,
            })?;
        if !permits(right, &self.settings.prefix, &head.method, path, &body) {
            return Err((403, "This login may not make that request"));
        }
        let url = format!("http://127.0.0.1:{}/{path}", self.settings.port);
        let request = (self.upstream.request(head.method, url))
            .headers(forwarded_headers(right, &head.headers))
            .header(header::HOST, "localhost")
            .header(header::CONNECTION, "close")
            .header(header::CONTENT_LENGTH, body.len())
            .body(body);
        let response = client::send_streaming(request).await;
        let mut response = Response::from(response.or(Err((503, "OpenSearch is not running")))?);
        // These describe the connection to OpenSearch, not the client's.
        for name in [header::CONNECTION, header::TRANSFER_ENCODING] {
            response.headers_mut().remove(name);
        }
        Ok(response)
    }
}

fn right_of(settings: &Gate, headers: &HeaderMap) -> Option<Right> {
    let encoded = headers
        .get(header::AUTHORIZATION)?
        .as_bytes()
        .strip_prefix(b"Basic ")?;
    // Digests are compared, so that the time taken tells nothing about the password.
    let sent = digest(&STANDARD.decode(encoded).ok()?);
    let matches = |(right, password): &&(Right, String)| {
        digest(format!("{}:{password}", right.user()).as_bytes()) == sent
    };
    Some(settings.passwords.iter().find(matches)?.0)
}

/// `path` has the query, and no leading slash.
fn permits(right: Right, prefix: &str, method: &Method, path: &str, body: &[u8]) -> bool {
    match (right, method.as_str()) {
        (Right::Everything, _) => true,
        (Right::Search, "POST") => path == super::search::path(prefix),
        (Right::Append, "GET") => path == template_path(prefix),
        (Right::Append, "POST") => {
            let mut actions = body
                .trim_ascii_end()
                .split(|byte| *byte == b'\n')
                .step_by(2);
            path == "_bulk" && actions.all(|action| creates_log_line(prefix, action))
        }
        _ => false,
    }
}

/// Accepts only the exact form that the shipper writes, so that OpenSearch can't read the action another way.
fn creates_log_line(prefix: &str, action: &[u8]) -> bool {
    let parsed: Value = serde_json::from_slice(action).unwrap_or_default();
    let (index, id) = (&parsed["create"]["_index"], &parsed["create"]["_id"]);
    index
        .as_str()
        .is_some_and(|index| index.starts_with(&Kind::Logs.stem(prefix)))
        && create_action(index, id).as_bytes() == action
}

fn forwarded_headers(right: Right, sent: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if right == Right::Everything {
        for name in FORWARDED_HEADERS {
            if let Some(value) = sent.get(name) {
                headers.insert(name, value.clone());
            }
        }
    } else {
        // OpenSearch must read the body as `permits` did.
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
    }
    headers
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};

    use super::*;
    use crate::server::tests::Keys;

    /// In place of OpenSearch: answers most requests with the request itself, as one chunk.
    fn echo_server() -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, mut request) = (BufReader::new(stream.unwrap()), String::new());
                while stream.read_line(&mut request).unwrap() > 2 {}
                let length = request
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: "));
                let length = length.unwrap().parse().unwrap();
                (&mut stream)
                    .take(length)
                    .read_to_string(&mut request)
                    .unwrap();
                let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked";
                let response = match request.split(' ').nth(1) {
                    Some("/down") => String::new(),
                    Some("/size") => "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n".into(),
                    _ => format!(
                        "{head}\r\n\r\n{:x}\r\n{request}\r\n0\r\n\r\n",
                        request.len()
                    ),
                };
                stream.get_mut().write_all(response.as_bytes()).unwrap();
            }
        });
        port
    }

    struct Running(Keys, u16);

    impl Running {
        fn start() -> Self {
            let (keys, listener) = (Keys::new(), TcpListener::bind("127.0.0.1:0").unwrap());
            let settings = Gate {
                certificate: keys.certificate.clone(),
                key: keys.key.clone(),
                port: echo_server(),
                prefix: "c".into(),
                passwords: vec![
                    (Right::Append, "a".into()),
                    (Right::Search, "s".into()),
                    (Right::Everything, "e".into()),
                ],
            };
            let port = listener.local_addr().unwrap().port();
            std::thread::spawn(move || serve(settings, listener));
            Self(keys, port)
        }

        fn response(&self, login: &str, call: &str, rest: &str) -> String {
            let login = STANDARD.encode(login);
            let request = format!("{call} HTTP/1.1\r\nAuthorization: Basic {login}\r\n{rest}");
            self.0.exchange(self.1, &request)
        }

        fn status(&self, login: &str, call: &str, body: &str) -> String {
            let rest = format!("Content-Length: {}\r\n\r\n{body}", body.len());
            self.response(login, call, &rest)[9..12].into()
        }
    }

    #[test]
    fn each_login_may_make_only_its_own_requests() {
        let (gate, search) = (Running::start(), "POST /c.logs-*/_search");
        for (login, call, expected) in [
            ("", search, "401"),
            ("admin:s", search, "401"),
            ("shipper:a", search, "403"),
            ("portal:s", search, "200"),
            ("portal:s", "POST /c.logs-*/_search?index=c.jobs-1", "403"),
            ("portal:s", "DELETE /c.logs-2026.01.01", "403"),
            ("admin:e", "DELETE /c.logs-2026.01.01", "200"),
            ("admin:e", "OPTIONS *", "400"),
            ("admin:e", "GET /down", "503"),
        ] {
            assert_eq!(gate.status(login, call, "{}"), expected, "{login} {call}");
        }
    }

    #[test]
    fn a_shipper_may_only_add_lines() {
        let add = |index: &str| format!("{}\n{{}}\n", create_action(&index.into(), &"1".into()));
        let (line, delete) = (
            add("c.logs-1"),
            r#"{"delete":{"_index":"c.logs-1","_id":"1"}}"#,
        );
        let gate = Running::start();
        let bulk = |body: &str| gate.status("shipper:a", "POST /_bulk", body);
        assert_eq!(bulk(&line.repeat(2)), "200");
        for body in [
            add("c.jobs-1"),
            format!("{line}{delete}\n"),
            format!("\n{delete}\n{line}"),
        ] {
            assert_eq!(bulk(&body), "403", "{body}");
        }
    }

    #[test]
    fn only_an_administrators_headers_are_forwarded_and_never_the_login() {
        let (gate, call) = (Running::start(), "POST /c.logs-*/_search");
        let rest = "Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}";
        for (login, is_forwarded) in [("portal:s", false), ("admin:e", true)] {
            let response = gate.response(login, call, rest);
            let (head, echoed) = response.split_once("\r\n\r\n").unwrap();
            assert!(head.contains("connection: close"), "{head}");
            assert!(
                echoed.contains(call) && echoed.contains("\r\n\r\n{}"),
                "{echoed}"
            );
            assert_eq!(echoed.contains("gzip"), is_forwarded, "{echoed}");
            assert!(!echoed.contains("Basic"), "{echoed}");
        }
    }

    #[test]
    fn a_head_request_gets_the_length_and_no_body() {
        let response = Running::start().response("admin:e", "HEAD /size", "\r\n");
        assert!(response.contains("content-length: 7\r\n"), "{response}");
        assert!(response.ends_with("\r\n\r\n"), "{response}");
    }

    #[test]
    fn a_body_needs_a_length_within_the_limit() {
        let gate = Running::start();
        for (header, expected) in [
            ("Transfer-Encoding: chunked".to_owned(), "411"),
            (format!("Content-Length: {}", MAX_BODY_BYTES + 1), "413"),
        ] {
            let response = gate.response("admin:e", "POST /_bulk", &format!("{header}\r\n\r\n"));
            assert_eq!(&response[9..12], expected);
        }
    }
}
