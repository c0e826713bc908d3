//! A lock that says who holds it, and that ends with its holder however that ends.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::disk;
use crate::wait::{self, Poll};

#[derive(Debug)]
pub struct Lock {
    path: PathBuf,
    _file: File,
}

/// The error when somebody else has the lock.
#[derive(Debug)]
pub struct LockHeld {
    pub holder: String,
}

impl Lock {
    /// Waits up to `timeout`, and tells `waiting` who is in the way.
    pub fn take(
        path: &Path,
        holder: &str,
        timeout: Duration,
        waiting: &dyn Fn(&str),
    ) -> Result<Self> {
        let mut other = None;
        let taken = wait::until("a lock", timeout, || {
            other = None;
            if let Some(lock) = Self::try_take(path, holder)? {
                return Ok(Poll::Ready(lock));
            }
            waiting(other.insert(disk::read_text(path).unwrap_or_default()));
            Ok(Poll::Pending(String::new()))
        });
        match (taken, other) {
            (Err(_), Some(holder)) => Err(LockHeld { holder }.into()),
            (taken, _) => taken.with_context(|| format!("can't lock {}", path.display())),
        }
    }

    /// Whether somebody has it. This holds up a taker for an instant at most.
    pub fn is_held(path: &Path) -> bool {
        File::open(path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    fn try_take(path: &Path, holder: &str) -> Result<Option<Self>> {
        disk::make_dir(path.parent().unwrap_or(Path::new("/")), 0o700)?;
        loop {
            let mut file = OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
            // The last holder may have removed the file between our opening and locking it.
            let ours = file.metadata()?.ino();
            if fs::metadata(path).is_ok_and(|now| now.ino() == ours) {
                file.set_len(0)?;
                // The lock holds without its holder's name, for which a full disk has no room.
                let _ = file.write_all(holder.as_bytes());
                let path = path.to_owned();
                return Ok(Some(Self { path, _file: file }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A file that stays is harmless: it is no longer locked.
        let _ = fs::remove_file(&self.path);
    }
}

impl std::fmt::Display for LockHeld {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let holder = match self.holder.as_str() {
            "" => "another command",
            holder => holder,
        };
        write!(
            f,
            "the lock is held by {holder}; try again when that has ended"
        )
    }
}

impl std::error::Error for LockHeld {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_taker_is_told_who_holds_it() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let take = |holder| Lock::take(&path, holder, Duration::ZERO, &|_| ());
        let first = take("the first").unwrap();
        let error = take("the second").unwrap_err();
        assert_eq!(error.downcast::<LockHeld>().unwrap().holder, "the first");
        drop(first);
        assert!(take("the second").is_ok());
    }
}
