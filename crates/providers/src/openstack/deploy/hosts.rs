//! What each host has beside its server: a port, perhaps a floating IP, and volumes that outlive it. Pure.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use host::{Action, Change, Subject};
use serde_json::json;
use spec::features::openstack::Server;
use spec::{Machine, Role};

use super::inventory::{Inventory, Kind};
use super::steps::{Stage, Step};
use super::{PlanInputs, boot, network};
use crate::cloud::disks::{self, DataDisk};

use crate::cloud::steps::host_removal;
use crate::openstack::api::Method;
use crate::openstack::labels;

pub struct Host<'h> {
    pub inputs: &'h PlanInputs<'h>,
    pub machine: Machine<'h>,
    pub server: &'h Server,
    pub disks: Vec<DataDisk>,
}

/// With the removal of hosts that have left the file.
pub fn steps(inputs: &PlanInputs<'_>, start: &boot::Start<'_>) -> Result<Vec<Step>> {
    let (cluster, cloud) = (inputs.cluster, inputs.cloud);
    let network = network::steps(inputs)?.into_iter();
    let mut steps = Vec::from_iter(network.map(|step| step.under(cluster.control_host())));
    let mut needs_key = false;
    for machine in cluster.machines().take(cloud.hosts.len()) {
        let name = machine.name;
        let sizes = (cloud.state_disk_gib, cloud.home_disk_gib);
        let host = Host {
            server: cloud
                .hosts
                .get(name)
                .with_context(|| format!("{name} is not on OpenStack"))?,
            disks: disks::of(cluster, &machine, sizes, inputs.is_rehearsal),
            inputs,
            machine,
        };
        let booting = boot::steps(&host, start)?;
        needs_key |= booting.iter().any(boot::gives_root);
        let own = host
            .port()
            .into_iter()
            .chain(host.floating_ip())
            .chain(host.volumes()?);
        steps.extend(own.chain(booting).map(|step| step.under(name)));
    }
    steps.extend(twins(&inputs.inventory));
    let key_pair = boot::key_pair(&inputs.inventory, start.public_key).filter(|_| needs_key);
    steps.extend(key_pair.map(|step| step.under(cluster.control_host())));
    let inventory = &inputs.inventory;
    let found = inventory
        .of_all_hosts(Kind::Port)
        .chain(inventory.of_all_hosts(Kind::FloatingIp));
    let mut leaving = BTreeSet::from_iter(found.map(|found| labels::read(found, labels::HOST)));
    leaving.extend((inventory.host_servers()).map(|server| labels::read(server, labels::HOST)));
    leaving.retain(|name| !cloud.hosts.contains_key(*name));
    steps.extend(leaving.iter().flat_map(|name| removal(inventory, name)));
    Ok(steps)
}

/// A request that was sent twice leaves a second server, which fails for want of the host's port.
fn twins(inventory: &Inventory) -> impl Iterator<Item = Step> {
    let failed = inventory
        .host_servers()
        .filter(|server| server.status() == "ERROR");
    failed.filter_map(|server| {
        let name = labels::read(server, labels::HOST);
        let is_twin = inventory.host_server(name)?.id != server.id;
        let change = Change::new(
            Action::Remove,
            Subject::Resource("failed second server".into()),
        );
        is_twin.then(|| {
            boot::deletion(inventory, server, false)
                .under(name)
                .shown(Some(change))
        })
    })
}

pub fn removal(inventory: &Inventory, name: &str) -> Vec<Step> {
    let server = inventory.host_server(name);
    let has_data = server.is_some_and(|server| boot::has_data(inventory, server));
    let own = |stage, kind| {
        let all = inventory
            .of_all_hosts(kind)
            .filter(|resource| labels::read(resource, labels::HOST) == name);
        all.map(move |resource| Step::delete(stage, kind, resource))
    };
    let deletion = server.map(|server| boot::deletion(inventory, server, has_data));
    let steps = deletion
        .into_iter()
        .chain(own(Stage::DeleteFloatingIps, Kind::FloatingIp))
        .chain(own(Stage::DeletePorts, Kind::Port));
    host_removal(name, has_data.then_some("volumes"), steps)
}

