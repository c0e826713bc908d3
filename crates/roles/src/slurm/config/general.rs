//! The cluster-wide keys of slurm.conf, and cgroup.conf.

use std::collections::BTreeSet;

use host::Cgroups;
use slurm::keys::ConfFile;
use spec::features::packages::SlurmOrigin;

use super::Settings;
use crate::part::parts;
use crate::slurm::containment::Containment;
use crate::slurm::{daemons, database, job_environment, job_scripts, log_files};
use crate::{Inputs, LARGE_CLUSTER, fleet};

pub fn slurm_conf(inputs: &Inputs<'_>, containment: &Containment) -> Settings {
    let cluster = inputs.cluster;
    let mut conf = Settings::new(ConfFile::Slurm, inputs.slurm);
    conf.set("ClusterName", &cluster.name);
    for name in cluster.hosts_with(spec::Role::Control) {
        conf.repeat(
            "SlurmctldHost",
            format!("{}({})", inputs.hostname(name), inputs.address(name)),
        );
    }
    conf.set_some(
        "SlurmctldTimeout",
        cluster
            .failover
            .as_ref()
            .map(|failover| failover.after_seconds),
    );
    for key in ["SlurmctldPort", "SlurmdPort"] {
        conf.set_some(key, inputs.inherited.get(key));
    }
    conf.set_all([
        ("SlurmUser", inputs.inherited.slurm_user()),
        ("AuthType", "auth/munge"),
        ("CredType", "cred/munge"),
        ("SlurmctldParameters", "enable_configless"),
        ("StateSaveLocation", &inputs.state_location()),
        ("SlurmdSpoolDir", daemons::spool(inputs)),
        ("SlurmctldPidFile", "/run/slurmctld/slurmctld.pid"),
        ("SlurmdPidFile", "/run/slurmd.pid"),
        ("SlurmctldLogFile", log_files::SLURMCTLD),
        ("SlurmdLogFile", log_files::SLURMD),
        // With 2, a node that an administrator set down would come straight back.
        ("ReturnToService", "1"),
        ("ReconfigFlags", "KeepPartState"),
        ("HealthCheckProgram", job_scripts::HEALTH_CHECK),
        ("HealthCheckInterval", "60"),
    ]);
    scheduling(inputs, &mut conf);
    jobs(containment, &mut conf);
    if can_forward_x11(inputs, containment) {
        conf.set("PrologFlags", "Contain,X11");
    }
    conf.set_some("MpiDefault", inputs.lacks_pmix().then_some("pmi2"));
    accounting(inputs, &mut conf);
    let mut chained = vec!["HealthCheckProgram"];
    for chain in job_scripts::chains(cluster) {
        chained.push(chain.key);
        conf.set(chain.key, chain.path());
    }
    for part in parts(cluster) {
        (part.slurm_conf)(inputs, &mut conf);
    }
    let mut theirs = cluster.slurm.conf.clone();
    // Our scripts run the site's programs.
    theirs.retain(|setting| !chained.contains(&setting.key.as_str()));
    // Without this flag, a job that meets an unhealthy node would be held.
    for setting in theirs
        .iter_mut()
        .filter(|setting| setting.key == "SchedulerParameters")
    {
        if !setting
            .value
            .to_lowercase()
            .contains("nohold_on_prolog_fail")
        {
            setting.value = format!("nohold_on_prolog_fail,{}", setting.value);
        }
    }
    conf.with_overrides(&theirs)
}

fn scheduling(inputs: &Inputs<'_>, conf: &mut Settings) {
    let parameters = match inputs.platform.sandbox {
        // Slurm's pauses protect a large cluster, and only slow a small one.
        Some(_) => "bf_continue,nohold_on_prolog_fail,batch_sched_delay=0,sched_min_interval=0",
        None => "bf_continue,nohold_on_prolog_fail",
    };
    let is_large = inputs.cluster.most_nodes() >= LARGE_CLUSTER;
    conf.set_all([
        ("SchedulerType", "sched/backfill"),
        ("SchedulerParameters", parameters),
        ("SelectType", "select/cons_tres"),
        ("SelectTypeParameters", "CR_Core_Memory"),
        ("EnforcePartLimits", "ANY"),
        // Each task of an array counts as a job, and so does a job that ended in the last few minutes.
        ("MaxArraySize", "100001"),
        ("MaxJobCount", if is_large { "1000000" } else { "250000" }),
        ("PriorityType", "priority/multifactor"),
        ("PriorityWeightFairshare", "10000"),
        ("PriorityWeightQOS", "10000"),
        ("PriorityWeightAge", "1000"),
        ("PriorityWeightPartition", "1000"),
    ]);
    if !inputs.cluster.switches.is_empty()
        || !inputs.cluster.slurm.topology.is_empty()
        || fleet::daemon_keeps_topology(inputs)
        || fleet::islands(inputs.cluster).len() > 1
    {
        conf.set("TopologyPlugin", "topology/tree");
    }
}

