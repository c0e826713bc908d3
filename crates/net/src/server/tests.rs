//! The server and the client against each other, over TLS on a loopback port.

use std::io::{ErrorKind, Read, Write};
use std::time::Instant;

use proto::monitor::NAME;
use rustls::{ClientConnection, StreamOwned};

use super::*;
use crate::client::{self, Client};
use crate::tls::{self, Authority};

const SHORT: Duration = Duration::from_secs(1);
/// Well above [`SHORT`], and below every timeout of [`OPTIONS`].
const LONG: Duration = Duration::from_secs(15);

struct Echo(Arc<ServerConfig>);

impl Handler for Echo {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.0.clone())
    }

    fn token(&self) -> Option<&str> {
        Some("secret")
    }

    fn handle(&self, request: Request) -> Result<Reply> {
        let Request {
            method,
            path,
            body,
            is_trusted,
            has_token,
        } = request;
        Ok(match &*path {
            "/metrics" if !is_trusted => Reply::Forbidden,
            "/broken" => anyhow::bail!("the disk is full"),
            "/large" => Reply::Json("0".repeat(32 << 20)),
            _ => Reply::Json(format!("{method} {path} {} token={has_token}", body.len())),
        })
    }
}

/// An authority, and a certificate of it for [`NAME`].
pub(crate) struct Keys {
    pub authority: String,
    issuer: Authority,
    pub certificate: String,
    pub key: String,
}

impl Keys {
    pub fn new() -> Self {
        let (authority, key) = Authority::generate().unwrap();
        let issuer = Authority::open(&authority, &key).unwrap();
        let (certificate, key) = issuer.certify(NAME).unwrap();
        Self {
            authority,
            issuer,
            certificate,
            key,
        }
    }

    /// A TLS connection with no client certificate.
    pub fn connect(&self, port: u16) -> StreamOwned<ClientConnection, TcpStream> {
        let config = tls::client(&self.authority, None).unwrap();
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(LONG)).unwrap();
        let connection = ClientConnection::new(config, NAME.try_into().unwrap());
        StreamOwned::new(connection.unwrap(), socket)
    }

    /// Sends these bytes, and reads until the server ends TLS cleanly.
    pub fn exchange(&self, port: u16, request: &str) -> String {
        let (mut stream, mut response) = (self.connect(port), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }
}

