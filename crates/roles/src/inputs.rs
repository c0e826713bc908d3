//! Everything that a machine's resources are worked out from, and the questions that many parts ask of it.

use host::Facts;
use proto::Platform;
use slurm::Version;
use spec::{Cluster, ExternalDatabase, Machine, Os, Role};

use crate::part::parts;
use crate::system::packages;
use crate::{Inherited, Secrets};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    /// Tells the cluster from any other of the same name.
    pub id: &'a str,
    pub platform: &'a Platform,
    /// Gives a machine's facts, by its name.
    pub facts: &'a (dyn Fn(&str) -> &'a Facts + Sync),
    pub secrets: &'a Secrets,
    pub inherited: &'a Inherited,
    /// The controller's release.
    pub slurm: Version,
}

impl Inputs<'_> {
    /// How other machines reach this machine: by its name, where the provider gives no address.
    pub(crate) fn address<'n>(&'n self, machine: &'n str) -> &'n str {
        self.platform
            .addresses
            .get(machine)
            .map_or(machine, String::as_str)
    }

    /// The addresses of the control hosts, the primary first.
    pub(crate) fn controllers(&self) -> Vec<String> {
        let names = self.cluster.hosts_with(Role::Control);
        names.map(|name| self.address(name).into()).collect()
    }

    pub(crate) fn os(&self, machine: &str) -> Os {
        Os::of_release(&(self.facts)(machine).os).unwrap_or_default()
    }

    pub(crate) fn lacks_pmix(&self) -> bool {
        self.lack_of_pmix().is_some()
    }

    /// Why `srun` can't use PMIx by default, if it can't.
    pub(crate) fn lack_of_pmix(&self) -> Option<String> {
        let os = self.os(self.cluster.control_host());
        if packages::lacks_pmix(self.cluster, os, self.slurm) {
            return Some(format!(
                "the distribution builds Slurm {} without PMIx",
                self.slurm
            ));
        }
        let starts_steps = [Role::Control, Role::Login, Role::Compute];
        let machine = self.cluster.machines().find(|machine| {
            (self.facts)(machine.name).lacks_pmix
                && starts_steps.iter().any(|role| machine.has(*role))
        })?;
        Some(format!(
            "the Slurm on {} was built without PMIx",
            machine.name
        ))
    }

    /// The ranges of the machines whose addresses are not known beforehand.
    pub(crate) fn cloud_networks(&self) -> &[String] {
        self.platform
            .cloud
            .as_ref()
            .map_or(&[], |cloud| &cloud.networks)
    }

    pub(crate) fn is_on_cloud(&self, machine: &Machine<'_>) -> bool {
        self.cluster.provider.is_cloud() || machine.nodeset.is_some_and(|set| set.is_on_cloud)
    }

    /// A container can't set the clock or load kernel modules.
    pub(crate) fn is_container(&self, machine: &str) -> bool {
        self.platform.sandbox.is_some() || (self.facts)(machine).is_container
    }

    /// The machine's own hostname, which Slurm's daemons compare with their configuration.
    pub(crate) fn hostname<'n>(&'n self, machine: &'n str) -> &'n str {
        let own = (self.facts)(machine).hostname.as_str();
        if own.is_empty() { machine } else { own }
    }

    /// A database that is not ours to set up or to delete.
    pub fn external_database(&self) -> Option<&ExternalDatabase> {
        self.cluster
            .database
            .as_ref()
            .or(self.inherited.database.as_ref())
    }

    pub fn state_location(&self) -> String {
        match &self.cluster.failover {
            // With the id, so that a new cluster never finds an old one's queue there.
            Some(failover) => format!(
                "{}/slurmctld-{}-{}",
                failover.share, self.cluster.name, self.id
            ),
            None => self
                .inherited
                .get("StateSaveLocation")
                .unwrap_or(proto::paths::SLURMCTLD_STATE)
                .into(),
        }
    }

    /// Why a machine can't have what the file asks for.
    pub fn preflight_errors(&self, machine: &Machine<'_>) -> Vec<String> {
        let errors = parts(self.cluster).flat_map(|part| (part.preflight_errors)(self, machine));
        errors.collect()
    }
}
