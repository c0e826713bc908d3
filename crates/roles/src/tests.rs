//! Tests of whole machines' resources, and the helpers that the other tests of this crate use.

use host::{Cgroups, Cpus, Desired, Facts};
use proto::{Cloud, Platform, Sandbox};
use slurm::Version;
use spec::{Cluster, Os};

use crate::{DesiredCluster, Inputs, Secrets, packages, shortfalls};

const NODES: &str = "[nodesets.cpu]\nnames = 'n[1-3]'\n";

fn parse(more: &str) -> Result<Cluster, spec::Problems> {
    let text = format!("[cluster]\nname = 'c'\n{more}");
    spec::parse(&text, "cluster.toml".as_ref(), None).map(|loaded| loaded.cluster)
}

pub(crate) fn server() -> Facts {
    Facts {
        cpus: Cpus {
            sockets: 2,
            cores_per_socket: 4,
            threads_per_core: 2,
            restricted: false,
        },
        memory_mib: 64_000,
        ..crate::image::server(Os::Debian13)
    }
}

/// A `server` with another operating system.
pub(crate) fn server_with(os: &str) -> Facts {
    let os = os.into();
    Facts { os, ..server() }
}

pub(crate) fn sandbox() -> Platform {
    let sandbox = Sandbox {
        shares_dir: "/shares".into(),
        operator_key: None,
    };
    Platform {
        sandbox: Some(sandbox),
        ..Platform::default()
    }
}

