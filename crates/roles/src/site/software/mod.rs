//! Software for jobs: environment modules, shared trees and containers.

mod modules;
mod podman;

use std::sync::LazyLock;

use host::{Desired, Stage};
use spec::{Cluster, JobScript, Machine, Role, ScriptScope};

use crate::identity::login;
use crate::part::Part;
use crate::{HEADER, Inputs, Limitation};

pub(crate) const PART: Part = Part {
    add,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let software = &inputs.cluster.software;
    let has_users = machine.has(Role::Compute) || login::takes_logins(inputs.cluster, machine);
    if !has_users || !inputs.cluster.has_slurm() {
        return;
    }
    if software.lmod {
        modules::add(inputs, machine, out);
    }
    if software.podman {
        podman::add(inputs, machine, out);
    }
    if software.apptainer && inputs.platform.sandbox.is_none() {
        out.add_packages(Stage::Base, ["apptainer"]);
    }
}

/// These prologs run before the site's own.
pub(crate) fn prologs(cluster: &Cluster) -> impl Iterator<Item = &JobScript> {
    static ALL: LazyLock<[JobScript; 3]> = LazyLock::new(|| {
        let scripts = [
            ("modules", ScriptScope::Task, modules::task_prolog()),
            ("podman", ScriptScope::Task, podman::task_prolog()),
            (
                "podman",
                ScriptScope::Node,
                podman::prepare("SLURM_JOB_UID"),
            ),
        ];
        scripts.map(|(name, scope, lines)| JobScript {
            name: format!("slurmyard-{name}"),
            scope,
            nodesets: Vec::new(),
            // A prolog that failed would end the job, which may have no use for it.
            script: format!("#!/bin/sh\n{HEADER}{lines}exit 0\n"),
        })
    });
    let software = &cluster.software;
    let wanted = ALL
        .iter()
        .zip([software.lmod, software.podman, software.podman]);
    wanted.filter_map(|(script, is_wanted)| is_wanted.then_some(script))
}

/// A line of the script that runs at each login.
pub(crate) fn at_login(inputs: &Inputs<'_>) -> Option<String> {
    (inputs.cluster.software.podman).then(|| podman::prepare("PAM_USER"))
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let software = &inputs.cluster.software;
    let is_sandbox = inputs.platform.sandbox.is_some();
    let mut all = Vec::new();
    if is_sandbox && software.eessi {
        all.push(Limitation::new(
            "EESSI is not mounted",
            "a sandbox can't reach EESSI's servers",
        ));
    }
    if is_sandbox && software.apptainer {
        all.push(Limitation::new(
            "Apptainer is not installed",
            "a sandbox has only Debian's packages",
        ));
    }
    all
}

#[cfg(test)]
mod tests {
    use crate::tests::{on_site, server, server_with, site, text_of};

    #[test]
    fn the_module_path_is_in_the_files_order_and_for_the_machines_system() {
        let cluster = site("[software]\nmodule_paths = ['/b', '/a']\nspack = '/spack'");
        let desired = on_site(&cluster, &server_with("rocky-9.4"), "n1");
        let profile = text_of(&desired, super::modules::PROFILE);
        assert!(
            profile.contains(" in /b /a /spack/share/spack/lmod/linux-rocky9-*/Core "),
            "{profile}"
        );
    }

    #[test]
    fn a_host_that_users_never_see_gets_none_of_it() {
        let cluster = site("[hosts.door]\nroles = ['login']\n[software]\npodman = true");
        let has_podman = |machine| {
            let desired = on_site(&cluster, &server(), machine);
            desired
                .files()
                .any(|file| file.path == "/etc/containers/storage.conf")
        };
        assert_eq!(["head", "door", "n1"].map(has_podman), [false, true, true]);
    }
}
