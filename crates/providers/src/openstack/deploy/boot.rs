//! A host's server: made, started, rebuilt for a new image, or replaced for any other change. Pure.

use anyhow::{Context, Result, bail, ensure};
use host::{Action, Change, Cost, Subject};
use serde_json::{Value, json};
use spec::Role;

use super::hosts::Host;
use super::steps::{Deed, Stage, Step};
use super::survey::{Kind, Survey};
use crate::common::disks::{self, DataDisk};
use crate::common::{items, number, text};
use crate::openstack::api::{self, Method, Service};
use crate::openstack::boot_volume;
use crate::openstack::mark::{self, Marks};
use crate::openstack::server::{self, Making, Root};

/// What one `up` brings along. `plan` has none of it.
#[derive(Default)]
pub struct Start<'s> {
    pub public_key: &'s str,
    /// The mark of the roots that it makes.
    pub root: &'s str,
    /// The hosts that were agreed to be replaced. Each gets a new root, whether or not it has changed.
    pub replaced: &'s [&'s str],
}

pub fn steps(host: &Host<'_>, start: &Start<'_>) -> Result<Vec<Step>> {
    let (survey, name) = (&host.scene.survey, host.machine.name);
    let change = |action| Change::new(action, Subject::Machine);
    let Some(found) = survey.of_host(Kind::Server, name) else {
        let flavor = host.server.flavors.join("");
        return Ok(vec![
            creation(host, start)?.shown(Some(change(Action::Add).detail(flavor))),
        ]);
    };
    let (status, is_new) = (
        server::status(found),
        mark::read(found, mark::ROOT) == start.root,
    );
    ensure!(
        !(is_new && status == "ERROR" && server::task(found).is_none()),
        "OpenStack could not start {name}: {}",
        server::fault(found)
    );
    let anew = |change| {
        Ok(vec![
            retirement(survey, found, has_data(survey, found)),
            creation(host, start)?.shown(Some(change)),
        ])
    };
    let has_never_run = status == "ERROR" && found["OS-SRV-USG:launched_at"].is_null();
    if has_never_run || server::is_going(found) || status == "SOFT_DELETED" {
        return anew(change(Action::Add).detail("its last server has failed or is deleted"));
    }
    let replacement = |why: String| change(Action::Change).cost(Cost::Replace).detail(why);
    if mark::read(found, mark::SHAPE) != shape(host) {
        return anew(replacement(
            "its flavor, zone, volumes or roles have changed".into(),
        ));
    }
    let (old, new) = (mark::read(found, mark::IMAGE), &host.server.image);
    if old != new || !server::has_its_image(found) || start.replaced.contains(&name) && !is_new {
        let change = replacement(format!("its image: {} -> {new}", api::one_line(old)));
        // Only the latest releases of Nova can rebuild a server that boots from a volume.
        if host.server.boot_disk_gib.is_some() {
            return anew(change);
        }
        let step = rebuilding(host, start, found)?;
        let is_busy = server::task(found).is_some();
        let step = if is_busy {
            Step::wait(Stage::Boot, Kind::Server, found)
        } else {
            step
        };
        return Ok(vec![step.shown(Some(change))]);
    }
    let starting = |why: &str| Some(change(Action::Start).drift(true).detail(why));
    let action = match status {
        "ACTIVE" if server::task(found) != Some("powering-off") => return upkeep(host, found),
        _ if server::is_running(found) && status != "ACTIVE" => return Ok(Vec::new()),
        _ if server::task(found).is_some()
            || server::is_starting(found)
            || server::is_restarting(found) =>
        {
            return Ok(vec![
                Step::wait(Stage::Boot, Kind::Server, found).shown(starting("it is starting")),
            ]);
        }
        "SHUTOFF" => json!({"os-start": null}),
        "PAUSED" => json!({"unpause": null}),
        "SUSPENDED" => json!({"resume": null}),
        "SHELVED" | "SHELVED_OFFLOADED" => json!({"unshelve": null}),
        "ERROR" => json!({"reboot": {"type": "HARD"}}),
        _ => bail!("{name} is {status} in Nova; bring it back there first"),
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

/// Of one that runs.
fn upkeep(host: &Host<'_>, found: &Value) -> Result<Vec<Step>> {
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
    if mark::read(found, mark::CONTROLS) != controls(host) {
        let body = json!({"metadata": {mark::CONTROLS: controls(host)}});
        steps.push(on("change", "/metadata", body).detail("its roles"));
    }
    let attached = items(&found["os-extended-volumes:volumes_attached"]);
    for id in volumes(host)
        .into_iter()
        .filter(|id| attached.iter().all(|it| it["id"] != *id))
    {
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
        step.deed,
        Deed::Call {
            verb: "make" | "rebuild",
            ..
        }
    )
}

pub fn has_data(survey: &Survey, server: &Value) -> bool {
    let attached = items(&server["os-extended-volumes:volumes_attached"]);
    attached.iter().any(|it| {
        survey
            .all(Kind::Volume)
            .any(|volume| volume["id"] == it["id"])
    })
}

/// The next step to a server's end. Nova deletes as a power cut does, so data calls for a shutdown first.
pub fn retirement(survey: &Survey, found: &Value, keeps_data: bool) -> Step {
    let on = |verb, call| Step::on(Stage::Retire, Kind::Server, found, verb, call);
    let step = match (server::task(found), server::removal(found)) {
        _ if let Some(volume) = survey.left_volume(found) => match boot_volume::is_changing(volume)
        {
            true => Step::wait(Stage::Retire, Kind::Volume, volume),
            false => Step::delete(Stage::Retire, Kind::Volume, volume),
        },
        (_, None) | (Some("powering-off"), _) => Step::wait(Stage::Retire, Kind::Server, found),
        (None, _) if keeps_data && server::is_running(found) => {
            on("stop", (Method::POST, "/action", json!({"os-stop": null})))
        }
        (_, Some(call)) => Step {
            deed: Deed::call("delete", Service::Compute, call),
            ..Step::delete(Stage::Retire, Kind::Server, found)
        },
    };
    let freed = |key| -i64::try_from(number(&found["flavor"][key])).unwrap_or(0);
    let step = step
        .needs("server", -1)
        .needs("cores", freed("vcpus"))
        .needs("ram", freed("ram"));
    step.shown(None)
}

/// A key pair is one user's, so each operator who makes a host has their own.
pub fn key_pair(survey: &Survey, public_key: &str) -> Option<Step> {
    let name = key_name(survey, public_key);
    let is_there = survey
        .key_pairs
        .iter()
        .any(|it| public_key.is_empty() || *it == name);
    let body = json!({"keypair": {"name": name, "public_key": public_key}});
    let deed = Deed::call(
        "make",
        Service::Compute,
        (Method::POST, "os-keypairs".into(), body),
    );
    (!is_there).then(|| Step::new(Stage::Subnet, Action::Add, "key pair".into(), deed))
}

fn key_name(survey: &Survey, public_key: &str) -> String {
    survey.owner.prefix() + &mark::digest(&public_key, 8)
}

/// The metadata item that holds an SSH key.
pub fn key_item(prefix: &str, key: &str) -> (String, String) {
    (format!("{prefix}{}", mark::digest(&key, 8)), key.into())
}

fn creation(host: &Host<'_>, start: &Start<'_>) -> Result<Step> {
    let (scene, name) = (host.scene, host.scene.named(host.machine.name));
    let flavor = host
        .server
        .flavors
        .first()
        .and_then(|it| scene.catalog.flavor(it));
    let (flavor, script) = (
        flavor.context("its flavor was not looked up")?,
        script(host, start),
    );
    let mut body = root(host, start, &script, Marks::new())?.new_server(&Making {
        name: &name,
        flavor: &flavor.id,
        zone: host.server.zones.first().map(String::as_str),
        boot_disk_gib: host.server.boot_disk_gib,
        volumes: &volumes(host),
    });
    // Only one server can have the port, so no host can run twice.
    let port = scene
        .survey
        .of_host(Kind::Port, host.machine.name)
        .map(api::id);
    body["server"]["networks"] = json!([{"port": port}]);
    body["server"]["key_name"] = key_name(&scene.survey, start.public_key).into();
    let mut step = Step::make(Stage::Boot, Kind::Server, &name, body["server"].take());
    let own = host
        .disks
        .iter()
        .filter_map(|it| scene.survey.get(Kind::Volume, &it.purpose));
    if let Some(volume) = own.into_iter().find(|it| it["status"] == "detaching") {
        step.deed = Step::wait(Stage::Boot, Kind::Volume, volume).deed;
    }
    if let Some(gib) = host.server.boot_disk_gib {
        step = step.needs("volume", 1).needs("gigabytes", gib as i64);
    }
    Ok(step
        .needs("cores", flavor.cpus.into())
        .needs("ram", flavor.memory_mib as i64))
}

fn rebuilding(host: &Host<'_>, start: &Start<'_>, found: &Value) -> Result<Step> {
    // Other operators' keys and the site's own items stay. The new root will tell of its host key.
    let items = found["metadata"].as_object().into_iter().flatten();
    let kept = items.filter(|(key, _)| !key.starts_with(mark::HOST_KEY));
    let kept = kept
        .map(|(key, value)| (key.clone(), text(value).into()))
        .collect();
    let mut body = root(host, start, &script(host, start), kept)?.rebuild();
    body["rebuild"]["key_name"] = key_name(&host.scene.survey, start.public_key).into();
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
    mut marks: Marks,
) -> Result<Root<'r>> {
    let name = host.machine.name;
    let image = host.scene.catalog.image(host.server);
    marks.extend(host.scene.survey.owner.marks(&[
        (mark::KIND, "host"),
        (mark::HOST, name),
        (mark::SHAPE, &shape(host)),
        (mark::IMAGE, &host.server.image),
        (mark::ROOT, start.root),
        (mark::CONTROLS, controls(host)),
    ]));
    marks.extend([key_item(mark::OPERATOR, start.public_key)]);
    Ok(Root {
        image: image.with_context(|| format!("{name} can't be given a root disk"))?,
        hostname: name,
        script,
        marks,
    })
}

fn script(host: &Host<'_>, start: &Start<'_>) -> String {
    let (address, port) = host.scene.metadata;
    let first = include_str!("first.sh").replacen("#!/bin/sh\n", "", 1);
    let first = first
        .replace("@ROOT@", start.root)
        .replace("@METADATA@", &format!("{address}:{port}"));
    // A disk's serial number is its volume's id, which some buses cut short.
    let device =
        |it: &DataDisk| format!("*{:.20}*", host.scene.survey.id(Kind::Volume, &it.purpose));
    disks::host_script(&host.disks, device, &first)
}

fn volumes<'h>(host: &'h Host<'_>) -> Vec<&'h str> {
    let disks = host.disks.iter();
    disks
        .map(|it| host.scene.survey.id(Kind::Volume, &it.purpose))
        .collect()
}

/// What a rebuild can't change.
fn shape(host: &Host<'_>) -> String {
    let (server, folders) = (
        host.server,
        Vec::from_iter(host.disks.iter().map(|it| &it.folders)),
    );
    let port = host
        .scene
        .survey
        .of_host(Kind::Port, host.machine.name)
        .map(api::id);
    mark::digest(
        &(
            &server.flavors,
            server.zones.first(),
            server.boot_disk_gib,
            volumes(host),
            folders,
            port,
        ),
        12,
    )
}

fn controls(host: &Host<'_>) -> &'static str {
    match host.machine.has(Role::Control) {
        true if host.scene.cluster.control_host() == host.machine.name => "primary",
        true => "backup",
        false => "",
    }
}
