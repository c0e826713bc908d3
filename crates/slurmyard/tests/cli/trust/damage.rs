//! A damaged state is survived, and reported truly.

use crate::support::{Project, assert_has, eventually};

const FILE: &str = "
cluster.name = 'damage'
nodesets.cpu = { names = 'n1', cpus = 1 }
users.u1 = {}
";
const STATE: &str = "/var/lib/slurmyard/cluster";

#[test]
#[ignore = "needs root"]
fn a_damaged_state_gives_no_new_secrets_and_each_suggested_fix_works() {
    let project = Project::with(FILE);
    project.ok("up --yes");
    let job = project.start_job("");
    project.ok("backup --out saved.tar.gz");
    let in_state = |script: &str| project.root("ctl", &format!("cd {STATE}; {script}"));
    let secrets = || {
        project.root(
            "ctl",
            "cat /etc/munge/munge.key /etc/slurmyard/ca.pem | sha256sum",
        )
    };
    let before = secrets();
    let is_reported = |problem: &str, fix: &str| {
        assert_eq!(project.json("status")["state"], "degraded");
        assert_has(&project.ok("status"), problem);
        let said = project.run("doctor").fails(1);
        assert_has(&said, problem);
        assert_has(&said, fix);
    };
    let is_mended = || {
        eventually("up", || {
            project.json("status")["state"].as_str().unwrap().into()
        });
        project.ok("plan --exit-code");
        assert_eq!(secrets(), before);
    };

    for (damage, problem) in [
        ("truncate -s 4000 state.json", "state.json is damaged"),
        ("rm state.json", "state.json is missing"),
        (
            "head -c 99 /dev/urandom >state.spare.json",
            "state.spare.json is damaged",
        ),
    ] {
        in_state(damage);
        is_reported(problem, "run `slurmyard up`");
        project.ok("up");
        is_mended();
    }
    for (damage, problem) in [
        (
            "truncate -s 4000 state.json state.spare.json",
            "state.json is damaged",
        ),
        ("rm state.json state.spare.json", "state.json is missing"),
    ] {
        in_state(damage);
        is_reported(problem, "slurmyard restore");
        assert_has(&project.run("up --yes").fails(1), problem);
        assert_eq!(project.ok("exec -- hostname"), "ctl");
        assert_has(
            &project.run("restore saved.tar.gz").fails(1),
            "This replaces",
        );
        project.ok("restore saved.tar.gz --yes");
        is_mended();
    }
    project.finish_job(&job);

    // What was set by hand outlives a damaged slurm.conf.
    project.root(
        "ctl",
        "scontrol update NodeName=n1 Weight=77; echo '\\' >/etc/slurm/slurm.conf",
    );
    project.ok("up");
    assert_eq!(project.user("sinfo -ho %w"), "77");

    // A MariaDB whose files are not why it fails to start keeps them.
    let drop_in = "/run/systemd/system/mariadb.service.d";
    project.root("ctl", &format!(
        "mariadb -e 'CREATE DATABASE site'; mkdir -p {drop_in}; printf '[Service]\\nExecStartPre=/bin/false' >{drop_in}/no.conf
         systemctl daemon-reload; systemctl stop mariadb"
    ));
    assert_has(
        &project.run("restore saved.tar.gz --yes").fails(1),
        "its files were put back",
    );
    project.root(
        "ctl",
        &format!("rm {drop_in}/no.conf; systemctl daemon-reload"),
    );
    project.ok("up");
    project.root("ctl", "mariadb site -e 'SELECT 1'");
    project.user("srun sleep 2");

    let usage = || project.root("ctl", "sshare -nPU -u u1 -o rawusage");
    eventually("true", || (usage() != "0").to_string());
    project.root(
        "ctl",
        "systemctl restart slurmctld; squeue; systemctl stop slurmctld; rm /var/spool/slurmctld/assoc_usage",
    );
    project.ok("up");
    assert_ne!(usage(), "0");
    let spool = "systemctl stop slurmctld; cd /var/spool/slurmctld";
    project.root("ctl", &format!("{spool}; mv job_state* /root"));
    assert_has(&project.run("up").fails(1), "job_state is missing");
    project.root("ctl", &format!("{spool}; mv /root/job_state* ."));
    project.ok("up");

    // Slurm's previous save stands in for a truncated one, with consent.
    let held = project.user("sbatch --parsable --hold --wrap true");
    project.ok("backup");
    project.root("ctl", &format!("{spool}; truncate -s -40 job_state"));
    project.run("up").fails(1);
    assert_has(&project.run("up").fails(1), "job_state: is truncated");
    project.ok("up --yes");
    assert_eq!(project.user("squeue -h -o %i"), held);
    project.user(&format!("scancel {held}"));

    project.root(
        "ctl",
        "scontrol update NodeName=n1 State=DRAIN Reason='bad fan'",
    );
    assert_has(&project.ok("status"), "no node is in service");
    let said = project.run("doctor").fails(1);
    let fix = said.split('`').nth(1).unwrap();
    project.ok(fix.strip_prefix("slurmyard ").unwrap());
    is_mended();

    // The reserve lets the state be saved on a disk that has filled.
    in_state(&format!(
        "systemctl stop slurmyard-daemon; cp -a . /root/copy; cd /; mount -t tmpfs -o size=4m full {STATE}
         cp -a /root/copy/. {STATE}; systemctl start slurmyard-daemon; cat /dev/zero >{STATE}/fill || true"
    ));
    is_reported("has 0 MiB free", "make room");
    project.append("users.u2 = {}");
    project.ok("up");
    assert_eq!(project.shell("--user u2", "srun id -un").ok(), "u2");

    let waiting = project.user("sbatch --parsable --hold --wrap true");
    project.ok("backup --out full.tar.gz");
    project.user("sbatch --hold --wrap true");
    in_state("cat /dev/zero >>fill || true");
    project.ok("restore full.tar.gz --yes");
    assert_eq!(project.user("squeue -h -o %i"), waiting);
    project.root("ctl", "test ! -e /var/lib/slurmyard/restore");
    assert_eq!(secrets(), before);
}
