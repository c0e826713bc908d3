//! Central logs: the shipper on every machine, and the settings with which the controller and the portal search.

mod server;

use host::{Desired, Service, Stage, Step};
use proto::logs::{
    Login, Right, SEARCH_SETTINGS, SERVER_NAME, SHIPPING_SETTINGS, Server, Shipping, Upkeep,
};
use spec::features::logs::{self as file, Destination};
use spec::{Cluster, Machine, Role};

use crate::part::{Generated, Part};
use crate::resources::{private_settings, shell_step};
use crate::{HEADER, Inputs, Limitation, Secrets, words};

const CERTIFICATE: &str = "logs.certificate";
const RIGHTS: [Right; 3] = [Right::Append, Right::Search, Right::Everything];
const UNIT: &str = "/etc/systemd/system/slurmyard-logs.service";
const PATTERNS: &str = "/etc/slurmyard/index-patterns.ndjson";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    secrets,
    preflight_errors,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some(logs) = &inputs.cluster.logs else {
        return;
    };
    match &logs.destination {
        Destination::Role(own) if own.host == machine.name => server::add(inputs, logs, own, out),
        Destination::Site(site) if site.url.starts_with("https:") && site.authority.is_none() => {
            out.add_packages(Stage::Base, ["ca-certificates"]);
        }
        _ => {}
    }
    let is_controller = machine.name == inputs.cluster.control_host();
    if is_controller || machine.has(Role::Portal) {
        out.add(
            Stage::Base,
            private_settings(SEARCH_SETTINGS, &connection(inputs, logs, Right::Search)),
        );
    }
    if is_controller {
        out.add_file(Stage::Base, PATTERNS, index_patterns(&logs.index_prefix));
    }
    let right = if is_controller {
        Right::Everything
    } else {
        Right::Append
    };
    let shipping = Shipping {
        server: connection(inputs, logs, right),
        cluster: inputs.cluster.name.clone(),
        machine: machine.name.into(),
        every_seconds: logs.every_seconds,
        upkeep: is_controller.then_some(Upkeep {
            keep_logs: logs.retention_seconds,
            keep_jobs: logs.job_retention_seconds,
        }),
    };
    add_shipper(&shipping, out);
}

fn secrets(cluster: &Cluster) -> Vec<(String, Generated)> {
    let passwords = RIGHTS.map(|right| (password_of(right), Generated::Token));
    let certificate = (
        CERTIFICATE.into(),
        Generated::Certificate(SERVER_NAME.into()),
    );
    match cluster.logs.as_ref().map(|logs| &logs.destination) {
        Some(Destination::Role(_)) => passwords.into_iter().chain([certificate]).collect(),
        _ => Vec::new(),
    }
}

fn preflight_errors(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Vec<String> {
    let Some(Destination::Role(own)) = inputs.cluster.logs.as_ref().map(|logs| &logs.destination)
    else {
        return Vec::new();
    };
    let is_cut_off = inputs.platform.sandbox.is_some() && own.archive.is_none();
    let why = "a sandbox can't download OpenSearch: put its archive on a share, and name it as `archive` in [logs]";
    Vec::from_iter((is_cut_off && own.host == machine.name).then(|| why.into()))
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let Some(Destination::Site(site)) = inputs.cluster.logs.as_ref().map(|logs| &logs.destination)
    else {
        return Vec::new();
    };
    Vec::from_iter((site.user.is_none() && !site.has_api_key).then(|| {
        Limitation::new(
            "users may be able to read the logs",
            format!("the machines reach {} without a login", site.url),
        )
    }))
}

fn password_of(right: Right) -> String {
    format!("logs.{}_password", right.user())
}

/// A site's server has one login for every right.
fn connection(inputs: &Inputs<'_>, logs: &file::Logs, right: Right) -> Server {
    let text = |key: &str| inputs.secrets.get(key).text().into_owned();
    let login = |user: &str, key: &str| Login::Password {
        user: user.into(),
        password: text(key),
    };
    let prefix = logs.index_prefix.clone();
    match &logs.destination {
        Destination::Site(site) => Server {
            url: site.url.clone(),
            address: None,
            authority: site.authority.clone(),
            login: match &site.user {
                Some(user) => Some(login(user, "logs.password")),
                None => site
                    .has_api_key
                    .then(|| Login::ApiKey(text("logs.api_key"))),
            },
            prefix,
        },
        Destination::Role(own) => Server {
            url: format!("https://{SERVER_NAME}:{}", own.port),
            address: Some(inputs.address(&own.host).into()),
            authority: Some(text(Secrets::CA_CERTIFICATE)),
            login: Some(login(right.user(), &password_of(right))),
            prefix,
        },
    }
}

fn add_shipper(shipping: &Shipping, out: &mut Desired) {
    // What waits to be sent is in the journal, so that must outlive a reboot.
    let script = "mkdir /var/log/journal; systemd-tmpfiles --create --prefix /var/log/journal; journalctl --flush";
    let lasting = Step {
        unless: words(["test", "-d", "/var/log/journal"]),
        ..shell_step("move of the journal to disk", script, &[])
    };
    out.add(Stage::Base, lasting);
    // The shipper stops after Slurm does, and sends the last lines of a machine that is shutting down.
    let unit = format!(
        "{HEADER}[Unit]\nDescription=Sends finished jobs and the journal to the log server\n\
         After=network.target systemd-journal-flush.service\nBefore=slurmd.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart={0} internal ship-logs\nExecStopPost=-{0} internal ship-logs --last\nTimeoutStopSec=10\n\
         Restart=always\nRestartSec=5\nNice=10\nEnvironment=MALLOC_ARENA_MAX=1\n\n[Install]\nWantedBy=multi-user.target\n",
        host::BINARY
    );
    out.add(Stage::Base, private_settings(SHIPPING_SETTINGS, shipping));
    out.add_file(Stage::Base, UNIT, unit);
    let service = Service::exclusive("slurmyard-logs").restart_on([SHIPPING_SETTINGS, UNIT]);
    out.add(Stage::Finish, service);
}

/// Saved objects, as Kibana and OpenSearch Dashboards import them.
fn index_patterns(prefix: &str) -> String {
    let object = |kind| {
        let attributes = format!(r#"{{"title":"{prefix}.{kind}-*","timeFieldName":"@timestamp"}}"#);
        format!(
            r#"{{"type":"index-pattern","id":"{prefix}.{kind}","attributes":{attributes},"references":[]}}"#
        ) + "\n"
    };
    ["logs", "jobs"].map(object).concat()
}

#[cfg(test)]
mod tests {
    use host::Secrecy;

    use super::*;
    use crate::tests::{on_site, server, site};

    #[test]
    fn a_node_can_only_append_and_no_password_is_open_to_users() {
        let cluster = site("[hosts.search]\nroles = ['logs']");
        let logins = |name| {
            let desired = on_site(&cluster, &server(), name);
            let files = desired
                .files()
                .filter(|file| file.path.starts_with("/etc/slurmyard/logs"));
            let text = String::from_iter(files.map(|file| {
                assert_eq!((file.mode, &file.secrecy), (0o600, &Secrecy::Whole));
                file.content.text().into_owned()
            }));
            RIGHTS.map(|right| text.contains(&format!("\"user\": \"{}\"", right.user())))
        };
        assert_eq!(logins("n1"), [true, false, false]);
        assert_eq!(logins("head"), [false, true, true]);
    }
}
