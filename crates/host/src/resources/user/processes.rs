//! Ends the processes of a user who is being removed or renamed.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::wait::{self, Poll};

/// For programs to save their work.
const GRACE: Duration = Duration::from_secs(5);
const KILL_TIMEOUT: Duration = Duration::from_secs(60);

/// Spares jobs, which are the scheduler's to end, and the operator's own login.
pub fn end_all(uid: u32) -> Result<()> {
    if std::env::var("SUDO_UID").is_ok_and(|operator| operator == uid.to_string()) {
        return Ok(());
    }
    let start = Instant::now();
    signal_all(uid, Signal::TERM)?;
    wait::until(
        &format!("the processes of uid {uid} to end"),
        KILL_TIMEOUT,
        || {
            if start.elapsed() > GRACE {
                signal_all(uid, Signal::KILL)?;
            }
            Ok(match of_user(uid)?.first() {
                Some(pid) => Poll::Pending(format!("process {pid} still runs")),
                None => Poll::Ready(()),
            })
        },
    )
}

fn signal_all(uid: u32, signal: Signal) -> Result<()> {
    for pid in of_user(uid)? {
        match kill_process(pid, signal) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => return Err(error).with_context(|| format!("can't end process {pid}")),
        }
    }
    Ok(())
}

fn of_user(uid: u32) -> Result<Vec<Pid>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc").context("can't list processes")? {
        let entry = entry?;
        let number = entry.file_name().to_string_lossy().parse().ok();
        // A process that can't be read has just ended.
        let read = |file| fs::read(entry.path().join(file)).unwrap_or_default();
        let text = |file| String::from_utf8_lossy(&read(file)).into_owned();
        if let Some(pid) = number.and_then(Pid::from_raw)
            && runs_as(&text("status"), uid)
            && !is_in_job(&text("cgroup"))
        {
            pids.push(pid);
        }
    }
    Ok(pids)
}

/// By its real uid, which a server that only acts for the user does not take.
fn runs_as(status: &str, uid: u32) -> bool {
    let field = |name| {
        let rest = status.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next()
    };
    let is_dead = field("State:") == Some("Z") && field("Threads:") == Some("1");
    field("Uid:") == Some(&uid.to_string()) && !is_dead
}

/// A user may name the cgroups beneath their own slice.
fn is_in_job(cgroups: &str) -> bool {
    let is_job = |path: &str| path.contains("slurmstepd.scope/") || path.contains("/job_");
    (cgroups.lines()).any(|path| is_job(path) && !path.contains("/user.slice/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_living_processes_outside_jobs_count() {
        let status = |state, uids| format!("State:\t{state}\nUid:\t{uids}\nThreads:\t1\n");
        assert!(runs_as(&status("S (sleeping)", "2001\t0\t0\t0"), 2001));
        assert!(!runs_as(&status("S (sleeping)", "0\t2001\t0\t2001"), 2001));
        assert!(!runs_as(&status("Z (zombie)", "2001\t2001"), 2001));
        assert!(is_in_job("0::/system.slice/slurmstepd.scope/job_7/step_0"));
        assert!(is_in_job("3:freezer:/slurm_n1/uid_2001/job_7/step_0"));
        assert!(!is_in_job("0::/user.slice/user-2001.slice/job_7.scope"));
    }
}
