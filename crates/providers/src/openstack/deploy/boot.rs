//! A host's server: made, started, rebuilt for a new image, or replaced for any other change. Pure.

use anyhow::{Context, Result, bail, ensure};
use host::{Action, Change, Cost, Subject};
use serde_json::json;

use super::hosts::Host;
use super::inventory::{Inventory, Kind};
use super::steps::{Operation, Stage, Step};
use crate::cloud::disks::{self, DataDisk};

use crate::openstack::api::{self, Method, Service};
use crate::openstack::boot_volume;
use crate::openstack::labels::{self, Labels};
use crate::openstack::server::{Root, Server, ServerSpec};

/// What only `up` knows, and `plan` leaves empty.
#[derive(Default)]
pub struct Start<'s> {
    pub public_key: &'s str,
    /// The label of the root disks that this `up` creates.
    pub root: &'s str,
    /// The hosts that were agreed to be replaced. Each is reinstalled, whether or not it has changed.
    pub replaced: &'s [&'s str],
}

pub fn steps(host: &Host<'_>, start: &Start<'_>) -> Result<Vec<Step>> {
    let (inventory, name) = (&host.inputs.inventory, host.machine.name);
    let change = |action| Change::new(action, Subject::Machine);
    let Some(found) = inventory.host_server(name) else {
        let flavor = host.server.flavors.join("");
        return Ok(vec![
            creation(host, start)?.shown(Some(change(Action::Add).detail(flavor))),
        ]);
    };
    let (status, is_new) = (
        found.status(),
        labels::read(found, labels::ROOT) == start.root,
    );
    ensure!(
        !(is_new && status == "ERROR" && found.task().is_none()),
        "OpenStack could not start {name}: {}",
        found.fault()
    );
    let anew = |change| {
        Ok(vec![
            deletion(inventory, found, has_data(inventory, found)),
            creation(host, start)?.shown(Some(change)),
        ])
    };
    let has_never_run = status == "ERROR" && found.launched_at.is_none();
    if has_never_run || found.is_deleting() || status == "SOFT_DELETED" {
        return anew(change(Action::Add).detail("its last server has failed or is deleted"));
    }
    let replacement = |why: String| change(Action::Change).cost(Cost::Replace).detail(why);
    if labels::read(found, labels::SHAPE) != shape(host) {
        return anew(replacement(
            "its flavor, zone, volumes or roles have changed".into(),
        ));
    }
    let (old, new) = (labels::read(found, labels::IMAGE), &host.server.image);
    if old != new || !found.has_its_image() || start.replaced.contains(&name) && !is_new {
        let change = replacement(format!("its image: {} -> {new}", api::one_line(old)));
        // Only the latest releases of Nova can rebuild a server that boots from a volume.
        if host.server.boot_disk_gib.is_some() {
            return anew(change);
        }
        let step = rebuilding(host, start, found)?;
        let is_busy = found.task().is_some();
        let step = if is_busy {
            Step::wait(Stage::Boot, Kind::Server, found)
        } else {
            step
        };
        return Ok(vec![step.shown(Some(change))]);
    }
    let starting = |why: &str| Some(change(Action::Start).drift(true).detail(why));
    let action = match status {
        "ACTIVE" if found.task() != Some("powering-off") => return upkeep(host, found),
        _ if found.is_running() && status != "ACTIVE" => return Ok(Vec::new()),
        _ if found.task().is_some() || found.is_starting() || found.is_restarting() => {
            return Ok(vec![
                Step::wait(Stage::Boot, Kind::Server, found).shown(starting("it is starting")),
            ]);
        }
        "SHUTOFF" => json!({"os-start": null}),
        "PAUSED" => json!({"unpause": null}),
        "SUSPENDED" => json!({"resume": null}),
        "SHELVED" | "SHELVED_OFFLOADED" => json!({"unshelve": null}),
        "ERROR" => json!({"reboot": {"type": "HARD"}}),
        _ => bail!(
            "{name} is {status} in Nova; make the server ACTIVE, and run `slurmyard up` again"
        ),
    };
    let step = Step::on(
        Stage::Boot,
        Kind::Server,
        found,
        "start",
        (Method::POST, "/action", action),
    );
    Ok(vec![step.shown(starting(&format!("it is {status}")))])
}

