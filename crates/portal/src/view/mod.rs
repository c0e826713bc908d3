//! The front's view of the cluster: jobs, nodes and events from the daemon's feed, kept in memory for all viewers. No I/O.

mod overview;
mod search;
pub mod slurm_text;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use proto::portal::{Event, Node, Update};
use serde::{Deserialize, Serialize};
use slurm::client::history::JobRecord;

pub use self::overview::Audience;
use crate::messages::{ApiError, ApiResult, Viewer};

const MAX_JOBS: usize = 500_000;
const MAX_EVENTS: usize = 20_000;
/// The daemon is never silent for this many seconds when all is well.
const STALE_SECONDS: u64 = 45;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Waiting,
    Running,
    Completed,
    Failed,
    Cancelled,
    /// The job has left the queue, and accounting has yet to report how it ended.
    Unknown,
}

/// A job, with copies of the fields that searches read, so that a search seldom follows a pointer.
pub struct Row {
    pub phase: Phase,
    uid: u32,
    cpus: u32,
    started: Option<u64>,
    /// For a job of unknown end, when it left the queue.
    ended: Option<u64>,
    /// In lower case.
    words: Box<str>,
    nodes: Box<[u32]>,
    pub job: Box<JobRecord>,
}

#[derive(Default)]
struct Source {
    heard: Option<u64>,
    problem: Option<String>,
}

/// Why something that is shown may be out of date.
#[derive(Debug, Serialize)]
pub struct Stale {
    what: &'static str,
    since: Option<u64>,
    why: String,
}

#[derive(Default)]
pub struct ClusterView {
    jobs: BTreeMap<u32, Row>,
    queued: BTreeSet<u32>,
    /// Accounting's final records of jobs that the queue still showed.
    early: HashMap<u32, JobRecord>,
    node_numbers: HashMap<String, u32>,
    nodes: Vec<Node>,
    /// The oldest first.
    events: VecDeque<Event>,
    queue: Source,
    history: Source,
}

impl Source {
    fn well(now: u64) -> Self {
        Self {
            heard: Some(now),
            problem: None,
        }
    }

    fn stale(&self, what: &'static str, now: u64) -> Option<Stale> {
        let is_silent = self.heard.is_none_or(|heard| now > heard + STALE_SECONDS);
        let why = self
            .problem
            .clone()
            .or_else(|| is_silent.then(|| "no answer yet".into()))?;
        Some(Stale {
            what,
            since: self.heard,
            why,
        })
    }
}

impl ClusterView {
    pub fn apply(&mut self, update: Update, now: u64) {
        match update {
            Update::QueueProblem(why) => self.queue.problem = Some(why),
            Update::HistoryProblem(why) => self.history.problem = Some(why),
            Update::Finished(jobs) => {
                self.history = Source::well(now);
                for job in jobs {
                    match self.queued.contains(&job.id) {
                        true => drop(self.early.insert(job.id, job)),
                        false if self.has_later_run(&job) => {}
                        false => self.put(job),
                    }
                }
            }
            Update::Queue {
                nodes,
                changed,
                present,
                events,
            } => {
                self.queue = Source::well(now);
                for job in changed {
                    self.queued.insert(job.id);
                    self.put(job);
                }
                if let Some(present) = present {
                    self.note_departures(&HashSet::from_iter(present), now);
                }
                self.note_events(events, nodes.as_deref().unwrap_or_default(), now);
                self.nodes = nodes.unwrap_or(std::mem::take(&mut self.nodes));
            }
        }
    }

    /// Older days are read last, and may hold an earlier run of a requeued job.
    fn has_later_run(&self, job: &JobRecord) -> bool {
        (self.jobs.get(&job.id)).is_some_and(|row| row.job.ended > job.ended)
    }

