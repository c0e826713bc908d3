//! What a node needs to remove one tenant's processes and files before the next gets the node.

use host::{Cost, Desired, Directory, Stage, Step};
use proto::paths::TENANT_USERS;
use proto::tenants::NodeIsolation;
use spec::features::shares::Origin;
use spec::{Cluster, Machine, Nodeset, Partition};

use crate::identity::{ssh, users};
use crate::{Inputs, words};

/// The name of the step that drains a node whose isolation changes. Machines record the step under this name.
pub const POLICY_CHANGE: &str = "change of its isolation";

fn isolated_partitions<'a>(
    cluster: &'a Cluster,
    nodeset: &'a Nodeset,
) -> impl Iterator<Item = &'a Partition> {
    (cluster.isolated_partitions()).filter(|partition| partition.nodesets.contains(&nodeset.name))
}

/// What the prolog and epilog are told, if this machine is an isolated node.
pub fn node_isolation(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Option<NodeIsolation> {
    let cluster = inputs.cluster;
    let nodeset = machine.nodeset.filter(|set| cluster.isolates(&set.name))?;
    let mut policies = super::rules(cluster).policies;
    policies.retain(|name, _| {
        isolated_partitions(cluster, nodeset).any(|partition| partition.name == *name)
    });
    let mut shared = vec!["/home".to_owned()];
    // A sandbox's shares are bind mounts, so each also appears beneath this local folder.
    let sandbox = inputs.platform.sandbox.as_ref();
    shared.extend(sandbox.map(|sandbox| sandbox.shares_dir.clone()));
    for share in &cluster.shares {
        shared.push(share.path.clone());
        if let Origin::Served { directory, .. } = &share.origin {
            shared.push(directory.clone());
        }
    }
    Some(NodeIsolation {
        policies,
        has_labels: !super::mcs_settings(cluster, inputs.slurm).is_empty(),
        shared,
        scratch: nodeset.scratch.clone(),
        slurm_user: inputs.inherited.slurm_user().into(),
        is_administrator: ssh::IS_ADMINISTRATOR.into(),
    })
}

pub fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, nodeset: &Nodeset, out: &mut Desired) {
    let cluster = inputs.cluster;
    let policies = isolated_partitions(cluster, nodeset);
    let mut policies = Vec::from_iter(
        policies.map(|partition| [&partition.name, partition.isolate.name()].join("=")),
    );
    policies.sort();
    let policies = policies.join(" ");
    // Before the prolog that writes there.
    let notes = Directory {
        is_scratch: true,
        ..Directory::of("root", TENANT_USERS, 0o700)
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
