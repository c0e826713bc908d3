//! Eight nodes, under a stream of jobs that can't be requeued.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Project, assert_has, assert_lacks, eventually};

const FILE: &str = r#"
cluster.name = "rolling"
users.u1 = { uid = 2001, accounts = ["lab"] }
slurm.conf.SchedulerParameters = "batch_sched_delay=0"
image.files.note = { path = "/etc/release-note", content = "none" }

[nodesets.cpu]
names = "n[1-8]"
cpus = 1
memory = "1G"
"#;

/// Its machines boot and take jobs, but tell the wrong time.
const FLAW: &str = r##"image.files.flaw = { path = "/usr/local/bin/date", content = "#!/bin/sh\necho 1\n", mode = "0755" }"##;

/// Keeps more jobs queued than there are nodes. Each says where it ran, and on which image.
const STREAM: &str = r#"
until [ -e stop ]; do
    [ "$(squeue -h -n stream | wc -l)" -gt 10 ] ||
        sbatch --parsable -J stream --no-requeue -a 1-8 -o 'ran-%A_%a' >>submitted \
            --wrap 'sleep 3; echo $SLURMD_NODENAME $(cat /etc/release-note 2>/dev/null || echo stock)'
    sleep 1
done
touch stopped"#;

impl Project {
    /// Builds an image with this note, and has `up` publish it.
    fn publish(&self, note: &str, more: &str) -> String {
        let file = FILE.replace("\"none\" }", &format!("{note:?} }}\n{more}"));
        self.write(&file);
        let built = self.json("--yes image build");
        self.append(&format!("image = {}", built["name"]));
        self.ok("--yes up")
    }

    fn image_of(&self, node: &str) -> String {
        self.root(node, "cat /etc/release-note 2>/dev/null || echo stock")
    }

    fn images(&self) -> Vec<String> {
        (1..=8)
            .map(|number| self.image_of(&format!("n{number}")))
            .collect()
    }
}

#[test]
#[ignore = "needs root"]
fn eight_busy_nodes_move_to_a_new_image_and_lose_no_job() {
    let project = Project::with(FILE);
    project.ok("--yes up");
    assert_has(&project.ok("rollout"), "No node is behind");
    assert_has(&project.run("rollout pause").fails(1), "no rollout");
    project
        .with_input("exec --user u1 -- tee stream.sh", STREAM)
        .ok();
    project.user("setsid sh stream.sh >stream.log 2>&1 </dev/null &");

    a_broken_image_stops_at_the_canary(&project);
    a_good_one_outlasts_the_daemon_and_waits_for_a_long_job(&project);
    no_job_was_lost(&project);
    slurm_alone_reimages_and_reboots(&project);
}

fn a_broken_image_stops_at_the_canary(project: &Project) {
    let behind = "Behind, until `slurmyard rollout` moves them: n[1-8]";
    assert_has(&project.publish("broken", FLAW), behind);
    assert_has(&project.ok("plan --exit-code"), behind);
    assert_has(&project.ok("status"), behind);

    let report = project.failing("rollout --max-unavailable 3");
    let failure = report["failure"].as_str().unwrap();
    assert_has(failure, "failed its check: the node's clock is over");
    assert_eq!(project.images(), ["stock"; 8]);
    let deleted = |number| {
        project
            .ok(&format!("explain n{number}"))
            .contains("deleting machine")
    };
    assert_eq!((1..=8).filter(|number| deleted(*number)).count(), 1);
    eventually("No reservations in the system", || {
        project.user("scontrol show reservations")
    });
}

fn a_good_one_outlasts_the_daemon_and_waits_for_a_long_job(project: &Project) {
    project.publish("good", "");
    let long = project.start_job("--no-requeue -w n8");
    project.ok("rollout --max-unavailable 3 --detach");
    eventually("true", || {
        (project.rollout()["nodesets"]["cpu"]["moved"].as_u64() > Some(1)).to_string()
    });
    project.root("ctl", "systemctl kill --signal=KILL slurmyard-daemon");

    eventually("[\"n8\"] n8", || {
        let report = project.rollout();
        let out = Vec::from_iter(report["out"].as_object().unwrap().keys().cloned());
        assert!(out.len() <= 3, "{report}");
        format!("{} {}", report["behind"], out.join(","))
    });
    project.await_state("n8", "allocated+drain");
    project.ok("rollout pause");
    project.await_state("n8", "allocated");
    project.root("ctl", "systemctl restart slurmctld slurmyard-daemon");
    assert_has(&project.ok("rollout status"), "The rollout is paused");
    project.finish_job(&long);
    assert_eq!(project.image_of("n8"), "stock");

    let report = project.json("rollout resume --timeout 10m");
    assert_eq!(
        (&report["state"], &report["behind"]),
        (&json!("done"), &json!([]))
    );
    assert_eq!(project.images(), ["good"; 8]);
    assert_lacks(&project.ok("plan --exit-code"), "Behind");
}

fn no_job_was_lost(project: &Project) {
    project.user("touch stop; until [ -e stopped ] && [ -z \"$(squeue -h)\" ]; do sleep 0.5; done");
    let count = 8 * project.user("cat submitted").lines().count();
    eventually(&format!("{count} COMPLETED"), || {
        project.user("sacct -nXPD --name stream -o state | sort | uniq -c")
    });
    let ran = project.user("cat ran-*");
    assert_eq!(ran.lines().count(), count);
    let images = BTreeSet::from_iter(ran.lines().filter_map(|line| line.split(' ').nth(1)));
    assert_eq!(images, ["good", "stock"].into());
}

fn slurm_alone_reimages_and_reboots(project: &Project) {
    project.publish("newer", "");
    let job = project.start_job("--no-requeue -w n1");
    let old = ["n1", "n2", "n3"].map(|node| project.machine(node));
    project.root("n3", "touch /run/before");
    project.root(
        "ctl",
        "scontrol reboot ASAP reason=reimage n1; scontrol reboot nextstate=DOWN reason=reimage n2; scontrol reboot n3",
    );
    eventually("true", || {
        project
            .node("n2", "reason")
            .ends_with("reboot complete")
            .to_string()
    });
    assert_eq!(project.machine("n1"), old[0]);
    project.finish_job(&job);
    project.await_replacement("n1", &old[0]);

    eventually("1", || {
        project
            .shell("--on n3", "test -e /run/before || { pgrep -cx slurmd; }")
            .stdout
            .trim()
            .into()
    });
    project.await_state("n3", "idle");
    assert_eq!(project.machine("n3"), old[2]);
    assert_eq!(project.images()[..4], ["newer", "newer", "good", "good"]);
    assert_eq!(project.node("n2", "state"), "down");
}
