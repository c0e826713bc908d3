//! Puts the services' resources together, in the order they are applied.

use host::disk::Stored;
use host::{Content, Desired, Directory, File, Owner, Resource, Stage};
use spec::{HookTime, Machine};

use crate::Inputs;
use crate::fleet;
use crate::identity::directory;
use crate::identity::login;
use crate::identity::privileged_groups;
use crate::identity::ssh;
use crate::identity::ssh::Trust;
use crate::identity::users;
use crate::part::parts;
use crate::site::custom;
use crate::site::software;
use crate::slurm::adoption;
use crate::slurm::backup;
use crate::slurm::config::SlurmFiles;
use crate::slurm::containment::{Containment, Limitation};
use crate::slurm::daemons;
use crate::slurm::database;
use crate::slurm::hardware::Hardware;
use crate::slurm::job_environment;
use crate::slurm::job_scripts;
use crate::slurm::log_files;
use crate::slurm::mail;
use crate::slurm::munge;
use crate::slurm::rest;
use crate::system::drivers;
use crate::system::firewall;
use crate::system::hosts_file;
use crate::system::packages;
use crate::system::shares;
use crate::system::time;

/// What every machine of a cluster should have.
pub struct DesiredCluster<'a> {
    pub(crate) inputs: Inputs<'a>,
    pub(crate) containment: Containment,
    pub(crate) slurm_files: SlurmFiles,
    pub(crate) hosts_file: Content,
    pub(crate) trust: Trust,
}

impl<'a> DesiredCluster<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        let containment = Containment::of(&inputs);
        Self {
            slurm_files: SlurmFiles::new(&inputs, &containment),
            hosts_file: hosts_file::hosts_file(&inputs),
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
            drivers::limitations,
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
        hosts_file::add(self, &mut out);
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
        drivers::add(inputs, machine, out);
        firewall::add(inputs, machine, out);
        privileged_groups::add_on_cloud(inputs, machine, out);
        users::add_accounts(inputs, machine, out);
        shares::add(inputs, machine, out);
        users::add_homes(inputs, machine, out);
        directory::add(inputs, machine, out);
        privileged_groups::add_on_site(inputs, machine, out);
        custom::add_files(inputs, machine, out);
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
            daemons::add(self, machine, out);
        }
        parts(inputs.cluster)
            .iter()
            .for_each(|part| part.add(inputs, machine, out));
        fleet::add(inputs, machine, out);
        if has_slurm {
            backup::add(inputs, machine, out);
        }
        custom::add_hooks(inputs, machine, HookTime::Before, out);
        custom::add_hooks(inputs, machine, HookTime::After, out);
        desired
    }
}
