//! A site that bursts into a cloud: the hosts and some nodes are the site's, and the other nodes are VMs.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use host::session::Session;
use host::{Console, Lock};
use spec::Cluster;

use crate::cloud::{Backend, Reconciler};
use crate::ssh::Ssh;
use crate::{Fault, FleetPlan, ImageFile, MachineInfo, MachinePlan, Provider};

pub struct Hybrid<B> {
    pub site: Ssh,
    pub cloud: Reconciler<B>,
}

/// Adds what the cloud knows of its nodes and its network to the site's plan.
pub fn merge(mut site: MachinePlan, cloud: MachinePlan) -> MachinePlan {
    site.cloud_machines.extend(cloud.cloud_machines);
    site.changes.extend(cloud.changes);
    site.platform.addresses.extend(cloud.platform.addresses);
    site.platform.cloud = cloud.platform.cloud;
    site.platform.sandbox = site.platform.sandbox.or(cloud.platform.sandbox);
    site
}

// A method that fell back on its default would skip the site's or the cloud's.
#[warn(clippy::missing_trait_methods)]
impl<B: Backend> Provider for Hybrid<B> {
    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan> {
        let site = self.site.plan(cluster)?;
        let cloud = self.cloud.0.plan(cluster, Some(site.os))?;
        Ok(merge(site, cloud))
    }

    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()> {
        self.cloud.start(cluster, plan, console)?;
        self.site.start(cluster, plan, console)
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        self.cloud.destroy(purge, console)?;
        self.site.destroy(purge, console)
    }

    fn destroy_burst(&self, purge: bool, console: &dyn Console) -> Result<()> {
        self.cloud.destroy(purge, console)
    }

    fn has_cloud(&self) -> bool {
        true
    }

    fn plan_fleet(
        &self,
        cluster: &Cluster,
        plan: &MachinePlan,
        startup_script: &str,
    ) -> Result<Option<FleetPlan>> {
        self.cloud.plan_fleet(cluster, plan, startup_script)
    }

    fn prepare_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        self.cloud.prepare_fleet(plan, console)
    }

    fn tidy_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        self.cloud.tidy_fleet(plan, console)
    }

    fn push_image(&self, image: &ImageFile, console: &dyn Console) -> Result<String> {
        self.cloud.push_image(image, console)
    }

    fn fault(&self, fault: &Fault) -> Result<()> {
        self.cloud.fault(fault)
    }

    fn borrows_machines(&self) -> bool {
        self.site.borrows_machines()
    }

    fn recall(&self, machine: &str, address: &str) {
        self.site.recall(machine, address);
    }

    fn lock(&self, holder: &str) -> Result<Option<Lock>> {
        self.site.lock(holder)
    }

    fn machines(&self) -> Result<Vec<MachineInfo>> {
        self.site.machines()
    }

    fn trust_host_keys(&self, machine: &str, keys: &[String]) -> Result<()> {
        self.site.trust_host_keys(machine, keys)
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        self.site.remove(names, console)
    }

    fn kept_data(&self) -> Option<PathBuf> {
        self.site.kept_data()
    }

    fn session(&self, machine: &str) -> Result<Session> {
        self.site.session(machine)
    }

    fn command(&self, machine: &str, argv: &[String]) -> Result<Command> {
        self.site.command(machine, argv)
    }

    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command> {
        self.site.ssh(machine, user)
    }

    fn ssh_endpoint(&self, machine: &str) -> Result<Option<String>> {
        self.site.ssh_endpoint(machine)
    }
}
