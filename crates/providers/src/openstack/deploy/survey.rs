//! What the project has with the cluster's name on it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use super::Project;
use crate::common::{a_few_at_once, items, text};
use crate::openstack::api::{self, Reply, Service};
use crate::openstack::boot_volume;
use crate::openstack::mark::{self, Owner};
use crate::openstack::server;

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
pub struct Survey {
    pub owner: Owner,
    /// The oldest first, so that the twin which a lost reply can leave is never the one that is used.
    pub found: Vec<(Kind, Value)>,
    /// The project's ports that have no mark, such as a router's.
    pub other_ports: Vec<Value>,
    unclaimed_volumes: Vec<Value>,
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

impl Survey {
    pub fn take(project: &Project) -> Result<Self> {
        let api = &project.api;
        let (survey, pairs) = host::parallel::both(
            || Self::of(project, &Kind::ALL, &[]),
            || api.list(Service::Compute, "os-keypairs", &[]),
        );
        let (mut survey, pairs) = (survey?, pairs?);
        let (names, prefix) = (
            pairs.iter().map(|it| text(&it["keypair"]["name"])),
            survey.owner.prefix(),
        );
        survey.key_pairs = names
            .filter(|it| it.starts_with(&prefix))
            .map(String::from)
            .collect();
        survey.add_unlisted(project)?;
        Ok(survey)
    }

    /// Only these kinds, and no node.
    pub fn of_hosts(project: &Project, kinds: &[Kind]) -> Result<Self> {
        Self::of(project, kinds, &[(mark::KIND, "host")])
    }

    fn of(project: &Project, kinds: &[Kind], servers: &[(&str, &str)]) -> Result<Self> {
        let (api, name) = (&project.api, &*project.name);
        let id = api.identity()?.project;
        let lists = host::parallel::map(kinds, |kind| match kind {
            Kind::Server => server::list(api, &[&[(mark::CLUSTER, name)], servers].concat()),
            Kind::Volume => api.list(Service::Volume, "volumes/detail", &[]),
            // An administrator would be shown every project's.
            _ => api.list(Service::Network, &kind.collection(), &[("project_id", &id)]),
        });
        let mut survey = Self::default();
        for (kind, list) in kinds.iter().zip(lists) {
            for it in list? {
                if mark::read(&it, mark::CLUSTER) == name && !mark::read(&it, mark::ID).is_empty() {
                    survey.found.push((*kind, it));
                } else if *kind == Kind::Port {
                    survey.other_ports.push(it);
                } else if *kind == Kind::Volume && boot_volume::is_unclaimed(&it) {
                    survey.unclaimed_volumes.push(it);
                }
            }
        }
        let age = |it: &Value| {
            (
                text(it.get("created_at").unwrap_or(&it["created"])).to_owned(),
                api::id(it).to_owned(),
            )
        };
        survey.found.sort_by_cached_key(|(_, it)| age(it));
        let ids = BTreeSet::from_iter(survey.found.iter().map(|(_, it)| mark::read(it, mark::ID)));
        let id = match Vec::from_iter(ids)[..] {
            [] => project.new_id.clone(),
            [id] => id.into(),
            ref several => bail!(
                "the project has several clusters named {name}, with `{}` {}; nothing is changed until only one is left",
                mark::ID,
                several.join(" and ")
            ),
        };
        survey.owner = Owner {
            cluster: name.into(),
            id,
        };
        Ok(survey)
    }

    /// Follows the ports in its security groups. A server that is soft-deleted is in no list but still
    /// has its port, and Nova may leave a node's port behind.
    fn add_unlisted(&mut self, project: &Project) -> Reply<()> {
        let listed = BTreeSet::from_iter(self.all(Kind::Server).map(api::id));
        let is_ours = |group: &Value| self.all(Kind::Group).any(|it| it["id"] == *group);
        let is_stray = |it: &&Value| {
            let (device, owner) = (text(&it["device_id"]), text(&it["device_owner"]));
            items(&it["security_groups"]).iter().any(is_ours)
                && (owner.is_empty() || owner.starts_with("compute:"))
                && api::is_uuid(device)
                && !listed.contains(device)
        };
        let ports = self.all(Kind::Port).chain(&self.other_ports);
        let ports = Vec::from_iter(ports.filter(is_stray).cloned());
        let servers = a_few_at_once(&ports, |it| {
            server::find(&project.api, text(&it["device_id"]))
        });
        for (port, server) in ports.into_iter().zip(servers) {
            match server? {
                Some(server) if self.owner.owns(&server) => self.found.push((Kind::Server, server)),
                None if mark::read(&port, mark::ID).is_empty() => {
                    self.found.push((Kind::Port, port))
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        let found = self.found.iter();
        found.filter(move |it| it.0 == kind).map(|(_, it)| it)
    }

    /// By its mark, since anybody may rename it.
    pub fn get(&self, kind: Kind, purpose: &str) -> Option<&Value> {
        self.all(kind)
            .find(|it| mark::read(it, mark::KIND) == purpose)
    }

    /// The boot volume that Nova has left behind for this server.
    pub fn left_volume(&self, server: &Value) -> Option<&Value> {
        let id = boot_volume::abandoned_by(server)?;
        self.unclaimed_volumes.iter().find(|it| api::id(it) == id)
    }

    /// Empty until it is made.
    pub fn id(&self, kind: Kind, purpose: &str) -> &str {
        self.get(kind, purpose).map_or("", api::id)
    }

    pub fn of_all_hosts(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.all(kind)
            .filter(|it| mark::read(it, mark::KIND) == "host")
    }

    pub fn of_host(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.of_all_hosts(kind)
            .find(|it| mark::read(it, mark::HOST) == name)
    }

    pub fn nodes<'s>(&'s self, pool: &'s str) -> impl Iterator<Item = &'s Value> {
        self.all(Kind::Server)
            .filter(move |it| mark::read(it, mark::POOL) == pool)
    }

    /// If it leads to the host.
    pub fn floating_ip(&self, host: &str) -> Option<&str> {
        let found = self.of_host(Kind::FloatingIp, host);
        found.filter(|it| it["port_id"].is_string())?["floating_ip_address"].as_str()
    }
}
