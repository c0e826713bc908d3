//! Changing a live cluster loses no job.

use std::fs;
use std::io::{BufRead, BufReader};

use super::{BASE, cluster, wait};
use crate::support::{Project, assert_has, assert_lacks, eventually};

#[test]
#[ignore = "needs root"]
fn growing_and_shrinking_keeps_running_and_waiting_jobs() {
    let project = cluster("");
    let controller = || project.root("ctl", "systemctl show -p InvocationID slurmctld");
    let started = controller();
    let on_n1 = project.start_job("-w n1");
    let held = project.submit("--hold");

    project.edit("n[1-2]", "n[1-3]");
    project.append("[nodesets.big]\nnames = 'b1'\ncpus = 4\nmemory = '2G'");
    let plan = project.run("plan --exit-code").fails(3);
    assert_has(&plan, "n3,b1: add machine [live]");
    assert_has(&plan, "+NodeName=b1 ");
    assert_has(&plan, "ctl: reload service slurmctld [reconfigure]");
    project.ok("up");
    assert_eq!(
        project.user("srun -N3 -w n2,n3,b1 hostname | sort | xargs"),
        "b1 n2 n3"
    );
    assert_has(
        &project.ok("status"),
        "cores are scheduled but not enforced",
    );

    let on_n3 = project.start_job("-w n3");
    project.edit("n[1-3]", "n[1-2]");
    assert_has(
        &project.ok("plan"),
        "n3: drain node (the node leaves the cluster) [drain]",
    );
    let up = project.spawn("up");
    eventually("allocated+drain", || project.node("n3", "state"));
    project.finish_job(&on_n3);
    assert_has(&wait(up).ok(), "n3: remove machine");
    assert_eq!(project.node("n3", "state"), "absent");
    assert!(!project.cgroup().join("machine-n3").exists());

    project.user(&format!("scontrol release {held}"));
    project.finish_job(&held);
    project.finish_job(&on_n1);
    assert_eq!(controller(), started);
}

#[test]
#[ignore = "needs root"]
fn a_drain_that_is_cut_short_loses_nothing_and_can_be_undone() {
    let project = cluster("");
    let job = project.start_job("-w n2");
    project.edit("n[1-2]", "n1");
    assert_has(
        &project.run("up --drain-timeout 1s").fails(1),
        &format!("job {job} is still there"),
    );

    let mut up = project.spawn("up --drain-timeout 10m");
    let progress = BufReader::new(up.stderr.take().unwrap());
    let mut lines = progress.lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("to drain: job")));
    project.root("ctl", "systemctl stop slurmctld");
    assert_has(&String::from_iter(lines), "slurmctld stopped answering");
    wait(up).fails(1);
    // A stopped controller is started and asked, not taken to have no jobs.
    assert_has(
        &project.run("up --drain-timeout 1s").fails(1),
        &format!("job {job} is still there"),
    );

    project.edit("'n1'", "'n[1-2]'");
    assert_has(&project.ok("up"), "n2: resume node");
    assert_eq!(project.node("n2", "state"), "allocated");
    project.finish_job(&job);
}

#[test]
#[ignore = "needs root"]
fn what_jobs_or_reservations_need_is_not_removed() {
    let project = cluster("[partitions.a]\nnodesets = 'cpu'\n[partitions.b]\nnodesets = 'cpu'\n");
    let file = project.read("cluster.toml");
    let job = project.submit("--hold -p b -w n2");
    project.root(
        "ctl",
        "scontrol create reservation=r start=now+1day duration=60 users=root nodes=n1",
    );
    for (old, new, why) in [
        (
            "[partitions.b]",
            "[partitions.c]",
            format!("partition b is needed by job {job}"),
        ),
        ("n[1-2]", "n1", format!("n2 is needed by job {job}")),
        ("n[1-2]", "n2", "n1 is in reservation r".into()),
        (
            "['lab']",
            "['other']",
            format!("user u1 in lab is needed by job {job}"),
        ),
    ] {
        project.edit(old, new);
        assert_has(&project.run("plan").fails(1), &why);
        assert_has(&project.run("up --yes").fails(1), &why);
        project.write(&file);
        project.ok("plan --exit-code");
    }

    // The queue is guarded while the cluster is down, too.
    project.ok("down");
    project.edit("[partitions.b]", "[partitions.c]");
    assert_has(&project.run("up").fails(1), "partition b is needed");
    project.write(&file);
    project.ok("up");
    project.user(&format!("scontrol release {job}"));
    project.finish_job(&job);
}

