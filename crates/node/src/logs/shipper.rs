//! The log shipper's loops, and the bookmarks that record how far each source has been sent.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use host::disk::Stored;
use host::problem::Reporter;
use local::service::one_line;
use proto::logs::Shipping;
use serde::{Deserialize, Serialize};

use super::{jobs, journal, now};
use net::log_server::client::{Client, Document};
use net::log_server::indices;

const DAY: u64 = 86_400;
/// The server may have been unreachable for long, and sending a document twice is harmless.
const DAYS_AFTER_DAMAGE: u64 = 365;
const REJECTED: &str = "/var/lib/slurmyard/logs-unfit.ndjson";

/// Where a source's bookmark is stored, and how many days of history a new server gets.
struct Source {
    file: &'static str,
    first_days: u64,
}

const JOURNAL: Source = Source {
    file: "logs-journal.json",
    first_days: 1,
};
const JOBS: Source = Source {
    file: "logs-jobs.json",
    first_days: 30,
};

/// How far one source has been sent.
#[derive(Serialize, Deserialize)]
pub struct Bookmark {
    #[serde(skip)]
    path: PathBuf,
    destination: String,
    /// In seconds since 1970.
    pub since: u64,
    /// The journal's last entry that was sent.
    pub cursor: Option<String>,
}

impl Stored for Bookmark {
    const FORMAT: u64 = 1;
}

impl Bookmark {
    fn open(shipping: &Shipping, source: &Source, folder: &str) -> Result<Self> {
        let path = Path::new(folder).join(source.file);
        let server = &shipping.server;
        let destination = format!(
            "{}/{} {}",
            server.url,
            server.prefix,
            server.address.as_deref().unwrap_or_default()
        );
        let days = match host::disk::read(&path)?.map(|bytes| Self::decode(&bytes)) {
            Some(Ok(old)) if old.destination == destination => return Ok(Self { path, ..old }),
            Some(Err(error)) => {
                let path = path.display();
                tracing::warn!("{path} is damaged, so the last year is sent again: {error:#}");
                DAYS_AFTER_DAMAGE
            }
            _ => source.first_days,
        };
        let new = Self {
            path,
            destination,
            since: now().saturating_sub(days * DAY),
            cursor: None,
        };
        new.store().map(|()| new)
    }

    pub fn store(&self) -> Result<()> {
        self.save(&self.path)
    }
}

pub struct Sender<'a> {
    pub shipping: &'a Shipping,
    /// Dropped after a failure, since the server may come back elsewhere, or empty.
    client: Option<Client<'a>>,
}

impl<'a> Sender<'a> {
    fn new(shipping: &'a Shipping) -> Self {
        Self {
            shipping,
            client: None,
        }
    }

