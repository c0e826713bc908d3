//! What valid files resolve to.

use std::fmt::Write;
use std::time::Duration;

use slurm::{TimeLimit, Version};

use super::*;
use crate::{Gpus, Machine, Setting, templates};

fn roles(cluster: &Cluster) -> Vec<String> {
    let hosts = cluster.hosts.iter().map(|host| {
        let roles: Vec<_> = host.roles.iter().map(|role| role.name()).collect();
        format!("{}: {}", host.name, roles.join(" "))
    });
    hosts.collect()
}

fn settings(settings: &[Setting]) -> Vec<String> {
    settings
        .iter()
        .map(|setting| format!("{}={}", setting.key, setting.value))
        .collect()
}

#[test]
fn the_shortest_file_implies_the_rest() {
    let cluster = cluster("");
    assert_eq!(roles(&cluster), ["ctl: control accounting storage"]);
    assert_eq!(cluster.nodesets[0].nodes, ["demo-cpu-0", "demo-cpu-1"]);
    let [batch] = &cluster.partitions[..] else {
        panic!()
    };
    assert_eq!((&*batch.name, batch.default), ("batch", true));
    assert_eq!(batch.nodesets, ["cpu"]);
    let [home] = &cluster.shares[..] else {
        panic!()
    };
    assert_eq!(
        (&*home.name, &*home.path, home.mode),
        ("home", "/home", 0o755)
    );
    assert_eq!(cluster.os, None);
}

#[test]
fn the_controller_takes_only_the_roles_that_no_host_has() {
    let implied = cluster("[hosts.db]\nroles = 'accounting'");
    assert_eq!(roles(&implied), ["ctl: control storage", "db: accounting"]);
    let declared = cluster("[hosts.nfs]\nroles = 'storage'\n[hosts.head]\nroles = 'control'");
    assert_eq!(
        roles(&declared),
        ["nfs: storage", "head: control accounting"]
    );
}

#[test]
fn a_compute_host_is_one_machine_and_a_nodeset() {
    let cluster = valid(&templates::render("single", "demo").unwrap()).cluster;
    let [set] = &cluster.nodesets[..] else {
        panic!()
    };
    assert_eq!((&*set.name, set.memory_mib), ("head", Some(2048)));
    assert_eq!(set.nodes, ["head"]);
    assert_eq!(cluster.partitions[0].nodesets, ["head"]);
    assert_eq!(cluster.machines().count(), 1);
}

#[test]
fn the_full_template_resolves() {
    let cluster = valid(&templates::render("full", "demo").unwrap()).cluster;
    let gpu = &cluster.nodesets[1];
    assert_eq!(gpu.nodes, ["gpu01"]);
    let model = Some("a100".to_owned());
    assert_eq!(gpu.gpus, Some(Gpus { count: 2, model }));
    assert_eq!(gpu.gres["fpga"], 1);
    assert_eq!(cluster.switches[0].nodes, ["demo-cpu-0", "demo-cpu-1"]);
    assert_eq!(cluster.switches[2].switches, ["rack1", "rack2"]);
    assert_eq!(
        cluster.partitions[0].max_time,
        Some(TimeLimit::Minutes(2880))
    );
    assert_eq!(settings(&cluster.partitions[1].slurm), ["OverTimeLimit=5"]);
    assert_eq!(cluster.shares[1].mode, 0o2775);
    assert_eq!(cluster.packages[0].on.roles, ["login"]);
    assert_eq!(cluster.hooks[1].timeout, Duration::from_secs(60));

    let wanted = cluster.accounting;
    assert!(wanted.accounts.keys().eq(["general", "lab", "science"]));
    assert_eq!(wanted.accounts["lab"].parent.as_deref(), Some("science"));
    assert_eq!(wanted.accounts["lab"].association.limits.gpus, Some(2));
    assert_eq!(wanted.qos["urgent"].per_user.running_jobs, Some(1));
    assert_eq!(wanted.users["u2"].accounts, ["general"]);
}

