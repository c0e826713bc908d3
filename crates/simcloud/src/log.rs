//! The request log: in memory for tests, and with the replies in a file of JSON lines.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_IN_MEMORY: usize = 20_000;
/// A log file of this size is rotated, replacing the previous rotated file.
const MAX_FILE_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Logged {
    /// When the request arrived, in milliseconds since 1970.
    pub time_ms: u64,
    /// Such as `instances.insert`, or empty if there is no such method.
    pub method: String,
    pub verb: String,
    /// The path and the query, as sent.
    pub target: String,
    pub body: Value,
    pub status: u16,
    /// The request was carried out, but the reply was dropped.
    pub lost: bool,
}

#[derive(Default)]
pub struct Log {
    recent: VecDeque<Logged>,
    file: Option<(PathBuf, File)>,
}

/// A new file in the folder where logs are collected for checking, if that folder is set.
pub fn collected() -> Result<Option<PathBuf>> {
    let Some(folder) = std::env::var_os("SLURMYARD_SIMCLOUD_LOGS").map(PathBuf::from) else {
        return Ok(None);
    };
    host::disk::make_dir(&folder, 0o755)?;
    Ok(Some(folder.join(host::random::hex(8)? + ".jsonl")))
}

/// A body as JSON or else as text, with passwords removed.
pub fn readable(body: &[u8]) -> Value {
    fn hide(value: &mut Value) {
        for (key, inner) in value.as_object_mut().into_iter().flatten() {
            match (key.as_str(), inner) {
                ("password" | "secret", Value::String(text)) => *text = "hidden".into(),
                (_, inner) => hide(inner),
            }
        }
    }
    let mut value = match body {
        [] => Value::Null,
        _ => serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into()),
    };
    hide(&mut value);
    value
}

impl Log {
    pub fn at(path: &Path) -> Result<Self> {
        let mut log = Self::default();
        log.open(path)?;
        Ok(log)
    }

    /// Without a path, writes a file only if logs are being [`collected`].
    pub fn at_or_collected(path: Option<&Path>) -> Result<Self> {
        let path = path.map_or_else(collected, |path| Ok(Some(path.into())))?;
        path.map_or_else(|| Ok(Self::default()), |path| Self::at(&path))
    }

    pub fn older(path: &Path) -> PathBuf {
        path.with_extension("old.jsonl")
    }

    fn open(&mut self, path: &Path) -> Result<()> {
        let mut options = OpenOptions::new();
        let file = options.create(true).append(true).mode(0o644).open(path);
        let file = file.with_context(|| format!("can't write {}", path.display()))?;
        self.file = Some((path.to_owned(), file));
        Ok(())
    }

    pub fn add(&mut self, entry: Logged, reply: &str) -> Result<()> {
        if self.recent.len() == MAX_IN_MEMORY {
            self.recent.pop_front();
        }
        self.recent.push_back(entry);
        let Some((path, file)) = &mut self.file else {
            return Ok(());
        };
        let mut line = serde_json::to_string(&self.recent.back())?;
        line.pop();
        let reply = readable(reply.as_bytes());
        file.write_all(format!("{line},\"reply\":{reply}}}\n").as_bytes())?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            let path = path.clone();
            fs::rename(&path, Self::older(&path))?;
            self.open(&path)?;
        }
        Ok(())
    }

    pub fn recent(&self) -> Vec<Logged> {
        self.recent.iter().cloned().collect()
    }
}
