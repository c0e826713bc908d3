//! The `ssh` provider, against machines in a sandbox that stands in for a site.

mod adoption;
mod backup;
mod deploying;
mod directory;
mod failover;
mod machine_settings;
mod operators;
mod packages;
mod reimage;
mod rest;
mod rollout;
mod services;
mod users_software;

use std::fs;
use std::ops::Deref;

use crate::support::{Project, Ran, eventually};

/// What a default cluster would install. Machines that have these already save most of a minute.
const SLURM_PACKAGES: &str = include_str!("../../../../../tests/slurm-packages");

/// A head node and two one-core nodes, with homes on the folder that the machines share.
const BASE: &str = "
[cluster]
name = 'site'

[providers.metal]
kind = 'ssh'
ssh_config = 'ssh.conf'

[hosts.head]
roles = ['control']

[shares.shared]
path = '/shared'
type = 'existing'

[users.u1]
uid = 2001
home = '/shared/u1'
accounts = ['lab']

[nodesets.cpu]
names = 'n[1-2]'
cpus = 1
memory = '1G'
";

/// A project whose `ssh.conf` reaches some machines. They go when it is dropped.
struct Site {
    project: Project,
    /// The sandbox that the machines are in.
    machines: Project,
    image: String,
}

impl Site {
    /// `head`, `n1` and `n2`, with `more` added to `BASE`, and the cluster up.
    fn up(more: &str) -> Self {
        let site = Self::with_packages("head,n[1-2]", &[]);
        site.append(more);
        site.ok("up");
        site
    }

    /// Debian 13 with Slurm's packages and `more`, none of them set up. The file is `BASE`.
    fn with_packages(hostlist: &str, more: &[&str]) -> Self {
        let packages: Vec<&str> = SLURM_PACKAGES.lines().chain(more.iter().copied()).collect();
        Self::start(hostlist, &format!("--packages {}", packages.join(",")))
    }

    /// Nothing but systemd and sshd.
    fn bare(hostlist: &str, os: &str) -> Self {
        Self::start(hostlist, &format!("--os {os}"))
    }

    fn start(hostlist: &str, image: &str) -> Self {
        let site = Self {
            project: Project::with(BASE),
            machines: Project::empty(),
            image: image.into(),
        };
        site.set_machines(hostlist);
        site
    }

    /// Removes the machines that are not listed, makes those that are new, and boots those that are off.
    fn set_machines(&self, hostlist: &str) {
        let config = self
            .machines
            .ok(&format!("internal bare machines {hostlist} {}", self.image));
        fs::write(self.path("ssh.conf"), config + "\n").unwrap();
        for name in slurm::hostlist::expand(hostlist, 100).unwrap() {
            eventually("0", || self.try_on(&name, "true").code.to_string());
        }
    }

    /// Runs a script as root by plain SSH, whatever has become of the cluster.
    fn try_on(&self, machine: &str, script: &str) -> Ran {
        let mut ssh = self.program("timeout");
        ssh.args([
            "300",
            "ssh",
            "-F",
            "ssh.conf",
            "-oBatchMode=yes",
            "-l",
            "root",
            machine,
        ]);
        ssh.arg(format!("set -e; {script}"))
            .output()
            .unwrap()
            .into()
    }

    #[track_caller]
    fn on(&self, machine: &str, script: &str) -> String {
        self.try_on(machine, script).ok()
    }

    fn cut_power(&self, machine: &str) {
        crate::sandbox::cut_power(&self.machines.cgroup().join(format!("machine-{machine}")));
    }
}

impl Deref for Site {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}
