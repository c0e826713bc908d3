//! Patches, reboots or runs a command on nodes that keep their machines: a canary first, and then a few at a time.
//!
//! The driver reserves the nodes of [`InPlace::to_reserve`], so that no new job starts there. It works on the nodes of
//! [`InPlace::to_work_on`], drains those of [`InPlace::to_drain`], and stores the rollout before it acts on it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::command::DEFAULT_LIMIT;
use super::{Limit, Phase, RolloutCommand, Step};
use crate::Time;

/// What is done on each node, in this order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub patch: bool,
    pub run: Option<String>,
    pub reboot: bool,
}

/// The operator's request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub task: Task,
    /// Each node with its nodeset.
    pub nodes: Vec<(String, String)>,
    pub limit: Option<Limit>,
    /// The driver's own: how a node is checked.
    pub check: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InPlace {
    pub task: Task,
    pub phase: Phase,
    pub is_paused: bool,
    pub max_unavailable: usize,
    pub failure: Option<String>,
    pub began: Time,
    pub ended: Option<Time>,
    pub check: String,
    pub nodes: Vec<Member>,
    /// By nodeset, the canary that passed.
    pub canaries: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub nodeset: String,
    pub progress: Progress,
    pub since: Time,
    /// How often the task has failed here. A node does the task only once for each value.
    pub failures: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Waiting,
    Out(Step),
    /// The node stays reserved until it has been drained with this reason.
    Failed(String),
    Done,
}

/// A node as the scheduler shows it. The best candidates for a turn come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    /// Without a job, and drained because a rollout failed there.
    LeftBroken,
    Idle,
    Busy,
    /// Down, off, or drained by somebody else.
    Away,
}

impl Member {
    fn is_working(&self) -> bool {
        matches!(self.progress, Progress::Out(step) if step != Step::Draining)
    }

    fn has_not_begun(&self) -> bool {
        matches!(
            self.progress,
            Progress::Waiting | Progress::Out(Step::Draining)
        )
    }

    fn set(&mut self, progress: Progress, now: Time) {
        if self.progress != progress {
            (self.progress, self.since) = (progress, now);
        }
    }
}

impl InPlace {
    /// The same request again only changes the limit. Another request replaces a rollout that is at rest.
    pub fn start(latest: Option<&Self>, start: Start, now: Time) -> Result<Self, String> {
        let limit = |limit: Limit| limit.of_nodes(start.nodes.len());
        if let Some(running) = latest.filter(|latest| !latest.is_at_rest()) {
            let names = running.nodes.iter().map(|node| &node.name);
            if running.task != start.task || !names.eq(start.nodes.iter().map(|(name, _)| name)) {
                return Err(super::UNDER_WAY.into());
            }
            return Ok(Self {
                max_unavailable: start.limit.map_or(running.max_unavailable, limit),
                ..running.clone()
            });
        }
        let member = |(name, nodeset)| Member {
            name,
            nodeset,
            progress: Progress::Waiting,
            since: now,
            failures: 0,
        };
        Ok(Self {
            max_unavailable: limit(start.limit.unwrap_or(DEFAULT_LIMIT)),
            task: start.task,
            phase: Phase::Moving,
            is_paused: false,
            failure: None,
            // A node tells one rollout from the next by this time.
            began: latest.map_or(now, |latest| now.max(latest.began + 1)),
            ended: None,
            check: start.check,
            nodes: start.nodes.into_iter().map(member).collect(),
            canaries: BTreeMap::new(),
        })
    }

    pub fn apply_command(&mut self, command: &RolloutCommand) -> Result<(), String> {
        let has_more = (self.nodes.iter()).any(|node| node.progress != Progress::Done);
        match command {
            RolloutCommand::Pause if self.phase == Phase::Moving => self.is_paused = true,
            RolloutCommand::Resume if has_more => {
                (self.phase, self.is_paused) = (Phase::Moving, false);
                (self.failure, self.ended) = (None, None);
            }
            RolloutCommand::Rollback => {
                return Err("a patch, a command or a reboot can't be rolled back; \
                    undo it with `slurmyard rollout --run COMMAND`"
                    .into());
            }
            _ => return Err(super::NONE_UNDER_WAY.into()),
        }
        Ok(())
    }

