//! The `logs` role: OpenSearch, in a network namespace that it shares only with the gate, slurmyard's TLS proxy.
//!
//! OpenSearch asks nobody for a login, so even users of its own host must have no way to its ports.

use proto::paths::OPENSEARCH_DATA as DATA;
use std::time::Duration;

use host::{Check, Desired, Directory, File, Service, Stage, Step};
use proto::logs::{GATE_SETTINGS, Gate, Right};
use spec::features::logs::{Logs, OwnServer};

use super::{CERTIFICATE, RIGHTS, connection, password_of};
use crate::resources::{private_settings, shell_step, system_user, unit_file};
use crate::{Inputs, Secrets, words};

const USER: &str = "slurmyard-logs";
const HOME: &str = "/opt/slurmyard-opensearch";
const INNER_PORT: u16 = 9200;
const SERVER: &str = "slurmyard-opensearch";
const GATE: &str = "slurmyard-logs-gate";
const ADMIN_PASSWORD: &str = "/etc/slurmyard/logs-admin-password";
const CHECK_SETTINGS: &str = "/etc/slurmyard/logs-check.json";

pub fn add(inputs: &Inputs<'_>, logs: &Logs, own: &OwnServer, out: &mut Desired) {
    out.add(Stage::Base, system_user(USER, "userdel -f"));
    out.add(Stage::Base, Directory::of(USER, DATA, 0o700));
    out.add_packages(Stage::Base, ["ca-certificates", "curl", "gzip", "tar"]);
    let [archive, sum] =
        [&own.archive, &own.sha512].map(|value| value.as_deref().unwrap_or_default());
    let install = Step {
        env: Vec::from_iter(
            (inputs.cluster.installation.proxy.iter()).flat_map(|proxy| {
                ["http_proxy", "https_proxy"].map(|name| (name.to_owned(), proxy.clone()))
            }),
        ),
        timeout: Duration::from_secs(1800),
        undo: words(["rm", "-rf", HOME]),
        ..shell_step(
            "install of OpenSearch",
            include_str!("install.sh"),
            &[HOME, archive, sum],
        )
    };
    // Once shares are mounted and the site's hooks have run, either of which may bring the archive.
    out.add(Stage::Clients, install);
    add_gate(inputs, logs, own, out);

    let heap =
        (own.heap_mib).unwrap_or(((inputs.facts)(&own.host).memory_mib / 8).clamp(512, 16 << 10));
    let options = [
        &format!("cluster.name={}", logs.index_prefix),
        "node.name=logs",
        "discovery.type=single-node",
        "network.host=127.0.0.1",
        &format!("http.port={INNER_PORT}"),
        &format!("path.data={DATA}/data"),
        &format!("path.logs=/var/log/{SERVER}"),
    ];
    // OpenSearch writes to its configuration and under its working directory, so it gets copies.
    let service = format!(
        "ExecStartPre=cp -rT {HOME}/config /run/{SERVER}\nExecStart={HOME}/bin/opensearch -E {}\n\
         Environment=OPENSEARCH_PATH_CONF=/run/{SERVER} \"OPENSEARCH_JAVA_OPTS=-Xms{heap}m -Xmx{heap}m\"\n\
         RuntimeDirectory={SERVER}\nRuntimeDirectoryMode=0700\nLogsDirectory={SERVER}\nLogsDirectoryMode=0700\n\
         BindPaths=/var/log/{SERVER}:{HOME}/logs\nReadWritePaths={DATA}\nLimitNOFILE=65535\nSuccessExitStatus=143\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        options.join(" -E ")
    );
    let unit = namespaced_unit(SERVER, "OpenSearch", GATE, &service);
    let check = private_settings(CHECK_SETTINGS, &connection(inputs, logs, Right::Everything));
    let service = Service {
        restart_on: vec![unit.path.clone()],
        restart_key: format!("{archive} {sum}"),
        ready: Some(Check {
            argv: words([host::BINARY, "internal", "await-logs", CHECK_SETTINGS]),
            timeout: Duration::from_secs(600),
        }),
        ..Service::exclusive(SERVER)
    };
    out.add(Stage::Base, unit);
    out.add(Stage::Base, check);
    out.add(Stage::Clients, service);
}

/// The unit of a service that shares its network with `partner` alone.
fn namespaced_unit(name: &str, description: &str, partner: &str, service: &str) -> File {
    // Where systemd can't make a namespace it goes on without one, and the test stops that.
    let text = format!(
        "[Unit]\nDescription={description}\nJoinsNamespaceOf={partner}.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nUser={USER}\nPrivateNetwork=yes\nPrivateTmp=yes\nProtectHome=read-only\nProtectSystem=strict\n\
         NoNewPrivileges=yes\nRestart=always\nRestartSec=5\n\
         ExecStartPre=sh -ec 'test -e /proc/1/net/dev; test $$(stat -c %%i /proc/1/net/dev) != $$(stat -c %%i /proc/self/net/dev)'\n\
         {service}"
    );
    unit_file(&format!("{name}.service"), &text)
}

fn add_gate(inputs: &Inputs<'_>, logs: &Logs, own: &OwnServer, out: &mut Desired) {
    let text = |key: &str| inputs.secrets.get(key).text().into_owned();
    let gate = Gate {
        certificate: text(CERTIFICATE),
        key: text(&Secrets::key_of(CERTIFICATE)),
        port: INNER_PORT,
        prefix: logs.index_prefix.clone(),
        passwords: RIGHTS
            .map(|right| (right, text(&password_of(right))))
            .into(),
    };
    out.add(
        Stage::Base,
        private_settings(GATE_SETTINGS, &gate).owned_by(USER, USER),
    );
    let password = File::private(ADMIN_PASSWORD, text(&password_of(Right::Everything)));
    out.add(Stage::Base, password);
    out.add_file(
        Stage::Base,
        "/etc/slurmyard/log-server-ca.pem",
        text(Secrets::CA_CERTIFICATE),
    );

    // systemd listens for the gate, outside the namespace.
    let socket = unit_file(
        &format!("{GATE}.socket"),
        &format!(
            "[Socket]\nListenStream={}\n\n[Install]\nWantedBy=sockets.target\n",
            own.port
        ),
    );
    let service = format!(
        "ExecStart={} internal guard-logs\nStandardInput=socket\nStandardOutput=journal\n\n\
         [Unit]\nRequires={GATE}.socket\nAfter={GATE}.socket\n",
        host::BINARY
    );
    let unit = namespaced_unit(GATE, "The gate of the log server", SERVER, &service);
    let listener = Service {
        restart_on: words([&socket.path, &unit.path, GATE_SETTINGS]),
        ..Service::exclusive(&format!("{GATE}.socket"))
    };
    out.add(Stage::Base, socket);
    out.add(Stage::Base, unit);
    out.add(Stage::Clients, listener);
}
