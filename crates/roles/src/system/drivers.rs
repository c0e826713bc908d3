//! Kernel modules, NVIDIA's driver, and the address on the fabric (InfiniBand or another fast network).
//!
//! Jobs may be using any of these, so the steps that add or remove them drain the node first.

use std::time::Duration;

use host::{Cost, Desired, File, Service, Stage, Step};
use spec::features::equipment::{Equipment, Fabric, Module};
use spec::{Machine, Os};

use crate::part::Part;
use crate::resources::shell_step;
use crate::{HEADER, Inputs, Limitation, script, shell, words};

const NVIDIA: &str = "/etc/slurmyard/nvidia-driver";
const FABRIC: &str = "/etc/slurmyard/fabric";
const FABRIC_UNIT: &str = "slurmyard-fabric";

pub(crate) const PART: Part = Part {
    add,
    preflight_errors,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some(equipment) = machine.nodeset.map(|set| &set.equipment) else {
        return;
    };
    if !inputs.is_container(machine.name) {
        add_modules(equipment, out);
        if (equipment.fabric.iter()).any(|fabric| fabric.rdma_device.is_some()) {
            add_rdma(inputs.os(machine.name), out);
        }
        if let Some(packages) = &equipment.nvidia_driver {
            add_driver(inputs.os(machine.name), packages, out);
        }
    }
    if let Some(fabric) = equipment
        .fabric
        .as_ref()
        .filter(|_| inputs.platform.sandbox.is_none())
    {
        add_fabric(inputs.os(machine.name), fabric, machine.index, out);
    }
}