#[test]
fn tables_keep_file_order_and_the_first_partition_is_the_default() {
    let cluster = cluster(
        "[partitions.z]\nnodesets = 'cpu'\ndefault = false\n[nodesets.a]\nstatic = 1\n\
         [partitions.m]\nnodesets = 'a'\n[partitions.b]\nnodesets = 'a'",
    );
    let partitions = cluster
        .partitions
        .iter()
        .map(|one| (&*one.name, one.default));
    assert!(partitions.eq([("z", false), ("m", true), ("b", false)]));
    assert!(
        cluster
            .nodesets
            .iter()
            .map(|set| &set.name)
            .eq(["cpu", "a"])
    );
}

#[test]
fn ids_that_are_left_out_come_from_the_name() {
    // FNV-1a's published values: 0xe40c292c for "a", and 0xbf9cf968 for "foobar".
    let cluster = cluster("[users.other]\n[users.a]\ngroups = ['foobar', 'a']");
    assert_eq!(cluster.users[1].uid, 30_000 + 0xe40c_292c_u32 % 30_000);
    assert_eq!(cluster.users[1].groups, ["foobar"]);
    assert_eq!(cluster.users[1].home, "/home/a");
    let groups = Vec::from_iter(cluster.groups.iter().map(|group| (&*group.name, group.gid)));
    assert_eq!(groups, [("foobar", 30_000 + 0xbf9c_f968_u32 % 30_000)]);
}

#[test]
fn names_with_one_hash_each_get_an_id() {
    let uids = |file| Vec::from_iter(cluster(file).users.iter().map(|user| user.uid));
    assert_eq!(uids("[users.user712]"), [46824]);
    assert_eq!(uids("[users.user499]\n[users.user712]"), [46824, 46825]);
    assert_eq!(
        uids("[users.user499]\n[users.u]\nuid = 46824"),
        [46825, 46824]
    );
}

#[test]
fn scripts_run_by_order_and_then_by_place_in_the_file() {
    let cluster = cluster(
        "[hooks.late]\nrun = 'a'\nwhen = 'after'\norder = 1\n[hooks.z]\nrun = 'b'\n\
         [hooks.y]\nrun = '''\n\n  #!/bin/bash\nc\n'''\n[hooks.first]\nrun = 'd'\norder = 10",
    );
    let names = cluster.hooks.iter().map(|hook| &hook.name);
    assert!(names.eq(["first", "z", "y", "late"]));
    assert_eq!(cluster.hooks[1].script, "#!/bin/sh\nset -e\nb\n");
    assert_eq!(cluster.hooks[2].script, "#!/bin/bash\nc\n");
}

#[test]
fn files_may_share_a_path_exactly_when_they_share_no_machine() {
    let machines = "[roles.own]\n[nodesets.gpu]\nnames = 'g1'\nroles = 'own'\n[hosts.a]\nroles = ['login', 'compute']\n\
                    [hosts.b]\nroles = ['login', 'own']\n";
    let selectors = [
        "",
        "roles = 'control'",
        "roles = 'storage'",
        "roles = 'login'",
        "roles = 'compute'",
        "roles = 'own'",
        "nodesets = 'cpu'",
        "nodesets = 'gpu'",
        "nodesets = 'a'",
        "hosts = 'a'",
        "hosts = 'b'",
        "hosts = 'ctl'",
        "hosts = 'demo-cpu-0'",
        "hosts = ['demo-cpu-1', 'g1']",
    ];
    for (one, other) in selectors
        .iter()
        .flat_map(|one| selectors.map(|other| (one, other)))
    {
        let apart = format!(
            "{BASE}{machines}[files.x]\npath = '/x'\ncontent = ''\n{one}\n\
             [files.y]\npath = '/y'\ncontent = ''\n{other}"
        );
        let cluster = valid(&apart).cluster;
        let has_both = |machine: Machine<'_>| cluster.files.iter().all(|f| f.on.matches(&machine));
        let is_refused = parse(&apart.replace("/y", "/x"), None).is_err();
        assert_eq!(
            is_refused,
            cluster.machines().any(has_both),
            "{one} and {other}"
        );
    }
}

