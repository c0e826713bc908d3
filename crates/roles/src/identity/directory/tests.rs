//! Tests of sssd's configuration and of the sync's timer.

use crate::tests::{on_site, server, site};

const LDAP: &str = "[directory]\nuris = ['ldap://a', 'ldaps://b']\nbase = 'dc=example'\n";

fn sssd_conf(more: &str) -> String {
    let desired = on_site(&site(&format!("{LDAP}{more}")), &server(), "n1");
    let file = desired
        .files()
        .find(|file| file.path == "/etc/sssd/sssd.conf");
    file.unwrap().content.text().into()
}

#[test]
fn sssd_insists_on_tls_and_the_sites_keys_win() {
    let conf = sssd_conf("sssd.min_id = '100'");
    for line in [
        "ldap_uri = ldap://a, ldaps://b",
        "ldap_id_use_start_tls = true",
        "ldap_tls_reqcert = demand",
        "min_id = 100",
    ] {
        assert!(
            conf.lines().any(|found| found == line),
            "no {line} in {conf}"
        );
    }
    assert_eq!(conf.matches("min_id").count(), 1);
    assert!(sssd_conf("schema = 'ad'").contains("dc=example?subtree?(!(userAccountControl"));
}

#[test]
fn a_node_runs_the_timer_only_if_its_homes_are_its_own() {
    let has_timer = |more: &str| {
        let desired = on_site(&site(&format!("{LDAP}{more}")), &server(), "n1");
        desired
            .services()
            .any(|service| service.name == "slurmyard-directory.timer")
    };
    assert!(has_timer(""));
    assert!(!has_timer(
        "[shares.home]\npath = '/home'\ntype = 'existing'"
    ));
}
