//! Saves the applied state in two files, and rebuilds it if it is lost or damaged.

use std::collections::{HashMap, HashSet};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::AppliedState;
use crate::disk::{self, NewerFormat, Stored};
use crate::{Action, Change, Passwd, Resource, Setup, Subject};

/// What was wrong with ledger.json.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Missing,
    Damaged,
}

impl AppliedState {
    /// The applied state, else its copy, else what the last set-up shows. `None` if nothing was ever applied.
    pub(super) fn recover(path: &Path) -> Result<Option<Self>> {
        let fault = match read::<Self>(path)? {
            Ok(applied) => return Ok(Some(applied)),
            Err(fault) => fault,
        };
        let applied = match read::<Self>(&copy_of(path))? {
            Ok(copy) => copy,
            Err(_) => match read::<Setup>(&path.with_file_name("setup.json"))? {
                Ok(setup) => {
                    let local = |file| disk::read_text(Path::new("/etc").join(file));
                    from_setup(&setup, &local("passwd")?, &local("shadow")?)
                }
                Err(_) if fault == Fault::Missing => return Ok(None),
                Err(_) => Self::default(),
            },
        };
        let fault = Some(fault);
        Ok(Some(Self { fault, ..applied }))
    }

    pub(super) fn save_twice(&self, path: &Path) -> Result<()> {
        let (text, copy) = (self.encode()?, copy_of(path));
        disk::write(path, text.as_bytes(), 0o600, None)?;
        // Not synced, since the first file has just been.
        let (staged, mut options) = (disk::temporary_name(&copy), OpenOptions::new());
        let file = options.write(true).create(true).truncate(true).mode(0o600);
        (file.open(&staged))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&staged, &copy))
            .with_context(|| format!("can't write {}", copy.display()))
    }

    /// What [`Self::repair`] would do.
    pub fn repair_needed(&self) -> Option<Change> {
        let detail = match self.fault? {
            Fault::Missing => "the file is missing, and is rebuilt",
            Fault::Damaged => "the file is damaged, and is set aside and rebuilt",
        };
        let subject = Subject::File(crate::apply::APPLIED_STATE.into());
        Some(Change::new(Action::Add, subject).detail(detail).drift(true))
    }

    pub fn repair(&mut self, path: &Path) -> Result<Option<Change>> {
        let change = self.repair_needed();
        if self.fault == Some(Fault::Damaged) {
            // Copied, since a host without ledger.json counts as never set up.
            let damaged = disk::read(path)?.unwrap_or_default();
            disk::write(&path.with_extension("damaged"), &damaged, 0o600, None)?;
        }
        if self.fault.take().is_some() {
            self.save(path)?;
        }
        Ok(change)
    }
}

fn copy_of(path: &Path) -> PathBuf {
    path.with_extension("copy.json")
}

/// A file that can't be read, or that a later release wrote, is an error and not damage.
fn read<T: Stored>(path: &Path) -> Result<Result<T, Fault>> {
    match disk::read(path)?.map(|bytes| T::decode(&bytes)) {
        None => Ok(Err(Fault::Missing)),
        Some(Ok(stored)) => Ok(Ok(stored)),
        Some(Err(error)) if error.is::<NewerFormat>() => {
            Err(error.context(format!("can't use {}", path.display())))
        }
        Some(Err(_)) => Ok(Err(Fault::Damaged)),
    }
}

/// Only users and groups, since the next apply records all else that is still wanted. A user who
/// has a password or a full name is not as we make them, and so was here first.
fn from_setup(setup: &Setup, passwd: &str, shadow: &str) -> AppliedState {
    let with = |file: &str, field: usize, value: &str| -> HashSet<String> {
        let lines = file
            .lines()
            .filter(|line| line.split(':').nth(field) == Some(value));
        lines
            .filter_map(|line| Some(line.split_once(':')?.0.into()))
            .collect()
    };
    let (unnamed, locked) = (with(passwd, 4, ""), with(shadow, 1, "!"));
    let local = passwd.lines().filter_map(Passwd::parse);
    let uids: HashMap<_, _> = local.map(|user| (user.name, user.uid)).collect();
    let mut applied = AppliedState::default();
    for resource in setup.desired.iter() {
        if let Resource::User(user) = resource {
            let name = &user.name;
            let groups = user.groups.iter().cloned().collect();
            applied.memberships.insert(name.clone(), groups);
            if uids.get(name) == Some(&user.uid) && unnamed.contains(name) && locked.contains(name)
            {
                applied.users.insert(name.clone());
                applied.groups.insert(name.clone());
            }
        }
    }
    applied
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Desired, Stage, User};

    #[test]
    fn a_lost_or_damaged_record_comes_back_from_its_copy() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("ledger.json");
        assert_eq!(AppliedState::load(&path).unwrap(), None);
        let mut applied = AppliedState::default();
        applied.users.insert("ann".into());
        applied.save(&path).unwrap();
        for damage in [None, Some(""), Some("{\"users\": [\"a")] {
            match damage {
                Some(text) => fs::write(&path, text).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            let mut found = AppliedState::load(&path).unwrap().unwrap();
            assert!(found.repair(&path).unwrap().is_some());
            assert_eq!(AppliedState::load(&path).unwrap().as_ref(), Some(&applied));
            let aside = fs::read_to_string(dir.path().join("ledger.damaged"));
            assert_eq!(aside.ok().as_deref(), damage);
        }
        fs::write(&path, r#"{"format": 2}"#).unwrap();
        assert!(AppliedState::load(&path).is_err());
    }

    #[test]
    fn without_a_copy_only_users_as_we_make_them_are_claimed() {
        let mut desired = Desired::default();
        for (name, uid) in [("ann", 2001), ("admin", 1000), ("bob", 2002)] {
            let name = name.into();
            desired.add(
                Stage::Prerequisites,
                User {
                    name,
                    uid,
                    ..User::default()
                },
            );
        }
        let passwd =
            "ann:x:2001:2001::/a:/s\nadmin:x:1000:1000:Debian:/b:/s\nbob:x:2002:2002::/c:/s";
        let applied = from_setup(&Setup { desired }, passwd, "ann:!:1\nadmin:!:1\nbob:$y$x:1");
        assert_eq!(Vec::from_iter(applied.users), ["ann"]);
    }
}
