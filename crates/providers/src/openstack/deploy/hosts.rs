//! What each host has beside its server: a port, perhaps a floating IP, and volumes that outlive it. Pure.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use host::{Action, Change, Cost, Subject};
use serde_json::{Value, json};
use spec::features::openstack::Server;
use spec::{Machine, Role};

use super::steps::{Stage, Step};
use super::survey::{Kind, Survey};
use super::{Scene, boot, ground};
use crate::common::disks::{self, DataDisk};
use crate::common::{items, number, text};
use crate::openstack::api::Method;
use crate::openstack::mark;

pub struct Host<'h> {
    pub scene: &'h Scene<'h>,
    pub machine: Machine<'h>,
    pub server: &'h Server,
    pub disks: Vec<DataDisk>,
}

/// With the removal of hosts that have left the file.
pub fn steps(scene: &Scene<'_>, start: &boot::Start<'_>) -> Result<Vec<Step>> {
    let (cluster, cloud) = (scene.cluster, scene.cloud);
    let ground = ground::steps(scene)?.into_iter();
    let mut steps = Vec::from_iter(ground.map(|it| it.under(cluster.control_host())));
    let mut needs_key = false;
    for machine in cluster.machines().take(cluster.hosts.len()) {
        let name = machine.name;
        let sizes = (cloud.state_disk_gib, cloud.home_disk_gib);
        let host = Host {
            server: cloud
                .hosts
                .get(name)
                .with_context(|| format!("{name} is not on OpenStack"))?,
            disks: disks::of(cluster, &machine, sizes, scene.is_rehearsal),
            scene,
            machine,
        };
        let booting = boot::steps(&host, start)?;
        needs_key |= booting.iter().any(boot::gives_root);
        let own = host
            .port()
            .into_iter()
            .chain(host.floating_ip())
            .chain(host.volumes()?);
        steps.extend(own.chain(booting).map(|it| it.under(name)));
    }
    steps.extend(twins(&scene.survey));
    let key_pair = boot::key_pair(&scene.survey, start.public_key).filter(|_| needs_key);
    steps.extend(key_pair.map(|it| it.under(cluster.control_host())));
    let found =
        [Kind::Server, Kind::Port, Kind::FloatingIp].map(|kind| scene.survey.of_all_hosts(kind));
    let found = BTreeSet::from_iter(
        found
            .into_iter()
            .flatten()
            .map(|it| mark::read(it, mark::HOST)),
    );
    let leaving = found
        .into_iter()
        .filter(|name| !cloud.hosts.contains_key(*name));
    steps.extend(leaving.flat_map(|name| removal(&scene.survey, name)));
    Ok(steps)
}

/// A request that was sent twice leaves a second server, which fails for want of the host's port.
fn twins(survey: &Survey) -> impl Iterator<Item = Step> {
    let failed = survey
        .of_all_hosts(Kind::Server)
        .filter(|it| it["status"] == "ERROR");
    failed.filter_map(|it| {
        let name = mark::read(it, mark::HOST);
        let is_twin = survey.of_host(Kind::Server, name)?["id"] != it["id"];
        let change = Change::new(
            Action::Remove,
            Subject::Resource("failed second server".into()),
        );
        is_twin.then(|| {
            boot::retirement(survey, it, false)
                .under(name)
                .shown(Some(change))
        })
    })
}

pub fn removal(survey: &Survey, name: &str) -> Vec<Step> {
    let server = survey.of_host(Kind::Server, name);
    let mut change = Change::new(Action::Remove, Subject::Machine);
    if server.is_some_and(|it| boot::has_data(survey, it)) {
        let detail = "its volumes are kept, and move along with its roles";
        change = change.cost(Cost::Replace).detail(detail);
    }
    let own = |stage, kind| {
        let all = survey
            .of_all_hosts(kind)
            .filter(|it| mark::read(it, mark::HOST) == name);
        all.map(move |it| Step::delete(stage, kind, it))
    };
    let steps = server
        .map(|it| boot::retirement(survey, it, boot::has_data(survey, it)))
        .into_iter();
    let steps = steps
        .chain(own(Stage::Hide, Kind::FloatingIp))
        .chain(own(Stage::Unplug, Kind::Port));
    let mut change = Some(change);
    steps
        .map(|it| it.under(name).shown(change.take()))
        .collect()
}

