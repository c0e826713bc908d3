//! From the file's tables to a `Cluster`: fills in what is implied, and checks values against each other.
//!
//! Every function reports what is wrong and still returns something, so that later checks can run.

mod accounting;
pub mod files;
pub mod hosts;
pub mod nodesets;
mod partitions;
pub mod people;
mod provider;
mod roles;
pub mod scripts;
pub mod settings;

mod sources;
mod switches;
pub mod system;

pub use settings::unsupported_keys;
pub use sources::Sources;

use std::collections::HashSet;

use crate::features::{self, shares};
use crate::file::File;
use crate::read::List;
use crate::report::{Report, quoted};
use crate::values::{MAX_CLUSTER_NAME, Package};
use crate::{Cluster, Packages, Provider, Role, Selector};

pub fn cluster(
    file: &File,
    env: Option<&str>,
    sources: &mut Sources,
    report: &mut Report<'_>,
) -> Cluster {
    let name = cluster_name(file.cluster.name.as_deref(), env, report);
    let provider = provider::resolve(file, &sources.folder, report);
    let is_sandbox = matches!(provider, Provider::Sandbox { .. });
    let creates_hosts = !matches!(provider, Provider::Ssh(_));
    roles::check_machines(file, report);
    let hosts = hosts::resolve(file, creates_hosts, report);
    let controller = hosts
        .iter()
        .find(|host| host.roles.contains(&Role::Control));
    let os = controller.and_then(|host| host.os).or(file.cluster.os);
    let version = features::packages::slurm_version(file, os.unwrap_or_default());
    let mut secrets = features::secrets::SecretList::new(&sources.folder);
    let nodesets = nodesets::resolve(file, &name, &provider, version, report);
    let grid = features::grid::resolve(file, &nodesets, &mut secrets, report);
    let machines = hosts::Machines::index(file, &hosts, &nodesets, report);
    let people = people::resolve(file, report);
    let accounting = accounting::resolve(file, report);
    let known = partitions::Known {
        nodesets: &machines.nodesets,
        groups: &people.group_names,
        accounts: &accounting.account_names,
        qos: &accounting.qos_names,
    };
    let partitions = match grid {
        Some(_) => Vec::new(),
        None => partitions::resolve(file, &nodesets, &known, version, report),
    };
    let resolver = shares::Resolver {
        hosts: &hosts,
        people: &people,
        secrets: &mut secrets,
        report,
    };
    let shares = shares::resolve(file, creates_hosts && grid.is_none(), resolver);
    let mut prologs = scripts::job_scripts("prolog", &file.prolog, &machines, sources, report);
    if !is_sandbox {
        prologs.splice(0..0, features::equipment::task_prologs(&nodesets));
    }
    let epilogs = scripts::job_scripts("epilog", &file.epilog, &machines, sources, report);
    let services = features::services::resolve(file, &machines, report);
    let firewall = features::firewall::resolve(&file.firewall, &machines, report);
    let core = Cluster {
        name,
        os: file.cluster.os,
        protected: file.cluster.protected.unwrap_or(false),
        provider,
        switches: switches::resolve(file, &nodesets, &machines, report),
        image_packages: file.image.packages.strings(),
        packages: packages(file),
        files: files::resolve(
            file,
            &machines,
            &people,
            &shares,
            sources,
            &mut secrets,
            report,
        ),
        hooks: scripts::hooks(file, &machines, sources, report),
        slurm: settings::pass_through(file, &prologs, &epilogs, version, report),
        firewall: firewall.map(|firewall| features::services::open_ports(firewall, &services)),
        services,
        partitions,
        groups: people.groups,
        users: people.users,
        accounting: accounting.wanted,
        shares,
        prologs,
        epilogs,
        hosts,
        nodesets,
        grid,
        gce: None,
        openstack: None,
        fleet: Default::default(),
        database: None,
        failover: None,
        backup: Default::default(),
        secrets: Vec::new(),
        installation: Default::default(),
        reimage: Default::default(),
        directory: None,
        software: Default::default(),
        mail: None,
        login_limits: None,
        time: None,
        rest: None,
        isolation: Default::default(),
        monitor: None,
        logs: None,
        portal: None,
        verify: None,
        health: None,
        image: Default::default(),
    };
    provider::check_machines(&core, report);
    features::services::check_files(&core, report);

    let context = &mut features::Context {
        file,
        cluster: &core,
        secrets: &mut secrets,
        sources,
        report,
    };
    features::secrets::resolve(context);
    features::scratch::check(context);
    features::slurm_lines::check(context);
    features::cloud::refuse_keys_of_other_providers(context);
    Cluster {
        gce: features::gce::resolve(context),
        openstack: features::openstack::resolve(context),
        fleet: features::elastic::resolve(context),
        database: features::database::resolve(context),
        failover: features::failover::resolve(context),
        backup: features::backup::resolve(context),
        installation: features::packages::resolve(context),
        reimage: features::reimage::resolve(context),
        directory: features::directory::resolve(context),
        software: features::software::resolve(context),
        mail: features::mail::resolve(context),
        login_limits: features::login::resolve(context),
        time: features::time::resolve(context),
        rest: features::rest::resolve(context),
        isolation: features::isolation::resolve(context),
        monitor: features::monitor::resolve(context),
        logs: features::logs::resolve(context),
        portal: features::portal::resolve(context),
        verify: features::verify::resolve(context),
        health: features::health::resolve(context),
        image: features::image::resolve(context),
        secrets: secrets.all,
        ..core
    }
}