fn jobs(containment: &Containment, conf: &mut Settings) {
    if containment.has_cgroups() {
        let tasks = if containment.pins_cores() {
            "task/cgroup,task/affinity"
        } else {
            "task/cgroup"
        };
        conf.set_all([
            ("ProctrackType", "proctrack/cgroup"),
            ("TaskPlugin", tasks),
            ("JobAcctGatherType", "jobacct_gather/cgroup"),
        ]);
    } else {
        conf.set_all([
            ("ProctrackType", "proctrack/linuxproc"),
            ("JobAcctGatherType", "jobacct_gather/linux"),
            ("JobAcctGatherParams", "OverMemoryKill"),
            ("JobAcctGatherFrequency", "5"),
        ]);
    }
    if containment.oversized_node.is_some() {
        conf.set("SlurmdParameters", "config_overrides");
    }
    conf.set_all([
        ("PrologFlags", "Contain"),
        ("JobContainerType", "job_container/tmpfs"),
        ("PropagateResourceLimitsExcept", "MEMLOCK"),
        ("LaunchParameters", "use_interactive_step"),
        ("MpiDefault", "pmix"),
        ("PlugStackConfig", job_environment::PLUGSTACK),
    ]);
}

/// With the flag, Slurm refuses to start if it was built without X11, or tracks jobs by their parents.
fn can_forward_x11(inputs: &Inputs<'_>, containment: &Containment) -> bool {
    let installation = &inputs.cluster.installation;
    let mut arguments = installation.build.iter().flat_map(|build| &build.configure);
    let mut theirs = inputs.cluster.slurm.conf.iter();
    containment.has_cgroups()
        && installation.origin != SlurmOrigin::Existing
        && !arguments.any(|argument| argument.contains("-x11"))
        && !theirs
            .any(|setting| setting.key == "ProctrackType" && setting.value.contains("linuxproc"))
}

fn accounting(inputs: &Inputs<'_>, conf: &mut Settings) {
    // GPUs are always listed, so that the first GPU node restarts nothing.
    let declared = inputs
        .cluster
        .nodesets
        .iter()
        .flat_map(|set| set.gres.keys());
    let gres: BTreeSet<&str> = declared.map(String::as_str).chain(["gpu"]).collect();
    let tres: Vec<String> = gres.iter().map(|name| format!("gres/{name}")).collect();
    conf.set_all([
        ("GresTypes", &Vec::from_iter(gres).join(",")),
        ("AccountingStorageType", "accounting_storage/slurmdbd"),
        (
            "AccountingStorageHost",
            inputs.address(inputs.cluster.accounting_host()),
        ),
        ("AccountingStoragePort", database::port(inputs)),
        ("AccountingStorageEnforce", "associations,limits,qos"),
        ("AccountingStorageTRES", &tres.join(",")),
        ("AccountingStoreFlags", "job_comment"),
    ]);
}

pub fn cgroup_conf(inputs: &Inputs<'_>, containment: &Containment) -> Settings {
    let mut conf = Settings::new(ConfFile::Cgroup, inputs.slurm);
    match &containment.cgroups {
        Cgroups::V1 { mountpoint } => conf.set_all([
            ("CgroupPlugin", "cgroup/v1"),
            ("CgroupMountpoint", mountpoint),
        ]),
        Cgroups::Missing if inputs.slurm.has_cgroup_plugin_disabled() => {
            conf.set("CgroupPlugin", "disabled")
        }
        Cgroups::Missing | Cgroups::V2 => conf.set("CgroupPlugin", "autodetect"),
    }
    if containment.has_cgroups() {
        conf.set_all([
            (
                "ConstrainCores",
                if containment.pins_cores() {
                    "yes"
                } else {
                    "no"
                },
            ),
            ("ConstrainDevices", "yes"),
            ("ConstrainRAMSpace", "yes"),
            ("ConstrainSwapSpace", "yes"),
        ]);
    }
    conf.with_overrides(&inputs.cluster.slurm.cgroup)
}
