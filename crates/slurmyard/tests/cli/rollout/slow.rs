//! Rollouts on rehearsals of the clouds, and across a failover.

use serde_json::json;

use crate::contract::clouds::{GCE, OPENSTACK, SANDBOX};
use crate::sandbox::cut_power;
use crate::sandbox::elastic::QUICK;
use crate::support::{Project, assert_has, eventually};

const NODES: [&str; 3] = ["g-b-0", "g-m-0", "g-m-1"];

fn nodesets(of_b: &str, of_m: &str) -> String {
    format!("[nodesets.b]\nstatic = 1\n{of_b}\n[nodesets.m]\nstatic = 2\n{of_m}\n")
}

#[test]
#[ignore = "needs root"]
fn gce_s_nodes_move_to_a_new_template_and_back_by_both_engines() {
    let [bulk, mig] =
        ["bulk", "mig"].map(|engine| format!("engine = '{engine}'\nboot_disk_size = '30GiB'"));
    let project = GCE.up(QUICK, &nodesets(&bulk, &mig));
    nodes_move_and_go_back(&project, "30GiB", "40GiB");
    project.purge();
}

#[test]
#[ignore = "needs root"]
fn gce_s_nodes_move_to_a_new_machine_type_and_back_by_both_engines() {
    let [bulk, mig] = ["bulk", "mig"].map(|engine| format!("engine = '{engine}'\n{}", GCE.small));
    let project = GCE.up(QUICK, &nodesets(&bulk, &mig));
    nodes_move_and_go_back(&project, "n2d-standard-2", "n2-standard-2");
    project.purge();
}

#[test]
#[ignore = "needs root"]
fn openstack_rebuilds_servers_for_an_image_and_replaces_them_for_a_flavor() {
    // Slurm is told the same of either flavor, so the smaller can serve until the rollout.
    let nodes = "names = 'n[1-2]'\nimage = 'first'\ncpus = 1\nmemory = '1G'";
    let project = &OPENSTACK.up(
        QUICK,
        &format!("[nodesets.n]\n{nodes}\n{}", OPENSTACK.small),
    );
    let of_each = |field: &str| {
        let machine = |node| project.json(&format!("explain {node}"))["machine"].take();
        ["n1", "n2"].map(|node| machine(node).pointer(field).unwrap().clone())
    };
    let (servers, first) = (of_each("/handle"), of_each("/shape"));
    let has_old_root = |node| project.root(node, "ls /etc/old 2>/dev/null | wc -l") == "1";
    for node in ["n1", "n2"] {
        project.root(node, "touch /etc/old");
    }

    project.edit("'first'", "'second'");
    project.ok("up --yes");
    let job = project.start_job("--no-requeue -w n2");
    project.ok("rollout --detach");
    project.await_state("n2", "allocated+drain");
    assert_eq!(["n1", "n2"].map(has_old_root), [false, true]);
    project.finish_job(&job);
    eventually("\"done\"", || project.rollout()["state"].to_string());
    assert!(!has_old_root("n2") && of_each("/shape") != first);

    let old = project.machine("n1");
    project.root("n1", "touch /etc/old");
    project.root("ctl", "scontrol reboot ASAP reason=reimage n1");
    project.await_replacement("n1", &old);
    assert!(!has_old_root("n1"));
    assert_eq!(of_each("/handle"), servers);

    project.edit("m1.small", "m1.medium");
    assert_eq!(project.json("plan")["behind"], json!(["n1", "n2"]));
    project.ok("up --yes");
    assert_eq!(of_each("/handle"), servers);
    project.ok("rollout --timeout 10m");
    assert_eq!(of_each("/choice/machine_type"), ["m1.medium"; 2]);
    project.ok("rollout rollback --timeout 10m");
    assert_eq!(of_each("/choice/machine_type"), ["m1.small"; 2]);
    project.user("srun -N2 true");
    project.purge();
}

#[test]
#[ignore = "needs root"]
fn a_backup_controller_carries_a_rollout_on_though_it_is_younger_than_the_old_image() {
    let project = SANDBOX.up(
        QUICK,
        "[image.files.note]\npath = '/etc/note'\ncontent = 'new'\n\
         [hosts.ctl]\nroles = 'control'\n[hosts.db]\nroles = ['accounting', 'storage', 'login']\n\
         [nodesets.cpu]\nnames = 'n[1-3]'\ncpus = 1\nmemory = '1G'\n",
    );
    let built = project.json("--yes image build");
    project.append(&format!("image = {}", built["name"]));
    project.ok("up --yes");
    project.append("[hosts.spare]\nroles = 'control'\n[failover]\nshare = 'home'\nafter = '10s'");
    project.ok("up --yes");

    let jobs = ["n2", "n3"].map(|node| project.start_job(&format!("--no-requeue -w {node}")));
    project.ok("rollout --max-unavailable 1 --detach");
    project.await_state("n2", "allocated+drain");
    // It waits for the queue to be written down, which a power cut does not.
    project.ok("backup");
    cut_power(&project.cgroup().join("machine-ctl"));
    project.await_text("taking charge", || {
        project.root("spare", "journalctl -u slurmyard-daemon")
    });

    let report = project.rollout();
    assert_eq!(report["nodesets"]["cpu"]["canary"], "n1", "{report}");
    assert_eq!(report["behind"], json!(["n2", "n3"]));
    assert_eq!(
        Vec::from_iter(report["out"].as_object().unwrap().keys()),
        ["n2"]
    );
    // One at a time, since each look at Slurm now waits for the dead controller first.
    for (node, job) in ["n2", "n3"].into_iter().zip(jobs) {
        let old = project.machine(node);
        project.finish_job(&job);
        project.await_replacement(node, &old);
    }
    eventually("\"done\"", || project.rollout()["state"].to_string());
    assert_eq!(
        project.user("srun -N3 cat /etc/note | grep -o new | wc -l"),
        "3"
    );
}

fn nodes_move_and_go_back(project: &Project, old_text: &str, new_text: &str) {
    let machines = || NODES.map(|node| project.machine(node));
    let shapes =
        || NODES.map(|node| project.json(&format!("explain {node}"))["machine"]["shape"].clone());
    let first = machines();

    project.write(&project.read("cluster.toml").replace(old_text, new_text));
    assert_eq!(project.json("plan")["behind"].as_array().unwrap().len(), 3);
    project.ok("up --yes");
    assert_eq!(machines(), first);
    let old = shapes();

    // Until a canary has passed, a lost machine comes back as it was.
    project.ok("fault kill g-b-0");
    project.await_replacement("g-b-0", &first[0]);
    assert_eq!(shapes(), old);

    let report = project.json("rollout --max-unavailable 2 --timeout 10m");
    assert_eq!(report["behind"], json!([]));
    assert!(shapes().iter().zip(&old).all(|(new, old)| new != old));
    project.ok("up --yes");

    assert_has(
        &project.ok("rollout rollback --timeout 10m"),
        "was rolled back",
    );
    assert_eq!(shapes(), old);

    let before = project.machine("g-m-0");
    project.root("ctl", "scontrol reboot ASAP reason=reimage g-m-0");
    project.await_replacement("g-m-0", &before);
    assert_ne!(shapes()[1], old[1]);
    project.user("srun -N3 true");

    // What the earlier machines were made from does not outlast `down`.
    project.ok("down");
    project.ok("up --yes");
    assert_eq!(project.rollout()["behind"], json!([]));
}
