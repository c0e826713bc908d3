//! A site that bursts into OpenStack.

use super::*;

const SITE: &str = "network = 'private'\ncredentials = { file = 'controller.yaml' }\n\
    trusted_ranges = '192.0.2.0/24'\n[providers.site]\nkind = 'ssh'\n[hosts.head]\nroles = 'control'\n\
    [nodesets.near]\nnames = 'cn1'\n[nodesets.far]\nprovider = 'o'\nburst = 2";

#[test]
fn a_site_gets_a_security_group_and_nodes_and_no_hosts() {
    let (rig, cluster) = (Rig::new(), named("demo", SITE));
    let preview = providers::preview(&cluster).unwrap();
    assert!(preview.cloud_machines.keys().eq(["far"]));
    assert_eq!(
        rig.changes(&cluster),
        ["add security group demo-inside live"]
    );
    let daemon = rig.up(&cluster);
    // On a real site, `up` writes the file's `credentials` to the controller.
    let credential = rig
        .folder
        .path()
        .join("first/openstack/demo.credential.json");
    std::fs::write(credential, openstack::clouds_yaml(&rig.cloud.endpoint())).unwrap();

    let provider = rig.provider(&cluster);
    assert!(provider.borrows_machines() && daemon.pool().is_remote && daemon.plan.pools.len() == 1);
    assert_eq!(provider.machines().unwrap().len(), 2);
    let cloud = provider.plan(&cluster).unwrap().platform.cloud.unwrap();
    assert_eq!(cloud.networks, ["10.128.0.0/16"]);
    assert_eq!(rig.changes(&cluster), [""; 0]);
    let rules = rig.all("security-group-rules");
    let ranges = rules
        .iter()
        .filter_map(|rule| rule["remote_ip_prefix"].as_str());
    assert_eq!(Vec::from_iter(ranges), ["192.0.2.0/24"]);

    // An empty list of servers counts only once Neutron agrees.
    rig.misbehave("ports.list", 1, Misbehaviour::Refuse);
    assert!(daemon.cloud.list().is_err());
    assert_eq!(daemon.list(), []);
    assert_eq!(create(&daemon, 0..2).done.len(), 2);
    assert_eq!(daemon.delete(&daemon.list()[1..]).done, ["demo-far-1"]);
    assert_eq!(rig.names("servers"), ["demo-far-0"]);
    assert_eq!(rig.names("security-groups"), ["demo-inside"]);

    rig.inject(Fault::RetireImage("debian-13".into()));
    rig.up(&cluster);
    assert!(rig.has_noted("far keeps its nodes"));
    provider.destroy_burst(false, &rig.notes).unwrap();
    assert_eq!(rig.inventory(), [""; 0]);
}
