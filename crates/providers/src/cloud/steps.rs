//! The steps of a plan for a cloud, as `plan` shows them, and the loop that takes them.
//!
//! A step often needs the id of something that an earlier step creates. So the loop takes only the
//! first stage, and then asks for the plan again, until no step is left.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use host::wait::{self, Poll};
use host::{Action, Change, Console, Cost, Subject};

use super::error::{ApiError, Reason};
use super::{map_bounded, retry};

/// How long a call's effect may take to show, and how long a resource may stay in use.
const LAG: Duration = Duration::from_secs(fleet::STALENESS);
const MAX_CALLS: u32 = 3;
const MAX_SHOWN: usize = 50;

#[derive(Clone)]
pub struct Step<W> {
    pub work: W,
    /// Like `port demo-ctl`.
    pub subject: String,
    /// The host that `plan` shows the step under.
    pub machine: String,
    /// `None` if another step's change covers this step.
    pub change: Option<Change>,
}

/// What a step does, in one cloud's terms.
pub trait Work: Sync {
    const CLOUD: &str;
    /// For all the steps of one [`run`].
    const TIMEOUT: Duration;
    /// Steps of one stage don't depend on each other, and are taken in parallel.
    type Stage: Ord + Copy;

    fn stage(&self) -> Self::Stage;

    /// Tells the call from all others, also in the next plan. `None` if the step only waits.
    fn key(&self) -> Option<String>;

    /// As in "can't delete".
    fn verb(&self) -> &str;

    /// The line that is shown while the step is under way.
    fn progress(&self, subject: &str) -> String;
}

/// What came of one call.
pub enum Outcome {
    /// The cloud has confirmed the effect, so the step is skipped if a later plan still has it.
    Done,
    /// The cloud took the request. Only a later plan tells whether the request had its effect.
    Accepted,
    /// The error's reason decides whether the call is sent again.
    Rejected(ApiError),
    /// Sending the call again would not help.
    Failed(String),
}

impl<W> Step<W> {
    pub fn of(work: W, action: Action, subject: String) -> Self {
        Self {
            change: Some(Change::new(action, Subject::Resource(subject.clone()))),
            machine: String::new(),
            subject,
            work,
        }
    }

    pub fn shown(self, change: Option<Change>) -> Self {
        Self { change, ..self }
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.change = self.change.map(|change| change.detail(detail));
        self
    }

    pub fn under(self, machine: &str) -> Self {
        let machine = machine.into();
        Self { machine, ..self }
    }
}

/// What `plan` shows of these steps, by host.
pub fn changes<W>(steps: Vec<Step<W>>) -> Vec<(String, Change)> {
    let shown = |step: Step<W>| Some((step.machine, step.change?));
    steps.into_iter().filter_map(shown).collect()
}

/// Shows the steps that delete a host as one change. A host with data must be deleted before its `disks` can move.
pub fn host_removal<W>(
    host: &str,
    disks: Option<&str>,
    steps: impl Iterator<Item = Step<W>>,
) -> Vec<Step<W>> {
    let mut change = Change::new(Action::Remove, Subject::Machine);
    if let Some(disks) = disks {
        let detail = format!("its {disks} are kept, and move along with its roles");
        change = change.cost(Cost::Replace).detail(detail);
    }
    let mut change = Some(change);
    steps
        .map(|step| step.under(host).shown(change.take()))
        .collect()
}

/// The hosts that leave the cluster and have no data. Their steps wait until the hosts are drained.
pub fn leaving_hosts<W>(steps: &[Step<W>]) -> Vec<String> {
    let is_leaving = |step: &&Step<W>| {
        step.change.as_ref().is_some_and(|change| {
            change.subject == Subject::Machine
                && change.action == Action::Remove
                && change.cost != Cost::Replace
        })
    };
    let leaving = steps.iter().filter(is_leaving);
    leaving.map(|step| step.machine.clone()).collect()
}

/// What has become of one step so far.
#[derive(Default)]
struct Attempts {
    /// The calls that may have arrived.
    calls: u32,
    next_call: Option<Instant>,
    in_conflict_since: Option<Instant>,
    last_error: Option<String>,
    is_done: bool,
    is_given_up: bool,
}

