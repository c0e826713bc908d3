//! The one [`Provider`] for all clouds.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use host::session::Session;
use host::{Console, Lock};
use spec::Cluster;

use super::{Backend, HostVm, labels, login};
use crate::{FleetPlan, ImageFile, MachineInfo, MachinePlan, Provider};

pub struct Reconciler<B>(pub B);

impl<B: Backend> Provider for Reconciler<B> {
    fn has_cloud(&self) -> bool {
        true
    }

    /// Holds on this computer only. The control host has the lock that holds between operators.
    fn lock(&self, holder: &str) -> Result<Option<Lock>> {
        let operator = self.0.operator();
        let folder = operator.folder()?;
        let path = folder.join(format!("{}.{}.lock", self.0.scope(), operator.cluster));
        Lock::take(&path, holder, Duration::ZERO, &|_| ()).map(Some)
    }

    fn machines(&self) -> Result<Vec<MachineInfo>> {
        let mut vms = self.0.hosts()?;
        let label = |vm: &HostVm, key| labels::read(&vm.labels, key).to_owned();
        vms.sort_by_cached_key(|vm| {
            let is_primary = label(vm, labels::CONTROLS) == "primary";
            (!is_primary, label(vm, labels::HOST))
        });
        let info = |vm: HostVm| MachineInfo {
            name: label(&vm, labels::HOST),
            controls: !label(&vm, labels::CONTROLS).is_empty(),
            running: vm.running,
            address: vm.address,
        };
        Ok(vms.into_iter().map(info).collect())
    }

    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan> {
        self.0.plan(cluster, None)
    }

    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()> {
        let changed = self.0.apply(cluster, plan, console)?;
        let waits = host::parallel::map(&changed, |name| {
            console.progress(Some(name), "waiting for its start-up script");
            let ready = login::when_ready(&self.0, name).and_then(|login| login.grow_disks(name));
            console.finished(name);
            ready
        });
        waits.into_iter().collect()
    }

    fn plan_fleet(
        &self,
        cluster: &Cluster,
        plan: &MachinePlan,
        startup_script: &str,
    ) -> Result<Option<FleetPlan>> {
        self.0
            .plan_fleet(cluster, plan.os, startup_script)
            .map(Some)
    }

    fn prepare_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        self.0.prepare_fleet(plan.details.get()?, console)
    }

    fn tidy_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        self.0.tidy_fleet(plan.details.get()?, console)
    }

    fn push_image(&self, image: &ImageFile, console: &dyn Console) -> Result<String> {
        self.0.push_image(image, console)
    }

    fn trust_host_keys(&self, machine: &str, keys: &[String]) -> Result<()> {
        self.0
            .add_host_keys(&self.0.await_running(machine)?, keys)?;
        // Logins to other hosts may go through this host.
        self.0.operator().forget_logins();
        Ok(())
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        self.0.remove(names, console)
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        self.0.destroy(purge, console)
    }

    fn kept_data(&self) -> Option<PathBuf> {
        self.0.kept_data()
    }

    fn session(&self, machine: &str) -> Result<Session> {
        login::session(&self.0, machine)
    }

    fn command(&self, machine: &str, argv: &[String]) -> Result<Command> {
        let login = login::when_admitted(&self.0, machine)?;
        login.ssh.command(machine, argv)
    }

    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command> {
        login::interactive(&self.0, machine, user)
    }

    fn ssh_endpoint(&self, machine: &str) -> Result<Option<String>> {
        let address = self.0.public_address(machine)?;
        Ok(address.map(|address| format!("{address}:22")))
    }
}
