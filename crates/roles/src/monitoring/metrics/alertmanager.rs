//! Alertmanager: who is told of which alerts.

use host::{Content, Desired, File, Service, Stage};
use proto::monitor::ALERTMANAGER_PORT;
use serde_json::{Value, json};
use spec::features::mail::Mail;
use spec::features::monitor::{Monitor, Receiver};

use super::{DATA, DIR, for_services, socket, yaml};
use crate::Inputs;

const CONFIG: &str = "/etc/slurmyard/monitor/alertmanager.yml";
/// No receiver of the site's can have this name.
const NOBODY: &str = "(nobody)";
const TITLE: &str = "[{{ .Status }}] {{ .CommonLabels.cluster }}: {{ .CommonLabels.alertname }}";
const TEXT: &str = "{{ range .Alerts }}[{{ .Status }}] {{ .Annotations.summary }}\n{{ end }}";

pub fn add(inputs: &Inputs<'_>, monitor: &Monitor, out: &mut Desired) {
    let (mut files, mut routes) = (Vec::new(), Vec::new());
    let mut receivers = vec![json!({"name": NOBODY})];
    if !monitor.muted.is_empty() {
        let matcher = format!("alertname=~\"{}\"", monitor.muted.join("|"));
        routes.push(json!({"receiver": NOBODY, "matchers": [matcher]}));
    }
    for declared in &monitor.receivers {
        let matchers = Vec::from_iter(declared.is_only_critical.then_some("severity=\"critical\""));
        routes.push(json!({"receiver": declared.name, "matchers": matchers, "continue": true}));
        receivers.push(receiver(inputs, declared, &mut files));
    }
    let config = json!({
        "route": {"receiver": NOBODY, "group_by": ["alertname"], "group_wait": "10s", "routes": routes},
        "receivers": receivers,
    });
    files.push(yaml(CONFIG, &config));
    // Receivers share the relay's files.
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup();
    let paths = Vec::from_iter(files.iter().map(|file| file.path.clone()));
    out.add_all(Stage::Base, files);
    if !monitor.receivers.is_empty() {
        out.add_packages(Stage::Base, ["ca-certificates"]);
    }

    // With no address for peers, Alertmanager listens only on the port that demands a certificate.
    let command = format!(
        "{} --config.file={CONFIG} --web.listen-address=:{ALERTMANAGER_PORT} --storage.path={DATA}/alertmanager \
         --cluster.listen-address=",
        (inputs.os(&monitor.host)).pick("prometheus-alertmanager", "alertmanager")
    );
    let mut service = Service {
        ready: super::is_ready("alertmanager"),
        ..super::service("prometheus-alertmanager", &command, "", out)
    };
    service.restart_on.extend(paths);
    out.add(Stage::Clients, service);
}

/// A receiver's secrets are in files of their own, so that a plan can show the rest.
fn receiver(inputs: &Inputs<'_>, receiver: &Receiver, files: &mut Vec<File>) -> Value {
    let mut value = json!({"name": receiver.name});
    if let Some(url) = &receiver.webhook {
        let mut webhook = json!({"url": url});
        if let Some(key) = &receiver.token {
            let file = secret(inputs, key, files);
            webhook["http_config"] = json!({"authorization": {"credentials_file": file}});
        }
        value["webhook_configs"] = json!([webhook]);
    }
    if let Some(key) = &receiver.slack {
        let file = secret(inputs, key, files);
        value["slack_configs"] =
            json!([{"api_url_file": file, "send_resolved": true, "title": TITLE, "text": TEXT}]);
    }
    if let Some(mail) = (inputs.cluster.mail.as_ref()).filter(|_| !receiver.mail.is_empty()) {
        value["email_configs"] = json!([email(inputs, mail, &receiver.mail, files)]);
    }
    value
}

fn email(inputs: &Inputs<'_>, mail: &Mail, to: &[String], files: &mut Vec<File>) -> Value {
    let mut email = json!({
        "to": to.join(", "),
        "from": mail.from,
        "smarthost": socket(&mail.relay, mail.port),
        "hello": mail.domain,
        // This asks for STARTTLS. On port 465 it has TLS from the start.
        "require_tls": mail.tls && mail.port != 465,
        "send_resolved": true,
        "headers": {"Subject": TITLE},
        "html": "",
        "text": TEXT,
    });
    if let Some(user) = &mail.user {
        email["auth_username"] = user.as_str().into();
        email["auth_password_file"] = secret(inputs, "mail.password", files).into();
    }
    if let Some(authority) = &mail.ca {
        let path = format!("{DIR}/mail-ca.pem");
        email["tls_config"] = json!({"ca_file": path});
        files.push(File::new(path, Content(authority.clone())));
    }
    email
}

fn secret(inputs: &Inputs<'_>, key: &str, files: &mut Vec<File>) -> String {
    let path = format!("{DIR}/{key}");
    files.push(for_services(&path, inputs.secrets.get(key)));
    path
}
