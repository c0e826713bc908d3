//! An HTTP proxy that lets machines reach their image's package mirrors, and nothing else.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::command::Run;
use host::disk;

use super::relay::{CONNECT, splice};
use crate::sandbox::layout::Layout;
use crate::sandbox::machine::Machine;

const LONGEST_HEAD: usize = 16 << 10;
const SILENCE: Duration = Duration::from_secs(120);

#[derive(Debug, PartialEq)]
struct Request<'a> {
    /// `host:port`.
    server: String,
    /// `None` asks for a tunnel, as for an https mirror.
    path: Option<&'a str>,
    headers: Vec<&'a str>,
}

pub fn serve(layout: &Layout, mut client: TcpStream) -> Result<()> {
    client.set_read_timeout(Some(SILENCE))?;
    client.set_write_timeout(Some(SILENCE))?;
    let head = read_head(&client)?;
    let mirrors = mirrors(layout)?;
    let Some(request) = parse(&head).filter(|request| mirrors.contains(&request.server)) else {
        return respond(&client, "403 A sandbox reaches only its package mirror");
    };
    let upstream = upstream_proxy(&request);
    let mut server = match connect(upstream.as_ref().unwrap_or(&request.server)) {
        Ok(server) => server,
        Err(error) => return respond(&client, "502 The mirror can't be reached").and(Err(error)),
    };
    if request.path.is_none() && upstream.is_none() {
        client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
    } else {
        server.write_all(request.forwarded(upstream.is_some()).as_bytes())?;
    }
    if request.path.is_none() {
        return splice(&client, &server);
    }
    // Only this one request was checked, so nothing more goes out.
    std::io::copy(&mut server, &mut client)?;
    Ok(())
}

impl Request<'_> {
    fn forwarded(&self, through_proxy: bool) -> String {
        let server = &self.server;
        let Some(path) = self.path else {
            return format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n\r\n");
        };
        let host = server.strip_suffix(":80").unwrap_or(server);
        let origin = if through_proxy {
            format!("http://{host}")
        } else {
            String::new()
        };
        let headers: String = self
            .headers
            .iter()
            .map(|header| format!("{header}\r\n"))
            .collect();
        format!("GET {origin}{path} HTTP/1.1\r\nHost: {host}\r\n{headers}Connection: close\r\n\r\n")
    }
}

fn parse(head: &str) -> Option<Request<'_>> {
    let mut lines = head.lines();
    let (server, path) = match lines.next()?.split(' ').collect::<Vec<_>>()[..] {
        ["CONNECT", server, _] => (server.to_lowercase(), None),
        ["GET", url, _] if url.starts_with("http://") => {
            split_url(url).map(|(server, path)| (server, Some(path)))?
        }
        _ => return None,
    };
    let passes = |header: &&str| {
        let name = header.split(':').next().unwrap_or_default().to_lowercase();
        [
            "accept",
            "cache-control",
            "if-modified-since",
            "if-range",
            "range",
            "user-agent",
        ]
        .contains(&&*name)
    };
    let headers = lines.filter(passes).collect();
    Some(Request {
        server,
        path,
        headers,
    })
}

/// An http or https URL's `host:port` and path.
fn split_url(url: &str) -> Option<(String, &str)> {
    let (port, rest) = match url.split_once("://")? {
        ("http", rest) => (80, rest),
        ("https", rest) => (443, rest),
        _ => return None,
    };
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = host.to_lowercase();
    Some((
        if host.contains(':') {
            host
        } else {
            format!("{host}:{port}")
        },
        path,
    ))
}

/// Read from the images, which machines can't change.
fn mirrors(layout: &Layout) -> Result<BTreeSet<String>> {
    let images: BTreeSet<_> = Machine::all(layout)?
        .into_iter()
        .map(|machine| machine.image)
        .collect();
    let sources = images
        .iter()
        .filter_map(|image| disk::read_text(image.join("etc/apt/sources.list")).ok());
    let sources = sources.collect::<Vec<_>>().join("\n");
    Ok(sources
        .split_whitespace()
        .filter_map(|word| Some(split_url(word)?.0))
        .collect())
}

/// The operator's own proxy, as `host:port`.
fn upstream_proxy(request: &Request<'_>) -> Option<String> {
    let host = request.server.split(':').next()?;
    let direct = std::env::var("no_proxy").unwrap_or_default();
    if direct
        .split(',')
        .map(str::trim)
        .any(|suffix| !suffix.is_empty() && host.ends_with(suffix))
    {
        return None;
    }
    let url = std::env::var(if request.path.is_some() {
        "http_proxy"
    } else {
        "https_proxy"
    })
    .ok()?;
    Some(split_url(&url)?.0)
}

fn connect(server: &str) -> Result<TcpStream> {
    let addresses = resolve(server).with_context(|| format!("can't resolve {server}"))?;
    let stream = addresses
        .iter()
        .find_map(|address| TcpStream::connect_timeout(address, CONNECT).ok());
    let stream = stream.with_context(|| format!("can't connect to {server}"))?;
    stream.set_read_timeout(Some(SILENCE))?;
    stream.set_write_timeout(Some(SILENCE))?;
    Ok(stream)
}

/// Asks the host's own C library. A statically linked one crashes on loading the host's NSS modules.
fn resolve(server: &str) -> Result<Vec<SocketAddr>> {
    if let Ok(address) = server.parse() {
        return Ok(vec![address]);
    }
    let (host, port) = server
        .rsplit_once(':')
        .context("the mirror's address has no port")?;
    let port: u16 = port.parse()?;
    let found = Run::new(["getent", "ahosts", "--", host])
        .timeout(CONNECT)
        .stdout()?;
    let address = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [address, "STREAM", ..] => Some((address.parse::<IpAddr>().ok()?, port).into()),
        _ => None,
    };
    Ok(found.lines().filter_map(address).collect())
}

/// A byte at a time, so that nothing after the head is taken from the stream.
fn read_head(mut client: &TcpStream) -> Result<String> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() >= LONGEST_HEAD {
            bail!("a request for packages is too long");
        }
        client.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8(head)?)
}

fn respond(mut client: &TcpStream, status: &str) -> Result<()> {
    Ok(write!(
        client,
        "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_goes_to_the_host_in_its_url_whatever_its_headers_say() {
        let head = "GET http://Mirror.example/a HTTP/1.1\r\nHost: other.example\r\nRange: bytes=1-\r\n\r\n";
        let request = parse(head).unwrap();
        assert_eq!(request.server, "mirror.example:80");
        assert_eq!(
            request.forwarded(false),
            "GET /a HTTP/1.1\r\nHost: mirror.example\r\nRange: bytes=1-\r\nConnection: close\r\n\r\n"
        );
        assert!(
            request
                .forwarded(true)
                .starts_with("GET http://mirror.example/a ")
        );
    }

    #[test]
    fn names_and_addresses_are_resolved() {
        let loopback = SocketAddr::from(([127, 0, 0, 1], 8080));
        assert!(resolve("localhost:8080").unwrap().contains(&loopback));
        assert_eq!(resolve("127.0.0.1:8080").unwrap(), [loopback]);
        assert!(resolve("localhost:http").is_err());
    }

    #[test]
    fn only_downloads_and_tunnels_are_understood() {
        assert_eq!(
            parse("CONNECT mirror.example:443 HTTP/1.1\r\n\r\n")
                .unwrap()
                .path,
            None
        );
        assert_eq!(parse("POST http://mirror.example/ HTTP/1.1\r\n\r\n"), None);
        assert_eq!(parse("GET /relative HTTP/1.1\r\n\r\n"), None);
    }
}