#[test]
fn a_switch_over_no_nodes_is_dropped() {
    let cluster = cluster(
        "[nodesets.off]\nstatic = 0\n[switches.top]\nswitches = ['a', 'b']\n\
         [switches.a]\nnodes = 'demo-cpu-[0-1]'\n[switches.b]\nnodesets = 'off'",
    );
    assert!(
        cluster
            .switches
            .iter()
            .map(|switch| &switch.name)
            .eq(["top", "a"])
    );
    assert_eq!(cluster.switches[0].switches, ["a"]);
}

#[test]
fn slurm_keys_take_any_case_and_any_kind_of_value() {
    let cluster = cluster(
        "[slurm.conf]\nmaxarraysize = 10_001\nPROLOGFLAGS = ['Alloc', 'X11']\nEpilog = ['/a', '/b']\n\
         [slurm.cgroup]\nConstrainSwapSpace = false\nAllowedRAMSpace = 99.5",
    );
    let conf = [
        "MaxArraySize=10001",
        "PrologFlags=Alloc,X11",
        "Epilog=/a",
        "Epilog=/b",
    ];
    assert_eq!(settings(&cluster.slurm.conf), conf);
    let cgroup = ["ConstrainSwapSpace=NO", "AllowedRAMSpace=99.5"];
    assert_eq!(settings(&cluster.slurm.cgroup), cgroup);
}

#[test]
fn keys_are_checked_again_for_the_slurm_that_a_host_has() {
    let loaded = valid(&format!(
        "{BASE}[slurm.conf]\nMaxArraySize = 1\nhashplugin = 'hash/sha3'"
    ));
    assert_eq!(loaded.check_slurm_version(Version::new(24, 11)), Ok(()));
    let found = lines(&loaded.check_slurm_version(Version::new(22, 5)).unwrap_err());
    assert_eq!(found.len(), 1);
    assert!(found[0].starts_with("7: `HashPlugin` needs Slurm 24.05, and the cluster has 22.05"));
}

#[test]
fn a_later_problem_points_at_its_key_or_the_nearest_parent() {
    let loaded = valid(&format!("{BASE}memory = '9T'"));
    let at = |path: &[&str]| lines(&loaded.problem_at(path, "cause".into(), "fix".into()));
    assert_eq!(at(&["nodesets", "cpu", "memory"]), ["5: cause; fix"]);
    assert_eq!(at(&["nodesets", "cpu", "cpus"]), ["3: cause; fix"]);
    assert_eq!(at(&["hosts", "ctl", "memory"]), ["0: cause; fix"]);
}

#[test]
fn thousands_of_tables_load() {
    let mut text = "[cluster]\nname = 'big'\n".to_owned();
    for i in 0..2000 {
        let (uid, parent) = (100_000 + i, i + 1);
        writeln!(
            text,
            "[nodesets.s{i}]\nstatic = 50\n[partitions.p{i}]\nnodesets = 's{i}'\n\
             [switches.w{i}]\nnodes = 'big-s{i}-[0-49]'\n[accounts.a{i}]\nparent = 'a{parent}'\n\
             [users.u{i}]\nuid = {uid}\naccounts = 'a{parent}'\n\
             [files.f{i}]\npath = '/etc/motd'\ncontent = ''\nnodesets = 's{i}'"
        )
        .unwrap();
    }
    let cluster = valid(&text).cluster;
    assert_eq!(cluster.machines().count(), 100_001);
    assert_eq!(cluster.accounting.accounts.len(), 2001);
}
