//! What making and restoring a backup share: the manifest, the file's name, and ways to run their commands.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use host::command::Run;
use host::disk::Stored;
use host::session::Session;
use serde::{Deserialize, Serialize};

use crate::hosts;

/// Enough to dump or load years of jobs.
pub const BACKUP_TIMEOUT: Duration = Duration::from_secs(12 * 60 * 60);

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub cluster: String,
    pub made: String,
    /// slurmctld could not be asked for the jobs that are in its files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_job_list: bool,
    /// Only a restore's safety copy may.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_accounting: bool,
}

impl Manifest {
    pub const TIME: &str = "%F %T UTC";

    /// In seconds since 1970.
    pub fn time(&self) -> Result<u64> {
        let made = jiff::civil::DateTime::strptime(Self::TIME, &self.made)?;
        let made = jiff::tz::Offset::UTC.to_timestamp(made)?;
        Ok(made.as_second().try_into()?)
    }
}

impl Stored for Manifest {
    const FORMAT: u64 = 1;
}

pub fn file_name(cluster: &str, encrypted: bool) -> String {
    let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
    format!(
        "{cluster}-{now}.tar.gz{}",
        if encrypted { ".gpg" } else { "" }
    )
}

/// A bash script that fails if any part of a pipe does.
pub fn script(text: &str, args: &[&str]) -> Run {
    // An error quotes its start, which should be commands.
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let text = Vec::from_iter(lines).join("\n");
    Run::new(["bash", "-euo", "pipefail", "-c", &text, "bash"])
        .args(args)
        .timeout(BACKUP_TIMEOUT)
}

pub fn read_file<T: Stored>(control: &Session, path: &str) -> Result<Option<T>> {
    let stored = hosts::read(control, path)?.map(|text| T::decode(text.as_bytes()));
    stored
        .transpose()
        .with_context(|| format!("can't use {path}"))
}

pub fn write_file(control: &Session, path: &str, value: &impl Stored) -> Result<()> {
    let write = hosts::write_command(path, "077").stdin(value.encode()?.as_bytes());
    let written = control.stdout(&write.timeout(BACKUP_TIMEOUT)).map(drop);
    written.with_context(|| format!("can't write {path}"))
}

/// With a home of its own, and no agent to leave behind.
pub fn gpg(home: &Path, passphrase: &host::Content) -> Run {
    Run::new([
        "gpg",
        "--batch",
        "--quiet",
        "--no-options",
        "--no-autostart",
        "--no-symkey-cache",
        "--no-keyring",
    ])
    .args([
        "--pinentry-mode=loopback",
        "--passphrase-fd=0",
        "--homedir",
        &home.to_string_lossy(),
    ])
    .stdin(&passphrase.0)
    .timeout(BACKUP_TIMEOUT)
}
