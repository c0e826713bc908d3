//! SSH to hosts on Compute Engine: keys go in through metadata, and come out as guest attributes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use host::wait::{self, Poll};
use jiff::Timestamp;
use serde::Deserialize;
use spec::features::gce::Access;

use super::Google;
use super::inventory::{self, Kind};
use super::steps::{Request, Step};
use crate::cloud::login::{self, BOOT_DEADLINE, HostAccess, Route, USUAL_DEADLINE};
use crate::cloud::operator::Operator;
use crate::gce::api::{self, Instance, Page, Reason};
use crate::gce::labels::{self, Owner};

/// The item of metadata with the public keys that a host has kept from before it was reinstalled.
const KEPT_KEYS: &str = "slurmyard-host-keys";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GuestAttributes {
    query_value: Option<Page<GuestAttribute>>,
}

#[derive(Deserialize)]
struct GuestAttribute {
    key: String,
    #[serde(default)]
    value: String,
}

impl HostAccess for Google {
    type Vm = Instance;

    fn operator(&self) -> &Operator<Instance> {
        &self.operator
    }

    fn scope(&self) -> String {
        self.gce.project.clone()
    }

    fn await_running(&self, machine: &str) -> Result<Instance> {
        let listed = find(self, machine)?
            .with_context(|| format!("there is no host {machine}; run `slurmyard up`"))?;
        wait::until(&format!("{machine} to run"), BOOT_DEADLINE, || {
            let vm: Instance = self.api.get(listed.path(), &[])?;
            match &*vm.status {
                "RUNNING" => Ok(Poll::Ready(vm)),
                status if vm.is_booting() => Ok(Poll::Pending(format!("it is {status}"))),
                status => bail!("{machine} is {status}; run `slurmyard up`"),
            }
        })
    }

    fn authorize(&self, vm: &Instance, public_key: &str) -> Result<bool> {
        let wanted = format!("root:{public_key}");
        if vm.metadata("ssh-keys").lines().any(|line| line == wanted) {
            return Ok(false);
        }
        edit_metadata(self, vm, "ssh-keys", &|old| {
            let others = old.lines().filter(|line| *line != wanted);
            Vec::from_iter(others.chain([&*wanted])).join("\n")
        })?;
        Ok(true)
    }

    fn route(&self, vm: &Instance) -> Result<Route> {
        let (machine, zone, address) =
            (labels::read(vm, labels::HOST), vm.zone(), address(self, vm));
        let host_keys =
            host_keys(self, machine, vm).map_err(|error| login::with_console(self, vm, error))?;
        ensure!(
            address.parse::<std::net::Ipv4Addr>().is_ok()
                && [zone, machine].concat().chars().all(is_plain),
            "Google gives {machine} no usable address; check the VM's network interface"
        );
        let tunnel = || {
            format!(
                "gcloud compute start-iap-tunnel {}-{machine} 22 --listen-on-stdin --project={} --zone={zone} --verbosity=error",
                self.name, self.gce.project
            )
        };
        let (proxy_command, ssh_config) = match &self.rehearsal {
            Some(rehearsal) => (
                Some(rehearsal.proxy_command.clone()),
                Some("/dev/null".into()),
            ),
            None => (
                (self.gce.access == Access::Iap).then(tunnel),
                self.gce.ssh.config.clone(),
            ),
        };
        Ok(Route {
            address: address.into(),
            options: Vec::new(),
            host_keys,
            proxy_command,
            ssh_config,
        })
    }

    /// The guest agent publishes only the keys that a VM first booted with.
    fn add_host_keys(&self, vm: &Instance, keys: &[String]) -> Result<()> {
        edit_metadata(self, vm, KEPT_KEYS, &|_| keys.join("\n"))
    }

    fn started(vm: &Instance) -> Option<Timestamp> {
        let times = [&vm.last_start_timestamp, &vm.creation_timestamp];
        times.iter().find_map(|time| time.parse().ok())
    }

    fn console(&self, vm: &Instance) -> String {
        self.api.console(vm.path(), 8192).unwrap_or_default()
    }

    fn public_address(&self, machine: &str) -> Result<Option<String>> {
        let vm = find(self, machine)?.filter(|_| self.rehearsal.is_none());
        Ok(vm.and_then(|vm| vm.public_address().map(String::from)))
    }
}

/// What `ssh` is given.
pub fn address<'v>(google: &Google, vm: &'v Instance) -> &'v str {
    let public = vm
        .public_address()
        .filter(|_| google.gce.access == Access::Public);
    public.or(vm.internal_address()).unwrap_or_default()
}

fn find(google: &Google, machine: &str) -> Result<Option<Instance>> {
    let mut vms = inventory::hosts(google)?.into_iter();
    Ok(vms.find(|vm| labels::read(vm, labels::HOST) == machine))
}

fn edit_metadata(
    google: &Google,
    vm: &Instance,
    key: &str,
    edit: &dyn Fn(&str) -> String,
) -> Result<()> {
    let owner = Owner {
        cluster: google.name.clone(),
        id: labels::read(vm, labels::ID).into(),
        region: google.gce.region.clone(),
    };
    wait::until(
        &format!("the metadata of {}", vm.name),
        USUAL_DEADLINE,
        || {
            let vm: Instance = google.api.get(vm.path(), &[])?;
            let request = Request::Call(
                "setMetadata",
                vm.with_metadata(key, &edit(vm.metadata(key))),
            );
            match Step::new(Kind::Vm, vm.path(), request).attempt(google, &owner)? {
                Ok(()) => Ok(Poll::Ready(())),
                // Another operator was first.
                Err(error) if error.reason == Reason::Busy => Ok(Poll::Pending(error.text)),
                Err(error) => Err(error.into()),
            }
        },
    )
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}

/// As in `known_hosts`. The guest agent publishes the keys on the first boot.
fn host_keys(google: &Google, machine: &str, vm: &Instance) -> Result<Vec<String>> {
    let path = format!("{}/getGuestAttributes", vm.path());
    let is_word =
        |word: &&str| !word.is_empty() && word.chars().all(|c| is_plain(c) || "+/=@.".contains(c));
    wait::until(
        &format!("{machine}'s host key"),
        login::deadline::<Google>(vm),
        || {
            let found = google
                .api
                .get::<GuestAttributes>(&path, &[("queryPath", "hostkeys/")]);
            let published = api::absent_is_fine(found)?.and_then(|found| found.query_value);
            let keys = published.iter().flat_map(|list| &list.items);
            let keys = keys.map(|item| [&*item.key, &*item.value]);
            let kept = vm.metadata(KEPT_KEYS).lines();
            let keys = keys.chain(kept.filter_map(|line| line.split_once(' ').map(<[_; 2]>::from)));
            let keys = keys.filter(|words| words.iter().all(is_word));
            let keys = Vec::from_iter(keys.map(|words| words.join(" ")));
            if keys.is_empty() {
                std::thread::sleep(Duration::from_millis(200));
                return Ok(Poll::Pending(
                    "the host's image needs Google's guest agent, which publishes the key".into(),
                ));
            }
            Ok(Poll::Ready(keys))
        },
    )
}
