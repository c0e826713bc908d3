//! What each node's health checks demand, and the script by which Slurm runs them.

use host::{Desired, File, Stage};
use proto::health::{HEALTH_CONFIG, HealthConfig, HealthScript};
use spec::features::health::EVERY_SECONDS;
use spec::{Cluster, Machine, Role};

use crate::part::Part;
use crate::resources::settings_file;
use crate::site::scratch;
use crate::slurm::config::{JOB_TMP, gpu_device};
use crate::slurm::daemons;
use crate::system::shares;
use crate::{Hardware, Inputs, script};

/// `HealthCheckProgram` runs this script.
pub const CHECK: &str = "/etc/slurmyard/check-node";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    agent_files,
    ..Part::EMPTY
};

fn add(_: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if !machine.has(Role::Compute) {
        return;
    }
    let script = script::program(&script::fill(include_str!("check-node.sh"), &[]));
    out.add(Stage::Base, File::executable(CHECK, script));
}

fn agent_files(inputs: &Inputs<'_>, node: &Machine<'_>) -> Vec<File> {
    vec![settings_file(HEALTH_CONFIG, &config(inputs, node))]
}

fn config(inputs: &Inputs<'_>, node: &Machine<'_>) -> HealthConfig {
    let cluster = inputs.cluster;
    let mounted = (cluster.shares.iter()).filter(|share| shares::is_mounted(inputs, node, share));
    let least = HealthConfig {
        node: node.name.into(),
        every_seconds: EVERY_SECONDS,
        shares: mounted.map(|share| share.path.clone()).collect(),
        // This folder is missing while the scratch is not mounted.
        disks: Vec::from_iter(scratch::job_folder(cluster, node)),
        ..HealthConfig::default()
    };
    let Some((health, set)) = cluster.health.as_ref().zip(node.nodeset) else {
        return least;
    };
    let hardware = Hardware::of(set, (inputs.facts)(node.name));
    // A container has none of the cards that its nodeset names, and a rehearsal's VM lacks its type's memory.
    let fabric = (set.equipment.fabric.as_ref()).filter(|_| !inputs.is_container(node.name));
    let is_rehearsal = inputs.platform.sandbox.is_some() && inputs.platform.cloud.is_some();
    let rdma = fabric.and_then(|fabric| fabric.rdma_device.as_deref());
    let gpus = hardware.gpus().map_or(0, |(_, count)| count);
    let scripts = (health.scripts.iter())
        .filter(|script| script.nodesets.is_empty() || script.nodesets.contains(&set.name));
    let scripts = scripts.map(|script| HealthScript {
        name: script.name.clone(),
        run: script.run.clone(),
        timeout_seconds: script.timeout_seconds,
        before_jobs: script.before_jobs,
    });
    let slurms = [daemons::spool(inputs), JOB_TMP].map(String::from);
    HealthConfig {
        every_seconds: health.every_seconds,
        disks: [&least.disks, &slurms[..], &health.disks].concat(),
        min_free_mib: health.min_free_mib,
        memory_mib: (!is_rehearsal).then_some(hardware.memory_mib),
        links: (fabric.map(|fabric| fabric.interface.clone()).into_iter())
            .chain(health.links.clone())
            .collect(),
        min_link_mbps: health.min_link_mbps,
        rdma_ports: (rdma.into_iter().flat_map(|devices| devices.split(',')))
            .filter(|port| port.contains(':'))
            .map(String::from)
            .collect(),
        gpu_files: (0..gpus)
            .map(|index| format!("{}{index}", gpu_device(inputs)))
            .collect(),
        max_clock_skew_seconds: Some(health.max_clock_skew_seconds),
        scripts: scripts.collect(),
        replace_after_seconds: (!node.is_pushed()).then_some(health.replace_after_seconds),
        ..least
    }
}
