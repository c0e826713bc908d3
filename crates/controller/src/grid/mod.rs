//! A grid, as the fleet's scheduler: callers say what they need, and a ledger keeps that.
//!
//! A machine is given up only under the ledger's lock, so one that a call has just named as busy is never taken.

mod access;
mod calls;
mod ledger;
mod reconcile;
mod server;
mod silence;
pub mod store;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use fleet::{Agent, Condition, Decisions, Demand, Machine, Order, Time, Work};
use host::parallel::locked;
use proto::FleetConfig;
use proto::demand::NOTICE;

use self::reconcile::Inputs;
use self::silence::Silence;
use self::store::DemandStore;
use crate::autoscaler::handle::Handle;
use crate::autoscaler::scheduler::{PollContext, Scheduler, shortage};
use crate::autoscaler::spending::Users;
use crate::problems;

/// Who is charged for machines that are busy or on lease.
const ACCOUNT: &str = "grid";

pub struct Grid {
    autoscaler: Arc<Handle>,
    demand_store: Arc<DemandStore>,
    silence: Silence,
}

impl Grid {
    pub fn start(autoscaler: &Arc<Handle>, demand_store: &Arc<DemandStore>) -> Result<Self> {
        let served = (autoscaler.clone(), demand_store.clone());
        let serve = move || server::serve(&served.0, &served.1);
        problems::start("the demand API is not served", serve)?;
        Ok(Self {
            autoscaler: autoscaler.clone(),
            demand_store: demand_store.clone(),
            silence: Silence::default(),
        })
    }
}

/// By nodeset, what the cloud is out of, or says of the launches that are under way.
fn setbacks(known: &PollContext<'_>, now: Time) -> HashMap<String, Vec<String>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for shortage in known
        .state
        .shortages
        .iter()
        .filter(|shortage| shortage.backoff.is_active(now))
    {
        all.entry(shortage.pool.clone())
            .or_default()
            .push(local::service::one_line(&shortage.backoff.reason));
    }
    for intent in known.state.intents.values() {
        if let (Work::Create(launch), Some((note, _))) =
            (&intent.work, known.operations.note(&intent.key))
        {
            all.entry(launch.pool.clone())
                .or_default()
                .push(local::service::one_line(note));
        }
    }
    all
}

impl Scheduler for Grid {
    fn poll(&mut self, known: PollContext<'_>) -> Result<Option<HashMap<String, Demand>>> {
        let (Some(machines), config, now) = (known.machines, known.config, local::service::now())
        else {
            return Ok(None);
        };
        let mut agents = self.autoscaler.registry().agents();
        self.assume_ready(machines, &mut agents);
        let obstacles = config.pools.iter().filter_map(|pool| {
            let why = known.spending_stop.or(shortage(known.state, pool, now))?;
            Some((pool.name.clone(), local::service::one_line(why)))
        });
        let obstacles = HashMap::from_iter(obstacles);
        let inputs = Inputs {
            pools: &config.pools,
            hung: &self.silence.hung(
                &config.pools,
                machines,
                &agents,
                config.policy.hung_seconds,
                now,
            ),
            agents: &agents,
            state: known.state,
            obstacles: &obstacles,
            setbacks: &setbacks(&known, now),
            machines,
            now,
        };
        let (demand, _) = self
            .demand_store
            .edit(&self.autoscaler, |ledger| ledger.reconcile(&inputs))?;
        *locked(&self.demand_store.obstacles) = obstacles;
        Ok(Some(demand))
    }

    fn assume_ready(&self, machines: &[Machine], agents: &mut HashMap<String, Agent>) {
        let kinds = &self.demand_store.settings.nodesets;
        let trusted = machines.iter().filter(|machine| {
            machine.is_running()
                && kinds
                    .get(&machine.pool)
                    .is_some_and(|kind| kind.is_ready_when_running)
        });
        let notice = Condition::Failed(NOTICE.into());
        for Machine { node, id, .. } in trusted {
            if !agents
                .get(node)
                .is_some_and(|agent| agent.machine == *id && agent.condition == notice)
            {
                let agent = Agent {
                    machine: id.clone(),
                    condition: Condition::Ready,
                };
                agents.insert(node.clone(), agent);
            }
        }
    }

    fn would_change(&self, _: &Order, _: &Demand) -> bool {
        true
    }

    fn apply_orders(&mut self, decided: &Decisions) -> Result<()> {
        if !decided.orders.is_empty() {
            let (now, orders) = (local::service::now(), decided.orders.iter());
            self.demand_store.edit(&self.autoscaler, |ledger| {
                orders.for_each(|order| ledger.apply_orders(order, now))
            })?;
        }
        Ok(())
    }

    fn users(&self) -> Users {
        let ledger = locked(&self.demand_store.ledger);
        let held = ledger.slots.iter().filter(|(_, slot)| slot.is_held());
        held.map(|(node, _)| (node.clone(), vec![(ACCOUNT.into(), 1.0)]))
            .collect()
    }

    fn update_topology(&mut self, _: &FleetConfig, _: &[Machine]) -> Result<()> {
        Ok(())
    }

    fn failure_messages(&self) -> [&'static str; 2] {
        [
            "can't save the grid's demand",
            "can't save the autoscaler's node updates",
        ]
    }
}
