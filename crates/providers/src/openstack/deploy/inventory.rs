//! Finds the project's resources that have the cluster's labels.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use super::Project;
use crate::cloud::map_bounded;
use crate::openstack::api::{
    self, FloatingIp, KeyPair, Port, Reply, Resource, SecurityGroup, Service, Subnet, Volume,
};
use crate::openstack::boot_volume;
use crate::openstack::labels::{self, Owner};
use crate::openstack::server::{self, Server};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Network,
    Subnet,
    Router,
    Group,
    Port,
    FloatingIp,
    Volume,
    Server,
}

#[derive(Default)]
pub struct Inventory {
    pub owner: Owner,
    /// The oldest first, so that the twin which a lost reply can leave is never the one that is used.
    pub found: Vec<(Kind, Resource)>,
    /// These five lists repeat the kinds in `found` whose details matter.
    pub subnets: Vec<Resource<Subnet>>,
    pub groups: Vec<Resource<SecurityGroup>>,
    pub ports: Vec<Resource<Port>>,
    pub floating_ips: Vec<Resource<FloatingIp>>,
    pub volumes: Vec<Resource<Volume>>,
    /// Also the oldest first. Servers are not in `found`.
    pub servers: Vec<Server>,
    /// The project's ports that have no label, such as a router's.
    pub other_ports: Vec<Resource<Port>>,
    unclaimed_volumes: Vec<Resource<Volume>>,
    /// The names of the cluster's key pairs, as far as they are this user's.
    pub key_pairs: Vec<String>,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Network,
        Self::Subnet,
        Self::Router,
        Self::Group,
        Self::Port,
        Self::FloatingIp,
        Self::Volume,
        Self::Server,
    ];

    /// What the API calls one, and so do its quotas.
    pub fn key(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Subnet => "subnet",
            Self::Router => "router",
            Self::Group => "security_group",
            Self::Port => "port",
            Self::FloatingIp => "floatingip",
            Self::Volume => "volume",
            Self::Server => "server",
        }
    }

    pub fn noun(self) -> String {
        match self {
            Self::FloatingIp => "floating IP".into(),
            _ => self.key().replace('_', " "),
        }
    }

    pub fn collection(self) -> String {
        self.key().replace('_', "-") + "s"
    }

    pub fn service(self) -> Service {
        match self {
            Self::Server => Service::Compute,
            Self::Volume => Service::Volume,
            _ => Service::Network,
        }
    }
}

impl Inventory {
    pub fn read(project: &Project) -> Result<Self> {
        let api = &project.api;
        let (inventory, pairs) = host::parallel::both(
            || Self::of(project, &Kind::ALL, &[]),
            || api.list(Service::Compute, "os-keypairs", &[]),
        );
        let mut inventory = inventory?;
        for mut listed in pairs? {
            let KeyPair { name } = api::member(&mut listed, "keypair")?;
            if name.starts_with(&inventory.owner.prefix()) {
                inventory.key_pairs.push(name);
            }
        }
        inventory.add_unlisted(project)?;
        Ok(inventory)
    }

    /// Only these kinds, and no node.
    pub fn of_hosts(project: &Project, kinds: &[Kind]) -> Result<Self> {
        Self::of(project, kinds, &[(labels::KIND, "host")])
    }

    fn of(project: &Project, kinds: &[Kind], of_servers: &[(&str, &str)]) -> Result<Self> {
        let (api, name) = (&project.api, &*project.name);
        let id = api.identity()?.project;
        let others = Vec::from_iter(kinds.iter().filter(|kind| **kind != Kind::Server));
        let list = |kind: &&Kind| match kind {
            Kind::Volume => api.list(Service::Volume, "volumes/detail", &[]),
            // An administrator would be shown every project's.
            _ => api.list(Service::Network, &kind.collection(), &[("project_id", &id)]),
        };
        let list_servers = || match kinds.contains(&Kind::Server) {
            true => server::list(api, &[&[(labels::CLUSTER, name)], of_servers].concat()),
            false => Ok(Vec::new()),
        };
        let (lists, servers) =
            host::parallel::both(|| host::parallel::map(&others, list), list_servers);
        let mut inventory = Self::default();
        for (kind, list) in others.into_iter().zip(lists) {
            let parsed = |reply: Value| Ok((api::parse(reply.clone())?, reply));
            let mut list =
                (list?.into_iter().map(parsed)).collect::<Reply<Vec<(Resource, Value)>>>()?;
            list.sort_by_cached_key(|(resource, _)| {
                (resource.created_at.clone(), resource.id.clone())
            });
            for (resource, reply) in list {
                inventory.add(name, *kind, resource, reply)?;
            }
        }
        let mut servers = servers?;
        servers.retain(|server| !labels::read(server, labels::ID).is_empty());
        servers.sort_by_cached_key(|server| (server.created.clone(), server.id.clone()));
        let found = inventory.found.iter();
        let mut ids = BTreeSet::from_iter(found.map(|(_, found)| labels::read(found, labels::ID)));
        ids.extend((servers.iter()).map(|server| labels::read(server, labels::ID)));
        let id = match Vec::from_iter(ids)[..] {
            [] => project.new_id.clone(),
            [id] => id.into(),
            ref several => bail!(
                "the project has several clusters named {name}, with `{}` {}; delete the resources of all but one cluster by hand",
                labels::ID,
                several.join(" and ")
            ),
        };
        inventory.servers = servers;
        inventory.owner = Owner {
            cluster: name.into(),
            id,
        };
        Ok(inventory)
    }

