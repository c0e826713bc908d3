//! A second copy of a file, away from the first.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use host::disk::{self, Stored};

use super::folders::Folders;

/// A spare holds the last content that was saved, or is absent. It is never stale.
pub struct Spare {
    on_disk: PathBuf,
    in_memory: PathBuf,
}

impl Spare {
    pub fn new(folders: &Folders, name: &str) -> Self {
        let [on_disk, in_memory] = folders.spares.each_ref().map(|folder| folder.join(name));
        Self { on_disk, in_memory }
    }

    fn path(&self) -> &Path {
        match self.in_memory.exists() {
            true => &self.in_memory,
            false => &self.on_disk,
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.path() == self.on_disk && self.on_disk.exists()
    }

    pub fn written(&self) -> Option<SystemTime> {
        self.path()
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
    }

    /// A damaged spare is as good as none.
    pub fn load<T: Stored>(&self) -> Option<T> {
        let loaded = T::load(self.path());
        loaded.unwrap_or_else(|error| {
            tracing::warn!("{error:#}");
            None
        })
    }

    pub fn has(&self, bytes: &[u8]) -> bool {
        self.is_on_disk() && std::fs::read(&self.on_disk).is_ok_and(|stored| stored == bytes)
    }

    pub fn save(&self, bytes: &[u8]) -> Result<()> {
        let write = |path: &Path| {
            (path.parent()).map_or(Ok(()), |folder| disk::make_dir(folder, 0o700))?;
            disk::write(path, bytes, 0o600, None)
        };
        if write(&self.on_disk).is_ok() {
            return disk::remove_file(&self.in_memory);
        }
        let written = write(&self.in_memory);
        if written.is_err() {
            disk::remove_file(&self.in_memory)?;
        }
        let is_gone = disk::remove_file(&self.on_disk).is_ok() || !self.on_disk.exists();
        ensure!(is_gone, "can't replace {}", self.on_disk.display());
        written
    }
}
