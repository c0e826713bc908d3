//! SSH to hosts on OpenStack: keys go in through metadata, and come out through the console's log.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use host::command::{Run, quoted};
use host::wait::{self, Poll};
use jiff::Timestamp;
use serde_json::json;

use super::inventory::{Inventory, Kind};
use super::{Project, boot};
use crate::cloud::login::{self, BOOT_DEADLINE, HostAccess, Route};
use crate::cloud::operator::Operator;
use crate::openstack::api::{Method, Reason, Service};
use crate::openstack::labels::{self, Labels};
use crate::openstack::server::{self, Server};

/// In base64, of an Ed25519 public key.
const KEY_LENGTH: usize = 68;

pub struct RunningHost {
    server: Server,
    /// The hosts and their floating IPs, since the way to a host may lead through another.
    inventory: Inventory,
}

impl HostAccess for Project {
    type Vm = RunningHost;

    fn operator(&self) -> &Operator<RunningHost> {
        &self.operator
    }

    fn scope(&self) -> String {
        let project = self.api.identity().map(|identity| identity.project);
        labels::digest(&(&self.profile.site.region, project.unwrap_or_default()), 8)
    }

    fn await_running(&self, machine: &str) -> Result<RunningHost> {
        wait::until(&format!("{machine} to run"), BOOT_DEADLINE, || {
            let inventory = inventory(self)?;
            let server = inventory.host_server(machine).cloned();
            let server = server
                .with_context(|| format!("there is no host {machine}; run `slurmyard up`"))?;
            if server.is_running() {
                return Ok(Poll::Ready(RunningHost { server, inventory }));
            }
            let state = format!("{machine} is {}", server.status());
            ensure!(
                server.is_starting() || server.is_restarting(),
                "{state}; run `slurmyard up`"
            );
            std::thread::sleep(Duration::from_millis(200));
            Ok(Poll::Pending(state))
        })
    }

    fn authorize(&self, host: &RunningHost, public_key: &str) -> Result<bool> {
        add_keys(self, &host.server, labels::OPERATOR, &[public_key.into()])
    }

    fn route(&self, host: &RunningHost) -> Result<Route> {
        let RunningHost { server, inventory } = host;
        let (machine, address) = (
            labels::read(server, labels::HOST),
            address(self, inventory, server),
        );
        ensure!(
            address.parse::<std::net::Ipv4Addr>().is_ok(),
            "OpenStack gives {machine} no usable address; run `slurmyard up`"
        );
        let guests = self.guests();
        let mut route = Route {
            address: address.into(),
            host_keys: host_keys(self, host)
                .map_err(|error| login::with_console(self, host, error))?,
            proxy_command: guests.map(|guests| guests.proxy_command.clone()),
            options: Vec::new(),
            ssh_config: guests.map_or(self.cloud.ssh.config.clone(), |_| Some("/dev/null".into())),
        };
        let is_hidden = self.cloud.is_public && inventory.floating_ip(machine).is_none();
        let gateway = neighbour(inventory, machine);
        if let Some(gateway) =
            gateway.filter(|name| is_hidden && inventory.floating_ip(name).is_some())
        {
            // The wait for the host's banner includes the whole login to the gateway.
            route.options.push("-oConnectTimeout=60".into());
            route.proxy_command = Some(through(&login::interactive(self, gateway, None)?));
        }
        Ok(route)
    }

    fn add_host_keys(&self, host: &RunningHost, keys: &[String]) -> Result<()> {
        // An RSA key is too long for Nova's metadata, and ssh asks for a kind that it knows.
        let keys = Vec::from_iter(keys.iter().filter(|key| is_key(key)).cloned());
        // The keys that the host booted with must be noted first, since the console is not read once there are any.
        host_keys(self, host)?;
        add_keys(self, &host.server, labels::HOST_KEY, &keys).map(drop)
    }

    fn started(host: &RunningHost) -> Option<Timestamp> {
        host.server.updated.parse().ok()
    }

    fn console(&self, host: &RunningHost) -> String {
        server::console(&self.api, &host.server.id).unwrap_or_default()
    }

    fn public_address(&self, machine: &str) -> Result<Option<String>> {
        let inventory = Inventory::of_hosts(self, &[Kind::FloatingIp])?;
        Ok(inventory.floating_ip(machine).map(String::from))
    }
}

pub fn inventory(project: &Project) -> Result<Inventory> {
    Inventory::of_hosts(project, &[Kind::Server, Kind::FloatingIp])
}

/// What `ssh` is given.
pub fn address<'s>(project: &Project, inventory: &'s Inventory, server: &'s Server) -> &'s str {
    let floating = inventory.floating_ip(labels::read(server, labels::HOST));
    let floating = floating.filter(|_| project.cloud.is_public);
    floating.or(server.address()).unwrap_or_default()
}

