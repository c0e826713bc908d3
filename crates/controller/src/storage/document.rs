//! A JSON file that the daemon owns, and its spare.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use host::disk::{self, NewerFormat, Stored};

use super::folders::{Folders, set_aside};
use super::spare::Spare;
use crate::problems;

pub struct Document {
    path: PathBuf,
    spare: Spare,
    is_behind: AtomicBool,
    is_worse_stale_than_lost: bool,
}

impl Document {
    pub fn new(folders: &Folders, name: &str) -> Self {
        Self {
            path: folders.state.join(name),
            spare: Spare::new(folders, name),
            is_behind: AtomicBool::new(false),
            is_worse_stale_than_lost: false,
        }
    }

    /// If no disk can take its latest content, a reboot finds none rather than an earlier one.
    pub fn never_stale(self) -> Self {
        Self {
            is_worse_stale_than_lost: true,
            ..self
        }
    }

    /// Whether one of its two copies lacks what was last loaded or saved.
    pub fn is_behind(&self) -> bool {
        self.is_behind.load(Ordering::Relaxed)
    }

    /// The later of its copies that are whole.
    pub fn load<T: Stored>(&self) -> Result<Option<T>> {
        let written = self
            .path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok();
        let spare = self.spare.load();
        let has_spare = spare.is_some();
        let own = match disk::read(&self.path) {
            Err(error) if !has_spare => return Err(error),
            read => read.ok().flatten().map(|bytes| T::decode(&bytes)),
        };
        let own = match own.transpose() {
            Err(error) if error.is::<NewerFormat>() => {
                return Err(error).with_context(|| format!("can't use {}", self.path.display()));
            }
            Err(error) => set_aside(&self.path, &[], &error).map(|()| None)?,
            Ok(own) => own.filter(|_| !has_spare || written >= self.spare.written()),
        };
        (self.is_behind).store(own.is_some() != has_spare, Ordering::Relaxed);
        Ok(own.or(spare))
    }

    /// Fails only if a new process would not find it.
    pub fn save<T: Stored>(&self, content: &T) -> Result<()> {
        let text = content.encode()?;
        let spare = self.spare.save(text.as_bytes());
        let own = disk::write(&self.path, text.as_bytes(), 0o600, None);
        let is_behind = own.is_err() || !self.spare.is_on_disk();
        self.is_behind.store(is_behind, Ordering::Relaxed);
        let what = format!("the daemon can't save {}", self.path.display());
        problems::note(&what, &own);
        if own.is_ok() || spare.is_err() {
            return own;
        }
        match self.is_worse_stale_than_lost && !self.spare.is_on_disk() {
            true => disk::remove_file(&self.path),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Count {
        count: u32,
    }

    impl Stored for Count {
        const FORMAT: u64 = 1;
    }

    fn load(folders: &Folders) -> Option<u32> {
        let loaded = Document::new(folders, "a.json").load::<Count>().unwrap();
        loaded.map(|loaded| loaded.count)
    }

    #[test]
    fn a_damaged_or_missing_file_comes_back_from_its_spare_and_a_newer_one_is_left() {
        let root = tempfile::tempdir().unwrap();
        let folders = Folders::under(root.path());
        let document = Document::new(&folders, "a.json");
        assert_eq!(load(&folders), None);
        document.save(&Count { count: 1 }).unwrap();
        std::fs::write(&document.path, "{\"cou").unwrap();
        assert_eq!([load(&folders), load(&folders)], [Some(1); 2]);
        let [aside] = &folders.damaged_files()[..] else {
            panic!("{:?}", folders.damaged_files())
        };
        assert_eq!(disk::read_text(aside).unwrap(), "{\"cou");
        std::fs::write(&document.path, r#"{"format": 2}"#).unwrap();
        assert!(document.load::<Count>().is_err() && document.path.exists());
    }

    #[test]
    fn full_disks_lose_no_change_and_a_reboot_finds_no_stale_one() {
        let root = tempfile::tempdir().unwrap();
        let folders = Folders::under(root.path());
        let document = Document::new(&folders, "a.json").never_stale();
        for count in 0..3 {
            std::thread::sleep(std::time::Duration::from_millis(20));
            folders.block("a.json", count as usize);
            document.save(&Count { count }).unwrap();
            assert_eq!(
                (load(&folders), document.is_behind()),
                (Some(count), count > 0)
            );
        }
        disk::remove_tree(&folders.spares[1]).unwrap();
        assert_eq!(load(&folders), None);
        folders.block("a.json", 3);
        assert!(document.save(&Count { count: 3 }).is_err());
    }
}
