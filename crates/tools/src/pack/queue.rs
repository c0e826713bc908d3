//! Reserves room for a command in a running allocation, and submits a new allocation if none has room.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use slurm::client::Client;

use super::Request;
use super::allocation::{self, Allocation, AtLimit, CallersSlurm};
use super::ledger::{Ledger, LockedLedger, Seat, is_within, now};
use super::placement::{Claim, Need};

/// How long to back off after a node or Slurm refuses a command.
const REFUSAL_BACKOFF: Duration = Duration::from_secs(15);
/// How long a waiting caller tolerates a controller that does not answer.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(120);
/// How many times an allocation that is cancelled or unusable is resubmitted.
const MAX_RESUBMISSIONS: u32 = 5;

pub enum Progress {
    In(Allocation),
    /// What the command waits for.
    Waiting(String),
}

pub struct Queue<'a> {
    request: &'a Request,
    need: Need,
    name: String,
    ledger: Ledger,
    pub seat: Option<Seat>,
    /// The allocations in which this command failed to start, once for each time.
    failed_in: Vec<u32>,
    last_answer: Option<Instant>,
    resubmissions: u32,
    last_made: Option<u32>,
}

impl<'a> Queue<'a> {
    pub fn join(request: &'a Request, need: Need) -> Result<Self> {
        let name = allocation::job_name(request);
        let cluster = ["SLURM_CONF", "SLURM_CONF_SERVER"].map(std::env::var_os);
        let cluster = host::disk::digest(format!("{cluster:?}").as_bytes());
        Ok(Self {
            ledger: Ledger::open(&format!("{name}.{cluster:.10}"))?,
            request,
            need,
            name,
            seat: None,
            failed_in: Vec::new(),
            last_answer: None,
            resubmissions: 0,
            last_made: None,
        })
    }

    /// Claims room in the best allocation. Reuses another caller's listing of the queue, up to this age.
    pub fn advance(&mut self, max_listing_age: Duration) -> Result<Progress> {
        let (mut since, mut has_made) = (now().saturating_sub(max_listing_age), false);
        let mut locked = self.ledger.lock()?;
        let had = self.seat.take().map(|seat| seat.claim.job);
        let others = locked.claims()?;
        let waiting = |what: &str| Ok(Progress::Waiting(what.into()));
        loop {
            let (allocations, is_new) = match list_allocations(&mut locked, &self.name, since) {
                Ok(seen) => seen,
                Err(_)
                    if self
                        .last_answer
                        .is_some_and(|at| at.elapsed() < CONTROLLER_TIMEOUT) =>
                {
                    return waiting("Slurm to answer");
                }
                Err(error) => return Err(error),
            };
            self.last_answer = Some(Instant::now());
            if let Some((allocation, claim)) = self.choose(&allocations, &others, &locked, had) {
                self.seat = Some(locked.take(claim)?);
                let Some(why) = &allocation.waits_for else {
                    return Ok(Progress::In(allocation.clone()));
                };
                withdraw_unwanted(&mut locked)?;
                return waiting(&format!("allocation {} ({why})", allocation.job));
            }
            let is_at_limit = locked
                .notes
                .at_limit
                .is_some_and(|at| is_within(REFUSAL_BACKOFF, at));
            if is_at_limit && self.could_use(&allocations).next().is_some() {
                return waiting("room in an allocation, since you are at your job limit");
            } else if has_made {
                return waiting("a new allocation");
            } else if is_new {
                self.make(&mut locked, &allocations, had)?;
                has_made = true;
            }
            // Only a fresh listing can justify a new allocation, or show the allocation that was just submitted.
            since = Duration::MAX;
        }
    }