    fn client(&mut self) -> Result<&Client<'a>> {
        if self.client.is_none() {
            let client = Client::new(&self.shipping.server)?;
            indices::prepare(&client, self.shipping.upkeep.is_some())?;
            self.client = Some(client);
        }
        self.client.as_ref().context("no client")
    }

    pub fn send(&mut self, documents: &[Document]) -> Result<()> {
        if documents.is_empty() {
            return Ok(());
        }
        let rejected = self.client()?.create(documents)?;
        if !rejected.is_empty() {
            let mut file = OpenOptions::new()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(REJECTED)?;
            let is_first = file.metadata()?.len() == 0;
            rejected
                .iter()
                .try_for_each(|document| writeln!(file, "{document}"))?;
            file.sync_all()?;
            // Logged only once, or this line could itself be rejected, for ever.
            if is_first {
                tracing::warn!(
                    "documents that do not fit the index's mapping are saved in {REJECTED}"
                );
            }
        }
        Ok(())
    }

    /// Repeats the work for ever, and logs when it starts or stops failing.
    fn repeat(
        mut self,
        what: &str,
        seconds: u64,
        mut work: impl FnMut(&mut Self) -> Result<()>,
    ) -> ! {
        let mut problem = None;
        loop {
            // The error may quote the server, which must not be able to forge lines in the journal.
            let new = work(&mut self)
                .err()
                .map(|error| format!("{error:#}").replace(char::is_control, " "));
            match &new {
                _ if new == problem => {}
                Some(error) => tracing::warn!("can't {what}, and will try again: {error}"),
                None => tracing::info!("can {what} again"),
            }
            problem = new;
            self.client.take_if(|_| problem.is_some());
            let retry = problem.as_ref().map(|_| 6 * self.shipping.every_seconds);
            std::thread::sleep(Duration::from_secs(seconds.min(retry.unwrap_or(seconds))));
        }
    }

    fn send_journal(&mut self, bookmark: &mut Bookmark) -> Result<()> {
        loop {
            let page = journal::read(self.shipping, bookmark)?;
            self.send(&page.documents)?;
            if page.last_cursor.is_some() {
                bookmark.cursor = page.last_cursor;
                bookmark.store()?;
            }
            if page.follows_gap {
                tracing::warn!(
                    "the journal may have dropped entries before they were sent; raise SystemMaxUse in journald.conf"
                );
            }
            if page.is_last {
                return Ok(());
            }
        }
    }
}

/// Each kind of work has a thread, so that a silent slurmdbd does not hold up the lines that say why.
pub fn ship(shipping: &Shipping) -> Result<()> {
    let (every, sender) = (shipping.every_seconds, || Sender::new(shipping));
    let mut lines = Bookmark::open(shipping, &JOURNAL, host::DATA_DIR)?;
    std::thread::scope(|threads| {
        if let Some(upkeep) = &shipping.upkeep {
            let (mut ended, mut sent) = (
                Bookmark::open(shipping, &JOBS, host::DATA_DIR)?,
                HashSet::new(),
            );
            threads.spawn(move || {
                sender().repeat("send jobs", 6 * every, |sender| {
                    jobs::send(sender, &mut ended, &mut sent)
                })
            });
            threads.spawn(move || {
                sender().repeat("delete expired indices", 3600, |sender| {
                    indices::expire(sender.client()?, upkeep, now())
                })
            });
        }
        let mut reporter = Reporter::new("slurmyard-logs");
        sender().repeat("send the journal", every, |sender| {
            let sent = sender.send_journal(&mut lines);
            let problem = sent.as_ref().err().map(|error| {
                let error = one_line(&format!("{error:#}"));
                format!("the journal is not reaching the log server: {error}")
            });
            let reported = reporter.report(problem.as_deref());
            sent.and(reported)
        })
    })
}

/// For a machine that is shutting down, and may take its disk with it.
pub fn ship_last_lines(shipping: &Shipping) -> Result<()> {
    let mut bookmark = Bookmark::open(shipping, &JOURNAL, host::DATA_DIR)?;
    let mut attempt = || Sender::new(shipping).send_journal(&mut bookmark);
    (0..2).fold(attempt(), |outcome, _| {
        outcome.or_else(|_| {
            std::thread::sleep(Duration::from_secs(1));
            attempt()
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_bookmark_opens_whole() {
        let name = "features/ctl/var/lib/slurmyard/logs-jobs.json";
        host::released::check_round_trip::<Bookmark>(name).unwrap();
    }

    #[test]
    fn a_damaged_bookmark_skips_nothing_that_waited_out_an_outage() {
        let folder = tempfile::tempdir().unwrap();
        let days_back = || {
            let opened = Bookmark::open(
                &Shipping::default(),
                &JOURNAL,
                folder.path().to_str().unwrap(),
            );
            let since = opened.unwrap().since;
            (now() - since) / DAY
        };
        assert_eq!(days_back(), 1);
        std::fs::write(folder.path().join(JOURNAL.file), "{").unwrap();
        assert_eq!([days_back(), days_back()], [365, 365]);
    }
}
