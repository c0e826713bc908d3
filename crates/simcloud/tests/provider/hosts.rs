//! The network, the hosts and their disks.

use serde_json::json;
use slurmyard_simcloud::Hypervisor;
use slurmyard_simcloud::gce::{Existing, Fault, Misbehaviour};

use crate::rig::{Rig, metadata};

const NODES: &str = "[nodesets.cpu]\nstatic = 1\n";
const LOGIN: &str = "[hosts.login]\nroles = 'login'\n";

fn with_a_network() -> Rig {
    Rig::with(|settings| {
        settings.existing.push(Existing::Network {
            network: "projects/my-project/global/networks/campus".into(),
            subnetwork: "projects/my-project/regions/us-central1/subnetworks/hpc".into(),
            range: "10.9.0.0/20".into(),
        });
    })
}

#[test]
fn a_plan_makes_nothing_and_a_second_up_has_nothing_to_do() {
    let rig = Rig::new();
    let cluster = rig.file("demo", &format!("{NODES}{LOGIN}"));
    assert!(
        rig.changes(&cluster)
            .contains(&"add disk demo-state live".into())
    );
    assert!(rig.cloud.inventory().is_empty());
    rig.misbehave("insert", None, Some(3), Misbehaviour::LoseReply);
    let first = rig.up(&cluster);
    assert_eq!(rig.changes(&cluster), [""; 0]);
    let made = rig.cloud.inventory();
    assert_eq!(rig.up(&cluster).plan.cloud, first.plan.cloud);
    assert_eq!(rig.cloud.inventory(), made);
    assert_eq!(*rig.notes.0.lock().unwrap(), [""; 0]);

    let provider = rig.provider(&cluster);
    let machines = provider.machines().unwrap().into_iter();
    let machines =
        Vec::from_iter(machines.map(|machine| (machine.name, machine.controls, machine.running)));
    assert_eq!(
        machines,
        [("ctl".into(), true, true), ("login".into(), false, true)]
    );
    let (platform, controller) = (
        provider.plan(&cluster).unwrap().platform,
        rig.get("instances", "demo-ctl"),
    );
    assert_eq!(
        controller["networkInterfaces"][0]["networkIP"],
        platform.addresses["ctl"]
    );
    assert!(metadata(&controller, "startup-script").contains("place home/share /home"));
    assert!(rig.get("instances", "demo-login")["serviceAccounts"].is_null());
    let open = rig
        .all("firewalls")
        .into_iter()
        .filter(|firewall| !firewall["sourceRanges"].is_null());
    let open = Vec::from_iter(open.map(|firewall| firewall["allowed"].clone()));
    assert_eq!(open, [json!([{"IPProtocol": "tcp", "ports": ["22"]}])]);
}

#[test]
fn slurm_is_told_of_the_least_machine() {
    let rig = Rig::new();
    let cluster = rig.nodes(
        "static = 1\nmachine_type = ['n2-highmem-2', 'n2-highcpu-8']\n[nodesets.gpu]\nburst = 1\n\
         machine_type = 'a2-highgpu-2g'",
    );
    for plan in [
        rig.provider(&cluster).plan(&cluster),
        providers::preview(&cluster),
    ] {
        let least = plan.unwrap().cloud_machines;
        assert_eq!(
            (least["cpu"].cpus.count(), least["cpu"].memory_mib),
            (2, 7536)
        );
        assert_eq!(least["gpu"].gpus, ["a100", "a100"]);
    }
}

#[test]
fn the_preflight_names_all_that_is_missing_and_makes_nothing() {
    let rig = Rig::new();
    let cluster = rig.file("demo", &format!("image = 'family/absent'\n{NODES}"));
    rig.inject(Fault::DisableApi);
    assert!(
        rig.refusal(&cluster)
            .contains("gcloud services enable compute.googleapis.com")
    );
    rig.inject(Fault::Clear);
    rig.by_hand(
        "POST",
        "global/networks",
        &json!({"name": "demo", "autoCreateSubnetworks": false}),
    );
    rig.inject(Fault::Deny("compute.routers.create".into()));
    rig.inject(Fault::Quota {
        metric: "N2_CPUS".into(),
        limit: 2,
    });
    let refusal = rig.refusal(&cluster);
    for words in [
        "compute.routers.create",
        "N2_CPUS has room for 2, of the 4",
        "family/absent",
        "network demo exists",
    ] {
        assert!(refusal.contains(words), "{refusal}");
    }
    assert!(
        rig.refusal(&rig.nodes("static = 1\nmachine_type = 'n2-standard-3'"))
            .contains("not offered")
    );
    assert_eq!(rig.cloud.inventory().len(), 1);
}