/// Why this machine can't have what the file asks for.
fn preflight_errors(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Vec<String> {
    let facts = (inputs.facts)(machine.name);
    let wants_driver = machine
        .nodeset
        .is_some_and(|set| set.equipment.nvidia_driver.is_some());
    let has_none = facts.gpu_cards == 0 && facts.gpus.is_empty();
    Vec::from_iter(
        (wants_driver && has_none && !inputs.is_container(machine.name))
            .then(|| "the node has no NVIDIA card, so the driver would not load; remove `nvidia_driver` from its nodeset".into()),
    )
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let mut all = Vec::new();
    for set in &inputs.cluster.nodesets {
        let Equipment {
            modules,
            nvidia_driver,
            fabric,
        } = &set.equipment;
        let mut add = |what: &str, why: String| {
            let what = format!("nodeset {} has {what}", set.name);
            all.push(Limitation { what, why });
        };
        if let Some(node) = set.nodes.iter().find(|node| inputs.is_container(node))
            && (!modules.is_empty() || nvidia_driver.is_some())
        {
            let why = format!("{node} is a container, and has its host's kernel");
            add("no kernel modules or driver loaded", why);
        }
        if fabric.is_some() && inputs.platform.sandbox.is_some() {
            add("no fabric", "a sandbox has one network".into());
        }
        let lacks_driver = |node: &&String| {
            let facts = (inputs.facts)(node);
            facts.gpu_cards > 0 && facts.gpus.is_empty() && !inputs.is_container(node)
        };
        if let Some(node) = set
            .nodes
            .iter()
            .find(lacks_driver)
            .filter(|_| set.gpus.is_none())
        {
            let help = match nvidia_driver {
                Some(_) => "run `slurmyard up` once more, or declare `gpus`",
                None => "set `nvidia_driver = true`, or `gpus = 0`",
            };
            add(
                "GPUs that slurm.conf does not declare",
                format!("{node} had no driver to detect them: {help}"),
            );
        }
    }
    all
}

fn add_modules(equipment: &Equipment, out: &mut Desired) {
    let (mut names, mut settings) = (String::new(), String::new());
    for Module { name, options } in &equipment.modules {
        names += &format!("{name}\n");
        if !options.is_empty() {
            settings += &format!("options {name} {options}\n");
        }
    }
    if equipment.nvidia_driver.is_some() {
        names += "nvidia\nnvidia-uvm\n";
        settings += "blacklist nouveau\n";
    }
    if names.is_empty() {
        return;
    }
    out.add_packages(Stage::Prerequisites, ["kmod"]);
    // The last file by name has the last word on an option.
    for (folder, lines) in [("modprobe.d", settings), ("modules-load.d", names)] {
        out.add_file(
            Stage::Prerequisites,
            format!("/etc/{folder}/zz-slurmyard.conf"),
            format!("{HEADER}{lines}"),
        );
    }
    for Module { name, .. } in &equipment.modules {
        // Only a dry run tells of a module that is built in.
        let is_loaded = r#"[ -d "/sys/module/$1" ] || { modprobe -qn "$1" && ! modprobe -qn --first-time "$1"; }"#;
        let step = Step {
            unless: shell(is_loaded, &[name]),
            // A module that is in use stays until the next boot.
            undo: shell(r#"modprobe -r "$1" || true"#, &[name]),
            cost: Cost::Drain,
            ..Step::new(
                format!("load of the kernel module {name}"),
                words(["modprobe", name]),
            )
        };
        out.add(Stage::Prerequisites, step);
    }
}

/// Without a display's drivers. Red Hat's are in NVIDIA's repository, and Debian's in `non-free` and `contrib`.
fn usual_packages(os: Os) -> Vec<String> {
    match os {
        Os::Debian12 | Os::Debian13 => words([
            "nvidia-kernel-dkms",
            "nvidia-modprobe",
            "nvidia-smi",
            "libcuda1",
        ]),
        Os::Ubuntu2404 => words(["nvidia-headless-580-server", "nvidia-utils-580-server"]),
        Os::Rocky9 | Os::Alma9 | Os::Rhel9 => {
            words(["kmod-nvidia-open-dkms", "nvidia-driver-cuda"])
        }
    }
}

fn add_driver(os: Os, given: &[String], out: &mut Desired) {
    let packages = if given.is_empty() {
        usual_packages(os)
    } else {
        given.to_vec()
    };
    out.add_packages(Stage::Prerequisites, &packages);
    out.add(
        Stage::Prerequisites,
        program(NVIDIA, include_str!("nvidia.sh")),
    );
    let script = |verb| words([NVIDIA, verb, &packages.join(" ")]);
    let step = Step {
        unless: script("check"),
        undo: script("forget"),
        cost: Cost::Drain,
        timeout: Duration::from_secs(45 * 60),
        ..Step::new("load of NVIDIA's driver", script("load"))
    };
    out.add(Stage::Prerequisites, step);
}

/// What programs need to use RDMA. Not `rdma-core`, whose udev rules would rename the device that the file names.
fn add_rdma(os: Os, out: &mut Desired) {
    const MODULES: [&str; 3] = ["ib_uverbs", "rdma_ucm", "ib_umad"];
    let verbs = os.pick("ibverbs-providers", "libibverbs");
    out.add_packages(Stage::Prerequisites, ["kmod", verbs]);
    out.add_file(
        Stage::Prerequisites,
        "/etc/modules-load.d/zz-slurmyard-rdma.conf",
        format!("{HEADER}{}\n", MODULES.join("\n")),
    );
    // These only add device files, so jobs need not end first.
    let are_loaded = r#"for name; do [ -d "/sys/module/$name" ]; done"#;
    let step = Step {
        unless: shell(are_loaded, &MODULES),
        ..shell_step("load of the RDMA modules", r#"modprobe -a "$@""#, &MODULES)
    };
    out.add(Stage::Prerequisites, step);
}

/// With `ip` and a unit of our own, since every system has another network manager.
fn add_fabric(os: Os, fabric: &Fabric, index: usize, out: &mut Desired) {
    let Fabric {
        interface,
        prefix_length,
        ..
    } = fabric;
    out.add_packages(Stage::Prerequisites, [os.pick("iproute2", "iproute")]);
    let Some(address) = fabric.addresses.get(index) else {
        let is_there = r#"ip link show dev "$1""#;
        let step = Step {
            unless: shell(is_there, &[interface]),
            ..shell_step("check of the fabric", is_there, &[interface])
        };
        return out.add(Stage::Prerequisites, step);
    };
    let mtu = fabric.mtu.map(|mtu| mtu.to_string()).unwrap_or_default();
    let address = format!("{address}/{prefix_length}");
    let unit = format!(
        "{HEADER}[Unit]\nDescription=The node's address on the fabric\n\
         After=network.target systemd-modules-load.service\nBefore=network-online.target slurmd.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nTimeoutStartSec=120\n\
         ExecStart={FABRIC} up {interface} {address} {mtu}\nExecStopPost={FABRIC} down\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    let unit_file = format!("/etc/systemd/system/{FABRIC_UNIT}.service");
    let step = Step {
        unless: words([FABRIC, "check", interface, &address, &mtu]),
        undo: words([FABRIC, "down"]),
        cost: Cost::Drain,
        timeout: Duration::from_secs(180),
        ..Step::new("address on the fabric", words([FABRIC, "redo"]))
    };
    out.add(
        Stage::Prerequisites,
        program(FABRIC, include_str!("fabric.sh")),
    );
    out.add_file(Stage::Prerequisites, unit_file, unit);
    out.add(Stage::Prerequisites, step);
    out.add(Stage::Prerequisites, Service::new(FABRIC_UNIT));
}

fn program(path: &str, script: &str) -> File {
    File::executable(path, script::with_header(script))
}

#[cfg(test)]
mod tests {
    use host::{Facts, Resource};

    use super::*;
    use crate::Secrets;
    use crate::tests::{on_site, server, site};
    use proto::Platform;

    const ALL: &str = "kernel_modules = ['ib-ipoib send_queue_size=256']\nnvidia_driver = true\n\
        fabric = { interface = 'ib0', addresses = '10.1.0.[1-3]' }";

    fn draining(facts: &Facts, machine: &str) -> Vec<String> {
        let resources = on_site(&site(ALL), facts, machine).resources.into_iter();
        let name = |resource| match resource {
            (Stage::Prerequisites, Resource::Step(step))
                if step.cost == Cost::Drain && !step.undo.is_empty() =>
            {
                Some(step.name)
            }
            _ => None,
        };
        resources.filter_map(name).collect()
    }

    #[test]
    fn all_of_it_comes_first_and_waits_for_jobs() {
        let all = [
            "load of the kernel module ib_ipoib",
            "load of NVIDIA's driver",
            "address on the fabric",
        ];
        assert_eq!(draining(&server(), "n2"), all);
        assert_eq!(draining(&server(), "head"), [""; 0]);
        let container = Facts {
            is_container: true,
            ..server()
        };
        assert_eq!(draining(&container, "n2"), all[2..]);
    }

    #[test]
    fn an_rdma_device_brings_its_modules_without_a_drain() {
        let cluster = site("fabric = { interface = 'ib0', rdma_device = 'mlx5_0:1' }");
        let desired = on_site(&cluster, &server(), "n1");
        assert!(crate::tests::text_of(&desired, "slurmyard-rdma.conf").contains("\nrdma_ucm\n"));
        let drains = |resource: &Resource| matches!(resource, Resource::Step(step) if step.name.contains("RDMA") && step.cost != Cost::Live);
        assert!(!desired.iter().any(drains));
    }

    #[test]
    fn an_mtu_that_infiniband_lowers_is_asked_for_only_once() {
        let folder = tempfile::tempdir().unwrap();
        let run = |link: &str, verb, mtu| {
            let ip = format!("ip() {{ echo '4: ib0: mtu 2044 link/{link} inet 10.1.0.1/24 '; }}\n");
            let script = ip + &include_str!("fabric.sh").replace("/run/", "./");
            let mut sh = std::process::Command::new("sh");
            sh.args(["-c", &script, "sh", verb, "ib0", "10.1.0.1/24", mtu]);
            sh.current_dir(&folder).output().unwrap().status.success()
        };
        assert!(!run("infiniband", "check", "4092"));
        assert!(run("infiniband", "up", "4092") && run("infiniband", "check", "4092"));
        assert!(!run("infiniband", "check", "3000") && !run("ether", "check", "4092"));
    }

    #[test]
    fn cards_without_a_driver_are_not_passed_over_in_silence() {
        let said = |keys: &str, gpu_cards| {
            let (cluster, facts) = (
                site(keys),
                Facts {
                    gpu_cards,
                    ..server()
                },
            );
            let inputs = Inputs {
                cluster: &cluster,
                id: "id",
                inherited: &Default::default(),
                platform: &Platform::default(),
                facts: &|_| &facts,
                secrets: &Secrets::masked(),
                slurm: slurm::Version::new(24, 11),
            };
            let mut all = preflight_errors(&inputs, &cluster.machines().last().unwrap());
            all.extend(
                limitations(&inputs)
                    .into_iter()
                    .map(|limitation| limitation.why),
            );
            all.concat()
        };
        assert!(said("", 4).contains("set `nvidia_driver = true`"));
        assert!(said("nvidia_driver = true", 4).contains("once more"));
        assert!(said("nvidia_driver = true", 0).contains("no NVIDIA card"));
        assert_eq!(said("nvidia_driver = true\ngpus = 4", 4), "");
        assert_eq!(said("", 0), "");
    }
}
