//! Shares and disks, looked at in a way that a silent file server can't hold up.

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

/// The file system, and whether this path is where it is mounted.
type Answer = Result<(StatVfs, bool), Errno>;

enum Look {
    Answered(Answer),
    Silent,
    NotTaken,
}

#[derive(Default)]
pub struct Prober {
    /// By path, a look that still hangs. No second one is started beside it.
    hanging: HashMap<String, Receiver<Answer>>,
}

impl Prober {
    pub fn share(&mut self, path: &str) -> Health {
        let fault = match self.look(path) {
            Look::Answered(Ok((_, true))) => return Health::Good,
            Look::NotTaken => return Health::Unknown,
            Look::Silent => "does not answer",
            Look::Answered(_) => "is missing",
        };
        Health::Bad(format!("the share {path} {fault}"))
    }

    pub fn disk(&mut self, path: &str, min_free_mib: u64) -> Health {
        let disk = match self.look(path) {
            Look::Answered(Ok((disk, _))) => disk,
            Look::Answered(Err(error)) => return Health::Bad(format!("{path}: {error}")),
            Look::NotTaken | Look::Silent => return Health::Unknown,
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
    pub fn mend(&mut self, path: &str) {
        let succeeds = |argv: &[&str]| {
            let run = Run::new(argv).args([path]).timeout(WAIT * WAITS);
            run.output().is_ok_and(|it| it.code == 0)
        };
        let is_unmounted = match self.look(path) {
            // A stale mount never recovers, unlike one whose server is silent. Only fstab can bring it back.
            Look::Answered(Err(Errno::STALE)) => {
                succeeds(&["findmnt", "--fstab", "--mountpoint"]) && succeeds(&["umount", "--lazy"])
            }
            look => matches!(look, Look::Answered(Ok((_, false)))),
        };
        if is_unmounted {
            succeeds(&["mount"]);
        }
    }

    fn look(&mut self, path: &str) -> Look {
        if let Some(earlier) = self.hanging.get(path) {
            if earlier.try_recv().is_err() {
                return Look::Silent;
            }
            self.hanging.remove(path);
        }
        let ((sender, answer), owned) = (mpsc::channel(), path.to_owned());
        let thread = std::thread::Builder::new().spawn(move || drop(sender.send(ask(&owned))));
        if thread.is_err() {
            return Look::NotTaken;
        }
        if let Some(answer) = (0..WAITS).find_map(|_| answer.recv_timeout(WAIT).ok()) {
            return Look::Answered(answer);
        }
        self.hanging.insert(path.into(), answer);
        Look::Silent
    }
}

fn ask(path: &str) -> Answer {
    // The dot has an automounter do its work.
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
        assert!(matches!(prober.disk(path, 1 << 40), Health::Bad(it) if it.contains("MiB free")));
    }
}
