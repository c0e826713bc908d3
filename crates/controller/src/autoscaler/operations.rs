//! Cloud operations in flight. Each call has its own thread, so that a slow cloud never delays a decision.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::{Intent, Machine, Outcome, Progress, Work};

use super::handle::Handle;
use super::message::{Listing, Message};

/// Creates and deletes are counted apart, so that slow deletes leave room for launches.
const MAX_CONCURRENT_CALLS: usize = 12;

/// Lists the machines for ever. It is sent `true` while the daemon is taking over, and lists at once then.
pub fn spawn_lister(autoscaler: &Arc<Handle>) -> Result<Sender<bool>> {
    let (autoscaler, (sender, asked)) = (autoscaler.clone(), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        let mut is_taking_over = false;
        loop {
            let (published, time) = (
                autoscaler.registry().published.clone(),
                local::service::now(),
            );
            let cloud = &published.cloud;
            let list = || {
                let is_making = is_taking_over.then(|| cloud.is_making()).transpose()?;
                Ok(Listing {
                    time,
                    is_making,
                    naming: published.naming.clone(),
                    machines: cloud.list()?,
                })
            };
            let listing: Result<Listing> = list();
            // A page has 500, and a project may read some hundreds of them a minute.
            let pages = listing
                .as_ref()
                .map_or(20, |listing| listing.machines.len() as u64 / 500);
            if let Ok(listing) = &listing {
                let is_first = !autoscaler.registry().is_listed;
                autoscaler.registry().set_machines(&listing.machines);
                if is_first {
                    super::agents::nudge_outdated(&autoscaler);
                }
            }
            autoscaler.tell(Message::Listed(listing));
            std::thread::sleep(Duration::from_millis(250 * pages.max(1)));
            let next = asked.recv_timeout(Duration::from_millis(1750)).ok();
            is_taking_over = asked.try_iter().last().or(next).unwrap_or(is_taking_over);
        }
    })?;
    Ok(sender)
}

#[derive(Default)]
pub struct CloudOperations {
    by_key: HashMap<String, Operation>,
    /// The ids of machines whose consoles are to be kept before they go.
    pub consoles_to_save: HashSet<String>,
}

struct Operation {
    /// `None` while a call is out.
    due: Option<Instant>,
    calls: u32,
    is_create: bool,
    /// What the cloud last said, and whether it was an error.
    note: Option<(String, bool)>,
}

impl CloudOperations {
    /// Calls the cloud for each intent that is due and may go.
    pub fn run(
        &mut self,
        autoscaler: &Arc<Handle>,
        intents: &BTreeMap<String, Intent>,
        may_go: impl Fn(&Intent) -> bool,
    ) {
        let now = Instant::now();
        self.by_key.retain(|key, _| intents.contains_key(key));
        let mut out = [0, 0];
        let mut due = Vec::new();
        for intent in intents.values() {
            let is_create = matches!(intent.work, Work::Create(_));
            let operation = self.by_key.entry(intent.key.clone()).or_insert(Operation {
                due: Some(now),
                calls: 0,
                is_create,
                note: None,
            });
            match operation.due {
                Some(time) if time <= now && may_go(intent) => {
                    due.push((operation.calls > 0, time, intent))
                }
                Some(_) => {}
                None => out[usize::from(is_create)] += 1,
            }
        }
        due.sort_by_key(|(is_old, time, _)| (*is_old, *time));
        for (.., intent) in due {
            let Some(operation) = self
                .by_key
                .get_mut(&intent.key)
                .filter(|operation| out[usize::from(operation.is_create)] < MAX_CONCURRENT_CALLS)
            else {
                continue;
            };
            let with_console: Vec<Machine> = match &intent.work {
                Work::Delete(machines) | Work::Rebuild(machines) => machines
                    .iter()
                    .filter(|machine| self.consoles_to_save.remove(&machine.id))
                    .cloned()
                    .collect(),
                Work::Create(_) => Vec::new(),
            };
            let (autoscaler, intent) = (autoscaler.clone(), intent.clone());
            if std::thread::Builder::new()
                .spawn(move || call(&autoscaler, &intent, &with_console))
                .is_ok()
            {
                operation.due = None;
                out[usize::from(operation.is_create)] += 1;
            }
        }
    }

    /// Returns its outcome, if it has ended.
    pub fn handle(&mut self, key: &str, progress: Result<Progress>) -> Option<Outcome> {
        let operation = self.by_key.get_mut(key)?;
        operation.calls += 1;
        // Quick at first, and slow enough for a request that queues for hours.
        operation.due = Some(
            Instant::now()
                + Duration::from_millis(u64::from(operation.calls).saturating_mul(200).min(10_000)),
        );
        operation.note = match progress {
            Ok(Progress::Ended(outcome)) => return Some(outcome),
            Ok(Progress::Pending(note)) => note.map(|note| (note, false)),
            Err(error) => Some((format!("{error:#}"), true)),
        };
        None
    }

    pub fn note(&self, key: &str) -> Option<&(String, bool)> {
        self.by_key.get(key)?.note.as_ref()
    }
}

fn call(autoscaler: &Handle, intent: &Intent, with_console: &[Machine]) {
    /// Many that fail at once fail alike.
    const MOST_CONSOLES: usize = 20;
    let cloud = autoscaler.registry().published.cloud.clone();
    for machine in with_console.iter().take(MOST_CONSOLES) {
        let console = cloud
            .console(machine)
            .unwrap_or_else(|error| format!("can't read the machine's console: {error:#}"));
        autoscaler.store().keep_console(&machine.node, console);
    }
    autoscaler.tell(Message::Advanced(intent.key.clone(), cloud.advance(intent)));
}
