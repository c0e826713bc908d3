//! Accounting: MariaDB, slurmdbd, and the controller's client settings for backups.

use proto::paths::MARIADB_DATA as DATA;
use std::net::IpAddr;

use host::{Desired, Directory, File, Secrecy, Service, Stage, Step};
use slurm::keys::ConfFile;
use spec::{ExternalDatabase, Machine, Role};

use crate::part::Part;
use crate::resources::unit_file;
use crate::slurm::config::Settings;
use crate::slurm::daemons::drop_in;
use crate::slurm::{log_files, rest};
use crate::{HEADER, Inputs, LARGE_CLUSTER, Secrets, script, shell, words};

const DBD_CONF: &str = "/etc/slurm/slurmdbd.conf";
/// Enough of a slurm.conf for sacctmgr, which is needed before the real one can be used.
pub const SACCTMGR_CONF: &str = "/etc/slurmyard/sacctmgr.conf";
/// How MariaDB's programs on a controller reach the database, for backups.
pub const CLIENT_OPTIONS: &str = "/etc/slurmyard/database.cnf";
/// Debian 12's unit names another PID file, and would wait for that file.
const PID_FILE: &str = "/run/slurmdbd/slurmdbd.pid";
/// The name of the step that makes the database and its login.
pub const DATABASE_SETUP: &str = "set-up of the accounting database";
const DATABASE: &str = "slurm_acct_db";

pub(crate) const PART: Part = Part { add, ..Part::EMPTY };

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if machine.has(Role::Control) {
        add_client(inputs, machine, out);
    }
    if !machine.has(Role::Accounting) {
        return;
    }
    if inputs.external_database().is_none() {
        add_server(inputs, machine, out);
    }
    // slurmdbd listens only once its tables are made or converted, and tells systemd nothing.
    let started_once_listening = format!(
        "PIDFile={PID_FILE}\nTimeoutStartSec=1h\nExecStartPost=/bin/sh -c 'until ss -Hltn sport = :{} | grep -q .; \
         do test -d /proc/$MAINPID || exit; sleep 0.03; done'\n",
        port(inputs)
    );
    out.add(
        Stage::Base,
        drop_in(inputs, "slurmdbd", "", &started_once_listening),
    );
    if inputs.external_database().is_some() && machine.has(Role::Control) {
        out.add(Stage::Accounting, check_login(inputs));
    }
    let user = inputs.inherited.slurm_user();
    let conf = File::new(DBD_CONF, dbd_conf(inputs, machine))
        .mode(0o600)
        .owned_by(user, user);
    out.add(
        Stage::Accounting,
        conf.secret(Secrecy::LinesWith("StoragePass".into())),
    );
    let slurmdbd = Service {
        restart_on: [DBD_CONF.into()]
            .into_iter()
            .chain(rest::key_file(inputs))
            .collect(),
        rolls_back: true,
        ..Service::exclusive("slurmdbd")
    };
    out.add(Stage::Accounting, slurmdbd);
    out.add_file(
        Stage::Accounting,
        SACCTMGR_CONF,
        sacctmgr_conf(inputs, machine),
    );
}

pub fn name<'a>(inputs: &'a Inputs<'_>) -> &'a str {
    inputs
        .external_database()
        .map_or(DATABASE, |database| &database.name)
}

pub fn port<'a>(inputs: &'a Inputs<'_>) -> &'a str {
    inputs
        .inherited
        .get("AccountingStoragePort")
        .unwrap_or("6819")
}

/// The database as the accounting host reaches it.
fn location(inputs: &Inputs<'_>) -> ExternalDatabase {
    inputs
        .external_database()
        .cloned()
        .unwrap_or(ExternalDatabase {
            host: "localhost".into(),
            port: 3306,
            name: DATABASE.into(),
            user: "slurm".into(),
        })
}

fn add_client(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let ExternalDatabase {
        mut host,
        port,
        user,
        ..
    } = location(inputs);
    if ["localhost", "127.0.0.1"].contains(&host.as_str()) && !machine.has(Role::Accounting) {
        host = inputs.address(inputs.cluster.accounting_host()).into();
    }
    // With a port, MariaDB's programs would not use the local socket.
    let port = if host == "localhost" {
        String::new()
    } else {
        format!("port={port}\n")
    };
    let password = inputs
        .secrets
        .get(Secrets::DATABASE)
        .text()
        .replace('\\', "\\\\");
    // Like slurmdbd, they take a server without a certificate.
    let options = format!(
        "{HEADER}[client]\nhost={host}\n{port}user={user}\npassword=\"{password}\"\nloose-skip-ssl-verify-server-cert\n"
    );
    let file = File::new(CLIENT_OPTIONS, options).mode(0o600);
    out.add_packages(
        Stage::Base,
        [inputs.os(machine.name).pick("mariadb-client", "mariadb")],
    );
    out.add(
        Stage::Base,
        file.secret(Secrecy::LinesWith("password".into())),
    );
}

