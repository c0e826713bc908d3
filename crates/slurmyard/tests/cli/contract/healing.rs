//! Nodes that break, are taken away, or never start.

use super::clouds::Cloud;
use crate::sandbox::elastic::{QUICK, impatient};
use crate::support::{Project, assert_has, eventually};

fn cluster(cloud: &Cloud, waits: &str, nodeset: &str) -> Project {
    cloud.up(
        waits,
        &format!("[nodesets.cpu]\n{}\n{nodeset}", cloud.small),
    )
}

fn await_agent(project: &Project, node: &str) {
    eventually("ready", || {
        let explained = project.explained(node);
        explained["agent"].as_str().unwrap_or_default().into()
    });
}

pub fn broken_nodes_are_replaced_and_an_operators_drain_is_left_alone(cloud: &Cloud) {
    let project = cluster(cloud, &impatient(), "names = 'n[1-4]'");
    let old = ["n1", "n2", "n3", "n4"].map(|node| {
        await_agent(&project, node);
        project.machine(node)
    });
    let job = project.start_job("-w n4");
    project.root("n4", "systemctl stop slurmyard-agent");
    project.root(
        "ctl",
        "scontrol update node=n3 state=drain reason='bad fan'",
    );
    project.root("n2", "systemctl kill -s STOP slurmd");
    project.ok("fault kill n1");
    project.ok("fault hang n3");
    project.await_replacement("n1", &old[0]);
    project.await_replacement("n2", &old[1]);
    assert_has(
        &project.ok("explain n1.example.org"),
        "set down: its machine is gone",
    );
    assert_eq!(
        project.user("srun -N2 -w n1,n2 hostname | sort | xargs"),
        "n1 n2"
    );
    assert_eq!([project.machine("n3"), project.machine("n4")], old[2..]);
    assert_has(&project.node("n3", "reason"), "bad fan");
    project.finish_job(&job);

    project.ok("fault clear");
    // `plan` looks into a sandbox's nodes, but not into a cloud's.
    if cloud.api.is_none() {
        assert_has(&project.ok("plan"), "n4: start service slurmyard-agent");
        assert_eq!(project.json("plan")["changes"].as_array().unwrap().len(), 1);
    }
    project.purge();
}

pub fn a_job_that_fails_because_its_node_hangs_runs_again(cloud: &Cloud) {
    let project = cluster(cloud, &impatient(), "names = 'n[1-2]'");
    await_agent(&project, "n2");
    let broken = project.user("sbatch --parsable -N2 --wrap false");
    project.await_job(&broken, "FAILED");
    let script = "test -e failed && exit; srun touch began; until [ -e go ]; do sleep 0.2; done
                  timeout -s KILL 1 srun true || { touch failed; exit 1; }";
    let job = project.user(&format!("sbatch --parsable -N2 --wrap '{script}'"));
    project.await_text("began", || project.user("ls"));
    eventually("", || {
        project.user(&format!("squeue -hs -j {job} -o %j | sed -n /touch/p"))
    });
    project.ok("fault hang n2");
    project.user("touch go");
    project.await_job(&job, "COMPLETED");
    project.user("test -e failed");
    let runs = format!("sacct -nXPD -j {broken} -o state");
    assert_eq!(project.user(&runs), "FAILED");
}

pub fn a_preempted_job_is_requeued_once_with_notice_or_without(cloud: &Cloud) {
    let project = cluster(cloud, QUICK, "names = 'n1'");
    for notice in [20, 0] {
        await_agent(&project, "n1");
        let (old, job) = (project.machine("n1"), project.start_checkpointing_job(""));
        // A cloud that gives no notice cuts the power, so the job has only what it saved earlier.
        if notice == 0 && cloud.api.is_some() {
            project.user(&format!("touch saved-{job}"));
        }
        project.ok(&format!("fault preempt n1 --notice {notice}"));
        project.assert_requeued_once(&job);
        assert_ne!(project.machine("n1"), old);
    }
    project.purge();
}

pub fn a_node_that_fails_to_start_gives_way_and_is_usable_later(cloud: &Cloud) {
    // A cloud's node must rest for longer than its job takes to be requeued, or it gets the job again.
    let waits = match cloud.api {
        Some(_) => QUICK.replace("retry_after = '10s'", "retry_after = '60s'"),
        None => QUICK.into(),
    };
    let project = cluster(
        cloud,
        &waits,
        "names = 'b[1-2]'\nburst = 2\n[hooks.picky]\nnodesets = 'cpu'\nrun = 'test $SLURMYARD_HOST != b1 || test -e /home/mended || { echo no luck; false; }'",
    );
    let job = project.user("sbatch --parsable --wrap hostname");
    project.await_job(&job, "COMPLETED");
    assert_eq!(project.user(&format!("cat slurm-{job}.out")), "b2");
    let explained = project.json("explain b1");
    assert_has(&explained["history"].to_string(), "no luck");
    assert!(explained["machine"].is_null() && explained["console"].is_string());
    project.root("ctl", "touch /home/mended");
    assert_eq!(project.user("srun -w b1 hostname"), "b1");

    // Only root on a machine of the fleet is heard, and only once.
    let agent = "/usr/local/bin/slurmyard internal agent";
    project.root("b1", "mv /var/lib/slurmyard/agent.json /agent.json");
    let again = format!("timeout 3 {agent}");
    project.await_text("has joined already", || {
        project.shell("--on b1", &again).fails(124)
    });
    let as_user =
        "exec 3<>/dev/tcp/ctl/6815; timeout 5 cat <&3; ! cat /agent.json /etc/munge/munge.key";
    project
        .shell("--on b1 --user u1", &format!("bash -ec '{as_user}'"))
        .ok();
    project.purge();
}