/// The steps for a server that is running.
fn upkeep(host: &Host<'_>, found: &Server) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    let on = |verb, rest, body| {
        Step::on(
            Stage::Boot,
            Kind::Server,
            found,
            verb,
            (Method::POST, rest, body),
        )
    };
    if labels::read(found, labels::CONTROLS) != controls(host) {
        let body = json!({"metadata": {labels::CONTROLS: controls(host)}});
        steps.push(on("change", "/metadata", body).detail("its roles"));
    }

    for id in volumes(host).into_iter().filter(|id| !found.has_volume(id)) {
        let body = json!({"volumeAttachment": {"volumeId": id}});
        steps.push(
            on("attach a volume to", "/os-volume_attachments", body)
                .detail("a volume is not attached"),
        );
    }
    Ok(steps)
}

pub fn gives_root(step: &Step) -> bool {
    matches!(
        step.work.operation,
        Operation::Call {
            verb: "make" | "rebuild",
            ..
        }
    )
}

pub fn has_data(inventory: &Inventory, server: &Server) -> bool {
    (inventory.volumes.iter()).any(|volume| server.has_volume(&volume.id))
}

/// The next step in deleting a server. Nova deletes as a power cut does, so data calls for a shutdown first.
pub fn deletion(inventory: &Inventory, found: &Server, keeps_data: bool) -> Step {
    let on = |verb, call| Step::on(Stage::DeleteServers, Kind::Server, found, verb, call);
    let step = match (found.task(), found.removal()) {
        _ if let Some(volume) = inventory.left_volume(found) => {
            match boot_volume::is_changing(volume) {
                true => Step::wait(Stage::DeleteServers, Kind::Volume, volume),
                false => Step::delete(Stage::DeleteServers, Kind::Volume, volume),
            }
        }
        (_, None) | (Some("powering-off"), _) => {
            Step::wait(Stage::DeleteServers, Kind::Server, found)
        }
        (None, _) if keeps_data && found.is_running() => {
            on("stop", (Method::POST, "/action", json!({"os-stop": null})))
        }
        (_, Some(call)) => {
            let mut step = Step::delete(Stage::DeleteServers, Kind::Server, found);
            step.work.operation = Operation::call("delete", Service::Compute, call);
            step
        }
    };
    let freed = |amount: u64| -i64::try_from(amount).unwrap_or(0);
    let step = step
        .needs("server", -1)
        .needs("cores", freed(found.flavor.vcpus))
        .needs("ram", freed(found.flavor.ram));
    step.shown(None)
}

/// A key pair is one user's, so each operator who makes a host has their own.
pub fn key_pair(inventory: &Inventory, public_key: &str) -> Option<Step> {
    let name = key_name(inventory, public_key);
    let is_there = inventory
        .key_pairs
        .iter()
        .any(|pair| public_key.is_empty() || *pair == name);
    let body = json!({"keypair": {"name": name, "public_key": public_key}});
    let operation = Operation::call(
        "make",
        Service::Compute,
        (Method::POST, "os-keypairs".into(), body),
    );
    (!is_there).then(|| Step::new(Stage::Subnet, Action::Add, "key pair".into(), operation))
}

fn key_name(inventory: &Inventory, public_key: &str) -> String {
    inventory.owner.prefix() + &labels::digest(&public_key, 8)
}

/// The metadata item that holds an SSH key.
pub fn key_item(prefix: &str, key: &str) -> (String, String) {
    (format!("{prefix}{}", labels::digest(&key, 8)), key.into())
}

