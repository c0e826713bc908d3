//! This program, installed where the cluster's users and timers find it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use super::Kind;
use crate::apply::Applier;
use crate::{Action, BINARY, BUILDS_DIR, Change, Subject, disk};

const RUNNING: &str = "/proc/self/exe";

pub struct Binary;

impl Kind for Binary {
    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let change = |action| Some(Change::new(action, Subject::Program));
        let (installed, running) = (host.path(BINARY), Path::new(RUNNING));
        let Some(found) = disk::absent_is_fine(fs::metadata(&installed))? else {
            return Ok(change(Action::Add));
        };
        let own = fs::metadata(running)?;
        let is_same = (found.dev(), found.ino()) == (own.dev(), own.ino())
            || (found.len() == own.len()
                && disk::digest_of(&installed)? == disk::digest_of(running)?);
        Ok(change(Action::Change)
            .filter(|_| !is_same)
            .map(|change| change.detail("the machine has another build")))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        let (installed, running) = (host.path(BINARY), std::env::current_exe()?);
        let staged = disk::temporary_name(&installed);
        disk::remove_file(&staged)?;
        // A link costs nothing to make or to compare. SELinux would give it a cache's label, though.
        if Path::new("/sys/fs/selinux/enforce").exists()
            || fs::hard_link(&running, &staged).is_err()
        {
            disk::write(&installed, &fs::read(RUNNING)?, 0o755, None)?;
        } else {
            fs::rename(&staged, &installed)?;
        }
        for build in fs::read_dir(host.path(BUILDS_DIR))
            .into_iter()
            .flatten()
            .flatten()
        {
            if !running.starts_with(build.path()) {
                disk::remove_tree(&build.path())?;
            }
        }
        Ok(())
    }
}