/// Returns whether the server lacked any of the keys.
fn add_keys(project: &Project, server: &Server, prefix: &str, keys: &[String]) -> Result<bool> {
    let mut items = Labels::from_iter(keys.iter().map(|key| boot::key_item(prefix, key)));
    items.retain(|name, key| server.metadata.get(name) != Some(key));
    if !items.is_empty() {
        let path = format!("servers/{}/metadata", server.id);
        project.api.call(
            Service::Compute,
            Method::POST,
            &path,
            &json!({"metadata": items}),
        )?;
    }
    Ok(!items.is_empty())
}

/// Another host that runs: one with a floating IP if there is any, and rather a controller.
fn neighbour<'s>(inventory: &'s Inventory, machine: &str) -> Option<&'s str> {
    let name = |server: &'s Server| labels::read(server, labels::HOST);
    let others = inventory
        .servers
        .iter()
        .filter(|server| server.is_running() && name(server) != machine);
    let rank = |server: &&'s Server| {
        (
            inventory.floating_ip(name(server)).is_none(),
            labels::read(server, labels::CONTROLS).is_empty(),
        )
    };
    others.min_by_key(rank).map(name)
}

/// A `ProxyCommand` that goes on from where this `ssh` logs in.
fn through(ssh: &Command) -> String {
    let words = ssh
        .get_args()
        .map(|word| quoted(&word.to_string_lossy()).replace('%', "%%"));
    let words = Vec::from_iter(words).join(" ");
    format!("ssh -oBatchMode=yes -oConnectTimeout=15 -oServerAliveInterval=10 -W %h:%p {words}")
}

/// As in `known_hosts`. They are learnt once, and then kept in its metadata, since a console's log is cut.
fn host_keys(project: &Project, host: &RunningHost) -> Result<Vec<String>> {
    let RunningHost { server, inventory } = host;
    let items = server.metadata.iter();
    let noted = items.filter(|(name, key)| name.starts_with(labels::HOST_KEY) && is_key(key));
    let noted = Vec::from_iter(noted.map(|(_, key)| key.clone()));
    if !noted.is_empty() {
        return Ok(noted);
    }
    let machine = labels::read(server, labels::HOST);
    let heading = format!("slurmyard-host-key {} ", labels::read(server, labels::ROOT));
    let keys = wait::until(
        &format!("{machine}'s host key"),
        login::deadline::<Project>(host),
        || {
            let keys = match server::console(&project.api, &server.id) {
                Ok(console) => keys_after(&heading, &console),
                Err(error) if matches!(error.reason, Reason::Conflict | Reason::Unknown) => {
                    Vec::new()
                }
                Err(error) if error.reason != Reason::Unsupported => {
                    bail!("can't read {machine}'s console log: {error}")
                }
                Err(error) => scan(project, inventory, server)
                    .with_context(|| format!("can't read {machine}'s console log: {error}"))?,
            };
            if keys.is_empty() {
                std::thread::sleep(Duration::from_millis(300));
                return Ok(Poll::Pending(
                    "the host's image needs cloud-init, which runs the script that prints the key"
                        .into(),
                ));
            }
            Ok(Poll::Ready(keys))
        },
    )?;
    add_keys(project, server, labels::HOST_KEY, &keys)?;
    Ok(keys)
}

/// Bare metal has no console log, so the primary controller asks it, inside the cluster's network.
fn scan(project: &Project, inventory: &Inventory, server: &Server) -> Result<Vec<String>> {
    let is_primary = |other: &&Server| {
        labels::read(other, labels::CONTROLS) == "primary" && other.id != server.id
    };
    let (Some(primary), Some(address)) =
        (inventory.servers.iter().find(is_primary), server.address())
    else {
        bail!("no other host is a primary controller that could fetch the host's key");
    };
    let name = labels::read(primary, labels::HOST);
    let session = login::session(project, name)?;
    let found = session.output(&Run::new(["ssh-keyscan", "-t", "ed25519", "--", address]))?;
    Ok(keys_after(&format!("{address} "), &found.stdout))
}

fn keys_after(heading: &str, log: &str) -> Vec<String> {
    let keys = log
        .lines()
        .filter_map(|line| Some(line.split_once(heading)?.1.trim()));
    let mut keys = Vec::from_iter(keys.filter(|key| is_key(key)).map(String::from));
    keys.dedup();
    keys
}

fn is_key(text: &str) -> bool {
    let is_base64 = |text: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
    };
    let key = text.strip_prefix("ssh-ed25519 ");
    key.is_some_and(|key| key.len() == KEY_LENGTH && is_base64(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_key_of_this_root_is_taken_from_the_console() {
        let key = |letter: &str| format!("ssh-ed25519 {}", letter.repeat(KEY_LENGTH));
        let (old, new) = (key("A"), key("B"));
        let log = format!(
            "key 01 {old}\r\n[ 9.1] cloud-init[7]: key 02 {new:.40}[ 9.2] eth0: up\r\n[ 9.3] cloud-init[7]: key 02 {new}\r\n"
        );
        assert_eq!(keys_after("key 02 ", &log), [new]);
    }
}