/// slurmdbd would try a wrong password for ever, and say why only in its log.
fn check_login(inputs: &Inputs<'_>) -> Step {
    let options = format!("--defaults-file={CLIENT_OPTIONS}");
    let argv = words([
        "mariadb",
        &options,
        "--connect-timeout=20",
        "--execute=SELECT 1",
    ]);
    let identity = format!(
        "{:?}{}",
        location(inputs),
        inputs.secrets.get(Secrets::DATABASE).text()
    );
    Step {
        inputs: identity.into(),
        ..Step::new("test of the login to the database", argv)
    }
}

fn add_server(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let folder = inputs
        .os(machine.name)
        .pick("/etc/mysql/mariadb.conf.d", "/etc/my.cnf.d");
    let path = format!("{folder}/60-slurmyard.cnf");
    // Controllers on other hosts make the backups.
    let remote = inputs
        .cluster
        .hosts_with(Role::Control)
        .filter(|name| *name != machine.name);
    let remote: Vec<&str> = remote.map(|name| inputs.address(name)).collect();
    let (mut conf, mut restart_on) = (tuning(inputs, machine), vec![path.clone()]);
    let is_red_hat = inputs.os(machine.name).is_red_hat();
    if !remote.is_empty() {
        // A list of addresses needs MariaDB 10.11, and RHEL 9 has 10.5. slurmdbd needs none, as it uses the socket.
        let loopback = if is_red_hat { "" } else { "127.0.0.1," };
        let own = inputs.address(machine.name);
        conf += &match own.parse::<IpAddr>() {
            Ok(address) => format!("bind_address={loopback}{address}\n"),
            Err(_) => {
                // MariaDB reads only the files of this folder that end in .cnf.
                let included = format!("{folder}/slurmyard-bind-address.inc");
                let arguments = format!("{included} '{loopback}' {own} {}", remote.join(" "));
                restart_on.push(add_address_lookup(&arguments, out));
                format!("!include {included}\n")
            }
        };
        out.add(Stage::Base, wait_for_address());
    } else if is_red_hat {
        // As Debian's package does. It is read first, so a site's own setting still holds.
        let first = format!("{folder}/00-slurmyard.cnf");
        let local = format!("{HEADER}[mysqld]\nbind_address=127.0.0.1\n");
        out.add_file(Stage::Accounting, &first, local);
        restart_on.push(first);
    }
    if inputs.platform.sandbox.is_some() {
        out.add(Stage::Base, Directory::of("mysql", DATA, 0o755));
    }
    out.add_file(Stage::Accounting, path, conf);
    out.add(
        Stage::Accounting,
        Service::new("mariadb").restart_on(restart_on),
    );
    out.add(Stage::Accounting, create_database(inputs, &remote));
}

/// Has each start of MariaDB look up the address to listen on. Returns the path of the drop-in.
fn add_address_lookup(arguments: &str, out: &mut Desired) -> String {
    const LOOKUP: &str = "/etc/slurmyard/mariadb-bind-address";
    const DROP_IN: &str = "/etc/systemd/system/mariadb.service.d/51-slurmyard-address.conf";
    let lookup = script::with_header(include_str!("bind-address.sh"));
    out.add(Stage::Base, File::executable(LOOKUP, lookup));
    let drop_in = format!("{HEADER}[Service]\nExecStartPre=+{LOOKUP} {arguments}\n");
    out.add_file(Stage::Base, DROP_IN, drop_in);
    DROP_IN.into()
}

/// MariaDB exits if it starts before the machine has its address.
fn wait_for_address() -> File {
    unit_file(
        "mariadb.service.d/50-slurmyard.conf",
        "[Unit]\nWants=network-online.target\nAfter=network-online.target\n\
             StartLimitIntervalSec=0\n\n[Service]\nRestart=on-failure\nRestartSec=5\n",
    )
}

fn sacctmgr_conf(inputs: &Inputs<'_>, machine: &Machine<'_>) -> String {
    let mut conf = Settings::new(ConfFile::Slurm, inputs.slurm);
    conf.set_all([
        ("ClusterName", &inputs.cluster.name),
        ("SlurmctldHost", inputs.cluster.control_host()),
        ("SlurmUser", inputs.inherited.slurm_user()),
        ("AccountingStoragePort", port(inputs)),
        ("AccountingStorageType", "accounting_storage/slurmdbd"),
        ("AccountingStorageHost", inputs.address(machine.name)),
    ]);
    conf.file()
}

fn tuning(inputs: &Inputs<'_>, machine: &Machine<'_>) -> String {
    // In whole GiB, so that a slightly different total after a reboot restarts nothing.
    let memory_mib = (inputs.facts)(machine.name)
        .memory_mib
        .next_multiple_of(1024);
    let pool_mib = (memory_mib / 4).min(4096).max(memory_mib / 10);
    let (pool_mib, log_mib) = match inputs.platform.sandbox {
        // The least that slurmdbd takes without complaint. Memory is used only as the pool fills.
        Some(_) => (pool_mib.min(2048), 96),
        None => (pool_mib, (pool_mib / 4).clamp(96, 1024)),
    };
    format!(
        "{HEADER}[mysqld]\ninnodb_buffer_pool_size={pool_mib}M\ninnodb_log_file_size={log_mib}M\n\
         innodb_lock_wait_timeout=900\nmax_allowed_packet=64M\n"
    )
}

