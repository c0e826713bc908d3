//! Each mistake is told once, on its own line, and all of them in one run.

use super::*;

#[test]
fn a_problem_shows_file_line_text_cause_and_suggestion() {
    let problems = parse(&format!("{BASE}memroy = \"2G\""), None).unwrap_err();
    let expected = "\
error: unknown key `memroy` in `[nodesets.cpu]`
 --> cluster.toml:5:1
  |
5 | memroy = \"2G\"
  | ^^^^^^
  |
  = help: did you mean `memory`?";
    assert_eq!(problems.to_string(), expected);
    assert_eq!(
        serde_json::to_value(&problems).unwrap(),
        serde_json::json!([{
            "file": "cluster.toml",
            "line": 5,
            "column": 1,
            "text": "memroy = \"2G\"",
            "message": "unknown key `memroy` in `[nodesets.cpu]`",
            "help": "did you mean `memory`?",
        }])
    );
}

#[test]
fn every_kind_of_mistake_comes_in_one_run_in_file_order() {
    let found = problems(&format!(
        "{BASE}memory = 2GiB\n[partitions.p]\nnodesets = ['cpu', 'cpus']\nexclusive = 3\n\
         [users.a]\nuid = 2001\n[users.b]\nuid = 2001\nshel = '/bin/sh'"
    ));
    assert!(
        found[0].starts_with("5: ") && found[0].ends_with("`\"2GiB\"`"),
        "{found:?}"
    );
    assert_eq!(
        found[1..],
        [
            "7: there is no nodeset `cpus`; did you mean `cpu`?",
            "8: expected true or false, found a number; write `true` or `false`",
            "12: the id 2001 already belongs to the user `a`; set a different `uid`",
            "13: unknown key `shel` in `[users.b]`; did you mean `shell`?",
        ]
    );
}

#[test]
fn one_mistake_does_not_cascade() {
    let file = |nodeset: &str| {
        format!(
            "[cluster]\nname = 'demo'\n{nodeset}\n[partitions.p]\nnodesets = 'cpu'\n\
             [switches.s]\nnodes = 'demo-cpu-0'\n[hooks.h]\nrun = 'true'\nhosts = 'demo-cpu-0'"
        )
    };
    refused_alone(
        &file("[nodeset.cpu] #!!\nstatic = 1"),
        "did you mean `nodesets`?",
    );
    refused_alone(
        &file("[nodesets.cpu]\nstatc = 1 #!!"),
        "did you mean `static`?",
    );
    refused_alone(
        &file("[nodesets.cpu]\ncount = 1 #!!"),
        "did you mean `static`?",
    );
    refused_alone(
        &file("[nodesets.cpu]\nstatic = 'one' #!!"),
        "expected a whole number",
    );
    refused_alone(
        &file("[nodesets.cpu]\nstatic = one #!!"),
        "put it in quotes",
    );
    refused_alone(&file("[nodesets.cpu #!!\nstatic = 1"), "`]`");
    refused_alone(
        &file("[[nodesets.cpu]] #!!\nstatic = 1"),
        "expected a table",
    );
    refused_alone(
        &file("[hosts.cpu]\nroles = 'comput' #!!"),
        "did you mean `compute`?",
    );
    let bad_name = file("[nodesets.cpu]\nstatic = 1").replace("'demo'", "'Demo' #!!");
    refused_alone(&bad_name, "can't contain `D`");
}

#[test]
fn output_is_bounded_and_harmless() {
    let keys: String = (0..5000).map(|i| format!("k{i} = 1\n")).collect();
    let found = problems(&format!("{BASE}{keys}"));
    assert_eq!(found.len(), 101);
    assert!(found[100].contains("more mistakes than the 100 shown"));

    let long = "x".repeat(100_000);
    let text = format!("{BASE}\"\\u001b[2J{long}\" = 1\ncpus = 1 # \u{1b}[2J{long}");
    let shown = parse(&text, None).unwrap_err().to_string();
    assert!(shown.len() < 2000 && !shown.contains('\u{1b}'), "{shown}");
}

