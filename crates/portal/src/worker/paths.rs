//! Paths as the browser has them, and keeping them within the folders that may be browsed.
//!
//! In a path's text, `%XX` stands for a byte that is not UTF-8, and for `%` itself.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::messages::{ApiError, ApiResult};

pub fn encode(name: &OsStr) -> String {
    let mut text = String::new();
    for chunk in name.as_bytes().utf8_chunks() {
        text += &chunk.valid().replace('%', "%25");
        text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    text
}

pub fn decode(text: &str) -> ApiResult<PathBuf> {
    let malformed = || ApiError::bad_request("A path must start with /, and can't contain `..`.");
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).ok_or_else(malformed)?;
        bytes.push(u8::from_str_radix(digits, 16).map_err(|_| malformed())?);
        bytes.extend(rest.as_bytes());
    }
    let is_text = !bytes.contains(&0);
    let path = PathBuf::from(OsString::from_vec(bytes));
    let is_plain = is_text
        && path.is_absolute()
        && path
            .components()
            .all(|component| component != Component::ParentDir);
    is_plain.then_some(path).ok_or_else(malformed)
}

pub struct Roots(pub Vec<PathBuf>);

/// An open file or folder, which stays the same whatever is renamed or linked meanwhile.
pub struct OpenPath(File);

impl OpenPath {
    /// A path to the open file, valid until this is dropped.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn real_path(&self) -> ApiResult<PathBuf> {
        Ok(self.path().read_link()?)
    }
}

impl Roots {
    /// Opens a path, following links, and checks that the target may be browsed.
    pub fn hold(&self, path: &Path) -> ApiResult<OpenPath> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let held = OpenPath(rustix::fs::open(path, flags, Mode::empty())?.into());
        let real = held.real_path()?;
        let mut roots = self.0.iter().filter_map(|root| root.canonicalize().ok());
        match roots.any(|root| real.starts_with(root)) {
            true => Ok(held),
            false => Err(ApiError::forbidden(
                "That is outside the folders that the portal shows.",
            )),
        }
    }

    /// The folder that a name is in, and a path to the name through that, good while it is held.
    pub fn entry(&self, path: &Path) -> ApiResult<(OpenPath, PathBuf)> {
        let parts = path.parent().zip(path.file_name());
        let (folder, name) =
            parts.ok_or_else(|| ApiError::bad_request("That path has no file name."))?;
        let folder = self.hold(folder)?;
        let path = folder.path().join(name);
        Ok((folder, path))
    }
}

/// Opens a regular file. Never blocks, as opening a pipe would.
pub fn open_plain(path: &Path) -> ApiResult<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(ApiError::bad_request("That is not a regular file.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_comes_back_and_no_trick_does() {
        let odd = OsStr::from_bytes(b"/a/50% \xff\n\xc3\xa9");
        assert_eq!(decode(&encode(odd)).unwrap(), odd);
        for trick in [
            "",
            "a",
            "/a/../b",
            "/a/%2e%2e/b",
            "/a%00",
            "/a%",
            "/a%zz",
            "/%\u{20ac}",
        ] {
            assert_eq!(decode(trick).unwrap_err().status, 400, "{trick}");
        }
    }
}
