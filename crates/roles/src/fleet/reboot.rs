//! The program behind `scontrol reboot`, which slurmd runs as root once the node has no job.

use host::{Desired, File, Stage};
use spec::{Cluster, Machine};

use crate::part::Part;
use crate::slurm::config::Settings;
use crate::{Inputs, script};

const PROGRAM: &str = "/etc/slurmyard/slurm-reboot";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    slurm_conf,
    ..Part::EMPTY
};

fn add(_: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let (Some(set), node) = (machine.nodeset, machine.name) else {
        return;
    };
    let body = match set.elastic {
        Some(_) => script::fill(include_str!("reboot.sh"), &[("@NODE@", node)]),
        None => format!("exec {} internal reboot-site-node {node}\n", host::BINARY),
    };
    let script = File::executable(PROGRAM, script::program(&body));
    out.add(Stage::Base, script);
}

fn slurm_conf(_: &Inputs<'_>, conf: &mut Settings) {
    conf.set("RebootProgram", PROGRAM);
}