fn creation(host: &Host<'_>, start: &Start<'_>) -> Result<Step> {
    let (inputs, name) = (host.inputs, host.inputs.named(host.machine.name));
    let flavor = host
        .server
        .flavors
        .first()
        .and_then(|flavor| inputs.catalog.flavor(flavor));
    let (flavor, script) = (
        flavor.context("the host's flavor was not looked up")?,
        script(host, start),
    );
    let mut body = root(host, start, &script, Labels::new())?.new_server(&ServerSpec {
        name: &name,
        flavor: &flavor.id,
        zone: host.server.zones.first().map(String::as_str),
        boot_disk_gib: host.server.boot_disk_gib,
        volumes: &volumes(host),
    });
    // Only one server can have the port, so no host can run twice.
    body["server"]["networks"] = json!([{"port": host.port_id()}]);
    body["server"]["key_name"] = key_name(&inputs.inventory, start.public_key).into();
    let mut step = Step::make(Stage::Boot, Kind::Server, &name, body["server"].take());
    let mut own = host
        .disks
        .iter()
        .filter_map(|disk| inputs.inventory.volume(&disk.purpose));
    if let Some(volume) = own.find(|volume| volume.status == "detaching") {
        step.work.operation = Step::wait(Stage::Boot, Kind::Volume, volume).work.operation;
    }
    if let Some(gib) = host.server.boot_disk_gib {
        step = step.needs("volume", 1).needs("gigabytes", gib as i64);
    }
    Ok(step
        .needs("cores", flavor.cpus.into())
        .needs("ram", flavor.memory_mib as i64))
}

fn rebuilding(host: &Host<'_>, start: &Start<'_>, found: &Server) -> Result<Step> {
    // Other operators' keys and the site's own items stay. The new root will tell of its host key.
    let mut kept = found.metadata.clone();
    kept.retain(|key, _| !key.starts_with(labels::HOST_KEY));
    let mut body = root(host, start, &script(host, start), kept)?.rebuild();
    body["rebuild"]["key_name"] = key_name(&host.inputs.inventory, start.public_key).into();
    Ok(Step::on(
        Stage::Boot,
        Kind::Server,
        found,
        "rebuild",
        (Method::POST, "/action", body),
    ))
}

fn root<'r>(
    host: &'r Host<'_>,
    start: &Start<'_>,
    script: &'r str,
    mut labels: Labels,
) -> Result<Root<'r>> {
    let name = host.machine.name;
    let image = host.inputs.catalog.image(host.server);
    labels.extend(host.inputs.inventory.owner.labels(&[
        (labels::KIND, "host"),
        (labels::HOST, name),
        (labels::SHAPE, &shape(host)),
        (labels::IMAGE, &host.server.image),
        (labels::ROOT, start.root),
        (labels::CONTROLS, controls(host)),
    ]));
    labels.extend([key_item(labels::OPERATOR, start.public_key)]);
    Ok(Root {
        image: image.with_context(|| format!("{name} can't be given a root disk"))?,
        hostname: name,
        script,
        labels,
    })
}

fn script(host: &Host<'_>, start: &Start<'_>) -> String {
    let (address, port) = host.inputs.metadata;
    let first = include_str!("first.sh").replacen("#!/bin/sh\n", "", 1);
    let first = first
        .replace("@ROOT@", start.root)
        .replace("@METADATA@", &format!("{address}:{port}"));
    // A disk's serial number is its volume's id, which some buses cut short.
    let device = |disk: &DataDisk| {
        format!(
            "*{:.20}*",
            host.inputs.inventory.id(Kind::Volume, &disk.purpose)
        )
    };
    disks::host_script(&host.disks, device, &first)
}

fn volumes<'h>(host: &'h Host<'_>) -> Vec<&'h str> {
    let disks = host.disks.iter();
    disks
        .map(|disk| host.inputs.inventory.id(Kind::Volume, &disk.purpose))
        .collect()
}

/// What a rebuild can't change.
fn shape(host: &Host<'_>) -> String {
    let (server, folders) = (
        host.server,
        Vec::from_iter(host.disks.iter().map(|disk| &disk.folders)),
    );

    labels::digest(
        &(
            &server.flavors,
            server.zones.first(),
            server.boot_disk_gib,
            volumes(host),
            folders,
            host.port_id(),
        ),
        12,
    )
}

fn controls(host: &Host<'_>) -> &'static str {
    labels::controls(host.inputs.cluster, &host.machine).unwrap_or_default()
}
