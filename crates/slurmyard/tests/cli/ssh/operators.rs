//! Several operators, environments and secrets.

use std::fs;

use super::Site;
use crate::sandbox::wait;
use crate::support::{Project, assert_has, assert_lacks, eventually};

#[test]
#[ignore = "needs root"]
fn a_second_operator_needs_only_the_file_and_waits_for_the_first() {
    let site = Site::with_packages("head,n[1-2]", &[]);
    site.append("[files.licence]\npath = '/etc/licence'\nsecret.env = 'LICENCE'");
    let first = site
        .command("up")
        .env("LICENCE", "serial-1234")
        .spawn()
        .unwrap();
    assert_lacks(&wait(first).ok(), "serial");

    let second = Project::with(&site.read("cluster.toml"));
    fs::copy(site.path("ssh.conf"), second.path("ssh.conf")).unwrap();
    assert_has(
        &second.run("plan --exit-code").fails(0),
        "the cluster keeps its current value",
    );
    second.append(
        "[hooks.slow]\nhosts = 'n1'\nrun = 'touch /begun; until [ -e /go ]; do sleep 0.1; done'",
    );
    let up = second.spawn("up");
    eventually("0", || site.try_on("n1", "ls /begun").code.to_string());
    for other in ["up", "down --yes", "rotate"] {
        assert_has(&site.run(other).fails(1), &format!("(process {},", up.id()));
    }
    site.on("n1", "touch /go");
    wait(up).ok();
    assert_eq!(
        site.on("n2", "stat -c %a /etc/licence; cat /etc/licence"),
        "600\nserial-1234"
    );
    assert!(!second.path("state").exists());
    one_command_runs_on_many_machines(&site);
}

fn one_command_runs_on_many_machines(site: &Site) {
    let echoed = site.with_input("exec --on all --fanout 2 -- cat", "same");
    assert_eq!(echoed.ok(), "--- head,n[1-2] (3): exit 0\nsame");
    let odd = "id -un; [ $(hostname) != n1 ] || { echo oops >&2; exit 255; }";
    let ran = site.shell("--on cpu,control --user u1", odd);
    assert_eq!(
        (ran.code, &*ran.stdout),
        (
            1,
            "--- head,n2 (2): exit 0\nu1\n--- n1: exit 255\nu1\noops\n"
        )
    );
    assert_has(&site.run("exec --on n[1-3] -- true").fails(2), "\"n3\"");

    let late = site.run("exec --on n1 --json --timeout 1s -- sleep 4321");
    assert_has(&late.fails(1), r#""result": "timed_out""#);
    site.run("exec --on n2 --timeout 1s -- sleep 4321")
        .fails(124);
    let left = || site.run("exec --on cpu -- pgrep -cxf sleep.4321").stdout;
    eventually("--- n[1-2] (2): exit 1\n0\n", left);

    // A site's nodes are reached without their controller.
    site.cut_power("head");
    let said = site.run("exec --on all -- true").fails(1);
    assert_has(&said, "--- n[1-2] (2): exit 0\n--- head: unreachable\n");
}

#[test]
#[ignore = "needs root"]
fn environments_share_no_machine_or_secret_and_a_protected_one_asks_its_name() {
    let site = Site::with_packages("a,b", &[]);
    site.write(
        "cluster.name = 'lab'\nproviders.metal = { kind = 'ssh', ssh_config = 'ssh.conf' }\n\
         hosts.head = { roles = ['control', 'compute'], address = 'a' }\n\
         [env.staging]\n[env.production]\ncluster.protected = true\nhosts.head.address = 'b'",
    );
    site.ok("up --env staging");
    assert_has(&site.run("up").fails(1), "controls the cluster lab-staging");
    for agreement in ["--yes", "--confirm lab-staging"] {
        assert_has(
            &site
                .run(&format!("up --env production {agreement}"))
                .fails(1),
            "lab-production",
        );
    }
    site.on("b", "! systemctl is-active slurmctld");
    site.ok("up --env production --confirm lab-production");
    site.ok("up --env production");
    assert_eq!(site.ok("exec --env production -- srun hostname"), "b");
    let key = |machine| site.on(machine, "cat /etc/munge/munge.key");
    assert_ne!(key("a"), key("b"));

    site.edit("protected = true", "protected = false");
    for command in ["up", "down"] {
        assert_has(
            &site
                .run(&format!("{command} --env production --yes"))
                .fails(1),
            "--confirm",
        );
    }
}

#[test]
#[ignore = "needs root"]
fn secrets_are_rotated_under_a_running_job() {
    let site = Site::up("");
    let job = site.start_job("-w n1");
    let secrets = || {
        [
            ("n1", "cat /etc/munge/munge.key"),
            ("head", "sed -n s/^StoragePass=//p /etc/slurm/slurmdbd.conf"),
        ]
        .map(|(machine, script)| site.on(machine, script))
    };
    let old = secrets();
    let said = site.run("rotate").fails(0);
    for (old, new) in old.iter().zip(secrets()) {
        assert_ne!(*old, new);
        assert_lacks(&said, &new[..16]);
    }
    site.on("head", &format!("! mariadb -u slurm -p{} -e ''", old[1]));
    assert_eq!(site.user("srun -w n2 hostname"), "n2");
    site.ok("plan --exit-code");
    site.finish_job(&job);
}
