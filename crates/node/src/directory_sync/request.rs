//! How a login host asks the controller to sync one user at once.
//!
//! A request is one line: the user's name, sealed by munge as root. It gives the controller no
//! facts, only a reason to ask the directory now. The reply is one line too.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::command::Run;
use host::disk::{self, Stored};
use proto::directory::PORT;
use proto::directory::SyncSettings;

use super::{RUN, lookup};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(12);
/// How long logins are spared the wait after one has failed.
const AFTER_FAILURE: u64 = 30;
const DONE: &str = "done";

/// Skips `serve` if it has lately run for this user with the same groups, so most logins cost nothing.
pub fn unless_recent(
    settings: &SyncSettings,
    user: &str,
    serve: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let path = Path::new(RUN).join(format!("served-{}", disk::digest(user.as_bytes())));
    let facts = format!("{}{:?}", settings.encode()?, lookup::groups_of(user)?);
    let facts = disk::digest(facts.as_bytes());
    let now = || host::now().as_secs();
    let note = disk::read_text(&path).unwrap_or_default();
    let until = note
        .strip_prefix(&facts)
        .and_then(|rest| rest.trim().parse().ok());
    if until.is_some_and(|until: u64| now() < until) {
        return Ok(());
    }
    let outcome = serve();
    let spared = if outcome.is_ok() {
        settings.every_seconds
    } else {
        AFTER_FAILURE
    };
    disk::make_dir(RUN.as_ref(), 0o700)?;
    std::fs::write(path, format!("{facts} {}\n", now().saturating_add(spared)))?;
    outcome
}

pub fn ask(controller: &str, user: &str) -> Result<()> {
    let attempt = || {
        let sealed = Run::new(["munge", "--restrict-uid=0"])
            .stdin(user.as_bytes())
            .stdout()?;
        let mut addresses = (controller, PORT).to_socket_addrs()?;
        let stream = addresses
            .find_map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok());
        let mut stream = stream.context("the controller does not answer")?;
        writeln!(stream, "{}", sealed.trim())?;
        match read_line(&stream, REPLY_TIMEOUT)? {
            reply if reply == DONE => Ok(()),
            reply => bail!("the controller replied {reply:?}"),
        }
    };
    attempt()
        .with_context(|| format!("can't ask {controller}, on port {PORT}, to sync the user {user}"))
}

/// systemd has put the connection on standard input.
pub fn answer(serve: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let mut stream = TcpStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let sealed = read_line(&stream, CONNECT_TIMEOUT)?;
    let opened = Run::new(["unmunge", "--keys=UID", "--numeric"])
        .stdin(sealed.as_bytes())
        .stdout()?;
    let outcome =
        serve(from_root(&opened).context("the sync request's munge credential is not root's")?);
    let reply = outcome
        .as_ref()
        .map_or_else(|error| format!("{error:#}"), |()| DONE.into());
    writeln!(stream, "{}", reply.replace('\n', " "))?;
    outcome
}

/// unmunge prints the sender, a blank line, and what was sealed.
fn from_root(opened: &str) -> Option<&str> {
    let (sender, name) = opened.split_once("\n\n")?;
    sender.split_whitespace().eq(["UID:", "0"]).then_some(name)
}

fn read_line(stream: &TcpStream, patience: Duration) -> Result<String> {
    stream.set_read_timeout(Some(patience))?;
    let mut line = String::new();
    let read = BufReader::new(stream.take(4096)).read_line(&mut line);
    read.with_context(|| format!("the peer sent no line within {} s", patience.as_secs()))?;
    Ok(line.trim_end().into())
}

#[cfg(test)]
mod tests {
    use super::from_root;

    #[test]
    fn only_root_may_ask() {
        assert_eq!(from_root("UID:             0\n\nann"), Some("ann"));
        assert_eq!(from_root("UID:             2001\n\nUID: 0\n\nann"), None);
        assert_eq!(from_root(""), None);
    }
}
