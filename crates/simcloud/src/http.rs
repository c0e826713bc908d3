//! Blocking handlers for the simulated APIs, on hyper.

use std::cell::RefCell;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::digest::{Context, SHA256, SHA512};
use tokio::time::timeout;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: u64 = 16 << 20;
const MAX_UPLOAD_BYTES: u64 = 1 << 40;
const UPLOAD_START: usize = 4096;
/// Longer than clients keep an idle connection, so that the client closes first.
const IDLE: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Request {
    pub verb: String,
    /// The path and the query, as sent.
    pub target: String,
    pub headers: Vec<(String, String)>,
    /// Empty for an upload.
    pub body: Vec<u8>,
    pub upload: Option<Upload>,
}

/// What is kept of a body that is a file.
#[derive(Debug, Default)]
pub struct Upload {
    pub size: u64,
    pub sha256: String,
    pub sha512: String,
    /// Enough bytes to identify the file's format.
    pub start: Vec<u8>,
}

struct Digests {
    upload: Upload,
    sha256: Context,
    sha512: Context,
}

impl Digests {
    fn new() -> Self {
        Self {
            upload: Upload::default(),
            sha256: Context::new(&SHA256),
            sha512: Context::new(&SHA512),
        }
    }

    fn update(&mut self, bytes: &[u8]) {
        let Upload { size, start, .. } = &mut self.upload;
        start.extend(bytes.iter().take(UPLOAD_START - start.len()));
        *size += bytes.len() as u64;
        self.sha256.update(bytes);
        self.sha512.update(bytes);
    }

    fn finish(self) -> Upload {
        let hex = |digest: Context| {
            String::from_iter(
                digest
                    .finish()
                    .as_ref()
                    .iter()
                    .map(|byte| format!("{byte:02x}")),
            )
        };
        Upload {
            sha256: hex(self.sha256),
            sha512: hex(self.sha512),
            ..self.upload
        }
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let found = headers.find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }
}

impl Response {
    pub fn new(status: u16, content_type: &str, body: String) -> Self {
        let headers = vec![("Content-Type", content_type.to_owned())];
        Self {
            status,
            headers,
            body,
        }
    }
}

/// The path, and the query's decoded pairs.
pub fn split_target(target: &str) -> (&str, Vec<(String, String)>) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let pairs = form_urlencoded::parse(query.as_bytes());
    (path, pairs.into_owned().collect())
}

/// Serves each connection in a separate thread. `admit` returns the connection's handler, or rejects the connection.
/// A handler hangs up by returning `None`. Ends at the first connection after `stopped`.
pub fn serve<H: FnMut(Request) -> Option<Response>>(
    listener: TcpListener,
    stopped: impl Fn() -> bool + Send + 'static,
    admit: impl Fn(SocketAddr, SocketAddr) -> Option<H> + Send + Sync + 'static,
) {
    // Each connection's runtime takes three.
    host::raise_open_file_limit();
    let admit = Arc::new(admit);
    thread::spawn(move || {
        for stream in listener.incoming().take_while(|_| !stopped()) {
            let Ok(stream) = stream else {
                // Out of descriptors, most likely.
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            let admit = admit.clone();
            let _ = thread::Builder::new().spawn(move || -> Result<()> {
                match admit(stream.peer_addr()?, stream.local_addr()?) {
                    Some(handler) => serve_connection(stream, handler),
                    None => serve_connection(stream, |_| {
                        let why = "this server does not answer you\n".into();
                        Some(Response::new(403, "text/plain", why))
                    }),
                }
            });
        }
    });
}

/// The handler may block, since the connection has a runtime to itself.
fn serve_connection(
    stream: TcpStream,
    handler: impl FnMut(Request) -> Option<Response>,
) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    let handler = &RefCell::new(handler);
    let respond = service_fn(|request| async move {
        let response = match read(request).await? {
            Some(request) => handler.borrow_mut()(request).context("hung up")?,
            None => Response::new(413, "text/plain", String::new()),
        };
        let mut head = hyper::Response::builder().status(response.status);
        for (name, value) in response.headers {
            head = head.header(name, value);
        }
        anyhow::Ok(head.body(response.body)?)
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream)?);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(MAX_HEAD_BYTES)
            .title_case_headers(true)
            .half_close(true)
            .serve_connection(stream, respond);
        Ok(connection.await?)
    })
}

/// `None` if the body is too large.
async fn read(request: hyper::Request<Incoming>) -> Result<Option<Request>> {
    let (head, mut body) = request.into_parts();
    let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
    let headers =
        (head.headers.iter()).map(|(name, value)| (name.to_string(), text(value.as_bytes())));
    let mut request = Request {
        verb: head.method.to_string(),
        target: head.uri.to_string(),
        headers: headers.collect(),
        ..Request::default()
    };
    let kind = request.header("content-type").unwrap_or_default();
    let is_file = ["octet-stream", "gzip", "x-tar"]
        .iter()
        .any(|suffix| kind.ends_with(suffix));
    let mut digests = is_file.then(Digests::new);
    let most = if is_file {
        MAX_UPLOAD_BYTES
    } else {
        MAX_BODY_BYTES
    };
    let mut size = 0;
    while body.size_hint().lower().saturating_add(size) <= most {
        let Some(frame) = timeout(IDLE, body.frame()).await? else {
            request.upload = digests.map(Digests::finish);
            return Ok(Some(request));
        };
        let bytes = frame?.into_data().unwrap_or_default();
        size += bytes.len() as u64;
        match &mut digests {
            Some(digests) => digests.update(&bytes),
            None => request.body.extend_from_slice(&bytes),
        }
    }
    Ok(None)
}

/// The user who owns the calling socket, in the network namespace of `process`: a pid or `thread-self`.
pub fn caller_uid(process: &str, caller: SocketAddr, server: SocketAddr) -> Option<u32> {
    let spell = |address: SocketAddr| match address {
        SocketAddr::V4(v4) => {
            let ip = u32::from_ne_bytes(v4.ip().octets());
            Some(format!("{ip:08X}:{:04X}", v4.port()))
        }
        SocketAddr::V6(_) => None,
    };
    // A closed socket is listed as root's, so only an established socket counts.
    let wanted = format!(" {} {} 01 ", spell(caller)?, spell(server)?);
    let look = |_| {
        let table = std::fs::read_to_string(format!("/proc/{process}/net/tcp")).ok()?;
        let row = table.lines().find(|row| row.contains(&wanted))?;
        row.split_whitespace().nth(7)?.parse().ok()
    };
    // The kernel may skip a row while other sockets come and go.
    (0..5).find_map(look)
}
