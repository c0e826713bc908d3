//! What somebody did by hand: mended where the file says otherwise, and kept where it is silent.

use super::cluster;
use crate::support::{assert_has, assert_lacks, eventually};

#[test]
#[ignore = "needs root"]
fn drift_is_reported_and_mended_with_the_least_that_is_needed() {
    let project = cluster("[accounts.lab]\nfairshare = 7\n");
    let job = project.start_job("-w n1");
    let key = project.root("n2", "cat /etc/munge/munge.key");
    project.root("n2", "echo another-key-of-at-least-32-bytes-in-all > /etc/munge/munge.key; systemctl restart munge");
    project.root("n1", "systemctl stop ssh");
    project.root("ctl", "echo MaxArraySize=5 >> /etc/slurm/slurm.conf; sacctmgr -i modify account lab set fairshare=9");

    let plan = project.run("plan --exit-code").fails(3);
    assert_has(
        &plan,
        "n2: change file /etc/munge/munge.key (the contents differ, and are secret) [restart, drift]",
    );
    assert_has(
        &plan,
        "n1: start service ssh (it is inactive) [live, drift]",
    );
    assert_has(
        &plan,
        "ctl: change file /etc/slurm/slurm.conf [reconfigure, drift]",
    );
    assert_has(&plan, "-MaxArraySize=5");
    assert_has(&plan, "account lab (fairshare 9 -> 7) [live, drift]");
    let all = plan + &project.ok("plan --json");
    assert_lacks(&all, &key[..16]);
    assert_lacks(&all, "another-key");

    let untouched = || {
        project.root(
            "ctl",
            "systemctl show -p InvocationID munge ssh mariadb slurmdbd slurmctld",
        )
    };
    let before = untouched();
    project.ok("up");
    project.ok("plan --exit-code");
    assert_eq!(untouched(), before);
    assert_eq!(project.user("srun -w n2 hostname"), "n2");

    project.root("ctl", "systemctl stop slurmctld slurmdbd mariadb");
    let status = project.json("status");
    assert_eq!(
        (&status["state"], &status["hosts"][0]["services"]["mariadb"]),
        (&"degraded".into(), &"inactive".into())
    );
    project.ok("up");
    eventually("up", || {
        project.json("status")["state"].as_str().unwrap().into()
    });
    project.finish_job(&job);
}

#[test]
#[ignore = "needs root"]
fn an_administrators_own_work_survives_a_reconfigure_and_a_restart() {
    let project = cluster("[partitions.a]\nnodesets = 'cpu'\n[partitions.b]\nnodesets = 'cpu'\n");
    project.root(
        "ctl",
        "sacctmgr -i add account manual; sacctmgr -i add qos handmade; sacctmgr -i add user u1 account=manual
         sacctmgr -i modify account lab set GrpJobs=3
         scontrol create reservation=r start=now+1day duration=60 users=root nodes=n1
         scontrol update node=n2 state=drain reason='bad fan'; scontrol update partition=b state=down",
    );
    let theirs = || {
        project.root(
            "ctl",
            "sacctmgr -nP show assoc format=account,user,grpjobs | grep -v u2 | sort; sacctmgr -nP show qos format=name
             sinfo -hT | cut -d' ' -f1; sinfo -hR -o '%n %E'; sinfo -h -p b -o %a",
        )
    };
    let before = theirs();
    for part in [
        "manual|u1|",
        "lab||3",
        "handmade",
        "\nr\n",
        "n2 bad fan",
        "down",
    ] {
        assert_has(&before, part);
    }
    project.ok("plan --exit-code");

    project.edit("memory = '1G'", "memory = '900M'");
    project.append("[users.u2]\naccounts = 'lab'\n[slurm.conf]\nMaxArraySize = 50");
    assert_has(&project.ok("up"), "reload service slurmctld");
    assert_eq!(theirs(), before);
    project.append("AuthInfo = 'cred_expire=200'");
    assert_has(&project.ok("up"), "restart service slurmctld");
    assert_eq!(theirs(), before);
}
