//! Where machines come from, and how to reach them.
//!
//! A [`Provider`] is a [`sandbox`] of containers, a site's machines over [`ssh`], or a cloud. [`gce`] and
//! [`openstack`] are backends of the reconciler in `cloud`, and `hybrid` adds a cloud to a site.

mod bootstrap;
mod cloud;
mod fault;
pub mod gce;
mod hybrid;
mod nodes;
pub mod openstack;
pub mod sandbox;
pub mod ssh;
mod volumes;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use host::session::Session;
use host::{Change, Console, Facts, Lock};
use proto::Platform;
use spec::{Cluster, Os};

pub use bootstrap::Bootstrap;
pub use fault::Fault;
pub use nodes::{CloudSettings, FleetDetails, FleetPlan, dropped_template, pool};

/// One cluster's machines. Every method that changes something can be killed and called again.
pub trait Provider: Sync {
    /// Whether the machines are the site's, which are only borrowed, and must be left as they were found.
    fn borrows_machines(&self) -> bool {
        false
    }

    /// Whether any of the machines are a cloud's.
    fn has_cloud(&self) -> bool {
        false
    }

    /// Learns how to reach a borrowed machine that the file no longer has.
    fn recall(&self, _machine: &str, _address: &str) {}

    /// Keeps others from making or removing this cluster's machines.
    fn lock(&self, holder: &str) -> Result<Option<Lock>>;

    /// The machines that exist, but not those that the daemon makes, with the primary controller before its backup.
    fn machines(&self) -> Result<Vec<MachineInfo>>;

    /// What the cluster would run on, and what that takes. Changes nothing.
    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan>;

    /// Makes, replaces and starts machines as planned, and returns once they can run commands.
    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()>;

    /// How the daemon is to make nodes, if it makes any. Changes nothing. The hosts are running.
    ///
    /// A new machine runs `startup_script` as root at each boot. It has no secret.
    fn plan_fleet(
        &self,
        _: &Cluster,
        _: &MachinePlan,
        _startup_script: &str,
    ) -> Result<Option<FleetPlan>> {
        Ok(None)
    }

    /// Makes what those nodes are made from, before the daemon is told of them.
    fn prepare_fleet(&self, _: &FleetPlan, _: &dyn Console) -> Result<()> {
        Ok(())
    }

    /// Removes what only earlier plans needed, as far as no machine still uses it.
    fn tidy_fleet(&self, _: &FleetPlan, _: &dyn Console) -> Result<()> {
        Ok(())
    }

    /// Uploads an image under its name, and gives what `image = ...` then takes. One that is there already is left.
    fn push_image(&self, _: &ImageFile, _: &dyn Console) -> Result<String> {
        anyhow::bail!(
            "only a cloud keeps images; push with a cluster file that has machines on GCE or OpenStack"
        )
    }

    /// Has later logins to a host accept these keys too, which the reinstalled host is about to be given.
    fn trust_host_keys(&self, _machine: &str, _keys: &[String]) -> Result<()> {
        Ok(())
    }

    /// Breaks something on purpose.
    fn fault(&self, _: &Fault) -> Result<()> {
        anyhow::bail!(
            "only a sandbox or a rehearsal can be broken on purpose; on a cloud, add `--rehearse`"
        )
    }

    /// Removes machines that the cluster no longer has.
    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()>;

    /// Deletes what a site has in the cloud that it bursts into. `destroy` does so too.
    fn destroy_burst(&self, _purge: bool, _: &dyn Console) -> Result<()> {
        Ok(())
    }

    /// Removes all that `start` made, and checks that nothing is left.
    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()>;

    /// Where data is kept that outlives `destroy`, if there is any.
    fn kept_data(&self) -> Option<PathBuf>;

    /// Opens a session with this very build on a machine, whichever is installed there.
    fn session(&self, machine: &str) -> Result<Session>;

    /// A command that runs a program on a machine, as root.
    fn command(&self, machine: &str, argv: &[String]) -> Result<Command>;

    /// An `ssh` command that logs in to a machine. More arguments are the remote command.
    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command>;

    /// Where users' own SSH clients reach a machine, as `address:port`.
    fn ssh_endpoint(&self, machine: &str) -> Result<Option<String>>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct MachineInfo {
    pub name: String,
    pub address: String,
    pub running: bool,
    /// The machine has the cluster's state, whatever the file now says.
    pub controls: bool,
}

/// What a first `up` would find or make, as far as the file tells. Needs no privileges and no network.
pub fn preview(cluster: &Cluster) -> Result<MachinePlan> {
    let cloud = match (&cluster.gce, &cluster.openstack) {
        (Some(_), _) => Some(gce::preview(cluster)?),
        (_, Some(_)) => Some(openstack::preview(cluster)?),
        (None, None) => None,
    };
    match (&cluster.provider, cloud) {
        (spec::Provider::Ssh(_), Some(cloud)) => Ok(hybrid::merge(ssh::preview(cluster)?, cloud)),
        (spec::Provider::Ssh(_), None) => ssh::preview(cluster),
        (_, Some(cloud)) => Ok(cloud),
        (_, None) => sandbox::preview(cluster),
    }
}

/// The provider of a cluster that is on this cloud, or whose site bursts into this cloud.
fn on_cloud(
    cluster: &Cluster,
    backend: impl cloud::Backend + 'static,
) -> Result<Box<dyn Provider>> {
    let cloud = cloud::Reconciler(backend);
    let spec::Provider::Ssh(access) = &cluster.provider else {
        return Ok(Box::new(cloud));
    };
    let site = ssh::Ssh::new(cluster, access, cloud.0.operator().places.binary.clone())?;
    Ok(Box::new(hybrid::Hybrid { site, cloud }))
}

pub struct MachinePlan {
    pub os: Os,
    pub platform: Platform,
    /// What a machine that does not exist yet will be like.
    pub new_machine: Facts,
    /// By nodeset on a cloud, the least that its machines will have.
    pub cloud_machines: std::collections::HashMap<String, Facts>,
    /// By machine. A change that costs `Replace` must be agreed to.
    pub changes: Vec<(String, Change)>,
}

impl MachinePlan {
    /// The machines whose replacement was agreed to.
    pub(crate) fn replaced(&self) -> Vec<&str> {
        let changes = self.changes.iter();
        let replaced = changes.filter(|(_, change)| change.cost == host::Cost::Replace);
        replaced.map(|(name, _)| name.as_str()).collect()
    }
}

/// A built image, in the format that the provider takes.
#[derive(Debug, Clone, PartialEq)]
pub struct ImageFile {
    /// Made from its inputs, of lower-case letters, digits and hyphens.
    pub name: String,
    pub os: Os,
    pub path: PathBuf,
}

impl ImageFile {
    /// What to say when a cloud has other bytes under its name.
    fn clash(&self) -> String {
        format!(
            "the cloud's {} is another build than the one on this computer; use the cloud's image, or set a new `revision` in `[image]` and build again",
            self.name
        )
    }
}

/// Where this program keeps things on the operator's machine.
#[derive(Debug, Clone)]
pub struct Places {
    pub state: PathBuf,
    pub cache: PathBuf,
    /// The binary that machines get.
    pub binary: PathBuf,
}
