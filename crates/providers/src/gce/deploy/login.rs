//! SSH to the hosts. The operator's key goes in, and the host's key comes out, through Google's API.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use host::wait::{self, Poll};
use serde_json::Value;
use spec::features::gce::Access;

use super::steps::{Deed, Step};
use super::survey::{self, Kind};
use super::{Google, hosts, locked};
use crate::Places;
use crate::Provider;
use crate::common::login::{self as shared, BOOT_DEADLINE, Login, USUAL_DEADLINE};
use crate::common::operator;
use crate::gce::api::{self, Reason, text};
use crate::gce::mark::{self, Owner};
use crate::ssh::Ssh;

/// The item of metadata with the public keys that a host has from its earlier root.
const KEPT_KEYS: &str = "slurmyard-host-keys";

pub fn own_folder(places: &Places) -> Result<PathBuf> {
    operator::folder(places, "gce")
}

pub fn public_key(places: &Places) -> Result<String> {
    operator::public_key(&own_folder(places)?)
}

pub fn public_address(vm: &Value) -> Option<&str> {
    vm["networkInterfaces"][0]["accessConfigs"][0]["natIP"].as_str()
}

/// What `ssh` is given.
pub fn address<'v>(google: &Google, vm: &'v Value) -> &'v str {
    let public = public_address(vm).filter(|_| google.gce.access == Access::Public);
    public.unwrap_or(text(&vm["networkInterfaces"][0]["networkIP"]))
}

/// Anybody but root logs in with their own keys.
pub fn interactive(google: &Google, machine: &str, user: Option<&str>) -> Result<Command> {
    if user.is_none_or(|user| user == "root") {
        return when_admitted(google, machine)?
            .ssh
            .ssh(machine, Some("root"));
    }
    let vm = booted(google, machine)?;
    connect(google, machine, &vm, Vec::new())?.ssh(machine, user)
}

/// It may be broken, which is when the operator most needs to get in.
pub fn when_admitted(google: &Google, machine: &str) -> Result<Arc<Login>> {
    let login = open(google, machine)?;
    login.await_admission(machine)?;
    Ok(login)
}

pub fn when_ready(google: &Google, machine: &str) -> Result<Arc<Login>> {
    let login = open(google, machine)?;
    let ready = login.await_disks(machine, deadline(&login.vm));
    ready.map_err(|error| with_console(google, &login.vm, error))?;
    Ok(login)
}

/// Also grows its file systems to fill their disks.
pub fn after_change(google: &Google, machine: &str) -> Result<()> {
    when_ready(google, machine)?.grow_disks(machine)
}

fn open(google: &Google, machine: &str) -> Result<Arc<Login>> {
    if let Some(login) = locked(&google.logins).get(machine) {
        return Ok(login.clone());
    }
    let vm = booted(google, machine)?;
    let is_key_new =
        add_key(google, &vm).with_context(|| format!("can't give {machine} your SSH key"))?;
    let ssh = connect(
        google,
        machine,
        &vm,
        shared::identity(&own_folder(&google.places)?),
    )?;
    let login = Arc::new(Login::new(ssh, vm, is_key_new));
    locked(&google.logins).insert(machine.into(), login.clone());
    Ok(login)
}

fn booted(google: &Google, machine: &str) -> Result<Value> {
    let listed = survey::hosts(google)?;
    let listed = listed
        .iter()
        .find(|vm| mark::read(vm, mark::HOST) == machine);
    let listed =
        listed.with_context(|| format!("there is no host {machine}; run `slurmyard up`"))?;
    wait::until(&format!("{machine} to run"), BOOT_DEADLINE, || {
        let vm = google.api.get(api::path_of(&listed["selfLink"]), &[])?;
        match text(&vm["status"]) {
            "RUNNING" => Ok(Poll::Ready(vm)),
            status @ ("PROVISIONING" | "STAGING" | "REPAIRING") => {
                Ok(Poll::Pending(format!("it is {status}")))
            }
            status => bail!("{machine} is {status}; run `slurmyard up`"),
        }
    })
}

/// Says whether it lacked it.
fn add_key(google: &Google, vm: &Value) -> Result<bool> {
    let line = format!("root:{}", public_key(&google.places)?);
    let has_it = |vm: &Value| hosts::metadata(vm, "ssh-keys").lines().any(|it| it == line);
    if has_it(vm) {
        return Ok(false);
    }
    edit_metadata(google, vm, "ssh-keys", &|old| {
        let others = old.lines().filter(|it| *it != line);
        Vec::from_iter(others.chain([&*line])).join("\n")
    })?;
    Ok(true)
}

