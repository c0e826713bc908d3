//! The cluster's state, which the control host keeps.

mod copies;
mod ids;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use host::disk::Stored;
use host::session::Session;
use host::{Desired, Facts};
use roles::DesiredCluster;
use roles::Hardware;
use roles::Inherited;
use roles::Inputs;
use roles::Limitation;
use roles::Secrets;
use serde::{Deserialize, Serialize};
use slurm::client::{Job, Reservation};
use spec::features::packages::SlurmOrigin;
use spec::{Origin, Role};

pub use copies::{BadCopy, Damaged, WAYS_BACK};
pub use ids::{Home, Ids, IdsInUse};

/// The key in [`Applied::places`] that is no share's path.
pub const ACCOUNTING_PLACE: &str = "Accounting";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub name: String,
    /// Tells this cluster from any other of its name.
    pub id: String,
    /// How many changes have been seen through.
    pub generation: u64,
    /// A change was begun, and has not yet passed its checks.
    pub unfinished: bool,
    /// `down` has taken it off machines that still exist.
    pub is_down: bool,
    pub restoring: Option<Restoring>,
    /// By the controller's clock, when a backup was loaded or stopped machines were started. The jobs that
    /// were running then have yet to be looked for.
    #[serde(rename = "ghosts_before")]
    pub orphans_before: Option<u64>,
    pub secrets: Secrets,
    pub inherited: Inherited,
    pub applied: Applied,
    pub accounting: slurm::accounting::Owned,
    #[serde(default, skip_serializing_if = "Ids::is_empty")]
    pub ids: Ids,
    /// The jobs that `down` left waiting, until Slurm is back to answer for them.
    pub parked_jobs: Vec<Job>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parked_reservations: Vec<Reservation>,
    /// While the queue may have jobs that `parked_jobs` lacks, the slurm.conf under which they are submitted. `up` sets
    /// it and whatever lists the jobs clears it, so it holds even if `down` can't reach the controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted_queue_conf: Option<String>,
    /// By name, the state of each partition that an administrator closed, while slurmctld is being replaced.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub closed_partitions: BTreeMap<String, String>,
    /// What an administrator set with `scontrol`, from before slurm.conf is written until it has been set again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Vec<slurm::client::overrides::Override>>,
    /// By name, the address of each of the site's machines that has left the file, until it has been given back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub leaving: BTreeMap<String, String>,
    /// Where the control host has the backup from before an upgrade or a reimaging that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub safety_copy: Option<String>,
    /// By host that is being reinstalled, the SSH host keys to give back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_keys: BTreeMap<String, providers::ssh::HostKeys>,
    /// Found as it was read.
    #[serde(skip)]
    pub bad_copy: Option<BadCopy>,
}

/// A backup is on the control host, and has yet to be loaded.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Restoring {
    /// Even over a database that has jobs.
    pub overwrites: bool,
    /// The database may be of a later release than slurmdbd, which must then not see it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub crosses_releases: bool,
}

/// The cluster as the controller last took it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    /// Hosts, then nodes.
    pub machines: Vec<AppliedMachine>,
    pub drain_key: String,
    /// That of the queue and the accounts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<slurm::Version>,
    pub protected: bool,
    /// The daemon runs beside each controller.
    pub has_fleet: bool,
    /// It has no Slurm.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_grid: bool,
    /// The project and region in which it may have nodes, until `down` has removed them.
    pub nodes_cloud: Option<String>,
    /// For accounting and each share, where its data is.
    pub places: BTreeMap<String, String>,
    pub limitations: Vec<Limitation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<Declared>,
    /// The digest of what was published for the nodes that fetch their own set-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_setups: Option<String>,
}

/// The names that the file had, by which a removal shows even while no machine can be asked.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    /// Each with its accounts.
    pub users: BTreeMap<String, Vec<String>>,
    /// By user.
    pub homes: BTreeMap<String, String>,
    pub groups: BTreeSet<String>,
    pub accounts: BTreeSet<String>,
    pub qos: BTreeSet<String>,
    pub has_directory: bool,
}

impl Declared {
    fn of(cluster: &spec::Cluster) -> Self {
        let wanted = &cluster.accounting;
        let accounts = |name| wanted.users.get(name).map(|user| user.accounts.clone());
        let users = cluster.users.iter();
        let users = users.map(|user| (user.name.clone(), accounts(&user.name).unwrap_or_default()));
        Self {
            users: users.collect(),
            has_directory: cluster.directory.is_some(),
            homes: (cluster
                .users
                .iter()
                .map(|user| (user.name.clone(), user.home.clone())))
            .collect(),
            groups: cluster
                .groups
                .iter()
                .map(|group| group.name.clone())
                .collect(),
            accounts: wanted.accounts.keys().cloned().collect(),
            qos: wanted.qos.keys().cloned().collect(),
        }
    }

