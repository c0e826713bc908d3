//! Puts the resources of all parts together for each machine, in the order in which they are applied.

use host::{Content, Desired, Directory, Owner, Resource, Stage};
use spec::Machine;

use crate::identity::ssh::Trust;
use crate::identity::users;
use crate::part::parts;
use crate::resources::settings_file;
use crate::slurm::adoption;
use crate::slurm::config::SlurmFiles;
use crate::slurm::containment::Containment;
use crate::system::{host_firewall, hosts_file, packages};
use crate::{Hardware, Inputs, Limitation};

/// What every machine of a cluster should have.
pub struct DesiredCluster<'a> {
    pub(crate) inputs: Inputs<'a>,
    pub(crate) containment: Containment,
    pub(crate) slurm_files: SlurmFiles,
    pub(crate) hosts_file: Content,
    pub(crate) trust: Trust,
    /// What a machine's own firewall must accept.
    pub(crate) firewall_sources: Vec<String>,
}

impl<'a> DesiredCluster<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        let containment = Containment::of(&inputs);
        Self {
            slurm_files: SlurmFiles::new(&inputs, &containment),
            hosts_file: hosts_file::render(&inputs),
            trust: Trust::new(&inputs),
            firewall_sources: host_firewall::sources(&inputs),
            containment,
            inputs,
        }
    }

    /// The production defaults that this cluster has to do without.
    pub fn limitations(&self) -> Vec<Limitation> {
        let mut all = match self.inputs.cluster.has_slurm() {
            true => self.containment.limitations(&self.inputs),
            false => Vec::new(),
        };
        all.extend(parts(self.inputs.cluster).flat_map(|part| (part.limitations)(&self.inputs)));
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
        out.add(
            Stage::Prerequisites,
            Directory::of("root", host::DATA_DIR, 0o700),
        );
        if inputs.platform.sandbox.is_none() || inputs.platform.cloud.is_some() {
            adoption::back_up_old_slurm(&mut out);
            self.mark(machine, &mut out);
        }
        hosts_file::add(self, &mut out);
        if inputs.cluster.has_slurm_on(machine) {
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

    /// A sandbox writes its machines' owner files itself, and mounts the binary into them.
    fn mark(&self, machine: &Machine<'_>, out: &mut Desired) {
        let owner = Owner {
            cluster: self.inputs.cluster.name.clone(),
            id: self.inputs.id.into(),
            machine: machine.name.into(),
        };
        out.add(Stage::Prerequisites, settings_file(host::OWNER, &owner));
        out.add(Stage::Prerequisites, Resource::Binary);
    }

    fn services(&self, machine: &Machine<'_>) -> Desired {
        let mut out = Desired::default();
        for part in parts(self.inputs.cluster) {
            (part.add)(&self.inputs, machine, &mut out);
            (part.add_with_shared)(self, machine, &mut out);
        }
        out
    }
}