/// The guest agent publishes only the keys that a VM first booted with.
pub fn trust(google: &Google, machine: &str, keys: &[String]) -> Result<()> {
    edit_metadata(google, &booted(google, machine)?, KEPT_KEYS, &|_| {
        keys.join("\n")
    })?;
    locked(&google.logins).remove(machine);
    Ok(())
}

fn edit_metadata(
    google: &Google,
    vm: &Value,
    key: &str,
    edit: &dyn Fn(&str) -> String,
) -> Result<()> {
    let owner = Owner {
        cluster: google.name.clone(),
        id: mark::read(vm, mark::ID).into(),
        region: google.gce.region.clone(),
    };
    wait::until("its metadata", USUAL_DEADLINE, || {
        let vm = google.api.get(api::path_of(&vm["selfLink"]), &[])?;
        let value = edit(hosts::metadata(&vm, key));
        let deed = Deed::Call("setMetadata", hosts::with_metadata(&vm, key, &value));
        match Step::on(Kind::Vm, &vm, deed).attempt(google, &owner)? {
            Ok(()) => Ok(Poll::Ready(())),
            // Another operator was first.
            Err(refusal) if refusal.reason == Reason::Busy => Ok(Poll::Pending(refusal.text)),
            Err(refusal) => Err(refusal.into()),
        }
    })
}

fn connect(google: &Google, machine: &str, vm: &Value, mut options: Vec<String>) -> Result<Ssh> {
    let (alias, gce) = (format!("{}-{machine}", google.name), &google.gce);
    let keys = host_keys(google, machine, vm).map_err(|error| with_console(google, vm, error))?;
    let known = own_folder(&google.places)?.join(format!("known_hosts/{}.{alias}", gce.project));
    options.extend(shared::pin(&known, &alias, &keys)?);
    let zone = survey::zone_of(vm);
    let address = address(google, vm);
    ensure!(
        address.parse::<std::net::Ipv4Addr>().is_ok()
            && [zone, machine].concat().chars().all(is_plain),
        "Google gives {machine} no usable address"
    );
    let proxy = match &google.rehearsal {
        Some(rehearsal) => Some(rehearsal.proxy_command.clone()),
        None => (gce.access == Access::Iap).then(|| {
            format!(
                "gcloud compute start-iap-tunnel {alias} 22 --listen-on-stdin --project={} --zone={zone} --verbosity=error",
                gce.project
            )
        }),
    };
    options.extend(proxy.map(|command| format!("-oProxyCommand={command}")));
    let access = spec::SshAccess {
        user: Some("root".into()),
        config: match google.rehearsal {
            Some(_) => Some("/dev/null".into()),
            None => gce.ssh.config.clone(),
        },
    };
    Ssh::to_one(
        machine,
        address,
        &access,
        options,
        google.places.binary.clone(),
    )
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}

/// As in `known_hosts`. The guest agent publishes them on the first boot.
fn host_keys(google: &Google, machine: &str, vm: &Value) -> Result<Vec<String>> {
    let path = format!("{}/getGuestAttributes", api::path_of(&vm["selfLink"]));
    wait::until(&format!("{machine}'s host key"), deadline(vm), || {
        let found = api::absent_is_fine(google.api.get(&path, &[("queryPath", "hostkeys/")]))?
            .unwrap_or_default();
        let is_word =
            |it: &str| !it.is_empty() && it.chars().all(|c| is_plain(c) || "+/=@.".contains(c));
        let keys = api::items(&found["queryValue"]["items"]).iter();
        let keys = keys.map(|it| [text(&it["key"]), text(&it["value"])]);
        let kept = hosts::metadata(vm, KEPT_KEYS).lines();
        let keys = keys.chain(kept.filter_map(|it| it.split_once(' ').map(<[_; 2]>::from)));
        let keys = Vec::from_iter(
            keys.filter(|it| it.iter().all(|it| is_word(it)))
                .map(|it| it.join(" ")),
        );
        if keys.is_empty() {
            std::thread::sleep(Duration::from_millis(200));
            return Ok(Poll::Pending(
                "its image needs Google's guest agent, which publishes it".into(),
            ));
        }
        Ok(Poll::Ready(keys))
    })
}

fn deadline(vm: &Value) -> Duration {
    let times = ["lastStartTimestamp", "creationTimestamp"];
    shared::deadline(times.iter().find_map(|it| text(&vm[it]).parse().ok()))
}

fn with_console(google: &Google, vm: &Value, error: anyhow::Error) -> anyhow::Error {
    let path = format!("{}/serialPort", api::path_of(&vm["selfLink"]));
    let output = google
        .api
        .get(&path, &[("start", "-8192")])
        .unwrap_or_default();
    shared::with_console(error, text(&output["contents"]))
}
