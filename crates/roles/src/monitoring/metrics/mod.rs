//! Prometheus, Alertmanager, node-exporter and Grafana, and what the daemon and the agents need to measure jobs.

mod alertmanager;
mod dashboards;
mod grafana;
mod prometheus;
#[cfg(test)]
mod tests;

use proto::paths::MONITOR_DATA as DATA;
use std::time::Duration;

use host::{Check, Content, Desired, Directory, File, Secrecy, Service, Stage};
use proto::monitor::usage::{self, AgentSettings, DaemonSettings, ReportSettings};
use proto::monitor::{ACCESS, Access, NAME, NODE_EXPORTER_PORT};
use serde_json::{Value, json};
use spec::{Cluster, Machine, Os, Role};

use crate::part::{Generated, Part};
use crate::resources::{private_settings, settings_file, unit_file};
use crate::{HEADER, Inputs, Limitation, Secrets, words};

const DIR: &str = "/etc/slurmyard/monitor";
const AUTHORITY: &str = "/etc/slurmyard/monitor/ca.pem";
const CERTIFICATE: &str = "/etc/slurmyard/monitor/certificate.pem";
const KEY: &str = "/etc/slurmyard/monitor/key.pem";
const WEB: &str = "/etc/slurmyard/monitor/web.yml";
const SECRET: &str = "monitor.certificate";
/// The packages create this user.
const USER: &str = "prometheus";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    daemon_files,
    agent_files,
    secrets,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some((monitor, access)) = inputs.cluster.monitor.as_ref().zip(access(inputs)) else {
        return;
    };
    let report = ReportSettings {
        authority: access.authority.clone(),
        controllers: inputs.controllers(),
        administrators: administrators(inputs.cluster),
    };
    out.add(Stage::Base, settings_file(usage::REPORT_SETTINGS, &report));
    if machine.has(Role::Monitor) || machine.has(Role::Portal) {
        out.add(Stage::Base, private_settings(ACCESS, &access));
    }
    add_tls(&access, out);
    add_node_exporter(inputs, machine, out);
    if machine.has(Role::Monitor) {
        let [_, servers @ ..] = packages(inputs.os(machine.name));
        out.add_packages(Stage::Base, servers);
        out.add(Stage::Base, Directory::of(USER, DATA, 0o700));
        alertmanager::add(inputs, monitor, out);
        prometheus::add(inputs, monitor, out);
    }
    if machine.has(Role::Monitor) || machine.has(Role::Grafana) {
        out.add_all(Stage::Base, dashboards::files());
    }
    if machine.has(Role::Grafana) {
        grafana::add(inputs, machine, &access, out);
    }
}

fn daemon_files(inputs: &Inputs<'_>) -> Vec<File> {
    let both = inputs.cluster.monitor.as_ref().zip(access(inputs));
    Vec::from_iter(both.map(|(monitor, access)| {
        let settings = DaemonSettings {
            access,
            administrators: administrators(inputs.cluster),
            keep_seconds: monitor.keep_reports_seconds,
        };
        private_settings(usage::DAEMON_SETTINGS, &settings)
    }))
}

fn agent_files(inputs: &Inputs<'_>, node: &Machine<'_>) -> Vec<File> {
    let nodes: usize = (inputs.cluster.nodesets.iter())
        .map(|set| set.nodes.len())
        .sum();
    // The daemon hears from at most 100 nodes a second. In steps, so that one more node seldom changes it.
    let paced = (nodes / 100).next_power_of_two() as u64;
    Vec::from_iter(access(inputs).map(|access| {
        let settings = AgentSettings {
            send_seconds: access.scrape_seconds.max(paced),
            access,
            node: node.name.into(),
            controllers: inputs.controllers(),
        };
        private_settings(usage::AGENT_SETTINGS, &settings)
    }))
}

fn secrets(cluster: &Cluster) -> Vec<(String, Generated)> {
    let mut all = vec![(SECRET.into(), Generated::Certificate(NAME.into()))];
    let grafana = cluster.host_with(Role::Grafana);
    all.extend(grafana.map(|_| (grafana::PASSWORD_SECRET.into(), Generated::Token)));
    all.retain(|_| cluster.monitor.is_some());
    all
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let (Some(monitor), Some(_)) = (&inputs.cluster.monitor, &inputs.platform.sandbox) else {
        return Vec::new();
    };
    let mut all = vec![Limitation::new(
        "a machine's own CPU, memory and disk metrics are the host's",
        "a sandbox's machines share its kernel",
    )];
    let offline = |what| Limitation::new(what, "a sandbox has no route out");
    if !monitor.receivers.is_empty() {
        all.push(offline(
            "alerts reach only receivers on the cluster's own machines",
        ));
    }
    if inputs.cluster.host_with(Role::Grafana).is_some() {
        all.push(offline("Grafana is configured but not installed"));
    }
    all
}

