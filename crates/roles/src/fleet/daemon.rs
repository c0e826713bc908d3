//! slurmyard's daemon on the control hosts: its unit, and the files that it reads.

use host::{Desired, File, Resource, Service, Stage};
use proto::FleetConfig;
use proto::NodeSetups;
use spec::Machine;

use super::{RESUME, SUSPEND, has_fleet};
use crate::part::parts;
use crate::resources::{private_settings, unit_file};
use crate::{DesiredCluster, HEADER, Inputs, Secrets};
use proto::paths::CLOUD_CREDENTIALS;

pub const DAEMON: &str = "slurmyard-daemon";

pub fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let (cluster, has_fleet) = (inputs.cluster, has_fleet(inputs.cluster));
    let files = Vec::from_iter(parts(cluster).flat_map(|part| (part.daemon_files)(inputs)));
    let mut restart_on = Vec::from_iter(files.iter().map(|file| file.path.clone()));
    let reads = restart_on.join(":");
    restart_on.extend([proto::CA_CERTIFICATE, proto::CA_KEY, CLOUD_CREDENTIALS].map(String::from));
    out.add_all(Stage::Base, files);
    let secret = |path, key| File::private(path, inputs.secrets.get(key));
    out.add_file(
        Stage::Base,
        proto::CA_CERTIFICATE,
        inputs.secrets.get(Secrets::CA_CERTIFICATE),
    );
    out.add(Stage::Base, secret(proto::CA_KEY, Secrets::CA_KEY));
    for key in Secrets::CLOUDS {
        if cluster.secrets.iter().any(|secret| secret.key == key) {
            out.add(Stage::Base, secret(CLOUD_CREDENTIALS, key));
        }
    }
    for (path, nodes) in [(RESUME, r#" -- "$1""#), (SUSPEND, "")]
        .into_iter()
        .filter(|_| has_fleet && cluster.has_slurm())
    {
        let script = format!(
            "#!/bin/sh\n{HEADER}exec {} internal resume{nodes}\n",
            host::BINARY
        );
        out.add(Stage::Base, File::executable(path, script));
    }
    let place = match cluster.failover {
        None => "",
        Some(_) if machine.name == cluster.control_host() => " --primary",
        Some(_) => " --backup",
    };
    let fleet = if has_fleet { "" } else { " --no-fleet" };
    let text = format!(
        "[Unit]\nDescription=slurmyard's controller daemon\nAfter=slurmctld.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart={} internal daemon{place}{fleet}\nRestart=always\nRestartSec=1\nRuntimeDirectory=slurmyard\n\
         Environment=MALLOC_ARENA_MAX=2 SLURMYARD_READS={reads}\n\n[Install]\nWantedBy=multi-user.target\n",
        host::BINARY
    );
    let unit = unit_file(&format!("{DAEMON}.service"), &text);
    restart_on.push(unit.path.clone());
    out.add(Stage::Base, unit);
    out.add(
        Stage::Clients,
        Service::exclusive(DAEMON).restart_on(restart_on),
    );
}

/// Adds what the daemon reads to a control host's resources, once Slurm has taken its own part.
pub fn publish(config: &FleetConfig, setups: &NodeSetups, out: &mut Desired) {
    let is_daemon = |resource: &Resource| matches!(resource, Resource::Service(service) if service.name == DAEMON);
    let place = out.iter().position(is_daemon).unwrap_or_default();
    let files = [
        private_settings(proto::NODE_SETUPS, setups),
        private_settings(proto::FLEET_CONFIG, config),
    ];
    let files = files.map(|file| (Stage::Clients, file.into()));
    out.resources.splice(place..place, files);
}

pub fn node_setups(desired_cluster: &DesiredCluster<'_>) -> NodeSetups {
    let cluster = desired_cluster.inputs.cluster;
    let openings = cluster
        .firewall
        .iter()
        .flat_map(|firewall| &firewall.openings)
        .map(|opening| &opening.on);
    let selectors = (cluster.files.iter().map(|file| &file.on))
        .chain(cluster.hooks.iter().map(|hook| &hook.on))
        .chain(openings);
    let singled_out: Vec<&String> = selectors.flat_map(|on| &on.hosts).collect();
    let mut setups = NodeSetups::default();
    for set in cluster.nodesets.iter().filter(|set| set.elastic.is_some()) {
        let desired = |name: &str, index| {
            desired_cluster.desired(&Machine {
                name,
                host: None,
                nodeset: Some(set),
                index,
            })
        };
        setups.add_pool(&set.name, desired(&proto::placeholder(&set.name), 0));
        for (index, node) in set.nodes.iter().enumerate() {
            if singled_out.contains(&node) {
                setups.add_node(node, desired(node, index));
            }
        }
    }
    setups
}
