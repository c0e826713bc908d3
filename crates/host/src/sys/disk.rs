//! Reading and writing files so that a crash leaves the old content or the new, never a mix.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::XattrFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

/// With more files than this, one sync of the whole file system is quicker than one for each file.
const MOST_SEPARATE_SYNCS: usize = 100;

pub struct NewFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub mode: u32,
    /// A uid and a gid.
    pub owner: Option<(u32, u32)>,
}

/// Writes to a temporary name, syncs and renames. `owner` is a uid and a gid.
/// Writers of one path share that name, so they must take turns.
pub fn write(path: &Path, bytes: &[u8], mode: u32, owner: Option<(u32, u32)>) -> Result<()> {
    let attempt = || -> io::Result<()> {
        stage(path, bytes, mode, owner)?.sync_all()?;
        fs::rename(temporary_name(path), path)?;
        fs::File::open(folder_of(path))?.sync_all()
    };
    // Half a file would keep a full disk full.
    let written = attempt().inspect_err(|_| drop(fs::remove_file(temporary_name(path))));
    written.with_context(|| cannot_write(path))
}

/// Like [`write`] for each, but with few waits for the disk. Of two with one path, the later stays.
pub fn write_all(files: &[NewFile]) -> Result<()> {
    let files = BTreeMap::from_iter(files.iter().map(|file| (&*file.path, file)));
    let folders = BTreeSet::from_iter(files.keys().map(|path| folder_of(path)));
    let each_folder = |sync: fn(&fs::File) -> io::Result<()>| {
        let synced = |folder: &&Path| sync(&fs::File::open(folder)?);
        (folders.iter()).try_for_each(|folder| synced(folder).with_context(|| cannot_write(folder)))
    };
    let attempt = || -> Result<()> {
        let is_many = files.len() > MOST_SEPARATE_SYNCS;
        for (path, file) in &files {
            let staged = stage(path, &file.bytes, file.mode, file.owner);
            (staged.and_then(|staged| if is_many { Ok(()) } else { staged.sync_all() }))
                .with_context(|| cannot_write(path))?;
        }
        if is_many {
            each_folder(|folder| Ok(rustix::fs::syncfs(folder)?))?;
        }
        for path in files.keys() {
            fs::rename(temporary_name(path), path).with_context(|| cannot_write(path))?;
        }
        each_folder(fs::File::sync_all)
    };
    attempt().inspect_err(|_| {
        files
            .keys()
            .for_each(|path| drop(fs::remove_file(temporary_name(path))))
    })
}

/// Writes the file under its temporary name.
fn stage(path: &Path, bytes: &[u8], mode: u32, owner: Option<(u32, u32)>) -> io::Result<fs::File> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(folder_of(path))?;
    let temporary = temporary_name(path);
    absent_is_fine(fs::remove_file(&temporary))?;
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&temporary)?;
    file.write_all(bytes)?;
    if let Some((uid, gid)) = owner {
        fchown(&file, Some(uid), Some(gid))?;
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    // SELinux would label the file by its folder, and /etc/shadow has a stricter label than /etc.
    let (name, mut label) = ("security.selinux", [0; 256]);
    if let Ok(length) = rustix::fs::getxattr(path, name, &mut label[..])
        && owner.is_some()
    {
        match rustix::fs::fsetxattr(&file, name, &label[..length], XattrFlags::empty()) {
            // A file system that is mounted with one label for all its files.
            Ok(()) | Err(rustix::io::Errno::OPNOTSUPP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(file)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

fn cannot_write(path: &Path) -> String {
    format!("can't write {}", path.display())
}

/// Replaces a file's content, and keeps the mode and owners of `like`.
pub fn write_like(path: &Path, bytes: &[u8], like: &fs::Metadata) -> Result<()> {
    write(
        path,
        bytes,
        like.mode() & 0o7777,
        Some((like.uid(), like.gid())),
    )
}

/// A hidden name beside `path`. It is fixed, so that a killed run's leftover is used again.
pub fn temporary_name(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.slurmyard-new"))
}

/// Makes a directory and its missing parents.
pub fn make_dir(path: &Path, mode: u32) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(path)
        .with_context(|| format!("can't create {}", path.display()))
}

/// The file's content, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    absent_is_fine(fs::read(path)).with_context(|| format!("can't read {}", path.display()))
}

pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let bytes = fs::read(path).with_context(|| format!("can't read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn remove_file(path: &Path) -> Result<()> {
    absent_is_fine(fs::remove_file(path))
        .map(drop)
        .with_context(|| format!("can't remove {}", path.display()))
}

pub fn remove_tree(path: &Path) -> Result<()> {
    absent_is_fine(fs::remove_dir_all(path))
        .map(drop)
        .with_context(|| format!("can't remove {}", path.display()))
}

pub fn absent_is_fine<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The SHA-256 of a file, which is never held whole in memory.
pub fn digest_of(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    let hashed = fs::File::open(path).and_then(|mut file| io::copy(&mut file, &mut hasher));
    hashed.with_context(|| format!("can't read {}", path.display()))?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// The error for a document that a later release stored, which is not damaged.
#[derive(Debug)]
pub struct NewerFormat {
    format: u64,
    known: u64,
}

impl std::fmt::Display for NewerFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { format, known } = self;
        write!(
            f,
            "the file has format {format}, and this slurmyard reads up to {known}; use a newer slurmyard"
        )
    }
}

impl std::error::Error for NewerFormat {}

/// A JSON document that outlives the program, and so carries the version of its format.
pub trait Stored: Serialize + DeserializeOwned {
    const FORMAT: u64;

    fn encode(&self) -> Result<String> {
        let mut value = serde_json::to_value(self)?;
        let fields = value.as_object_mut().context("not a JSON object")?;
        fields.insert("format".into(), Self::FORMAT.into());
        Ok(serde_json::to_string_pretty(&value)? + "\n")
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Header {
            format: Option<u64>,
        }
        let Header { format } = serde_json::from_slice(bytes)?;
        let format = format.context("the file has no format version")?;
        if format > Self::FORMAT {
            let known = Self::FORMAT;
            bail!(NewerFormat { format, known });
        }
        Ok(serde_json::from_slice(bytes)?)
    }

    fn load(path: &Path) -> Result<Option<Self>> {
        read(path)?
            .map(|bytes| Self::decode(&bytes))
            .transpose()
            .with_context(|| format!("can't use {}", path.display()))
    }

    /// Saves the document with mode 0600.
    fn save(&self, path: &Path) -> Result<()> {
        write(path, self.encode()?.as_bytes(), 0o600, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Note {
        text: String,
    }

    impl Stored for Note {
        const FORMAT: u64 = 1;
    }

    #[test]
    fn a_stored_document_comes_back_and_a_newer_one_is_refused() {
        let note = Note { text: "hi".into() };
        assert_eq!(
            Note::decode(note.encode().unwrap().as_bytes()).unwrap(),
            note
        );
        let error = Note::decode(br#"{"format": 2, "text": "hi"}"#).unwrap_err();
        assert!(error.to_string().contains("use a newer slurmyard"));
    }

    #[test]
    fn a_leftover_link_at_the_temporary_name_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        let (path, victim) = (dir.path().join("file"), dir.path().join("victim"));
        fs::write(&victim, "safe").unwrap();
        std::os::unix::fs::symlink(&victim, temporary_name(&path)).unwrap();
        write(&path, b"new", 0o640, None).unwrap();
        assert_eq!(read_text(&victim).unwrap(), "safe");
        assert_eq!(read_text(&path).unwrap(), "new");
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o640
        );
    }
}
