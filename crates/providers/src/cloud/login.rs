//! SSH to a cloud's hosts. The operator's key goes in, and the host's keys come out, through the cloud's API.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use host::session::Session;
use host::wait::{self, Poll};
use host::{command, disk};
use jiff::Timestamp;

use super::locked;
use super::operator::Operator;
use crate::Provider;
use crate::ssh::Ssh;

pub const BOOT_DEADLINE: Duration = Duration::from_secs(420);
/// For a host that booted long ago, and may have to fetch a new key.
pub const USUAL_DEADLINE: Duration = Duration::from_secs(30);
const IS_READY: &str =
    "[ -e /run/slurmyard-host-ready ] || { [ -e /run/slurmyard-host-failed ] && exit 9; exit 8; }";

/// What a cloud implements so that the operator can log in to its hosts.
pub trait HostAccess: Sync {
    /// A running host, as the cloud describes it.
    type Vm: Send + Sync;

    fn operator(&self) -> &Operator<Self::Vm>;

    /// Tells the operator's files for this project from those for another.
    fn scope(&self) -> String;

    /// Waits while the host's VM is starting, and fails if the VM is stopped or absent.
    fn await_running(&self, machine: &str) -> Result<Self::Vm>;

    /// Lets this key log in as root. Returns whether the host lacked the key.
    fn authorize(&self, vm: &Self::Vm, public_key: &str) -> Result<bool>;

    /// Waits until the cloud knows the host's keys.
    fn route(&self, vm: &Self::Vm) -> Result<Route>;

    /// Has later routes, any operator's, accept these host keys too.
    fn add_host_keys(&self, vm: &Self::Vm, keys: &[String]) -> Result<()>;

    fn started(vm: &Self::Vm) -> Option<Timestamp>;

    /// The end of the console's log, for an error. Empty if the log can't be read.
    fn console(&self, vm: &Self::Vm) -> String;

    /// Where users reach the host from outside.
    fn public_address(&self, machine: &str) -> Result<Option<String>>;
}

/// How ssh reaches a host, and recognises it.
pub struct Route {
    pub address: String,
    /// As in `known_hosts`.
    pub host_keys: Vec<String>,
    pub proxy_command: Option<String>,
    /// More of ssh's arguments.
    pub options: Vec<String>,
    pub ssh_config: Option<PathBuf>,
}

pub struct Login<V> {
    pub ssh: Ssh,
    vm: V,
    /// The host may not have fetched the operator's key yet.
    is_key_new: bool,
    is_ready: AtomicBool,
}

/// Anybody but root logs in with their own keys.
pub fn interactive(cloud: &impl HostAccess, machine: &str, user: Option<&str>) -> Result<Command> {
    if user.is_none_or(|user| user == "root") {
        return when_admitted(cloud, machine)?
            .ssh
            .ssh(machine, Some("root"));
    }
    let vm = cloud.await_running(machine)?;
    connect(cloud, machine, &vm, Vec::new())?.ssh(machine, user)
}

/// Does not wait for the start-up script, since a broken host is when the operator most needs to get in.
pub fn when_admitted<C: HostAccess>(cloud: &C, machine: &str) -> Result<Arc<Login<C::Vm>>> {
    let login = open(cloud, machine)?;
    login.await_admission(machine)?;
    Ok(login)
}

/// Waits until the host has mounted its data disks.
pub fn when_ready<C: HostAccess>(cloud: &C, machine: &str) -> Result<Arc<Login<C::Vm>>> {
    let login = open(cloud, machine)?;
    let ready = login.await_disks(machine, deadline::<C>(&login.vm));
    ready.map_err(|error| with_console(cloud, &login.vm, error))?;
    Ok(login)
}

pub fn session(cloud: &impl HostAccess, machine: &str) -> Result<Session> {
    when_ready(cloud, machine)?.ssh.session(machine)
}

fn open<C: HostAccess>(cloud: &C, machine: &str) -> Result<Arc<Login<C::Vm>>> {
    let operator = cloud.operator();
    if let Some(login) = locked(&operator.logins).get(machine) {
        return Ok(login.clone());
    }
    let vm = cloud.await_running(machine)?;
    let is_key_new = cloud
        .authorize(&vm, &operator.public_key()?)
        .with_context(|| format!("can't give {machine} your SSH key"))?;
    let login = Arc::new(Login {
        ssh: connect(cloud, machine, &vm, identity(&operator.folder()?))?,
        is_ready: AtomicBool::new(false),
        vm,
        is_key_new,
    });
    locked(&operator.logins).insert(machine.into(), login.clone());
    Ok(login)
}

fn connect<C: HostAccess>(
    cloud: &C,
    machine: &str,
    vm: &C::Vm,
    mut options: Vec<String>,
) -> Result<Ssh> {
    let (operator, route) = (cloud.operator(), cloud.route(vm)?);
    let alias = format!("{}-{machine}", operator.cluster);
    let known = operator
        .folder()?
        .join(format!("known_hosts/{}.{alias}", cloud.scope()));
    options.extend(pin(&known, &alias, &route.host_keys)?);
    options.extend(route.options);
    options.extend(
        route
            .proxy_command
            .map(|command| format!("-oProxyCommand={command}")),
    );
    let access = spec::SshAccess {
        user: Some("root".into()),
        config: route.ssh_config,
    };
    let binary = operator.places.binary.clone();
    Ssh::to_one(machine, &route.address, &access, options, binary)
}

