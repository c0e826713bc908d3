//! Browsing and changing the user's files.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, CWD, RenameFlags, XattrFlags};
use serde_json::{Value, json};

use super::paths::{self, Roots, decode, encode};
use crate::messages::{ApiError, ApiResult, FileTask, Opened, Upload};

const MAX_ENTRIES: usize = 5000;

pub struct Files {
    roots: Roots,
    max_upload: u64,
}

fn version(about: &Metadata) -> String {
    format!("{}-{}.{}", about.len(), about.mtime(), about.mtime_nsec())
}

impl Files {
    pub fn new(home: PathBuf, settings: &proto::portal::Files) -> Self {
        let folders = settings.folders.iter().map(PathBuf::from);
        Self {
            roots: Roots(folders.chain([home]).collect()),
            max_upload: settings.max_upload,
        }
    }

    pub fn act(&self, task: &FileTask) -> ApiResult<Value> {
        let entry = |path| self.roots.entry(&decode(path)?);
        match task {
            FileTask::List { path } => return list(&self.roots.hold(&decode(path)?)?.path()),
            FileTask::MakeFolder { path } => fs::create_dir(&entry(path)?.1)?,
            FileTask::Rename { path, to } => rename(&entry(path)?.1, &entry(to)?.1)?,
            FileTask::Remove { path } => {
                let (_folder, path) = entry(path)?;
                match path.symlink_metadata()?.is_dir() {
                    true => fs::remove_dir_all(path)?,
                    false => fs::remove_file(path)?,
                }
            }
        }
        Ok(Value::Null)
    }

    pub fn open(&self, path: &str) -> ApiResult<(File, Opened)> {
        let file = paths::open_plain(&self.roots.hold(&decode(path)?)?.path())?;
        let about = file.metadata()?;
        let (size, version) = (about.len(), version(&about));
        Ok((file, Opened { size, version }))
    }

    /// Stores an upload atomically. Calls `invite` before reading, and returns the new version.
    pub fn store(
        &self,
        upload: &Upload,
        bytes: &mut impl Read,
        invite: impl FnOnce() -> anyhow::Result<()>,
    ) -> ApiResult<String> {
        if upload.size > self.max_upload {
            let most = self.max_upload >> 20;
            return Err(ApiError::too_large(format!(
                "An upload may have at most {most} MiB."
            )));
        }
        let mut path = decode(&upload.path)?;
        if path.is_symlink() {
            path = self.roots.hold(&path)?.real_path()?;
        }
        let (folder, path) = self.roots.entry(&path)?;
        let old = replaceable(&path, upload)?;
        let mut builder = tempfile::Builder::new();
        let builder = builder
            .prefix(".upload-")
            .permissions(PermissionsExt::from_mode(if old.is_some() {
                0o600
            } else {
                0o666
            }));
        let staged = builder.tempfile_in(folder.path());
        let mut staged = staged.map_err(|error| std::io::Error::from(error.kind()))?;
        if let Some(old) = old {
            copy_permissions(&path, &old, staged.as_file())?;
        }
        invite()?;
        if std::io::copy(&mut bytes.take(upload.size), staged.as_file_mut())? < upload.size {
            return Err(ApiError::bad_request(
                "The upload was cut short, so nothing was changed.",
            ));
        }
        staged.as_file().sync_all()?;
        replaceable(&path, upload)?;
        let stored = staged.persist(&path).map_err(|failure| failure.error)?;
        Ok(version(&stored.metadata()?))
    }
}

/// Nobody may read the new file who could not read the old one.
fn copy_permissions(path: &Path, old: &Metadata, new: &File) -> std::io::Result<()> {
    const ACL: &str = "system.posix_acl_access";
    // The user may not be in that group, and then the file gets their own.
    let has_group = std::os::unix::fs::fchown(new, None, Some(old.gid())).is_ok();
    let mut acl = vec![0; 1 << 16];
    let has_same_acl = match rustix::fs::getxattr(path, ACL, &mut acl[..]) {
        Ok(length) => {
            has_group
                && rustix::fs::fsetxattr(new, ACL, &acl[..length], XattrFlags::empty()).is_ok()
        }
        // The folder's default ACL may have given the new file one.
        Err(_) => {
            rustix::fs::fremovexattr(new, ACL).is_ok()
                || rustix::fs::fgetxattr(new, ACL, &mut acl[..]).is_err()
        }
    };
    let kept = if has_group && has_same_acl {
        0o7777
    } else {
        0o5707
    };
    new.set_permissions(PermissionsExt::from_mode(old.mode() & kept))
}

