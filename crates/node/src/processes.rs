//! Finds a job's, a prolog's and a user's processes, and ends a user's.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;
use host::wait::{self, Poll};
use rustix::io::Errno;

pub fn has_step(job: u32) -> Result<bool> {
    let title = format!("slurmstepd: [{job}.");
    for process in numbered(Path::new("/proc"))? {
        if read(&process.join("cmdline"))?.starts_with(title.as_bytes()) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn is_prolog_running() -> Result<bool> {
    let script = format!("{}/Prolog", proto::paths::JOB_SCRIPTS);
    for process in numbered(Path::new("/proc"))? {
        let words = read(&process.join("cmdline"))?;
        if words.split(|byte| *byte == 0).nth(1) == Some(script.as_bytes())
            && status(&process)?.0.contains(&0)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Those of these users who have a process. Zombies don't count, but a thread can outlive the first of its process.
pub fn users_among(uids: &[u32]) -> Result<Vec<u32>> {
    let mut found = Vec::new();
    for process in numbered(Path::new("/proc"))? {
        let (mut ids, is_zombie) = status(&process)?;
        if is_zombie {
            ids.clear();
            for thread in numbered(&process.join("task"))? {
                let (of_thread, is_zombie) = status(&thread)?;
                ids.extend(of_thread.into_iter().filter(|_| !is_zombie));
            }
        }
        found.extend(uids.iter().filter(|uid| ids.contains(uid)));
    }
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

pub fn end_all(uid: u32) -> Result<()> {
    let what = format!("the processes of user {uid} to end");
    wait::until(&what, Duration::from_secs(30), || {
        // One call for all, so that none can fork away from it. It fails if there are none.
        let kill = Run::new([
            "setpriv",
            &format!("--reuid={uid}"),
            "--regid=65534",
            "--clear-groups",
        ]);
        let kill = kill
            .args(["sh", "-c", "kill -KILL -1"])
            .timeout(Duration::from_secs(5));
        let outcome = kill.output().err().map(|error| format!("{error:#}"));
        Ok(match users_among(&[uid])?.is_empty() {
            true => Poll::Ready(()),
            false => Poll::Pending(outcome.unwrap_or("they survive SIGKILL".into())),
        })
    })
}

/// A process's or a thread's real, effective, saved and file system uids, and whether it is a zombie.
fn status(folder: &Path) -> Result<(Vec<u32>, bool)> {
    let bytes = read(&folder.join("status"))?;
    let text = String::from_utf8_lossy(&bytes);
    let field = |name| {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
    };
    let ids = field("Uid:")
        .split_whitespace()
        .filter_map(|id| id.parse().ok());
    Ok((ids.collect(), field("State:").contains("zombie")))
}

fn numbered(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let is_number =
        |entry: &&fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
    let entries = unless_ended(entries, folder)?;
    Ok(entries
        .iter()
        .filter(is_number)
        .map(fs::DirEntry::path)
        .collect())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    unless_ended(fs::read(path), path)
}

/// Nothing, for a process that has just ended.
fn unless_ended<T: Default>(outcome: io::Result<T>, path: &Path) -> Result<T> {
    match outcome {
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOENT | Errno::SRCH)
            ) =>
        {
            Ok(T::default())
        }
        outcome => outcome.with_context(|| format!("can't read {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_user_with_a_process_is_found_and_one_without_is_not() {
        let own = rustix::process::getuid().as_raw();
        assert_eq!(super::users_among(&[own, 3_999_999_999]).unwrap(), [own]);
    }
}
