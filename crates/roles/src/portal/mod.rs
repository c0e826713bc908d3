//! The web portal: a front that faces the network with no privileges, and a broker that is root and does not.

mod ondemand;
mod settings;

use std::time::Duration;

use host::{Check, Desired, File, Service, Stage};
use proto::portal::{self as files, FeedConfig, USER};
use spec::features::portal::Portal;
use spec::{Cluster, Machine};

use crate::identity::login::takes_logins;
use crate::part::{Generated, Part};
use crate::resources::{settings_file, system_user, unit_file};
use crate::{Inputs, Limitation, Secrets, words};

const FRONT: &str = "slurmyard-portal";
const BROKER: &str = "slurmyard-portal-broker";
const CLIENT: &str = "portal.client_certificate";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    daemon_files,
    secrets,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some(portal) = &inputs.cluster.portal else {
        return;
    };
    let has_users = takes_logins(inputs.cluster, machine);
    if has_users || machine.name == portal.host {
        let entrance = settings::entrance(inputs, portal);
        out.add(Stage::Base, settings_file(files::ENTRANCE, &entrance));
    }
    if has_users && portal.ondemand {
        ondemand::add(inputs, portal, machine, out);
    }
    if machine.name == portal.host {
        add_services(inputs, portal, out);
    }
}

fn daemon_files(inputs: &Inputs<'_>) -> Vec<File> {
    let file = |&Portal { history_days, .. }| {
        settings_file(files::FEED_CONFIG, &FeedConfig { history_days })
    };
    inputs.cluster.portal.iter().map(file).collect()
}

fn secrets(cluster: &Cluster) -> Vec<(String, Generated)> {
    let Some(portal) = &cluster.portal else {
        return Vec::new();
    };
    let mut names = vec![(CLIENT.into(), files::CLIENT_NAME.into())];
    if portal.certificate.is_none() {
        let name = settings::server_name(cluster, portal);
        names.push((web_certificate(cluster, portal).0, name));
    }
    let certify = |(key, name)| (key, Generated::Certificate(name));
    names.into_iter().map(certify).collect()
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let lacks_terminal = |portal: &&Portal| {
        portal.terminal.is_none() && !settings::has_terminal(inputs.cluster, portal)
    };
    let explain = |portal: &Portal| {
        Limitation::new(
            "the portal has no terminal",
            format!(
                "users don't log in to {}; `terminal = true` in [portal] gives them a shell there",
                portal.host
            ),
        )
    };
    let portal = inputs.cluster.portal.iter();
    portal.filter(lacks_terminal).map(explain).collect()
}

/// The secrets' keys for the portal's certificate and private key. A new name gets a new certificate.
fn web_certificate(cluster: &Cluster, portal: &Portal) -> (String, String) {
    portal.certificate.clone().unwrap_or_else(|| {
        let name = settings::server_name(cluster, portal);
        let key = format!("portal.certificate_for.{name}");
        (key.clone(), Secrets::key_of(&key))
    })
}

