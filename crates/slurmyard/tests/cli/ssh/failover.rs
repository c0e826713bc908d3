//! Roles on hosts of their own, a backup controller, and a database that is the site's.

use std::fs;

use super::Site;
use crate::support::{assert_has, assert_lacks, eventually};

#[test]
#[ignore = "needs root"]
fn the_backup_controller_takes_over_with_a_job_running() {
    let site = Site::with_packages("head,spare,db,login,n[1-2]", &[]);
    // The site's name for the accounting host stands for the loopback on that host.
    let address = site.on("db", "hostname -I");
    for machine in ["head", "spare", "db", "login", "n1", "n2"] {
        let seen = if machine == "db" {
            "127.0.1.1"
        } else {
            &address
        };
        site.on(machine, &format!("echo '{seen} db.site' >>/etc/hosts"));
    }
    site.append("[hosts.db]\nroles = ['accounting']\ninternal_address = 'db.site'");
    site.append("[hosts.login]\nroles = ['login']");
    site.append("[partitions.batch]\nnodesets = ['cpu']\nisolate = 'account'");
    site.ok("up");
    let listeners = "ss -Hltn sport = :3306 | awk '{ print $4 }' | grep -v ^127";
    assert_eq!(site.on("db", listeners), format!("{address}:3306"));
    let first = site.start_job("-w n1");
    site.append("[hosts.spare]\nroles = ['control']\n[failover]\nshare = 'shared'\nafter = '10s'");
    site.ok("up");
    site.ok("plan --exit-code");
    // It waits for the queue to be written down, which a power cut does not.
    let waiting = site.submit("-w n1");
    site.ok("backup");

    site.cut_power("head");
    eventually("true", || {
        site.on("spare", "cat /var/log/slurm/slurmctld.log")
            .contains("Running as primary")
            .to_string()
    });
    assert_eq!(site.user("hostname; srun -w n2 hostname"), "login\nn2");
    let forged = site.shell("--user u1", "srun --mcs-label=other true");
    assert_has(&forged.fails(1), "keeps each node for one account");
    assert_has(&site.user("slurmyard tenants --node n1"), "account:lab");
    eventually("", || site.user("squeue -h -t CG"));
    let status = site.json("status");
    assert_eq!(
        (&status["state"], &status["running_jobs"]),
        (&"degraded".into(), &1.into())
    );
    assert_has(&site.run("up").fails(1), "nothing was changed");
    site.finish_job(&first);
    eventually("RUNNING", || {
        site.user(&format!("squeue -h -j {waiting} -o %T"))
    });

    site.set_machines("head,spare,db,login,n[1-2]");
    eventually("up", || {
        site.json("status")["state"].as_str().unwrap().into()
    });
    site.ok("plan --exit-code");

    // This time it is gone for good.
    site.cut_power("head");
    site.edit("[hosts.head]\nroles = ['control']", "");
    assert_has(
        &site.run("up --yes").fails(0),
        "head has left the cluster, but still has",
    );
    assert_eq!(site.user("srun -w n2 hostname"), "n2");
    site.finish_job(&waiting);
}

#[test]
#[ignore = "needs root"]
fn the_sites_own_database_is_used_and_outlives_a_purge() {
    let site = Site::with_packages("head,sql,n[1-2]", &[]);
    site.on(
        "sql",
        r#"printf '[mysqld]\nbind_address=*\n' > /etc/mysql/mariadb.conf.d/99.cnf; systemctl start mariadb
           mariadb -e "CREATE DATABASE jobs; CREATE USER acct IDENTIFIED BY 'right-one'; GRANT ALL ON jobs.* TO acct""#,
    );
    let address = site.on("sql", "hostname -I");
    site.append(&format!(
        "[database]\nhost = '{address}'\nname = 'jobs'\nuser = 'acct'\npassword.file = 'password'"
    ));
    assert_has(
        &site.run("up").fails(2),
        "can't read the secret `database.password`",
    );
    fs::write(site.path("password"), "wrong-one\n").unwrap();
    let said = site.run("up").fails(1);
    assert_has(&said, "Access denied");
    assert_lacks(&said, "wrong-one");

    fs::write(site.path("password"), "right-one\r\n").unwrap();
    site.ok("up");
    site.user("srun -J outside true");
    site.on("head", "! systemctl is-active mariadb");
    assert_has(
        &site.run("rotate database").fails(2),
        "is supplied by your site",
    );
    site.ok("backup");
    site.ok("down --purge --yes");
    assert_has(
        &site.on(
            "sql",
            "mariadb -e 'SELECT job_name FROM jobs.site_job_table'",
        ),
        "outside",
    );
}
