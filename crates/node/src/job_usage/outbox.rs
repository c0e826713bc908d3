//! Finished jobs' figures, on disk until the daemon has them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use host::disk::{self, Stored};
use proto::monitor::usage::Batch;

const MOST_FILES: usize = 50_000;

pub struct Outbox {
    folder: PathBuf,
    files: Vec<PathBuf>,
}

impl Outbox {
    pub fn open(folder: &Path) -> Self {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.map(|it| it.path()));
        files.retain(|path| path.extension().is_some_and(|it| it == "json"));
        let folder = folder.into();
        Self { folder, files }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        ensure!(self.files.len() < MOST_FILES, "too many are waiting");
        let path = self.folder.join(host::random::hex(8)? + ".json");
        batch.save(&path)?;
        self.files.push(path);
        Ok(())
    }

    /// Stops at the first that can't be sent.
    pub fn flush(&mut self, send: impl Fn(&Batch) -> Result<()>) -> Result<()> {
        while let Some(path) = self.files.last() {
            match Batch::load(path) {
                Ok(batch) => {
                    send(&batch.unwrap_or_default())?;
                    disk::remove_file(path)?;
                }
                // It must not hold up the rest.
                Err(error) => tracing::warn!("{error:#}"),
            }
            self.files.pop();
        }
        Ok(())
    }
}
