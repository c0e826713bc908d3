//! The daemon through damage and a full disk, and nodes through shortages and an administrator's power orders.

use crate::contract::clouds::{GCE, SANDBOX};
use crate::sandbox::elastic::QUICK;
use crate::support::{Project, assert_has, assert_lacks, eventually};

const STATE: &str = "/var/lib/slurmyard/cluster";

/// The daemon's own report, which it gives whatever else is broken.
fn daemons_status(project: &Project) -> serde_json::Value {
    let ask = r#"echo '"status"' | slurmyard internal ask-daemon --json"#;
    serde_json::from_str(&project.shell("--on ctl", ask).stdout).unwrap_or_default()
}

#[track_caller]
fn await_problem(project: &Project, part: &str) {
    project.await_text(part, || daemons_status(project)["problems"].to_string());
}

#[track_caller]
fn await_no_problem(project: &Project) {
    eventually("[]", || daemons_status(project)["problems"].to_string());
}

fn spent(project: &Project) -> f64 {
    let total = || daemons_status(project)["spending"]["total"].as_f64();
    eventually("true", || total().is_some().to_string());
    total().unwrap()
}

#[test]
#[ignore = "needs root"]
fn the_daemon_scales_through_damaged_files_and_a_full_disk_and_mends_itself() {
    let project = &SANDBOX.up(
        QUICK,
        "[nodesets.cpu]\ncpus = 1\nmemory = '1G'\nnames = 'b[1-2]'\nburst = 2\nidle_timeout = '5s'\nprice_per_hour = 3600",
    );
    let job = project.start_job("-w b1");
    let machine = project.machine("b1");
    eventually("true", || (spent(project) > 0.0).to_string());
    let before = spent(project);

    let damage = format!(
        "systemctl stop slurmyard-daemon; cd {STATE}; rm -f fleet.db-*; head -c 4096 /dev/urandom >fleet.db; truncate -s 9 shapes.json
         cd /etc/slurmyard/fleet; rm fleet.json; truncate -s 9 nodes.json; systemctl start slurmyard-daemon"
    );
    project.root("ctl", &damage);
    await_problem(project, "fleet.json until `slurmyard up` writes it again");
    assert!(spent(project) >= before);
    let set_aside = daemons_status(project)["damaged_files"].to_string();
    assert_has(&set_aside, "fleet.db.damaged-");
    assert_has(&set_aside, "shapes.json.damaged-");
    assert_has(&project.run("doctor").fails(1), "nodes.json");
    project.ok("up");
    await_no_problem(project);

    let fill = format!(
        "systemctl stop slurmyard-daemon; cp -a {STATE} /root/copy; mount -t tmpfs -o size=32m,mode=700 tmpfs {STATE}; cp -a /root/copy/. {STATE}
         ! cat /dev/zero >{STATE}/fill; systemctl start slurmyard-daemon"
    );
    project.root("ctl", &fill);
    await_problem(project, "can't save /var/lib/slurmyard/cluster/fleet.db");
    let second = project.start_job("-w b2");
    assert_eq!(project.machine("b1"), machine);
    project.finish_job(&job);
    SANDBOX.await_machines(project, "b2");

    project.root("ctl", &format!("rm {STATE}/fill"));
    await_no_problem(project);
    let restarts = "systemctl show --value -p NRestarts slurmyard-daemon";
    assert_eq!(project.root("ctl", restarts), "0");
    project.root("ctl", "systemctl restart slurmyard-daemon");
    let history = project.explained("b1")["history"].to_string();
    assert_has(&history, &format!("deleting machine {machine}"));
    project.finish_job(&second);
}

/// Needs n1 up and n4 powered down, and leaves n4 up.
fn assert_heterogeneous_job_is_requeued_whole(project: &Project) {
    project.ok("fault stockout");
    let job = project.submit("-w n4 : -w n1");
    let await_both = |state: &str| {
        let states = || project.user("squeue -h -o %T | xargs");
        eventually(&format!("{state} {state}"), states);
    };
    project.await_text("given up", || {
        project.explained("n4")["history"].to_string()
    });
    await_both("PENDING");
    project.ok("fault clear");
    await_both("RUNNING");

    // Here Slurm requeues the first component before the daemon can act.
    project.root("ctl", "scontrol update node=n4 state=down reason=fan");
    await_both("PENDING");
    // Backfill runs only after a change, so the node must return after the requeue's delay of `cred_expire`.
    project.root("ctl", "sleep 8; scontrol update node=n4 state=resume");
    project.user(&format!("touch release-{job}"));
    eventually("COMPLETED COMPLETED", || {
        let waiting = "squeue -h -t PD -o '%i %r %S'";
        project.user(&format!("sacct -nXP -j {job} -o state | xargs; {waiting}"))
    });
}

