//! A validated cluster: defaults filled in, names expanded and every reference resolved.
//!
//! Every name and value here is safe on one line of a configuration file and as one word of a command.
//! Only file contents, scripts, descriptions and pass-through values may hold spaces.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slurm::TimeLimit;

use crate::features::{
    directory, elastic, equipment, firewall, gce, grid, health, isolation, login, logs, mail,
    monitor, openstack, packages, portal, rest, services, software, time, verify,
};
use crate::{Backup, ExternalDatabase, Failover, Os, Secret, Share};

#[derive(Debug, Clone, PartialEq)]
pub struct Cluster {
    /// With `--env staging`, ends in `-staging`.
    pub name: String,
    /// `None` means the OS that was pinned at the first `up`, or else the default.
    pub os: Option<Os>,
    /// A change needs the cluster's name typed.
    pub protected: bool,
    /// The provider of the cluster's hosts.
    pub provider: Provider,
    pub gce: Option<gce::Gce>,
    pub openstack: Option<openstack::OpenStack>,
    pub fleet: elastic::FleetRules,
    /// Set for a cluster without Slurm, which has no partitions and no host with `Role::Accounting`.
    pub grid: Option<grid::Grid>,
    /// One host has `Role::Accounting`. One host has `Role::Control`, or two with `failover`.
    pub hosts: Vec<Host>,
    /// A host with `Role::Compute` is here too, as a nodeset of one node, both named after it.
    pub nodesets: Vec<Nodeset>,
    /// Exactly one is the default.
    pub partitions: Vec<Partition>,
    /// Declared and implied groups, without the users' own.
    pub groups: Vec<Group>,
    pub users: Vec<User>,
    pub accounting: slurm::accounting::Wanted,
    pub shares: Vec<Share>,
    /// A tree that contains every node once. Empty if the file declares no switches.
    pub switches: Vec<Switch>,
    pub image_packages: Vec<String>,
    pub image: crate::features::image::Image,
    pub packages: Vec<Packages>,
    /// No two put the same path on one machine.
    pub files: Vec<SiteFile>,
    /// In the order they run.
    pub hooks: Vec<Hook>,
    pub services: Vec<services::Service>,
    /// In the order they run.
    pub prologs: Vec<JobScript>,
    /// In the order they run.
    pub epilogs: Vec<JobScript>,
    pub slurm: PassThrough,
    pub database: Option<ExternalDatabase>,
    pub failover: Option<Failover>,
    pub backup: Backup,
    /// Every secret that the site supplies.
    pub secrets: Vec<Secret>,
    pub installation: packages::Installation,
    pub reimage: crate::features::reimage::Reimage,
    pub directory: Option<directory::Directory>,
    pub software: software::Software,
    pub mail: Option<mail::Mail>,
    pub login_limits: Option<login::LoginLimits>,
    pub time: Option<time::TimeSync>,
    pub firewall: Option<firewall::Firewall>,
    pub rest: Option<rest::Rest>,
    pub isolation: isolation::Isolation,
    pub monitor: Option<monitor::Monitor>,
    pub logs: Option<logs::Logs>,
    pub portal: Option<portal::Portal>,
    pub verify: Option<verify::Verify>,
    pub health: Option<health::Health>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Provider {
    Sandbox {
        /// The Debian mirror that images are built from, as an http or https URL.
        mirror: Option<String>,
    },
    Ssh(SshAccess),
    Gce(SshAccess),
    OpenStack(SshAccess),
}

impl Provider {
    pub fn is_cloud(&self) -> bool {
        matches!(self, Self::Gce(_) | Self::OpenStack(_))
    }
}

/// What is added to the operator's own SSH configuration.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SshAccess {
    pub user: Option<String>,
    /// Relative to the working directory.
    pub config: Option<std::path::PathBuf>,
}

