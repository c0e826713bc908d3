//! Tests of who gets which monitoring services and keys.

use host::{Desired, File, Resource, Secrecy};

use crate::tests::{on_site, server, site};

const MONITORED: &str = "[hosts.mon]\nroles = ['monitor']\n[hosts.view]\nroles = ['grafana']\n";

fn desired(more: &str, machine: &str) -> Desired {
    on_site(&site(&format!("{MONITORED}{more}")), &server(), machine)
}

fn file<'a>(desired: &'a Desired, name: &str) -> &'a File {
    let mut files = desired.files();
    files.find(|file| file.path.ends_with(name)).unwrap()
}

#[test]
fn no_user_can_read_the_key_and_no_plan_shows_it() {
    let holders = [
        ("head", "daemon.json"),
        ("mon", "access.json"),
        ("view", "datasources/slurmyard.yaml"),
        ("view", "grafana-password"),
        ("n1", "monitor/agent.json"),
        ("n1", "key.pem"),
    ];
    for (machine, name) in holders {
        let desired = desired("", machine);
        let file = file(&desired, name);
        assert_eq!(
            (file.mode & 7, &file.secrecy),
            (0, &Secrecy::Whole),
            "{name}"
        );
    }
}

#[test]
fn a_sites_own_nodes_run_the_agent_and_are_scraped_without_the_daemon() {
    let mut services = Vec::from_iter(
        desired("", "n1")
            .services()
            .map(|service| service.name.clone()),
    );
    services.retain(|name| name.contains("agent") || name.contains("prometheus"));
    assert_eq!(services, ["prometheus-node-exporter", "slurmyard-agent"]);
    let desired = desired("", "mon");
    let config = file(&desired, "prometheus.yml").content.text();
    assert!(config.contains("192.0.2.6:9306") && !config.contains("192.0.2.1:9306"));
    assert!(!config.contains("http_sd"));
}

#[test]
fn a_mirror_of_grafana_replaces_its_makers_repository() {
    let has_step = |more| {
        let is_install = |resource: &Resource| matches!(resource, Resource::Step(step) if step.name.contains("Grafana"));
        desired(more, "view").iter().any(is_install)
    };
    assert!(has_step(""));
    assert!(!has_step(
        "[repositories.grafana]\nurl = 'https://mirror.example.org'"
    ));
}
