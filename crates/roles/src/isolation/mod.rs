//! One tenant on a node at a time: Slurm's settings, the submit policy, and cleaning.

mod cleaning;
mod policy;
#[cfg(test)]
mod tests;

use host::{Desired, File, Stage, Step};
use proto::tenants::{HISTORY, Policy, RULES, Rules};
use slurm::Version;
use spec::features::isolation::{Isolate, Scheme};
use spec::{Cluster, Machine, Role};

pub use cleaning::POLICY_CHANGE;
pub(crate) use cleaning::node_isolation;
pub(crate) use policy::submit_script;
pub use policy::{PROBE, revision};

use crate::Inputs;
use crate::part::Part;
use crate::resources::settings_file;
use crate::slurm::config::Settings;

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    slurm_conf,
    daemon_files,
    preflight_errors,
    ..Part::EMPTY
};

pub fn rules(cluster: &Cluster) -> Rules {
    let policies = cluster.partitions.iter().filter_map(|partition| {
        let policy = match partition.isolate {
            Isolate::None => return None,
            Isolate::User => Policy::User,
            Isolate::Group => Policy::Group,
            Isolate::Account => Policy::Account,
            Isolate::Label => Policy::Label,
        };
        Some((partition.name.clone(), policy))
    });
    let job_labels = cluster.isolation.job_labels.iter();
    let by_label = cluster.isolated_partitions();
    let by_label = by_label.filter(|partition| partition.isolate != Isolate::User);
    let nodesets = Vec::from_iter(by_label.flat_map(|partition| &partition.nodesets));
    let overlapping = cluster.partitions.iter();
    let overlapping = overlapping
        .filter(|partition| partition.nodesets.iter().any(|set| nodesets.contains(&set)));
    Rules {
        need_labels: overlapping
            .map(|partition| partition.name.clone())
            .collect(),
        policies: policies.collect(),
        job_labels: job_labels.map(|label| label.name.clone()).collect(),
    }
}

/// The keys of slurm.conf that keep tenants apart under this release.
pub fn mcs_settings(cluster: &Cluster, version: Version) -> Vec<(&'static str, &'static str)> {
    // Without `select`, a job chooses whether its label counts.
    let (plugin, parameters) = match cluster.isolation_scheme(version) {
        Ok(Scheme::Labels) => ("mcs/label", "ondemand,select"),
        Ok(Scheme::Accounts) => ("mcs/account", "enforced,select"),
        Ok(Scheme::Owners) | Err(_) => return Vec::new(),
    };
    vec![("MCSPlugin", plugin), ("MCSParameters", parameters)]
}

fn rules_file(cluster: &Cluster) -> File {
    settings_file(RULES, &rules(cluster))
}

/// The audit judges each job by the policy of its time. A cluster that was never isolated needs no record.
fn history_step(cluster: &Cluster) -> Step {
    let record = format!("{} internal record-isolation", host::BINARY);
    let check = match is_audited(cluster) {
        true => format!("{record} --check"),
        false => format!("test ! -e {HISTORY} || {record} --check"),
    };
    let rules = rules_file(cluster).content.text().into_owned();
    Step {
        env: vec![("SLURMYARD_ISOLATION".into(), rules)],
        unless: crate::shell(&check, &[]),
        ..Step::new("record of the isolation policy", crate::shell(&record, &[]))
    }
}

fn is_audited(cluster: &Cluster) -> bool {
    cluster.isolated_partitions().next().is_some()
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    let daemon_has_rules = is_audited(cluster) && machine.has(Role::Control);
    if cluster.has_submit_policy() && !daemon_has_rules {
        out.add(Stage::Base, rules_file(cluster));
    }
    if machine.has(Role::Control) {
        out.add(Stage::Finish, history_step(cluster));
    }
    if let Some(nodeset) = machine.nodeset.filter(|set| cluster.isolates(&set.name)) {
        cleaning::add(inputs, machine, nodeset, out);
    }
}

fn slurm_conf(inputs: &Inputs<'_>, conf: &mut Settings) {
    if inputs.cluster.has_submit_policy() {
        conf.set("JobSubmitPlugins", "lua");
    }
    for (key, value) in mcs_settings(inputs.cluster, inputs.slurm) {
        conf.set(key, value);
    }
}

fn daemon_files(inputs: &Inputs<'_>) -> Vec<File> {
    Vec::from_iter(is_audited(inputs.cluster).then(|| rules_file(inputs.cluster)))
}

/// The file was checked against the release that it implies, and the controller may have another.
fn preflight_errors(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Vec<String> {
    let unsafe_partition = inputs.cluster.isolation_scheme(inputs.slurm).err();
    let unsafe_partition = unsafe_partition.filter(|_| machine.has(Role::Control));
    Vec::from_iter(
        unsafe_partition.map(|(partition, why)| format!("in partition {}, {why}", partition.name)),
    )
}
