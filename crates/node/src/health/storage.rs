//! Checks shares and disks on separate threads, so that a hung file server can't block the caller.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use host::command::Run;
use rustix::fs::{StatVfs, StatVfsMountFlags};
use rustix::io::Errno;

use super::Health;

/// Counted in short waits, so that time during which this process did not run is not held against a server.
const WAITS: u32 = 200;
const WAIT: Duration = Duration::from_millis(100);

/// The file system's statistics, and whether the path is a mount point.
type Answer = Result<(StatVfs, bool), Errno>;

enum Probe {
    Answered(Answer),
    TimedOut,
    NotStarted,
}

#[derive(Default)]
pub struct Prober {
    /// By path, a probe that still hangs. No second probe of that path is started.
    hanging: HashMap<String, Receiver<Answer>>,
}

impl Prober {
    pub fn share(&mut self, path: &str) -> Health {
        let fault = match self.probe(path) {
            Probe::Answered(Ok((_, true))) => return Health::Good,
            Probe::NotStarted => return Health::Unknown,
            Probe::TimedOut => "does not answer",
            Probe::Answered(_) => "is missing",
        };
        Health::Bad(format!("the share {path} {fault}"))
    }

    pub fn disk(&mut self, path: &str, min_free_mib: u64) -> Health {
        let disk = match self.probe(path) {
            Probe::Answered(Ok((disk, _))) => disk,
            Probe::Answered(Err(error)) => return Health::Bad(format!("{path}: {error}")),
            Probe::NotStarted | Probe::TimedOut => return Health::Unknown,
        };
        let fault = if disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
            "is read-only".into()
        } else if disk.f_blocks > 0
            && disk.f_bavail.saturating_mul(disk.f_frsize) >> 20 < min_free_mib
        {
            format!("has less than {min_free_mib} MiB free")
        } else if disk.f_files > 0 && disk.f_favail == 0 {
            "has no inodes left".into()
        } else {
            return Health::Good;
        };
        Health::Bad(format!("the disk of {path} {fault}"))
    }

    /// Mounts a share that is missing. A failure shows in the next check.
    pub fn remount(&mut self, path: &str) {
        let succeeds = |argv: &[&str]| {
            let run = Run::new(argv).args([path]).timeout(WAIT * WAITS);
            run.output().is_ok_and(|output| output.code == 0)
        };
        let is_unmounted = match self.probe(path) {
            // A stale mount never recovers, unlike one whose server is silent. Only fstab can bring it back.
            Probe::Answered(Err(Errno::STALE)) => {
                succeeds(&["findmnt", "--fstab", "--mountpoint"]) && succeeds(&["umount", "--lazy"])
            }
            probe => matches!(probe, Probe::Answered(Ok((_, false)))),
        };
        if is_unmounted {
            succeeds(&["mount"]);
        }
    }

    fn probe(&mut self, path: &str) -> Probe {
        if let Some(earlier) = self.hanging.get(path) {
            if earlier.try_recv().is_err() {
                return Probe::TimedOut;
            }
            self.hanging.remove(path);
        }
        let ((sender, answer), owned) = (mpsc::channel(), path.to_owned());
        let thread =
            std::thread::Builder::new().spawn(move || drop(sender.send(stat_mount(&owned))));
        if thread.is_err() {
            return Probe::NotStarted;
        }
        if let Some(answer) = (0..WAITS).find_map(|_| answer.recv_timeout(WAIT).ok()) {
            return Probe::Answered(answer);
        }
        self.hanging.insert(path.into(), answer);
        Probe::TimedOut
    }
}

fn stat_mount(path: &str) -> Answer {
    // The dot triggers an automounter.
    let disk = rustix::fs::statvfs(format!("{path}/."))?;
    let real = std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
    // The table may change while it is read, which can hide a line.
    let is_listed = |_| {
        let mounts = host::disk::read_text("/proc/self/mounts").unwrap_or_default();
        (mounts.lines()).any(|line| line.split(' ').nth(1) == real.to_str())
    };
    Ok((disk, (0..2).any(is_listed)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_folder_is_no_share_and_a_disk_needs_its_room() {
        let (folder, mut prober) = (tempfile::tempdir().unwrap(), Prober::default());
        let path = folder.path().to_str().unwrap();
        assert_eq!(prober.share("/proc"), Health::Good);
        let missing = Health::Bad(format!("the share {path} is missing"));
        assert_eq!(prober.share(path), missing);
        assert_eq!(prober.disk(path, 0), Health::Good);
        assert!(
            matches!(prober.disk(path, 1 << 40), Health::Bad(cause) if cause.contains("MiB free"))
        );
    }
}
