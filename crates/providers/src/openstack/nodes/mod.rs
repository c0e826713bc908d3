//! The daemon's side: makes, lists, rebuilds and deletes nodes.
//!
//! Nova has no idempotency keys. So a server is labelled with the intent that made or rebuilt it, and
//! each call for that intent first looks at what there is.

mod create;
mod delete;
mod rebuild;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fleet::{
    Cause, Choice, Cloud, Failure, Intent, Machine, MachineState, Outcome, Progress, Work,
};

use super::api::{self, Api, ApiError, Port, Reason, Reply, Service};
use super::image;
use super::labels::{self, Labels};
use super::server::{self, Server};
use super::settings::{Recipe, Settings};
use crate::cloud::{locked, map_bounded};
use crate::nodes::choice_digest;

/// Servers that one call begins work on, so that it ends soon.
const BATCH: usize = 256;

pub struct Nodes {
    api: Api,
    settings: Settings,
    /// An intent from before then may have been begun by another.
    opened: (fleet::Time, Instant),
    /// The ids in the last list.
    listed: Mutex<HashSet<String>>,
    tasks: Mutex<HashMap<String, Arc<Mutex<Task>>>>,
}

/// What is remembered of an intent. It saves calls, and its loss costs only time.
struct Task {
    began: Instant,
    /// By node, when each call for it was made, and whether Nova was heard to accept it.
    calls: HashMap<String, Vec<(Instant, bool)>>,
    /// By node, when the server that was made for it was first in a list.
    listed: HashMap<String, Instant>,
    /// The nodes that need nothing more, and whether each is done.
    ended: HashMap<String, bool>,
    failure: Option<Failure>,
}

impl Nodes {
    pub fn new(settings: &Settings) -> Self {
        let Settings {
            site,
            credential,
            cloud,
            project,
            ..
        } = settings.clone();
        let now = jiff::Timestamp::now().as_second().try_into().unwrap_or(0);
        Self {
            api: Api::of_daemon(site, credential, cloud, project),
            settings: settings.clone(),
            opened: (now, Instant::now()),
            listed: Mutex::default(),
            tasks: Mutex::default(),
        }
    }

    fn servers(&self, more: (&str, &str)) -> Reply<Vec<Server>> {
        server::list(&self.api, &[(labels::ID, &self.settings.owner.id), more])
    }

    /// The ids of the servers that Neutron has a port for in the cluster's security group.
    fn plugged_in(&self) -> Reply<HashSet<String>> {
        let Settings {
            network,
            project,
            security_group,
            ..
        } = &self.settings;
        let query = [("network_id", &**network), ("project_id", project)];
        let mut ports: Vec<Port> = self.api.list(Service::Network, "ports", &query)?;
        ports.retain(|port| {
            port.security_groups.contains(security_group) && api::is_uuid(&port.device_id)
        });
        Ok(ports.into_iter().map(|port| port.device_id).collect())
    }

    /// `None` if the server is gone. The server may have been rebuilt since it was listed.
    fn server_of(&self, machine: &Machine) -> Reply<Option<Server>> {
        let found = server::find(&self.api, &machine.handle)?;
        Ok(found.filter(|server| self.settings.owner.owns(server)))
    }

    /// The pool's recipe and its image's id, or why no node of the pool can be installed.
    fn recipe(&self, pool: &str) -> Reply<Result<(&Recipe, String), String>> {
        let Some(recipe) = self.settings.pools.get(pool) else {
            return Ok(Err(format!("there is no nodeset {pool} any more")));
        };
        let image = match image::find(&self.api, &recipe.image) {
            Err(error) if !error.is_transient() => Err(error.text),
            image => image?,
        };
        Ok(image.map(|image| (recipe, image.id)))
    }

    fn labels(&self, pool: &str, recipe: &Recipe, more: &[(&str, &str)]) -> Labels {
        let shape = recipe.shape();
        let own = [
            (labels::KIND, "node"),
            (labels::POOL, pool),
            (labels::SHAPE, &shape),
            (labels::IMAGE, &recipe.image),
        ];
        self.settings.owner.labels(&[&own, more].concat())
    }

    fn machine(&self, server: &Server) -> Machine {
        let read = |key| labels::read(server, key);
        let recipe = self.settings.pools.get(read(labels::POOL));
        let is_offered = |recipe: &Recipe| {
            recipe
                .choices
                .iter()
                .any(|choice| choice_digest(choice) == read(labels::CHOICE))
        };
        let shape = read(labels::SHAPE);
        let shape = match recipe {
            _ if !server.has_its_image() => format!("{shape}-dropped"),
            // As `dropped_shape` has it.
            Some(recipe) if !is_offered(recipe) => format!("{shape}-{}", read(labels::CHOICE)),
            _ => shape.into(),
        };
        let is_dropped = shape != read(labels::SHAPE);
        let is_rebuildable = |recipe: &Recipe| {
            recipe.boot_disk_gib.is_none() && read(labels::SHAPE).starts_with(&recipe.frame())
        };
        // `UNKNOWN` is of a hypervisor that is silent. Its agent tells whether the node works.
        let is_up = server.is_running() || server.is_restarting() || server.status() == "UNKNOWN";
        Machine {
            id: machine_id(server),
            node: read(labels::HOST).into(),
            pool: read(labels::POOL).into(),
            choice: Choice {
                zone: server.zone.clone(),
                machine_type: server.flavor.original_name.clone(),
                spot: false,
            },
            template: shape,
            state: match server.is_starting() {
                true => MachineState::Starting,
                false if is_up => MachineState::Running,
                false => MachineState::Stopped,
            },
            // The old root runs on for a while under the new id, and must not use up that id's one join.
            address: server
                .address()
                .filter(|_| server.status() != "REBUILD")
                .map(String::from),
            is_off: server.status() == "SHUTOFF",
            handle: server.id.clone(),
            trouble: (server.status() == "ERROR").then(|| server.fault()),
            can_rebuild: !is_dropped && recipe.is_some_and(is_rebuildable),
            ..Machine::default()
        }
    }
}

