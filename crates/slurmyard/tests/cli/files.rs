//! The commands that need no cluster.

use crate::support::{Project, assert_has, assert_lacks};

const SMALL: &str = "[cluster]\nname = 'c'\n[nodesets.cpu]\nstatic = 2\n";

#[test]
fn init_writes_a_valid_file_and_never_overwrites_one() {
    let project = Project::empty();
    assert_has(&project.run("check").fails(2), "slurmyard init");
    project.run("init --name Not_Valid").fails(2);
    project.ok("init --name lab");
    assert_eq!(project.json("check")["cluster"], "lab");
    assert_has(&project.run("init full").fails(2), "already exists");
    assert_eq!(project.json("check")["nodes"], 2);
}

#[test]
fn every_command_shows_all_mistakes_and_changes_nothing() {
    let project = Project::with(&format!(
        "{SMALL}memroy = '2G'\n[partitions.p]\nnodesets = ['gpu']\n[slurm.conf]\nMaxArraySise = 1\n"
    ));
    for command in ["check", "render --out out", "plan", "up --yes"] {
        let said = project.run(command).fails(2);
        for part in [
            "cluster.toml:5",
            "memroy = '2G'",
            "`memory`",
            "cluster.toml:7",
            "cluster.toml:9",
            "MaxArraySize",
        ] {
            assert_has(&said, part);
        }
    }
    assert!(!project.path("state").exists() && !project.path("out").exists());

    let json: serde_json::Value =
        serde_json::from_str(&project.run("check --json").stdout).unwrap();
    assert_eq!(
        (&json["valid"], &json["problems"][0]["line"]),
        (&false.into(), &5.into())
    );
}

#[test]
fn a_huge_hostlist_is_refused_without_the_memory_for_it() {
    let project =
        Project::with("[cluster]\nname = 'c'\n[nodesets.cpu]\nnames = 'n[1-99999999999]'\n");
    let mut limited = project.program("sh");
    limited.args([
        "-c",
        r#"ulimit -v 200000; exec "$0" check"#,
        crate::support::binary(),
    ]);
    assert_has(
        &crate::support::Ran::from(limited.output().unwrap()).fails(2),
        "limit of 1000000 nodes",
    );
}

#[test]
fn render_writes_each_machines_files_with_secrets_masked() {
    let project = Project::empty();
    project.ok("init full");
    project.ok("render --out out");
    assert_has(
        &project.read("out/ctl/etc/slurm/slurm.conf"),
        "NodeName=demo-cpu-[0-1] ",
    );
    assert_has(
        &project.read("out/ctl/etc/slurm/slurmdbd.conf"),
        "StoragePass=<secret>\n",
    );
    assert_eq!(project.read("out/gpu01/etc/munge/munge.key"), "<secret>\n");
    assert!(
        project.path("out/login/etc/motd").exists() && !project.path("out/ctl/etc/motd").exists()
    );

    project.ok("render --out staging --host ctl --env staging");
    assert_has(
        &project.read("staging/ctl/etc/slurm/slurm.conf"),
        "NodeName=demo-staging-cpu-0 ",
    );
    assert!(!project.path("staging/login").exists());
    assert_has(
        &project.run("render --out out --host nobody").fails(2),
        "ctl,login,",
    );
}

#[test]
fn render_replaces_only_what_it_wrote() {
    let project = Project::with(SMALL);
    std::fs::create_dir_all(project.path("mine/ctl/notes")).unwrap();
    assert_has(
        &project.run("render --out mine").fails(2),
        "did not write it",
    );
    assert!(project.path("mine/ctl/notes").exists());
    project.ok("render --out out");
    project.ok("render --out out");
}

#[test]
fn the_manuals_name_the_public_commands_only() {
    let project = Project::empty();
    for command in [
        "completions bash",
        "completions zsh",
        "completions fish",
        "man",
    ] {
        let text = project.ok(command);
        assert_has(&text, "render");
        assert_lacks(&text, "supervise");
    }
    project.ok("man --out man");
    assert_has(&project.read("man/slurmyard-down.1"), "purge");
    assert!(project.json("schema")["properties"]["nodesets"].is_object());
}

#[test]
fn an_imported_slurm_conf_renders_the_same_nodes_and_partitions() {
    let lines = [
        "NodeName=c[01-16] NodeAddr=192.0.2.[1-16] CPUs=64 RealMemory=256000 MemSpecLimit=4000 Features=ib,avx Weight=5 Sockets=2 CoresPerSocket=16 ThreadsPerCore=2",
        "NodeName=g1 CPUs=8 RealMemory=9000 Gres=gpu:a100:4 TmpDisk=100",
        "PartitionName=main Nodes=c[01-16],g1 Default=YES MaxTime=2-00:00:00 DefMemPerCPU=1000 AllowGroups=staff",
        "PartitionName=gpu Nodes=g1 PriorityTier=9 OverSubscribe=EXCLUSIVE QOS=gpu",
    ];
    let project = Project::empty();
    let conf = format!("ClusterName=lab\nSlurmctldHost=head\n{}", lines.join("\n"));
    std::fs::write(project.path("slurm.conf"), conf).unwrap();
    let ran = project.run("import slurm-conf slurm.conf");
    assert_eq!(ran.stderr, "");
    project.write(&ran.ok());
    project.ok("render --out out --host head");
    let rendered = project.read("out/head/etc/slurm/slurm.conf");
    let is_record =
        |line: &&str| line.starts_with("NodeName=") || line.starts_with("PartitionName=");
    let records: Vec<Vec<&str>> = rendered
        .lines()
        .filter(is_record)
        .map(|line| line.split(' ').collect())
        .collect();
    assert_eq!(records.len(), lines.len());
    for (line, record) in lines.iter().zip(records) {
        assert!(
            line.split(' ').all(|word| record
                .iter()
                .any(|written| written.eq_ignore_ascii_case(word))),
            "{line}\n{record:?}"
        );
    }
    assert_has(
        &project.run("import blueprint slurm.conf").fails(2),
        "slurm.conf",
    );
}