fn add_services(inputs: &Inputs<'_>, portal: &Portal, out: &mut Desired) {
    out.add(Stage::Base, system_user(USER, "userdel"));

    let secret = |path, key: &str| File::private(path, inputs.secrets.get(key));
    let (certificate, key) = web_certificate(inputs.cluster, portal);
    let config = settings_file(files::CONFIG, &settings::config(inputs, portal));
    let mut of_front = vec![
        config.clone(),
        File::new(
            files::AUTHORITY,
            inputs.secrets.get(Secrets::CA_CERTIFICATE),
        ),
    ];
    let private = [
        secret(files::CERTIFICATE, &certificate),
        secret(files::KEY, &key),
        secret(files::CLIENT_CERTIFICATE, CLIENT),
        secret(files::CLIENT_KEY, &Secrets::key_of(CLIENT)),
    ];
    of_front.extend(private.map(|file| file.owned_by(USER, USER)));
    let oidc_secret = portal.oidc.iter().flat_map(|oidc| &oidc.client_secret);
    let of_broker = Vec::from_iter(oidc_secret.map(|key| secret(files::OIDC_SECRET, key)));

    // Users' terminals are the broker's children, so the broker can't be confined.
    let broker = format!("RuntimeDirectory={FRONT}\n");
    let broker = service(BROKER, "portal-broker", &broker, of_broker, out);
    let mut confinement = format!(
        "User={USER}\nAmbientCapabilities=CAP_NET_BIND_SERVICE\nCapabilityBoundingSet=CAP_NET_BIND_SERVICE\n\
         NoNewPrivileges=yes\nPrivateTmp=yes\nProtectHome=yes\nProtectSystem=strict\nRestrictNamespaces=yes\n\
         RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK\nLimitNOFILE=16384\n"
    );
    // Only root may read these, so systemd hands the front a copy.
    let borrowed = [proto::monitor::ACCESS, proto::logs::SEARCH_SETTINGS].map(String::from);
    for path in &borrowed {
        if out.files().any(|file| file.path == *path) {
            confinement += &format!("LoadCredential={}:{path}\n", files::credential(path));
        }
    }
    let front = service(FRONT, "portal-front", &confinement, of_front, out);
    let connect = format!(": </dev/tcp/127.0.0.1/{}", portal.port);
    let check = |argv| {
        let timeout = Duration::from_secs(60);
        Some(Check { argv, timeout })
    };
    let broker = Service {
        ready: check(words(["test", "-S", files::BROKER_SOCKET])),
        ..broker.restart_on([config.path])
    };
    let front = Service {
        ready: check(words(["bash", "-c", &connect])),
        ..front.restart_on(borrowed)
    };
    out.add(Stage::Clients, broker);
    out.add(Stage::Clients, front);
}

/// Adds a unit and the files that it reads.
fn service(
    name: &str,
    command: &str,
    more: &str,
    mut reads: Vec<File>,
    out: &mut Desired,
) -> Service {
    let unit = format!(
        "[Unit]\nDescription=slurmyard's {}\nAfter=network.target munge.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart={} internal {command}\nRestart=always\nRestartSec=1\n{more}\n\
         [Install]\nWantedBy=multi-user.target\n",
        command.replace('-', " "),
        host::BINARY
    );
    reads.push(unit_file(&format!("{name}.service"), &unit));
    let service = Service::exclusive(name).restart_on(reads.iter().map(|file| &file.path));
    out.add_all(Stage::Base, reads);
    service
}

#[cfg(test)]
mod tests {
    use host::disk::Stored;
    use proto::portal::PortalConfig;

    use super::*;
    use crate::tests::{on_site, server, site};

    fn file(more: &str, machine: &str, path: &str) -> Option<File> {
        let desired = on_site(&site(more), &server(), machine);
        desired.files().find(|file| file.path == path).cloned()
    }

    #[test]
    fn a_host_that_takes_no_logins_gives_no_shell_unless_told_to() {
        let has_terminal = |more: &str| {
            let file = file(&format!("[hosts.web]\n{more}"), "web", files::CONFIG);
            let config = PortalConfig::decode(&file.unwrap().content.0);
            config.unwrap().terminal
        };
        assert!(has_terminal("roles = ['portal', 'login']"));
        assert!(!has_terminal("roles = ['portal']"));
        assert!(has_terminal(
            "roles = ['portal']\n[portal]\nterminal = true"
        ));
    }

    #[test]
    fn the_firewall_opens_its_ports_on_its_host_alone() {
        let more = "[hosts.web]\nroles = ['portal']\n[firewall]\nportal_from = '192.0.2.0/24'";
        let is_open = |machine| {
            let rules = file(more, machine, "/etc/slurmyard/firewall.nft").unwrap();
            let rule = "ip saddr 192.0.2.0/24 tcp dport 444 accept";
            rules.content.text().contains(rule)
        };
        assert_eq!(["web", "head"].map(is_open), [true, false]);
    }

    #[test]
    fn ondemand_links_to_our_job_pages() {
        let more = "[hosts.web]\nroles = ['login', 'portal']\n[portal]\nondemand = true\nurl = 'https://hpc.example.org/'";
        let path = format!("/etc/ood/config/clusters.d/{}.yml", site(more).name);
        let text = file(more, "web", &path)
            .unwrap()
            .content
            .text()
            .into_owned();
        assert!(text.contains("adapter: slurm") && text.contains("\"https://hpc.example.org\""));
    }
}