/// The file that is there, if any, provided that the upload may replace it.
fn replaceable(path: &Path, upload: &Upload) -> ApiResult<Option<Metadata>> {
    let Some(old) = host::disk::absent_is_fine(path.symlink_metadata())? else {
        return Ok(None);
    };
    match upload.replaces.as_deref() {
        _ if !old.is_file() => Err(ApiError::bad_request(
            "That name belongs to a folder or a special file. Choose another name.",
        )),
        None => Err(ApiError::conflict("A file of that name exists.")),
        Some(known) if known != "*" && known != version(&old) => Err(ApiError::conflict(
            "The file has changed since you opened it.",
        )),
        Some(_) => Ok(rustix::fs::access(path, Access::WRITE_OK).map(|()| Some(old))?),
    }
}

fn rename(from: &Path, to: &Path) -> ApiResult<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS can't promise that.
        Err(rustix::io::Errno::INVAL) if to.symlink_metadata().is_err() => {
            Ok(fs::rename(from, to)?)
        }
        outcome => Ok(outcome?),
    }
}

fn list(folder: &Path) -> ApiResult<Value> {
    let describe = |entry: fs::DirEntry| {
        let about = entry.path().metadata().or_else(|_| entry.metadata()).ok();
        let about = about.as_ref();
        json!({
            "name": encode(&entry.file_name()),
            "is_folder": about.is_some_and(Metadata::is_dir),
            "is_link": entry.file_type().is_ok_and(|kind| kind.is_symlink()),
            "size": about.map(Metadata::len),
            "modified": about.map(Metadata::mtime),
            "mode": about.map(|metadata| metadata.mode() & 0o777),
        })
    };
    let mut all = fs::read_dir(folder)?.flatten();
    let entries = Vec::from_iter(all.by_ref().take(MAX_ENTRIES).map(describe));
    Ok(json!({"entries": entries, "has_more": all.next().is_some()}))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// `home/out` is a link to `secret`, which has `key`.
    fn fixture() -> (tempfile::TempDir, Files) {
        let dir = tempfile::tempdir().unwrap();
        let [home, secret] = ["home", "secret"].map(|name| dir.path().join(name));
        fs::create_dir(&home).unwrap();
        fs::create_dir(&secret).unwrap();
        fs::write(secret.join("key"), "old").unwrap();
        symlink(&secret, home.join("out")).unwrap();
        symlink(secret.join("key"), home.join("key")).unwrap();
        let settings = proto::portal::Files {
            folders: Vec::new(),
            max_upload: 10,
        };
        (dir, Files::new(home, &settings))
    }

    fn store(files: &Files, path: &str, size: u64, replaces: Option<&str>) -> ApiResult<String> {
        let (path, replaces) = (path.into(), replaces.map(String::from));
        files.store(
            &Upload {
                path,
                size,
                replaces,
            },
            &mut &b"newer"[..],
            || Ok(()),
        )
    }

    #[test]
    fn a_saved_file_keeps_its_rights() {
        let (dir, files) = fixture();
        let path = dir.path().join("home/own");
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o750)).unwrap();
        store(&files, &encode(path.as_os_str()), 5, Some("*")).unwrap();
        assert_eq!(path.metadata().unwrap().mode() & 0o7777, 0o750);
    }

    #[test]
    fn no_link_leads_out_of_the_folders() {
        let (dir, files) = fixture();
        let at = |name| encode(dir.path().join(name).as_os_str());
        for name in ["home/key", "home/out/key", "secret/key"] {
            assert_eq!(files.open(&at(name)).err().unwrap().status, 403);
            assert_eq!(
                store(&files, &at(name), 3, Some("*")).unwrap_err().status,
                403
            );
        }
        assert!(
            files
                .act(&FileTask::List {
                    path: at("home/out")
                })
                .is_err()
        );
        assert!(
            files
                .act(&FileTask::Remove {
                    path: at("home/out/key")
                })
                .is_err()
        );
        files
            .act(&FileTask::Remove {
                path: at("home/out"),
            })
            .unwrap();
        assert_eq!(
            fs::read_to_string(dir.path().join("secret/key")).unwrap(),
            "old"
        );
    }

    #[test]
    fn an_upload_that_fails_changes_nothing() {
        let (dir, files) = fixture();
        let path = encode(dir.path().join("home/a").as_os_str());
        let first = store(&files, &path, 3, None).unwrap();
        for (size, replaces, status) in [
            (5, None, 409),
            (5, Some("1"), 409),
            (6, Some("*"), 400),
            (11, Some("*"), 413),
        ] {
            assert_eq!(
                store(&files, &path, size, replaces).unwrap_err().status,
                status
            );
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::read_dir(dir.path().join("home")).unwrap().count(), 3);
        store(&files, &path, 5, Some(&first)).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "newer");
    }
}
