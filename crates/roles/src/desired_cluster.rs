//! Puts the services' resources together, in the order they are applied.

use host::disk::Stored;
use host::{Content, Desired, Directory, Facts, File, Owner, Resource, Stage};
use slurm::Version;
use spec::{Cluster, ExternalDatabase, HookTime, Machine, Os};

use crate::Inherited;
use crate::Secrets;
use crate::adoption;
use crate::backup;
use crate::containment::{Containment, Limitation};
use crate::database;
use crate::directory;
use crate::equipment;
use crate::firewall;
use crate::fleet;
use crate::hardware::Hardware;
use crate::job_environment;
use crate::job_scripts;
use crate::log_files;
use crate::login;
use crate::mail;
use crate::munge;
use crate::network;
use crate::packages;
use crate::part::parts;
use crate::privileged_groups;
use crate::rest;
use crate::shares;
use crate::site;
use crate::slurm_conf::SlurmFiles;
use crate::slurm_daemons;
use crate::software;
use crate::ssh;
use crate::ssh::Trust;
use crate::time;
use crate::users;
use proto::Platform;

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    /// Tells it from any other of its name.
    pub id: &'a str,
    pub platform: &'a Platform,
    /// By machine.
    pub facts: &'a (dyn Fn(&str) -> &'a Facts + Sync),
    pub secrets: &'a Secrets,
    pub inherited: &'a Inherited,
    /// The controller's release.
    pub slurm: Version,
}

/// What every machine of a cluster should have.
pub struct DesiredCluster<'a> {
    pub(crate) inputs: Inputs<'a>,
    pub(crate) containment: Containment,
    pub(crate) slurm_files: SlurmFiles,
    pub(crate) hosts_file: Content,
    pub(crate) trust: Trust,
}

impl Inputs<'_> {
    /// The name itself, where the provider gives no address.
    pub(crate) fn address<'n>(&'n self, machine: &'n str) -> &'n str {
        self.platform
            .addresses
            .get(machine)
            .map_or(machine, String::as_str)
    }

    pub(crate) fn os(&self, machine: &str) -> Os {
        Os::of_release(&(self.facts)(machine).os).unwrap_or_default()
    }

    pub(crate) fn lacks_pmix(&self) -> bool {
        let os = self.os(self.cluster.control_host());
        packages::lacks_pmix(self.cluster, os, self.slurm)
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

    /// Its clock and its kernel's modules are not its own to change.
    pub(crate) fn is_container(&self, machine: &str) -> bool {
        self.platform.sandbox.is_some() || (self.facts)(machine).is_container
    }

    /// What the machine calls itself, by which Slurm's daemons tell that they are in their place.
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
    pub fn objections(&self, machine: &Machine<'_>) -> Vec<String> {
        [
            packages::preflight_errors,
            firewall::preflight_errors,
            equipment::preflight_errors,
        ]
        .iter()
        .flat_map(|of| of(self, machine))
        .chain(
            parts(self.cluster)
                .iter()
                .flat_map(|part| part.preflight_errors(self, machine)),
        )
        .collect()
    }
}

