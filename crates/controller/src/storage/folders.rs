//! The folders that hold the daemon's files, and how a damaged file is set aside there.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const DAMAGED: &str = ".damaged-";

/// The folders that the daemon writes to.
#[derive(Clone)]
pub struct Folders {
    pub state: PathBuf,
    /// The second does not outlast a reboot.
    pub(super) spares: [PathBuf; 2],
}

impl Folders {
    pub fn of_host() -> Self {
        Self {
            state: host::STATE_DIR.into(),
            spares: proto::daemon::SPARES.map(PathBuf::from),
        }
    }

    pub fn damaged_files(&self) -> Vec<String> {
        // A folder that can't be read shows in `status` already.
        let entries = std::fs::read_dir(&self.state).into_iter().flatten();
        let paths = entries
            .flatten()
            .map(|entry| entry.path().display().to_string());
        let mut damaged = Vec::from_iter(paths.filter(|path| path.contains(DAMAGED)));
        damaged.sort();
        damaged
    }
}

/// Renames a damaged file, and those whose names have one of `endings` added, so that an operator can still salvage it.
pub(super) fn set_aside(path: &Path, endings: &[&str], why: &anyhow::Error) -> Result<()> {
    let path = path.display();
    let stamps = (local::service::now()..).map(|time| format!("{path}{DAMAGED}{time}"));
    let aside = (stamps.take(1000).find(|name| !Path::new(name).exists()))
        .with_context(|| format!("there is no free name for the damaged {path}"))?;
    for ending in endings.iter().chain([&""]) {
        let moved = std::fs::rename(format!("{path}{ending}"), format!("{aside}{ending}"));
        host::disk::absent_is_fine(moved).with_context(|| format!("can't set {path} aside"))?;
    }
    tracing::warn!("{path} is damaged, and is now {aside}: {why:#}");
    Ok(())
}

#[cfg(test)]
impl Folders {
    pub fn under(root: &Path) -> Self {
        Self {
            state: root.join("state"),
            spares: ["spare", "run"].map(|name| root.join(name)),
        }
    }

    /// Makes every write of a document fail, or work again, in so many of the folders. It holds for root too.
    pub fn block(&self, name: &str, count: usize) {
        for (folder, place) in [&self.state].into_iter().chain(&self.spares).zip(0..) {
            let temporary = host::disk::temporary_name(&folder.join(name));
            match place < count {
                true => host::disk::make_dir(&temporary, 0o700).unwrap(),
                false => host::disk::remove_tree(&temporary).unwrap(),
            }
        }
    }
}
