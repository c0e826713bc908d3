//! Checks the keys that are passed through to Slurm: each must exist in that release, and not be set by slurmyard.

use std::collections::{HashMap, HashSet};

use slurm::Version;
use slurm::keys::{self, ConfFile, Lookup};

use crate::file::{File, SlurmKeys};
use crate::report::{MAX_FINDINGS, Mistake, Report, did_you_mean, quoted};
use crate::{Cluster, JobScript, PassThrough, Role, ScriptScope, Setting};

const OURS: &str = "remove the key: the cluster's services depend on slurmyard's value";
const CONTROL: &str = "give a host the `control` role";
const ACCOUNTING: &str = "give a host the `accounting` role";

/// The keys that slurmyard must own, and what to write instead.
fn owned(file: ConfFile) -> &'static [(&'static str, &'static str)] {
    match file {
        ConfFile::Slurm => &[
            ("ClusterName", "set `name` in `[cluster]`"),
            (
                "SlurmctldHost SlurmctldAddr ControlMachine ControlAddr",
                CONTROL,
            ),
            ("BackupController BackupAddr", CONTROL),
            ("NodeName NodeSet", "declare nodes in `[nodesets.NAME]`"),
            ("PartitionName", "declare it as `[partitions.NAME]`"),
            ("Include", "write the included keys in this table"),
            ("AccountingStorageHost", ACCOUNTING),
            ("AccountingStorageType AccountingStoragePort", OURS),
            (
                "StateSaveLocation SlurmdSpoolDir SlurmUser SlurmdUser",
                OURS,
            ),
            ("AuthType CredType SlurmctldPort SlurmdPort", OURS),
            ("SlurmctldPidFile SlurmdPidFile", OURS),
        ],
        ConfFile::Dbd => &[
            ("DbdHost DbdAddr StorageHost", ACCOUNTING),
            (
                "StorageType StoragePort StorageUser StoragePass StorageLoc",
                OURS,
            ),
            ("DbdPort AuthType SlurmUser PidFile", OURS),
        ],
        ConfFile::NodeLine => &[
            ("NodeName NodeHostname", "set the nodeset's `names`"),
            ("CPUs Procs", "set `cpus`"),
            ("RealMemory", "set `memory`"),
            ("MemSpecLimit", "set `reserved_memory`"),
            ("Gres", "set `gpus` or `gres`"),
            ("Feature Features", "set `features`"),
            ("Weight", "set `weight`"),
            ("NodeAddr Port", OURS),
            ("State", "change a node's state with `scontrol update`"),
        ],
        ConfFile::PartitionLine => &[
            ("PartitionName", "name it in the table's header"),
            ("Nodes", "set `nodesets`"),
            ("Default", "set `default`"),
            ("State", "change a partition's state with `scontrol update`"),
        ],
        ConfFile::JobContainer => &[("BasePath NodeName", "set `scratch` on each nodeset")],
        ConfFile::Cgroup | ConfFile::AcctGather | ConfFile::Mpi | ConfFile::Oci => &[],
    }
}

/// A partition's own keys, and Slurm's keys that each one sets or contradicts.
const PARTITION_KEYS: &[(&str, &str)] = &[
    ("max_time", "MaxTime"),
    ("default_time", "DefaultTime"),
    ("max_nodes", "MaxNodes"),
    ("default_memory_per_cpu", "DefMemPerCPU DefMemPerNode"),
    ("max_memory_per_cpu", "MaxMemPerCPU MaxMemPerNode"),
    ("priority", "Priority PriorityTier"),
    ("exclusive", "OverSubscribe Shared"),
    ("allow_groups", "AllowGroups"),
    ("allow_accounts", "AllowAccounts"),
    ("allow_qos", "AllowQos"),
    ("qos", "QOS"),
];

pub fn is_among(keys: &str, key: &str) -> bool {
    keys.split(' ')
        .any(|listed| listed.eq_ignore_ascii_case(key))
}

