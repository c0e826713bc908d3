//! `backup` and `restore`.

use std::fs;

use super::Site;
use crate::support::{assert_has, eventually};

#[test]
#[ignore = "needs root"]
fn a_backup_gives_fresh_hosts_the_history_and_the_queue() {
    let site = Site::with_packages("head,n[1-2]", &[]);
    fs::write(site.path("phrase"), "three random words\n").unwrap();
    site.append("[backup]\npassphrase.command = ['cat', 'phrase']");
    site.ok("up");
    site.root("head", "sacctmgr -i add account manual");
    site.user("srun -J early true");
    let (running, held) = (site.start_job("-w n1"), site.submit("--hold"));
    let key = site.on("n1", "cat /etc/munge/munge.key");
    assert_eq!(site.json("backup --out saved")["encrypted"], true);
    assert_has(&site.run("backup --out saved").fails(2), "exists");

    site.ok("down --purge --yes");
    site.on("n1", "! grep -qs slurmstepd /proc/*/comm");
    site.set_machines("new,n[1-2]");
    site.edit("hosts.head", "hosts.new");
    let saved = fs::read(site.path("saved")).unwrap();
    fs::write(site.path("cut"), &saved[..saved.len() - 9]).unwrap();
    assert_has(&site.run("restore cut").fails(2), "damaged");
    fs::write(site.path("phrase"), "other words").unwrap();
    assert_has(
        &site.run("restore saved").fails(2),
        "the passphrase is wrong",
    );
    site.on("new", "test ! -e /var/lib/slurmyard");

    fs::write(site.path("phrase"), "three random words").unwrap();
    assert_has(
        &site.run("restore saved").fails(0),
        &format!("put back in the queue: job {running}"),
    );
    site.ok("plan --exit-code");
    assert_eq!(site.on("n1", "cat /etc/munge/munge.key"), key);
    assert_eq!(site.user("sacct -nXP --name=early -o state"), "COMPLETED");
    assert_eq!(
        site.user("sacctmgr -nP show account manual format=account"),
        "manual"
    );
    site.user(&format!("scontrol release {held}"));
    site.finish_job(&held);
    site.user(&format!(
        "touch release-{running}; scontrol show job {running} | grep -q Restarts=1"
    ));
    eventually("COMPLETED", || {
        site.user(&format!("sacct -nXP -j {running} -o state"))
    });
}

#[test]
#[ignore = "needs root"]
fn the_timer_keeps_the_newest_and_a_restore_over_a_live_cluster_asks_first() {
    let site = Site::up("[backup]\nevery = '2s'\nkeep = 2\ndirectory = '/shared/backups'");
    let list = || site.on("head", "ls /shared/backups 2>/dev/null || true");
    eventually("2", || list().lines().count().to_string());
    let oldest = list().lines().next().unwrap().to_owned();
    eventually("false", || list().contains(&oldest).to_string());
    site.edit("'2s'", "'1d'");
    site.ok("up");

    let (running, held) = (site.start_job("-w n1"), site.submit("--hold"));
    site.ok("backup --out saved");
    site.user(&format!("scancel {held}; srun -J late true"));
    eventually("COMPLETED", || site.user("sacct -nXP --name=late -o state"));
    assert_has(&site.run("restore saved").fails(1), "pass --yes");
    site.ok("restore saved --yes");
    assert_eq!(
        site.user("sacct -nXP --name=late -o state; squeue -h -t PD -o %i"),
        held
    );
    assert_has(
        &site.on(
            "head",
            "tar -xzOf /var/backups/slurmyard-before-restore/* accounting.sql",
        ),
        "'late'",
    );
    site.user(&format!("scontrol release {held}"));
    site.finish_job(&held);
    site.finish_job(&running);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_database_that_outlived_its_controller_is_kept_though_it_did_not_answer_at_first() {
        let site = Site::with_packages("head,db,n[1-2]", &[]);
        site.append("[hosts.db]\nroles = ['accounting']");
        site.ok("up");
        let job = site.submit("--hold");
        site.ok("backup --out saved");
        site.user(&format!("scontrol release {job}"));
        site.finish_job(&job);
        let late = site.start_job("");
        site.finish_job(&late);
        let record = format!("sacct -nXPD -j {job},{late} -o state,start,end,nodelist,alloctres");
        let before = site.user(&record);

        site.set_machines("new,db,n[1-2]");
        site.edit("hosts.head", "hosts.new");
        let client = "/usr/local/bin/mariadb";
        site.on("new", &format!("ln -s /bin/false {client}"));
        assert_has(&site.run("restore saved --yes").fails(1), "was left alone");
        site.on("new", &format!("rm {client}"));
        assert_has(
            &site.run("up --yes").fails(0),
            &format!("not run again: job {job}"),
        );
        assert_eq!(site.user(&record), before);
        assert!(site.submit("--hold").parse::<u32>().unwrap() > late.parse().unwrap());
    }
}