impl Cloud for Nodes {
    /// Nova silently leaves the servers of a cell that is down out of its lists. So a list must have the
    /// controller, and a server that has vanished is looked up by id. A site's controller is in no list, so there
    /// an empty list is checked against Neutron's ports.
    fn list(&self) -> Result<Vec<Machine>> {
        let mut servers = server::list(&self.api, &[(labels::ID, &self.settings.owner.id)])?;
        let is_node = |server: &Server| labels::read(server, labels::KIND) == "node";
        ensure!(
            self.settings.is_burst || !servers.iter().all(is_node),
            "Nova's list of servers lacks even the controller, so a cell may be down; ask the cloud's operator"
        );
        let mut expected = locked(&self.listed).clone();
        if servers.is_empty() {
            expected.extend(self.plugged_in()?);
        }
        servers.retain(is_node);
        let ids = |servers: &[Server]| servers.iter().map(|server| server.id.clone()).collect();
        let vanished = Vec::from_iter(expected.difference(&ids(&servers)).cloned());
        for found in map_bounded(&vanished, |id| server::find(&self.api, id)) {
            let found = found?.filter(|server| self.settings.owner.owns(server));
            servers.extend(found.filter(|server| server.status() != "SOFT_DELETED"));
        }
        *locked(&self.listed) = ids(&servers);
        Ok(servers.iter().map(|server| self.machine(server)).collect())
    }

    fn advance(&self, intent: &Intent) -> Result<Progress> {
        let task = locked(&self.tasks)
            .entry(intent.key.clone())
            .or_default()
            .clone();
        let task = &mut *locked(&task);
        match &intent.work {
            Work::Create(launch) => create::step(self, task, intent, launch)?,
            Work::Delete(machines) => delete::step(self, task, machines)?,
            Work::Rebuild(machines) => rebuild::step(self, task, intent, machines)?,
        }
        let mut nodes = intent.work.nodes();
        if !nodes.iter().all(|node| task.ended.contains_key(*node)) {
            return Ok(Progress::Pending(None));
        }
        locked(&self.tasks).remove(&intent.key);
        nodes.retain(|node| task.ended.get(*node) == Some(&true));
        Ok(Progress::Ended(Outcome {
            done: nodes.into_iter().map(String::from).collect(),
            failure: task.failure.clone(),
        }))
    }

    fn is_making(&self) -> Result<bool> {
        Ok(self
            .servers((labels::KIND, "node"))?
            .iter()
            .any(Server::is_starting))
    }

    fn console(&self, machine: &Machine) -> Result<String> {
        Ok(server::console(&self.api, &machine.handle)?)
    }
}

impl Default for Task {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            calls: HashMap::new(),
            listed: HashMap::new(),
            ended: HashMap::new(),
            failure: None,
        }
    }
}

/// How one node's part of an intent stands.
enum NodeProgress {
    Waits,
    /// With whether Nova was heard to accept the call.
    Called(bool),
    Done,
    Failed(String),
}

impl Task {
    /// The first failure is the one that is told.
    fn fail(&mut self, cause: Cause, reason: String, choices: &[Choice]) {
        let choices = choices.to_vec();
        self.failure.get_or_insert(Failure {
            cause,
            reason,
            choices,
        });
    }

    fn calls(&self, node: &str) -> &[(Instant, bool)] {
        self.calls.get(node).map_or(&[], Vec::as_slice)
    }

    fn is_older_than(&self, seconds: u64) -> bool {
        self.began.elapsed() > Duration::from_secs(seconds)
    }

    /// Gives each machine that still needs it a turn, those that have had fewest calls first.
    fn take_turns(
        &mut self,
        machines: &[Machine],
        turn: impl Fn(&Self, &Machine) -> Reply<NodeProgress> + Sync,
    ) -> Reply<()> {
        let mut open = Vec::from_iter(
            machines
                .iter()
                .filter(|machine| !self.ended.contains_key(&machine.node)),
        );
        open.sort_by_key(|machine| self.calls(&machine.node).len());
        open.truncate(BATCH);
        let turns = map_bounded(&open, |machine| turn(self, machine));
        let mut trouble = None;
        for (Machine { node, .. }, turn) in open.into_iter().zip(turns) {
            match turn {
                Err(error) if error.is_transient() => trouble = Some(error),
                Ok(NodeProgress::Waits) => {}
                Ok(NodeProgress::Called(was_heard)) => self.note_call(node, was_heard),
                Ok(NodeProgress::Done) => drop(self.ended.insert(node.clone(), true)),
                Ok(NodeProgress::Failed(text)) | Err(ApiError { text, .. }) => {
                    self.fail(Cause::Other, text, &[]);
                    self.ended.insert(node.clone(), false);
                }
            }
        }
        trouble.map_or(Ok(()), Err)
    }

    fn note_call(&mut self, node: &str, was_heard: bool) {
        let calls = self.calls.entry(node.into()).or_default();
        calls.push((Instant::now(), was_heard));
    }
}

/// A call that got no answer may still have arrived.
fn called(reply: Reply) -> Reply<NodeProgress> {
    match reply {
        Err(error) if error.reason == Reason::Unknown => Ok(NodeProgress::Called(false)),
        reply => reply.map(|_| NodeProgress::Called(true)),
    }
}

fn machine_id(server: &Server) -> String {
    match labels::read(server, labels::ROOT) {
        "" => server.id.clone(),
        root => format!("{}-{root}", server.id),
    }
}
