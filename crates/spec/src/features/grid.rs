//! A cluster without Slurm, whose machines another scheduler asks for.

use std::collections::BTreeSet;

use schemars::JsonSchema;

use super::secrets::SecretList;
use crate::file::{AssociationKeys, File};
use crate::read::{Fields, table};
use crate::report::Report;
use crate::values::choices;
use crate::{Nodeset, Role, SecretForm, SecretSource};

/// The key of the demand API's token among the secrets.
pub const TOKEN: &str = "grid.token";

const SLURM_TABLES: &str = "partitions switches accounts qos prolog epilog database failover secrets backup install \
    directory software mail rest tenants job_labels monitor logs portal verify health slurm";
const SLURM_NODE_KEYS: &str =
    "scratch idle_timeout reserved_memory gres features weight slurm topology";
const ROLES: [Role; 3] = [Role::Control, Role::Storage, Role::Login];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grid {
    /// The nodesets whose machines are ready as soon as they run.
    pub ready_when_running: BTreeSet<String>,
}

/// The scheduler that runs work on the machines.
#[derive(Clone, Copy, PartialEq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Scheduler {
    Slurm,
    None,
}

/// When a machine is handed to the scheduler.
#[derive(Clone, Copy, PartialEq, JsonSchema)]
#[schemars(rename_all = "kebab-case")]
pub enum ReadyWhen {
    SetUp,
    Running,
}

choices!(Scheduler, "scheduler": Slurm = "slurm", None = "none");
choices!(ReadyWhen, "`ready_when` value": SetUp = "set-up", Running = "running");

table! {
    pub struct GridTable {
        /// The token that clients of the demand API must send: ASCII, without spaces. Default: generated.
        pub token: Option<SecretSource>,
    }
}

table! {
    pub struct GridKeys {
        /// With `scheduler = "none"`, whether a machine is ready once its hooks have passed, or once the cloud reports
        /// it as running. Default: `"set-up"`.
        pub ready_when: Option<ReadyWhen>,
    }
}

impl File {
    pub(crate) fn has_slurm(&self) -> bool {
        self.cluster.scheduler != Some(Scheduler::None)
    }
}

/// `None` for a cluster with Slurm.
pub(crate) fn resolve(
    file: &File,
    nodesets: &[Nodeset],
    secrets: &mut SecretList,
    report: &mut Report<'_>,
) -> Option<Grid> {
    if file.has_slurm() {
        if !report.is_invalid(&["cluster", "scheduler"]) {
            let scope = "a cluster without Slurm";
            let help = "remove the key, or set `scheduler = \"none\"` in `[cluster]`";
            report.refuse_keys(&[], ["grid"], scope, help);
            for name in file.nodesets.names() {
                report.refuse_keys(&["nodesets", name], ["ready_when"], scope, help);
            }
        }
        return None;
    }
    refuse_slurm_keys(file, report);
    refuse_slurm_hosts(file, report);
    for set in nodesets.iter().filter(|set| set.elastic.is_none()) {
        if report.has(&["nodesets", &set.name]) {
            let message = "a cluster without Slurm can use only machines that slurmyard creates";
            let help = "set the nodeset's `provider` to a cloud";
            report.key(&["nodesets", &set.name], message, help);
        }
    }
    secrets.add(&["grid", "token"], &file.grid.token, SecretForm::Word);
    let sets = file
        .nodesets
        .iter()
        .filter(|(_, table)| table.grid.ready_when == Some(ReadyWhen::Running));
    Some(Grid {
        ready_when_running: sets.map(|(name, _)| name.into()).collect(),
    })
}

fn refuse_slurm_keys(file: &File, report: &mut Report<'_>) {
    let mut paths = Vec::from_iter(SLURM_TABLES.split_whitespace().map(|table| vec![table]));
    paths.push(vec!["fleet", "span_sites"]);
    for name in file.nodesets.names() {
        paths.extend(
            SLURM_NODE_KEYS
                .split(' ')
                .map(|key| vec!["nodesets", name, key]),
        );
    }
    for name in file.users.names() {
        let keys = AssociationKeys::keys()
            .into_iter()
            .chain(["accounts", "admin"]);
        paths.extend(keys.map(|key| vec!["users", name, key]));
    }
    paths.retain(|path| report.has(path));
    for path in paths {
        let message = format!(
            "`{}` needs Slurm, and this cluster has `scheduler = \"none\"`",
            path[path.len() - 1]
        );
        report.key(&path, message, "remove the key");
        report.mark_invalid(&path);
    }
}

fn refuse_slurm_hosts(file: &File, report: &mut Report<'_>) {
    let mut has_control = false;
    for (name, host) in file.hosts.iter() {
        let path = ["hosts", name, "roles"];
        for role in host
            .roles
            .built_in()
            .filter(|role| !ROLES.contains(role))
            .map(|role| role.name())
        {
            let message = format!(
                "the role `{role}` needs Slurm, and this cluster has `scheduler = \"none\"`"
            );
            report.item(
                &path,
                role,
                message,
                "choose from `control`, `storage` and `login`",
            );
        }
        if host.roles.has(Role::Control) && std::mem::replace(&mut has_control, true) {
            report.item(
                &path,
                "control",
                "a backup controller needs Slurm",
                "keep one `control` host",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::features::gce::Engine;
    use crate::tests::{refused, refused_alone, valid};

    const GRID: &str = "cluster = { name = 'g', scheduler = 'none' }\n[nodesets.cpu]\nburst = 2\n";

    #[test]
    fn nothing_of_slurms_is_implied_and_groups_make_the_machines() {
        let cloud =
            "[providers.google]\nkind = 'gce'\nproject = 'some-project'\nregion = 'us-central1'";
        let cluster = valid(&format!("{GRID}{cloud}")).cluster;
        assert!(cluster.partitions.is_empty() && cluster.shares.is_empty());
        assert_eq!(cluster.host_with(crate::Role::Accounting), None);
        assert_eq!(cluster.gce.unwrap().nodesets["cpu"].engine, Engine::Mig);
    }

    #[test]
    fn what_belongs_to_the_other_kind_of_cluster_is_refused_by_name() {
        for (more, words) in [
            ("idle_timeout = '1m' #!!", "`idle_timeout` needs Slurm"),
            (
                "[partitions.p] #!!\nnodesets = ['cpu']",
                "`partitions` needs Slurm",
            ),
            (
                "[users.u1]\nuid = 2001\naccounts = ['lab'] #!!",
                "`accounts` needs Slurm",
            ),
            (
                "[hosts.db]\nroles = ['accounting'] #!!",
                "`accounting` needs Slurm",
            ),
        ] {
            refused_alone(&format!("{GRID}{more}"), words);
        }
        refused("ready_when = 'running' #!!", "without Slurm");
        refused("[grid] #!!", "without Slurm");
    }
}
