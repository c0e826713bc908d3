//! The handle through which other threads reach the autoscaler: its inbox, its store, and its registry of machines.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet::{Agent, Condition, Event, Machine, MachineState};
use host::parallel::locked;
use proto::agent::Beat;
use proto::daemon::{REPLY_TIMEOUT, Status};

use super::booting::Booting;
use super::message::Message;
use super::published::Published;
use super::store::Store;
use crate::grid::store::DemandStore;

/// All agents together beat no more often than this in a second.
pub(super) const BEATS_A_SECOND: usize = 200;

/// Empty where there is no fleet, and until the daemon can read its settings.
pub type HandleSlot = Arc<OnceLock<Arc<Handle>>>;

pub struct Handle {
    pub registry: Mutex<MachineRegistry>,
    pub store: Mutex<Store>,
    pub(super) booting: Booting,
    /// Present only if the cluster has no Slurm.
    pub demand_store: Option<Arc<DemandStore>>,
    pub inbox: Sender<Message>,
}

pub struct MachineRegistry {
    pub published: Arc<Published>,
    pub is_active: bool,
    /// By address, the node and the id of the machine that has it.
    holders: HashMap<IpAddr, (String, String)>,
    /// Until the cloud has been listed, `holders` is unknown rather than empty.
    pub(super) is_listed: bool,
    pub heard: HashMap<String, (Beat, Instant)>,
    /// The nodes that Slurm waits to hear from, and does not ask: those that it has down and silent, or
    /// starting, as it may again after a crash, and static ones that it takes to be off.
    pub unasked: HashSet<String>,
}

impl Handle {
    pub fn registry(&self) -> MutexGuard<'_, MachineRegistry> {
        locked(&self.registry)
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        locked(&self.store)
    }

    pub fn status(&self) -> Result<Status> {
        let (sender, answer) = std::sync::mpsc::channel();
        self.tell(Message::Status(sender));
        answer
            .recv_timeout(REPLY_TIMEOUT)
            .context("the daemon is waiting for Slurm")
    }

    /// Whether a job waits only for nodes whose agents have set them up.
    pub fn is_job_about_to_start(&self) -> bool {
        let registry = self.registry();
        let is_ready = |(beat, _): &(Beat, Instant)| beat.condition == Condition::Ready;
        (self.booting).is_any_due(|node| registry.heard.get(node).is_some_and(is_ready))
    }

    /// Adds an entry to a node's history.
    pub fn record(&self, node: &str, text: String) {
        self.tell(Message::Events(vec![Event::new(node, text)]));
    }

    pub fn tell(&self, message: Message) {
        // Only a process that is ending has no receiver.
        let _ = self.inbox.send(message);
    }
}

impl MachineRegistry {
    pub fn new(published: Arc<Published>) -> Self {
        Self {
            published,
            is_active: false,
            holders: HashMap::new(),
            is_listed: false,
            heard: HashMap::new(),
            unasked: HashSet::new(),
        }
    }

    pub fn set_machines(&mut self, machines: &[Machine]) {
        let live = machines
            .iter()
            .filter(|machine| machine.state != MachineState::Stopped && !machine.id.is_empty());
        let holder = |machine: &Machine| {
            Some((
                machine.address.as_ref()?.parse().ok()?,
                (machine.node.clone(), machine.id.clone()),
            ))
        };
        self.holders = live.filter_map(holder).collect();
        self.is_listed = true;
    }

    /// The addresses of the fleet's machines, to which file servers export their shares.
    pub fn addresses(&self) -> Result<Vec<IpAddr>> {
        anyhow::ensure!(self.is_listed, "the cloud has not been listed yet");
        Ok(self.holders.keys().copied().collect())
    }

    /// Each node whose machine has an address, with that.
    pub fn held_addresses(&self) -> impl Iterator<Item = (&String, IpAddr)> {
        (self.holders.iter()).map(|(address, (node, _))| (node, *address))
    }

    pub fn holder(&self, address: IpAddr) -> Option<&(String, String)> {
        self.holders.get(&address)
    }

    /// Each costs an agent a TLS handshake, but a lost link must show well before a node is replaced.
    pub fn beat_seconds(&self) -> u64 {
        let usual = (self.published.config.policy.hung_seconds / 18).clamp(3, 10);
        usual.max((self.holders.len() / BEATS_A_SECOND) as u64)
    }

    /// The agents that have not missed three heartbeats. The others are forgotten.
    pub fn agents(&mut self) -> HashMap<String, Agent> {
        let timeout = Duration::from_secs(3 * self.beat_seconds() + 1);
        self.heard.retain(|_, (_, when)| when.elapsed() < timeout);
        let agent = |beat: &Beat| Agent {
            machine: beat.machine.clone(),
            condition: beat.condition.clone(),
        };
        self.heard
            .iter()
            .map(|(node, (beat, _))| (node.clone(), agent(beat)))
            .collect()
    }
}