/// The packages of node-exporter, Prometheus and Alertmanager.
pub fn packages<'a>(os: Os) -> [&'a str; 3] {
    [
        os.pick("prometheus-node-exporter", "node-exporter"),
        "prometheus",
        os.pick("prometheus-alertmanager", "alertmanager"),
    ]
}

/// `None` if the cluster is not monitored.
pub(crate) fn access(inputs: &Inputs<'_>) -> Option<Access> {
    let monitor = inputs.cluster.monitor.as_ref()?;
    let text = |key: &str| inputs.secrets.get(key).text().into_owned();
    Some(Access {
        host: inputs.address(&monitor.host).into(),
        scrape_seconds: monitor.scrape_seconds,
        authority: text(Secrets::CA_CERTIFICATE),
        certificate: text(SECRET),
        key: text(&Secrets::key_of(SECRET)),
    })
}

fn administrators(cluster: &Cluster) -> Vec<u32> {
    let of_portal = |name| {
        cluster
            .portal
            .iter()
            .any(|portal| portal.admins.contains(name))
    };
    let users = cluster
        .users
        .iter()
        .filter(|user| user.sudo || of_portal(&user.name));
    users.map(|user| user.uid).collect()
}

fn for_services(path: &str, secret: impl Into<Content>) -> File {
    let file = File::new(path, secret).mode(0o640).owned_by("root", USER);
    file.secret(Secrecy::Whole)
}

/// JSON is YAML, and in it any text stays text.
fn yaml(path: &str, value: &Value) -> File {
    File::new(path, format!("{HEADER}{value:#}\n"))
}

/// An address and a port, as in a URL.
fn socket(address: &str, port: u16) -> String {
    match address.contains(':') {
        true => format!("[{address}]:{port}"),
        false => format!("{address}:{port}"),
    }
}

/// The services read these anew for each connection.
fn add_tls(access: &Access, out: &mut Desired) {
    out.add_file(Stage::Base, AUTHORITY, &*access.authority);
    out.add_file(Stage::Base, CERTIFICATE, &*access.certificate);
    out.add(Stage::Base, for_services(KEY, &*access.key));
    let web = json!({"tls_server_config": {
        "cert_file": CERTIFICATE,
        "key_file": KEY,
        "client_ca_file": AUTHORITY,
        "client_auth_type": "RequireAndVerifyClientCert",
    }});
    out.add(Stage::Base, yaml(WEB, &web));
}

/// Replaces a package's unit, which would serve anybody. `more` is further lines of `[Service]`.
fn service(name: &str, command: &str, more: &str, out: &mut Desired) -> Service {
    let unit = format!(
        "[Unit]\nDescription={name}\nAfter=network.target\nStartLimitIntervalSec=0\n\n\
         [Service]\nUser={USER}\nExecStart={command} --web.config.file={WEB}\nRestart=on-failure\nRestartSec=5\n\
         NoNewPrivileges=yes\n{more}\n[Install]\nWantedBy=multi-user.target\n"
    );
    let unit = unit_file(&format!("{name}.service"), &unit);
    let service = Service::exclusive(name).restart_on([&unit.path]);
    out.add(Stage::Base, unit);
    service
}

fn is_ready(service: &str) -> Option<Check> {
    Some(Check {
        argv: words([host::BINARY, "internal", "ask-monitor", service, "/-/ready"]),
        // Prometheus first replays its log.
        timeout: Duration::from_secs(600),
    })
}

fn add_node_exporter(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let os = inputs.os(machine.name);
    out.add_packages(Stage::Base, [packages(os)[0]]);
    // Slurm mounts two things for each job, and each mount would be a new time series.
    let jobs = crate::site::scratch::of(machine).map_or("var/spool", |_| ".+");
    let mut command = format!(
        "{} --web.listen-address=:{NODE_EXPORTER_PORT} --collector.systemd \
         --collector.systemd.unit-include=(slurm.*|munge|mariadb|nfs-server|sssd|prometheus.*|grafana-server)[.]service \
         --collector.filesystem.mount-points-exclude=^/(dev|proc|sys|run|{jobs}/slurm-job-tmp/.+)(/|$$)",
        os.pick("prometheus-node-exporter", "node_exporter")
    );
    if inputs.is_container(machine.name) {
        // A container would report its host's clock and memory errors.
        command += " --no-collector.timex --no-collector.edac";
    }
    let service = service("prometheus-node-exporter", &command, "", out);
    out.add(Stage::Base, service);
}