    fn choose<'h>(
        &self,
        allocations: &'h [Allocation],
        others: &[Claim],
        locked: &LockedLedger,
        had: Option<u32>,
    ) -> Option<(&'h Allocation, Claim)> {
        let is_open = |allocation: &&Allocation| {
            let mut full = locked.notes.full.iter();
            self.failed_in
                .iter()
                .filter(|job| **job == allocation.job)
                .count()
                < 2
                && !full.any(|(job, at)| *job == allocation.job && is_within(REFUSAL_BACKOFF, *at))
        };
        let open = allocations.iter().filter(is_open);
        let kept = (open.clone())
            .filter(|allocation| Some(allocation.job) == had && allocation.waits_for.is_none());
        (self.need.choose(kept, others)).or_else(|| self.need.choose(open, others))
    }

    /// The jobs that would take the command if they were empty.
    fn could_use(&self, allocations: &[Allocation]) -> impl Iterator<Item = u32> {
        allocations
            .iter()
            .filter_map(|allocation| Some(self.need.claim_in(allocation, &[])?.job))
    }

    fn make(
        &mut self,
        locked: &mut LockedLedger,
        allocations: &[Allocation],
        had: Option<u32>,
    ) -> Result<()> {
        if let Some(last) = self.last_made
            && had.is_none_or(|had| had == last)
            && self.could_use(allocations).all(|job| job != last)
        {
            self.resubmissions += 1;
            ensure!(
                self.resubmissions < MAX_RESUBMISSIONS,
                "new allocations keep ending, or are too small or too short; see `sacct -j {last}`"
            );
        }
        match allocation::make(self.request, &self.need) {
            Ok(job) => locked.notes.made.push(*self.last_made.insert(job)),
            Err(error) if error.is::<AtLimit>() && self.could_use(allocations).next().is_some() => {
                (locked.notes.at_limit, self.last_made) = (Some(now()), None);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Cancels the pending allocations that no caller waits for any more.
    pub fn tidy(&self) {
        // An allocation that this misses ends when it falls idle.
        let _ = self
            .ledger
            .lock()
            .and_then(|mut locked| withdraw_unwanted(&mut locked));
    }

    /// Records that the allocation's node had no room for the command.
    pub fn mark_full(&mut self, job: u32) -> Result<()> {
        let full = &mut self.ledger.lock()?.notes.full;
        full.retain(|(_, at)| is_within(REFUSAL_BACKOFF, *at));
        full.push((job, now()));
        Ok(())
    }

    /// Records a failure to start, and returns the number of failures so far.
    pub fn failed_in(&mut self, job: u32) -> Result<usize> {
        self.ledger.lock()?.notes.listing = None;
        self.failed_in.push(job);
        Ok(self.failed_in.len())
    }
}

/// The user's allocations, and whether Slurm was asked just now.
fn list_allocations(
    locked: &mut LockedLedger,
    name: &str,
    since: Duration,
) -> Result<(Vec<Allocation>, bool)> {
    let kept = (locked.notes.listing.take()).filter(|(at, _)| (since..=now()).contains(at));
    let is_new = kept.is_none();
    let (at, listing) = locked.notes.listing.insert(kept.unwrap_or_else(|| {
        let listing = allocation::list(name);
        (now(), listing.map_err(|error| error.to_string()))
    }));
    let mut allocations = listing.clone().map_err(|error| anyhow!(error))?;
    let age = now().saturating_sub(*at).as_secs();
    for allocation in &mut allocations {
        allocation.seconds_left = allocation.seconds_left.saturating_sub(age);
    }
    let waits = |job: &u32| {
        (allocations.iter())
            .any(|allocation| allocation.job == *job && allocation.waits_for.is_some())
    };
    locked.notes.made.retain(waits);
    Ok((allocations, is_new))
}

/// Cancels the allocations for which nobody waits any more.
fn withdraw_unwanted(locked: &mut LockedLedger) -> Result<()> {
    if locked.notes.made.is_empty() {
        return Ok(());
    }
    let claims = locked.claims()?;
    let is_unwanted = |job: &mut u32| claims.iter().all(|claim| claim.job != *job);
    for job in locked.notes.made.extract_if(.., is_unwanted) {
        // One that has started meanwhile, or that this misses, ends when it falls idle.
        let _ = Client::new(&CallersSlurm).withdraw(job);
        locked.notes.listing = None;
    }
    Ok(())
}
