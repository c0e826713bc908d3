//! What a new user runs first.

use std::path::Path;

use crate::support::{Project, REPOSITORY, Ran, assert_has, binary, eventually};

#[test]
#[ignore = "needs root"]
fn the_demo_ends_with_an_mpi_job_in_sacct() {
    let project = Project::empty();
    let mut demo = project.program(&format!("{REPOSITORY}/scripts/demo"));
    demo.env("SLURMYARD", binary())
        .env("DEMO_DIR", project.path(""));
    let said = Ran::from(demo.output().unwrap()).ok();
    for part in ["demo-cpu-0", "demo-cpu-1", "COMPLETED"] {
        assert_has(&said, part);
    }
    assert_eq!(
        project.user("sacct -nXP -o user,nnodes,state"),
        "u1|2|COMPLETED"
    );
    let link = said.lines().find(|line| line.starts_with("https://"));
    let browser = crate::portal::Curl::log_in(&project, link.unwrap());
    eventually("hello-mpi", || {
        let found = browser.json("jobs?text=mpi&phase=completed");
        found["jobs"][0]["name"].as_str().unwrap_or_default().into()
    });
    assert_eq!(browser.json("me")["has_monitor"], true);
}

#[test]
#[ignore = "needs root"]
fn the_readmes_commands_end_with_a_job_in_sacct() {
    let readme = std::fs::read_to_string(format!("{REPOSITORY}/README.md")).unwrap();
    let (_, block) = readme.split_once("```sh\nslurmyard init").unwrap();
    let (block, _) = block.split_once("```").unwrap();
    let project = Project::empty();
    let said = type_in(&project, &format!("slurmyard init{block}"));
    assert_has(&said, "demo-cpu-1");
    assert_has(&said, "is down");
    project.ok("up");
    eventually("hostname|COMPLETED", || {
        project.user("sacct -nXP -o jobname,state")
    });
}

#[test]
#[ignore = "needs root"]
fn the_tutorial_works_as_written() {
    let page = std::fs::read_to_string(format!("{REPOSITORY}/docs/tutorial.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1);
    let commands = String::from_iter(blocks.map(|block| block.split_once("```").unwrap().0));
    let said = type_in(&Project::empty(), &commands);
    for part in [
        "\nlab-cpu-3\n",
        "TENANT",
        "broken: database on ctl",
        "is down",
    ] {
        assert_has(&said, part);
    }
}

/// Runs commands from the manual, which must all succeed.
#[track_caller]
fn type_in(project: &Project, commands: &str) -> String {
    let folder = Path::new(binary()).parent().unwrap().display();
    let mut shell = project.program("sh");
    shell.env("PATH", format!("{folder}:{}", host::command::PATH));
    Ran::from(shell.args(["-ec", commands]).output().unwrap()).ok()
}

#[test]
#[ignore = "needs root"]
fn every_feature_works_and_a_second_up_touches_nothing() {
    let project = Project::empty();
    project.ok("init full");
    project.ok("up --yes");

    let open =
        r#"for gpu in /dev/sandbox-gpu*; do cat $gpu 2>&1 | grep -c 'not permitted' || true; done"#;
    let job = format!(
        "srun --gres=gpu:a100:1,fpga:1 sh -c \"hostname; echo \\$SITE; {}\"",
        open.replace('$', "\\$")
    );
    assert_eq!(project.user(&job), "gpu01\nexample\n0\n1");
    eventually("start end", || {
        project.root("gpu01", "cut -d' ' -f1 /var/log/site-jobs.log | xargs")
    });
    assert_has(
        &project.root("gpu01", "cat /opt/site/slurm-version"),
        "slurm",
    );
    assert_has(&project.user("cat /etc/motd; tree --version"), "Welcome");
    assert_eq!(
        project.user("echo shared > /projects/note; srun -p debug -C small cat /projects/note"),
        "shared"
    );
    assert_has(
        &project.shell("--user u2", "srun -p debug true").fails(1),
        "not permitted",
    );
    assert_eq!(
        project
            .shell("--user u2", "sudo id -u; ssh gpu01 hostname")
            .ok(),
        "0\ngpu01"
    );
    assert_has(&project.user("scontrol show topology"), "SwitchName=spine");
    assert_has(
        &project.user("sacctmgr -nP show assoc account=lab format=parentname,grptres"),
        "science|cpu=64,gres/gpu=2",
    );

    let fingerprint = || {
        let script = "systemctl show -p MainPID munge ssh mariadb slurmdbd slurmctld slurmd; \
            find /etc /opt /var/lib/slurmyard/ledger.json -type f -printf '%p %T@ %i\n' | sort | md5sum";
        ["ctl", "login", "demo-cpu-0", "gpu01"].map(|machine| project.root(machine, script))
    };
    let before = fingerprint();
    assert_has(&project.ok("plan --exit-code"), "Nothing to change");
    let second = project.json("up");
    assert_eq!(
        (&second["changes"], &second["generation"]),
        (&serde_json::json!([]), &1.into())
    );
    assert_eq!(fingerprint(), before);
}

#[test]
#[ignore = "needs root"]
fn everything_runs_on_one_host() {
    let project = Project::empty();
    project.ok("init single");
    assert_eq!(project.json("up --yes")["probe"]["result"], "passed");
    let host = project.user("srun hostname");
    project.append("[slurm.conf]\nMaxArraySize = 77");
    assert_eq!(project.json("up")["probe"]["node"], host);
}
