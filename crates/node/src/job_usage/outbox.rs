//! Queues the usage of finished jobs on disk until the daemon has received it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use host::disk::{self, Stored};
use proto::monitor::usage::Batch;

const MAX_FILES: usize = 50_000;
const JOBS_IN_CALL: usize = 200;

pub struct Outbox {
    folder: PathBuf,
    files: Vec<PathBuf>,
}

impl Outbox {
    pub fn open(folder: &Path) -> Self {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
        files.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json")
        });
        let folder = folder.into();
        Self { folder, files }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        ensure!(
            self.files.len() < MAX_FILES,
            "{MAX_FILES} batches are already waiting for the daemon"
        );
        let path = self.folder.join(host::random::hex(8)? + ".json");
        batch.save(&path)?;
        self.files.push(path);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Sends the queued batches, many to a call, and stops at the first failure.
    pub fn flush(&mut self, send: impl Fn(&Batch) -> Result<()>) -> Result<()> {
        while !self.files.is_empty() {
            let (mut usage, mut loaded, mut left) = (Vec::new(), Vec::new(), self.files.len());
            for path in self.files.iter().rev() {
                left -= 1;
                match Batch::load(path) {
                    Ok(batch) => {
                        usage.extend(batch.unwrap_or_default().usage);
                        loaded.push(path);
                    }
                    // A damaged file must not block the others.
                    Err(error) => tracing::warn!("{error:#}"),
                }
                if usage.len() >= JOBS_IN_CALL {
                    break;
                }
            }
            send(&Batch { usage })?;
            (loaded.into_iter()).try_for_each(|path| disk::remove_file(path))?;
            self.files.truncate(left);
        }
        Ok(())
    }
}
