//! A second copy of a file, away from the first.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use host::disk::{self, Stored};

use super::Folders;

/// It is the last that was saved, or else absent.
pub struct Spare {
    on_disk: PathBuf,
    in_memory: PathBuf,
}

impl Spare {
    pub fn new(folders: &Folders, name: &str) -> Self {
        let [on_disk, in_memory] = folders.spares.each_ref().map(|it| it.join(name));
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
        self.path().metadata().and_then(|it| it.modified()).ok()
    }

    /// A damaged spare is as good as none.
    pub fn load<T: Stored>(&self) -> Option<T> {
        let loaded = T::load(self.path());
        loaded.unwrap_or_else(|error| {
            local::service::log(&format!("{error:#}"));
            None
        })
    }

    pub fn has(&self, bytes: &[u8]) -> bool {
        self.is_on_disk() && std::fs::read(&self.on_disk).is_ok_and(|it| it == bytes)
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