    fn add(
        &mut self,
        cluster: &str,
        kind: Kind,
        mut resource: Resource,
        reply: Value,
    ) -> Reply<()> {
        let is_own = labels::read(&resource, labels::CLUSTER) == cluster
            && !labels::read(&resource, labels::ID).is_empty();
        match (kind, is_own) {
            (Kind::Port, false) => self.other_ports.push(api::parse(reply)?),
            (Kind::Volume, false) => {
                let volume = Some(api::parse(reply)?).filter(boot_volume::is_unclaimed);
                self.unclaimed_volumes.extend(volume);
            }
            (Kind::Subnet, true) => self.subnets.push(api::parse(reply)?),
            (Kind::Group, true) => self.groups.push(api::parse(reply)?),
            (Kind::Port, true) => self.ports.push(api::parse(reply)?),
            (Kind::Volume, true) => self.volumes.push(api::parse(reply)?),
            (Kind::FloatingIp, true) => {
                // A floating IP has no name, so plans show the address.
                let mut floating: Resource<FloatingIp> = api::parse(reply)?;
                floating
                    .name
                    .clone_from(&floating.details.floating_ip_address);
                resource.name.clone_from(&floating.name);
                self.floating_ips.push(floating);
            }
            _ => {}
        }
        self.found.extend(is_own.then_some((kind, resource)));
        Ok(())
    }

    /// Follows the ports in the cluster's security groups. A server that is soft-deleted is in no list but still
    /// has its port, and Nova may leave a node's port behind.
    fn add_unlisted(&mut self, project: &Project) -> Reply<()> {
        let listed = BTreeSet::from_iter(self.servers.iter().map(|server| &*server.id));
        let is_ours = |group: &String| self.groups.iter().any(|own| own.id == *group);
        let is_stray = |port: &&Resource<Port>| {
            let Port {
                device_id,
                device_owner,
                security_groups,
                ..
            } = &port.details;
            security_groups.iter().any(is_ours)
                && (device_owner.is_empty() || device_owner.starts_with("compute:"))
                && api::is_uuid(device_id)
                && !listed.contains(&**device_id)
        };
        let ports = Vec::from_iter(
            self.ports
                .iter()
                .chain(&self.other_ports)
                .filter(is_stray)
                .cloned(),
        );
        let servers = map_bounded(&ports, |port| {
            server::find(&project.api, &port.details.device_id)
        });
        for (port, server) in ports.into_iter().zip(servers) {
            match server? {
                Some(server) if self.owner.owns(&server) => self.servers.push(server),
                None if labels::read(&port, labels::ID).is_empty() => {
                    self.found.push((Kind::Port, port.without_details()))
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        let found = self.found.iter();
        found
            .filter(move |entry| entry.0 == kind)
            .map(|(_, resource)| resource)
    }

    /// Finds a resource by its label, since anybody may rename a resource.
    pub fn get(&self, kind: Kind, purpose: &str) -> Option<&Resource> {
        self.all(kind)
            .find(|resource| labels::read(resource, labels::KIND) == purpose)
    }

    /// The boot volume that Nova has left behind for this server.
    pub fn left_volume(&self, server: &Server) -> Option<&Resource<Volume>> {
        let id = boot_volume::abandoned_by(server)?;
        self.unclaimed_volumes.iter().find(|volume| volume.id == id)
    }

    /// Empty until the resource is created.
    pub fn id(&self, kind: Kind, purpose: &str) -> &str {
        self.get(kind, purpose).map_or("", |resource| &resource.id)
    }

    pub fn of_all_hosts(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        self.all(kind)
            .filter(|resource| labels::read(resource, labels::KIND) == "host")
    }

    pub fn port(&self, host: &str) -> Option<&Resource<Port>> {
        labels::find(&self.ports, labels::HOST, host)
    }

    pub fn volume(&self, purpose: &str) -> Option<&Resource<Volume>> {
        labels::find(&self.volumes, labels::KIND, purpose)
    }

    pub fn host_servers(&self) -> impl Iterator<Item = &Server> {
        let servers = self.servers.iter();
        servers.filter(|server| labels::read(server, labels::KIND) == "host")
    }

    pub fn host_server(&self, name: &str) -> Option<&Server> {
        self.host_servers()
            .find(|server| labels::read(server, labels::HOST) == name)
    }

    pub fn nodes<'s>(&'s self, pool: &'s str) -> impl Iterator<Item = &'s Server> {
        let servers = self.servers.iter();
        servers.filter(move |server| labels::read(server, labels::POOL) == pool)
    }

    /// The host's floating IP, if that is attached to a port.
    pub fn floating_ip(&self, host: &str) -> Option<&str> {
        let found = &labels::find(&self.floating_ips, labels::HOST, host)?.details;
        (found.port_id.is_some()).then_some(&found.floating_ip_address)
    }
}