pub fn pass_through(
    file: &File,
    prologs: &[JobScript],
    epilogs: &[JobScript],
    version: Version,
    report: &mut Report<'_>,
) -> PassThrough {
    let tables = &file.slurm;
    for (table, word, scripts) in [("prolog", "Prolog", prologs), ("epilog", "Epilog", epilogs)] {
        let keys = [
            (ScriptScope::Node, word.to_owned()),
            (ScriptScope::Task, format!("Task{word}")),
            (ScriptScope::Controller, format!("{word}Slurmctld")),
        ];
        for (scope, key) in keys {
            if let Some(script) = scripts.iter().find(|script| script.scope == scope)
                && let Some(written) = tables.conf.names().find(|name| is_among(&key, name))
            {
                let other = quoted(&format!("[{table}.{}]", script.name));
                let message = format!("`{key}` is already set by slurmyard, to run {other}");
                let help = format!("call this program from another `[{table}.NAME]`");
                report.key(&["slurm", "conf", written], message, help);
            }
        }
    }
    let mut read = |name, file, keys| settings(&["slurm", name], file, keys, version, report);
    PassThrough {
        conf: read("conf", ConfFile::Slurm, &tables.conf),
        cgroup: read("cgroup", ConfFile::Cgroup, &tables.cgroup),
        dbd: read("dbd", ConfFile::Dbd, &tables.dbd),
        acct_gather: read("acct_gather", ConfFile::AcctGather, &tables.acct_gather),
        job_container: read(
            "job_container",
            ConfFile::JobContainer,
            &tables.job_container,
        ),
        mpi: read("mpi", ConfFile::Mpi, &tables.mpi),
        oci: read("oci", ConfFile::Oci, &tables.oci),
        plugstack: tables.plugstack.text(),
        topology: tables.topology.text(),
    }
}

pub fn node_line(
    [table, name]: [&str; 2],
    keys: &SlurmKeys,
    version: Version,
    report: &mut Report<'_>,
) -> Vec<Setting> {
    settings(
        &[table, name, "slurm"],
        ConfFile::NodeLine,
        keys,
        version,
        report,
    )
}

pub fn partition_line(
    name: &str,
    keys: &SlurmKeys,
    version: Version,
    report: &mut Report<'_>,
) -> Vec<Setting> {
    for key in keys.names() {
        if let Some((own, _)) = PARTITION_KEYS.iter().find(|(_, raw)| is_among(raw, key))
            && report.has(&["partitions", name, own])
        {
            let message = format!("`{key}` and this partition's `{own}` set the same thing");
            report.key(
                &["partitions", name, "slurm", key],
                message,
                "remove one of them",
            );
        }
    }
    let path = ["partitions", name, "slurm"];
    settings(&path, ConfFile::PartitionLine, keys, version, report)
}

fn settings(
    table: &[&str],
    file: ConfFile,
    keys: &SlurmKeys,
    version: Version,
    report: &mut Report<'_>,
) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut spellings = HashMap::new();
    for (written, value) in keys.iter() {
        let path = [table, &[written]].concat();
        let key = match canonical(file, written, version, report) {
            Ok(key) => key,
            Err(Mistake { message, help }) => {
                report.key(&path, message, help);
                continue;
            }
        };
        if let Some(other) = spellings.insert(key, written) {
            let message = format!("`{written}` and `{other}` are the same key to Slurm");
            report.key(
                &path,
                message,
                "keep one spelling, and use it in every environment",
            );
        }
        let Some(value) = value else { continue };
        let values = match keys::is_repeatable_in(file, key, version) {
            true => value.0.clone(),
            false => vec![value.0.join(",")],
        };
        settings.extend(values.into_iter().map(|value| Setting {
            key: key.to_owned(),
            value,
        }));
    }
    settings
}

fn canonical(
    file: ConfFile,
    key: &str,
    version: Version,
    report: &Report<'_>,
) -> Result<&'static str, Mistake> {
    if let Some((_, instead)) = owned(file).iter().find(|(keys, _)| is_among(keys, key)) {
        return Err(Mistake::new(
            format!("`{key}` is set by slurmyard"),
            *instead,
        ));
    }
    match keys::lookup(file, key, version) {
        Lookup::Known(name) => Ok(name),
        Lookup::Unknown => Err(unknown(file, key, version, report)),
        // The version that the user meant is not known.
        Lookup::TooNew { name, .. } | Lookup::Removed { name, .. }
            if report.is_invalid(&["cluster", "os"]) =>
        {
            Ok(name)
        }
        Lookup::TooNew { name, since } => Err(too_new(name, since, version)),
        Lookup::Removed { name, since } => Err(removed(name, since, version)),
    }
}

fn too_new(key: &str, since: Version, version: Version) -> Mistake {
    let message = format!("`{key}` needs Slurm {since}, and the cluster has {version}");
    Mistake::new(
        message,
        "remove the key, or choose a newer Slurm with `os` or `[install]`",
    )
}

fn removed(key: &str, since: Version, version: Version) -> Mistake {
    let message = format!("`{key}` was removed in Slurm {since}, and the cluster has {version}");
    Mistake::new(
        message,
        format!("remove the key; the Slurm {since} release notes name its replacement"),
    )
}