impl Host<'_> {
    /// `None` until the port is created.
    pub fn port_id(&self) -> Option<&str> {
        Some(&self.inputs.inventory.port(self.machine.name)?.id)
    }

    /// Controllers are reached directly too, so that a broken login host locks no operator out.
    fn is_entrance(&self) -> bool {
        [Role::Login, Role::Portal, Role::Control]
            .into_iter()
            .any(|role| self.machine.has(role))
    }

    fn description(&self) -> String {
        self.inputs
            .description(&[(labels::KIND, "host"), (labels::HOST, self.machine.name)])
    }

    fn port(&self) -> Option<Step> {
        let (inputs, inventory) = (self.inputs, &self.inputs.inventory);
        let groups = [
            (network::INSIDE, true),
            (network::SSH, self.is_entrance() || !inputs.cloud.is_public),
            (network::PORTAL, self.machine.has(Role::Portal)),
        ];
        let groups = groups.into_iter().filter(|group| group.1);
        let mut groups =
            BTreeSet::from_iter(groups.map(|group| inventory.id(Kind::Group, group.0)));
        let Some(port) = inventory.port(self.machine.name) else {
            let name = inputs.named(self.machine.name);
            let fields = json!({"name": name, "description": self.description(), "network_id": network::id(inputs), "security_groups": groups});
            return Some(Step::make(Stage::Ports, Kind::Port, &name, fields));
        };
        let had = BTreeSet::from_iter(port.details.security_groups.iter().map(String::as_str));
        // Groups that the site has added stay.
        groups.extend(
            had.iter()
                .filter(|id| inventory.all(Kind::Group).all(|group| group.id != **id)),
        );
        let step = Step::update(
            Stage::Ports,
            Kind::Port,
            port,
            json!({"security_groups": groups}),
        );
        (groups != had).then(|| step.detail("its security groups"))
    }

    fn floating_ip(&self) -> Option<Step> {
        let (inputs, name) = (self.inputs, self.machine.name);
        let port = self.port_id();
        match (
            labels::find(&inputs.inventory.floating_ips, labels::HOST, name),
            inputs.cloud.is_public && self.is_entrance(),
        ) {
            (None, false) => None,
            (None, true) => {
                let fields = json!({"description": self.description(), "floating_network_id": inputs.catalog.external, "port_id": port});
                Some(Step::make(
                    Stage::FloatingIps,
                    Kind::FloatingIp,
                    &format!("of {name}"),
                    fields,
                ))
            }
            (Some(found), false) => Some(Step::delete(
                Stage::DeleteFloatingIps,
                Kind::FloatingIp,
                found,
            )),
            (Some(found), true) if found.details.port_id.as_deref() == port => None,
            (Some(found), true) => {
                let step = Step::update(
                    Stage::FloatingIps,
                    Kind::FloatingIp,
                    found,
                    json!({"port_id": port}),
                );
                Some(step.detail("it is not attached to its host's port"))
            }
        }
    }

    fn volumes(&self) -> Result<Vec<Step>> {
        let (inputs, mut steps) = (self.inputs, Vec::new());
        ensure!(
            self.disks.is_empty() || !inputs.catalog.has_bare_metal(self.server),
            "{} keeps data on volumes, which can't be attached to bare metal; give it a virtual flavor",
            self.machine.name
        );
        for DataDisk { purpose, gib, .. } in &self.disks {
            let name = inputs.named(purpose);
            let Some(found) = inputs.inventory.volume(purpose) else {
                let os = disks::os_label(self.machine.os().unwrap_or(inputs.os));
                let labels = inputs
                    .inventory
                    .owner
                    .labels(&[(labels::KIND, purpose), (labels::OS, &os)]);
                let mut fields = json!({"name": name, "size": gib, "metadata": labels});
                if let Some(kind) = &self.server.disk_type {
                    fields["volume_type"] = kind.as_str().into();
                }
                let step = Step::make(Stage::Prerequisites, Kind::Volume, &name, fields);
                steps.push(
                    step.detail(format!("{gib} GiB"))
                        .needs("gigabytes", *gib as i64),
                );
                continue;
            };
            let size = found.details.size;
            match &*found.status {
                "creating" | "extending" | "deleting" => {
                    steps.push(Step::wait(Stage::FloatingIps, Kind::Volume, found))
                }
                status if status.starts_with("error") => bail!(
                    "the volume {name} is {status} in Cinder; ask the cloud's operator to repair the volume, or delete it if it has no data yet"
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
                    let step = Step::on(Stage::Prerequisites, Kind::Volume, found, "grow", call);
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