struct Server {
    keys: Keys,
    to: (&'static str, u16),
    listening: Listening,
}

impl Server {
    fn start(options: Options) -> Self {
        let (keys, listener) = (Keys::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let to = ("127.0.0.1", listener.local_addr().unwrap().port());
        let tls = tls::server(&keys.authority, &keys.certificate, &keys.key).unwrap();
        let listening = start_on(listener, options, Arc::new(Echo(tls))).unwrap();
        Self {
            keys,
            to,
            listening,
        }
    }

    fn client(&self, identity: Option<(&str, &str)>) -> Client {
        Client::new(&self.keys.authority, identity).unwrap()
    }

    fn scraper(&self) -> Client {
        self.client(Some((&self.keys.certificate, &self.keys.key)))
    }

    fn exchange(&self, request: &str) -> String {
        self.keys.exchange(self.to.1, request)
    }
}

fn text(outcome: Result<Vec<u8>>) -> String {
    outcome.map_or_else(
        |error| format!("{error:#}"),
        |body| String::from_utf8(body).unwrap(),
    )
}

fn is_closed(stream: &mut impl Read) -> bool {
    let outcome = stream.read_to_end(&mut Vec::new());
    !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_request_reaches_the_handler_and_its_query_stays_text() {
    let server = Server::start(OPTIONS);
    let (scraper, to) = (server.scraper(), server.to);
    assert_eq!(
        text(scraper.ask(to, "/a", Some(b"hi"))),
        "POST /a 2 token=false"
    );
    assert_eq!(
        text(scraper.get(to, "/q?", &[("a", "x&y=1 \r\n"), ("b", "é")])),
        "GET /q%3F?a=x%26y%3D1+%0D%0A&b=%C3%A9 0 token=false"
    );
    assert!(text(scraper.ask(to, "/broken", None)).ends_with("answered 500: the disk is full"));
}

#[test]
fn the_environments_proxy_is_ignored() {
    // The proxy never answers. Only a new process can safely be given another environment.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["a_request_reaches_the_handler", "follows_no_redirect"])
        .env_clear()
        .envs([("http_proxy", &url), ("https_proxy", &url)])
        .output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 2 passed"), "{report}");
}

#[test]
fn only_monitorings_certificate_is_trusted() {
    let server = Server::start(OPTIONS);
    let scrape = |client: Client| text(client.get(server.to, "/metrics", &[]));
    assert_eq!(scrape(server.scraper()), "GET /metrics 0 token=false");
    assert!(scrape(server.client(None)).contains("answered 403"));
    let node = server.keys.issuer.admit("n1", "7").unwrap();
    assert!(scrape(server.client(Some((&node.certificate, &node.key)))).contains("answered 403"));
    let foreign = Keys::new();
    let refused = scrape(server.client(Some((&foreign.certificate, &foreign.key))));
    assert!(
        refused.starts_with("can't ask") && !refused.contains("answered"),
        "{refused}"
    );
    assert!(
        scrape(Client::new(&foreign.authority, None).unwrap()).contains("invalid peer certificate")
    );
}

#[test]
fn only_the_whole_token_counts() {
    let server = Server::start(OPTIONS);
    for (value, expected) in [
        ("bearer secret", true),
        ("Bearer secre", false),
        ("Basic secret", false),
    ] {
        let response =
            server.exchange(&format!("GET / HTTP/1.1\r\nAuthorization: {value}\r\n\r\n"));
        assert!(
            response.ends_with(&format!("token={expected}")),
            "{response}"
        );
    }
}

/// The first release's agents ask in this form.
#[test]
fn an_http_1_0_request_gets_a_length() {
    let response =
        Server::start(OPTIONS).exchange("POST /a HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi");
    assert!(response.starts_with("HTTP/1.0 200 OK\r\n"), "{response}");
    assert!(response.contains("content-length: 21\r\n"), "{response}");
}

#[test]
fn a_body_may_be_larger_after_authentication() {
    let server = Server::start(OPTIONS);
    let body = vec![0; MAX_UNAUTHENTICATED_BODY_BYTES as usize + 1];
    server
        .client(None)
        .ask(server.to, "/", Some(&body[1..]))
        .unwrap();
    server.scraper().ask(server.to, "/", Some(&body)).unwrap();
    let size = body.len();
    for rest in [
        format!("Content-Length: {size}\r\n\r\n"),
        format!(
            "Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{}",
            "0".repeat(size)
        ),
        format!(
            "Authorization: Bearer secret\r\nContent-Length: {}\r\n\r\n",
            MAX_BODY_BYTES + 1
        ),
    ] {
        let response = server.exchange(&format!("POST / HTTP/1.1\r\n{rest}"));
        assert!(response.starts_with("HTTP/1.1 413"), "{response}");
    }
}

#[test]
fn an_endless_head_is_refused() {
    let server = Server::start(OPTIONS);
    let mut stream = server.keys.connect(server.to.1);
    write!(
        stream,
        "GET / HTTP/1.1\r\na: {}",
        "b".repeat(OPTIONS.max_head_bytes)
    )
    .unwrap();
    stream.flush().unwrap();
    assert!(is_closed(&mut stream));
}

#[test]
fn a_silent_client_is_disconnected() {
    let server = Server::start(Options {
        head_timeout: SHORT,
        ..OPTIONS
    });
    assert!(is_closed(&mut server.keys.connect(server.to.1).sock));
    // Reading completes the handshake.
    assert!(is_closed(&mut server.keys.connect(server.to.1)));
}

#[test]
fn a_connection_ends_at_its_deadline_in_the_middle_of_a_body() {
    let server = Server::start(Options {
        max_lifetime: Some(2 * SHORT),
        ..OPTIONS
    });
    let mut stream = server.keys.connect(server.to.1);
    stream
        .write_all(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhi")
        .unwrap();
    assert!(is_closed(&mut stream));
}

#[test]
fn a_client_that_stops_reading_is_disconnected() {
    let server = Server::start(Options {
        write_timeout: Some(SHORT),
        max_lifetime: None,
        ..OPTIONS
    });
    let mut stream = server.keys.connect(server.to.1);
    stream.write_all(b"GET /large HTTP/1.1\r\n\r\n").unwrap();
    stream.read_exact(&mut [0]).unwrap();
    std::thread::sleep(5 * SHORT);
    let error = stream.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn idle_connections_do_not_keep_a_scraper_out() {
    let server = Server::start(OPTIONS);
    let _idle = [(); 300].map(|()| TcpStream::connect(server.to).unwrap());
    server.scraper().get(server.to, "/metrics", &[]).unwrap();
}

#[test]
fn a_stopped_server_closes_its_port() {
    let server = Server::start(OPTIONS);
    server.listening.stop();
    assert!(TcpStream::connect(server.to).is_err());
}

/// Answers one plain HTTP request with these bytes, and then leaves the connection open.
fn get_from_mock(response: &'static str, timeout: Duration) -> Result<client::Reply> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.read_exact(&mut [0]).unwrap();
        stream.write_all(response.as_bytes()).unwrap();
        is_closed(&mut stream)
    });
    client::send(client::blocking(client::plain(), timeout)?.get(url), 4)
}

#[test]
fn the_client_gives_up_on_a_silent_server() {
    for response in ["", "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nhi"] {
        let started = Instant::now();
        let error = get_from_mock(response, SHORT).unwrap_err();
        assert!(format!("{error:#}").contains("timed out"), "{error:#}");
        assert!(started.elapsed() < LONG);
    }
}

#[test]
fn the_client_refuses_a_long_reply_and_follows_no_redirect() {
    let error =
        get_from_mock("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n12345", LONG).unwrap_err();
    assert_eq!(error.to_string(), "the reply is longer than 4 bytes");
    let moved = "HTTP/1.1 302 Found\r\nLocation: /b\r\nContent-Length: 4\r\n\r\n1234";
    assert_eq!(get_from_mock(moved, LONG).unwrap().status, 302);
}
