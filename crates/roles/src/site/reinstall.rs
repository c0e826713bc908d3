//! What lets the controller reinstall a site's own nodes with the site's command.

use host::{Desired, Service, Stage};
use proto::reimage::{BY_CONTROLLER, SETTINGS, Settings};
use spec::{Cluster, Machine};

use crate::part::Part;
use crate::resources::{settings_file, unit_file};
use crate::slurm::config;
use crate::{HEADER, Inputs};

const SERVICE: &str = "slurmyard-reimage";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    slurm_conf,
    ..Part::EMPTY
};

/// A node that has other roles too has data that no command may wipe.
fn is_plain_node(machine: &Machine<'_>) -> bool {
    machine.host.is_none() && machine.is_pushed()
}

fn is_site(cluster: &Cluster) -> bool {
    matches!(cluster.provider, spec::Provider::Ssh(_))
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    if cluster.reimage.command.is_empty() || !is_site(cluster) {
        return;
    }
    if is_plain_node(machine) {
        out.add_file(Stage::Base, BY_CONTROLLER, HEADER);
    }
    if machine.name != cluster.control_host() {
        return;
    }
    let nodes = cluster.machines().filter(is_plain_node);
    let settings = Settings {
        command: cluster.reimage.command.clone(),
        timeout_seconds: cluster.reimage.timeout_seconds,
        nodes: nodes.map(|node| node.name.into()).collect(),
    };
    let settings = settings_file(SETTINGS, &settings);
    out.add(Stage::Base, settings.mode(0o600));
    let unit = format!(
        "[Unit]\nDescription=Reimaging of nodes by the site's command\nAfter=slurmctld.service\n\
         StartLimitIntervalSec=0\n\n[Service]\nExecStart={} internal reprovision\nUser=root\nRestart=always\n\
         RestartSec=1\n\n[Install]\nWantedBy=multi-user.target\n",
        host::BINARY
    );
    out.add(Stage::Base, unit_file(&format!("{SERVICE}.service"), &unit));
    out.add(Stage::Clients, Service::exclusive(SERVICE));
}

fn slurm_conf(inputs: &Inputs<'_>, conf: &mut config::Settings) {
    // Slurm's minute is too short for a server to boot. A fleet has set its own.
    if is_site(inputs.cluster) && conf.get("ResumeTimeout").is_none() {
        conf.set("ResumeTimeout", inputs.cluster.reimage.timeout_seconds);
    }
}