/// Every machine is a `server`, but n2 is `odd`.
fn with_desired_cluster<T>(
    cluster: &Cluster,
    odd: &Facts,
    slurm: Version,
    with: impl FnOnce(&DesiredCluster<'_>) -> T,
) -> T {
    let usual = server();
    let inputs = Inputs {
        cluster,
        id: "id",
        inherited: &Default::default(),
        platform: &sandbox(),
        facts: &|name| if name == "n2" { odd } else { &usual },
        secrets: &Secrets::masked(),
        slurm,
    };
    with(&DesiredCluster::new(inputs))
}

fn controller(more: &str, odd: &Facts, slurm: Version) -> Desired {
    let cluster = parse(more).unwrap();
    with_desired_cluster(&cluster, odd, slurm, |desired_cluster| {
        desired_cluster.desired(&cluster.machines().next().unwrap())
    })
}

/// The lines of the controller's slurm.conf that start with any of these.
fn conf(more: &str, odd: &Facts, starts: &[&str]) -> Vec<String> {
    let desired = controller(more, odd, Version::new(24, 11));
    text_of(&desired, "/etc/slurm/slurm.conf")
        .lines()
        .filter(|line| starts.iter().any(|start| line.starts_with(start)))
        .map(String::from)
        .collect()
}

#[test]
fn a_node_with_two_percent_less_memory_is_told_as_it_is() {
    let odd = Facts {
        memory_mib: 62_720,
        ..server()
    };
    let cpus = "CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2";
    assert_eq!(
        conf(NODES, &odd, &["NodeName=n2", "NodeName=n3", "Partition"]),
        [
            format!("NodeName=n2 NodeAddr=n2 {cpus} RealMemory=62073 MemSpecLimit=3103"),
            format!("NodeName=n3 NodeAddr=n3 {cpus} RealMemory=63360 MemSpecLimit=3168"),
            "PartitionName=batch Nodes=n[1-3] Default=YES DefMemPerCPU=3685".into(),
        ]
    );
}

#[test]
fn declaring_more_than_a_node_has_names_that_node() {
    let cluster = parse(&format!("{NODES}memory = 63000\ncpus = 32")).unwrap();
    let (usual, odd) = (
        server(),
        Facts {
            memory_mib: 62_720,
            ..server()
        },
    );
    let found = shortfalls(&cluster, &Platform::default(), &|name| {
        if name == "n2" { &odd } else { &usual }
    });
    assert_eq!(
        found
            .iter()
            .map(|shortfall| &shortfall.message)
            .collect::<Vec<_>>(),
        [
            "n2 can give 62720 MiB, and this asks for 63000",
            "n1 can give 16 CPUs, and this asks for 32"
        ]
    );
}

#[test]
fn the_sites_keys_replace_ours_but_keep_what_the_cluster_needs() {
    let theirs = "[slurm.conf]\nreturntoservice = 2\nSlurmctldParameters = 'rl_enable'\n\
        PropagateResourceLimits = 'NONE'\nDefMemPerNode = 100\nInteractiveStepOptions = '--pty sh'";
    let starts = [
        "Return",
        "SlurmctldParam",
        "Propagate",
        "Interactive",
        "Partition",
    ];
    assert_eq!(
        conf(&format!("{NODES}{theirs}"), &server(), &starts),
        [
            "SlurmctldParameters=enable_configless,rl_enable",
            "ReturnToService=2",
            "PropagateResourceLimits=NONE",
            "InteractiveStepOptions=\"--pty sh\"",
            "PartitionName=batch Nodes=n[1-3] Default=YES",
        ]
    );
}

#[test]
fn a_new_node_restarts_the_controller_only_on_old_releases() {
    let key = |nodes: &str, version| {
        let desired = controller(nodes, &server(), version);
        desired
            .services()
            .find(|service| service.name == "slurmctld")
            .unwrap()
            .restart_key
            .clone()
    };
    let more = NODES.replace('3', "4");
    assert_eq!(
        key(NODES, Version::new(24, 11)),
        key(&more, Version::new(24, 11))
    );
    assert_ne!(
        key(NODES, Version::new(22, 5)),
        key(&more, Version::new(22, 5))
    );
}

#[test]
fn what_a_node_cannot_enforce_is_named() {
    let lacks = |more: &str, odd: &Facts| -> Vec<String> {
        let all = with_desired_cluster(
            &parse(more).unwrap(),
            odd,
            Version::new(24, 11),
            |desired_cluster| desired_cluster.limitations(),
        );
        all.into_iter()
            .map(|limitation| {
                limitation
                    .what
                    .split(' ')
                    .take(2)
                    .collect::<Vec<_>>()
                    .join(" ")
            })
            .collect()
    };
    assert_eq!(lacks(NODES, &server()), [""; 0]);
    assert_eq!(
        lacks(&format!("{NODES}cpus = 17"), &server()),
        ["cores are"]
    );
    let bare = Facts {
        cgroups: Cgroups::Missing,
        unlimited_memlock: false,
        ..server()
    };
    assert_eq!(
        lacks(NODES, &bare),
        ["cores are", "memory is", "an SSH", "locked memory"]
    );
    assert_eq!(
        conf(NODES, &bare, &["Proctrack"]),
        ["ProctrackType=proctrack/linuxproc"]
    );
}

#[test]
fn a_site_cannot_claim_a_file_that_we_write() {
    let full = spec::templates::render("full", "c").unwrap();
    let cluster = spec::parse(&full, "cluster.toml".as_ref(), None)
        .unwrap()
        .cluster;
    let mut paths = std::collections::BTreeSet::new();
    with_desired_cluster(
        &cluster,
        &server(),
        Version::new(24, 11),
        |desired_cluster| {
            for machine in cluster.machines() {
                paths.extend(
                    desired_cluster
                        .desired(&machine)
                        .files()
                        .map(|file| file.path.clone()),
                );
            }
        },
    );
    paths.retain(|path| {
        parse(&format!(
            "{NODES}[files.mine]\npath = '{path}'\ncontent = ''"
        ))
        .is_ok()
    });
    assert_eq!(Vec::from_iter(paths), ["/etc/motd"]);
}

/// `head`, with every role but compute, and `n[1-3]`, all reached by SSH.
pub(crate) fn site(more: &str) -> Cluster {
    let hosts = "[providers.metal]\nkind = 'ssh'\n[hosts.head]\nroles = ['control']\n";
    parse(&format!("{hosts}{NODES}{more}")).unwrap_or_else(|problems| panic!("{problems}"))
}

/// What a site's machine should have, if all are like `facts`. They are 192.0.2.1 and up.
pub(crate) fn on_site(cluster: &Cluster, facts: &Facts, machine: &str) -> Desired {
    let numbered = cluster.machines().zip(1..);
    let platform = Platform {
        addresses: numbered
            .map(|(machine, number)| (machine.name.into(), format!("192.0.2.{number}")))
            .collect(),
        ..Platform::default()
    };
    on_platform(cluster, &platform, facts, machine)
}

pub(crate) fn on_platform(
    cluster: &Cluster,
    platform: &Platform,
    facts: &Facts,
    machine: &str,
) -> Desired {
    let inputs = Inputs {
        cluster,
        id: "id",
        inherited: &Default::default(),
        platform,
        facts: &|_| facts,
        secrets: &Secrets::masked(),
        slurm: packages::slurm_version(cluster, facts).unwrap(),
    };
    let machine = cluster
        .machines()
        .find(|candidate| candidate.name == machine)
        .unwrap();
    DesiredCluster::new(inputs).desired(&machine)
}

pub(crate) fn text_of(desired: &Desired, end: &str) -> String {
    let files = desired.files().filter(|file| file.path.ends_with(end));
    files.map(|file| file.content.text()).collect()
}

#[test]
fn jobs_get_automounts_in_the_way_that_their_release_allows() {
    let cluster = site("[shares.home]\npath = '/home'\ntype = 'existing'");
    let on = |os: &str, machine, file| text_of(&on_site(&cluster, &server_with(os), machine), file);
    assert!(on("debian-13", "head", "job_container.conf").contains("Shared=true"));
    assert!(!on("debian-13", "n1", "/Prolog").contains("automounts"));
    assert!(!on("debian-12", "head", "job_container.conf").contains("Shared"));
    assert!(on("debian-12", "n1", "/Prolog").contains("automounts '/home'\n"));
}

#[test]
fn x11_is_left_out_where_slurm_would_refuse_it() {
    let flags = |more: &str| conf(&format!("{NODES}{more}"), &server(), &["PrologFlags"]);
    assert_eq!(flags(""), ["PrologFlags=Contain,X11"]);
    assert_eq!(
        flags("[slurm.conf]\nProctrackType = 'proctrack/linuxproc'"),
        ["PrologFlags=Contain"]
    );
}

#[test]
fn mariadb_listens_outside_only_for_another_hosts_controller() {
    let bound = |more, os: &str, machine| {
        let text = text_of(
            &on_site(&site(more), &server_with(os), machine),
            "-slurmyard.cnf",
        );
        let mut lines = text.lines();
        lines.find_map(|line| line.strip_prefix("bind_address=").map(String::from))
    };
    let apart = "[hosts.store]\nroles = ['accounting']";
    assert_eq!(bound("", "rocky-9", "head").unwrap(), "127.0.0.1");
    assert_eq!(bound(apart, "rocky-9", "store").unwrap(), "192.0.2.2");
    assert_eq!(
        bound(apart, "debian-13", "store").unwrap(),
        "127.0.0.1,192.0.2.2"
    );
}

#[test]
fn shares_are_never_exported_to_a_clouds_whole_network() {
    let google =
        "[providers.google]\nkind = 'gce'\nproject = 'some-project'\nregion = 'us-central1'\n";
    let cluster = parse(&format!("{google}[nodesets.cpu]\nburst = 2")).unwrap();
    let cloud = Cloud {
        networks: vec!["10.0.0.0/16".into()],
        ..Cloud::default()
    };
    let platform = Platform {
        cloud: Some(cloud),
        ..Platform::default()
    };
    let desired = on_platform(&cluster, &platform, &server(), cluster.control_host());
    let exports = text_of(&desired, ".exports");
    assert!(
        exports.contains("/home ") && !exports.contains("10.0.0.0"),
        "{exports}"
    );
    assert!(
        desired
            .services()
            .any(|service| service.name == "slurmyard-exports")
    );
}
