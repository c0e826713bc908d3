//! The only way in to the `logs` role's OpenSearch: TLS, a login, and what that login may ask.
//!
//! A connection carries one request, which is read whole, judged, and written afresh for the server.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use host::disk::digest;
use net::connections::{self, Limits, Slot};
use proto::logs::{Gate, Right};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use net::log_server::indices::{Kind, template_path};

const LONGEST_HEAD: u64 = 32 << 10;
const LARGEST_BODY: u64 = 32 << 20;
const SILENCE: Duration = Duration::from_secs(20);
const SERVERS_SILENCE: Duration = Duration::from_secs(300);
/// Each authenticated connection may hold a body in memory.
const LIMITS: Limits = Limits {
    per_client: 64,
    ..Limits::USUAL
};

#[derive(Debug, Default)]
struct Request {
    method: String,
    target: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

pub fn guard(gate: Gate, listener: &TcpListener) -> Result<()> {
    let chain = vec![CertificateDer::from_pem_slice(gate.certificate.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(gate.key.as_bytes())?;
    let tls = Arc::new(
        ServerConfig::builder_with_provider(Arc::new(net::log_server::crypto()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?,
    );
    let handle = move |stream, slot: &Slot| serve(&gate, tls.clone(), stream, slot);
    connections::serve(listener, LIMITS, handle);
    anyhow::bail!("the gate's socket is no longer listening")
}

fn serve(gate: &Gate, tls: Arc<ServerConfig>, stream: TcpStream, slot: &Slot) -> Result<()> {
    stream.set_read_timeout(Some(SILENCE))?;
    stream.set_write_timeout(Some(SILENCE))?;
    stream.set_nodelay(true)?;
    let mut client = StreamOwned::new(ServerConnection::new(tls)?, stream);
    let authenticate = || slot.authenticate_machine();
    match admit(gate, &mut BufReader::new(&mut client), authenticate)
        .and_then(|it| forward(gate, &it).or(Err("503 OpenSearch is not running")))
    {
        Ok(server) => {
            // OpenSearch closes without saying so, and the client would send its next request here.
            let (mut server, mut status) = (BufReader::new(server), String::new());
            server.read_line(&mut status)?;
            client.write_all(format!("{status}Connection: close\r\n").as_bytes())?;
            std::io::copy(&mut server, &mut client)?;
        }
        Err(status) => {
            let headers = "WWW-Authenticate: Basic realm=\"logs\"\r\nConnection: close";
            let reply = format!(
                "HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n{status}",
                status.len()
            );
            client.write_all(reply.as_bytes())?;
        }
    }
    client.conn.send_close_notify();
    Ok(client.flush()?)
}

/// The request, or the status with which to refuse it.
fn admit(
    gate: &Gate,
    client: &mut impl BufRead,
    authenticate: impl FnOnce() -> Result<()>,
) -> Result<Request, &'static str> {
    const BAD: &str = "400 Bad request";
    let mut request = read_head(client).or(Err(BAD))?;
    let right = right_of(gate, &request).ok_or("401 A login is needed")?;
    authenticate().or(Err("429 This machine has too many connections open"))?;
    if request.headers.contains_key("transfer-encoding") {
        return Err("411 Give a Content-Length");
    }
    let length = request
        .headers
        .get("content-length")
        .map_or(Ok(0), |it| it.parse());
    let length = length.or(Err(BAD))?;
    if length > LARGEST_BODY {
        return Err("413 The most is 32 MiB");
    }
    let read = client.take(length).read_to_end(&mut request.body);
    read.ok()
        .filter(|count| *count as u64 == length)
        .ok_or(BAD)?;
    if right != Right::Everything {
        // The server must read the body as we do.
        request.headers = [("content-type".into(), "application/json".into())].into();
    }
    permits(right, &gate.prefix, &request)
        .then_some(request)
        .ok_or("403 This login may not ask that")
}

fn read_head(client: &mut impl BufRead) -> Result<Request> {
    let mut lines = client.take(LONGEST_HEAD).lines();
    let mut next = || {
        let line = lines.next().context("the head is cut short")??;
        Some(line)
            .filter(|line| !line.contains(char::is_control))
            .context("a control character")
    };
    let first = next()?;
    let (method, rest) = first.split_once(' ').context("no target")?;
    let mut request = Request {
        method: method.into(),
        target: rest.split_once(' ').context("no version")?.0.into(),
        ..Request::default()
    };
    while let Some((name, value)) = next()?.split_once(':') {
        request
            .headers
            .insert(name.to_ascii_lowercase(), value.trim().into());
    }
    Ok(request)
}

fn right_of(gate: &Gate, request: &Request) -> Option<Right> {
    let encoded = request
        .headers
        .get("authorization")?
        .strip_prefix("Basic ")?;
    // By digest, so that the time taken tells nothing of the password.
    let shown = digest(
        &base64::engine::general_purpose::STANDARD
            .decode(encoded)
            .ok()?,
    );
    let is_shown = |(right, password): &&(Right, String)| {
        digest(format!("{}:{password}", right.user()).as_bytes()) == shown
    };
    Some(gate.passwords.iter().find(is_shown)?.0)
}

fn permits(right: Right, prefix: &str, request: &Request) -> bool {
    let path = request.target.strip_prefix('/').unwrap_or_default();
    match (right, request.method.as_str()) {
        (Right::Everything, _) => true,
        (Right::Search, "POST") => path == net::log_server::search_path(prefix),
        (Right::Append, "GET") => path == template_path(prefix),
        (Right::Append, "POST") => {
            let lines = request.body.trim_ascii_end().split(|byte| *byte == b'\n');
            path == "_bulk"
                && lines
                    .step_by(2)
                    .all(|action| creates_a_line(prefix, action))
        }
        _ => false,
    }
}

/// Only in the very form that the shipper writes, so that the server can't read it another way.
fn creates_a_line(prefix: &str, action: &[u8]) -> bool {
    let parsed: Value = serde_json::from_slice(action).unwrap_or_default();
    let (index, id) = (&parsed["create"]["_index"], &parsed["create"]["_id"]);
    index
        .as_str()
        .is_some_and(|index| index.starts_with(&Kind::Logs.stem(prefix)))
        && net::log_server::client::action(index, id).as_bytes() == action
}

fn forward(gate: &Gate, request: &Request) -> std::io::Result<TcpStream> {
    let Request {
        method,
        target,
        headers,
        body,
    } = request;
    let mut head = format!(
        "{method} {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n",
        body.len()
    );
    for name in [
        "accept",
        "accept-encoding",
        "content-encoding",
        "content-type",
        "x-opaque-id",
    ] {
        head.extend(
            headers
                .get(name)
                .map(|value| format!("{name}: {value}\r\n")),
        );
    }
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, gate.port))?;
    server.set_read_timeout(Some(SERVERS_SILENCE))?;
    server.set_write_timeout(Some(SERVERS_SILENCE))?;
    server.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
    Ok(server)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(login: &str, call: &str, body: &str) -> &'static str {
        let gate = Gate {
            prefix: "c".into(),
            passwords: vec![
                (Right::Append, "a".into()),
                (Right::Search, "s".into()),
                (Right::Everything, "e".into()),
            ],
            ..Gate::default()
        };
        let login = base64::engine::general_purpose::STANDARD.encode(login);
        let text = format!(
            "{call} HTTP/1.1\r\nAuthorization: Basic {login}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        admit(&gate, &mut text.as_bytes(), || Ok(())).map_or_else(|status| &status[..3], |_| "200")
    }

    #[test]
    fn each_login_may_ask_only_its_own() {
        let search = "POST /c.logs-*/_search";
        for (login, call, expected) in [
            ("", search, "401"),
            ("admin:s", search, "401"),
            ("shipper:a", search, "403"),
            ("portal:s", search, "200"),
            ("portal:s", "DELETE /c.logs-2026.01.01", "403"),
            ("admin:e", "DELETE /c.logs-2026.01.01", "200"),
        ] {
            assert_eq!(status(login, call, "{}"), expected, "{login} {call}");
        }
    }

    #[test]
    fn a_shipper_may_only_add_lines() {
        let add = |index: &str| {
            format!(
                "{}\n{{}}\n",
                net::log_server::client::action(&index.into(), &"1".into())
            )
        };
        let (line, delete) = (
            add("c.logs-1"),
            r#"{"delete":{"_index":"c.logs-1","_id":"1"}}"#,
        );
        let bulk = |body: &str| status("shipper:a", "POST /_bulk", body);
        assert_eq!(bulk(&line.repeat(2)), "200");
        for body in [
            add("c.jobs-1"),
            format!("{line}{delete}\n"),
            format!("\n{delete}\n{line}"),
        ] {
            assert_eq!(bulk(&body), "403", "{body}");
        }
    }
}
