//! Files, whole or as a marked block. A file that was there first is kept, and put back when ours goes.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::directory::{metadata, permission_changes, resolve_owner};
use super::{Kind, file_text};
use crate::apply::Applier;
use crate::apply::applied_state::{AppliedState, WrittenFile};
use crate::disk::{NewFile, write_like};
use crate::observe::system::Expected;
use crate::{Action, Change, Cost, DATA_DIR, File, Placement, Secrecy, Subject, disk};

impl File {
    /// The file as it would be on a host that did not have it.
    pub fn standalone(&self) -> Vec<u8> {
        match self.placement {
            Placement::Whole => self.content.0.to_vec(),
            _ => file_text::with_block(&[], Some(&self.content.0)),
        }
    }

    fn digest(&self) -> String {
        let head = format!("{:o} {} {}\n", self.mode, self.owner, self.group);
        disk::digest(&[head.as_bytes(), &self.content.0].concat())
    }
}

impl Kind for File {
    fn expect(&self, expected: &mut Expected) {
        expected.users.insert(self.owner.clone());
        expected.groups.insert(self.group.clone());
    }

    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let path = host.path(&self.path);
        let whole = disk::read(&path)?;
        let found = whole.as_deref().and_then(|whole| match self.placement {
            Placement::Whole => Some(whole),
            _ => file_text::split_block(whole).1,
        });
        let mut details = match metadata(&path)? {
            Some(found) if self.placement == Placement::Whole => {
                permission_changes(host, &found, (self.mode, &self.owner, &self.group))?
            }
            _ => Vec::new(),
        };
        let same = found == Some(&self.content.0);
        if same && details.is_empty() {
            return Ok(None);
        }

        let diff = file_text::diff(found.unwrap_or_default(), &self.content.0, &self.secrecy);
        if !same && diff.is_none() && found.is_some() {
            details.push(match self.secrecy {
                Secrecy::None => "its binary content differs".into(),
                _ => "the contents differ, and are secret".into(),
            });
        }
        let action = if whole.is_some() {
            Action::Change
        } else {
            Action::Add
        };
        // A changed file costs nothing to a service that has yet to start for the first time.
        let mut cost = Cost::Live;
        for service in &host.services {
            if let Some(to_service) = service.cost_of_changing(&self.path)
                && host.applied.services.contains_key(&service.name)
            {
                cost = cost.max(to_service);
            }
        }
        let written = host.applied.files.get(&self.path);
        Ok(Some(Change {
            diff,
            ..Change::new(action, Subject::File(self.path.clone()))
                .cost(cost)
                .drift(written.is_some_and(|written| written.digest == self.digest()))
                .detail(details.join(", "))
        }))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        let path = host.path(&self.path);
        let original = original(host, &self.path);
        // After the applied state is lost, the file is ours, and the host's own has been kept already.
        if !host.applied.files.contains_key(&self.path) && metadata(&original)?.is_none() {
            copy(&path, &original)?;
        }
        let unwritten = WrittenFile {
            digest: String::new(),
            placement: self.placement,
        };
        host.applied.files.insert(self.path.clone(), unwritten);
        host.mark_watchers(&self.path);

        if self.placement != Placement::Whole && metadata(&path)?.is_some() {
            host.save()?;
            return set_block(&path, Some(&self.content.0), self.placement);
        }
        let owner = Some(resolve_owner(host, &self.owner, &self.group)?);
        let (bytes, mode) = (self.standalone(), self.mode);
        host.batch.files.push(NewFile {
            path,
            bytes,
            mode,
            owner,
        });
        Ok(())
    }

    fn record(&self, applied: &mut AppliedState) {
        let written = WrittenFile {
            digest: self.digest(),
            placement: self.placement,
        };
        applied.files.insert(self.path.clone(), written);
    }
}

pub fn remove(host: &mut Applier<'_>, name: &str, placement: Placement) -> Result<()> {
    let (path, original) = (host.path(name), original(host, name));
    let has_original = metadata(&original)?.is_some();
    host.mark_watchers(name);
    host.save()?;
    match placement {
        Placement::Block | Placement::FirstBlock => {
            set_block(&path, None, placement)?;
            if !has_original && disk::read(&path)?.is_some_and(|left| left.is_empty()) {
                disk::remove_file(&path)?;
            }
        }
        Placement::Whole if has_original => copy(&original, &path)?,
        Placement::Whole => disk::remove_file(&path)?,
    }
    host.applied.files.remove(name);
    host.save()?;
    disk::remove_file(&original)
}

fn original(host: &Applier<'_>, path: &str) -> PathBuf {
    host.path(&format!("{DATA_DIR}/originals{path}"))
}

fn set_block(path: &Path, block: Option<&[u8]>, placement: Placement) -> Result<()> {
    let Some((old, like)) = disk::read(path)?.zip(metadata(path)?) else {
        return Ok(());
    };
    let new = match placement {
        Placement::FirstBlock => [
            file_text::with_block(&[], block),
            file_text::with_block(&old, None),
        ]
        .concat(),
        _ => file_text::with_block(&old, block),
    };
    // Through a link, which the host may have a reason for.
    write_like(&path.canonicalize()?, &new, &like)
}

/// Copies a file, if it exists, with its mode and owners.
fn copy(from: &Path, to: &Path) -> Result<()> {
    match disk::read(from)?.zip(metadata(from)?) {
        Some((bytes, like)) => write_like(to, &bytes, &like),
        None => Ok(()),
    }
}
