//! What a tenant leaves on a node.

use super::Tenants;
use crate::support::{assert_has, eventually};

/// Lists u1's processes, files and shared memory.
const TRACES: &str = "
    grep -ls '^Uid:.2001' /proc/[0-9]*/status | xargs -r grep -sh '^State' | grep -v zombie || true
    find /tmp /var/tmp /dev/shm /run/lock -ignore_readdir_race -user u1 || true
    ipcs | grep u1 || true";

pub fn leaves_nothing_and_harms_no_job(cluster: &Tenants) {
    let (short, long) = (
        cluster.start("u1", "-p ci -w n1"),
        cluster.start("u1", "-p ci -w n1"),
    );
    let within = |job: &str, script: &str| {
        let step = format!("srun --mpi=none --overlap --jobid={job} sh -ec '{script}'");
        cluster.by("u1", &step).ok()
    };
    within(
        &short,
        "touch /tmp/a /dev/shm/a /run/lock/a; mkdir -m 0 /var/tmp/a; ipcmk -M 4096",
    );
    within(&long, "echo kept | tee /tmp/b /dev/shm/b /var/tmp/b");
    let session = "ssh -oBatchMode=yes n1 'touch here /tmp/c /var/tmp/c; sleep 3600'; touch ended";
    cluster
        .by(
            "u1",
            &format!("setsid sh -c \"{session}\" </dev/null >/dev/null 2>&1 &"),
        )
        .ok();
    eventually("here", || cluster.by("u1", "ls here").stdout.trim().into());
    cluster.by("u2", "ssh -oBatchMode=yes n1 true").fails(255);
    // As cron or a user's own systemd would start it: outside every job.
    let stray = "systemd-run -q --uid=u1 sh -c 'touch /tmp/d /dev/shm/d; sleep 3600'";
    cluster.0.root(
        "n1",
        &format!("{stray}; touch /var/tmp/roots; until [ -e /dev/shm/d ]; do sleep 0.1; done"),
    );

    cluster.by("u1", &format!("scancel {short}")).ok();
    eventually(&long, || cluster.root("squeue -h -o %i"));
    assert_eq!(
        within(&long, "cat /tmp/b /dev/shm/b /var/tmp/b | xargs"),
        "kept kept kept"
    );
    assert_has(&cluster.0.root("n1", TRACES), "/dev/shm/d");

    let next = cluster.stuck("u2", "-p ci -w n1");
    cluster.by("u1", &format!("scancel {long}")).ok();
    cluster.await_running(&next);
    assert_eq!(cluster.0.root("n1", TRACES), "");
    cluster.0.root("n1", "test -e /var/tmp/roots");
    let private = "find /var/spool/slurm-job-tmp -user u1 || true";
    eventually("", || cluster.0.root("n1", private));
    eventually("ended", || {
        cluster.by("u1", "ls ended").stdout.trim().into()
    });
    cluster.clear();

    // What a crash leaves, with no epilog to see to it.
    let crash = "echo u1 >/var/spool/slurmyard-tenants/2001; install -o u1 /dev/null /run/lock/e
        touch -d '1 hour ago' /run/slurmyard-tenant-jobs/9999";
    cluster.0.root("n1", crash);
    cluster
        .by("u2", "srun -p ci -w n1 --mpi=none test ! -e /run/lock/e")
        .ok();
}

pub fn outlasts_a_job_that_slurm_gave_up_on(cluster: &Tenants) {
    let ghost = "touch /run/lock/ghost; exec sleep 3600";
    let sbatch = format!("sbatch -p ci -w n1 --no-requeue -o /dev/null --wrap '{ghost}'");
    cluster.by("u1", &sbatch).ok();
    let cut_off = "until [ -e /run/lock/ghost ]; do sleep 0.1; done; systemctl stop slurmd";
    cluster.0.root("n1", cut_off);
    cluster.root("scontrol update node=n1 state=down reason=test");
    eventually("", || cluster.root("squeue -h"));
    let look = "ls /run/lock | grep ghost; grep -ls ^Uid:.2001 /proc/[0-9]*/status; echo clean";
    cluster
        .by("u2", &format!("sbatch -p ci -w n1 -o saw --wrap '{look}'"))
        .ok();
    cluster.root("scontrol update node=n1 state=resume");
    cluster.0.root("n1", "systemctl start slurmd");
    eventually("", || cluster.root("squeue -h"));
    assert_eq!(cluster.by("u2", "cat saw").ok(), "clean");
}
