//! Prometheus: what it scrapes, and its rules.

use host::{Content, Desired, File, Service, Stage};
use proto::monitor::{
    AGENT_PORT, ALERTMANAGER_PORT, DAEMON_PORT, NAME, NODE_EXPORTER_PORT, PROMETHEUS_PORT,
};
use serde_json::{Value, json};
use spec::features::monitor::Monitor;
use spec::{Machine, Role};

use super::{AUTHORITY, CERTIFICATE, DATA, DIR, KEY, socket, yaml};
use crate::{HEADER, Inputs};

const CONFIG: &str = "/etc/slurmyard/monitor/prometheus.yml";

pub fn add(inputs: &Inputs<'_>, monitor: &Monitor, out: &mut Desired) {
    let own = format!("{HEADER}{}", include_str!("rules.yml"));
    let mut files = vec![File::new(format!("{DIR}/rules.yml"), own)];
    for (text, number) in monitor.rules.iter().zip(1..) {
        let path = format!("{DIR}/site-rules-{number}.yml");
        files.push(File::new(path, Content(text.clone())));
    }
    let rules = Vec::from_iter(files.iter().map(|file| file.path.clone()));
    files.push(yaml(CONFIG, &config(inputs, monitor, &rules)));
    let reload_on = files.iter().map(|file| file.path.clone()).collect();
    out.add_all(Stage::Base, files);

    let command = format!(
        "prometheus --config.file={CONFIG} --web.listen-address=:{PROMETHEUS_PORT} --storage.tsdb.path={DATA}/prometheus \
         --storage.tsdb.retention.time={}s --storage.tsdb.retention.size={}MB",
        monitor.keep_seconds, monitor.keep_mib
    );
    // On a signal alone, Prometheus would keep its old rules and tell nobody.
    let more = format!(
        "ExecReload=promtool check config {CONFIG}\nExecReload=sh -c 'kill -HUP $MAINPID'\nLimitNOFILE=524288\n"
    );
    let service = Service {
        reload_on,
        ready: super::is_ready("prometheus"),
        ..super::service("prometheus", &command, &more, out)
    };
    out.add(Stage::Clients, service);
}

fn config(inputs: &Inputs<'_>, monitor: &Monitor, rules: &[String]) -> Value {
    let cluster = inputs.cluster;
    let tls = json!({"ca_file": AUTHORITY, "cert_file": CERTIFICATE, "key_file": KEY, "server_name": NAME});
    let at = |host: &str, port| socket(inputs.address(host), port);
    let job = |name: &str, targets: Value| json!({"job_name": name, "scheme": "https", "tls_config": tls, "static_configs": targets});
    let of_host = |host, port| json!({"targets": [at(host, port)], "labels": {"instance": host}});

    // `up` knows where its own machines are. The daemon tells of those that come and go.
    let of_machines = |name, port, is_wanted: fn(&Machine<'_>) -> bool| {
        let machines = cluster
            .machines()
            .filter(|machine| machine.is_pushed() && is_wanted(machine));
        let target = |machine: Machine<'_>| {
            let labels = json!({"instance": machine.name, "node": machine.name});
            json!({"targets": [at(machine.name, port)], "labels": labels})
        };
        let daemon = |host| {
            json!({
                "url": format!("https://{}/targets/{port}", at(host, DAEMON_PORT)),
                "refresh_interval": format!("{}s", monitor.scrape_seconds),
                "tls_config": tls,
            })
        };
        let mut job = job(name, machines.map(target).collect());
        if crate::fleet::has_fleet(cluster) {
            job["http_sd_configs"] = cluster.hosts_with(Role::Control).map(daemon).collect();
        }
        job
    };
    let daemons = cluster.hosts_with(Role::Control).map(|host| {
        let mut target = of_host(host, DAEMON_PORT);
        target["labels"]["place"] = match host == cluster.control_host() {
            true => "primary".into(),
            false => "backup".into(),
        };
        target
    });
    let alertmanager = json!([of_host(&monitor.host, ALERTMANAGER_PORT)]);
    json!({
        "global": {
            "scrape_interval": format!("{}s", monitor.scrape_seconds),
            "evaluation_interval": format!("{}s", monitor.scrape_seconds),
            "external_labels": {"cluster": cluster.name},
        },
        "rule_files": rules,
        "alerting": {"alertmanagers": [{"scheme": "https", "tls_config": tls, "static_configs": alertmanager}]},
        "scrape_configs": [
            of_machines("node", NODE_EXPORTER_PORT, |_| true),
            of_machines("agent", AGENT_PORT, |machine| machine.has(Role::Compute)),
            job("daemon", daemons.collect()),
            job("prometheus", json!([of_host(&monitor.host, PROMETHEUS_PORT)])),
            job("alertmanager", alertmanager),
        ],
    })
}
