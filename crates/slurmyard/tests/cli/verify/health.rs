//! Checks before a node joins, before a job and by the clock; drains, returns and replacement.

use crate::support::{Project, assert_has, eventually};

const FILE: &str = r#"
cluster.name = 'health'
users.u1 = { uid = 2001, accounts = ['lab'] }
nodesets.cpu = { names = 'n1', cpus = 1, memory = '1G', gpus = 2 }
nodesets.spare = { names = 'b1', burst = 1, cpus = 1, memory = '1G', idle_timeout = '1h' }

[health]
every = '1h'
replace_after = '1s'
scripts.fan.run = '[ ! -e /broken ] || { echo "the \"fan\" has stopped"; exit 1; }'
"#;

const FAN: &str = "slurmyard health: fan: the 'fan' has stopped";

#[test]
#[ignore = "needs root"]
fn an_unhealthy_node_is_drained_and_comes_back_or_is_replaced() {
    let cluster = Project::with(FILE);
    cluster.ok("up --yes");
    let reason = || cluster.node("n1", "reason");

    // With an hour between rounds, only a job or a start of slurmd can find these.
    cluster.root("n1", "mv /dev/sandbox-gpu1 /dev/lost");
    let job = cluster.submit("-w n1");
    eventually("slurmyard health: the node has 1 of its 2 GPUs", reason);
    eventually("PENDING", || {
        cluster.user(&format!("squeue -h -j {job} -o %T"))
    });
    cluster.user(&format!("scancel {job}"));
    cluster.root("n1", "mv /dev/lost /dev/sandbox-gpu1");
    cluster.await_state("n1", "idle");
    eventually("", || {
        cluster.root("n1", "find /run -maxdepth 1 -name slurmyard-unhealthy")
    });
    cluster.root("n1", "touch /broken; systemctl restart slurmd");
    eventually(FAN, reason);

    // An operator's drain outlasts the fault, and the share is mounted again only once it is lifted.
    cluster.edit("'1h'\nreplace", "'1s'\nreplace");
    cluster.ok("up --yes");
    cluster.root("ctl", "scontrol update node=n1 state=drain reason=mine");
    cluster.root("n1", "rm /broken");
    eventually("", || {
        cluster.root("n1", "find /run -maxdepth 1 -name slurmyard-unhealthy")
    });
    assert_eq!(reason(), "mine");
    cluster.root(
        "n1",
        "umount -l /home; scontrol update node=n1 state=resume",
    );
    eventually("0", || {
        cluster
            .shell("--on n1", "mountpoint /home")
            .code
            .to_string()
    });
    cluster.await_state("n1", "idle");

    cluster.user("srun -w b1 true");
    let old = cluster.machine("b1");
    cluster.root("b1", "touch /broken");
    eventually("", || cluster.machine("b1"));
    assert_has(
        &cluster.ok("explain b1"),
        "it is unhealthy: fan: the 'fan' has stopped",
    );
    cluster.await_state("b1", "idle+powered_down");
    cluster.user("srun -w b1 test ! -e /broken");
    assert_ne!(cluster.machine("b1"), old);
}