/// slurmdbd 24.11 dies if it has to create the database in MariaDB 11.8 itself.
fn create_database(inputs: &Inputs<'_>, remote: &[&str]) -> Step {
    let password = inputs.secrets.get(Secrets::DATABASE);
    let password = password.text();
    // The comment tells a purge that the database was not there before.
    let mut sql = format!("CREATE DATABASE IF NOT EXISTS {DATABASE} COMMENT 'slurmyard';\n");
    let mut drop = format!("DROP DATABASE {DATABASE};");
    for host in ["localhost"].iter().chain(remote) {
        let user = format!("slurm@'{host}'");
        sql += &format!(
            "CREATE USER IF NOT EXISTS {user} IDENTIFIED BY '{password}';\n\
             ALTER USER {user} IDENTIFIED BY '{password}';\n\
             GRANT ALL ON {DATABASE}.* TO {user};\n"
        );
        drop += &format!("DROP USER IF EXISTS {user};");
    }
    let purge = script::body(include_str!("purge-database.sh"));
    Step {
        stdin: sql.into(),
        purge: shell(purge, &[DATABASE, &drop]),
        ..Step::new(
            DATABASE_SETUP,
            words(["mariadb", "--loose-skip-print-query-on-error"]),
        )
    }
}

fn dbd_conf(inputs: &Inputs<'_>, machine: &Machine<'_>) -> String {
    let (database, password) = (location(inputs), inputs.secrets.get(Secrets::DATABASE));
    let mut conf = Settings::new(ConfFile::Dbd, inputs.slurm);
    conf.set_all([
        ("AuthType", "auth/munge"),
        ("DbdHost", inputs.hostname(machine.name)),
        ("DbdPort", port(inputs)),
        ("SlurmUser", inputs.inherited.slurm_user()),
        ("PidFile", PID_FILE),
        ("LogFile", log_files::SLURMDBD),
        ("StorageType", "accounting_storage/mysql"),
        ("StorageHost", &database.host),
        ("StoragePort", &database.port.to_string()),
        ("StorageLoc", &database.name),
        ("StorageUser", &database.user),
        ("StoragePass", &password.text()),
    ]);
    // One commit a second, and not one for each job. A crash of slurmdbd can then lose that second's records.
    let is_large = inputs.cluster.most_nodes() >= LARGE_CLUSTER;
    conf.set_some("CommitDelay", is_large.then_some(1));
    rest::slurm_conf(inputs, &mut conf);
    conf.with_overrides(&inputs.cluster.slurm.dbd).file()
}

#[cfg(test)]
mod tests {
    use host::command::Run;

    use crate::tests::{on_platform, server, site, text_of};

    #[test]
    fn a_host_that_is_known_by_name_does_not_listen_on_every_address() {
        let cluster = site("[hosts.store]\nroles = ['accounting']");
        let desired = on_platform(&cluster, &Default::default(), &server(), "store");
        let conf = text_of(&desired, "60-slurmyard.cnf");
        assert!(!conf.contains("bind_address") && conf.contains("!include /etc/mysql/"));
        assert!(text_of(&desired, "-address.conf").ends_with(".inc '127.0.0.1,' store head\n"));
    }

    #[test]
    fn the_bound_address_is_local_and_never_the_loopback_alone() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("address");
        // The host has 192.0.2.2 and 198.51.100.2, and reaches the controller from the second.
        let script = r#"
            getent() { case $2 in
                own) echo 127.0.1.1 STREAM; echo 192.0.2.2 STREAM;; loop) echo 127.0.1.1 STREAM;;
                nat) echo 203.0.113.2 STREAM;; head) echo 198.51.100.1 STREAM;; *) return 2;;
            esac; }
            ip() { case $* in
                *'to 192.0.2.2' | *'to 127.'*) echo eth0;; *get*) echo "$4 dev eth1 src 198.51.100.2 uid 0";;
            esac; }
        "#.to_owned() + include_str!("bind-address.sh");
        let bound = |name, controller| {
            let path = file.to_str().unwrap();
            Run::new(["sh", "-c", &script, "sh", path, "lo,", name, controller])
                .stdout()
                .ok()?;
            let text = std::fs::read_to_string(&file).unwrap();
            Some(text.replace("[mysqld]\nbind_address=", ""))
        };
        assert_eq!(bound("loop", "unknown"), None);
        assert_eq!(bound("own", "head").unwrap(), "lo,192.0.2.2\n");
        assert_eq!(bound("unknown", "unknown").unwrap(), "lo,192.0.2.2\n");
        for name in ["loop", "nat"] {
            assert_eq!(bound(name, "head").unwrap(), "lo,198.51.100.2\n");
        }
    }
}
