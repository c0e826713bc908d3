//! The HTTPS server of the agent's and the daemon's exporters, and of the demand API.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::server::ParsedCertificate;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::client::{Head, Timed, read_head};
use crate::connections::{self, Limits, Slot};
use proto::monitor::NAME;

const LONGEST_BODY: u64 = 16 << 20;
const LONGEST_OF_STRANGER: u64 = 128 << 10;

pub struct Request {
    pub method: String,
    pub path: String,
    pub body: Vec<u8>,
    /// It came with monitoring's certificate.
    pub is_trusted: bool,
    /// It came with the handler's token.
    pub has_token: bool,
}

pub enum Reply {
    Page(proto::monitor::page::Page),
    Json(String),
    JsonError(u16, String),
    Forbidden,
    NotFound,
}

pub trait Handler: Send + Sync + 'static {
    /// With none, nobody is served.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    fn token(&self) -> Option<&str> {
        None
    }

    fn answer(&self, request: Request) -> Result<Reply>;

    /// Words a refusal that has this status.
    fn refuse(&self, _status: u16, why: &str) -> Result<Reply> {
        anyhow::bail!("{why}")
    }
}

impl crate::monitoring::Monitoring<'_> {
    pub fn server(&self) -> Result<Arc<ServerConfig>> {
        crate::tls::server(&self.0.authority, &self.0.certificate, &self.0.key)
    }
}

/// It goes on if this is only dropped.
pub struct Listening(TcpStream);

impl Listening {
    pub fn stop(self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Returns once it listens.
pub fn start(port: u16, handler: Arc<impl Handler>) -> Result<Listening> {
    let listener = crate::listen(port)?;
    // Only a stream can be shut down, which is what wakes `accept`.
    let socket = OwnedFd::from(listener.try_clone()?).into();
    let handle = move |stream, slot: &Slot| converse(stream, slot, &*handler);
    std::thread::Builder::new()
        .spawn(move || connections::serve(&listener, Limits::USUAL, handle))?;
    Ok(Listening(socket))
}

fn converse(stream: TcpStream, slot: &Slot, handler: &impl Handler) -> Result<()> {
    let tls = ServerConnection::new(handler.tls().context("not serving")?)?;
    let mut reader = BufReader::new(StreamOwned::new(tls, Timed::new(stream)));
    let Head {
        words: (method, path),
        length,
        bearer,
    } = read_head(&mut reader)?;
    // By their digests, so that the time taken tells nothing.
    let digest = |token: &str| host::disk::digest(token.as_bytes());
    let has_token = bearer
        .zip(handler.token())
        .is_some_and(|(shown, own)| digest(&shown) == digest(own));
    // The authority also certifies others, who have no business here.
    let shown = reader.get_ref().conn.peer_certificates();
    let shown = shown.and_then(|chain| ParsedCertificate::try_from(chain.first()?).ok());
    let name = NAME.try_into()?;
    let is_trusted = shown.is_some_and(|it| rustls::client::verify_server_name(&it, &name).is_ok());
    if is_trusted || has_token {
        slot.authenticate_machine()?;
    }
    let mut answer = || {
        let (length, most) = match is_trusted || has_token {
            true => (length.unwrap_or(0), LONGEST_BODY),
            false => (length.unwrap_or(0), LONGEST_OF_STRANGER),
        };
        if length > most {
            return handler.refuse(413, &format!("a request may have up to {most} bytes"));
        }
        let mut body = Vec::new();
        (&mut reader).take(length).read_to_end(&mut body)?;
        handler.answer(Request {
            method: method.clone(),
            path: path.clone(),
            has_token,
            body,
            is_trusted,
        })
    };
    const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
    let refused;
    let (status, kind, body) = match answer() {
        Ok(Reply::Page(page)) => ("200 OK", TEXT, page.0),
        Ok(Reply::Json(text)) => ("200 OK", "application/json", text),
        Ok(Reply::JsonError(status, text)) => {
            refused = format!("{status} Refused");
            (&*refused, "application/json", text)
        }
        Ok(Reply::Forbidden) => ("403 Forbidden", TEXT, "this needs a certificate".into()),
        Ok(Reply::NotFound) => ("404 Not Found", TEXT, "there is no such page".into()),
        Err(error) => ("500 Internal Server Error", TEXT, format!("{error:#}")),
    };
    let (stream, length) = (reader.get_mut(), body.len());
    let head =
        format!("HTTP/1.0 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes())?;
    stream.write_all(body.as_bytes())?;
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Client;
    use crate::tls::Authority;

    struct Exporter(Arc<ServerConfig>);

    impl Handler for Exporter {
        fn tls(&self) -> Option<Arc<ServerConfig>> {
            Some(self.0.clone())
        }

        fn answer(&self, request: Request) -> Result<Reply> {
            Ok(Reply::Json(request.is_trusted.to_string()))
        }
    }

    #[test]
    fn idle_connections_do_not_keep_a_scraper_out() {
        let (authority, key) = Authority::generate().unwrap();
        let issuer = Authority::open(&authority, &key).unwrap();
        let (certificate, key) = issuer.certify(NAME).unwrap();
        let tls = crate::tls::server(&authority, &certificate, &key).unwrap();
        let listening = start(0, Arc::new(Exporter(tls))).unwrap();
        let to = ("127.0.0.1", listening.0.local_addr().unwrap().port());
        let _idle = [(); 300].map(|()| TcpStream::connect(to).unwrap());
        let scraper = Client::new(&authority, Some((&certificate, &key))).unwrap();
        assert_eq!(scraper.ask(to, "/metrics", None).unwrap(), b"true");
        listening.stop();
    }
}