#[test]
#[ignore = "needs root"]
fn hardware_users_shares_and_qos_change_in_place() {
    let project =
        cluster("[qos.small]\nmax_time = '1h'\n[partitions.a]\nnodesets = 'cpu'\nqos = 'small'\n");
    project.edit("memory = '1G'", "memory = '512M'\ngpus = 1");
    project.append(
        "[users.u2]\ngroups = 'crew'\naccounts = 'ship'\nqos = 'fast'\n[qos.fast]\npriority = 5\n\
         [shares.data]\npath = '/data'\nmode = '1777'\n\
         [partitions.b]\nnodesets = 'cpu'\nallow_groups = 'crew'\nallow_accounts = 'ship'\nallow_qos = 'fast'",
    );
    assert_has(
        &project.ok("plan"),
        "n[1-2]: drain node (the node changes from 1 CPUs, 1024 MiB",
    );
    assert_eq!(project.json("up")["probe"]["result"], "passed");
    let job = "echo seen > /data/note; srun -p b -N2 --gpus-per-node=1 cat /data/note";
    assert_eq!(project.shell("--user u2", job).ok(), "seen\nseen");
    project.shell("--user u1", "srun -p b true").fails(1);
    project.edit(
        "['lab']",
        "['lab', 'ship']\ngroups = 'crew'\nqos = ['normal', 'fast']",
    );
    project.ok("up");
    project.user("srun -p b -A ship -q fast true");

    project.write(BASE);
    project.ok("up --yes");
    project.ok("plan --exit-code");
    assert_eq!(
        project.root(
            "n1",
            "getent passwd u2 || getent group crew || findmnt /data || echo gone"
        ),
        "gone"
    );
    assert_eq!(
        project.root("ctl", "sacctmgr -nP show qos format=name; ls /home"),
        "normal\nu1\nu2"
    );
    assert_eq!(
        project.read("state/sandbox/test/data/shares/data/note"),
        "seen\n"
    );

    project.edit("uid = 2001", "uid = 2002");
    assert_has(&project.run("up").fails(1), "has gid 2001, not 2002");
}

#[test]
#[ignore = "needs root"]
fn a_configuration_that_slurm_refuses_is_rolled_back() {
    let project = cluster("");
    let job = project.start_job("-w n1");
    for bad in [
        "[slurm.conf]\nSchedulerType = 'sched/none-such'",
        "[slurm.dbd]\nPurgeJobAfter = 'whenever'",
        "[slurm.cgroup]\nCgroupPlugin = 'cgroup/v1'\nCgroupMountpoint = '/none-such'",
    ] {
        project.write(&format!("{BASE}{bad}"));
        let said = project.run("up --drain-timeout 1s").fails(1);
        assert_has(&said, "log ends");
        assert_has(&said, "rolled back");
        assert_lacks(&project.root("ctl", "cat /etc/slurm/*.conf"), "such");
        assert_eq!(project.user("srun -w n2 hostname"), "n2");
    }

    project.write(&format!("{BASE}[prolog.broken]\nrun = 'false'"));
    assert_has(&project.run("up").fails(1), "the probe job failed on n2");
    project.write(BASE);
    assert_eq!(project.json("up")["probe"]["node"], "n2");
    project.finish_job(&job);
}

#[test]
#[ignore = "needs root"]
fn a_machine_that_fails_does_not_stop_the_rest() {
    let project = cluster("");
    let freezer = project.cgroup().join("machine-n1/cgroup.freeze");
    fs::write(&freezer, "1").unwrap();
    project.edit("n[1-2]", "n[1-3]");
    project.append("[files.note]\npath = '/etc/note'\ncontent = 'new'");
    assert_has(
        &project.run("up").fails(1),
        "error: on n1: it stopped answering",
    );
    assert_eq!(project.user("srun -N2 -w n2,n3 cat /etc/note"), "newnew");
    fs::write(&freezer, "0").unwrap();
    project.ok("up");
    assert_eq!(project.user("srun -N3 cat /etc/note"), "newnewnew");

    project.append("[hooks.second]\norder = 2\nrun = 'echo 2 >> /order'\n[hooks.first]\norder = 1\nrun = 'echo 1 >> /order'");
    project.append("[hooks.picky]\nrun = 'test $SLURMYARD_HOST != n2 || test -e /ok || { echo no luck; false; }'");
    let said = project.run("up").fails(1);
    assert_has(&said, "error: on n2: can't run hook picky");
    assert_has(&said, "no luck");
    project.root("n2", "touch /ok");
    assert_has(&project.ok("up"), "n2: run hook picky");
    assert_eq!(project.root("n2", "xargs < /order"), "1 2");
}

#[test]
#[ignore = "needs root"]
fn what_the_machines_cannot_do_is_refused_before_any_change() {
    let project = Project::with(&BASE.replace("'1G'", "'900T'"));
    let said = project.run("up --yes").fails(2);
    assert_has(&said, "n1 can give");
    assert_has(&said, "cluster.toml:12");
    project.write(&format!(
        "{BASE}[slurm.conf]\nMetricsType = 'metrics/openmetrics'"
    ));
    let said = project.run("up --yes").fails(2);
    assert_has(&said, "25.11");
    assert_has(&said, "cluster.toml:14");
    assert!(!project.path("state/sandbox/test").exists());
}

#[test]
#[ignore = "needs root"]
fn replacing_the_controller_needs_consent_and_keeps_its_data() {
    let project = cluster("");
    project.user("srun -J before true; echo mine > note");
    let held = project.submit("--hold");
    project
        .append("[hosts.head]\nroles = ['control']\n[hosts.db]\nroles = ['accounting', 'storage']");
    assert_has(&project.ok("plan"), "[replace]");
    assert_has(&project.run("up").fails(1), "pass --yes");
    assert_eq!(project.ok("exec -- hostname"), "ctl");

    project.ok("up --yes");
    assert_eq!(
        project.user("hostname; srun -N2 cat note"),
        "head\nmine\nmine"
    );
    assert_eq!(
        project.user("sacct -nXP --name=before -o state"),
        "COMPLETED"
    );
    project.user(&format!("scontrol release {held}"));
    project.finish_job(&held);
    project.ok("plan --exit-code");
}
