//! Imports of whole configurations, and of damaged ones.

use std::fs;
use std::path::Path;

use spec::Cluster;

use super::*;

type Importer = fn(&Path) -> Result<Imported>;

/// The first file is the one imported.
fn attempt(importer: Importer, files: &[(&str, &str)]) -> Result<Imported> {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
        fs::write(dir.path().join(name), text).unwrap();
    }
    importer(&dir.path().join(files[0].0))
}

fn import(importer: Importer, files: &[(&str, &str)]) -> (Cluster, String) {
    let Imported { file, .. } = attempt(importer, files).unwrap();
    (
        spec::parse(&file, Path::new("x.toml"), None)
            .unwrap()
            .cluster,
        file,
    )
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

const CONF: &str = r#"clustername=Lab   # the name
SlurmctldHost=head(192.0.2.1)
AccountingStorageHost=db.example.org
SCHEDULERPARAMETERS=bf_continue,\
defer
AuthType=auth/slurm
FastSchedule=1
Prolog=/a
Prolog=/b
NodeName=DEFAULT Procs=8 RealMemory=1000
Include /etc/slurm/%c/nodes.conf
NodeSet=fast Feature=ib
PartitionName=DEFAULT MaxTime=1-0
PartitionName=all1 Nodes=c[1-4],g1,head Default=YES AllowGroups=staff
PartitionName=quick nodes=fast,c1 maxtime=30 State=DOWN
"#;
const NODES: &str = "NodeName=c[1-4] NodeAddr=192.0.2.[11-14]
NodeName=DEFAULT RealMemory=2000
NodeName=g1 Feature=\"ib,big\" Gres=gpu:a100:2,fpga:1K Sockets=2
NodeName=head CPUs=2
NodeName=spare
";

#[test]
fn includes_defaults_nodesets_and_neighbours_are_read() {
    let (cluster, file) = import(
        slurm_conf,
        &[
            ("slurm.conf", CONF),
            ("lab/nodes.conf", NODES),
            (
                "gres.conf",
                "NodeName=g1 Name=gpu File=/dev/nvidia[0-1] Cores=0-3",
            ),
            ("cgroup.conf", "constrainswapspace=no"),
            (
                "topology.conf",
                "SwitchName=s1 Nodes=c[1-4],g1,head\nSwitchName=s2 Nodes=spare\nSwitchName=top Switches=s[1-2]",
            ),
        ],
    );
    let nodesets = cluster.nodesets.iter().map(|set| {
        (
            set.nodes.join(" "),
            set.cpus.unwrap(),
            set.memory_mib.unwrap(),
        )
    });
    let expected = [
        ("head", 2, 2000),
        ("c1", 8, 1000),
        ("c2 c3 c4", 8, 1000),
        ("g1", 8, 2000),
    ];
    assert_eq!(
        Vec::from_iter(nodesets),
        expected.map(|(nodes, cpus, memory)| (nodes.into(), cpus, memory))
    );
    assert_eq!(cluster.partitions[1].nodesets, ["c", "g"]);
    assert_eq!(
        (cluster.control_host(), cluster.accounting_host()),
        ("head", "db")
    );
    assert_eq!(cluster.switches.len(), 2);
    assert_has(
        &file,
        &[
            "SchedulerParameters = \"bf_continue,defer\"",
            "Prolog = [\"/a\", \"/b\"]",
            "addresses = \"192.0.2.[12-14]\"",
            "fpga = 1024",
            "model = \"a100\"",
            "max_time = \"1-0\"",
            "max_time = 30",
            "AllowGroups = \"staff\"",
            "ConstrainSwapSpace = \"no\"",
            "slurm.conf:6: `AuthType` of [slurm.conf] is left out",
            "slurm.conf:7: `FastSchedule`",
            "nodes.conf:5: spare: left out",
            "slurm.conf:15: `State`",
            "gres.conf:1: `Cores` is left out",
            "the switch s2 is left out",
        ],
    );
}

#[test]
fn a_malformed_file_gets_its_line_and_cause() {
    for (text, said) in [
        ("A=1\nB", "slurm.conf:2: expected Key=value at the start"),
        ("\nA=\"x", "slurm.conf:2: the quote of `A` is never closed"),
        ("Include slurm.conf", "the file includes itself"),
        (
            "Include gone",
            "slurm.conf:1: the included file gone does not exist",
        ),
        ("NodeName=n[3-", "slurm.conf:1: NodeName:"),
        ("NodeName=n[1-99999999999]", "slurm.conf:1: NodeName:"),
        (
            "NodeName=n1\nNodeName=n[1-2]",
            "slurm.conf:2: the node n1 is declared twice",
        ),
        (
            "NodeName=n[1-3] NodeAddr=a[1-2]",
            "NodeName has 3 nodes, but NodeAddr has 2",
        ),
        (
            "NodeName=n1\nPartitionName=p Nodes=n2",
            "slurm.conf:2: there is no node or NodeSet n2",
        ),
        ("", "no node that is in a partition"),
    ] {
        assert_has(
            &attempt(slurm_conf, &[("slurm.conf", text)])
                .unwrap_err()
                .to_string(),
            &[said],
        );
    }
    assert_has(
        &attempt(blueprint, &[("b.yaml", "a: 1\nb: [")])
            .unwrap_err()
            .to_string(),
        &["b.yaml:2:"],
    );
    assert_has(
        &attempt(ansible, &[("hosts", "[a]\nh1 oops")])
            .unwrap_err()
            .to_string(),
        &["hosts:2: expected name=value"],
    );
}

const VARIABLES: &str = "
cores: 4
slurm_config: { ClusterName: lab, KillWait: '{{ wait | default(3) }}', SchedulerParameters: [defer, bf_continue] }
slurm_nodes:
  - { name: 'w[01-02]', CPUs: '{{ cores }}', RealMemory: 900 }
  - { CPUs: 2, name: w3, NodeAddr: \"{{ hostvars['w3'].inner }}\", RealMemory: 900 }
slurm_partitions:
  - { name: main, Default: YES, Nodes: \"{{ groups['slurmexechosts'] }}\" }
slurmdbd_config: { StoragePass: 'hunter2#', PurgeJobAfter: 12months }
slurm_upgrade: true
";

#[test]
fn an_inventory_gives_roles_addresses_and_the_roles_variables() {
    let ini = "[slurmservers]\nhead ansible_host=192.0.2.1\n[cpu]\nw[01:02]\nw3 ansible_host=192.0.2.3 inner='198.51.100.3'\n\
               [slurmexechosts:children]\ncpu\n[all:vars]\nansible_user=admin";
    let yaml = "all:\n vars: {ansible_user: admin}\n children:\n  ctl: {hosts: {head: {ansible_host: 192.0.2.1, slurm_roles: [controller]}}}\n  \
                slurmexechosts: {hosts: {'w[01:02]': ~, w3: {ansible_host: 192.0.2.3, inner: 198.51.100.3}}}";
    for inventory in [("hosts", ini), ("hosts.yml", yaml), ("HOSTS.YML", yaml)] {
        let (cluster, file) = import(
            ansible,
            &[
                inventory,
                ("group_vars/all/slurm.yml", VARIABLES),
                ("group_vars/all/vault", "$ANSIBLE_VAULT;1.1"),
            ],
        );
        assert_eq!(cluster.hosts[0].address.as_deref(), Some("192.0.2.1"));
        assert_eq!(
            (cluster.nodesets[0].nodes.len(), cluster.nodesets[0].cpus),
            (2, Some(4))
        );
        assert_eq!(cluster.nodesets[1].internal_addresses, ["198.51.100.3"]);
        assert_has(
            &file,
            &[
                "user = \"admin\"",
                "PurgeJobAfter",
                "defer,bf_continue",
                "`KillWait` is left out",
                "`StoragePass`",
                "slurm_upgrade",
                "Ansible Vault",
            ],
        );
        assert!(!file.contains("hunter2"));
    }
}

const INI: &str = r#"[slurmservers]
head
[all:vars]
limit=90
slurm_config={"ClusterName": "lab", "KillWait": "{{ limit }}"}
slurm_nodes=[{"name": "w[1-4]", "CPUs": 16}]
slurm_partitions=[{'name': 'all4', 'Nodes': 'w[1-4]'}, {'name': 'two', 'Nodes': 'w[3-4]', 'Default': True}]
"#;

#[test]
fn an_ini_inventory_may_hold_the_roles_tables_and_lists() {
    let (cluster, file) = import(ansible, &[("hosts", INI)]);
    assert_eq!((&*cluster.name, cluster.nodesets.len()), ("lab", 2));
    assert_has(
        &file,
        &["KillWait", "90", "[partitions.all4]", "default = true"],
    );
    assert!(!file.contains("left out"), "{file}");
}

#[test]
fn an_inventory_without_usable_nodes_is_told_why() {
    for (new, cause) in [
        ("SLURM_NODES=", "does not set `slurm_nodes`"),
        (
            "slurm_nodes={{ found | list }}\nx=",
            "can't evaluate `slurm_nodes`",
        ),
    ] {
        let failed = attempt(ansible, &[("hosts", &INI.replace("slurm_nodes=", new))]);
        assert_has(&failed.unwrap_err().to_string(), &[cause]);
    }
}

const BLUEPRINT: &str = "
vars: { project_id: some-project, deployment_name: lab, region: us-east1, zone: us-east1-b, size: '3', stray: 1 }
deployment_groups:
- modules:
  - { id: home, source: modules/file-system/filestore, settings: { local_mount: /home, size_gb: 1024 } }
  - { id: apps, source: modules/file-system/pre-existing-network-storage, settings: { server_ip: filer, remote_mount: /x, local_mount: /apps } }
  - id: gpu_nodeset
    source: community/modules/compute/schedmd-slurm-gcp-v6-nodeset
    settings:
      node_count_static: $(vars.size)
      machine_type: n1-standard-8
      enable_spot_vm: true
      guest_accelerator: [{ type: nvidia-tesla-t4, count: 2 }]
      startup_script: \"echo $(date)\\necho two\"
      subnetwork_self_link: $(net.link)
  - { id: p, source: community/modules/compute/schedmd-slurm-gcp-v6-partition, use: [gpu_nodeset], settings: { partition_name: gpu, suspend_time: 60 } }
  - { id: ctl, source: community/modules/scheduler/schedmd-slurm-gcp-v6-controller, use: [p] }
  - { id: board, source: modules/monitoring/dashboard }
";

#[test]
fn a_blueprint_becomes_a_cluster_on_gce() {
    let (cluster, file) = import(blueprint, &[("b.yaml", BLUEPRINT)]);
    assert_eq!(
        (
            cluster.nodesets[0].statics(),
            cluster.nodesets[0].nodes.len()
        ),
        (3, 13)
    );
    assert!(cluster.gce.unwrap().nodesets["gpu"].has_gpus() && cluster.partitions[0].exclusive);
    assert_eq!((cluster.hooks.len(), cluster.shares.len()), (1, 2));
    assert_has(
        &file,
        &[
            "spot = true",
            "static = 3",
            "idle_timeout = \"60s\"",
            "filer:/x",
            "size_gb",
            "`subnetwork_self_link` is left out",
            "no equivalent of dashboard",
            "stray",
        ],
    );
}

/// Mutates sound files. `FUZZ_ROUNDS` runs it for longer.
#[test]
fn any_input_gives_an_error_or_a_file_that_passes_check() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(600, |count| count.parse().unwrap());
    let conf = CONF.replace("Include /etc/slurm/%c/nodes.conf\n", NODES);
    let seeds: [(Importer, &str); 4] = [
        (slurm_conf, &conf),
        (slurm_conf, &conf),
        (
            ansible,
            &VARIABLES.replace("{{ groups['slurmexechosts'] }}", "ALL"),
        ),
        (blueprint, BLUEPRINT),
    ];
    let odd = [
        "[",
        "]",
        "-",
        ",",
        "=",
        "\"",
        "\\",
        "#",
        "\n",
        " ",
        ":",
        "0",
        "99999999999",
        "é",
        "\0",
        "{{",
        "$(",
        "ALL",
        "DEFAULT",
        "[1-3]",
        "'",
    ];
    let (mut state, mut imported) = (0x9e37_79b9_7f4a_7c15_u64, 0);
    let mut below = |limit: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for round in 0..rounds {
        let (importer, seed) = seeds[round % seeds.len()];
        let mut text = Vec::from_iter(seed.chars());
        for _ in 0..=below(4) {
            let (start, from) = (below(text.len()), below(text.len()));
            let end = (start + below(6)).min(text.len());
            let new = match below(2) {
                0 => Vec::from_iter(odd[below(odd.len())].chars()),
                _ => text[from..(from + below(30)).min(text.len())].into(),
            };
            text.splice(start..end, new);
        }
        let text = String::from_iter(text);
        if let Ok(Imported { file, .. }) = attempt(importer, &[("in.yml", &text)]) {
            assert!(
                spec::parse(&file, Path::new("x.toml"), None).is_ok(),
                "{text}\n{file}"
            );
            imported += 1;
        }
        for word in text
            .split([' ', '=', '\n'])
            .filter(|word| word.contains('['))
        {
            if let Ok(names) = slurm::hostlist::expand(word, 1000) {
                assert_eq!(
                    slurm::hostlist::expand(&slurm::hostlist::fold(&names), 1000).as_ref(),
                    Ok(&names),
                    "{word}"
                );
            }
        }
    }
    assert!(imported > rounds / 10, "only {imported} were imported");
}

#[test]
fn a_partition_may_be_named_all() {
    let conf = "ClusterName=c\nSlurmctldHost=head\nNodeName=n[1-2] CPUs=4\n\
        PartitionName=all Nodes=ALL Default=YES MaxTime=60\n";
    let (cluster, _) = import(slurm_conf, &[("slurm.conf", conf)]);
    let partitions = cluster.partitions.iter();
    assert_eq!(
        Vec::from_iter(
            partitions.map(|partition| (&*partition.name, partition.max_time.is_some()))
        ),
        [("all", true)]
    );
}

#[test]
fn a_missing_cluster_name_is_pointed_out() {
    let conf = "SlurmctldHost=head\nNodeName=n1\nPartitionName=p Nodes=n1";
    let (_, file) = import(slurm_conf, &[("slurm.conf", conf)]);
    assert_has(&file, &["no cluster name is set"]);
}

#[test]
fn a_no_break_space_after_a_colon_is_pointed_out() {
    let hosts = "slurmservers:\n  hosts:\n    head:\n      ansible_host:\u{a0}192.0.2.1\n";
    let Err(error) = attempt(ansible, &[("hosts.yml", hosts)]) else {
        panic!("the address was dropped");
    };
    assert_has(&error.to_string(), &["hosts.yml:4:20", "U+00A0"]);
}