#[test]
fn machines() {
    let long = "n".repeat(57);
    refused(
        &format!("[nodesets.{long}] #!!\nstatic = 1"),
        "can have at most 63 characters",
    );
    refused(
        "[nodesets.big_mem] #!!\nstatic = 1",
        "can't be named `demo-big_mem-0`",
    );
    refused("[nodesets.ALL] #!!\nstatic = 1", "reserved by Slurm");
    refused("[nodesets.b] #!!", "has no `static`");
    refused(
        "[nodesets.b]\nnames = 'n[1-99999999999]' #!!",
        "limit of 1000000 nodes",
    );
    refused(
        "[nodesets.b]\nstatic = 999_999 #!!",
        "limit of 1000000 nodes",
    );
    refused("[nodesets.b]\nnames = 'n[3-1]' #!!", "runs backwards");
    refused("[nodesets.b]\nnames = 'localhost' #!!", "reserved by Slurm");
    refused(
        "[nodesets.b]\nnames = 'demo-cpu-[0-1]' #!!",
        "already the name of a node of `cpu`",
    );
    refused(
        "[nodesets.b]\nnames = 'ctl' #!!",
        "already the name of a host",
    );
    refused(
        "[nodesets.b]\nstatic = 1 #!!\nnames = 'n[1-3]'",
        "`names` lists 3",
    );
    refused(
        "[nodesets.ctl] #!!\nstatic = 1",
        "both a nodeset and a machine",
    );
    refused(
        "memory = '1G'\nreserved_memory = '1G' #!!",
        "no memory for jobs",
    );
    refused("gres = { gpu = 1 } #!!", "`gpus = 2`");
    refused("provider = 'metal' #!!", "there is no provider `metal`");
    refused(
        "[hosts.h]\nroles = 'login'\ncpus = 2 #!!",
        "only for a host that runs jobs",
    );
    refused(
        "[hosts.ctl]\nroles = 'login' #!!",
        "no host has the `control` role",
    );
    refused_alone("[cluster]\nname = 'a'", "the cluster has no nodes");
    refused_alone("[cluster] #!!\n[nodesets.a]\nstatic = 1", "has no `name`");
}

#[test]
fn partitions() {
    let with = |more: &str| format!("[partitions.p]\nnodesets = 'cpu'\n{more}");
    refused(
        &with("[nodesets.b] #!!\nstatic = 1"),
        "`b` is in no partition",
    );
    refused(&with("[partitions.q] #!!"), "has no `nodesets`");
    refused(&with("default = false #!!"), "no partition is the default");
    let second = "default = true\n[partitions.q]\nnodesets = 'cpu'\ndefault = true #!!";
    refused(&with(second), "`p` is already the default");
    refused(
        &with("max_time = '1h'\ndefault_time = '2h' #!!"),
        "longer than `max_time`",
    );
    refused(&with("allow_groups = 'x' #!!"), "there is no group `x`");
    refused(&with("allow_accounts = 'x' #!!"), "there is no account `x`");
    refused(&with("qos = 'nromal' #!!"), "did you mean `normal`?");
    refused(
        &with("max_time = 5\nslurm.maxtime = 5 #!!"),
        "set the same thing",
    );
}

#[test]
fn people() {
    refused("[users.slurm] #!!", "system user or group");
    refused("[users.u]\nuid = 999 #!!", "reserved for the system");
    refused("[users.u]\nuid = 65534 #!!", "reserved for the system");
    refused("[users.u]\ngroups = 'sudo' #!!", "`sudo = true`");
    refused("[users.u]\nhome = '/etc' #!!", "is a system folder");
    refused(
        "[users.u]\n[users.v]\nhome = '/home/u' #!!",
        "already the home of `u`",
    );
    refused("[users.u]\n[groups.u] #!!", "private group");
    refused(
        "[users.u]\nuid = 2001\n[groups.g]\ngid = 2001 #!!",
        "belongs to the user `u`",
    );
    refused("[users.first.last] #!!", "[users.\"first.last\"]");
    refused(
        "[users.a]\n[users.b]\nrenamed_from = 'a' #!!",
        "`a` is still a user or a group",
    );
    refused(
        "[users.b]\nrenamed_from = 'a'\n[users.c]\nrenamed_from = 'a' #!!",
        "already renamed to `b`",
    );
}

#[test]
fn a_near_miss_of_a_declared_name_is_not_taken_for_a_new_one() {
    for (declared, typo) in [
        ("physics", "phyiscs"),
        ("physics", "physcs"),
        ("lab", "lba"),
        ("ml-lab", "ml_lab"),
    ] {
        let meant = format!("did you mean `{declared}`?");
        for table in ["accounts", "groups"] {
            let file = format!("[{table}.{declared}]\n[users.u]\n{table} = ['{typo}']");
            refused(&format!("{file} #!!"), &meant);
            cluster(&format!("{file}\n[{table}.{typo}]"));
        }
    }
    for (declared, sibling) in [
        ("lab1", "lab2"),
        ("proj12", "proj21"),
        ("group", "group2"),
        ("team-a", "team-b"),
        ("a-team", "b-team"),
        ("lab", "lib"),
        ("cs", "sc"),
    ] {
        let file = format!("[accounts.{declared}]\n[users.u]\naccounts = ['{sibling}']");
        assert!(cluster(&file).accounting.accounts.contains_key(sibling));
    }
}

