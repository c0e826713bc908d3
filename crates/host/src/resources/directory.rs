//! Directories and homes.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::path::Path;

use anyhow::{Context, Result};

use super::Kind;
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::command::Run;
use crate::observe::system::Expected;
use crate::{Action, Change, Directory, Home, Subject, disk};

/// How a file's mode and owners differ from those wanted.
pub fn permission_changes(
    host: &mut Applier<'_>,
    found: &Metadata,
    (mode, owner, group): (u32, &str, &str),
) -> Result<Vec<String>> {
    let mut changes = Vec::new();
    if found.mode() & 0o7777 != mode {
        changes.push(format!("mode {:04o} -> {mode:04o}", found.mode() & 0o7777));
    }
    if host.system.owner(owner, group)? != Some((found.uid(), found.gid())) {
        changes.push(format!("owner -> {owner}:{group}"));
    }
    Ok(changes)
}

pub fn resolve_owner(host: &mut Applier<'_>, owner: &str, group: &str) -> Result<(u32, u32)> {
    let ids = host.system.owner(owner, group)?;
    ids.with_context(|| format!("there is no user {owner}, or no group {group}; declare them in the cluster file, or choose another owner"))
}

pub fn metadata(path: &Path) -> Result<Option<Metadata>> {
    disk::absent_is_fine(fs::metadata(path))
        .with_context(|| format!("can't read {}", path.display()))
}

impl Kind for Directory {
    fn expect(&self, expected: &mut Expected) {
        expected.users.insert(self.owner.clone());
        expected.groups.insert(self.group.clone());
    }

    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let subject = Subject::Directory(self.path.clone());
        let Some(found) = metadata(&host.path(&self.path))? else {
            return Ok(Some(Change::new(Action::Add, subject)));
        };
        let details = permission_changes(host, &found, (self.mode, &self.owner, &self.group))?;
        let change = Change::new(Action::Change, subject).detail(details.join(", "));
        Ok((!details.is_empty()).then_some(change))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        let path = host.path(&self.path);
        let (uid, gid) = resolve_owner(host, &self.owner, &self.group)?;
        // A service's empty directory counts as one that we made. Any other may come to hold the site's data.
        let is_empty = || fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
        if metadata(&path)?.is_none() || (self.owns_contents && is_empty()) {
            note_made(host, &self.path, self.is_scratch);
            host.save()?;
        }
        disk::make_dir(&path, 0o755)?;
        let old = fs::metadata(&path)?.uid();
        if self.owns_contents && old != uid && old != 0 {
            // chown does the directory itself last, so a killed run is noticed and repeated.
            let (from, to) = (format!("--from={old}"), format!("{uid}:{gid}"));
            Run::new(["chown", "-hR", &from, &to, "--", &path.to_string_lossy()]).stdout()?;
        }
        chown(&path, Some(uid), Some(gid))?;
        Ok(fs::set_permissions(
            &path,
            Permissions::from_mode(self.mode),
        )?)
    }
}

impl Home {
    /// Where the home still is, if its user was renamed.
    fn old_path(&self, host: &Applier<'_>) -> Result<Option<&String>> {
        let Some(old) = &self.moved_from else {
            return Ok(None);
        };
        let found = metadata(&host.path(old))?;
        Ok(found
            .is_some_and(|folder| folder.uid() == self.uid)
            .then_some(old))
    }
}

impl Kind for Home {
    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        if metadata(&host.path(&self.path))?.is_some() {
            return Ok(None);
        }
        let subject = Subject::Home(self.path.clone());
        Ok(Some(match self.old_path(host)? {
            Some(old) => Change::new(Action::Change, subject).detail(format!("moved from {old}")),
            None => Change::new(Action::Add, subject),
        }))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        let path = host.path(&self.path);
        let Some(old) = self.old_path(host)? else {
            make_home(&path, self.uid, self.gid)?;
            // Saved with the stage, since there may be thousands. A crash only makes a purge spare this home.
            if !self.is_external {
                note_made(host, &self.path, false);
            }
            return Ok(());
        };
        if host.applied.made.contains(old) {
            note_made(host, &self.path, false);
            host.save()?;
        }
        disk::make_dir(path.parent().unwrap_or(&path), 0o755)?;
        fs::rename(host.path(old), &path).with_context(|| {
            format!("can't move {old} there; move it by hand, or set `home = \"{old}\"`")
        })?;
        host.applied.made.remove(old);
        Ok(())
    }

    fn record(&self, applied: &mut AppliedState) {
        // If we made a local home at this path, the site's storage now covers it.
        if self.is_external {
            applied.made.remove(&self.path);
        }
    }
}

/// Not what is on a mount of ours: by the time of a purge, its path leads elsewhere.
fn note_made(host: &mut Applier<'_>, path: &str, is_scratch: bool) {
    let applied = &mut host.applied;
    if !applied
        .mounts
        .keys()
        .any(|mount| Path::new(path).starts_with(mount))
    {
        let kind = if is_scratch {
            &mut applied.scratch
        } else {
            &mut applied.made
        };
        kind.insert(path.into());
    }
}

/// Makes a missing home from `/etc/skel`, whole or not at all.
pub fn make_home(path: &Path, uid: u32, gid: u32) -> Result<()> {
    let staged = disk::temporary_name(path);
    disk::make_dir(path.parent().unwrap_or(path), 0o755)?;
    disk::remove_tree(&staged)?;
    disk::make_dir(&staged, 0o700)?;
    copy_contents(Path::new("/etc/skel"), &staged, (uid, gid)).context("can't copy /etc/skel")?;
    // Last, so that the user can put no link in root's way.
    chown(&staged, Some(uid), Some(gid))?;
    Ok(fs::rename(&staged, path)?)
}

fn copy_contents(from: &Path, to: &Path, (uid, gid): (u32, u32)) -> std::io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, copy, found) = (entry.path(), to.join(entry.file_name()), entry.metadata()?);
        if found.is_symlink() {
            symlink(fs::read_link(&source)?, &copy)?;
        } else if found.is_dir() {
            fs::create_dir(&copy)?;
            copy_contents(&source, &copy, (uid, gid))?;
            fs::set_permissions(&copy, found.permissions())?;
        } else if found.is_file() {
            fs::copy(&source, &copy)?;
        } else {
            continue;
        }
        lchown(&copy, Some(uid), Some(gid))?;
    }
    Ok(())
}
