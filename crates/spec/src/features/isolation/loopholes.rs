//! Refuses settings under which Slurm would let two tenants share a node, or leave a tenant's files or processes
//! behind.

use super::{Isolate, SITE_SCRIPTS, SUBMIT_SCRIPT};
use crate::features::Context;
use crate::file::SlurmKeys;
use crate::report::quoted;
use crate::{Partition, Role, Setting};

const REMOVE: &str = "remove the setting, or remove `isolate` from the partitions";

/// The key as the file spells it.
fn written<'k>(keys: &'k SlurmKeys, key: &'k str) -> &'k str {
    let mut names = keys.names();
    (names.find(|name| name.eq_ignore_ascii_case(key))).unwrap_or(key)
}

fn entries(setting: &Setting) -> Vec<String> {
    let entries = setting.value.split(',');
    entries
        .map(|entry| entry.trim().to_ascii_lowercase())
        .collect()
}

/// Slurm runs only one Lua submit script, and any later plugin could undo that script's changes.
pub fn refuse_other_submit_scripts(context: &mut Context<'_, '_>) {
    let Context { file, cluster, .. } = *context;
    for own in cluster
        .files
        .iter()
        .filter(|file| file.path == SUBMIT_SCRIPT)
    {
        context.report.value(
            &["files", &own.name, "path"],
            "this file would replace slurmyard's submit policy",
            format!("use the path {SITE_SCRIPTS}site.lua, which runs before the policy"),
        );
    }
    for setting in (cluster.slurm.conf.iter()).filter(|setting| setting.key == "JobSubmitPlugins") {
        let plugins = entries(setting);
        let is_lua = |entry: &String| entry.trim_start_matches("job_submit/") == "lua";
        if plugins.iter().position(is_lua) != plugins.len().checked_sub(1) {
            context.report.value(
                &["slurm", "conf", written(&file.slurm.conf, &setting.key)],
                "`lua` must come last, so that no other plugin can undo the submit policy",
                "end the list with `lua`, or remove the key",
            );
        }
    }
}

pub fn refuse(context: &mut Context<'_, '_>) {
    let Context { file, cluster, .. } = *context;
    let report = &mut *context.report;
    for setting in &cluster.slurm.conf {
        if let Some(why) = of_cluster(setting) {
            let key = written(&file.slurm.conf, &setting.key);
            let message = format!("`{key}` would defeat `isolate`: {why}");
            report.value(&["slurm", "conf", key], message, REMOVE);
        }
    }
    for (partition, (name, table)) in cluster.partitions.iter().zip(file.partitions.iter()) {
        let has_isolated_nodes = partition
            .nodesets
            .iter()
            .any(|nodeset| cluster.isolates(nodeset));
        for setting in &partition.slurm {
            let why = of_partition(setting, partition, has_isolated_nodes, &cluster.partitions);
            if let Some(why) = why {
                let path = [
                    "partitions",
                    name,
                    "slurm",
                    written(&table.slurm, &setting.key),
                ];
                report.value(
                    &path,
                    format!("this value defeats `isolate`: {why}"),
                    REMOVE,
                );
            }
        }
    }
    let takes_logins = |host: &&crate::Host| {
        host.roles.contains(&Role::Login) || host.name == cluster.login_host()
    };
    for host in cluster.hosts.iter().filter(takes_logins) {
        let mut isolated = cluster.isolated_partitions();
        if let Some(partition) = isolated.find(|partition| partition.nodesets.contains(&host.name))
        {
            report.item(
                &["partitions", &partition.name, "nodesets"],
                &host.name,
                format!(
                    "every user can log in to {}, so that host can't be isolated",
                    quoted(&host.name)
                ),
                "remove the host from this partition, or give another host the `login` role",
            );
        }
    }
}

fn of_cluster(setting: &Setting) -> Option<&'static str> {
    let entries = entries(setting);
    let has = |word: &str| entries.iter().any(|entry| entry == word);
    let is_plugin = |name: &str| {
        entries
            .iter()
            .any(|entry| entry.rsplit('/').next() == Some(name))
    };
    let enforces = ["associations", "limits", "qos", "safe", "wckeys", "all"];
    Some(match setting.key.as_str() {
        "MCSPlugin" | "MCSParameters" => "slurmyard sets it to keep tenants apart",
        "PreemptMode" => return preemption(&entries),
        "PreemptType" if !is_plugin("none") => PREEMPTS,
        "AccountingStorageEnforce" if !enforces.into_iter().any(has) => {
            "without `associations`, users can name any account"
        }
        "AccountingStorageEnforce" if has("nojobs") => {
            "with `nojobs`, accounting has no jobs to audit"
        }
        "SchedulerParameters"
            if entries
                .iter()
                .any(|entry| entry.contains("permit_job_expansion")) =>
        {
            "with `permit_job_expansion`, one tenant's job can take over the nodes of another's"
        }
        "ReconfigFlags" if has("keeppartinfo") => {
            "with `KeepPartInfo`, a partition would keep its old policy"
        }
        "ProctrackType" if !is_plugin("cgroup") => "processes could outlive their job",
        "JobContainerType" if !is_plugin("tmpfs") => "jobs would share /tmp and /dev/shm",
        "NamespaceType" if is_plugin("none") => "jobs would share /tmp and /dev/shm",
        "PrepPlugins" if !is_plugin("script") => "nodes would not be cleaned",
        "PrologFlags" if has("runinjob") => "inside a job, the epilog can't clean the node",
        _ => return None,
    })
}

const PREEMPTS: &str = "with any preemption, Slurm considers nodes that another tenant holds";

fn preemption(modes: &[String]) -> Option<&'static str> {
    if modes.iter().any(|mode| mode == "suspend" || mode == "gang") {
        return Some("Slurm gives the node of a suspended job to the next tenant");
    }
    modes.iter().any(|mode| mode != "off").then_some(PREEMPTS)
}

fn of_partition(
    setting: &Setting,
    partition: &Partition,
    has_isolated_nodes: bool,
    all: &[Partition],
) -> Option<&'static str> {
    let value = setting.value.to_ascii_lowercase();
    Some(match setting.key.as_str() {
        "PreemptMode" => return preemption(&entries(setting)),
        "OverSubscribe" | "Shared" if has_isolated_nodes && value.starts_with("force") => {
            "forced oversubscription lets jobs share cores, whatever they request"
        }
        "ExclusiveUser" | "Exclusive" if partition.isolate == Isolate::User => {
            "`isolate = \"user\"` already sets it"
        }
        "Alternate" => {
            let other = all
                .iter()
                .find(|partition| partition.name == setting.value)?;
            let why =
                "Slurm moves jobs to a partition whose `isolate` differs, after labelling them";
            return (other.isolate != partition.isolate).then_some(why);
        }
        _ => return None,
    })
}
