//! What goes into a built image. Nothing here depends on the cluster's name, size or provider.

use std::collections::BTreeSet;

use host::{Cgroups, Cpus, Desired, Facts, File, Packages, Resource, Stage, Step};
use spec::features::packages::SlurmOrigin;
use spec::{Cluster, Machine, Os};

use crate::part::Part;
use crate::system::packages;
use crate::{DesiredCluster, Inputs, Limitation, Secrets};
use proto::Platform;

/// What a cloud's start-up scripts and its guard of the metadata server need.
const ON_ANY_CLOUD: [&str; 3] = ["ca-certificates", "curl", "nftables"];

pub(crate) const PART: Part = Part {
    limitations,
    ..Part::EMPTY
};

pub struct Contents {
    /// What the system has before the applier first runs in it.
    pub bootstrap: Vec<String>,
    /// The files that say where packages come from. Each machine is given its own.
    pub sources: Vec<File>,
    /// The packages of every machine with this operating system.
    pub packages: Packages,
    /// What a machine's roles decide on, and so must not start by itself.
    pub services: BTreeSet<String>,
    /// `[image]`'s own files and hooks.
    pub site: Desired,
}

impl Contents {
    pub fn of(cluster: &Cluster, os: Os) -> Self {
        let mut contents = Self {
            bootstrap: bootstrap(cluster, os),
            sources: Vec::new(),
            packages: Packages::named(ON_ANY_CLOUD),
            services: BTreeSet::new(),
            site: site(cluster),
        };
        for (_, resource) in of_every_machine(cluster, os) {
            match resource {
                Resource::Packages(packages) => contents.merge(packages),
                Resource::File(file) if is_source(&file) && !contents.sources.contains(&file) => {
                    contents.sources.push(file);
                }
                Resource::Service(service) if is_switched_off(&service.name) => {
                    contents.services.insert(service.name);
                }
                _ => {}
            }
        }
        contents
    }

    /// Holds are left to each machine, which lifts only those that it made itself.
    fn merge(&mut self, mut more: Packages) {
        let union = |a: &[String], b: &[String]| {
            Vec::from_iter(BTreeSet::from_iter(a.iter().chain(b).cloned()))
        };
        more.names = union(&more.names, &self.packages.names);
        (more.holds, more.of_image) = Default::default();
        if let Some(family) = &mut more.family {
            let earlier = self.packages.family.take().unwrap_or_default();
            family.names = union(&family.names, &earlier.names);
            (family.is_held, family.services) = Default::default();
        }
        // A host with no built-in role has no Slurm.
        more.family = more.family.or(self.packages.family.take());
        self.packages = more;
    }
}

/// ssh and chrony start before they are enabled. That adds an alias, and systemd may then lose track of them.
fn is_switched_off(service: &str) -> bool {
    !service.starts_with("slurmyard") && !["ssh", "chrony"].contains(&service)
}

fn is_source(file: &File) -> bool {
    file.path.starts_with("/etc/apt/") && file.path.contains("slurmyard")
}

/// With the distribution's own Slurm, these are a plain sandbox's packages, so that one download serves both.
fn bootstrap(cluster: &Cluster, os: Os) -> Vec<String> {
    let installation = &cluster.installation;
    let is_usual =
        installation.origin == SlurmOrigin::Distribution && installation.version.is_none();
    let names = packages::of_any_role(os).filter(|_| is_usual && cluster.has_slurm());
    names.map(String::from).collect()
}

/// The resources of each host and of one node of each nodeset, were they ordinary servers.
fn of_every_machine(cluster: &Cluster, os: Os) -> Vec<(Stage, Resource)> {
    let mut cluster = cluster.clone();
    // The computer that builds has its own way out.
    cluster.installation.proxy = None;
    cluster.files.clear();
    cluster.services.clear();
    let facts = server(os);
    let inputs = Inputs {
        cluster: &cluster,
        id: "",
        platform: &Platform::default(),
        facts: &|_| &facts,
        secrets: &Secrets::masked(),
        inherited: &Default::default(),
        slurm: cluster.installation.slurm_version(os),
    };
    let desired_cluster = DesiredCluster::new(inputs);
    let hosts = cluster.machines().take(cluster.hosts.len());
    let is_host = |name: &str| cluster.hosts.iter().any(|host| host.name == name);
    let nodesets = cluster.nodesets.iter().filter(|set| !is_host(&set.name));
    // A nodeset counts even where an environment leaves it no nodes.
    let nodes = nodesets.map(|set| Machine {
        name: set.nodes.first().unwrap_or(&set.name),
        host: None,
        nodeset: Some(set),
        index: 0,
    });
    let machines = hosts
        .chain(nodes)
        .filter(|machine| machine.os().unwrap_or(os) == os);
    machines
        .flat_map(|machine| desired_cluster.desired(&machine).resources)
        .collect()
}

pub(crate) fn server(os: Os) -> Facts {
    Facts {
        os: os.name().into(),
        hostname: String::new(),
        gpus: Vec::new(),
        gpu_cards: 0,
        is_container: false,
        slurm_uid: None,
        cpus: Cpus {
            sockets: 1,
            cores_per_socket: 1,
            threads_per_core: 1,
            restricted: false,
        },
        memory_mib: 4096,
        slurm_version: None,
        lacks_pmix: false,
        cgroups: Cgroups::V2,
        unlimited_memlock: true,
        ssh_host_key: None,
    }
}

fn site(cluster: &Cluster) -> Desired {
    let mut out = Desired::default();
    let mut files = Vec::from_iter(&cluster.image.files);
    files.sort_by_key(|file| &file.path);
    for file in files {
        let placed = File::new(&file.path, &file.content[..]).mode(file.mode);
        out.add(Stage::Base, placed);
    }
    for hook in &cluster.image.hooks {
        // A build has a /run of its own, which is no part of the image.
        let path = format!("/run/hooks/{}", hook.name);
        let script = File::new(&path, hook.script.as_str()).mode(0o700);
        out.add(Stage::Base, script);
        let step = Step {
            env: vec![("HOME".into(), "/root".into())],
            timeout: hook.timeout,
            ..Step::new(format!("hook {}", hook.name), vec![path])
        };
        out.add(Stage::Base, step);
    }
    out
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let image = &inputs.cluster.image;
    let is_unused = image.files.len() + image.hooks.len() > 0 && image.named().next().is_none();
    Vec::from_iter(is_unused.then(|| Limitation::new("no machine has the files and hooks of `[image]`", "only a built image has them; run `slurmyard image build`, and set `image` to the name that it prints")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(more: &str) -> Cluster {
        let text = format!("cluster.name = 'c'\nnodesets.a.static = 1\n{more}");
        let loaded = spec::parse(&text, "cluster.toml".as_ref(), None);
        loaded.unwrap().cluster
    }

    #[test]
    fn it_has_the_packages_of_every_role_and_nodeset_and_starts_none_of_their_services() {
        let cluster = cluster(
            "image.packages = ['gfortran']\nnodesets.b = { static = 0, packages = ['hpcc'] }\n\
             nodesets.a.image = 'slurmyard-debian-13-0123456789ab'",
        );
        let contents = Contents::of(&cluster, Os::Debian13);
        for name in ["gfortran", "hpcc", "slurmd", "slurmctld", "nfs-common"] {
            assert!(contents.packages.names.contains(&name.into()), "{name}");
        }
        assert!(contents.services.contains("munge") && contents.services.contains("nfs-server"));
        assert!(!contents.services.contains("ssh"));
    }
}
