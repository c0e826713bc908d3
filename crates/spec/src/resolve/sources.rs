//! The bytes of a file or script, written in the cluster file or named by `source`.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::input;
use crate::report::{Report, quoted};

/// Reads each `source` once, however many tables and environments name it.
pub struct Sources {
    pub(crate) folder: PathBuf,
    files: HashMap<String, Arc<[u8]>>,
}

impl Sources {
    pub fn beside(cluster_file: &Path) -> Self {
        Self {
            folder: cluster_file.parent().unwrap_or(Path::new("")).to_owned(),
            files: HashMap::new(),
        }
    }

    /// What the table at this path gives, by `inline_key` or by `source`.
    pub(crate) fn content<const N: usize>(
        &mut self,
        at: [&str; N],
        (inline_key, inline): (&str, Option<&str>),
        source: Option<&str>,
        report: &mut Report<'_>,
    ) -> Option<Arc<[u8]>> {
        let path = [&at[..], &["source"]].concat();
        match (inline, source) {
            (Some(text), None) => return Some(text.as_bytes().into()),
            (None, Some(source)) => return self.read(&path, source, report),
            (Some(_), Some(_)) => {
                let message = format!("`source` and `{inline_key}` can't both be set");
                report.key(&path, message, "remove one of them");
            }
            (None, None) if report.is_invalid(&path) => {}
            (None, None) => {
                let help = format!("set `{inline_key}` to the text, or set `source` to a file");
                report.missing(&at, inline_key, help);
            }
        }
        None
    }

    /// The file that the key at this path names.
    pub(crate) fn read(
        &mut self,
        path: &[&str],
        source: &str,
        report: &mut Report<'_>,
    ) -> Option<Arc<[u8]>> {
        if !self.files.contains_key(source) {
            let bytes = input::read_file(&self.folder.join(source)).map_err(|error| {
                let cause = match error.kind() {
                    ErrorKind::NotFound => "the file does not exist".to_owned(),
                    _ => error.to_string(),
                };
                let message = format!("can't read {}: {cause}", quoted(source));
                report.value(
                    path,
                    message,
                    "name a file, relative to the cluster file's folder",
                );
            });
            self.files.insert(source.to_owned(), bytes.ok()?.into());
        }
        self.files.get(source).cloned()
    }
}