    /// Nothing more will happen until somebody acts.
    pub fn is_at_rest(&self) -> bool {
        (self.is_paused || self.phase != Phase::Moving) && self.to_reserve().next().is_none()
    }

    /// `reserved` must have been read before `availability`, so that no job can have started on an idle, reserved node.
    pub fn decide(
        &mut self,
        availability: impl Fn(&str) -> Availability,
        reserved: &BTreeSet<String>,
        now: Time,
    ) {
        let goes_on = self.phase == Phase::Moving && !self.is_paused;
        let chosen = match goes_on {
            true => self.choose(&availability),
            false => HashSet::new(),
        };
        let nodes = self.nodes.iter_mut().enumerate();
        for (place, node) in nodes.filter(|(_, node)| node.has_not_begun()) {
            let is_empty = || {
                node.progress != Progress::Waiting
                    && reserved.contains(&node.name)
                    && availability(&node.name) != Availability::Busy
            };
            let progress = match chosen.contains(&place) {
                true if is_empty() => Progress::Out(Step::Running),
                true => Progress::Out(Step::Draining),
                false => Progress::Waiting,
            };
            node.set(progress, now);
        }
        if goes_on && self.to_reserve().next().is_none() {
            (self.phase, self.ended) = (Phase::Done, Some(now));
        }
    }

    /// The places of the nodes to empty. An idle node takes the turn of one that still has jobs.
    fn choose(&self, availability: impl Fn(&str) -> Availability) -> HashSet<usize> {
        let is_out = |node: &&Member| !node.has_not_begun() && node.progress != Progress::Done;
        let out = Vec::from_iter(self.nodes.iter().filter(is_out));
        let mut taken = HashSet::<_>::from_iter(out.iter().map(|node| &node.nodeset));
        let nodes = self.nodes.iter().enumerate();
        let mut candidates = Vec::from_iter(nodes.filter(|(_, node)| node.has_not_begun()).map(
            |(place, node)| {
                let is_waiting = node.progress == Progress::Waiting;
                (availability(&node.name), is_waiting, place, &node.nodeset)
            },
        ));
        candidates.sort();
        let allowed = candidates
            .into_iter()
            .filter(|(availability, .., nodeset)| {
                *availability != Availability::Away
                    && (self.canaries.contains_key(*nodeset) || taken.insert(nodeset))
            });
        let room = self.max_unavailable.saturating_sub(out.len());
        allowed.take(room).map(|(.., place, _)| place).collect()
    }

    pub fn to_reserve(&self) -> impl Iterator<Item = &Member> {
        let nodes = self.nodes.iter();
        nodes.filter(|node| matches!(node.progress, Progress::Out(_) | Progress::Failed(_)))
    }

    pub fn to_work_on(&self) -> impl Iterator<Item = &Member> {
        self.nodes.iter().filter(|node| node.is_working())
    }

    /// Each node with its reason.
    pub fn to_drain(&self) -> impl Iterator<Item = (&String, &String)> {
        self.nodes.iter().filter_map(|node| match &node.progress {
            Progress::Failed(why) => Some((&node.name, why)),
            _ => None,
        })
    }

    /// Takes in how the work on a node is going, or that a failed node is drained and so `Waiting` again.
    pub fn note(&mut self, name: &str, progress: Progress, now: Time) {
        let Some(node) = self.nodes.iter_mut().find(|node| node.name == name) else {
            return;
        };
        match &progress {
            Progress::Done => {
                let canary = self.canaries.entry(node.nodeset.clone());
                canary.or_insert_with(|| name.into());
            }
            Progress::Failed(why) => {
                node.failures += 1;
                (self.phase, self.is_paused, self.ended) = (Phase::Failed, false, Some(now));
                (self.failure).get_or_insert_with(|| format!("{name} failed: {why}"));
            }
            Progress::Waiting | Progress::Out(_) => {}
        }
        node.set(progress, now);
    }
}

#[cfg(test)]
mod tests;
