//! slurmctld, slurmd, and the configuration that Slurm's commands need.

use std::time::Duration;

use host::{Check, Cost, Desired, Directory, File, Service, Stage, Step};
use spec::{Cluster, Machine, Role};

use crate::part::Part;
use crate::resources::unit_file;
use crate::site::scratch;
use crate::slurm::config::{JOB_TMP, OCI_CONF, PMIX_TMP, gpu_device};
use crate::slurm::{adoption, job_environment, rest};
use crate::{DesiredCluster, HEADER, Inputs, isolation, shell, words};

const STAND_IN_GPUS: &str = "/etc/tmpfiles.d/slurmyard-gpus.conf";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add_with_shared: add,
    ..Part::EMPTY
};

fn add(desired_cluster: &DesiredCluster<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if machine.has(Role::Control) {
        add_controller(desired_cluster, machine, out);
    } else if !machine.has(Role::Compute) && !machine.is_standalone() {
        // Only once the controller has taken them, so that a bad change never gets here.
        out.add_all(Stage::Clients, desired_cluster.slurm_files.files());
    }
    if machine.has(Role::Compute) {
        add_node(desired_cluster, machine, out);
    }
}

pub fn spool<'a>(inputs: &'a Inputs<'_>) -> &'a str {
    inputs
        .inherited
        .get("SlurmdSpoolDir")
        .unwrap_or("/var/spool/slurmd")
}

/// Starts a daemon after what it needs, and again when it fails. `more` is for its `[Service]` section.
pub fn drop_in(inputs: &Inputs<'_>, service: &str, after: &str, more: &str) -> File {
    // Debian's units name the user, and an adopted cluster may have another.
    let user = match inputs.inherited.slurm_user() {
        user if user != "slurm" && service != "slurmd" => format!("User={user}\nGroup={user}\n"),
        _ => String::new(),
    };
    // Debian 12's slurmd waits for a slurm.conf, which a configless node never has.
    let condition = if service == "slurmd" {
        "ConditionPathExists=\n"
    } else {
        ""
    };
    unit_file(
        &format!("{service}.service.d/50-slurmyard.conf"),
        &format!(
            "[Unit]\n{condition}After=munge.service remote-fs.target {after}\nStartLimitIntervalSec=0\n\n\
             [Service]\nRestart=on-failure\nRestartSec=5\nRuntimeDirectory={service}\n{user}{more}"
        ),
    )
}

/// The queue follows its location, as when a backup controller comes or goes.
fn move_state(inputs: &Inputs<'_>) -> Step {
    let location = inputs.state_location();
    let script = |verb: &str| {
        let args = [verb, &location, inputs.inherited.slurm_user()];
        shell(include_str!("move-queue.sh"), &args)
    };
    Step {
        unless: script("check"),
        cost: Cost::Restart,
        timeout: Duration::from_secs(1800),
        ..Step::new(format!("move of the queue to {location}"), script("move"))
    }
}

fn add_controller(desired_cluster: &DesiredCluster<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let inputs = &desired_cluster.inputs;
    let (location, user) = (&*inputs.state_location(), inputs.inherited.slurm_user());
    let is_primary = machine.name == inputs.cluster.control_host();
    if is_primary {
        if inputs.inherited.get("StateSaveLocation") != Some(location) {
            out.add(Stage::Base, Directory::of(user, location, 0o700));
        }
        out.add(Stage::Control, move_state(inputs));
    }
    // Without its share, a controller would start with an empty queue, and kill every job.
    let needs_state = format!("ExecStartPre=/usr/bin/test -d {location}\n");
    // Slurm takes a controller prolog that systemd ends for a success, and then never launches the job.
    let settings = format!("{needs_state}KillMode=mixed\n");
    out.add(
        Stage::Base,
        drop_in(inputs, "slurmctld", "slurmdbd.service", &settings),
    );
    // Slurm falls back on the previous save of its other state files, but starts these from zero.
    let fallback = |name| {
        let file = format!("{location}/{name}");
        format!(
            "ExecStartPre=-/bin/sh -c 'test -s {file} || ! test -s {file}.old || cp -p {file}.old {file}'\n"
        )
    };
    let fallbacks = ["assoc_usage", "qos_usage"].map(fallback).concat();
    let path = "/etc/systemd/system/slurmctld.service.d/51-slurmyard-usage.conf";
    out.add_file(Stage::Base, path, format!("{HEADER}[Service]\n{fallbacks}"));
    if let Some(seed) = &desired_cluster.slurm_files.topology_seed {
        let write = shell("cat >/etc/slurm/topology.conf", &[]);
        out.add(
            Stage::Control,
            Step {
                stdin: seed.clone(),
                inputs: seed.clone(),
                ..Step::new("reset of the topology", write)
            },
        );
    }
    out.add_all(Stage::Control, desired_cluster.slurm_files.files());
    let policy = isolation::submit_script(inputs);
    // An older slurmctld goes by the script's time, and would miss a second change within a second.
    let needs_restart = |_: &&File| !inputs.slurm.reconfigure_restarts_daemons();
    let read_once = policy
        .as_ref()
        .filter(needs_restart)
        .map(|file| file.path.clone());
    out.add_all(Stage::Control, policy);
    // This takes in the site's own, such as job_submit.lua.
    let paths = out.files().map(|file| &file.path);
    let own =
        paths.filter(|path| path.starts_with("/etc/slurm/") && !path.ends_with("/slurmdbd.conf"));
    // With a backup, `scontrol ping` fails if either is down.
    let answers = format!(
        "scontrol ping | grep -q '({}.* UP$'",
        if is_primary { "primary" } else { "backup" }
    );
    // Even if there is none, so that its removal reaches the nodes.
    let own = own.filter(|path| *path != OCI_CONF).cloned();
    let files = own.chain([OCI_CONF.into()]).collect();
    // A backup in waiting is not told to read its files again.
    let (reload_on, mut restart_on) = if is_primary {
        (files, Vec::new())
    } else {
        (Vec::new(), files)
    };
    restart_on.extend(rest::key_file(inputs));
    restart_on.extend(read_once);
    let slurmctld = Service {
        reload_on,
        restart_on,
        reload: words(["scontrol", "reconfigure"]),
        restart_key: desired_cluster.slurm_files.restart_key.clone(),
        ready: Some(Check {
            argv: shell(&answers, &[]),
            timeout: Duration::from_secs(120),
        }),
        rolls_back: true,
        ..Service::exclusive("slurmctld")
    };
    out.add(Stage::Control, slurmctld);
}

