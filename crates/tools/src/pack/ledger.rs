//! State that one user's `pack` processes on this host share, so that they don't each submit an allocation.
//!
//! The ledger only saves work, because the node decides which commands it admits. So a lost or unreadable ledger counts
//! as empty.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use host::disk::{self, Stored};
use rustix::process::getuid;
use serde::{Deserialize, Serialize};

use super::Factor;
use super::allocation::Allocation;
use super::placement::Claim;

/// Whoever has the lock runs a few of Slurm's commands at most.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Ledger {
    folder: PathBuf,
}

/// The ledger, while nobody else can use it.
pub struct LockedLedger {
    folder: PathBuf,
    pub notes: Notes,
    _lock: File,
}

/// The ledger's stored contents. All times are from [`now`].
#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    /// The last listing of the queue, and when it finished.
    pub listing: Option<(Duration, Result<Vec<Allocation>, String>)>,
    /// The allocations that were made from here and have yet to start.
    pub made: Vec<u32>,
    /// The allocations that refused a command, and when. Callers on other hosts have filled them.
    pub full: Vec<(u32, Duration)>,
    /// When Slurm last said that the user may have no more jobs.
    pub at_limit: Option<Duration>,
}

impl Stored for Notes {
    const FORMAT: u64 = 1;
}

/// A claim that other processes can see. It is a locked file, so it ends when its holder exits or dies.
pub struct Seat {
    pub claim: Claim,
    path: PathBuf,
    _lock: File,
}

pub use host::now;

/// A time in the future, after the clock was set back, counts as expired.
pub fn is_within(span: Duration, then: Duration) -> bool {
    now().checked_sub(then).is_some_and(|age| age < span)
}

impl Ledger {
    /// The ledger is not in `TMPDIR`, since CI runners give each job its own.
    pub fn open(name: &str) -> Result<Self> {
        let uid = getuid().as_raw();
        let is_private = |folder: &PathBuf| {
            let found = disk::make_dir(folder, 0o700).and_then(|()| Ok(folder.symlink_metadata()?));
            found.is_ok_and(|metadata| {
                metadata.is_dir() && metadata.uid() == uid && metadata.mode() & 0o077 == 0
            })
        };
        let usual = PathBuf::from(format!("/tmp/slurmyard-pack.{uid}"));
        let at_home = std::env::home_dir().map(|home| home.join(".cache/slurmyard-pack"));
        let folder = [usual.clone()].into_iter().chain(at_home).find(is_private);
        let folder = folder.with_context(|| format!("{} must be a folder that you own, with mode 0700; remove it, or make ~/.cache writable", usual.display()))?;
        let folder = folder.join(name);
        disk::make_dir(&folder, 0o700)?;
        Ok(Self { folder })
    }

    pub fn lock(&self) -> Result<LockedLedger> {
        let path = self.folder.join("lock");
        let lock =
            File::create(&path).with_context(|| format!("can't create {}", path.display()))?;
        let is_ours = || !matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        host::wait::until_true(
            "another `pack` to release the ledger",
            LOCK_TIMEOUT,
            is_ours,
        )?;
        let notes = Notes::load(&self.folder.join("notes.json"));
        Ok(LockedLedger {
            folder: self.folder.clone(),
            notes: notes.ok().flatten().unwrap_or_default(),
            _lock: lock,
        })
    }
}

impl LockedLedger {
    /// The claims of the `pack` processes that are still alive.
    pub fn claims(&self) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let Some(claim) = entry.file_name().to_str().and_then(claim_named) else {
                continue;
            };
            match File::open(entry.path()).map(|file| file.try_lock_shared()) {
                Ok(Err(TryLockError::WouldBlock)) => claims.push(claim),
                _ => disk::remove_file(&entry.path())?,
            }
        }
        Ok(claims)
    }

    pub fn take(&self, claim: Claim) -> Result<Seat> {
        let (job, cpus, memory, factor) = (claim.job, claim.cpus, claim.memory_mib, claim.factor.0);
        let unique = host::random::hex(8)?;
        let name = format!("{job}.{cpus}.{memory}.{factor}.{unique}");
        let path = self.folder.join(name);
        let lock =
            File::create_new(&path).with_context(|| format!("can't create {}", path.display()))?;
        lock.try_lock()?;
        Ok(Seat {
            claim,
            path,
            _lock: lock,
        })
    }
}

fn claim_named(name: &str) -> Option<Claim> {
    let mut numbers = name.split('.').map(|part| part.parse::<u64>().ok());
    Some(Claim {
        job: numbers.next()??.try_into().ok()?,
        cpus: numbers.next()??,
        memory_mib: numbers.next()??,
        factor: Factor(numbers.next()??),
    })
}

impl Drop for LockedLedger {
    fn drop(&mut self) {
        let text = self.notes.encode().unwrap_or_default();
        let _ = fs::write(self.folder.join("notes.json"), text);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
