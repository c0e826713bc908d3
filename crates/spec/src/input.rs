//! Reads files of a bounded size, and decodes text however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::MAX_FILE_BYTES;

/// Reads a regular file.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        Err(io::Error::other("the path is a folder"))
    } else if !metadata.is_file() {
        Err(io::Error::other("the path is not a regular file"))
    } else if metadata.len() > MAX_FILE_BYTES as u64 {
        Err(too_large())
    } else {
        read_to_limit(File::open(path)?)
    }
}

/// Reads another tool's file, whose comments may be in any encoding.
pub fn read_loosely(path: &Path) -> io::Result<String> {
    let text = decode(&read_file_or_pipe(path)?).unwrap_or_else(|error| error.lossy);
    Ok(to_unix(&text))
}

/// Reads a regular file, or a pipe such as `/dev/stdin`.
pub fn read_file_or_pipe(path: &Path) -> io::Result<Vec<u8>> {
    if !path.metadata()?.file_type().is_fifo() {
        return read_file(path);
    }
    // A plain open would wait for ever on a pipe that nobody writes to.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let pipe = rustix::fs::open(path, flags, Mode::empty())?;
    rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
    read_to_limit(File::from(pipe))
}

fn read_to_limit(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    Ok(bytes)
}

pub fn too_large() -> io::Error {
    let limit = MAX_FILE_BYTES >> 20;
    io::Error::other(format!("the file is larger than the limit of {limit} MiB"))
}

/// Bytes that are not text.
pub struct NotText {
    /// With replacement characters for what could not be decoded.
    pub lossy: String,
    /// Where in `lossy` the first bad character is.
    pub offset: usize,
}

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if !is_malformed && !text.contains('\0') {
        return Ok(text.into_owned());
    }
    Err(NotText {
        offset: text.find(['\0', char::REPLACEMENT_CHARACTER]).unwrap_or(0),
        lossy: text.into_owned(),
    })
}

/// The text without a byte order mark, and with Unix line ends.
pub fn to_unix(text: &str) -> String {
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    text.trim_start_matches('\u{feff}').replace(line_end, "\n")
}