impl<'a> DesiredCluster<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        let containment = Containment::of(&inputs);
        Self {
            slurm_files: SlurmFiles::new(&inputs, &containment),
            hosts_file: network::hosts_file(&inputs),
            trust: Trust::new(&inputs),
            containment,
            inputs,
        }
    }

    /// The production defaults that this cluster has to do without.
    pub fn limitations(&self) -> Vec<Limitation> {
        let of_features = [
            shares::limitations,
            time::limitations,
            firewall::limitations,
            equipment::limitations,
            software::limitations,
            login::limitations,
            directory::limitations,
            mail::limitations,
            crate::image::limitations,
        ];
        let mut all = match self.inputs.cluster.has_slurm() {
            true => self.containment.limitations(&self.inputs),
            false => Vec::new(),
        };
        all.extend(of_features.iter().flat_map(|of| of(&self.inputs)));
        all.extend(
            parts(self.inputs.cluster)
                .iter()
                .flat_map(|part| part.limitations(&self.inputs)),
        );
        all
    }

    /// Changes when no job may be running anywhere.
    pub fn drain_key(&self) -> &str {
        &self.slurm_files.drain_key
    }

    /// What Slurm is told of a node.
    pub fn hardware(&self, machine: &Machine<'_>) -> Option<Hardware> {
        Some(Hardware::of(
            machine.nodeset?,
            (self.inputs.facts)(machine.name),
        ))
    }

    pub fn desired(&self, machine: &Machine<'_>) -> Desired {
        let inputs = &self.inputs;
        // Each module asks for its own packages, and one install before them all serves them all.
        let (mut later, mut asked) = (self.services(machine), Vec::new());
        later.resources.retain(|(_, resource)| match resource {
            Resource::Packages(packages) => {
                asked.extend_from_slice(&packages.names);
                false
            }
            _ => true,
        });
        let mut out = Desired::default();
        out.add(Stage::Ground, Directory::of("root", host::DATA_DIR, 0o700));
        if inputs.platform.sandbox.is_none() || inputs.platform.cloud.is_some() {
            adoption::back_up_old_slurm(&mut out);
            self.mark(machine, &mut out);
        }
        network::add(self, &mut out);
        if inputs.cluster.has_slurm() {
            users::add_slurm(inputs, &mut out);
        }
        packages::add(inputs, machine, asked, &mut later, &mut out);
        out.resources.extend(later.resources);

        // Last in its stage: if a hook fails, a reboot must not bring Slurm up without it.
        let mut units: Vec<String> = out.services().map(|service| service.name.clone()).collect();
        units.push("logrotate.timer".into());
        out.add(Stage::Base, Resource::Enabled(units));
        out.resources.sort_by_key(|(stage, _)| *stage);
        out
    }

    /// A sandbox marks its machines itself, and mounts the binary into them.
    fn mark(&self, machine: &Machine<'_>, out: &mut Desired) {
        let owner = Owner {
            cluster: self.inputs.cluster.name.clone(),
            id: self.inputs.id.into(),
            machine: machine.name.into(),
        };
        out.add(
            Stage::Ground,
            File::new(host::OWNER, owner.encode().unwrap_or_default()),
        );
        out.add(Stage::Ground, Resource::Binary);
    }

    fn services(&self, machine: &Machine<'_>) -> Desired {
        let (inputs, mut desired) = (&self.inputs, Desired::default());
        let (out, has_slurm) = (&mut desired, inputs.cluster.has_slurm());
        time::add(inputs, machine, out);
        equipment::add(inputs, machine, out);
        firewall::add(inputs, machine, out);
        privileged_groups::add_on_cloud(inputs, machine, out);
        users::add_accounts(inputs, machine, out);
        shares::add(inputs, machine, out);
        users::add_homes(inputs, machine, out);
        directory::add(inputs, machine, out);
        privileged_groups::add_on_site(inputs, machine, out);
        site::add_files(inputs, machine, out);
        if has_slurm {
            log_files::add(inputs, machine, out);
            job_environment::add(inputs, machine, out);
            job_scripts::add(inputs, machine, out);
            software::add(inputs, machine, out);
        }
        login::add(inputs, machine, out);
        mail::add(inputs, machine, out);
        if has_slurm {
            munge::add(inputs.secrets, out);
        }
        ssh::add(self, machine, out);
        rest::add(inputs, machine, out);
        database::add(inputs, machine, out);
        if has_slurm {
            slurm_daemons::add(self, machine, out);
        }
        parts(inputs.cluster)
            .iter()
            .for_each(|part| part.add(inputs, machine, out));
        fleet::add(inputs, machine, out);
        if has_slurm {
            backup::add(inputs, machine, out);
        }
        site::add_hooks(inputs, machine, HookTime::Before, out);
        site::add_hooks(inputs, machine, HookTime::After, out);
        desired
    }
}
