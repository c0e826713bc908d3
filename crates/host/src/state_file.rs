//! The cluster's state on a controller's disk. It is kept twice, so that damage to one file loses no secret, and
//! beside a reserve of space, so that it can still be saved when the disk has filled.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::disk;

/// The state itself, and its spare copy.
pub const STATE_COPIES: [&str; 2] = [
    crate::STATE_FILE,
    "/var/lib/slurmyard/cluster/state.spare.json",
];
/// Holds space that is given up when the disk is full.
pub const RESERVE: &str = "/var/lib/slurmyard/cluster/reserve";
/// For what `down` adds to the state.
const ROOM_TO_GROW: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum StateCopy {
    Missing,
    Unreadable(String),
    Text(String),
}

/// In the order of [`STATE_COPIES`].
pub fn read_state() -> [StateCopy; 2] {
    STATE_COPIES.map(
        |path| match disk::absent_is_fine(std::fs::read_to_string(path)) {
            Ok(Some(text)) => StateCopy::Text(text),
            Ok(None) => StateCopy::Missing,
            Err(error) => StateCopy::Unreadable(error.to_string()),
        },
    )
}

/// The spare comes first, so that it never lacks a secret that the other has.
pub fn write_state(text: &str) -> Result<()> {
    for path in STATE_COPIES.iter().rev().map(Path::new) {
        let write = || disk::write(path, text.as_bytes(), 0o600, None);
        if let Err(error) = write() {
            let kind = error.downcast_ref().map(io::Error::kind);
            if !matches!(
                kind,
                Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
            ) {
                return Err(error);
            }
            disk::remove_file(RESERVE.as_ref())?;
            write()?;
        }
    }
    // On a disk that is still full there is none until a later save.
    let _ = keep_reserve(ROOM_TO_GROW + text.len() as u64);
    Ok(())
}

fn keep_reserve(bytes: u64) -> io::Result<()> {
    let file = File::options().append(true).create(true).open(RESERVE)?;
    let flags = rustix::fs::FallocateFlags::empty();
    Ok(rustix::fs::fallocate(&file, flags, 0, bytes)?)
}
