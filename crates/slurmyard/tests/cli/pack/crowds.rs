//! Many callers at once.

use std::collections::BTreeMap;

use super::{PACK, arrived, begin};
use crate::support::{Project, eventually};

/// Stays until the test lets go of a lock, which costs nothing meanwhile.
const GATED: &str = "sh -c 'echo $SLURM_JOB_ID >>arrived; flock -s gate true'";

fn by_job(project: &Project) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    for job in arrived(project) {
        *counts.entry(job).or_default() += 1;
    }
    counts.into_values().collect()
}

fn call(project: &Project, host: &str, count: u32, rest: &str) {
    let script = format!(
        "exec >/dev/null 2>&1; for i in $(seq {count}); do (echo input | {PACK} {rest} && echo 0 || echo $?) >>codes 2>>said & done"
    );
    project
        .shell(&format!("--on {host} --user u1"), &script)
        .ok();
}

#[track_caller]
fn all_succeed(project: &Project, count: usize) {
    eventually(&count.to_string(), || {
        project.user("touch codes; wc -l <codes")
    });
    assert_eq!(
        project.user("sort -u codes"),
        "0",
        "{}",
        project.user("cat said")
    );
}

pub fn fifty_callers_make_just_enough(project: &Project) {
    let before: u32 = project
        .user("sbatch --parsable --hold --wrap true")
        .parse()
        .unwrap();
    project
        .user("exec 9>gate; flock 9; (until [ -e release ]; do sleep 1; done) >/dev/null 2>&1 &");
    // The factor that holds is the administrator's, 10.
    call(
        project,
        "ctl",
        50,
        &format!("--factor 20 --mem 30M -- {GATED}"),
    );
    eventually("50", || arrived(project).len().to_string());
    assert_eq!(by_job(project), [10; 5]);
    let after: u32 = project
        .user("sbatch --parsable --hold --wrap true")
        .parse()
        .unwrap();
    assert_eq!(after - before - 1, 5);
    project.user("touch release");
    all_succeed(project, 50);
}

/// They share no ledger, so only the nodes can keep them to it. The cluster has room for four.
pub fn callers_on_two_hosts_keep_to_the_factor(project: &Project) {
    let options = "--cpus 4 --mem 30M";
    let full = begin(project, options);
    assert_eq!(begin(project, options), full);
    let ask = format!("echo input | {PACK} {options} -- sh -c 'cat; echo $SLURM_JOB_ID'");
    let answer = project.shell("--on n2 --user u1", &ask).ok();
    let job = answer.strip_prefix("input\n").unwrap();
    assert_ne!(job, full);

    project.user("touch release; rm -f codes said");
    let counting = "sh -c 'mkdir -p in-$SLURM_JOB_ID/$$; sleep 1; ls in-$SLURM_JOB_ID | wc -l >>beside; rmdir in-$SLURM_JOB_ID/$$'";
    for host in ["ctl", "n2"] {
        call(project, host, 6, &format!("{options} -- {counting}"));
    }
    all_succeed(project, 12);
    assert_eq!(project.user("wc -l <beside"), "12");
    assert_eq!(project.user("awk '$1 > 2' beside"), "");
    assert_eq!(project.user("squeue -h -t PD"), "");
}