    fn put(&mut self, mut job: JobRecord) {
        let old = self.jobs.remove(&job.id).map(|row| row.job);
        // Before Slurm 24.05, only the queue knows this.
        if let Some(old) = old.filter(|old| job.output.is_empty() && old.uid == job.uid) {
            job.output = old.output;
        }
        let names = slurm::hostlist::expand(&job.nodes, 1 << 20).unwrap_or_default();
        let number = |name| {
            let next = u32::try_from(self.node_numbers.len()).unwrap_or(u32::MAX);
            *self.node_numbers.entry(name).or_insert(next)
        };
        let (id, phase) = (job.id.to_string(), slurm_text::phase(&job.state));
        let text = [
            &id,
            &job.shown_id.to_string(),
            &job.name,
            &job.user,
            &job.account,
            &job.nodes,
        ];
        let row = Row {
            phase,
            uid: job.uid,
            cpus: slurm_text::count_in(&job.tres, "cpu"),
            started: job.started.filter(|_| phase != Phase::Waiting),
            ended: job.ended,
            words: text.map(String::as_str).join("\0").to_lowercase().into(),
            nodes: names.into_iter().map(number).collect(),
            job: Box::new(job),
        };
        self.jobs.insert(row.job.id, row);
    }

    fn note_departures(&mut self, present: &HashSet<u32>, now: u64) {
        let gone = Vec::from_iter(self.queued.extract_if(.., |id| !present.contains(id)));
        for id in gone {
            let Some(row) = self.jobs.get_mut(&id) else {
                continue;
            };
            // An earlier run's end says nothing of a job that was requeued.
            match self
                .early
                .remove(&id)
                .filter(|record| record.ended >= row.job.submitted)
            {
                Some(job) => self.put(job),
                None => {
                    (row.phase, row.ended, row.job.state) =
                        (Phase::Unknown, Some(now), "ENDED".into())
                }
            }
        }
    }

    /// Adds the fleet's events, which come again after a lost connection, and nodes' comings and goings.
    fn note_events(&mut self, mut events: Vec<Event>, nodes: &[Node], now: u64) {
        if let Some(first) = events.first().map(|event| event.time) {
            let known = self.events.iter().filter(|event| event.time >= first);
            let known: HashSet<_> = known
                .map(|event| (event.time, &event.node, &event.text))
                .collect();
            events.retain(|event| !known.contains(&(event.time, &event.node, &event.text)));
        }
        if !nodes.is_empty() {
            let old: HashMap<_, _> = self.nodes.iter().map(|node| (&node.name, node)).collect();
            events.extend(nodes.iter().filter_map(|node| {
                let text = slurm_text::change(old.get(&node.name)?, node)?;
                Some(Event {
                    time: now,
                    node: node.name.clone(),
                    text,
                })
            }));
        }
        self.events.extend(events);
        self.events
            .drain(..self.events.len().saturating_sub(MAX_EVENTS));
    }

    /// Forgets jobs that ended before this time, and the oldest if there are too many.
    pub fn forget(&mut self, before: u64) {
        let mut excess = self.jobs.len().saturating_sub(MAX_JOBS);
        self.jobs.retain(|_, row| {
            let goes = row.ended.is_some_and(|ended| ended < before || excess > 0);
            excess = excess.saturating_sub(goes.into());
            !goes
        });
    }

    pub fn stale(&self, now: u64) -> Vec<Stale> {
        let both = [
            self.queue.stale("queue", now),
            self.history.stale("history", now),
        ];
        both.into_iter().flatten().collect()
    }

    pub fn is_queue_stale(&self, now: u64) -> bool {
        self.queue.stale("queue", now).is_some()
    }

    /// Finds a job by its id, or by the name of an array's task.
    pub fn job(&self, id: &str, viewer: &Viewer) -> ApiResult<&Row> {
        let row = match id.parse() {
            Ok(number) => self.jobs.get(&number),
            Err(_) => self
                .jobs
                .values()
                .rev()
                .find(|row| *row.job.shown_id == *id),
        };
        match row {
            Some(row) if row.is_for(viewer) => Ok(row),
            Some(_) => Err(ApiError::forbidden(format!("Job {id} is another user's."))),
            None => Err(ApiError::not_found(format!(
                "The portal has no record of job {id:.40}."
            ))),
        }
    }

    pub fn queue(&self) -> impl DoubleEndedIterator<Item = &Row> {
        self.queued.iter().filter_map(|id| self.jobs.get(id))
    }

    /// The newest first.
    pub fn jobs_of(&self, uid: u32) -> impl Iterator<Item = &Row> {
        self.jobs.values().rev().filter(move |row| row.uid == uid)
    }
}

impl Row {
    fn is_for(&self, viewer: &Viewer) -> bool {
        viewer.is_admin || self.uid == viewer.uid
    }
}
