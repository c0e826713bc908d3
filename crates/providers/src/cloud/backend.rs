//! What a cloud implements to become a provider.

use std::any::Any;
use std::path::PathBuf;

use anyhow::Result;
use host::Console;
use spec::{Cluster, Os};

use super::labels::Labels;
use super::login::HostAccess;
use crate::{FleetPlan, ImageFile, MachinePlan};

/// The operator's side of one cluster on one cloud. The daemon's side is a [`fleet::Cloud`].
///
/// A backend stores nothing: it finds its resources by their labels. Every method that changes
/// something can be killed and called again.
pub trait Backend: HostAccess {
    /// What `plan_fleet` puts in [`FleetPlan::details`] for `prepare_fleet` and `tidy_fleet`.
    type FleetDetails: Any;

    /// The hosts' VMs, in any order.
    fn hosts(&self) -> Result<Vec<HostVm>>;

    /// Changes nothing. `site_os` is given if the hosts are a site's, and only nodes are on the cloud.
    fn plan(&self, cluster: &Cluster, site_os: Option<Os>) -> Result<MachinePlan>;

    /// Creates, replaces and starts hosts as planned. Returns the hosts whose start-up script must be awaited.
    fn apply(
        &self,
        cluster: &Cluster,
        plan: &MachinePlan,
        console: &dyn Console,
    ) -> Result<Vec<String>>;

    /// Deletes drained hosts, and keeps their data disks.
    fn remove(&self, hosts: &[String], console: &dyn Console) -> Result<()>;

    /// Says how the daemon is to create nodes. Changes nothing.
    fn plan_fleet(&self, cluster: &Cluster, os: Os, startup_script: &str) -> Result<FleetPlan>;

    /// Creates what the daemon needs for that, such as templates or a credential.
    fn prepare_fleet(&self, details: &Self::FleetDetails, console: &dyn Console) -> Result<()>;

    /// Deletes what only earlier plans needed.
    fn tidy_fleet(&self, _: &Self::FleetDetails, _: &dyn Console) -> Result<()> {
        Ok(())
    }

    /// Uploads an image, and returns what `image = ...` then takes.
    fn push_image(&self, image: &ImageFile, console: &dyn Console) -> Result<String>;

    /// Deletes all of the cluster's resources, and checks that none is left. Data disks stay unless `purge` is set.
    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()>;

    /// Names the data disks. If the cloud can't be asked, there may be some.
    fn kept_data(&self) -> Option<PathBuf>;
}

pub struct HostVm {
    pub labels: Labels,
    /// What `ssh` is given.
    pub address: String,
    pub running: bool,
}
