//! Hosts and their roles, and the index of every machine by name.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Names, roles};
use crate::file::{File, Hardware, SelectorKeys};
use crate::read::Fields;
use crate::report::{Report, quoted};
use crate::{Host, Machine, Nodeset, Role, Selector};

const IMPLIED_CONTROLLER: &str = "ctl";

pub fn resolve(file: &File, creates_hosts: bool, report: &mut Report<'_>) -> Vec<Host> {
    let mut hosts = Vec::new();
    for (name, table) in file.hosts.iter() {
        if !report.has(&["hosts", name, "roles"]) {
            let help = "list the host's roles, like `roles = [\"login\"]`, or `roles = []` for a host without Slurm";
            report.missing(&["hosts", name], "roles", help);
        } else if !table.roles.has(Role::Compute) && !report.is_invalid(&["hosts", name, "roles"]) {
            let help = "remove the key, or add \"compute\" to `roles`";
            report.refuse_keys(
                &["hosts", name],
                Hardware::keys(),
                "a host that runs jobs",
                help,
            );
        }
        hosts.push(Host {
            name: name.to_owned(),
            roles: table.roles.built_in().collect(),
            site_roles: table.roles.of_site().map(String::from).collect(),
            address: table.address.as_deref().map(String::from),
            internal_address: table.internal_address.as_deref().map(String::from),
            os: table.os,
        });
    }
    limit_role(2, &hosts, Role::Control, report);
    limit_role(1, &hosts, Role::Accounting, report);
    if !any_has(&hosts, Role::Control) {
        if !creates_hosts && !has_invalid_roles(file, report) {
            let help = "add a controller, like `[hosts.head]` with `roles = [\"control\"]`";
            report.key(&["providers"], "no host has the `control` role", help);
        }
        imply_controller(file, &mut hosts, report);
    }
    let unclaimed = [Role::Accounting, Role::Storage].into_iter();
    let unclaimed = unclaimed.filter(|role| *role == Role::Storage || file.has_slurm());
    let unclaimed: Vec<Role> = unclaimed.filter(|role| !any_has(&hosts, *role)).collect();
    let mut controllers = hosts.iter_mut();
    if let Some(controller) = controllers.find(|host| host.roles.contains(&Role::Control)) {
        controller.roles.extend(unclaimed);
    }
    hosts
}

fn any_has(hosts: &[Host], role: Role) -> bool {
    hosts.iter().any(|host| host.roles.contains(&role))
}

/// Whether a mistake that was reported may hide a role, and with it a controller or a nodeset.
pub fn has_invalid_roles(file: &File, report: &Report<'_>) -> bool {
    let mut hosts = file.hosts.names();
    report.is_invalid(&["hosts"])
        || hosts.any(|name| {
            !report.has(&["hosts", name, "roles"]) || report.is_invalid(&["hosts", name, "roles"])
        })
}

/// Reports each host with this role after the first `most`.
pub fn limit_role(most: usize, hosts: &[Host], role: Role, report: &mut Report<'_>) {
    let holders = hosts.iter().filter(|host| host.roles.contains(&role));
    let Some(first) = holders.clone().next() else {
        return;
    };
    for host in holders.skip(most) {
        let role = role.name();
        let noun = if most == 1 { "host" } else { "hosts" };
        let message = format!("at most {most} {noun} can have the `{role}` role");
        let help = format!("remove the role here or from {}", quoted(&first.name));
        report.item(&["hosts", &host.name, "roles"], role, message, help);
    }
}

fn imply_controller(file: &File, hosts: &mut Vec<Host>, report: &mut Report<'_>) {
    if !hosts.iter().any(|host| host.name == IMPLIED_CONTROLLER) {
        let name = IMPLIED_CONTROLLER.to_owned();
        let roles = BTreeSet::from([Role::Control]);
        hosts.insert(
            0,
            Host {
                name,
                roles,
                site_roles: Vec::new(),
                address: None,
                internal_address: None,
                os: None,
            },
        );
    } else if !has_invalid_roles(file, report) {
        let message = "no host has the `control` role, and the name `ctl` is taken";
        let help = "add \"control\" to the `roles` of this host or of another host";
        report.value(&["hosts", IMPLIED_CONTROLLER, "roles"], message, help);
    }
}

/// What selectors, partitions and switches may name.
pub struct Machines<'c> {
    pub nodesets: Names<'c>,
    pub hosts: HashMap<&'c str, &'c Host>,
    /// Each node's nodeset. A compute host is a node too.
    pub nodes: HashMap<&'c str, &'c str>,
    site_roles: Vec<&'c str>,
    /// The sets of roles that machines have, each once.
    pub role_sets: HashSet<Vec<&'c str>>,
    /// The roles of each host and of each nodeset.
    pub roles: HashMap<&'c str, Vec<&'c str>>,
    /// Whether a mistake that was reported has left some machines out, or named them wrongly.
    pub is_incomplete: bool,
}

