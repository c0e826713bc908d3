//! The kernel's tables of neighbours and of waiting connections, which a large cluster outgrows.

use host::{Desired, File, Service, Stage};
use spec::Machine;

use crate::part::Part;
use crate::resources::unit_file;
use crate::{Inputs, LARGE_CLUSTER, script};

const RAISE: &str = "/etc/slurmyard/raise-kernel-limits";
const UNIT: &str = "slurmyard-kernel-limits";

pub(crate) const PART: Part = Part {
    applies_to: |cluster| cluster.most_nodes() >= LARGE_CLUSTER,
    add,
    ..Part::EMPTY
};

/// A unit, since a file in sysctl.d would also lower what the machine has already.
fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if inputs.is_container(machine.name) {
        return;
    }
    // Rounded up, so that adding a node seldom changes every machine.
    let nodes = inputs.cluster.most_nodes().next_power_of_two();
    let script = script::with_header(include_str!("raise-kernel-limits.sh"));
    let unit = unit_file(
        &format!("{UNIT}.service"),
        &format!(
            "[Unit]\nDescription=Kernel limits for {nodes} nodes\nBefore=slurmctld.service slurmdbd.service slurmd.service\n\n\
             [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={RAISE} {nodes}\n\n[Install]\nWantedBy=multi-user.target\n"
        ),
    );
    let service = Service::exclusive(UNIT).restart_on([RAISE, &unit.path]);
    out.add_all(Stage::Base, [File::executable(RAISE, script), unit]);
    out.add(Stage::Base, service);
}

#[cfg(test)]
mod tests {
    use std::fs;

    use host::command::Run;

    #[test]
    fn a_limit_is_raised_and_never_lowered() {
        let folder = tempfile::tempdir().unwrap();
        let [low, high] = ["ipv4/neigh/default/gc_thresh3", "core/somaxconn"]
            .map(|name| folder.path().join(name));
        for (path, value) in [(&low, "1024\n"), (&high, "65535\n")] {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value).unwrap();
        }
        let script = include_str!("raise-kernel-limits.sh")
            .replace("/proc/sys/net", folder.path().to_str().unwrap());
        Run::new(crate::shell(&script, &["2048"])).stdout().unwrap();
        assert_eq!(
            [low, high].map(|path| fs::read_to_string(path).unwrap()),
            ["16384\n", "65535\n"]
        );
    }
}
