//! The daemon's side: makes, lists and deletes nodes.
//!
//! An intent is split into parts, each within Google's limits. What a part remembers only saves
//! calls: a new process sends the same requests with the same ids, and is given the same operations.

mod bulk;
mod delete;
mod group;
mod list;
mod members;
mod queue;
mod request;
mod split;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::{Cause, Choice, Cloud, Failure, Intent, Machine, Outcome, Progress};
use host::parallel::locked;
use serde::de::DeserializeOwned;

use self::request::Request;
use super::api::{Api, ApiError, Operation, Reason, Reply};
use super::{CLOUD_CREDENTIALS, Settings};

const STALENESS: Duration = Duration::from_secs(fleet::STALENESS);

pub struct Nodes {
    project: Project,
    /// By nodeset and node, the place of its shard.
    shards: HashMap<String, HashMap<String, usize>>,
    tasks: Mutex<HashMap<String, Arc<Mutex<Task>>>>,
}

pub struct Project {
    api: Api,
    settings: Settings,
}

/// Some of an intent's work.
trait Part: Send {
    /// An error means "ask again".
    fn step(&mut self, project: &Project, is_cancelled: bool) -> Reply<Progress>;

    /// The longest rest between its steps.
    fn longest_rest(&self) -> Duration {
        Duration::from_secs(2)
    }
}

struct Task {
    parts: Vec<Box<dyn Part>>,
    /// Of the parts that have ended.
    outcome: Outcome,
    waits_for: Option<String>,
    began: Instant,
    rests_until: Instant,
    was_cancelled: bool,
}

impl Nodes {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut shards = HashMap::<_, HashMap<_, _>>::new();
        for (pool, recipe) in &settings.pools {
            for (place, shard) in recipe.shards.iter().enumerate() {
                let nodes = slurm::hostlist::expand(&shard.nodes, spec::MAX_NODES)?;
                let places = nodes.into_iter().map(|node| (node, place));
                shards.entry(pool.clone()).or_default().extend(places);
            }
        }
        let credentials = settings.has_credentials.then(|| CLOUD_CREDENTIALS.into());
        Ok(Self {
            project: Project {
                api: Api::new(settings.endpoint.as_deref(), credentials, Duration::ZERO),
                settings: settings.clone(),
            },
            tasks: Mutex::default(),
            shards,
        })
    }
}

impl Cloud for Nodes {
    fn list(&self) -> Result<Vec<Machine>> {
        Ok(list::machines(&self.project)?)
    }

    fn advance(&self, intent: &Intent) -> Result<Progress> {
        let tasks = || locked(&self.tasks);
        let new = || Arc::new(Mutex::new(Task::new(split::parts(self, intent))));
        let task = tasks()
            .entry(intent.key.clone())
            .or_insert_with(new)
            .clone();
        let mut task = locked(&task);
        let progress = task.step(&self.project, intent)?;
        if matches!(progress, Progress::Ended(_)) {
            tasks().remove(&intent.key);
        }
        Ok(progress)
    }

    fn is_making(&self) -> Result<bool> {
        let Project { api, settings } = &self.project;
        let path = self.project.in_region("operations");
        let running: Vec<Operation> = api.list(&path, "status != DONE", Operation::FIELDS)?;
        let deletes = |operation: &Operation| operation.operation_type.contains("delete");
        Ok(
            (running.iter())
                .any(|operation| settings.owner.began(operation) && !deletes(operation)),
        )
    }

    fn console(&self, machine: &Machine) -> Result<String> {
        let path = format!("instances/{}", vm_name(&machine.node));
        let path = self.project.in_zone(&machine.choice.zone, &path);
        Ok(self.project.api.console(&path, 65536)?)
    }
}

impl Task {
    fn new(parts: Vec<Box<dyn Part>>) -> Self {
        Self {
            parts,
            outcome: Outcome::default(),
            waits_for: None,
            began: Instant::now(),
            rests_until: Instant::now(),
            was_cancelled: false,
        }
    }

