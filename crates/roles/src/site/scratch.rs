//! Puts jobs' private folders on a nodeset's `scratch`.
//!
//! job_container.conf names the same `BasePath` for every node, and a link on the node leads from there to the scratch.
//! slurmctld sends that file to all nodes at once, and a running job can start no more steps once its `BasePath` has
//! changed. A link changes on one node at a time, when that node is empty.

use std::time::Duration;

use host::{Cost, Desired, File, Stage, Step};
use spec::{Cluster, Machine};

use crate::part::Part;
use crate::resources::unit_file;
use crate::slurm::config::JOB_TMP;
use crate::{Inputs, script, words};

const SCRIPT: &str = "/etc/slurmyard/scratch";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    ..Part::EMPTY
};

pub fn of<'a>(machine: &Machine<'a>) -> Option<&'a str> {
    machine.nodeset?.scratch.as_deref()
}

/// Each node has a folder of its own, since slurmd deletes the folders of all jobs but its own as it starts, and
/// several nodes may share one scratch.
pub fn job_folder(cluster: &Cluster, machine: &Machine<'_>) -> Option<String> {
    let (scratch, cluster, node) = (of(machine)?, &cluster.name, machine.name);
    Some(format!("{scratch}/slurm-job-tmp/{cluster}.{node}"))
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some((scratch, folder)) = of(machine).zip(job_folder(inputs.cluster, machine)) else {
        return;
    };
    let run = |verb| words([SCRIPT, verb, JOB_TMP, scratch, &folder, machine.name]);
    let text = script::with_header(include_str!("scratch.sh"));
    out.add(Stage::Base, File::executable(SCRIPT, text));
    let prepare = format!("[Service]\nExecStartPre={}\n", run("prepare").join(" "));
    out.add(
        Stage::Base,
        unit_file("slurmd.service.d/56-slurmyard-scratch.conf", &prepare),
    );
    let step = Step {
        unless: run("check"),
        undo: run("unlink"),
        cost: Cost::Drain,
        timeout: Duration::from_secs(1800),
        ..Step::new("move of jobs' /tmp to the scratch", run("link"))
    };
    // After the shares, and after the hooks that may mount the scratch.
    out.add(Stage::Clients, step);
}