#[test]
fn too_little_quota_for_static_nodes_is_only_told() {
    let rig = Rig::new();
    rig.inject(Fault::Quota {
        metric: "INSTANCES".into(),
        limit: 4,
    });
    rig.up(&rig.nodes("static = 8"));
    assert!(rig.notes.0.lock().unwrap()[0].contains("INSTANCES"));
}

#[test]
fn an_up_that_failed_halfway_is_taken_up() {
    let rig = Rig::new();
    let cluster = rig.nodes("static = 1");
    rig.misbehave(
        "instances.insert",
        None,
        Some(1),
        Misbehaviour::FailOperation,
    );
    assert!(rig.refusal(&cluster).contains("can't make the VM demo-ctl"));
    rig.up(&cluster);
    assert_eq!(
        (rig.changes(&cluster), rig.calls("routers.insert")),
        (vec![], 1)
    );
}

#[test]
fn a_replaced_controller_keeps_its_address_and_its_disks() {
    let rig = Rig::new();
    rig.up(&rig.file("demo", NODES));
    let data = || {
        ["demo-state", "demo-accounting", "demo-home"]
            .map(|name| rig.get("disks", name)["id"].clone())
    };
    let (old, disks) = (rig.get("instances", "demo-ctl"), data());
    let larger = rig.file(
        "demo",
        &format!("{NODES}[hosts.ctl]\nroles = 'control'\nmachine_type = 'n2-standard-8'"),
    );
    assert_eq!(rig.changes(&larger), ["change machine replace"]);
    let unasked =
        rig.provider(&larger)
            .start(&larger, &providers::preview(&larger).unwrap(), &rig.notes);
    assert!(unasked.is_err() && rig.get("instances", "demo-ctl") == old);
    rig.up(&larger);
    let new = rig.get("instances", "demo-ctl");
    assert_ne!(new["id"], old["id"]);
    assert_eq!(
        new["networkInterfaces"][0]["networkIP"],
        old["networkInterfaces"][0]["networkIP"]
    );

    let moved = rig.file("demo", &format!("{NODES}[hosts.state]\nroles = 'control'"));
    assert!(
        rig.changes(&moved)
            .contains(&"remove machine replace".into())
    );
    rig.up(&moved);
    assert_eq!(
        (rig.names("instances"), rig.names("addresses")),
        (vec!["demo-state".into()], vec!["demo-state".into()])
    );
    assert_eq!(
        rig.get("instances", "demo-state")["disks"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
    assert_eq!(data(), disks);
}

#[test]
fn what_needs_no_replacement_gets_none() {
    let rig = Rig::new();
    rig.up(&rig.file("demo", &format!("{NODES}{LOGIN}")));
    let id = rig.get("instances", "demo-ctl")["id"].clone();
    rig.inject(Fault::Stop("demo-ctl".into()));
    let keys = "ssh_from = '192.0.2.0/24'\ntrusted_ranges = '10.1.0.0/16'\nhome_disk_size = '200G'\nlabels.a = 'b'";
    let cluster = rig.file("demo", &format!("{keys}\n{NODES}"));
    assert!(
        rig.changes(&cluster)
            .iter()
            .all(|change| change.ends_with("live"))
    );
    rig.up(&cluster);
    let vm = rig.get("instances", "demo-ctl");
    assert_eq!(
        [&vm["id"], &vm["status"], &vm["labels"]["a"]],
        [&id, &json!("RUNNING"), &json!("b")]
    );
    assert_eq!(rig.get("disks", "demo-home")["sizeGb"], "200");
    assert_eq!(
        rig.get("firewalls", "demo-ssh")["sourceRanges"],
        json!(["192.0.2.0/24"])
    );
    assert_eq!(
        (rig.names("instances").len(), rig.names("addresses").len()),
        (1, 1)
    );

    assert!(
        rig.refusal(&rig.file("demo", NODES))
            .contains("can't shrink")
    );
    for (keys, words) in [
        ("range = '10.1.0.0/16'", "its range"),
        ("zones = 'us-central1-c'", "can't move"),
    ] {
        let refusal =
            rig.refusal(&rig.file("demo", &format!("home_disk_size = '200G'\n{keys}\n{NODES}")));
        assert!(refusal.contains(words), "{refusal}");
    }
    let mut other_system = cluster.clone();
    other_system.os = Some(spec::Os::Debian12);
    assert!(rig.refusal(&other_system).contains("was made by debian-13"));
    rig.up(&rig.file("demo", &format!("home_disk_size = '200G'\n{NODES}")));
    assert!(rig.get("firewalls", "demo-inside")["sourceRanges"][0].is_null());
}

#[test]
fn iap_needs_no_public_address_and_the_host_key_comes_from_google() {
    let rig = with_a_network();
    let cluster = rig.file(
        "demo",
        &format!("access = 'iap'\nsubnetwork = 'hpc'\n{NODES}"),
    );
    rig.up(&cluster);
    assert!(rig.names("routers").is_empty());
    assert!(rig.get("instances", "demo-ctl")["networkInterfaces"][0]["accessConfigs"].is_null());
    assert_eq!(
        rig.get("firewalls", "demo-ssh")["sourceRanges"],
        json!(["35.235.240.0/20"])
    );
    rig.cloud.with(|cloud| {
        let guest = cloud.guests().next().unwrap();
        for (key, value) in [
            ("hostkeys/ssh-ed25519", "AAAAC3Nz"),
            ("hostkeys/ssh-rsa", "A\n* ssh-rsa B"),
        ] {
            assert!(cloud.publish(&guest, key, Some(value.into())));
        }
    });
    // The command is only looked at.
    let ssh = format!("{:?}", rig.provider(&cluster).ssh("ctl", None).unwrap());
    for words in [
        "start-iap-tunnel demo-ctl 22",
        "StrictHostKeyChecking=yes",
        "key/operator",
        "10.9.",
    ] {
        assert!(ssh.contains(words), "{ssh}");
    }
    let known = rig
        .places("first")
        .state
        .join("gce/known_hosts/my-project.demo-ctl");
    assert_eq!(
        std::fs::read_to_string(known).unwrap(),
        "demo-ctl ssh-ed25519 AAAAC3Nz\n"
    );
}

#[test]
fn a_second_operator_adds_a_key_beside_the_firsts() {
    let rig = Rig::new();
    let cluster = rig.nodes("static = 1");
    rig.up(&cluster);
    rig.cloud.with(|cloud| {
        let guest = cloud.guests().next().unwrap();
        assert!(cloud.publish(&guest, "hostkeys/ssh-ed25519", Some("AAAAC3Nz".into())));
    });
    let rehearsal = providers::gce::Rehearsal {
        endpoint: rig.cloud.endpoint(),
        endpoint_inside: rig.cloud.endpoint(),
        metadata: (std::net::Ipv4Addr::LOCALHOST, 1),
        // ssh connects to nothing.
        proxy_command: "false".into(),
        shares_dir: "/shared".into(),
    };
    let second = providers::gce::provider(
        &cluster,
        rig.places("second"),
        &Default::default(),
        Some(rehearsal),
    )
    .unwrap();
    let error = second.command("ctl", &["true".into()]).unwrap_err();
    assert!(
        error.to_string().contains("waiting for SSH to ctl"),
        "{error:#}"
    );
    let key = |operator| {
        std::fs::read_to_string(rig.places(operator).state.join("gce/key/operator.pub")).unwrap()
    };
    let keys = metadata(&rig.get("instances", "demo-ctl"), "ssh-keys");
    assert_eq!(
        keys + "\n",
        format!("root:{}root:{}", key("first"), key("second"))
    );
    assert_eq!(rig.changes(&cluster), [""; 0]);
}

#[test]
fn a_site_gets_nodes_and_no_hosts() {
    let rig = with_a_network();
    let cluster = rig.file(
        "demo",
        "subnetwork = 'hpc'\n[providers.site]\nkind = 'ssh'\n[hosts.head]\nroles = 'control'\n\
         [nodesets.near]\nnames = 'cn1'\n[nodesets.far]\nprovider = 'g'\nburst = 2",
    );
    let daemon = rig.up(&cluster);
    let provider = rig.provider(&cluster);
    assert!(provider.borrows_machines() && daemon.pool().is_remote && daemon.plan.pools.len() == 1);
    assert_eq!(provider.machines().unwrap().len(), 2);
    assert_eq!(
        provider
            .plan(&cluster)
            .unwrap()
            .platform
            .cloud
            .unwrap()
            .networks,
        ["10.9.0.0/20"]
    );
    assert_eq!(rig.changes(&cluster), [""; 0]);
    daemon.create(daemon.launch([0]));
    assert_eq!(
        (rig.names("instances"), rig.names("firewalls")),
        (vec!["demo-far-0".into()], vec!["demo-inside".into()])
    );
    provider.destroy(false, &rig.notes).unwrap();
    assert!(rig.cloud.inventory().is_empty());
}