/// A service that a host runs.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Control,
    Accounting,
    Storage,
    Login,
    Compute,
    Monitor,
    Grafana,
    Logs,
    Portal,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    /// The host's key in the file, which is also its host name.
    pub name: String,
    pub roles: BTreeSet<Role>,
    /// The roles that the site named itself.
    pub site_roles: Vec<String>,
    pub address: Option<String>,
    pub internal_address: Option<String>,
    pub os: Option<Os>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Nodeset {
    pub name: String,
    /// Host names, unique in the cluster. May be empty.
    pub nodes: Vec<String>,
    /// The roles that the site named itself. Those of a compute host are in its [`Host`].
    pub site_roles: Vec<String>,
    /// This list and the next have one address for each node, or are empty.
    pub addresses: Vec<String>,
    pub internal_addresses: Vec<String>,
    pub os: Option<Os>,
    /// `None` for a site's existing machines, and for a compute host.
    pub elastic: Option<elastic::Elastic>,
    pub is_on_cloud: bool,
    pub equipment: equipment::Equipment,
    pub cpus: Option<u32>,
    pub memory_mib: Option<u64>,
    pub reserved_memory_mib: Option<u64>,
    /// `None` means that each node's GPUs are detected.
    pub gpus: Option<Gpus>,
    /// Countable resources other than GPUs, with those of `[job_labels]`.
    pub gres: BTreeMap<String, u64>,
    pub features: Vec<String>,
    pub weight: Option<u32>,
    /// The folder under which jobs' private folders are kept.
    pub scratch: Option<String>,
    /// Extra keys of the `NodeName` line.
    pub slurm: Vec<Setting>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpus {
    /// With 0, slurm.conf declares none, even if the node has some.
    pub count: u32,
    /// The `a100` of `--gres=gpu:a100:1`.
    pub model: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    pub nodesets: Vec<String>,
    pub default: bool,
    pub max_time: Option<TimeLimit>,
    pub default_time: Option<TimeLimit>,
    pub max_nodes: Option<u32>,
    pub default_memory_per_cpu_mib: Option<u64>,
    pub max_memory_per_cpu_mib: Option<u64>,
    pub priority: Option<u16>,
    /// Jobs get whole nodes.
    pub exclusive: bool,
    pub isolate: isolation::Isolate,
    /// Empty allows all, as in the next two lists.
    pub allow_groups: Vec<String>,
    pub allow_accounts: Vec<String>,
    pub allow_qos: Vec<String>,
    /// The QOS whose limits hold for the whole partition.
    pub qos: Option<String>,
    /// Extra keys of the `PartitionName` line.
    pub slurm: Vec<Setting>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    /// See [`User::uid`].
    pub gid: u32,
    pub is_gid_given: bool,
    pub renamed_from: Option<String>,
}

/// A Unix user, with a group of the same name and number.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// Unless the file sets `uid`, this is what a new cluster would choose. A live cluster uses its stored ids.
    pub uid: u32,
    pub is_uid_given: bool,
    pub renamed_from: Option<String>,
    /// Where the home was before a rename, which only a live cluster knows.
    pub former_home: Option<String>,
    pub groups: Vec<String>,
    pub home: String,
    pub shell: String,
    /// Lines of `authorized_keys`.
    pub ssh_keys: Vec<String>,
    /// May use sudo, and log in to any node.
    pub sudo: bool,
}

/// The ids that a name may get if the file gives none, best first: all of 30000..=59999, starting
/// at its 32-bit FNV-1a hash. Files on disk are owned by the first, so that must never change.
fn candidate_ids(name: &str) -> impl Iterator<Item = u32> + use<> {
    const COUNT: u32 = 30_000;
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let start = name.bytes().fold(0x811c_9dc5, step) % COUNT;
    (0..COUNT).map(move |offset| 30_000 + (start + offset) % COUNT)
}

