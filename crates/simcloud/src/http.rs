//! A minimal HTTP/1.1 server for the simulated APIs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ring::digest::{Context, SHA256, SHA512};

const MAX_HEAD_BYTES: u64 = 64 << 10;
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

impl Write for Digests {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Upload { size, start, .. } = &mut self.upload;
        start.extend(bytes.iter().take(UPLOAD_START - start.len()));
        *size += bytes.len() as u64;
        self.sha256.update(bytes);
        self.sha512.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
    let admit = Arc::new(admit);
    thread::spawn(move || {
        for stream in listener.incoming().take_while(|_| !stopped()) {
            let Ok(stream) = stream else {
                // Out of descriptors, most likely.
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            let admit = admit.clone();
            let _ = thread::Builder::new().spawn(move || -> io::Result<()> {
                match admit(stream.peer_addr()?, stream.local_addr()?) {
                    Some(handler) => serve_connection(&stream, handler),
                    None => serve_connection(&stream, |_| {
                        let why = "this server does not answer you\n".into();
                        Some(Response::new(403, "text/plain", why))
                    }),
                }
            });
        }
    });
}

fn serve_connection(
    mut stream: &TcpStream,
    mut handler: impl FnMut(Request) -> Option<Response>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(IDLE))?;
    stream.set_write_timeout(Some(IDLE))?;
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while let Some(request) = read(&mut reader, stream)? {
        let last = request.header("connection");
        let last = last.is_some_and(|value| value.eq_ignore_ascii_case("close"));
        let Some(response) = handler(request) else {
            break;
        };
        let (status, length) = (response.status, response.body.len());
        let word = if status < 400 { "OK" } else { "Error" };
        let mut head = format!("HTTP/1.1 {status} {word}\r\nContent-Length: {length}\r\n");
        for (name, value) in &response.headers {
            head += &format!("{name}: {value}\r\n");
        }
        stream.write_all((head + "\r\n" + &response.body).as_bytes())?;
        if last {
            break;
        }
    }
    Ok(())
}

fn read(reader: &mut impl BufRead, mut stream: &TcpStream) -> io::Result<Option<Request>> {
    let mut head = Vec::new();
    let mut limited = reader.take(MAX_HEAD_BYTES);
    while !head.ends_with(b"\r\n\r\n") {
        if limited.read_until(b'\n', &mut head)? == 0 {
            return Ok(None);
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let text = |header: &httparse::Header| String::from_utf8_lossy(header.value).into_owned();
    let headers = parsed.headers.iter();
    let mut request = Request {
        verb: parsed.method.unwrap_or_default().into(),
        target: parsed.path.unwrap_or_default().into(),
        headers: headers.map(|h| (h.name.to_owned(), text(h))).collect(),
        ..Request::default()
    };
    let length = request.header("content-length").unwrap_or("0");
    let length: u64 = length.parse().map_err(io::Error::other)?;
    let is_chunked = request.header("transfer-encoding").is_some();
    let kind = request.header("content-type").unwrap_or_default();
    let is_file = ["octet-stream", "gzip", "x-tar"]
        .iter()
        .any(|suffix| kind.ends_with(suffix));
    if length
        > if is_file {
            MAX_UPLOAD_BYTES
        } else {
            MAX_BODY_BYTES
        }
    {
        let refusal = "HTTP/1.1 413 Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
        return stream.write_all(refusal.as_bytes()).map(|()| None);
    }
    if request.header("expect").is_some() {
        stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let length = (!is_chunked).then_some(length);
    if !is_file {
        copy_body(reader, length, MAX_BODY_BYTES, &mut request.body)?;
        return Ok(Some(request));
    }
    let mut digests = Digests {
        upload: Upload::default(),
        sha256: Context::new(&SHA256),
        sha512: Context::new(&SHA512),
    };
    copy_body(reader, length, MAX_UPLOAD_BYTES, &mut digests)?;
    let hex = |digest: Context| {
        digest
            .finish()
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    };
    request.upload = Some(Upload {
        sha256: hex(digests.sha256),
        sha512: hex(digests.sha512),
        ..digests.upload
    });
    Ok(Some(request))
}

/// A body with no length is chunked.
fn copy_body(
    reader: &mut impl BufRead,
    length: Option<u64>,
    mut most: u64,
    to: &mut impl Write,
) -> io::Result<()> {
    if let Some(length) = length {
        let is_whole = io::copy(&mut reader.take(length), to)? == length;
        return is_whole
            .then_some(())
            .ok_or(io::ErrorKind::UnexpectedEof.into());
    }
    loop {
        let mut line = String::new();
        reader.take(MAX_HEAD_BYTES).read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        most = most.checked_sub(size).ok_or(io::ErrorKind::FileTooLarge)?;
        copy_body(reader, Some(size), size, to)?;
        reader.read_exact(&mut [0; 2])?;
        if size == 0 {
            return Ok(());
        }
    }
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
