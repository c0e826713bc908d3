//! Deploying to machines that exist, and changing them.

use std::fs;
use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};

use super::Site;
use crate::sandbox::wait;
use crate::support::{REPOSITORY, assert_has, assert_lacks, eventually};

/// Kills every connection of an `up` once it has said this, and gives what it says then.
fn cut_ssh(site: &Site, at: &str) -> String {
    let mut up = site.spawn("up");
    let mut lines = BufReader::new(up.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(
        lines.any(|line| line.contains(at)),
        "`up` never said {at:?}"
    );
    for thread in fs::read_dir(format!("/proc/{}/task", up.id()))
        .unwrap()
        .flatten()
    {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child in children.split_whitespace() {
            let _ = kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::KILL);
        }
    }
    let said = Vec::from_iter(lines).join("\n");
    assert_eq!(wait(up).code, 1, "{said}");
    said
}

#[test]
#[ignore = "needs root"]
fn bare_machines_become_a_cluster_though_ssh_is_cut() {
    let site = Site::bare("head,n1", "debian-13");
    site.edit("'n[1-2]'\ncpus = 1\nmemory = '1G'", "'n1'");
    site.on("n1", "! command -v python3 munged sudo");
    assert_has(&site.ok("plan"), "n1: add packages");
    site.on("n1", "test ! -e /var/lib/slurmyard");

    for step in ["installing ", "slurmdbd to start", "slurmd to start"] {
        assert_has(&cut_ssh(&site, step), "the connection ended");
    }
    assert_eq!(site.json("up")["probe"]["result"], "passed");
    let cpus = &site.json("status")["nodes"][0]["cpus"];
    assert_eq!(cpus.to_string(), site.on("n1", "nproc"));

    let source = fs::read_to_string(format!("{REPOSITORY}/examples/hello-mpi.c")).unwrap();
    site.with_input("exec --user u1 -- tee hello.c", &source)
        .ok();
    assert_has(
        &site.user("mpicc -o hello hello.c; srun -n2 -O -J hello ./hello"),
        "n1",
    );
    eventually("COMPLETED", || {
        site.user("sacct -nXP --name=hello -o state")
    });
}

#[test]
#[ignore = "needs root"]
fn a_second_up_touches_nothing_and_down_gives_the_machines_back() {
    let site = Site::with_packages("head,n[1-2]", &[]);
    let everywhere = |script| ["head", "n1", "n2"].map(|machine| site.on(machine, script));
    site.on("n1", "echo 192.0.2.9 printer >> /etc/hosts; mungekey -c; chown munge: /etc/munge/munge.key; systemctl start munge");
    // Backups of the user database, and the times of password changes, are the system's own.
    let settings = "find /etc /usr/local -type f ! -name '*-' ! -name '*.lock' ! -name 'sub?id' -exec md5sum {} + | sort -k2";
    let before = everywhere(settings);
    site.append("[backup]\nevery = '1d'\n[files.note]\npath = '/etc/note'\ncontent = 'x'\n[hooks.h]\nrun = 'true'");
    site.ok("up");
    assert_eq!(
        site.user("srun -N2 -J first hostname | sort | xargs"),
        "n1 n2"
    );

    let traces = "find /etc /usr/local /var/lib/slurmyard -type f ! -name '*.lock' -printf '%p %T@\\n' | sort
                  systemctl show -p MainPID munge ssh mariadb slurmdbd slurmctld slurmd";
    let applied = everywhere(traces);
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    assert_eq!(site.json("up")["generation"], 1);
    assert_eq!(everywhere(traces), applied);

    site.on(
        "n2",
        "echo another-key-of-at-least-32-bytes-in-all > /etc/munge/munge.key",
    );
    let plan = site.ok("plan");
    assert_has(
        &plan,
        "n2: change file /etc/munge/munge.key (the contents differ, and are secret) [restart, drift]",
    );
    assert_lacks(&plan, "another-key");
    site.ok("up");

    let held = site.submit("--hold");
    assert_has(&site.ok("down"), "Its data stays on head");
    assert_eq!(site.json("status")["state"], "down");
    site.ok("up");
    assert_eq!(site.user("sacct -nXP --name=first -o state"), "COMPLETED");
    site.user(&format!("scontrol release {held}"));
    site.finish_job(&held);

    site.ok("down --purge --yes");
    for (now, before) in everywhere(settings).iter().zip(&before) {
        let differing = |one: &str, other: &str| -> Vec<String> {
            one.lines()
                .filter(|line| !other.contains(line))
                .map(String::from)
                .collect()
        };
        assert_eq!(differing(now, before), differing(before, now));
    }
    let left = "ls -d /var/*/slurmyard /var/lib/mysql/slurm* /var/spool/slurm* 2>/dev/null || true
                systemctl list-units -q --state=running 'slurm*' mariadb.service";
    assert_eq!(everywhere(left), ["", "", ""]);
    site.on("head", "test -d /shared/u1");
}