    fn step(&mut self, project: &Project, intent: &Intent) -> Reply<Progress> {
        let is_whole = matches!(&intent.work, fleet::Work::Create(launch) if launch.all_or_none);
        let is_cancelled = intent.is_cancelled || is_whole && self.outcome.failure.is_some();
        if Instant::now() < self.rests_until && is_cancelled == self.was_cancelled {
            return Ok(Progress::Pending(self.waits_for.clone()));
        }
        let step = |mut part: Box<dyn Part>| (part.step(project, is_cancelled), part);
        let mut trouble = None;
        (self.waits_for, self.was_cancelled) = (None, is_cancelled);
        for (progress, part) in host::parallel::map(std::mem::take(&mut self.parts), step) {
            match progress {
                Ok(Progress::Ended(Outcome { done, failure })) => {
                    self.outcome.done.extend(done);
                    self.outcome.failure = self.outcome.failure.take().or(failure);
                    continue;
                }
                Ok(Progress::Pending(why)) => self.waits_for = self.waits_for.take().or(why),
                Err(slow) if slow.reason == Reason::RateLimit => self.waits_for = Some(slow.text),
                Err(error) => trouble = Some(error),
            }
            self.parts.push(part);
        }
        let Some(longest) = self.parts.iter().map(|part| part.longest_rest()).min() else {
            let mut outcome = self.outcome.clone();
            outcome.done = as_given(intent, outcome.done);
            return Ok(Progress::Ended(outcome));
        };
        // However often the daemon asks, Google is asked less as the wait grows.
        self.rests_until = Instant::now() + longest.min(self.began.elapsed() / 8);
        trouble.map_or_else(|| Ok(Progress::Pending(self.waits_for.clone())), Err)
    }
}

impl Project {
    fn in_region(&self, rest: &str) -> String {
        let Settings { project, owner, .. } = &self.settings;
        format!("projects/{project}/regions/{}/{rest}", owner.region)
    }

    fn in_zone(&self, zone: &str, rest: &str) -> String {
        format!("projects/{}/zones/{zone}/{rest}", self.settings.project)
    }

    fn group(&self, name: &str) -> String {
        self.in_region(&format!("instanceGroupManagers/{name}"))
    }

    /// One collection of every zone, or an error.
    fn in_all_zones<T: DeserializeOwned + Send>(
        &self,
        collection: &str,
        filter: &str,
        fields: &str,
    ) -> Reply<Vec<T>> {
        let list = |zone: &String| {
            self.api
                .list(&self.in_zone(zone, collection), filter, fields)
        };
        let lists = host::parallel::map(&self.settings.zones, list);
        let lists = lists.into_iter().collect::<Reply<Vec<Vec<T>>>>()?;
        Ok(lists.into_iter().flatten().collect())
    }
}

/// A part that can't be begun.
impl Part for Outcome {
    fn step(&mut self, _: &Project, _: bool) -> Reply<Progress> {
        Ok(Progress::Ended(self.clone()))
    }
}

const PENDING: Reply<Progress> = Ok(Progress::Pending(None));

fn outcome(done: Vec<String>, error: Option<&ApiError>, tried: &[Choice]) -> Outcome {
    let failure = error.map(|error| Failure {
        cause: match error.reason {
            Reason::Stockout => Cause::Stockout,
            Reason::Quota => Cause::Quota,
            _ => Cause::Other,
        },
        reason: error.text.clone(),
        choices: tried.to_vec(),
    });
    Outcome { done, failure }
}

fn ended(done: Vec<String>, error: Option<&ApiError>, tried: &[Choice]) -> Reply<Progress> {
    Ok(Progress::Ended(outcome(done, error, tried)))
}

/// A node's name may be fully qualified, and a VM's can't.
fn vm_name(node: &str) -> &str {
    node.split('.').next().unwrap_or(node)
}

fn as_given(intent: &Intent, vms: Vec<String>) -> Vec<String> {
    let vms = std::collections::HashSet::<String>::from_iter(vms);
    let nodes = intent.work.nodes().into_iter();
    let done = nodes.filter(|node| vms.contains(vm_name(node)));
    done.map(String::from).collect()
}
