//! `--rehearse`: the real provider, against a cloud on this computer.

mod gce;
mod openstack;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};
use host::BadRequest;
use host::Console;
use host::Lock;
use host::session::Session;
use providers::Fault;
use providers::FleetPlan;
use providers::MachineInfo;
use providers::MachinePlan;
use providers::Places;
use providers::Provider;
use simcloud::gce::Compute;
use simcloud::openstack::OpenStack;
use simcloud::{Hypervisor, Stage};
use spec::{Cluster, Os};

use crate::cluster_commands::places;
use crate::privileges;

/// What differs from one cloud's rehearsal to another's.
pub trait Rehearsed: Hypervisor + Sync {
    /// In the path of all that `down` leaves, unless it purges.
    const KEPT: &str;
    /// What the cloud's own images have, beyond sshd, sudo and curl.
    const STOCK: &[&str];

    /// Starts or finds the cluster's cloud, and changes the cluster so that it names nothing real.
    fn stage(cluster: &mut Cluster, console: &dyn Console) -> Result<Stage<Self>>;

    fn provider(
        stage: &Stage<Self>,
        cluster: &Cluster,
        places: Places,
    ) -> Result<Box<dyn Provider>>;

    fn fault(fault: Fault, hosts: &Hosts) -> Result<Self::Fault>;
}

struct Rehearsal<C: Rehearsed> {
    real: Box<dyn Provider>,
    stage: Stage<C>,
    hosts: Hosts,
}

/// The machines that `up` makes or is given, each with the name of its VM if it is one.
pub struct Hosts(BTreeMap<String, Option<String>>);

impl Hosts {
    fn of(cluster: &Cluster) -> Self {
        let is_site = matches!(cluster.provider, spec::Provider::Ssh(_));
        let vm = |name| (!is_site).then(|| providers::gce::host_vm_name(&cluster.name, name));
        let pushed = cluster.machines().filter(spec::Machine::is_pushed);
        Self(pushed.map(|it| (it.name.into(), vm(it.name))).collect())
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

/// `cluster` has lost its cloud's credentials by now.
fn open_stage<C: Hypervisor>(cluster: &Cluster, console: &dyn Console) -> Result<Stage<C>> {
    if let Some(os) = systems(cluster).into_iter().find(|os| os.suite().is_none()) {
        let why = format!(
            "a rehearsal runs only Debian, not {}; rehearse an `[env]` that sets `os`",
            os.name()
        );
        bail!(BadRequest(why));
    }
    privileges::become_root(&cluster.secrets)?;
    Stage::open(&cluster.name, &places()?, console)
}

pub fn no_cloud() -> anyhow::Error {
    BadRequest(
        "`--rehearse` is for a cluster on a cloud, and this one has no machine on any".into(),
    )
    .into()
}

pub fn open(cluster: &mut Cluster, console: &dyn Console) -> Result<Box<dyn Provider>> {
    match cluster.openstack {
        Some(_) => open_on::<OpenStack>(cluster, console),
        None => open_on::<Compute>(cluster, console),
    }
}

fn open_on<C: Rehearsed>(
    cluster: &mut Cluster,
    console: &dyn Console,
) -> Result<Box<dyn Provider>> {
    let stage = C::stage(cluster, console)?;
    let places = Places {
        state: stage.sandbox().data().join("operator"),
        ..places()?
    };
    Ok(Box::new(Rehearsal {
        real: C::provider(&stage, cluster, places)?,
        hosts: Hosts::of(cluster),
        stage,
    }))
}

/// The cluster's own comes first.
fn systems(cluster: &Cluster) -> Vec<Os> {
    let mut systems = vec![cluster.os.unwrap_or_default()];
    for os in cluster.machines().filter_map(|it| it.os()) {
        if !systems.contains(&os) {
            systems.push(os);
        }
    }
    systems
}

fn build_images<C: Rehearsed>(
    stage: &Stage<C>,
    cluster: &Cluster,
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
        .filter(|it| it.nodeset.is_none_or(|set| it.index < set.statics()))
        .count();
    let mut images = BTreeMap::new();
    for os in systems(cluster) {
        let mut packages = vec!["curl", "sudo"];
        if is_stock {
            packages.extend(C::STOCK);
        } else {
            packages.extend(roles::packages::for_image(cluster, os).chain(["nftables"]));
            packages.extend(cluster.image_packages.iter().map(String::as_str));
        }
        let packages: Vec<String> = packages.into_iter().map(String::from).collect();
        let name = if images.is_empty() { "" } else { os.name() };
        images.insert(
            name.to_owned(),
            stage
                .sandbox()
                .guest_root(os, &packages, always_up, console)?,
        );
    }
    images.extend(stage.sandbox().built_roots(cluster, console)?);
    stage.set_images(images)
}

// A method that fell back on its default would skip the real provider's.
#[warn(clippy::missing_trait_methods)]
impl<C: Rehearsed> Provider for Rehearsal<C> {
    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()> {
        build_images(&self.stage, cluster, console)?;
        self.stage.keep_up()?;
        self.real.start(cluster, plan, console)
    }

    fn fault(&self, fault: &Fault) -> Result<()> {
        self.stage.inject(&C::fault(fault.clone(), &self.hosts)?)
    }

    fn destroy_burst(&self, purge: bool, console: &dyn Console) -> Result<()> {
        self.real.destroy_burst(purge, console)
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        self.real.destroy(purge, console)?;
        let mut left: Vec<String> = self.stage.inventory()?.into_keys().collect();
        left.retain(|path| purge || !path.contains(C::KEPT));
        // A pushed image is no cluster's.
        left.retain(|path| !path.contains("images/"));
        if !left.is_empty() {
            bail!(
                "on a real cloud, these would have been left behind: {}. \
                 `slurmyard internal simcloud discard` ends the rehearsal all the same",
                left.join(", ")
            );
        }
        self.stage.end(purge, console)
    }

    fn kept_data(&self) -> Option<PathBuf> {
        self.stage.kept_data()
    }

    /// Its public addresses lead nowhere.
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
        self.stage.keep()?;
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