impl<V> Login<V> {
    fn await_admission(&self, machine: &str) -> Result<()> {
        match self.is_key_new && !self.is_ready.load(Ordering::Relaxed) {
            true => self.wait_for(machine, "true", USUAL_DEADLINE),
            false => Ok(()),
        }
    }

    /// Until its disks are mounted, a host would seem to have lost the cluster's state.
    fn await_disks(&self, machine: &str, deadline: Duration) -> Result<()> {
        if !self.is_ready.load(Ordering::Relaxed) {
            self.wait_for(machine, IS_READY, deadline)?;
            self.is_ready.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Grows the host's file systems to fill their disks.
    pub fn grow_disks(&self, machine: &str) -> Result<()> {
        self.wait_for(
            machine,
            "/usr/local/sbin/slurmyard-disks || exit 9",
            USUAL_DEADLINE,
        )
    }

    fn wait_for(&self, machine: &str, script: &str, deadline: Duration) -> Result<()> {
        let argv = ["sh", "-c", script].map(String::from);
        let mut denials = 0;
        wait::until(&format!("SSH to {machine}"), deadline, || {
            let mut ssh = self.ssh.command(machine, &argv)?;
            let ssh = ssh
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::piped());
            let start = Instant::now();
            let mut child = ssh
                .spawn()
                .context("can't run ssh; install OpenSSH's client")?;
            let status = command::wait_within("ssh", &mut child, Duration::from_secs(120))?;
            tracing::debug!(%machine, status = status.code(), elapsed = ?start.elapsed(), "SSH readiness check");
            let said = String::from_utf8_lossy(&child.wait_with_output()?.stderr).into_owned();
            let why = match status.code() {
                Some(0) => return Ok(Poll::Ready(())),
                Some(9) => bail!("{machine}'s start-up script failed. {}", said.trim()),
                Some(8) => "the host's start-up script is still running",
                _ => said.lines().last().unwrap_or_default(),
            };
            // sshd turns away an address that keeps failing to log in more often than every five seconds.
            denials += u64::from(why.contains("denied"));
            let pause = if why.contains("denied") {
                1500 * denials.min(4)
            } else {
                200
            };
            std::thread::sleep(Duration::from_millis(pause));
            Ok(Poll::Pending(why.into()))
        })
    }
}

/// ssh's options for the key in the operator's folder.
fn identity(folder: &Path) -> Vec<String> {
    vec![
        path_option("IdentityFile", &folder.join("key/operator")),
        "-oIdentitiesOnly=yes".into(),
    ]
}

/// Writes the file `known`, and gives the options with which ssh takes only those keys.
fn pin(known: &Path, alias: &str, keys: &[String]) -> Result<Vec<String>> {
    let lines: String = keys.iter().map(|key| format!("{alias} {key}\n")).collect();
    if disk::read(known)?.as_deref() != Some(lines.as_bytes()) {
        // A jump host's file is written for each host behind it, and by each command that runs.
        let lock = known.with_added_extension("lock");
        let _turn = host::Lock::take(&lock, "another login", USUAL_DEADLINE, &|_| {})?;
        disk::write(known, lines.as_bytes(), 0o600, None)?;
    }
    let mut options = Vec::from([
        path_option("UserKnownHostsFile", known),
        format!("-oHostKeyAlias={alias}"),
    ]);
    let strict = [
        "GlobalKnownHostsFile=none",
        "StrictHostKeyChecking=yes",
        "CheckHostIP=no",
        "UpdateHostKeys=no",
    ];
    options.extend(strict.map(|option| format!("-o{option}")));
    Ok(options)
}

/// ssh splits a value at spaces, and expands `%`.
fn path_option(name: &str, path: &Path) -> String {
    let path = path
        .to_string_lossy()
        .replace('\\', r"\\")
        .replace('"', "\\\"");
    format!("-o{name}=\"{}\"", path.replace('%', "%%"))
}

/// How long the host may still take to boot.
pub fn deadline<C: HostAccess>(vm: &C::Vm) -> Duration {
    let age = C::started(vm).map_or(0, |time| Timestamp::now().as_second() - time.as_second());
    let age = Duration::from_secs(age.try_into().unwrap_or(0));
    BOOT_DEADLINE.saturating_sub(age).max(USUAL_DEADLINE)
}

/// Adds the end of the host's console log to an error.
pub fn with_console<C: HostAccess>(cloud: &C, vm: &C::Vm, error: anyhow::Error) -> anyhow::Error {
    match cloud
        .console(vm)
        .replace(|c: char| c.is_control() && c != '\n', "")
        .trim()
    {
        "" => error,
        output => anyhow!(
            "{error:#}\nIts console ends:\n{}",
            command::last_lines(output)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_logins_can_pin_one_host_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let (known, keys) = (folder.path().join("ctl"), ["key".to_owned()]);
        for _ in 0..10 {
            disk::remove_file(&known).unwrap();
            let start = std::sync::Barrier::new(8);
            std::thread::scope(|scope| {
                for _ in 0..8 {
                    scope.spawn(|| {
                        start.wait();
                        pin(&known, "ctl", &keys).unwrap();
                        assert_eq!(disk::read_text(&known).unwrap(), "ctl key\n");
                    });
                }
            });
        }
    }
}