    /// A state that has no such list still has the associations that were made.
    pub fn applied(state: &State) -> Self {
        state.applied.declared.clone().unwrap_or_else(|| {
            let mut declared = Self::default();
            for (user, account) in state.accounting.made_members() {
                let accounts = declared.users.entry(user.into()).or_default();
                accounts.push(account.into());
                declared
                    .accounts
                    .extend((account != "root").then(|| account.into()));
            }
            declared
        })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedMachine {
    pub name: String,
    /// Empty for a node that is not one of the `[hosts]`.
    pub roles: Vec<Role>,
    /// Empty likewise.
    pub services: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub site_roles: Vec<String>,
    /// The names of the `[services]` that it runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub site_services: Vec<String>,
    /// What `ssh` is given, and how the other machines reach it.
    pub address: String,
    pub internal_address: Option<String>,
    pub nodeset: Option<String>,
    /// `up` itself reaches it. Any other has its machine and its set-up from the daemon.
    pub is_pushed: bool,
    pub hardware: Option<Hardware>,
    /// Used while it can't be reached.
    pub facts: Facts,
}

impl AppliedMachine {
    /// Whether it is one of the `[hosts]`.
    pub fn is_host(&self) -> bool {
        self.nodeset.is_none() || !self.roles.is_empty()
    }
}

impl Stored for State {
    const FORMAT: u64 = 1;
}

impl State {
    pub fn generate(name: &str) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            is_down: false,
            restoring: None,
            orphans_before: None,
            inherited: Inherited::default(),
            id: host::random::hex(8)?,
            generation: 0,
            unfinished: true,
            secrets: Secrets::generate(host::random::hex)?,
            applied: Applied::default(),
            accounting: Default::default(),
            ids: Default::default(),
            parked_jobs: Vec::new(),
            unlisted_queue_conf: None,
            parked_reservations: Vec::new(),
            closed_partitions: BTreeMap::new(),
            overrides: None,
            leaving: BTreeMap::new(),
            safety_copy: None,
            host_keys: BTreeMap::new(),
            bad_copy: None,
        })
    }

    fn from_copies(copies: [host::StateCopy; 2]) -> Result<Option<Self>> {
        Ok(copies::pick::<Self>(copies)?.map(|(state, bad_copy)| Self { bad_copy, ..state }))
    }

    /// The error is a [`Damaged`] if there is one, but no copy of it is whole.
    pub fn read(control: &Session) -> Result<Option<Self>> {
        let copies = control.read_state();
        (copies.and_then(Self::from_copies))
            .context("can't read the cluster's state on its control host")
    }

    /// Likewise, on the controller itself.
    pub fn load_here() -> Result<Option<Self>> {
        Self::from_copies(host::read_state()).context("can't read the cluster's state")
    }

    /// By name, the address of each machine that `up` has reached, and has not given back.
    pub fn pushed_machines(&self) -> BTreeMap<String, String> {
        let pushed = self
            .applied
            .machines
            .iter()
            .filter(|machine| machine.is_pushed);
        let pushed = pushed.map(|machine| (machine.name.clone(), machine.address.clone()));
        self.leaving.clone().into_iter().chain(pushed).collect()
    }

    /// Records the queue of a slurmctld that is about to go.
    pub fn park(&mut self, jobs: Vec<Job>, reservations: Vec<Reservation>) {
        (self.parked_jobs, self.parked_reservations) = (jobs, reservations);
        self.unlisted_queue_conf = None;
    }

    /// It has taken over a Slurm, and has yet to finish a first change to it.
    pub fn is_adopting(&self) -> bool {
        self.generation == 0 && !self.inherited.settings.is_empty()
    }

    pub fn write(&self, control: &Session) -> Result<()> {
        control
            .write_state(self.encode()?)
            .context("can't save the cluster's state on its control host")
    }

    /// Saves it if `edit` changed it.
    pub fn update(&mut self, control: &Session, edit: impl FnOnce(&mut Self)) -> Result<()> {
        let before = self.clone();
        edit(self);
        if *self == before {
            Ok(())
        } else {
            self.write(control)
        }
    }
}