impl Attempts {
    fn is_due(&self) -> bool {
        self.next_call.is_none_or(|time| time <= Instant::now())
    }

    fn await_effect(&mut self) {
        self.calls += 1;
        self.next_call = Some(Instant::now() + LAG);
    }

    fn record(&mut self, outcome: Outcome) {
        let now = Instant::now();
        match outcome {
            Outcome::Done => self.is_done = true,
            Outcome::Accepted => self.await_effect(),
            Outcome::Failed(why) => (self.is_given_up, self.last_error) = (true, Some(why)),
            Outcome::Rejected(error) => {
                match error.reason {
                    Reason::Unknown => self.await_effect(),
                    Reason::Conflict
                        if self.in_conflict_since.get_or_insert(now).elapsed() < LAG =>
                    {
                        self.next_call = Some(now + Duration::from_millis(500));
                    }
                    _ => self.is_given_up = true,
                }
                self.last_error = Some(error.text);
            }
        }
    }
}

/// Takes steps until `plan` gives no more.
///
/// A step that fails cancels all later stages, unless its stage comes after `goes_on_after`.
pub fn run<W: Work>(
    goes_on_after: Option<W::Stage>,
    console: &dyn Console,
    mut plan: impl FnMut() -> Result<Vec<Step<W>>>,
    send: impl Fn(&Step<W>) -> Outcome + Sync,
) -> Result<()> {
    let mut attempts = HashMap::<String, Attempts>::new();
    let mut last_call = Instant::now();
    wait::until(W::CLOUD, W::TIMEOUT, || {
        let (mut steps, failures) = next_stage(plan()?, &mut attempts, goes_on_after);
        let Some(first) = steps.first() else {
            return report(failures).map(Poll::Ready);
        };
        let progress = first.work.progress(&first.subject);
        console.progress(None, &progress);
        let is_due = |key: String| attempts.get(&key).is_none_or(Attempts::is_due);
        steps.retain(|step| step.work.key().is_some_and(is_due));
        if steps.is_empty() {
            retry::pause_polling(last_call, Duration::from_millis(200));
        }
        for (step, outcome) in steps.iter().zip(map_bounded(&steps, &send)) {
            let key = step.work.key().unwrap_or_default();
            attempts.entry(key).or_default().record(outcome);
            last_call = Instant::now();
        }
        Ok(Poll::Pending(progress))
    })
}

/// The open steps of the first stage that may still be taken, and why other steps were given up.
fn next_stage<W: Work>(
    mut steps: Vec<Step<W>>,
    attempts: &mut HashMap<String, Attempts>,
    goes_on_after: Option<W::Stage>,
) -> (Vec<Step<W>>, Vec<String>) {
    let (mut failures, mut failed_stages) = (BTreeMap::new(), Vec::new());
    steps.retain(|Step { work, subject, .. }| {
        let Some((tried, key)) = work
            .key()
            .and_then(|key| Some((attempts.get_mut(&key)?, key)))
        else {
            return true;
        };
        tried.is_given_up |= tried.is_due() && tried.calls >= MAX_CALLS;
        if tried.is_given_up {
            let why = tried.last_error.clone().unwrap_or_else(|| {
                let cloud = W::CLOUD;
                format!("{cloud} accepted the request {MAX_CALLS} times, but nothing changed")
            });
            failures.insert(key, format!("can't {} the {subject}: {why}", work.verb()));
            if goes_on_after.is_none_or(|stage| work.stage() <= stage) {
                failed_stages.push(work.stage());
            }
        }
        !tried.is_given_up && !tried.is_done
    });
    let first = steps.iter().map(|step| step.work.stage()).min();
    let first = first.filter(|first| failed_stages.iter().all(|failed| first <= failed));
    steps.retain(|step| Some(step.work.stage()) == first);
    (steps, failures.into_values().collect())
}

fn report(mut failures: Vec<String>) -> Result<()> {
    if failures.is_empty() {
        return Ok(());
    }
    failures.sort();
    let more = failures.len().saturating_sub(MAX_SHOWN);
    failures.truncate(MAX_SHOWN);
    failures.extend((more > 0).then(|| format!("and {more} more")));
    bail!("{}", failures.join("\n"))
}