impl<'c> Machines<'c> {
    /// Also reports names that are taken twice.
    pub fn index(
        file: &'c File,
        hosts: &'c [Host],
        nodesets: &'c [Nodeset],
        report: &mut Report<'_>,
    ) -> Self {
        // A host whose roles were refused may have been meant to be a nodeset.
        let doubtful = file.hosts.names();
        let doubtful = doubtful.filter(|name| report.is_invalid(&["hosts", name, "roles"]));
        let names = nodesets.iter().map(|set| set.name.as_str());
        let roles_of = |name: &'c String, host, nodeset| {
            let machine = Machine {
                name,
                host,
                nodeset,
                index: 0,
            };
            (machine.name, Vec::from_iter(machine.role_names()))
        };
        // Hosts come last, since a compute host is a nodeset too.
        let of_nodesets = nodesets
            .iter()
            .map(|set| roles_of(&set.name, None, Some(set)));
        let of_hosts = hosts
            .iter()
            .map(|host| roles_of(&host.name, Some(host), None));
        let roles = HashMap::from_iter(of_nodesets.chain(of_hosts));
        let mut machines = Self {
            site_roles: roles::declared(file),
            role_sets: roles.values().cloned().collect(),
            roles,
            nodesets: Names::new("nodeset", "nodesets", names.chain(doubtful)),
            hosts: hosts
                .iter()
                .map(|host| (host.name.as_str(), host))
                .collect(),
            nodes: HashMap::with_capacity(nodesets.iter().map(|set| set.nodes.len()).sum()),
            is_incomplete: false,
        };
        let (of_hosts, declared) = nodesets.split_at(nodesets.len() - file.nodesets.iter().len());
        let compute_hosts = of_hosts.iter().map(|set| (&*set.name, &*set.name));
        machines.nodes.extend(compute_hosts);
        for set in declared {
            machines.add_nodes(set, report);
        }
        for set in declared {
            let name = set.name.as_str();
            let is_own_only_node = set.nodes == [name];
            if machines.has(name) && !is_own_only_node {
                let message = format!("{} names both a nodeset and a machine", quoted(name));
                report.key(&["nodesets", name], message, "rename one of them");
            }
        }
        let is_unsized = |set: &Nodeset| report.is_invalid(&["nodesets", &set.name, "names"]);
        machines.is_incomplete = report.is_invalid(&["nodesets"])
            || has_invalid_roles(file, report)
            || declared.iter().any(is_unsized);
        machines
    }

    fn add_nodes(&mut self, set: &'c Nodeset, report: &mut Report<'_>) {
        let mut first_clash = None;
        for node in &set.nodes {
            let holder = if self.hosts.contains_key(node.as_str()) {
                "a host".to_owned()
            } else if let Some(other) = self.nodes.insert(node, &set.name) {
                format!("a node of {}", quoted(other))
            } else {
                continue;
            };
            first_clash.get_or_insert((node, holder));
        }
        if let Some((node, holder)) = first_clash {
            let path = ["nodesets", &set.name, "names"];
            let message = format!("{} is already the name of {holder}", quoted(node));
            report.value(&path, message, "give every machine a unique name");
            report.mark_invalid(&path);
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.hosts.contains_key(name) || self.nodes.contains_key(name)
    }

    /// The machines that the table at this path selects, or `None` if the table has a mistake.
    pub fn select<const N: usize>(
        &self,
        table: [&str; N],
        keys: &SelectorKeys,
        report: &mut Report<'_>,
    ) -> Option<Selector> {
        let path = |key| [&table[..], &[key]].concat();
        let mut is_valid =
            (self.nodesets).check_all(&path("nodesets"), keys.nodesets.strs(), report);
        for host in keys.hosts.strs().filter(|host| !self.has(host)) {
            is_valid = false;
            if !self.is_incomplete {
                let known = self.hosts.keys().chain(self.nodes.keys()).copied();
                let help = report.suggest(host, known, "name a host from `[hosts]`, or a node");
                let message = format!("there is no host or node {}", quoted(host));
                report.item(&path("hosts"), host, message, help);
            }
        }

        roles::check(&path("roles"), &keys.roles, &self.site_roles, report);
        let selector = Selector {
            roles: keys.roles.iter().map(|role| role.name().into()).collect(),
            nodesets: keys.nodesets.strings(),
            hosts: keys.hosts.strings(),
        };
        for key in SelectorKeys::keys() {
            is_valid &= !report.is_invalid(&path(key));
            if is_valid && selector == Selector::default() && report.is_empty_list(&path(key)) {
                is_valid = false;
                let help = "add to the list, or remove the key to select every machine";
                report.value(&path(key), "an empty list selects no machine", help);
            }
        }
        is_valid.then_some(selector)
    }
}
