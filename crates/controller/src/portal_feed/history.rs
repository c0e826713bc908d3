//! Finished jobs, from accounting: the latest again and again, and the older ones once, a day at a time.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use local::LocalSlurm;
use proto::portal::Update;
use slurm::client::history::JobRecord;
use slurm::client::{self, Client};

use super::listener::Listener;

const DAY: u64 = 24 * 3600;
const PAUSE: Duration = Duration::from_secs(10);
/// How late a record may reach the database, in seconds.
const OVERLAP: u64 = 120;
/// After an outage, slurmctld may take this long to hand over what it has held back.
const CATCHING_UP: Duration = Duration::from_secs(300);
const JOBS_IN_A_MESSAGE: usize = 2000;

struct Reader {
    has_output: Option<bool>,
    /// Nothing that ended before this can still be missing, but for `days_read`.
    since: u64,
    failed: Option<Instant>,
    sent: HashSet<(u32, Option<u64>)>,
    days_read: u64,
}

pub fn keep_sending(listener: &Listener, days: u32) -> Result<()> {
    let (began, days) = (local::service::now(), u64::from(days));
    let mut reader = Reader {
        has_output: None,
        since: began,
        failed: None,
        sent: HashSet::new(),
        days_read: 0,
    };
    while !listener.is_gone.load(Ordering::Relaxed) {
        let mut is_well = send(listener, reader.latest())?;
        let due = Instant::now() + PAUSE;
        while Instant::now() < due && !listener.is_gone.load(Ordering::Relaxed) {
            if is_well && reader.days_read < days {
                is_well = send(listener, reader.next_day(began))?;
            } else {
                std::thread::sleep(Duration::from_secs(1));
            }
            if is_well && listener.expects_history.swap(false, Ordering::Relaxed) {
                break;
            }
        }
    }
    Ok(())
}

/// Says whether accounting had answered.
fn send(listener: &Listener, answer: client::Result<Vec<JobRecord>>) -> Result<bool> {
    let mut jobs = match answer {
        Ok(jobs) => jobs,
        Err(error) => {
            listener.send(&Update::HistoryProblem(error.to_string()))?;
            return Ok(false);
        }
    };
    loop {
        let part = jobs.split_off(jobs.len().saturating_sub(JOBS_IN_A_MESSAGE));
        listener.send(&Update::Finished(part))?;
        if jobs.is_empty() {
            return Ok(true);
        }
    }
}

impl Reader {
    fn latest(&mut self) -> client::Result<Vec<JobRecord>> {
        let now = local::service::now();
        let answer = self.ask(now.saturating_sub(self.since) + OVERLAP, 0, 20);
        let mut jobs = answer.inspect_err(|_| self.failed = Some(Instant::now()))?;
        if self.failed.is_none_or(|time| time.elapsed() > CATCHING_UP) {
            self.since = now;
        }
        let seen = jobs.iter().map(|job| (job.id, job.ended)).collect();
        let sent = std::mem::replace(&mut self.sent, seen);
        jobs.retain(|job| !sent.contains(&(job.id, job.ended)));
        Ok(jobs)
    }

    fn next_day(&mut self, began: u64) -> client::Result<Vec<JobRecord>> {
        let end = local::service::now().saturating_sub(began) + self.days_read * DAY;
        let jobs = self.ask(end + DAY + OVERLAP, end, 300)?;
        self.days_read += 1;
        Ok(jobs)
    }

    fn ask(&mut self, from: u64, to: u64, timeout: u64) -> client::Result<Vec<JobRecord>> {
        let runner = LocalSlurm(Duration::from_secs(timeout));
        let slurm = Client::new(&runner);
        let has_output = match self.has_output {
            Some(known) => known,
            None => *self.has_output.insert(slurm.accounts_for_output()?),
        };
        slurm.ended_between(from, to, has_output)
    }
}
