//! Runs an app in a job, and lets only its owner reach it.
//!
//! The gate leaves its address and a secret in the owner's home. A worker and the gate each prove to the other
//! that they know the secret, so another user gains nothing by connecting to the port, or by taking it over later.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use host::disk::Stored;
use host::random::hex;
use host::wait::{self, Poll};
use net::connections::{self, Limits, Slot};
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::messages::{ApiError, ApiResult};
use crate::worker::own_folder;

pub(crate) const FOLDER: &str = "apps";
/// Starts the name of an app's job.
pub(crate) const JOB_PREFIX: &str = "portal:";
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
struct AppAddress {
    address: SocketAddr,
    secret: String,
    /// For the app itself to check.
    token: String,
}

impl Stored for AppAddress {
    const FORMAT: u64 = 1;
}

fn note_path(job: u32) -> Result<PathBuf> {
    Ok(own_folder(FOLDER)?.join(format!("{job}.json")))
}

/// Gives the app's exit code. `portal` is the portal's host, which tells which of this node's addresses to use.
pub fn run(portal: &str, script: &str) -> Result<i32> {
    let job: u32 = std::env::var("SLURM_JOB_ID")
        .context("SLURM_JOB_ID is not set; the gate must run in a job")?
        .parse()?;
    let path = note_path(job)?;
    // The note of an earlier run, if the job was requeued.
    host::disk::remove_file(&path)?;
    let listener = TcpListener::bind((address_toward(portal)?.ip(), 0))?;
    let note = AppAddress {
        address: listener.local_addr()?,
        secret: hex(32)?,
        token: hex(24)?,
    };
    let mut private = tempfile::Builder::new();
    let private = private.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let private = private.tempdir_in("/tmp")?;
    let socket = private.path().join("socket");
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port();
    let mut app = Command::new("bash")
        .args(["-lc", script])
        .env("SOCKET", &socket)
        .envs([
            ("PORT", port.to_string()),
            ("BASE_URL", format!("/app/{job}/")),
        ])
        .env("TOKEN", &note.token)
        .spawn()?;
    if wait_for(&mut app, &socket, port)? {
        note.save(&path)?;
        let handle = move |stream, slot: &Slot| admit(stream, slot, &note.secret, &socket, port);
        std::thread::spawn(move || connections::serve(&listener, Limits::USUAL, handle));
    }
    let status = app.wait()?;
    host::disk::remove_file(&path)?;
    Ok(host::command::exit_code(status))
}

/// Nothing is sent: the kernel only chooses a route.
fn address_toward(host: &str) -> Result<SocketAddr> {
    let choose = |any| {
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect((host, 9)).and_then(|()| socket.local_addr())
    };
    let found = choose("0.0.0.0").or_else(|_| choose("::"));
    found.with_context(|| format!("this node has no route to {host}"))
}

/// Returns whether the app listens, and has not exited.
fn wait_for(app: &mut Child, socket: &Path, port: u16) -> Result<bool> {
    wait::until(
        "the app to listen at $SOCKET or $PORT",
        Duration::from_secs(1800),
        || {
            Ok(match app.try_wait()? {
                Some(_) => Poll::Ready(false),
                None if UnixStream::connect(socket).is_ok() || has_port(port) => Poll::Ready(true),
                None => Poll::Pending(String::new()),
            })
        },
    )
}

/// Whether this user, and no neighbour on the node, listens there.
fn has_port(port: u16) -> bool {
    let read = |name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    let (tables, uid) = (
        read("tcp") + &read("tcp6"),
        rustix::process::getuid().as_raw(),
    );
    is_sole_listener(&tables, port, uid)
}

fn is_sole_listener(tables: &str, port: u16, uid: u32) -> bool {
    let end = format!(":{port:04X}");
    let owner = |line: &str| match *Vec::from_iter(line.split_whitespace()) {
        [_, local, _, "0A", _, _, _, owner, ..] if local.ends_with(&end) => {
            owner.parse::<u32>().ok()
        }
        _ => None,
    };
    let owners = Vec::from_iter(tables.lines().filter_map(owner));
    !owners.is_empty() && owners.iter().all(|owner| *owner == uid)
}

