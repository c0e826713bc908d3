//! Running a command in an allocation that the user already holds, or in a new one.
//!
//! An allocation is a batch job that runs `hold.sh`, and a command is a step that `step.sh` wraps.
//! Both are shell, so that nodes need nothing of ours. Callers on one host plan together in a
//! `ledger`, and the node checks again as each command comes in.

mod allocation;
mod attempt;
mod events;
mod ledger;
mod placement;
mod policy;
mod queue;
mod srun;
mod step_messages;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub use policy::Factor;

use attempt::Outcome;
use events::{Event, Events, is_terminating};
use placement::Need;
use policy::{POLICY, Policy};
use queue::{Progress, Queue};

/// How often a command may fail to start before the cluster counts as broken.
const MAX_FAILURES: usize = 5;
/// srun gets this long to start a command, however short the queue time-out.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A shorter wait is not reported to the user.
const REPORT_WAIT_AFTER: Duration = Duration::from_secs(10);

pub struct Request {
    pub command: Vec<OsString>,
    pub directory: PathBuf,
    pub cpus: u64,
    pub memory_mib: Option<u64>,
    pub time: Option<Duration>,
    pub factor: Option<Factor>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub mcs_label: Option<String>,
    pub gres: Option<String>,
    pub constraint: Option<String>,
    pub queue_timeout: Duration,
    /// This field and the next two apply only to a new allocation.
    pub allocation_cpus: Option<u64>,
    pub allocation_time: Option<Duration>,
    pub idle: Duration,
}

#[derive(Debug, Clone, Copy)]
pub enum Ending {
    Exited(u8),
    /// The exit code, and the limit in MiB that got one of its processes killed.
    OutOfMemory(u8, u64),
    OutOfTime,
    /// A signal cancelled the command before the signal could be forwarded.
    Signalled(i32),
}

/// An error is always the cluster's fault, never the command's. `note` receives messages for the user.
pub fn run(request: &Request, note: &dyn Fn(&str)) -> Result<Ending> {
    let factor = Policy::load()?.factor(request.factor);
    if request.factor > Some(factor) {
        note(&format!("the factor is {factor}, the limit in {POLICY}"));
    }
    let need = Need {
        cpus: request.cpus,
        memory_mib: request.memory_mib,
        seconds: request.time.map(|time| time.as_secs()),
        factor,
        has_gres: request.gres.is_some(),
    };
    let events = Events::listen()?;
    let mut queue = Queue::join(request, need)?;
    let ending = run_until_done(request, &mut queue, &events, note);
    if !matches!(ending, Ok(Ending::Exited(_))) {
        queue.seat = None;
        queue.tidy();
    }
    ending
}

fn run_until_done(
    request: &Request,
    queue: &mut Queue<'_>,
    events: &Events,
    note: &dyn Fn(&str),
) -> Result<Ending> {
    let start = Instant::now();
    let deadline = start + request.queue_timeout;
    let mut last_said = String::new();
    loop {
        let backoff = start.elapsed() / 10;
        let progress = queue.advance(backoff.min(Duration::from_secs(10)))?;
        let pause = match progress {
            Progress::In(_) => Duration::ZERO,
            Progress::Waiting(_) => {
                backoff.clamp(Duration::from_millis(100), Duration::from_secs(1))
            }
        };
        if let Some(Event::Signal(signal)) = events.next(Instant::now() + pause)
            && is_terminating(signal)
        {
            return Ok(Ending::Signalled(signal));
        }
        let allocation = match progress {
            Progress::In(allocation) => allocation,
            Progress::Waiting(what) if Instant::now() >= deadline => {
                bail!(
                    "gave up after {} s of waiting for {what}",
                    start.elapsed().as_secs()
                )
            }
            Progress::Waiting(what) => {
                if start.elapsed() > REPORT_WAIT_AFTER && what != last_said {
                    note(&format!("waiting for {what}"));
                    last_said = what;
                }
                continue;
            }
        };
        let claim = queue
            .seat
            .as_ref()
            .context("the command lost its claim on the allocation")?
            .claim;
        let start_by = deadline.max(Instant::now() + START_TIMEOUT);
        match attempt::run(request, (&allocation, &claim), start_by, events, &|| {
            queue.tidy()
        })? {
            Outcome::Ended(ending) => return Ok(ending),
            Outcome::Full => queue.mark_full(allocation.job)?,
            Outcome::NotStarted(why) => {
                if queue.failed_in(allocation.job)? >= MAX_FAILURES || Instant::now() >= start_by {
                    bail!(
                        "can't start the command in allocation {}: {why}",
                        allocation.job
                    );
                }
            }
        }
    }
}
