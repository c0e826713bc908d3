//! A grid, as the fleet's scheduler: callers say what they need, and a ledger keeps that.
//!
//! A machine is given up only under the ledger's lock, so one that a call has just named as busy is never taken.

mod calls;
mod ledger;
mod server;
mod silence;
mod tend;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use fleet::{Agent, Condition, Decisions, Demand, Machine, MachineState, Order, Time, Work};
use host::parallel::locked;
use proto::FleetConfig;
use proto::demand::{Call, NOTICE, Overview, Refusal, Request, Settings};

use self::ledger::Ledger;
use self::silence::Silence;
use self::tend::Sight;
use crate::autoscaler::scheduler::{Known, Scheduler, Users};
use crate::autoscaler::{Message, Shared, report};
use crate::storage::{Document, Folders};
use crate::troubles;

/// Who is charged for machines that are busy or on lease.
const ACCOUNT: &str = "grid";

/// The ledger, as the daemon's threads share it.
pub struct Book {
    settings: Settings,
    file: Document,
    /// Always as it is stored.
    ledger: Mutex<Ledger>,
    /// By nodeset, why it could get no machine at the last look.
    obstacles: Mutex<HashMap<String, String>>,
}

pub struct Grid {
    shared: Arc<Shared>,
    book: Arc<Book>,
    silence: Silence,
}

impl Book {
    /// `None` if the cluster has Slurm.
    pub fn open() -> Result<Option<Arc<Self>>> {
        let Some(settings) = crate::watch::settings(proto::demand::SETTINGS)? else {
            return Ok(None);
        };
        // An earlier ledger would lack leases, and their machines would be deleted. Without one, all are kept.
        let file = Document::new(&Folders::of_host(), "demand.json").never_stale();
        let new = Ledger {
            salt: host::random::hex(4)?,
            ..Ledger::default()
        };
        Ok(Some(Arc::new(Self {
            ledger: Mutex::new(file.load()?.unwrap_or(new)),
            obstacles: Mutex::default(),
            settings,
            file,
        })))
    }

    /// A change that can't be stored is not made. Says whether there was one.
    fn edit<T>(&self, shared: &Shared, edit: impl FnOnce(&mut Ledger) -> T) -> Result<(T, bool)> {
        let mut stored = locked(&self.ledger);
        let mut ledger = stored.clone();
        let outcome = edit(&mut ledger);
        let events = std::mem::take(&mut ledger.events);
        let is_changed = ledger != *stored;
        if is_changed {
            self.file.save(&ledger)?;
            *stored = ledger;
        } else if self.file.is_behind() {
            // A failure is among the troubles, and the next look tries again.
            let _ = self.file.save(&ledger);
        }
        if !events.is_empty() {
            shared.tell(Message::Events(events));
        }
        Ok((outcome, is_changed))
    }

    pub fn take(&self, call: &Call, shared: &Shared) -> Result<Request, Refusal> {
        let published = shared.roster().published.clone();
        let taken = self.edit(shared, |it| {
            it.take(call, &published.config.pools, local::service::now())
        });
        let (answer, is_changed) =
            taken.map_err(|error| Refusal::new(503, format!("{error:#}")))?;
        if is_changed {
            shared.tell(Message::Look);
        }
        answer
    }

    pub fn overview(&self, shared: &Shared) -> Overview {
        let published = shared.roster().published.clone();
        let obstacles = locked(&self.obstacles).clone();
        locked(&self.ledger).overview(
            &published.config.pools,
            &self.settings,
            &obstacles,
            local::service::now(),
        )
    }
}

impl Grid {
    pub fn start(shared: &Arc<Shared>, book: &Arc<Book>) -> Result<Self> {
        let served = (shared.clone(), book.clone());
        let serve = move || server::serve(&served.0, &served.1);
        troubles::start("the demand API is not served", serve)?;
        Ok(Self {
            shared: shared.clone(),
            book: book.clone(),
            silence: Silence::default(),
        })
    }
}

/// By nodeset, what the cloud is out of, or says of the launches that are under way.
fn setbacks(known: &Known<'_>, now: Time) -> HashMap<String, Vec<String>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for it in known
        .memory
        .shortages
        .iter()
        .filter(|it| it.setback.holds(now))
    {
        all.entry(it.pool.clone())
            .or_default()
            .push(local::service::one_line(&it.setback.reason));
    }
    for intent in known.memory.intents.values() {
        if let (Work::Create(launch), Some((note, _))) =
            (&intent.work, known.errands.note(&intent.key))
        {
            all.entry(launch.pool.clone())
                .or_default()
                .push(local::service::one_line(note));
        }
    }
    all
}

impl Scheduler for Grid {
    fn look(&mut self, known: Known<'_>) -> Result<Option<HashMap<String, Demand>>> {
        let (Some(machines), config, now) = (known.machines, known.config, local::service::now())
        else {
            return Ok(None);
        };
        let mut agents = self.shared.roster().agents();
        self.vouch(machines, &mut agents);
        let obstacles = config.pools.iter().filter_map(|pool| {
            let why = known
                .spending_stop
                .or(report::shortage(known.memory, pool, now))?;
            Some((pool.name.clone(), local::service::one_line(why)))
        });
        let obstacles = HashMap::from_iter(obstacles);
        let sight = Sight {
            pools: &config.pools,
            hung: &self.silence.hung(
                &config.pools,
                machines,
                &agents,
                config.policy.hung_seconds,
                now,
            ),
            agents: &agents,
            memory: known.memory,
            obstacles: &obstacles,
            setbacks: &setbacks(&known, now),
            machines,
            now,
        };
        let (demand, _) = self.book.edit(&self.shared, |it| it.tend(&sight))?;
        *locked(&self.book.obstacles) = obstacles;
        Ok(Some(demand))
    }

    fn vouch(&self, machines: &[Machine], agents: &mut HashMap<String, Agent>) {
        let kinds = &self.book.settings.nodesets;
        let trusted = machines.iter().filter(|it| {
            it.state == MachineState::Running
                && kinds
                    .get(&it.pool)
                    .is_some_and(|it| it.is_ready_when_running)
        });
        let notice = Condition::Failed(NOTICE.into());
        for Machine { node, id, .. } in trusted {
            if !agents
                .get(node)
                .is_some_and(|it| it.machine == *id && it.condition == notice)
            {
                let agent = Agent {
                    machine: id.clone(),
                    condition: Condition::Ready,
                };
                agents.insert(node.clone(), agent);
            }
        }
    }

    fn is_news(&self, _: &Order, _: &Demand) -> bool {
        true
    }

    fn obey(&mut self, decided: &Decisions) -> Result<()> {
        if !decided.orders.is_empty() {
            let (now, orders) = (local::service::now(), decided.orders.iter());
            self.book.edit(&self.shared, |ledger| {
                orders.for_each(|it| ledger.obey(it, now))
            })?;
        }
        Ok(())
    }

    fn users(&self) -> Users {
        let ledger = locked(&self.book.ledger);
        let held = ledger.slots.iter().filter(|(_, it)| it.is_held());
        held.map(|(node, _)| (node.clone(), vec![(ACCOUNT.into(), 1.0)]))
            .collect()
    }

    fn locate(&mut self, _: &FleetConfig, _: &[Machine]) -> Result<()> {
        Ok(())
    }

    fn troubles(&self) -> [&'static str; 2] {
        [
            "the demand can't be kept",
            "the fleet's orders can't be kept",
        ]
    }
}