#[test]
fn accounting() {
    refused("[accounts.Lab] #!!", "can't contain `L`");
    refused("[accounts.root] #!!", "top-level account");
    refused("[accounts.a]\nparent = 'b' #!!", "there is no account `b`");
    refused(
        "[accounts.a]\nparent = 'b' #!!\n[accounts.b]\nparent = 'a'",
        "its own ancestor",
    );
    refused(
        "[accounts.a]\nqos = 'x' #!!\ndefault_qos = 'normal'",
        "there is no QOS `x`",
    );
    refused(
        "[qos.x]\n[users.u]\ndefault_qos = 'x' #!!",
        "may not use its default QOS",
    );

    let inherits = "[qos.x]\n[accounts.a]\nqos = 'x'\ndefault_qos = 'x'\n[accounts.b]\nparent = 'a'\n\
                    [users.u]\naccounts = 'b'\n";
    cluster(&format!("{inherits}default_qos = 'x'"));
    refused(&format!("{inherits}qos = 'normal' #!!"), "omits `x`");
}

#[test]
fn shares_files_and_scripts() {
    for path in ["/", "/etc", "/usr", "/var", "/var/lib/x", "/tmp", "/run/x"] {
        refused(
            &format!("[shares.s]\npath = '{path}' #!!"),
            "a system folder",
        );
    }
    refused(
        "[shares.a]\npath = '/d'\n[shares.b]\npath = '/d/' #!!",
        "has the same path",
    );
    refused(
        "[shares.a]\npath = '/home/a' #!!",
        "inside the share `home`",
    );
    refused(
        "[shares.a]\npath = '/d'\nowner = 'x' #!!",
        "there is no user `x`",
    );

    let file = |path| format!("[files.f]\ncontent = ''\npath = '{path}' #!!");
    refused(&file("/etc/slurm//slurm.conf"), "written by slurmyard");
    refused(&file("/etc/munge/munge.key"), "written by slurmyard");
    refused(&file("/etc/slurm"), "is a system path");
    refused(&file("/home/u/x"), "is on a share");

    refused("[hooks.h] #!!", "has no `run`");
    refused(
        "[hooks.h]\nrun = 'a'\nsource = 'b' #!!",
        "can't both be set",
    );
    refused("[hooks.h]\nsource = 'no/such/file' #!!", "does not exist");
    refused(
        "[hooks.h]\nrun = 'a'\nnodesets = [] #!!",
        "selects no machine",
    );
    refused(
        "[hooks.h]\nrun = 'a'\nhosts = 'clt' #!!",
        "did you mean `ctl`?",
    );
    refused(
        "[epilog.e]\nrun = 'a'\nscope = 'controller'\nnodesets = 'cpu' #!!",
        "no nodeset",
    );
}

#[test]
fn switches() {
    let with = |more: &str| format!("[switches.a]\nnodesets = 'cpu'\n[switches.b]\n{more}");
    refused(
        "[switches.a] #!!\nnodes = 'demo-cpu-0'",
        "`demo-cpu-1` are on no switch",
    );
    refused(
        &with("nodes = 'demo-cpu-1' #!!"),
        "already on the switch `a`",
    );
    refused(&with("nodes = 'n1' #!!"), "there is no node `n1`");
    refused(&with("nodes = 'n[1-99999999999]' #!!"), "far more nodes");
    refused(
        &with("switches = 'a'\n[switches.c]\nswitches = 'a' #!!"),
        "already under `b`",
    );
    refused(
        &with("switches = ['a', 'c'] #!!\n[switches.c]\nswitches = 'b'"),
        "under itself",
    );
    refused(&with("switches = 'b' #!!"), "under itself");
}

#[test]
fn slurm_keys() {
    let conf = |more: &str| format!("[slurm.conf]\n{more} #!!");
    refused(&conf("MaxArraySze = 1"), "did you mean `MaxArraySize`?");
    refused(
        &conf("ConstrainCores = true"),
        "move the key to `[slurm.cgroup]`",
    );
    refused(&conf("MaxArraySize = 1\nmaxarraysize = 2"), "the same key");
    refused(&conf("clustername = 'x'"), "set `name` in `[cluster]`");
    refused("[slurm.dbd]\nStoragePass = 'x' #!!", "set by slurmyard");
    refused("slurm.RealMemory = 1 #!!", "set `memory`");
    refused(
        "[slurm.cgroup]\nCgroupAutomount = true #!!",
        "was removed in Slurm",
    );

    let prolog = "[prolog.p]\nrun = 'true'\nscope = 'task'\n[slurm.conf]\n";
    cluster(&format!("{prolog}Prolog = '/p'"));
    refused(
        &format!("{prolog}taskprolog = '/p' #!!"),
        "to run `[prolog.p]`",
    );

    let old = BASE.replace("[nodesets", "os = 'debian-12'\n[nodesets");
    refused_alone(
        &format!("{old}{}", conf("HashPlugin = 'x'")),
        "the cluster has 22.05",
    );
}