#[test]
#[ignore = "needs root"]
fn a_heterogeneous_job_stays_whole_and_each_power_order_ends_with_the_node_in_service() {
    // Only the backfill scheduler starts heterogeneous jobs.
    let backfill = "[slurm.conf]\nSchedulerParameters = 'bf_interval=2'";
    let project = &SANDBOX.up(
        &QUICK.replace("[slurm.conf]", backfill),
        "[nodesets.cpu]\ncpus = 1\nmemory = '1G'\nnames = 'n[1-4]'\nstatic = 3\nburst = 1",
    );
    let order = |node: &str, state: &str| {
        project.root(
            "ctl",
            &format!("scontrol update node={node} state={state} reason=refresh"),
        );
    };
    assert_heterogeneous_job_is_requeued_whole(project);
    order("n4", "power_down");
    project.await_state("n4", "idle+powered_down");

    let (waited_for, ended) = (project.start_job("-w n1"), project.start_job("-w n2"));
    order("n4", "power_up");
    project.await_state("n4", "idle");
    let old = ["n1", "n2", "n3"].map(|node| project.machine(node));

    order("n1", "power_down_asap");
    order("n2", "power_down_force");
    order("n3", "power_down");
    order("n4", "power_down_asap");
    project.await_replacement("n3", &old[2]);
    project.await_replacement("n2", &old[1]);
    project.await_state("n4", "idle+powered_down");
    assert_eq!(project.machine("n1"), old[0]);
    project.finish_job(&waited_for);
    project.await_replacement("n1", &old[0]);
    project.user(&format!("touch release-{ended}"));
    project.assert_requeued_once(&ended);
    SANDBOX.await_machines(project, "n1 n2 n3");

    // A daemon that misses the order has the old machine register again.
    let kept = project.machine("n3");
    project.root("ctl", "systemctl stop slurmyard-daemon");
    order("n3", "power_down");
    let state = || project.root("ctl", "sinfo -hn n3 -O statecomplete:50");
    project.await_text("powered_down", state);
    project.root("ctl", "systemctl start slurmyard-daemon");
    project.await_state("n3", "idle");
    assert_eq!(project.user("srun -N3 -w n[1-3] hostname | wc -l"), "3");
    assert_eq!(project.machine("n3"), kept);
}

#[test]
#[ignore = "needs root"]
fn a_job_that_cannot_be_requeued_outlasts_a_stockout_and_no_reconfigure_stalls() {
    let project = &GCE.up(
        QUICK,
        &format!(
            "[nodesets.b]\nnames = 'b[1-3]'\nburst = 3\nidle_timeout = '5s'\n{}",
            GCE.small
        ),
    );
    let reconfigure = || {
        project.root(
            "ctl",
            "scontrol reconfigure; sleep 3; squeue; systemctl restart slurmctld; sleep 3; squeue",
        );
        assert_lacks(
            &project.root("ctl", "cat /var/log/slurm/slurmctld.log"),
            "Unable to resolve",
        );
    };
    let await_starting = |node: &str| {
        let state = format!("sinfo -hn {node} -O statecomplete:70");
        project.await_text("powering_up", || project.root("ctl", &state));
    };

    // Slurm forgets a node's address as it powers it down, and here no daemon sees that.
    project.root(
        "ctl",
        "systemctl stop slurmyard-daemon; scontrol update node=b1 nodeaddr=b1",
    );
    project.ok("fault stockout");
    let first = project.submit("-w b1 --no-requeue");
    await_starting("b1");
    let second = project.submit("-N2 -w b2,b3 --no-requeue");
    await_starting("b3");
    project.await_text("NodeAddr=239.", || {
        project.root("ctl", "scontrol show node b1")
    });
    reconfigure();
    project.root("ctl", "systemctl start slurmyard-daemon");
    project.user(&format!("scancel {first} {second}"));

    // The daemon would have given up after three times `boot_timeout`, and Slurm after four.
    project.append("boot_timeout = '10s'");
    project.ok("up");
    assert_has(
        &project.root("ctl", "scontrol show config"),
        "ResumeTimeout           = 40 sec",
    );
    project.await_state("b1", "idle+powered_down");
    let job = project.submit("-w b1 --no-requeue");
    let renewals =
        "grep -c 'power up request repeating for node b1' /var/log/slurm/slurmctld.log || true";
    eventually("true", || {
        (project.root("ctl", renewals).parse::<u32>().unwrap() >= 5).to_string()
    });
    assert_eq!(
        project.user(&format!("squeue -hj {job} -o %T")),
        "CONFIGURING"
    );
    assert_has(
        &project.user(&format!("scontrol show job {job}")),
        GCE.stockout,
    );
    project.edit("boot_timeout = '10s'", "");
    project.ok("up");
    project.ok("fault clear");
    project.finish_job(&job);
    assert_lacks(
        &project.root("ctl", "cat /var/log/slurm/slurmctld.log"),
        "Unable to resolve",
    );
    project.purge();
}

#[test]
#[ignore = "needs root"]
fn such_a_job_gets_another_machine_once_slurm_would_refuse_the_one_that_failed() {
    let project = &SANDBOX.up(
        QUICK,
        "[nodesets.cpu]\ncpus = 1\nmemory = '1G'\nnames = 'b1'\nburst = 1\n[hooks.picky]\nnodesets = 'cpu'\nrun = 'test -e /home/mended'",
    );
    let job = project.submit("--no-requeue");
    project.await_text("deleting machine", || project.ok("explain b1"));
    assert_has(
        &project.ok("explain b1"),
        "waiting for a machine to replace",
    );
    project.root("ctl", "touch /home/mended");
    project.finish_job(&job);
}
