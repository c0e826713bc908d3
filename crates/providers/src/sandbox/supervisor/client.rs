//! Starting, stopping and asking the supervisor.

use std::fs::{File, OpenOptions};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use host::disk;
use host::wait::{self, Poll};
use serde::de::DeserializeOwned;

use super::machines::boot_time;
use super::{Request, at_socket, receive, send};
use crate::sandbox::boot::stamp;
use crate::sandbox::cgroup::{Tree, host_runs_systemd};
use crate::sandbox::layout::Layout;
use crate::sandbox::machine::Machine;
use crate::sandbox::prerequisites::proxy_environment;
use host::Console;

pub(super) const QUICK: Duration = Duration::from_secs(30);

/// Starts it, unless one of this build is running.
pub fn ensure_running(layout: &Layout, console: &dyn Console) -> Result<()> {
    let hello = || ask::<Option<(u64, i64, i64)>>(layout, &Request::Hello, QUICK);
    if hello().is_ok_and(|running| running == stamp(&layout.binary())) {
        return Ok(());
    }
    console.progress(None, "waiting for the sandbox's supervisor to start");
    disk::make_dir(&layout.socket_dir(), 0o700)?;
    let lock = stop(layout)?.context("the sandbox's files were removed")?;
    let mut child = command(layout)?
        .stdin(lock)
        .spawn()
        .context("can't start the sandbox's supervisor")?;
    wait::until("the sandbox's supervisor", QUICK, || {
        if child.try_wait()?.is_some() {
            bail!(
                "the sandbox's supervisor stopped: {}",
                disk::read_text(layout.supervisor_log())?.trim()
            );
        }
        Ok(hello().map_or_else(
            |error| Poll::Pending(format!("{error:#}")),
            |_| Poll::Ready(()),
        ))
    })
}

fn command(layout: &Layout) -> Result<Command> {
    let tree = Tree::new(layout.mark())?;
    let adopts_machines = tree.is_populated();
    if !adopts_machines {
        tree.remove()?;
    }
    let mut command = Command::new(layout.binary());
    if host_runs_systemd() && !adopts_machines {
        command = Command::new("systemd-run");
        command
            .args([
                "--scope",
                "--quiet",
                "--collect",
                "--property=Delegate=yes",
                "--property=TasksMax=infinity",
            ])
            .arg(format!("--unit={}", layout.mark()))
            .arg("--description=slurmyard sandbox")
            .arg("--")
            .arg(layout.binary());
    }
    let log = File::create(layout.supervisor_log())?;
    command
        .args(["internal", "supervise"])
        .arg(layout.dir())
        .current_dir("/")
        .env_clear()
        .env("PATH", host::command::PATH)
        .envs(proxy_environment())
        .stdout(log.try_clone()?)
        .stderr(log);
    Ok(command)
}

/// Kills it, and returns its lock, unless the sandbox has no files.
///
/// A supervisor is given that lock at birth, so even one that is not yet in its cgroup is waited for.
pub fn stop(layout: &Layout) -> Result<Option<File>> {
    let lock = OpenOptions::new()
        .append(true)
        .create(true)
        .open(layout.supervisor_lock());
    let lock = disk::absent_is_fine(lock)?;
    wait::until("the sandbox's supervisor to end", QUICK, || {
        let is_free = lock.as_ref().is_none_or(|lock| lock.try_lock().is_ok());
        Tree::new(layout.mark())?.remove_supervisor()?;
        Ok(if is_free {
            Poll::Ready(())
        } else {
            Poll::Pending(String::new())
        })
    })?;
    Ok(lock)
}

pub fn start_machines(layout: &Layout, machines: Vec<Machine>) -> Result<()> {
    // It may first have to finish the request of a command that was killed.
    let patience = 2 * boot_time(machines.len()) + QUICK;
    ask(layout, &Request::Start(machines), patience)
}

pub fn relay(layout: &Layout, machine: &str, ports: &[u16]) -> Result<u16> {
    ask(layout, &Request::Relay(machine.into(), ports.into()), QUICK)
}

fn ask<T: DeserializeOwned>(layout: &Layout, request: &Request, patience: Duration) -> Result<T> {
    let stream = at_socket(layout, |path| UnixStream::connect(path))
        .context("the sandbox's supervisor is not running; run `slurmyard up`")?;
    ask_on(&stream, request, patience)
}

pub(super) fn ask_on<T: DeserializeOwned>(
    stream: &UnixStream,
    request: &Request,
    patience: Duration,
) -> Result<T> {
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    send(stream, request)?;
    let answer: Result<T, String> =
        receive(stream).context("no answer from the sandbox's supervisor")?;
    answer.map_err(|message| anyhow!(message))
}
