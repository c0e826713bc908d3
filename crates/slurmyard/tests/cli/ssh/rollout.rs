//! `rollout --run` and `--reboot` on a site's own nodes.

use super::Site;
use crate::support::{Ran, assert_has, eventually};

/// Counts its runs, and fails or waits while the test has left a file.
const COMMAND: &str = r#"echo "$SLURMYARD_NODE" >>/shared/ran
    [ ! -e /shared/broken ] || { echo 'no "room"' >&2; exit 3; }
    while [ -e /shared/hold ]; do sleep 0.2; done"#;

#[test]
#[ignore = "needs root"]
fn nodes_run_a_command_and_reboot_as_their_jobs_end() {
    let site = Site::up("");
    assert_has(&site.run("rollout").fails(2), "use --patch");
    let ran = || site.on("head", "touch /shared/ran; xargs </shared/ran");
    let boot = |node| site.on(node, "cat /proc/sys/kernel/random/boot_id");
    let (job, boots) = (site.start_job("-w n1 --no-requeue"), ["n1", "n2"].map(boot));

    site.on("head", "touch /shared/broken /shared/hold");
    let mut rollout = site.command("rollout --reboot --timeout 10m --run");
    let said = Ran::from(rollout.arg(COMMAND).output().unwrap()).fails(1);
    assert_has(&said, "n2 failed: the command exited with 3");
    assert_has(&site.node("n2", "reason"), "no 'room'");
    assert_has(
        &site.run("rollout rollback").fails(1),
        "can't be rolled back",
    );
    assert_has(&site.run("doctor").fails(1), "rollout resume");
    site.ok("up");
    assert_has(&site.node("n2", "reason"), "rollout failed");

    // The command outlasts the daemon and slurmd, and does not run again for them.
    site.on("head", "rm /shared/broken");
    site.ok("rollout resume --detach");
    eventually("n2 n2", ran);
    assert_has(&site.run("rollout --reboot").fails(1), "under way");
    site.on("head", "systemctl restart slurmyard-daemon");
    site.on("n2", "systemctl restart slurmd; rm /shared/hold");
    eventually("draining", || {
        site.rollout()["out"]["n1"]["step"]
            .as_str()
            .unwrap_or_default()
            .into()
    });
    assert_eq!((ran(), boot("n1")), ("n2 n2".into(), boots[0].clone()));
    assert_ne!(boot("n2"), boots[1]);
    assert_eq!(site.user("srun hostname"), "n2");

    site.finish_job(&job);
    eventually("true", || (site.rollout()["state"] == "done").to_string());
    assert_has(&site.ok("rollout status"), "Every node is updated");
    assert_eq!(ran(), "n2 n2 n1");
    assert_ne!(boot("n1"), boots[0]);
    eventually("idle", || site.user("sinfo -ho %T"));

    // An administrator's drain in the middle of a turn is kept, and the node is not rebooted.
    let old = boot("n1");
    let mut rollout = site.command("rollout --reboot --timeout 10m --run");
    rollout.arg("scontrol update NodeName=$SLURMYARD_NODE State=DRAIN Reason=disk");
    assert_has(
        &Ran::from(rollout.output().unwrap()).fails(1),
        "n1 failed: the node was drained (disk)",
    );
    assert_eq!(
        (site.node("n1", "reason"), boot("n1")),
        ("disk".into(), old)
    );
}
