//! `--rehearse`: runs the real provider against a simulated cloud on this computer.

mod environment;
mod gce;
mod openstack;
mod site;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};
use host::session::Session;
use host::{BadRequest, Console, Lock};
use providers::{Bootstrap, Fault, FleetPlan, MachineInfo, MachinePlan, Places, Provider};
use spec::{Cluster, Os, Secret};

pub use self::environment::{RehearsalEnv, connect};
use crate::Hypervisor;
use crate::gce::Compute;
use crate::openstack::OpenStack;

/// What a command must supply to open a rehearsal.
pub struct Setup {
    pub places: Places,
    pub bootstrap: Bootstrap,
    /// Returns once the process is root. Receives only the secrets that a rehearsal still needs.
    pub become_root: fn(&[Secret]) -> Result<()>,
}

/// What differs from one cloud's rehearsal to another's.
pub trait Rehearsed: Hypervisor + Sync {
    /// Part of the path of every resource that `down` keeps without a purge.
    const KEPT: &str;
    /// What the cloud's own images have, beyond sshd, sudo and curl.
    const STOCK: &[&str];

    /// Starts or finds the cluster's cloud, and removes every reference to real resources from the cluster.
    fn prepare(
        cluster: &mut Cluster,
        setup: &Setup,
        console: &dyn Console,
    ) -> Result<RehearsalEnv<Self>>;

    fn provider(
        env: &RehearsalEnv<Self>,
        cluster: &Cluster,
        places: Places,
        bootstrap: &Bootstrap,
    ) -> Result<Box<dyn Provider>>;

    fn fault(fault: Fault, hosts: &Hosts) -> Result<Self::Fault>;
}

struct Rehearsal<C: Rehearsed> {
    real: Box<dyn Provider>,
    env: RehearsalEnv<C>,
    hosts: Hosts,
    bootstrap: Bootstrap,
}

/// The machines that `up` creates or is given, each with a VM name if the machine is a VM.
pub struct Hosts(BTreeMap<String, Option<String>>);

impl Hosts {
    fn of(cluster: &Cluster) -> Self {
        let is_site = matches!(cluster.provider, spec::Provider::Ssh(_));
        let vm = |name| (!is_site).then(|| providers::gce::host_vm_name(&cluster.name, name));
        let pushed = cluster.machines().filter(spec::Machine::is_pushed);
        Self(
            pushed
                .map(|machine| (machine.name.into(), vm(machine.name)))
                .collect(),
        )
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// What the cloud calls a host or a node.
    fn vm(&self, name: String) -> String {
        self.0.get(&name).cloned().flatten().unwrap_or(name)
    }

    /// How many VMs there are with so many nodes.
    fn with_nodes(&self, nodes: u32) -> u64 {
        u64::from(nodes) + self.0.values().flatten().count() as u64
    }
}

/// The cloud's credentials have already been removed from `cluster`.
fn open_env<C: Hypervisor>(
    cluster: &Cluster,
    setup: &Setup,
    console: &dyn Console,
) -> Result<RehearsalEnv<C>> {
    if let Some(os) = systems(cluster).into_iter().find(|os| os.suite().is_none()) {
        let why = format!(
            "a rehearsal runs only Debian, not {}; rehearse an `[env]` that sets `os`",
            os.name()
        );
        bail!(BadRequest(why));
    }
    (setup.become_root)(&cluster.secrets)?;
    RehearsalEnv::open(&cluster.name, &setup.places, console)
}

pub fn no_cloud() -> anyhow::Error {
    BadRequest(
        "`--rehearse` is for a cluster on a cloud, and this one has no machine on any".into(),
    )
    .into()
}

/// Removes every reference to real resources from `cluster`.
pub fn open(
    cluster: &mut Cluster,
    setup: Setup,
    console: &dyn Console,
) -> Result<Box<dyn Provider>> {
    match cluster.openstack {
        Some(_) => open_on::<OpenStack>(cluster, setup, console),
        // This also refuses a cluster that has no cloud.
        None => open_on::<Compute>(cluster, setup, console),
    }
}

fn open_on<C: Rehearsed>(
    cluster: &mut Cluster,
    setup: Setup,
    console: &dyn Console,
) -> Result<Box<dyn Provider>> {
    let env = C::prepare(cluster, &setup, console)?;
    let places = Places {
        state: env.sandbox().data().join("operator"),
        ..setup.places
    };
    Ok(Box::new(Rehearsal {
        real: C::provider(&env, cluster, places, &setup.bootstrap)?,
        bootstrap: setup.bootstrap,
        hosts: Hosts::of(cluster),
        env,
    }))
}

/// The cluster's own comes first.
fn systems(cluster: &Cluster) -> Vec<Os> {
    let mut systems = vec![cluster.os.unwrap_or_default()];
    for os in cluster.machines().filter_map(|machine| machine.os()) {
        if !systems.contains(&os) {
            systems.push(os);
        }
    }
    systems
}

fn build_images<C: Rehearsed>(
    env: &RehearsalEnv<C>,
    cluster: &Cluster,
    bootstrap: &Bootstrap,
    console: &dyn Console,
) -> Result<()> {
    let is_stock = match std::env::var("SLURMYARD_REHEARSAL_IMAGE").as_deref() {
        Ok("stock") => true,
        Ok("") | Err(_) => false,
        Ok(other) => bail!(BadRequest(format!(
            "SLURMYARD_REHEARSAL_IMAGE can be `stock`, not `{other}`"
        ))),
    };
    let always_up = cluster
        .machines()
        .filter(|machine| {
            machine
                .nodeset
                .is_none_or(|set| machine.index < set.statics())
        })
        .count();
    let mut images = BTreeMap::new();
    for os in systems(cluster) {
        let mut packages = vec!["curl", "sudo"];
        if is_stock {
            packages.extend(C::STOCK);
        } else {
            packages.extend(bootstrap.packages(os)?.chain(["nftables"]));
            packages.extend(cluster.image_packages.iter().map(String::as_str));
        }
        let packages: Vec<String> = packages.into_iter().map(String::from).collect();
        let name = if images.is_empty() { "" } else { os.name() };
        images.insert(
            name.to_owned(),
            env.sandbox()
                .guest_root(os, &packages, always_up, console)?,
        );
    }
    images.extend(env.sandbox().built_roots(cluster, console)?);
    env.set_images(images)
}

// Every method must be forwarded: a default implementation would skip the real provider's.
#[warn(clippy::missing_trait_methods)]
impl<C: Rehearsed> Provider for Rehearsal<C> {
    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()> {
        build_images(&self.env, cluster, &self.bootstrap, console)?;
        self.env.keep_up()?;
        self.real.start(cluster, plan, console)
    }

