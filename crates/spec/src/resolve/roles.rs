//! The site's own roles. Each must be declared and used, so that a misspelt role is never taken for a new one.

use std::collections::HashSet;

use crate::Role;
use crate::file::File;
use crate::read::{ENTRY_NAME, List};
use crate::report::{Report, did_you_mean, listed, quoted};
use crate::values::AnyRole;

pub fn declared(file: &File) -> Vec<&str> {
    Vec::from_iter((file.roles.names()).filter(|name| Role::named(name).is_none()))
}

/// Checks the roles that hosts and nodesets are given.
pub fn check_machines(file: &File, report: &mut Report<'_>) {
    let declared = declared(file);
    let hosts = (file.hosts.iter()).map(|(name, host)| (["hosts", name, "roles"], &host.roles));
    let nodesets =
        (file.nodesets.iter()).map(|(name, set)| (["nodesets", name, "roles"], &set.roles));
    let (mut given, mut is_sure) = (HashSet::new(), true);
    for (path, roles) in hosts.chain(nodesets) {
        check(&path, roles, &declared, report);
        given.extend(roles.of_site());
        is_sure &= !report.is_invalid(&path);
    }
    for (name, set) in file.nodesets.iter() {
        for role in set.roles.built_in().filter(|role| *role != Role::Compute) {
            let message = format!("a nodeset can't have the `{}` role", role.name());
            let help = "declare the machine in `[hosts]`, with this role and \"compute\"";
            report.item(&["nodesets", name, "roles"], role.name(), message, help);
        }
    }
    for name in declared.into_iter().filter(|name| !given.contains(name)) {
        if is_sure && !report.is_invalid(&["roles", name, ENTRY_NAME]) {
            let give = "add it to the `roles` of a host or a nodeset, or remove the table";
            let help = report.suggest(name, Role::ALL.map(Role::name), give);
            let message = format!("no machine has the role {}", quoted(name));
            report.key(&["roles", name], message, help);
        }
    }
}

/// Reports each role at this path that is neither built in nor declared, and marks the list invalid.
pub fn check(path: &[&str], roles: &List<AnyRole>, declared: &[&str], report: &mut Report<'_>) {
    for name in roles.of_site().filter(|name| !declared.contains(name)) {
        let built_in = Role::ALL.map(Role::name);
        let declare = format!("declare a role of your own as `[roles.{name}]`");
        let help = match report.closest(name, built_in.into_iter().chain(declared.iter().copied()))
        {
            Some(meant) => format!("{} If not, {declare}", did_you_mean(meant)),
            None => format!("choose from {}, or {declare}", listed(built_in)),
        };
        report.item(path, name, format!("unknown role {}", quoted(name)), help);
        report.mark_invalid(path);
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn a_sites_role_selects_hosts_and_nodesets() {
        let cluster = cluster(
            "roles = 'watched'\n[nodesets.gpu]\nnames = 'g1'\n[hosts.lic]\nroles = ['watched']\n\
             [hosts.spare]\nroles = []\n[roles.watched]\npackages = 'htop'\n\
             [hooks.h]\nrun = 'true'\nroles = ['watched', 'Control']",
        );
        let names = |on: &crate::Selector| {
            let selected = cluster.machines().filter(|machine| on.matches(machine));
            Vec::from_iter(selected.map(|machine| machine.name)).join(" ")
        };
        assert_eq!(names(&cluster.packages[0].on), "lic demo-cpu-0 demo-cpu-1");
        assert_eq!(names(&cluster.hooks[0].on), "ctl lic demo-cpu-0 demo-cpu-1");
        let standalone = cluster.machines().filter(|machine| machine.is_standalone());
        assert!(standalone.map(|machine| machine.name).eq(["lic", "spare"]));
    }

    #[test]
    fn a_misspelt_role_is_never_a_new_one() {
        for (more, words) in [
            ("[hosts.h]\nroles = 'logn' #!!", "did you mean `login`?"),
            ("[hosts.h]\nroles = 'licence' #!!", "`[roles.licence]`"),
            (
                "[hosts.h]\nroles = 'licence' #!!\n[roles.license]",
                "did you mean `license`?",
            ),
            ("[hosts.h] #!!\naddress = 'h'", "has no `roles`"),
            (
                "[hosts.h]\nroles = []\ncpus = 2 #!!",
                "a host that runs jobs",
            ),
            (
                "[roles.comput] #!!\npackages = 'vim'",
                "did you mean `compute`?",
            ),
            ("[roles.licence] #!!", "no machine has the role"),
            ("[roles.all] #!!", "reserved"),
            (
                "[hooks.h]\nrun = 'true'\nroles = 'logn' #!!",
                "unknown role",
            ),
            ("roles = 'login' #!!", "a nodeset can't have"),
            (
                "[hosts.h]\nroles = []\n[rest]\nhosts = 'h' #!!",
                "has no Slurm",
            ),
        ] {
            refused(more, words);
        }
    }
}