/// The name with the environment's suffix, or a placeholder if the name has a mistake.
pub fn cluster_name(name: Option<&str>, env: Option<&str>, report: &mut Report<'_>) -> String {
    let Some(name) = name else {
        let help = "start the file with `[cluster]` and a line like `name = \"demo\"`";
        report.missing(&["cluster"], "name", help);
        return "cluster".to_owned();
    };
    let Some(env) = env else {
        return name.to_owned();
    };
    let full = format!("{name}-{env}");
    if full.len() > MAX_CLUSTER_NAME {
        let message = format!("the cluster's name `{full}` is over {MAX_CLUSTER_NAME} characters");
        let help = "shorten the name of the cluster or of the environment";
        report.key(&["env", env], message, help);
        return name.to_owned();
    }
    full
}

fn packages(file: &File) -> Vec<Packages> {
    let mut all = Vec::new();
    let mut add = |list: &List<Package>, pick: &dyn Fn(&mut Selector)| {
        if !list.is_empty() {
            let mut on = Selector::default();
            pick(&mut on);
            let names = list.strings();
            all.push(Packages { on, names });
        }
    };
    for (name, table) in file.roles.iter() {
        let role = Role::named(name).map_or(name, |role| role.name());
        add(&table.packages, &|on| on.roles.push(role.to_owned()));
    }
    for (name, table) in file.hosts.iter() {
        add(&table.packages, &|on| on.hosts.push(name.to_owned()));
    }
    for (name, table) in file.nodesets.iter() {
        add(&table.packages, &|on| on.nodesets.push(name.to_owned()));
    }
    all
}

/// The things of one kind that the file may refer to.
pub struct Names<'f> {
    noun: &'static str,
    /// The top-level table that declares them.
    table: &'static str,
    names: HashSet<&'f str>,
}

impl<'f> Names<'f> {
    fn new(noun: &'static str, table: &'static str, names: impl Iterator<Item = &'f str>) -> Self {
        let names = names.collect();
        Self { noun, table, names }
    }

    fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Reports each name at this path that is not declared. Returns whether all are declared.
    fn check_all<'n>(
        &self,
        path: &[&str],
        names: impl IntoIterator<Item = &'n str>,
        report: &mut Report<'_>,
    ) -> bool {
        let mut are_known = true;
        for name in names.into_iter().filter(|name| !self.has(name)) {
            are_known = false;
            if !report.is_invalid(&[self.table]) {
                let header = quoted(&format!("[{}.{name}]", self.table));
                let declare = format!("declare it as {header}, or remove the reference");
                let help = report.suggest(name, self.names.iter().copied(), declare);
                let message = format!("there is no {} {}", self.noun, quoted(name));
                report.item(path, name, message, help);
            }
        }
        are_known
    }
}
