//! Grafana, from its maker's repository. Whoever logs in to it sees every user's metrics.

use std::time::Duration;

use host::{Desired, File, Secrecy, Service, Stage, Step};
use proto::monitor::{Access, NAME, PROMETHEUS_PORT};
use serde_json::json;
use spec::Machine;

use super::{dashboards, socket, yaml};
use crate::resources::shell_step;
use crate::{HEADER, Inputs, shell};

pub const PASSWORD_SECRET: &str = "monitor.grafana_password";
const PASSWORD: &str = "/etc/slurmyard/monitor/grafana-password";
const SOURCE: &str = "/etc/grafana/provisioning/datasources/slurmyard.yaml";
const PROVIDER: &str = "/etc/grafana/provisioning/dashboards/slurmyard.yaml";
const DROP_IN: &str = "/etc/systemd/system/grafana-server.service.d/50-slurmyard.conf";

pub fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, access: &Access, out: &mut Desired) {
    let is_installed = inputs.platform.sandbox.is_none();
    if is_installed {
        install(inputs, machine, out);
    }
    let group = if is_installed { "grafana" } else { "root" };
    let secret = |file: File| {
        let file = file.mode(0o640).owned_by("root", group);
        file.secret(Secrecy::Whole)
    };
    let source = json!({"apiVersion": 1, "datasources": [{
        "name": "slurmyard",
        "uid": "slurmyard",
        "type": "prometheus",
        "access": "proxy",
        "url": format!("https://{}", socket(&access.host, PROMETHEUS_PORT)),
        "jsonData": {
            "tlsAuth": true,
            "tlsAuthWithCACert": true,
            "serverName": NAME,
            "timeInterval": format!("{}s", access.scrape_seconds),
        },
        "secureJsonData": {
            "tlsCACert": access.authority,
            "tlsClientCert": access.certificate,
            "tlsClientKey": access.key,
        },
    }]});
    let provider = json!({"apiVersion": 1, "providers": [
        {"name": "slurmyard", "folder": "Slurm", "type": "file", "options": {"path": dashboards::FOLDER}},
    ]});
    let drop_in = format!(
        "{HEADER}[Service]\nEnvironment=GF_SERVER_HTTP_ADDR=127.0.0.1\n\
         Environment=GF_SECURITY_ADMIN_PASSWORD=$__file{{{PASSWORD}}}\n\
         Environment=GF_AUTH_ANONYMOUS_ENABLED=false GF_USERS_ALLOW_SIGN_UP=false GF_ANALYTICS_REPORTING_ENABLED=false\n"
    );
    let password = File::new(PASSWORD, inputs.secrets.get(PASSWORD_SECRET));
    out.add(Stage::Base, secret(password));
    out.add(Stage::Base, secret(yaml(SOURCE, &source)));
    out.add(Stage::Base, yaml(PROVIDER, &provider));
    out.add_file(Stage::Base, DROP_IN, drop_in);
    if is_installed {
        let service = Service::exclusive("grafana-server").restart_on([SOURCE, PROVIDER, DROP_IN]);
        out.add(Stage::Clients, service);
    }
}

/// A repository named `grafana` in the file, such as a mirror, takes the place of the maker's.
fn install(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let installation = &inputs.cluster.installation;
    if (installation.repositories.iter()).any(|repository| repository.name == "grafana") {
        return out.add_packages(Stage::Base, ["grafana"]);
    }
    let os = inputs.os(machine.name);
    let fetching: &[&str] = os.pick(&["curl", "gpg"], &[]);
    out.add_packages(Stage::Base, fetching.iter().chain(&["ca-certificates"]));
    let script = include_str!("grafana.sh");
    let proxy = installation.proxy.iter();
    let step = Step {
        env: proxy
            .map(|url| ("https_proxy".into(), url.clone()))
            .collect(),
        unless: shell(script, &["check"]),
        undo: shell(script, &["forget"]),
        timeout: Duration::from_secs(1800),
        ..shell_step("install of Grafana", script, &[os.pick("apt", "dnf")])
    };
    out.add(Stage::Base, step);
}
