//! The network, the hosts and their volumes, from `up` to `down`.

use host::{Action, Change, Cost, Subject};

use super::*;

const VOLUMES: [&str; 3] = ["demo-accounting", "demo-home", "demo-state"];

fn attached(rig: &Rig, server: &str) -> usize {
    let server = rig.get("servers", server);
    server["os-extended-volumes:volumes_attached"]
        .as_array()
        .unwrap()
        .len()
}

#[test]
fn up_makes_everything_once_and_down_keeps_only_the_data() {
    let (rig, cluster) = (Rig::new(), file("", "[hosts.mon]\nroles = ['monitor']", ""));
    let daemon = rig.up(&cluster);
    assert_eq!(rig.names("servers"), ["demo-ctl", "demo-login", "demo-mon"]);
    assert_eq!(
        rig.names("security-groups"),
        ["demo-inside", "demo-portal", "demo-ssh"]
    );
    assert_eq!(
        (rig.all("floatingips").len(), rig.all("keypairs").len()),
        (2, 1)
    );
    assert_eq!(
        [attached(&rig, "demo-ctl"), attached(&rig, "demo-mon")],
        [3, 1]
    );
    let groups = |host| {
        rig.get("ports", host)["security_groups"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([groups("demo-login"), groups("demo-mon")], [2, 1]);
    let before = rig.inventory();
    assert_eq!(rig.changes(&cluster), [""; 0]);
    rig.up(&cluster);
    assert_eq!(rig.inventory(), before);

    create(&daemon, 0..5);
    rig.down(&cluster, false).unwrap();
    let volumes = rig.inventory();
    assert!(
        volumes.len() == 4 && volumes.iter().all(|path| path.starts_with("volumes/")),
        "{volumes:?}"
    );
    let requests = rig.cloud.requests();
    let stops = requests
        .iter()
        .filter(|request| request.body.get("os-stop").is_some());
    assert_eq!(stops.count(), 2, "the hosts with data are shut down first");

    rig.up(&cluster);
    assert!(
        volumes
            .iter()
            .all(|volume| rig.inventory().contains(volume))
            && rig.all("volumes").len() == 4
    );
    rig.down(&cluster, true).unwrap();
    assert_eq!(rig.inventory(), [""; 0]);
}

#[test]
fn down_leaves_another_cluster_and_finds_what_is_soft_deleted() {
    let rig = Rig::with(|settings| settings.soft_deletes = true);
    let keys = "network = 'private'\naccess = 'internal'\n[nodesets.cpu]\nburst = 2";
    create(&rig.up(&named("demo-2", keys)), 0..2);
    let (others, cluster) = (rig.inventory(), named("demo", keys));
    assert!(rig.all("floatingips").is_empty() && rig.all("routers").is_empty());
    create(&rig.up(&cluster), 0..2);
    rig.down(&cluster, true).unwrap();
    assert_eq!(rig.inventory(), others);
}

#[test]
fn down_names_what_it_could_not_remove() {
    let (rig, cluster) = (Rig::new(), plain());
    create(&rig.up(&cluster), 0..2);
    rig.inject(Fault::Lock("demo-cpu-1".into()));
    let said = format!("{:#}", rig.down(&cluster, true).unwrap_err());
    assert!(
        said.contains("can't delete the server demo-cpu-1") && said.contains("locked"),
        "{said}"
    );
    assert_eq!(rig.names("servers"), ["demo-cpu-1"]);
    rig.inject(Fault::Clear);
    rig.down(&cluster, true).unwrap();
    assert_eq!(rig.inventory(), [""; 0]);
}

#[test]
fn a_reply_that_is_lost_makes_nothing_twice() {
    let (rig, calm) = (Rig::new(), Rig::new());
    rig.misbehave("s.create", 12, Misbehaviour::LoseReply);
    rig.misbehave("servers.create", 2, Misbehaviour::LoseReply);
    for rig in [&rig, &calm] {
        rig.up(&plain());
    }
    assert_eq!(
        rig.cloud
            .requests()
            .iter()
            .filter(|request| request.lost)
            .count(),
        14
    );
    assert_eq!(
        rig.inventory().len(),
        calm.inventory().len(),
        "{:?}",
        rig.inventory()
    );
}

#[test]
fn a_new_image_is_a_rebuild_and_a_new_flavor_a_new_server() {
    let rig = Rig::new();
    let with = |keys: &str| {
        named(
            "demo",
            &format!(
                "[hosts.ctl]\nroles = ['control', 'accounting', 'storage']\n{keys}\n[nodesets.cpu]\nburst = 1"
            ),
        )
    };
    let lasting = || {
        Vec::from_iter(
            rig.inventory()
                .into_iter()
                .filter(|path| !path.starts_with("servers/")),
        )
    };
    rig.up(&with(""));
    let (first, kept) = (rig.get("servers", "demo-ctl"), lasting());

    let cluster = with("image = 'next'");
    assert_eq!(rig.changes(&cluster), ["change machine replace"]);
    let unagreed = rig.provider(&cluster).start(
        &cluster,
        &rig.provider(&cluster).plan(&with("")).unwrap(),
        &rig.notes,
    );
    assert!(
        unagreed
            .unwrap_err()
            .to_string()
            .contains("since it was planned")
    );
    rig.up(&cluster);
    let rebuilt = rig.get("servers", "demo-ctl");
    assert!(rebuilt["id"] == first["id"] && rebuilt["image"]["id"] != first["image"]["id"]);

    let provider = rig.provider(&cluster);
    let mut plan = provider.plan(&cluster).unwrap();
    assert!(plan.changes.is_empty());
    plan.changes.push((
        "ctl".into(),
        Change::new(Action::Change, Subject::Machine).cost(Cost::Replace),
    ));
    provider.start(&cluster, &plan, &rig.notes).unwrap();
    let requests = rig.cloud.requests();
    assert_eq!(
        requests
            .iter()
            .filter(|request| request.body.get("rebuild").is_some())
            .count(),
        2
    );

    rig.up(&with("machine_type = 'm1.large'\nboot_disk_size = '30GiB'"));
    let replaced = rig.get("servers", "demo-ctl");
    assert!(replaced["id"] != first["id"] && replaced["addresses"] == first["addresses"]);
    assert!(kept.iter().all(|path| lasting().contains(path)) && attached(&rig, "demo-ctl") == 4);
    rig.down(&cluster, true).unwrap();
    assert_eq!(rig.inventory(), [""; 0]);
}

#[test]
fn a_host_that_is_stopped_broken_or_deleted_comes_back_with_its_volumes() {
    let (rig, cluster) = (Rig::new(), plain());
    rig.up(&cluster);
    for fault in [Fault::Stop, Fault::Break, Fault::Delete] {
        rig.inject(fault("demo-ctl".into()));
        assert!(rig.changes(&cluster)[0].ends_with("machine live"));
        rig.up(&cluster);
        assert_eq!(rig.get("servers", "demo-ctl")["status"], "ACTIVE");
        assert_eq!(
            (attached(&rig, "demo-ctl"), rig.names("volumes")),
            (3, VOLUMES.map(String::from).into())
        );
    }
}

#[test]
fn rules_volumes_and_hosts_follow_the_file() {
    let rig = Rig::new();
    rig.up(&plain());
    let keys = "ssh_from = '192.0.2.0/24'\nhome_disk_size = '200GiB'\nnameservers = '192.0.2.53'";
    let cluster = file(keys, "[hosts.nfs]\nroles = ['login']", "");
    rig.up(&cluster);
    assert_eq!(
        (
            rig.changes(&cluster).len(),
            &rig.get("volumes", "demo-home")["size"]
        ),
        (0, &200.into())
    );
    let sources = rig
        .all("security-group-rules")
        .into_iter()
        .filter(|rule| rule["port_range_min"] == 22);
    assert_eq!(
        Vec::from_iter(sources.map(|rule| rule["remote_ip_prefix"].clone())),
        ["192.0.2.0/24"]
    );
    rig.refuses(&plain(), "can't shrink");
    rig.refuses(
        &file("network = 'private'", "", ""),
        "can't change its network",
    );

    let moved = "[hosts.ctl]\nroles = ['control', 'accounting']\n[hosts.nfs]\nroles = ['storage']\n[nodesets.cpu]\nburst = 1";
    rig.up(&named("demo", &format!("{keys}\n{moved}")));
    assert_eq!(rig.names("servers"), ["demo-ctl", "demo-nfs"]);
    assert_eq!(
        (attached(&rig, "demo-nfs"), rig.all("floatingips").len()),
        (1, 1)
    );
    assert_eq!(rig.names("volumes"), VOLUMES);
}

#[test]
fn what_the_cloud_lacks_is_named_before_anything_is_made() {
    let rig = Rig::new();
    rig.refuses(
        &file("", "machine_type = 'huge'", ""),
        "no flavor `huge`; the cloud has ",
    );
    rig.refuses(&file("", "image = 'old'", ""), "no image `old`");
    rig.refuses(&file("", "", "image = 'old'"), "no image `old`");
    rig.refuses(
        &file("zones = 'far'", "", ""),
        "no zone `far`; the cloud has nova",
    );
    rig.refuses(&file("network = 'hpc'", "", ""), "no network `hpc`");
    rig.refuses(
        &file("external_network = 'private'", "", ""),
        "no external network `private`",
    );
    rig.refuses(
        &file(
            "",
            "[hosts.mon]\nroles = ['monitor']\nmachine_type = 'bm.large'",
            "",
        ),
        "bare metal",
    );
    for (metric, limit) in [("cores", 1), ("floatingip", 1), ("gigabytes", 139)] {
        rig.quota(metric, limit);
        rig.refuses(
            &plain(),
            &format!(
                "`{metric}` needs {} more, and has {limit} of {limit} left",
                limit + 1
            ),
        );
        rig.inject(Fault::Clear);
    }
    assert_eq!(rig.inventory(), [""; 0]);

    rig.stockout("m1.small", 1);
    rig.refuses(&plain(), "No valid host");
    rig.inject(Fault::Clear);
    rig.quota("instances", 3);
    rig.up(&file("", "", "static = 2"));
    assert_eq!(rig.names("servers"), ["demo-ctl", "demo-login"]);
    assert!(rig.has_noted("too small for the static nodes: `instances` needs 2 more"));
}