impl Applied {
    /// `hosts` has the resources of each of the file's `[hosts]`.
    pub fn of(
        inputs: &Inputs<'_>,
        blueprint: &DesiredCluster<'_>,
        hosts: &BTreeMap<&str, Desired>,
    ) -> Self {
        let services = |name: &str| {
            let services = hosts.get(name).into_iter().flat_map(Desired::services);
            services.map(|service| service.name.clone()).collect()
        };

        let machine = |machine: spec::Machine<'_>| AppliedMachine {
            name: machine.name.into(),
            roles: machine.host.map(|_| machine.roles()).unwrap_or_default(),
            services: services(machine.name),
            site_roles: machine.site_roles().to_vec(),
            site_services: (inputs.cluster.services.iter())
                .filter(|service| service.on.matches(&machine))
                .map(|service| service.name.clone())
                .collect(),
            address: machine.address().into(),
            internal_address: inputs.platform.addresses.get(machine.name).cloned(),
            nodeset: machine.nodeset.map(|nodeset| nodeset.name.clone()),
            is_pushed: machine.is_pushed(),
            hardware: blueprint.hardware(&machine),
            // Without those that `up` itself changes.
            facts: Facts {
                slurm_version: None,
                slurm_uid: None,
                lacks_pmix: (inputs.facts)(machine.name).lacks_pmix
                    && inputs.cluster.installation.origin != SlurmOrigin::Distribution,
                ..(inputs.facts)(machine.name).clone()
            },
        };
        Self {
            machines: inputs.cluster.machines().map(machine).collect(),
            drain_key: blueprint.drain_key().into(),
            release: Some(inputs.slurm),
            protected: inputs.cluster.protected,
            has_fleet: roles::fleet::has_fleet(inputs.cluster),
            nodes_cloud: nodes_cloud(inputs.cluster),
            is_grid: !inputs.cluster.has_slurm(),
            places: places(inputs),
            limitations: blueprint.limitations(),
            declared: Some(Declared::of(inputs.cluster)),
            node_setups: None,
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = &AppliedMachine> {
        (self.machines.iter()).filter(|machine| machine.is_host())
    }

    pub fn machine(&self, name: &str) -> Option<&AppliedMachine> {
        self.machines.iter().find(|machine| machine.name == name)
    }

    pub fn host_with(&self, role: Role) -> Option<&str> {
        Some(&self.hosts().find(|host| host.roles.contains(&role))?.name)
    }

    /// For a fleet, or only for the audit, the metrics or the portal.
    pub fn has_daemon(&self) -> bool {
        let mut services = self.machines.iter().flat_map(|machine| &machine.services);
        self.has_fleet || services.any(|name| name == roles::fleet::DAEMON)
    }

    pub fn login_host(&self) -> Option<&str> {
        self.host_with(Role::Login)
            .or_else(|| self.host_with(Role::Control))
    }

    pub fn node_names(&self) -> Vec<String> {
        self.nodes().into_keys().map(String::from).collect()
    }

    pub fn nodes(&self) -> BTreeMap<&str, &Hardware> {
        let nodes = self.machines.iter();
        nodes
            .filter_map(|machine| Some((machine.name.as_str(), machine.hardware.as_ref()?)))
            .collect()
    }
}

fn nodes_cloud(cluster: &spec::Cluster) -> Option<String> {
    let google = (cluster.gce.as_ref()).map(|gce| format!("{}/{}", gce.project, gce.region));
    let cloud = google.or(cluster.openstack.as_ref().map(|_| "OpenStack".into()));
    cloud.filter(|_| cluster.nodesets.iter().any(|set| set.is_on_cloud))
}

/// A sandbox's data follows its roles, so no host is part of a place there.
fn places(inputs: &Inputs<'_>) -> BTreeMap<String, String> {
    let (cluster, is_sandbox) = (inputs.cluster, inputs.platform.sandbox.is_some());
    let database = match inputs.external_database() {
        Some(database) if database.host == "localhost" => {
            format!("{} on {}", database.name, cluster.accounting_host())
        }
        Some(database) => format!("{} on {}", database.name, database.host),
        None if is_sandbox => "the sandbox's database".into(),
        None => format!("slurm_acct_db on {}", cluster.accounting_host()),
    };
    let shares = cluster.shares.iter().map(|share| {
        let place = match &share.origin {
            _ if is_sandbox => format!("the sandbox's share {}", share.name),
            Origin::Served { server, directory } => format!("{server}:{directory}"),
            Origin::External(mount) => mount.source.clone(),
            Origin::Existing => "the site's own mount".into(),
        };
        (share.path.clone(), place)
    });
    shares
        .chain(
            cluster
                .has_slurm()
                .then(|| (ACCOUNTING_PLACE.into(), database)),
        )
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fixture is what this format's first release stored. It must never be edited.
    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../fixtures/state-1.json");
        let written = State::decode(stored.as_bytes()).unwrap().encode().unwrap();
        let json = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&written), json(stored));
    }
}