/// Chooses an id that is not `taken` for each name, or `None` if no id is left. Every name's first choice is assigned
/// before any second choice.
pub fn choose_ids(names: &[&str], mut taken: HashSet<u32>) -> Vec<Option<u32>> {
    let first = |name: &&str| candidate_ids(name).next().filter(|id| taken.insert(*id));
    let firsts: Vec<_> = names.iter().map(first).collect();
    let mut is_full = false;
    let any = |(name, first): (&&str, Option<u32>)| {
        first.or_else(|| {
            let mut candidates = candidate_ids(name).take_while(|_| !is_full);
            let id = candidates.find(|id| taken.insert(*id));
            is_full = id.is_none();
            id
        })
    };
    names.iter().zip(firsts).map(any).collect()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Switch {
    pub name: String,
    /// Either this or `switches` is empty.
    pub nodes: Vec<String>,
    pub switches: Vec<String>,
}

/// The machines that match any entry; with no entries, all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector {
    /// Built-in roles and the site's own, by name.
    pub roles: Vec<String>,
    pub nodesets: Vec<String>,
    pub hosts: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Packages {
    pub on: Selector,
    pub names: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SiteFile {
    pub name: String,
    pub on: Selector,
    pub path: String,
    pub content: Arc<[u8]>,
    /// The key of the supplied secret that provides the content.
    pub secret: Option<String>,
    pub mode: u32,
    pub owner: String,
    pub group: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    pub name: String,
    pub on: Selector,
    pub when: HookTime,
    /// Starts with `#!`, and has Unix line ends.
    pub script: String,
    pub timeout: Duration,
}

/// When a hook runs, relative to the start of Slurm's services on its machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HookTime {
    #[default]
    Before,
    After,
}

/// A prolog or an epilog.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobScript {
    pub name: String,
    pub scope: ScriptScope,
    /// Empty means every node. Always empty for `ScriptScope::Controller`.
    pub nodesets: Vec<String>,
    /// Starts with `#!`, and has Unix line ends.
    pub script: String,
}

/// Where a prolog or epilog runs: once a node as root, once a task as the user, or once a job on the controller.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ScriptScope {
    #[default]
    Node,
    Task,
    Controller,
}

/// The `[slurm.*]` tables.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PassThrough {
    pub conf: Vec<Setting>,
    pub cgroup: Vec<Setting>,
    pub dbd: Vec<Setting>,
    pub acct_gather: Vec<Setting>,
    pub job_container: Vec<Setting>,
    pub mpi: Vec<Setting>,
    pub oci: Vec<Setting>,
    /// This text and the next are whole lines, or empty.
    pub plugstack: String,
    pub topology: String,
}

/// One `Key=value` for Slurm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// In Slurm's own letter case.
    pub key: String,
    /// Not quoted. May hold spaces, but no quote, backslash, `#` or control character.
    pub value: String,
}

/// A host or a node.
#[derive(Debug, Clone, Copy)]
pub struct Machine<'a> {
    pub name: &'a str,
    pub host: Option<&'a Host>,
    pub nodeset: Option<&'a Nodeset>,
    /// The node's index in its nodeset.
    pub index: usize,
}

impl Nodeset {
    /// The number of static nodes, which come first in `nodes`.
    pub fn statics(&self) -> usize {
        self.nodes.len() - self.elastic.as_ref().map_or(0, |elastic| elastic.burst)
    }

    /// The number of nodes that `up` configures directly, which come first in `nodes`. The rest pull their
    /// configuration from the daemon.
    pub fn pushed(&self) -> usize {
        if self.is_on_cloud { 0 } else { self.statics() }
    }
}

impl<'a> Machine<'a> {
    /// Whether `up` configures this machine directly.
    pub fn is_pushed(&self) -> bool {
        self.nodeset.is_none_or(|set| self.index < set.pushed())
    }