    fn fault(&self, fault: &Fault) -> Result<()> {
        self.env.inject(&C::fault(fault.clone(), &self.hosts)?)
    }

    fn destroy_burst(&self, purge: bool, console: &dyn Console) -> Result<()> {
        self.real.destroy_burst(purge, console)
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        self.real.destroy(purge, console)?;
        let mut left: Vec<String> = self.env.inventory()?.into_keys().collect();
        left.retain(|path| purge || !path.contains(C::KEPT));
        // A pushed image belongs to no cluster.
        left.retain(|path| !path.contains("images/"));
        if !left.is_empty() {
            bail!(
                "on a real cloud, these would have been left behind: {}. \
                 `slurmyard internal simcloud discard` ends the rehearsal all the same",
                left.join(", ")
            );
        }
        self.env.end(purge, console)
    }

    fn kept_data(&self) -> Option<PathBuf> {
        self.env.kept_data()
    }

    /// A rehearsal's public addresses are unreachable.
    fn ssh_endpoint(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn has_cloud(&self) -> bool {
        true
    }

    fn borrows_machines(&self) -> bool {
        self.real.borrows_machines()
    }

    fn trust_host_keys(&self, machine: &str, keys: &[String]) -> Result<()> {
        self.real.trust_host_keys(machine, keys)
    }

    fn recall(&self, machine: &str, address: &str) {
        self.real.recall(machine, address);
    }

    fn lock(&self, holder: &str) -> Result<Option<Lock>> {
        self.real.lock(holder)
    }

    fn machines(&self) -> Result<Vec<MachineInfo>> {
        self.real.machines()
    }

    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan> {
        self.real.plan(cluster)
    }

    fn plan_fleet(
        &self,
        cluster: &Cluster,
        plan: &MachinePlan,
        script: &str,
    ) -> Result<Option<FleetPlan>> {
        self.real.plan_fleet(cluster, plan, script)
    }

    fn prepare_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        self.real.prepare_fleet(plan, console)
    }

    fn tidy_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        self.real.tidy_fleet(plan, console)
    }

    fn push_image(&self, image: &providers::ImageFile, console: &dyn Console) -> Result<String> {
        self.env.keep()?;
        self.real.push_image(image, console)
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        self.real.remove(names, console)
    }

    fn session(&self, machine: &str) -> Result<Session> {
        self.real.session(machine)
    }

    fn command(&self, machine: &str, argv: &[String]) -> Result<Command> {
        self.real.command(machine, argv)
    }

    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command> {
        self.real.ssh(machine, user)
    }
}