fn add_node(desired_cluster: &DesiredCluster<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let (inputs, files) = (&desired_cluster.inputs, &desired_cluster.slurm_files);
    let own_spool = Some(spool(inputs)).filter(|_| inputs.inherited.settings.is_empty());
    let job_tmp = scratch::of(machine).is_none().then_some(JOB_TMP);
    for dir in own_spool.into_iter().chain(job_tmp).chain([PMIX_TMP]) {
        out.add(
            Stage::Base,
            Directory {
                is_scratch: true,
                ..Directory::of("root", dir, 0o755)
            },
        );
    }
    if let Some(gpus) = machine
        .nodeset
        .and_then(|set| set.gpus.as_ref())
        .filter(|gpus| gpus.count > 0 && inputs.platform.sandbox.is_some())
    {
        add_stand_in_gpus(desired_cluster, gpus.count, out);
    }

    let is_configless = !machine.has(Role::Control);
    let mut options = format!("-N {}", machine.name);
    if is_configless {
        let port = inputs
            .inherited
            .get("SlurmctldPort")
            .and_then(|ports| ports.split('-').next());
        let server = |name| match inputs.address(name) {
            ipv6 if ipv6.contains(':') => format!("{name}:{}", port.unwrap_or("6817")),
            address => format!("{address}:{}", port.unwrap_or("6817")),
        };
        let servers: Vec<String> = inputs
            .cluster
            .hosts_with(Role::Control)
            .map(server)
            .collect();
        options += &format!(" --conf-server {}", servers.join(","));
        if inputs.platform.sandbox.is_none() {
            adoption::set_aside_local_conf(out);
        }
    }
    // NVIDIA's device files appear only once something has used the driver.
    let has_gpus = desired_cluster
        .hardware(machine)
        .is_some_and(|hardware| hardware.gpus().is_some());
    let wake_gpus = if has_gpus && inputs.platform.sandbox.is_none() {
        "ExecStartPre=-nvidia-smi -L\n"
    } else {
        ""
    };
    // A slurmd that starts before its controller backs off for minutes.
    out.add(
        Stage::Base,
        drop_in(inputs, "slurmd", "slurmctld.service", wake_gpus),
    );
    let options_file = inputs
        .os(machine.name)
        .pick("/etc/default/slurmd", "/etc/sysconfig/slurmd");
    out.add_file(
        Stage::Base,
        options_file,
        format!("{HEADER}SLURMD_OPTIONS=\"{options}\"\n"),
    );
    let cached = files
        .digests()
        .map(|(name, digest)| (format!("{}/conf-cache/{name}", spool(inputs)), digest));
    let slurmd = Service {
        restart_on: [
            vec![options_file.into()],
            job_environment::spank_drop_ins(out),
        ]
        .concat(),
        restart_key: files.node_restart_key.clone(),
        fetches: cached.filter(|_| is_configless).collect(),
        ..Service::exclusive("slurmd")
    };
    out.add(Stage::Clients, slurmd);
}

/// Device files that lead nowhere: Linux keeps major number 60 for local use.
fn add_stand_in_gpus(desired_cluster: &DesiredCluster<'_>, count: u32, out: &mut Desired) {
    let prefix = gpu_device(&desired_cluster.inputs);
    let lines: String = (0..count)
        .map(|i| format!("c {prefix}{i} 0666 - - - 60:{i}\n"))
        .collect();
    out.add_file(Stage::Base, STAND_IN_GPUS, format!("{HEADER}{lines}"));
    let step = Step {
        inputs: lines.into(),
        ..Step::new(
            "set-up of stand-in GPUs",
            words(["systemd-tmpfiles", "--create", STAND_IN_GPUS]),
        )
    };
    out.add(Stage::Base, step);
}