impl Host<'_> {
    /// Controllers are reached directly too, so that a broken login host locks no operator out.
    fn is_entrance(&self) -> bool {
        [Role::Login, Role::Portal, Role::Control]
            .into_iter()
            .any(|it| self.machine.has(it))
    }

    fn description(&self) -> String {
        self.scene
            .description(&[(mark::KIND, "host"), (mark::HOST, self.machine.name)])
    }

    fn port(&self) -> Option<Step> {
        let (scene, survey) = (self.scene, &self.scene.survey);
        let groups = [
            (ground::INSIDE, true),
            (ground::SSH, self.is_entrance() || !scene.cloud.is_public),
            (ground::PORTAL, self.machine.has(Role::Portal)),
        ];
        let groups = groups.into_iter().filter(|it| it.1);
        let mut groups = BTreeSet::from_iter(groups.map(|it| survey.id(Kind::Group, it.0)));
        let Some(port) = survey.of_host(Kind::Port, self.machine.name) else {
            let name = scene.named(self.machine.name);
            let fields = json!({"name": name, "description": self.description(), "network_id": ground::network(scene), "security_groups": groups});
            return Some(Step::make(Stage::Plug, Kind::Port, &name, fields));
        };
        let had = BTreeSet::from_iter(items(&port["security_groups"]).iter().map(text));
        // Groups that the site has added stay.
        groups.extend(
            had.iter()
                .filter(|id| survey.all(Kind::Group).all(|it| it["id"] != **id)),
        );
        let step = Step::update(
            Stage::Plug,
            Kind::Port,
            port,
            json!({"security_groups": groups}),
        );
        (groups != had).then(|| step.detail("its security groups"))
    }

    fn floating_ip(&self) -> Option<Step> {
        let (scene, name) = (self.scene, self.machine.name);
        let port = scene
            .survey
            .of_host(Kind::Port, name)
            .map_or(&Value::Null, |it| &it["id"]);
        match (
            scene.survey.of_host(Kind::FloatingIp, name),
            scene.cloud.is_public && self.is_entrance(),
        ) {
            (None, false) => None,
            (None, true) => {
                let fields = json!({"description": self.description(), "floating_network_id": scene.catalog.external, "port_id": port});
                Some(Step::make(
                    Stage::Expose,
                    Kind::FloatingIp,
                    &format!("of {name}"),
                    fields,
                ))
            }
            (Some(found), false) => Some(Step::delete(Stage::Hide, Kind::FloatingIp, found)),
            (Some(found), true) if found["port_id"] == *port => None,
            (Some(found), true) => {
                let step = Step::update(
                    Stage::Expose,
                    Kind::FloatingIp,
                    found,
                    json!({"port_id": port}),
                );
                Some(step.detail("it does not lead to its host"))
            }
        }
    }

    fn volumes(&self) -> Result<Vec<Step>> {
        let (scene, mut steps) = (self.scene, Vec::new());
        ensure!(
            self.disks.is_empty() || !scene.catalog.has_bare_metal(self.server),
            "{} keeps data on volumes, which can't be attached to bare metal; give it a virtual flavor",
            self.machine.name
        );
        for DataDisk { purpose, gib, .. } in &self.disks {
            let name = scene.named(purpose);
            let Some(found) = scene.survey.get(Kind::Volume, purpose) else {
                let os = disks::os_label(self.machine.os().unwrap_or(scene.os));
                let marks = scene
                    .survey
                    .owner
                    .marks(&[(mark::KIND, purpose), (mark::OS, &os)]);
                let mut fields = json!({"name": name, "size": gib, "metadata": marks});
                if let Some(kind) = &self.server.disk_type {
                    fields["volume_type"] = kind.as_str().into();
                }
                let step = Step::make(Stage::Ground, Kind::Volume, &name, fields);
                steps.push(
                    step.detail(format!("{gib} GiB"))
                        .needs("gigabytes", *gib as i64),
                );
                continue;
            };
            let size = number(&found["size"]);
            match text(&found["status"]) {
                "creating" | "extending" | "deleting" => {
                    steps.push(Step::wait(Stage::Expose, Kind::Volume, found))
                }
                status if status.starts_with("error") => bail!(
                    "Cinder has the volume {name} as {status}; have it mended, or delete it if it has no data yet"
                ),
                _ if size > *gib => bail!(
                    "the volume {name} has {size} GiB, and can't shrink to {gib}; set its size back"
                ),
                _ if size < *gib => {
                    let call = (
                        Method::POST,
                        "/action",
                        json!({"os-extend": {"new_size": gib}}),
                    );
                    let step = Step::on(Stage::Ground, Kind::Volume, found, "grow", call);
                    steps.push(
                        step.detail(format!("{size} -> {gib} GiB"))
                            .needs("gigabytes", (gib - size) as i64),
                    );
                }
                _ => {}
            }
        }
        Ok(steps)
    }
}