    /// The address to pass to `ssh`.
    pub fn address(&self) -> &'a str {
        let of_node = || self.nodeset?.addresses.get(self.index);
        let given = self.host.map_or_else(of_node, |host| host.address.as_ref());
        given.map_or(self.name, String::as_str)
    }

    /// The address at which other machines reach this machine, if the file sets one.
    pub fn internal_address(&self) -> Option<&'a str> {
        let of_node = || self.nodeset?.internal_addresses.get(self.index);
        let of_host = |host: &'a Host| host.internal_address.as_ref();
        self.host.map_or_else(of_node, of_host).map(String::as_str)
    }

    /// The machine's own `os`, which overrides the cluster's.
    pub fn os(&self) -> Option<Os> {
        self.host.map_or_else(|| self.nodeset?.os, |host| host.os)
    }

    pub fn has(&self, role: Role) -> bool {
        match self.host {
            Some(host) => host.roles.contains(&role),
            None => role == Role::Compute,
        }
    }

    pub fn roles(&self) -> Vec<Role> {
        match self.host {
            Some(host) => host.roles.iter().copied().collect(),
            None => vec![Role::Compute],
        }
    }

    pub fn site_roles(&self) -> &'a [String] {
        match self.host {
            Some(host) => &host.site_roles,
            None => self.nodeset.map_or(&[], |set| &set.site_roles),
        }
    }

    /// The built-in roles, then the site's own.
    pub fn role_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let built_in = self.roles().into_iter().map(|role| -> &str { role.name() });
        built_in.chain(self.site_roles().iter().map(String::as_str))
    }

    /// Whether this is a host with no built-in role. Such a host has no Slurm, no munge key and no shares, and the
    /// other machines do not trust it to vouch for a user.
    pub fn is_standalone(&self) -> bool {
        self.host.is_some_and(|host| host.roles.is_empty())
    }
}

impl Selector {
    pub fn matches(&self, machine: &Machine<'_>) -> bool {
        *self == Selector::default()
            || (self.roles.iter()).any(|role| machine.role_names().any(|name| name == role))
            || self.hosts.iter().any(|host| host == machine.name)
            || machine
                .nodeset
                .is_some_and(|nodeset| self.nodesets.contains(&nodeset.name))
    }
}

impl Cluster {
    /// Every machine once: hosts, then nodes.
    pub fn machines(&self) -> impl Iterator<Item = Machine<'_>> {
        let hosts = self.hosts.iter().map(|host| Machine {
            name: &host.name,
            host: Some(host),
            nodeset: self.nodesets.iter().find(|set| is_of_host(set, host)),
            index: 0,
        });
        let nodes = self
            .nodesets
            .iter()
            .filter(|set| !self.hosts.iter().any(|host| is_of_host(set, host)))
            .flat_map(|set| {
                set.nodes
                    .iter()
                    .enumerate()
                    .map(move |(index, name)| Machine {
                        name,
                        index,
                        host: None,
                        nodeset: Some(set),
                    })
            });
        hosts.chain(nodes)
    }

    pub fn hosts_with(&self, role: Role) -> impl Iterator<Item = &str> {
        let hosts = self
            .hosts
            .iter()
            .filter(move |host| host.roles.contains(&role));
        hosts.map(|host| host.name.as_str())
    }

    /// The name of the first host with this role.
    pub fn host_with(&self, role: Role) -> Option<&str> {
        self.hosts_with(role).next()
    }

    /// The primary controller.
    pub fn control_host(&self) -> &str {
        self.host_with(Role::Control).unwrap_or_default()
    }

    /// The share that this path is on.
    pub fn share_of(&self, path: &str) -> Option<&Share> {
        let path = std::path::Path::new(path);
        self.shares
            .iter()
            .find(|share| path.starts_with(&share.path))
    }

    /// How many nodes the cluster has when every burst node runs.
    pub fn most_nodes(&self) -> usize {
        self.nodesets.iter().map(|set| set.nodes.len()).sum()
    }

    pub fn has_slurm(&self) -> bool {
        self.grid.is_none()
    }

    /// Whether this machine has Slurm's commands and the munge key.
    pub fn has_slurm_on(&self, machine: &Machine<'_>) -> bool {
        self.has_slurm() && !machine.is_standalone()
    }

    /// Without Slurm, the controller.
    pub fn accounting_host(&self) -> &str {
        self.host_with(Role::Accounting)
            .unwrap_or_else(|| self.control_host())
    }

    /// Where users log in: the first login host, else the controller.
    pub fn login_host(&self) -> &str {
        self.host_with(Role::Login)
            .unwrap_or_else(|| self.control_host())
    }
}

fn is_of_host(nodeset: &Nodeset, host: &Host) -> bool {
    host.roles.contains(&Role::Compute) && nodeset.name == host.name
}
