//! The prolog and epilog that remove one tenant's processes and files before the next gets the node.

use host::command::quoted;
use host::{Cost, Desired, Directory, File, Stage, Step};
use spec::features::shares::Origin;
use spec::{Cluster, JobScript, Machine, Nodeset, ScriptScope};

use crate::identity::{ssh, users};
use crate::{HEADER, Inputs, words};

/// The name of the step that drains a node whose isolation changes. Machines record the step under this name.
pub const POLICY_CHANGE: &str = "change of its isolation";

const CLEAN: &str = "/etc/slurmyard/clean-node";
/// Notes who has had a job since the last cleaning. Like /var/tmp, it outlives a reboot.
const USERS: &str = "/var/spool/slurmyard-tenants";

pub fn job_script(cluster: &Cluster, when: &str) -> Option<JobScript> {
    let names = cluster.nodesets.iter().map(|set| set.name.clone());
    let nodesets = Vec::from_iter(names.filter(|name| cluster.isolates(name)));
    (!nodesets.is_empty()).then(|| JobScript {
        name: "slurmyard-clean".into(),
        scope: ScriptScope::Node,
        nodesets,
        script: format!("#!/bin/sh\n{HEADER}exec {CLEAN} {when}\n"),
    })
}

pub fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, nodeset: &Nodeset, out: &mut Desired) {
    let cluster = inputs.cluster;
    // Without the plugin, a label is whatever its user wrote.
    let has_labels = !super::mcs_settings(cluster, inputs.slurm).is_empty();
    let isolated = cluster.isolated_partitions();
    let of_nodeset = isolated.filter(|partition| partition.nodesets.contains(&nodeset.name));
    let mut policies = Vec::from_iter(
        of_nodeset.map(|partition| [&partition.name, partition.isolate.name()].join("=")),
    );
    policies.sort();
    let policies = policies.join(" ");
    let mut shared = vec!["/home"];
    // A sandbox's shares are bind mounts, so each also appears beneath this local folder.
    let sandbox = inputs.platform.sandbox.as_ref();
    shared.extend(sandbox.map(|sandbox| sandbox.shares_dir.as_str()));
    for share in &cluster.shares {
        shared.push(&share.path);
        if let Origin::Served { directory, .. } = &share.origin {
            shared.push(directory);
        }
    }
    let script = include_str!("clean.sh")
        .replace("@POLICIES@", &quoted(&policies))
        .replace("@SHARED@", &quoted(&shared.join("\n")))
        .replace("@LABEL@", if has_labels { ",MCSLabel:" } else { "" })
        .replace("@USERS@", USERS)
        .replace("@SLURM_USER@", inputs.inherited.slurm_user())
        .replace("@IS_ADMINISTRATOR@", ssh::IS_ADMINISTRATOR);
    // Before the prolog that calls it.
    out.add(Stage::Prerequisites, File::executable(CLEAN, script));
    let notes = Directory {
        is_scratch: true,
        ..Directory::of("root", USERS, 0o700)
    };
    out.add(Stage::Prerequisites, notes);

    // What a job leaves with these would start under the next tenant.
    let allowed = ["root"].into_iter().chain(users::administrators(cluster));
    let allowed = String::from_iter(allowed.flat_map(|name| [name, "\n"]));
    for path in ["/etc/cron.allow", "/etc/at.allow"] {
        let mut own = cluster.files.iter();
        if !own.any(|file| file.path == path && file.on.matches(machine)) {
            out.add_file(Stage::Base, path, allowed.as_str());
        }
    }

    // Only the step's cost matters: jobs that were placed under another policy must have left.
    let change = Step {
        inputs: policies.into(),
        // With this, the end of isolation drains the node too.
        undo: words(["true"]),
        cost: Cost::Drain,
        ..Step::new(POLICY_CHANGE, words(["true"]))
    };
    out.add(Stage::Clients, change);
}
