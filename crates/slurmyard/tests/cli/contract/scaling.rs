//! Nodes that come and go, through the cloud's and the controller's troubles.

use serde_json::json;

use super::clouds::{Api, Cloud};
use crate::sandbox::elastic::QUICK;
use crate::support::{Project, assert_has, eventually};

/// A job that needs the static node and both burst nodes.
const ALL: &str = "sbatch --parsable -N3 --wrap 'srun cat /etc/note'";

pub fn burst_nodes_come_through_shortages_and_go_when_idle(cloud: &Cloud) {
    let (small, api) = (cloud.small, cloud.api.as_ref());
    let engine = api.map_or("", |api| api.other_engine);
    let choice = api.map_or(
        small.into(),
        |Api {
             machine_types: [small, large],
             ..
         }| { format!("machine_type = ['{large}', '{small}']") },
    );
    let project = &cloud.up(
        QUICK,
        &format!(
            "[nodesets.s]\nnames = 's1'\n{small}\n{engine}\n\
             [nodesets.b]\nnames = 'b[1-2]'\nburst = 2\nidle_timeout = '5s'\nprice_per_hour = 3600\n{choice}"
        ),
    );
    let controller = || project.root("ctl", "systemctl show -p InvocationID slurmctld");
    let started = controller();
    assert_has(&project.ok("plan --exit-code"), "to 7200.00 an hour");
    project.await_state("s1", "idle");
    assert_eq!(project.user("srun hostname"), "s1");
    assert_eq!(cloud.machines(project), "s1");

    let job = match api {
        Some(api) => start_on_second_type(project, api),
        None => project.start_job("-N3"),
    };
    assert_eq!(cloud.machines(project), "b1 b2 s1");
    change_and_resume_busy_nodes(project);
    let notes = || project.run("exec --on compute -- cat /etc/note").stdout;
    project.await_text("(3): exit 0\nnew", notes);
    assert!(project.json("status")["spending"]["by_account"]["lab"].as_f64() > Some(1.0));
    match api {
        Some(_) => finish_while_deletes_fail(project, &job),
        None => project.finish_job(&job),
    }
    cloud.await_machines(project, "s1");
    for node in ["b1", "b2"] {
        project.await_state(node, "idle+powered_down");
    }
    project.await_text("--- s1: exit 0\n--- b[1-2] (2): powered down", || {
        project.run("exec --on s,b -- true").stdout
    });

    // There is quota for one more machine, and the job needs two.
    project.ok("fault quota 2");
    let job = project.user(ALL);
    // Debian's slurmctld may stall while it looks up a node that has no machine; see docs/elastic.md.
    let show = format!("scontrol show job {job}");
    let shown = || project.shell("--user u1", &show).stdout;
    project.await_text(cloud.quota, shown);
    project.await_text(cloud.quota, || project.ok("status"));
    cloud.await_machines(project, "s1");

    // Then there is no stock, and when there is, slurmctld restarts during the scale-out.
    project.ok("fault clear");
    project.ok("fault stockout");
    project.await_text(cloud.stockout, shown);
    assert_eq!(controller(), started);
    project.ok("fault clear");
    project.await_text("b2", || cloud.machines(project));
    project.root("ctl", "systemctl restart slurmctld");
    project.await_job(&job, "COMPLETED");
    assert_has(&project.user(&format!("cat slurm-{job}.out")), "newnewnew");
    cloud.await_machines(project, "s1");

    match api {
        Some(_) => begin_slow_creation(project),
        None => spend_the_budget(project),
    }
    project.purge();
}

/// The first type is out of stock, and a reply is lost.
fn start_on_second_type(project: &Project, api: &Api) -> String {
    let [small, large] = api.machine_types;
    project.ok(&format!("fault stockout --machine-type {large}"));
    let lost = json!({"calls": {"method": api.create, "times": 1, "how": "lose_reply"}});
    project.inject(&lost.to_string());
    let job = project.start_job("-N3");
    assert_eq!(
        project.json("explain b2")["machine"]["choice"]["machine_type"],
        small
    );
    job
}

fn change_and_resume_busy_nodes(project: &Project) {
    project.append("[files.note]\npath = '/etc/note'\ncontent = 'new'");
    assert_has(&project.ok("plan"), "add file /etc/note");
    // The daemon then has yet to hear from the agents.
    project.root("ctl", "systemctl stop slurmyard-daemon");
    project.ok("up");
    assert_eq!(
        project.user("srun --overlap --jobid $(squeue -ho %i) -N1 -w b1 cat /etc/note"),
        "new"
    );
    let machine = project.machine("b1");
    project.root("ctl", "/etc/slurmyard/slurm-resume b1; sleep 3");
    assert_eq!(project.machine("b1"), machine);
}

/// The daemon is killed in the middle of them, too.
fn finish_while_deletes_fail(project: &Project, job: &str) {
    project.inject(r#"{"fail_deletes": {"seconds": 600}}"#);
    project.finish_job(job);
    project.await_text("deleting machine", || project.ok("explain b1"));
    project.root("ctl", "systemctl kill -s KILL slurmyard-daemon");
    project.await_text(" on b", || project.run("status").stdout);
    project.ok("fault clear");
}

/// So that `down` comes while machines are being made.
fn begin_slow_creation(project: &Project) {
    project.inject(r#"{"slow_operations": {"milliseconds": 3000}}"#);
    project.user(ALL);
    eventually("true", || {
        let is_being_made = project.ok("explain b1").contains("its machine to be made");
        (is_being_made || !project.machine("b1").is_empty()).to_string()
    });
}

fn spend_the_budget(project: &Project) {
    let job = project.start_job("-w b1");
    project.append("[budget]\nmonthly = 1");
    project.ok("up");
    project.await_text("budget of 1 is spent", || project.node("b2", "reason"));
    project.finish_job(&job);
}

pub fn static_nodes_that_are_short_are_named_and_come_unaided(cloud: &Cloud) {
    let [small, large] = cloud.api.as_ref().unwrap().machine_types;
    let project = &cloud.project(QUICK, &format!("[nodesets.n]\nstatic = 3\n{}", cloud.small));
    project.inject(&json!({"stockout": {"machine_type": small, "spare": 1}}).to_string());
    let said = project.run("up --yes").fails(1);
    assert_has(&said, "2 machines will have to catch up");
    assert_has(&said, cloud.stockout);
    project.ok("fault clear");
    assert_eq!(project.user("srun -N3 hostname | wc -l"), "3");

    // Every call about one VM fails, and another is still healed.
    let old = ["g-n-0", "g-n-1"].map(|node| project.machine(node));
    project.inject(r#"{"calls": {"about": "g-n-0", "how": "refuse"}}"#);
    project.inject(r#"{"stop": "g-n-0"}"#);
    project.await_text("on g-n-0: ", || project.ok("status"));
    project.ok("fault kill g-n-1");
    project.await_replacement("g-n-1", &old[1]);
    project.ok("fault clear");
    project.await_replacement("g-n-0", &old[0]);

    project.edit("static = 3", "static = 1");
    project.append("[files.note]\npath = '/etc/note'\ncontent = 'new'");
    project.ok("up");
    assert_eq!(project.user("srun cat /etc/note"), "new");
    cloud.await_machines(project, "g-n-0");
    let old = project.machine("g-n-0");
    project.edit(small, large);
    project.ok("up");
    assert_ne!(project.machine("g-n-0"), old);
    project.user("srun -n4 true");
    project.purge();
}
