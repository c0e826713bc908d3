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
