//! A sample of the points of `scripts/sweep`: each command, each fault and each provider at least once.

use std::process::Command;

use crate::support::{REPOSITORY, Ran, assert_has, binary};

#[track_caller]
fn sweep(provider: &str, points: &[&str], options: &[&str]) -> String {
    let mut sweep = Command::new(format!("{REPOSITORY}/scripts/sweep"));
    sweep.args(["--binary", binary()]).args(options);
    sweep.args(points.iter().map(|point| format!("{provider}/{point}")));
    let said = Ran::from(sweep.output().unwrap()).ok();
    assert_has(&said, &format!("{} ran, 0 failed", points.len()));
    said
}

#[test]
#[ignore = "needs root"]
fn a_sandbox_loses_nothing_and_the_checker_would_notice() {
    let points = [
        "up/ctl/apply-control.1/full-disk",
        "down/ctl/scontrol-requeue.1/error",
        "restore/ctl/exe-internal-save-replaced.1/error",
    ];
    let said = sweep("sandbox", &points, &["--sabotage"]);
    assert_has(&said, "the checker noticed every loss");
}

#[test]
#[ignore = "needs root"]
fn a_site_loses_nothing() {
    let points = [
        "backup/ctl/slurmyard-internal-backup.1/cut",
        "rotate/ctl/write-state.1/lost-reply",
    ];
    sweep("ssh", &points, &[]);
}

#[test]
#[ignore = "needs root"]
fn a_rehearsal_loses_nothing() {
    sweep("rehearsal", &["up/ctl/apply-control.1/cut"], &[]);
}