fn admit(mut stream: TcpStream, slot: &Slot, secret: &str, socket: &Path, port: u16) -> Result<()> {
    handshake(&mut stream, secret, [b'g', b'w'])?;
    slot.authenticate_machine()?;
    let app = match UnixStream::connect(socket) {
        Ok(app) => app,
        Err(_) if has_port(port) => as_socket(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?),
        Err(error) => return Err(error.into()),
    };
    let stream = as_socket(stream);
    splice((stream.try_clone()?, stream), app);
    Ok(())
}

/// Reading, writing and shutting down are the same for every kind of socket.
fn as_socket(stream: TcpStream) -> UnixStream {
    let _ = stream.set_nodelay(true);
    OwnedFd::from(stream).into()
}

/// Each side signs its own part and both sides' challenges, so no answer serves twice.
fn handshake(stream: &mut TcpStream, secret: &str, [we, they]: [u8; 2]) -> Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut exchange = |ours: &[u8]| -> Result<[u8; 32]> {
        let mut theirs = [0; 32];
        stream.write_all(ours)?;
        stream.read_exact(&mut theirs)?;
        Ok(theirs)
    };
    let (key, ours) = (
        hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
        hex(16)?.into_bytes(),
    );
    let theirs = exchange(&ours)?;
    let proof = exchange(hmac::sign(&key, &[&[we][..], &ours, &theirs].concat()).as_ref())?;
    let verdict = hmac::verify(&key, &[&[they][..], &theirs, &ours].concat(), &proof);
    ensure!(
        verdict.is_ok(),
        "the process at the app's address failed authentication"
    );
    Ok(stream.set_read_timeout(None)?)
}

pub(crate) fn is_listening(job: u32) -> bool {
    note_path(job).is_ok_and(|path| path.exists())
}

/// A connection to the app of one of the caller's own jobs, and the app's token.
pub(crate) fn connect(job: u32) -> ApiResult<(UnixStream, String)> {
    let note = AppAddress::load(&note_path(job)?)?;
    let note =
        note.ok_or_else(|| ApiError::unavailable("The app has not started yet, or has ended."))?;
    let stream = TcpStream::connect_timeout(&note.address, TIMEOUT);
    let mut stream = stream.map_err(|error| anyhow!("The app does not answer: {error}"))?;
    handshake(&mut stream, &note.secret, [b'w', b'g'])?;
    Ok((as_socket(stream), note.token))
}

/// Copies both ways until either ends.
pub(crate) fn splice((mut input, output): (impl Read + Send, UnixStream), other: UnixStream) {
    let end = |_| [&output, &other].map(|socket| socket.shutdown(Shutdown::Both));
    std::thread::scope(|scope| {
        scope.spawn(|| end(copy(&mut input, &other)));
        let _ = end(copy(&mut &other, &output));
    });
}

/// Unlike `io::copy`, never holds a socket in `splice(2)`, which would block the other direction.
fn copy(from: &mut dyn Read, mut to: &UnixStream) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_must_know_the_secret() {
        let meet = |secret: &'static str, parts| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut worker = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let worker = std::thread::spawn(move || handshake(&mut worker, secret, parts).is_ok());
            let gate = handshake(&mut listener.accept().unwrap().0, "right", *b"gw");
            (gate.is_ok(), worker.join().unwrap())
        };
        assert_eq!(meet("right", *b"wg"), (true, true));
        assert_eq!(meet("wrong", *b"wg"), (false, false));
        assert_eq!(meet("right", *b"gw"), (false, false));
    }

    #[test]
    fn a_neighbours_port_is_not_the_app() {
        let row =
            |state, uid| format!("0: 0100007F:1F90 00000000:0000 {state} 0:0 00:0 0 {uid} 0 1\n");
        assert!(is_sole_listener(&(row("0A", 7) + &row("01", 8)), 8080, 7));
        assert!(!is_sole_listener(&(row("0A", 7) + &row("0A", 8)), 8080, 7));
        assert!(!is_sole_listener(&row("0A", 7), 8081, 7));
    }
}