/// Each place for Slurm's keys, its name in Slurm, and its table here.
const PLACES: [(ConfFile, &str, &str); 9] = [
    (ConfFile::Slurm, "slurm.conf", "[slurm.conf]"),
    (ConfFile::Cgroup, "cgroup.conf", "[slurm.cgroup]"),
    (ConfFile::Dbd, "slurmdbd.conf", "[slurm.dbd]"),
    (
        ConfFile::AcctGather,
        "acct_gather.conf",
        "[slurm.acct_gather]",
    ),
    (
        ConfFile::PartitionLine,
        "a partition line",
        "[partitions.NAME.slurm]",
    ),
    (ConfFile::NodeLine, "a node line", "[nodesets.NAME.slurm]"),
    (
        ConfFile::JobContainer,
        "job_container.conf",
        "[slurm.job_container]",
    ),
    (ConfFile::Mpi, "mpi.conf", "[slurm.mpi]"),
    (ConfFile::Oci, "oci.conf", "[slurm.oci]"),
];

fn unknown(file: ConfFile, key: &str, version: Version, report: &Report<'_>) -> Mistake {
    let place = PLACES.iter().find(|(other, ..)| *other == file);
    let place = place.map_or("", |(_, place, _)| place);
    let has_key = |other| matches!(keys::lookup(other, key, version), Lookup::Known(_));
    let help = match PLACES.iter().find(|(other, ..)| has_key(*other)) {
        Some((_, _, table)) => format!("move the key to `{table}`"),
        None => (report.closest(key, keys::names(file, version))).map_or_else(
            || "check the key in Slurm's manual".to_owned(),
            did_you_mean,
        ),
    };
    Mistake::new(
        format!("Slurm {version} has no key {} in {place}", quoted(key)),
        help,
    )
}

/// A pass-through key that some version of Slurm would refuse.
pub struct UnsupportedKey<'c> {
    /// The path of its table.
    pub table: Vec<&'c str>,
    pub key: &'c str,
    pub mistake: Mistake,
}

pub fn unsupported_keys(cluster: &Cluster, version: Version) -> Vec<UnsupportedKey<'_>> {
    let slurm = &cluster.slurm;
    let mut tables = vec![
        (vec!["slurm", "conf"], ConfFile::Slurm, &slurm.conf),
        (vec!["slurm", "cgroup"], ConfFile::Cgroup, &slurm.cgroup),
        (vec!["slurm", "dbd"], ConfFile::Dbd, &slurm.dbd),
        (
            vec!["slurm", "acct_gather"],
            ConfFile::AcctGather,
            &slurm.acct_gather,
        ),
        (
            vec!["slurm", "job_container"],
            ConfFile::JobContainer,
            &slurm.job_container,
        ),
        (vec!["slurm", "mpi"], ConfFile::Mpi, &slurm.mpi),
        (vec!["slurm", "oci"], ConfFile::Oci, &slurm.oci),
    ];
    let hosts = cluster
        .hosts
        .iter()
        .filter(|host| host.roles.contains(&Role::Compute));
    let hosts: HashSet<&String> = hosts.map(|host| &host.name).collect();
    for set in &cluster.nodesets {
        let table = if hosts.contains(&set.name) {
            "hosts"
        } else {
            "nodesets"
        };
        tables.push((
            vec![table, &set.name, "slurm"],
            ConfFile::NodeLine,
            &set.slurm,
        ));
    }
    for partition in &cluster.partitions {
        let path = vec!["partitions", &partition.name, "slurm"];
        tables.push((path, ConfFile::PartitionLine, &partition.slurm));
    }

    let unsupported_keys = tables.iter().flat_map(|(table, file, settings)| {
        settings
            .chunk_by(|a, b| a.key == b.key)
            .filter_map(move |lines| {
                let key = lines.first()?.key.as_str();
                Some(UnsupportedKey {
                    mistake: unsupported(*file, key, lines.len(), version)?,
                    table: table.clone(),
                    key,
                })
            })
    });
    unsupported_keys.take(MAX_FINDINGS).collect()
}

fn unsupported(file: ConfFile, key: &str, lines: usize, version: Version) -> Option<Mistake> {
    match keys::lookup(file, key, version) {
        Lookup::TooNew { name, since } => Some(too_new(name, since, version)),
        Lookup::Removed { name, since } => Some(removed(name, since, version)),
        _ if lines > 1 && !keys::is_repeatable_in(file, key, version) => {
            let message = format!("Slurm {version} takes only one `{key}`");
            Some(Mistake::new(message, "list only one value"))
        }
        Lookup::Known(_) | Lookup::Unknown => None,
    }
}
