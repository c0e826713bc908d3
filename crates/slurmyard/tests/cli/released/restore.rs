//! The release's backup, state and databases, in a real cluster.

use std::fs;

use serde_json::Value;

use host::released::check_kept;

use super::{fixture, read};
use crate::support::{Project, assert_has, assert_lacks, eventually};

const STATE_DIR: &str = "state/sandbox/old/data/volumes/cluster";

/// Slurm's commands and the files say what they said under the release.
fn assert_whole(project: &Project) {
    eventually(read("sandbox/report.txt").trim(), || {
        let ran = project.shell("--on ctl", include_str!("report.sh"));
        (ran.stdout + &ran.stderr).trim().into()
    });
    eventually("RUNNING", || project.user("squeue -h --name=running -o %T"));

    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let old = json(&read("sandbox/state-after-down.json"));
    let new = json(&project.read(&format!("{STATE_DIR}/state.json")));
    check_kept("secrets", &old["secrets"], &new["secrets"]).unwrap();
    assert_eq!(old["id"], new["id"]);

    // These two come from usage.db and fleet.db.
    // The advice is not stored, and its wording has changed.
    let report = json(&read("sandbox/job-report.json").replace("It used", "The job used"));
    check_kept("report", &report, &project.json("report 2")).unwrap();
    assert_has(&project.explained("n2").to_string(), "joined");
}

#[test]
#[ignore = "needs root"]
fn its_backup_and_its_state_give_every_job_usage_record_and_secret() {
    let project = Project::with(&read("cluster.toml"));
    fs::copy(fixture("sandbox/backup.tar.gz"), project.path("backup")).unwrap();
    project.ok("restore backup --yes");
    assert_whole(&project);

    // A cluster that the release took down has these files, and none of this build's.
    project.ok("down --yes");
    let state_dir = project.path(STATE_DIR);
    fs::remove_dir_all(&state_dir).unwrap();
    host::disk::make_dir(&state_dir, 0o700).unwrap();
    for (name, stored) in [
        ("state.json", "state-after-down.json"),
        ("fleet.db", "ctl/var/lib/slurmyard/cluster/fleet.db"),
        ("usage.db", "ctl/var/lib/slurmyard/cluster/usage.db"),
    ] {
        fs::copy(fixture(&format!("sandbox/{stored}")), state_dir.join(name)).unwrap();
    }
    // Without --yes, so that it fails if it sees anything to lose.
    let said = project.run("up").fails(0);
    assert_lacks(&said, "damaged");
    assert_whole(&project);

    project.user("scontrol release $(squeue -h --name=held -o %i)");
    eventually("COMPLETED", || {
        project.user("sacct -nXP --starttime=2020-01-01 --name=held -o state")
    });
}
