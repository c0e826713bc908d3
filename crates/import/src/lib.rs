//! From another tool's files to a cluster file that passes `check`, with a list of what did not carry over.
//!
//! slurm.conf and Ansible's variables are both read into [`lines::Conf`], which `site` turns into a
//! `draft`. The draft drops, and lists, whatever `check` refuses.

mod ansible;
mod blueprint;
mod draft;
mod inventory;
mod lines;
mod nodes;
mod site;
mod slurm_conf;
#[cfg(test)]
mod tests;
mod yaml;

use std::path::Path;

use serde::Serialize;

pub use ansible::ansible;
pub use blueprint::blueprint;
pub use slurm_conf::slurm_conf;

#[derive(Debug, Serialize)]
pub struct Imported {
    /// The cluster file's text. It starts with the remarks, as comments.
    pub file: String,
    pub remarks: Vec<Remark>,
}

/// Something that was left out or changed. It never holds a password.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Remark {
    /// A file, with a line or the path to a key.
    pub place: String,
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", printable(.place), printable(.cause))]
pub struct Error {
    pub place: String,
    pub cause: String,
}

type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn at(place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
        }
    }
}

fn read(path: &Path) -> Result<String> {
    spec::read_loosely(path)
        .map_err(|error| Error::at(path.display(), format!("can't read the file: {error}")))
}

/// One short line, fit for a terminal or a comment.
fn printable(text: &str) -> String {
    let visible = |c: char| if c.is_control() { '\u{fffd}' } else { c };
    text.chars().take(400).map(visible).collect()
}

/// The name with only the characters that a host or a cluster name may have.
fn valid_name(name: &str) -> String {
    name.to_ascii_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}
