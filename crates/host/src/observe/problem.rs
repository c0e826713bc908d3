//! How a service on this host says that it runs but can't do its work, for `status` and `doctor` to show.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::disk;

const FOLDER: &str = "/run/slurmyard-problems";
/// A restart of the service that it talks to is over by then.
const GRACE: Duration = Duration::from_secs(30);
/// A report that is older was left by a service that has stopped.
const STALE: Duration = Duration::from_secs(120);

pub struct Reporter {
    service: &'static str,
    failing_since: Option<Instant>,
}

impl Reporter {
    pub fn new(service: &'static str) -> Self {
        Self {
            service,
            failing_since: None,
        }
    }

    /// Called after each attempt, with its error if it failed.
    pub fn report(&mut self, error: Option<&str>) -> Result<()> {
        let path = Path::new(FOLDER).join(self.service);
        self.failing_since = error.map(|_| self.failing_since.unwrap_or_else(Instant::now));
        match error.zip(self.failing_since) {
            Some((error, since)) if since.elapsed() > GRACE => {
                disk::write(&path, error.as_bytes(), 0o600, None)
            }
            Some(_) => Ok(()),
            None => disk::remove_file(&path),
        }
    }
}

/// By service, its lasting error.
pub(crate) fn all() -> Result<BTreeMap<String, String>> {
    let mut problems = BTreeMap::new();
    for entry in disk::absent_is_fine(std::fs::read_dir(FOLDER))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let written =
            disk::absent_is_fine(entry.metadata().and_then(|metadata| metadata.modified()))?;
        let is_fresh = written.is_some_and(|time| time.elapsed().unwrap_or_default() < STALE);
        if let Some(error) =
            disk::read(&entry.path())?.filter(|_| is_fresh && !name.starts_with('.'))
        {
            problems.insert(name, String::from_utf8_lossy(&error).into_owned());
        }
    }
    Ok(problems)
}
