//! As much of HTTPS as monitoring needs: one request on each connection, under one deadline.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use proto::agent::Identity;

pub const PATIENCE: Duration = Duration::from_secs(20);
const CONNECTING: Duration = Duration::from_secs(3);
const LONGEST_HEAD: u64 = 16 << 10;
const LONGEST_REPLY: u64 = 256 << 20;

/// A connection that ends at a set time, however slowly the other end drips.
pub struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Timed {
    pub fn new(stream: TcpStream) -> Self {
        let _ = stream.set_nodelay(true);
        let deadline = Instant::now() + PATIENCE;
        Self { stream, deadline }
    }

    fn left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.checked_duration_since(Instant::now());
        left.map(Some).ok_or(ErrorKind::TimedOut.into())
    }
}

fn as_timeout(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => error,
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.left()?)?;
        self.stream.read(buffer).map_err(as_timeout)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.left()?)?;
        self.stream.write(bytes).map_err(as_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct Head {
    /// The first two words: a method and a path, or a version and a status.
    pub words: (String, String),
    pub length: Option<u64>,
    pub bearer: Option<String>,
}

pub fn read_head(stream: &mut impl BufRead) -> Result<Head> {
    let mut lines = stream.take(LONGEST_HEAD).lines();
    let (first, mut head) = (
        lines.next().context("the connection was closed")??,
        Head::default(),
    );
    let mut words = first.split(' ').map(String::from);
    head.words = words.next().zip(words.next()).context("this is not HTTP")?;
    loop {
        match lines.next().context("a head is too long")??.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                head.length = Some(value.trim().parse()?)
            }
            Some((name, value)) if name.eq_ignore_ascii_case("authorization") => {
                let parts = value.trim().split_once(' ');
                let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
                head.bearer = bearer.map(|(_, token)| token.trim().into());
            }
            Some(_) => {}
            None => return Ok(head),
        }
    }
}

/// A path with its query, in which any text stays text.
pub fn target(path: &str, pairs: &[(&str, &str)]) -> String {
    let escaped = |text: &str| -> String {
        let byte = |it: u8| match it.is_ascii_alphanumeric() || b"/-_.".contains(&it) {
            true => char::from(it).into(),
            false => format!("%{it:02X}"),
        };
        text.bytes().map(byte).collect()
    };
    let mut target = escaped(path);
    for (place, (name, value)) in pairs.iter().enumerate() {
        let mark = if place == 0 { '?' } else { '&' };
        target += &format!("{mark}{}={}", escaped(name), escaped(value));
    }
    target
}

pub struct Client(Arc<ClientConfig>);

impl Client {
    /// `own` is a certificate and its key.
    pub fn new(authority: &str, own: Option<(&str, &str)>) -> Result<Self> {
        let identity = own.map(|(certificate, key)| Identity {
            node: String::new(),
            machine: String::new(),
            certificate: certificate.into(),
            key: key.into(),
        });
        crate::tls::client(authority, identity.as_ref()).map(Self)
    }

    /// A POST if there is a body. Any status but 200 is an error.
    pub fn ask(&self, to: (&str, u16), target: &str, body: Option<&[u8]>) -> Result<Vec<u8>> {
        self.exchange(to, target, body)
            .with_context(|| format!("can't ask {}, port {}", to.0, to.1))
    }

    fn exchange(&self, to: (&str, u16), target: &str, body: Option<&[u8]>) -> Result<Vec<u8>> {
        let address = to.to_socket_addrs()?.next().context("it has no address")?;
        let mut stream = StreamOwned::new(
            ClientConnection::new(self.0.clone(), proto::monitor::NAME.try_into()?)?,
            Timed::new(TcpStream::connect_timeout(&address, CONNECTING)?),
        );
        let (method, body) = body.map_or(("GET", &[][..]), |body| ("POST", body));
        // A server sends no chunks to this version.
        let head = format!(
            "{method} {target} HTTP/1.0\r\nHost: {}\r\nContent-Length: {}\r\n\r\n",
            proto::monitor::NAME,
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat())?;
        stream.flush()?;
        let (mut stream, mut reply) = (BufReader::new(stream), Vec::new());
        let Head {
            words: (_, status),
            length,
            ..
        } = read_head(&mut stream)?;
        let most = length.unwrap_or(u64::MAX).min(LONGEST_REPLY);
        let read = stream.take(most).read_to_end(&mut reply)? as u64;
        ensure!(
            length.map_or(read < LONGEST_REPLY, |it| it == read),
            "the answer was cut short, or is too long"
        );
        ensure!(
            status == "200",
            "it answered {status}: {:.400}",
            String::from_utf8_lossy(&reply).trim()
        );
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_stays_text() {
        let target = target("/q", &[("a", "x&y=1 \r\n"), ("b", "é")]);
        assert_eq!(target, "/q?a=x%26y%3D1%20%0D%0A&b=%C3%A9");
    }

    #[test]
    fn a_head_ends_at_its_empty_line_or_its_limit() {
        let mut rest = &b"POST /a HTTP/1.1\r\ncontent-length: 2\r\n\r\nhi"[..];
        let head = read_head(&mut rest).unwrap();
        assert_eq!((&*head.words.1, head.length), ("/a", Some(2)));
        assert_eq!(rest, b"hi");
        let endless = format!("GET / HTTP/1.1\r\n{}", "a: b\r\n".repeat(10_000));
        assert!(read_head(&mut endless.as_bytes()).is_err());
    }
}
