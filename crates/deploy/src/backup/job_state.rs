//! The file in which slurmctld keeps its queue. Its header has had one layout from 22.05 to 26.05.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use host::command::Run;
use host::disk::Stored;
use host::session::Session;
use host::wait::{self, Poll};
use roles::BACKUP_SETTINGS;
use roles::BackupSettings;
use slurm::client::Client;

/// slurmctld saves at most every five seconds, and takes about one for 50,000 jobs.
const TO_SAVE: Duration = Duration::from_secs(30);
/// A length, `PROTOCOL_VERSION` and a NUL. The protocol's number, the time and the next job id follow.
const MAGIC: &[u8] = b"\0\0\0\x11PROTOCOL_VERSION\0";
const SAVED_AT: usize = MAGIC.len() + 2;
const NEXT_ID: usize = SAVED_AT + 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// In seconds since 1970. The file has all that slurmctld accepted before then.
    pub saved_at: u64,
    pub next_id: u32,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        bytes.starts_with(MAGIC).then_some(())?;
        Some(Self {
            saved_at: u64::from_be_bytes(*bytes.get(SAVED_AT..)?.first_chunk()?),
            next_id: u32::from_be_bytes(*bytes.get(NEXT_ID..)?.first_chunk()?),
        })
    }
}

pub struct JobState<'a> {
    /// `None` on the controller itself.
    control: Option<&'a Session>,
    pub settings: BackupSettings,
}

impl<'a> JobState<'a> {
    pub fn on(control: &'a Session) -> Result<Self> {
        let settings = control.stdout(&Run::new(["cat", BACKUP_SETTINGS]))?;
        let settings = BackupSettings::decode(settings.as_bytes());
        Ok(Self {
            control: Some(control),
            settings: settings.with_context(|| format!("can't use {BACKUP_SETTINGS}"))?,
        })
    }

    pub fn here(settings: BackupSettings) -> Self {
        let control = None;
        Self { control, settings }
    }

    /// `None` if the file is missing or damaged.
    pub fn header(&self) -> Result<Option<Header>> {
        Ok(Header::parse(&self.start_of("job_state")?))
    }

    /// Whether slurmctld has left a queue here, in whatever condition.
    pub fn exists(&self) -> Result<bool> {
        let look = r#"[ ! -e "$1" ] && [ ! -e "$1.old" ] || echo found"#;
        Ok(!self.stdout(&self.as_slurm(look, "job_state"))?.is_empty())
    }

    /// Returns once the file has all that slurmctld has accepted so far, and gives the time that it is later than.
    pub fn await_save(&self, slurm: Client<'_>) -> Result<u64> {
        let start = self.now()?;
        // Times are in whole seconds, so a save in this one would prove nothing.
        let mut asked = Instant::now();
        wait::until("slurmctld to save its queue", TO_SAVE, || {
            if asked.elapsed() >= Duration::from_secs(1) {
                slurm.request_save()?;
                asked = Instant::now();
            }
            Ok(match self.header() {
                Ok(Some(header)) if header.saved_at > start => Poll::Ready(start),
                Ok(_) => Poll::Pending(self.advice()),
                // slurmctld removes the file for an instant as it replaces it.
                Err(error) => Poll::Pending(format!("{error:#}")),
            })
        })
    }

    /// Likewise, with the fair-share usage so far.
    pub fn await_full_save(&self, slurm: Client<'_>) -> Result<u64> {
        let start = self.now()?;
        slurm.request_full_save()?;
        let saved_after = self.await_save(slurm)?;
        wait::until("slurmctld to save fair-share usage", TO_SAVE, || {
            // The protocol's number, and then the time.
            let bytes = self.start_of("assoc_usage")?;
            let time = bytes.get(2..).and_then(<[u8]>::first_chunk);
            Ok(match time.map(|time| u64::from_be_bytes(*time)) {
                Some(time) if time >= start => Poll::Ready(saved_after),
                _ => Poll::Pending(self.advice()),
            })
        })
    }

    /// Has a stopped slurmctld go on from this job id, unless it is further already.
    pub fn skip_to(&self, next_id: u32) -> Result<()> {
        if self
            .header()?
            .is_some_and(|header| header.next_id < next_id)
        {
            let write = format!(r#"dd of="$1" bs=1 seek={NEXT_ID} conv=notrunc,fsync status=none"#);
            self.stdout(
                &self
                    .as_slurm(&write, "job_state")
                    .stdin(&next_id.to_be_bytes()),
            )?;
        }
        Ok(())
    }

    fn advice(&self) -> String {
        let folder = &self.settings.state_location;
        format!("check that {folder} has room, and see `slurmyard logs slurmctld`")
    }

    fn now(&self) -> Result<u64> {
        Ok(self.stdout(&Run::new(["date", "+%s"]))?.trim().parse()?)
    }

    /// Nothing, if the file is missing.
    fn start_of(&self, file: &str) -> Result<Vec<u8>> {
        let read = r#"[ ! -e "$1" ] || od -An -v -tu1 -N64 -- "$1""#;
        let bytes = self.stdout(&self.as_slurm(read, file))?;
        let bytes: Result<Vec<u8>, _> = bytes.split_whitespace().map(str::parse).collect();
        bytes.context("can't read od's output")
    }

    /// Root may be nobody on a share.
    fn as_slurm(&self, script: &str, file: &str) -> Run {
        let path = format!("{}/{file}", self.settings.state_location);
        Run::new(["runuser", "-u", &self.settings.slurm_user, "--"])
            .args(["sh", "-c", script, "sh", &path])
    }

    fn stdout(&self, run: &Run) -> Result<String> {
        match self.control {
            Some(control) => control.stdout(run),
            None => run.stdout(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_header_is_read() {
        let header = b"\0\0\0\x11PROTOCOL_VERSION\0\x2a\0\0\0\0\0\x6b\x37\x69\x20\0\0\x01\x02";
        let found = Header::parse(header).unwrap();
        assert_eq!((found.saved_at, found.next_id), (0x6b37_6920, 258));
        assert_eq!(Header::parse(&header[..header.len() - 1]), None);
        assert_eq!(Header::parse(&[0; 64]), None);
    }
}
