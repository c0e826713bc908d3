//! Tenants, labels that jobs carry, and the site's own submit scripts.

mod job_labels;
mod loopholes;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use slurm::Version;

pub(crate) use job_labels::job_labels;
pub use job_labels::{JobLabel, JobLabelTable};

use super::Context;
use super::directory::DirectoryGroup;
use crate::read::{List, table};
use crate::report::quoted;
use crate::values::{UnixName, choices};
use crate::{Cluster, Partition, Role};

/// The one script that Slurm runs at submit.
pub const SUBMIT_SCRIPT: &str = "/etc/slurm/job_submit.lua";
const SITE_SCRIPTS: &str = "/etc/slurm/job_submit.d/";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Isolation {
    pub tenants: Vec<Tenant>,
    pub job_labels: Vec<JobLabel>,
    /// The paths of the site's submit scripts, in the order they run.
    pub site_scripts: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tenant {
    pub name: String,
    pub users: Vec<String>,
    /// May hold spaces.
    pub groups: Vec<String>,
}

/// Whose jobs may share a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Isolate {
    #[default]
    None,
    User,
    Group,
    Account,
    Label,
}

/// The mechanism by which Slurm keeps tenants apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    /// Only `ExclusiveUser`, on the partitions with `isolate = "user"`, if there are any.
    Owners,
    /// Slurm itself labels every job with its account.
    Accounts,
    /// The submit script labels every job.
    Labels,
}

choices!(Isolate, "kind of tenant":
    None = "none", User = "user", Group = "group", Account = "account", Label = "label");

table! {
    pub struct TenantTable {
        /// The users whose jobs may carry the label.
        pub users: List<UnixName>,
        /// The Unix groups whose members' jobs may carry the label, from the file or from a directory.
        pub groups: List<DirectoryGroup>,
    }
}

impl Cluster {
    pub fn isolated_partitions(&self) -> impl Iterator<Item = &Partition> {
        (self.partitions.iter()).filter(|partition| partition.isolate != Isolate::None)
    }

    /// Whether any partition over this nodeset keeps tenants apart.
    pub fn isolates(&self, nodeset: &str) -> bool {
        self.isolated_partitions()
            .any(|partition| partition.nodesets.iter().any(|name| name == nodeset))
    }

    /// Whether slurmyard writes Slurm's submit script.
    pub fn has_submit_policy(&self) -> bool {
        self.isolation.needs_script(self)
    }

    /// The error has a partition that this Slurm release can't isolate, and the reason.
    pub fn isolation_scheme(&self, version: Version) -> Result<Scheme, (&Partition, String)> {
        if version.has_free_labels() && self.isolated_partitions().next().is_some() {
            return Ok(Scheme::Labels);
        }
        if (self.partitions.iter()).all(|partition| partition.isolate == Isolate::Account) {
            return Ok(Scheme::Accounts);
        }
        let Some(unsafe_one) =
            (self.isolated_partitions()).find(|partition| partition.isolate != Isolate::User)
        else {
            return Ok(Scheme::Owners);
        };
        let unless = match unsafe_one.isolate {
            Isolate::Account => " unless every partition has it",
            _ => "",
        };
        let why = format!(
            "`isolate = \"{}\"` needs Slurm 24.11{unless}, and the cluster has {version}",
            unsafe_one.isolate.name()
        );
        Err((unsafe_one, why))
    }
}

impl Isolation {
    fn needs_script(&self, cluster: &Cluster) -> bool {
        cluster.isolated_partitions().next().is_some()
            || !self.job_labels.is_empty()
            || !self.site_scripts.is_empty()
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Isolation {
    let isolation = Isolation {
        tenants: tenants(context),
        job_labels: job_labels(context.file),
        site_scripts: site_scripts(context),
    };
    job_labels::check(context);
    if isolation.needs_script(context.cluster) {
        loopholes::refuse_other_submit_scripts(context);
    }
    if context.cluster.isolated_partitions().next().is_some() {
        check_version(context);
        loopholes::refuse(context);
    }
    isolation
}

fn check_version(context: &mut Context<'_, '_>) {
    let cluster = context.cluster;
    let of_controller = (cluster.machines()).find(|machine| machine.has(Role::Control));
    let os = of_controller
        .and_then(|machine| machine.os())
        .or(cluster.os);
    let version = super::packages::slurm_version(context.file, os.unwrap_or_default());
    if let Err((partition, why)) = cluster.isolation_scheme(version) {
        let help = "use `isolate = \"user\"`, which every release supports, or a newer Slurm";
        (context.report).value(&["partitions", &partition.name, "isolate"], why, help);
    }
}

fn tenants(context: &mut Context<'_, '_>) -> Vec<Tenant> {
    let Context { file, cluster, .. } = *context;
    let report = &mut *context.report;
    // A directory, or a site's own machines, may have any user and any group.
    let knows_all = file.directory.uris.is_empty()
        && !matches!(cluster.provider, crate::Provider::Ssh(_))
        && !report.is_invalid(&["users"]);
    let users = Vec::from_iter(cluster.users.iter().map(|user| user.name.as_str()));
    let groups = Vec::from_iter(cluster.groups.iter().map(|group| group.name.as_str()));
    let mut tenants = Vec::new();
    for (name, table) in file.tenants.iter() {
        let tenant = Tenant {
            name: name.to_owned(),
            users: table.users.strings(),
            groups: table.groups.strings(),
        };
        let is_empty = tenant.users.is_empty() && tenant.groups.is_empty();
        if is_empty && !report.is_invalid(&["tenants", name, "groups"]) {
            let help = "list the members, like `users = [\"u1\"]` or `groups = [\"physics\"]`";
            report.missing(&["tenants", name], "users", help);
        }
        for (key, noun, listed, known) in [
            ("users", "user", &tenant.users, &users),
            ("groups", "group", &tenant.groups, &groups),
        ] {
            let is_unknown = |name: &&String| knows_all && !known.contains(&name.as_str());
            for unknown in listed.iter().filter(is_unknown) {
                let help = report.suggest(
                    unknown,
                    known.clone(),
                    "declare it, or remove it from this list",
                );
                let message = format!("there is no {noun} {}", quoted(unknown));
                report.item(&["tenants", name, key], unknown, message, help);
            }
        }
        tenants.push(tenant);
    }
    let by_label =
        (cluster.partitions.iter()).find(|partition| partition.isolate == Isolate::Label);
    if let Some(partition) = by_label.filter(|_| !report.has(&["tenants"])) {
        report.value(
            &["partitions", &partition.name, "isolate"],
            "`[tenants]` declares no label, so no job could run in this partition",
            "add a label, like `[tenants.project-x]` with `users = [\"u1\"]`",
        );
    }
    tenants
}

fn site_scripts(context: &mut Context<'_, '_>) -> Vec<String> {
    let cluster = context.cluster;
    let mut paths = Vec::new();
    for file in &cluster.files {
        if !file.path.starts_with(SITE_SCRIPTS) || !file.path.ends_with(".lua") {
            continue;
        }
        let mut controllers = cluster
            .machines()
            .filter(|machine| machine.has(Role::Control));
        if let Some(without) = controllers.find(|machine| !file.on.matches(machine)) {
            let message = format!(
                "the controller {} would not get this submit script",
                quoted(without.name)
            );
            let help = "set the file's `roles = [\"control\"]`";
            context.report.key(&["files", &file.name], message, help);
        }
        paths.push(file.path.clone());
    }
    paths.sort();
    paths
}