#[test]
#[ignore = "needs root"]
fn the_cluster_grows_and_shrinks_around_jobs_and_an_unreachable_node() {
    let site = Site::up("");
    let (running, held) = (site.start_job("-w n1"), site.submit("--hold"));
    site.set_machines("head,n[1-3],b1");
    site.cut_power("n2");
    site.edit("n[1-2]", "n[1-3]");
    site.append("[nodesets.big]\nnames = 'b1'\nmemory = '900T'");
    assert_has(&site.run("up").fails(2), "b1 can give");
    site.edit("memory = '900T'", "");
    assert_has(&site.run("up --limit n3").fails(2), "add head to --limit");
    assert_has(&site.run("up").fails(1), "error: on n2: ");
    assert_eq!(
        site.user("srun -N2 -w n3,b1 hostname | sort | xargs"),
        "b1 n3"
    );

    site.set_machines("head,n[1-3],b1");
    site.ok("up");
    assert_eq!(
        site.user("srun -N3 -w n2,n3,b1 hostname | sort | xargs"),
        "b1 n2 n3"
    );

    site.append("[files.note]\npath = '/etc/note'\ncontent = 'new'");
    site.ok("up --limit n2,big");
    assert_has(&site.ok("plan"), "head,n[1,3]: add file /etc/note");
    assert_has(
        &site.run("up --limit n9").fails(2),
        "not a machine, nodeset or role",
    );

    let on_n3 = site.start_job("-w n3");
    site.edit("n[1-3]", "n[1-2]");
    let up = site.spawn("up");
    eventually("allocated+drain", || site.node("n3", "state"));
    site.finish_job(&on_n3);
    assert_has(&wait(up).ok(), "n3: remove machine");
    site.on(
        "n3",
        "test ! -e /etc/munge/munge.key; ! systemctl is-active slurmd",
    );

    site.user(&format!("scontrol release {held}"));
    site.finish_job(&held);
    site.finish_job(&running);
    site.append("[slurm.conf]\nMetricsType = 'metrics/openmetrics'");
    assert_has(&site.run("up").fails(2), "25.11");
}

#[test]
#[ignore = "needs root"]
fn the_preflight_names_each_unfit_machine_and_the_rest_go_on() {
    let site = Site::with_packages("head,n[1-6]", &[]);
    let operator = "useradd -m -u 1500 op";
    for machine in ["head", "n1", "n2", "n3", "n4", "n6"] {
        site.on(
            machine,
            &format!("{operator}; echo 'op ALL=NOPASSWD: ALL' > /etc/sudoers.d/op"),
        );
    }
    site.on(
        "n2",
        "sed -i --follow-symlinks 's/^ID=.*/ID=arch/' /etc/os-release",
    );
    site.on("n3", "useradd -u 2001 other");
    site.on("n4", "mount -t tmpfs -o size=1M tmpfs /var/spool");
    site.on("n5", operator);
    // n1 is behind a jump host, and n6 has a key that nobody has checked.
    let inside = site.on("n1", "hostname -I");
    let config = format!(
        "Host n1\n  HostName {inside}\n  Port 22\n  ProxyJump op@head\nHost n6\n  HostKeyAlias other\n{}",
        site.read("ssh.conf")
    );
    fs::write(site.path("ssh.conf"), config).unwrap();
    site.edit("kind = 'ssh'", "kind = 'ssh'\nuser = 'op'");
    site.edit("n[1-2]", "n[1-6]");

    let said = site.run("up").fails(1);
    for (machine, fault) in [
        ("n2", "wrong OS"),
        ("n3", "uid clash"),
        ("n4", "the disk is full"),
        ("n5", "no sudo"),
        ("n6", "its host key is not known"),
    ] {
        assert_has(&said, &format!("error: on {machine}: {fault}"));
    }
    site.on("n3", "test ! -e /var/lib/slurmyard");
    assert_eq!(site.user("srun hostname"), "n1");
    // With a gate for jobs on the node, the operator still gets in.
    assert_eq!(site.ok("ssh --on n1 -- whoami"), "op");
    site.ok("plan --exit-code --limit n1");
}

#[test]
#[ignore = "needs root"]
fn a_node_whose_share_is_missing_takes_no_jobs() {
    let site = Site::up("");
    site.on(
        "n1",
        "mkdir /kept; mount --bind /shared /kept; umount -l /shared",
    );
    let job = site.submit("-w n1");
    eventually("slurmyard health: the share /shared is missing", || {
        site.node("n1", "reason")
    });
    assert_eq!(site.user("srun hostname"), "n2");
    assert_has(&site.run("up").fails(1), "/shared is not mounted");
    site.on("n1", "mount --bind /kept /shared");
    site.user(&format!(
        "touch release-{job}; scontrol update job={job} StartTime=now || true"
    ));
    eventually("COMPLETED", || {
        site.user(&format!("sacct -nXP -j {job} -o state"))
    });
}

#[test]
#[ignore = "needs root"]
fn one_machine_can_have_every_role() {
    let site = Site::with_packages("head", &[]);
    site.write(
        "cluster.name = 'one'\nproviders.metal = { kind = 'ssh', ssh_config = 'ssh.conf' }\n\
         hosts.head.roles = ['control', 'accounting', 'login', 'compute']\nusers.u1 = {}",
    );
    site.ok("up");
    assert_eq!(site.ok("ssh --user u1 -- srun pwd"), "/home/u1");
    site.ok("plan --exit-code");
}
