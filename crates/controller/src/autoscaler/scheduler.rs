//! The interface between the main loop and the source of demand: Slurm, or a grid.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use fleet::{Agent, Decisions, Demand, FleetState, Machine, Order, Pool, Time};
use proto::FleetConfig;

use super::operations::CloudOperations;
use super::spending::Users;

/// What the main loop knows when it polls.
pub struct PollContext<'a> {
    pub config: &'a FleetConfig,
    /// `None` until the cloud has answered.
    pub machines: Option<&'a [Machine]>,
    pub state: &'a FleetState,
    pub operations: &'a CloudOperations,
    pub spending_stop: Option<&'a str>,
}

/// Why none of a pool's choices can be had now.
pub fn shortage<'m>(state: &'m FleetState, pool: &Pool, now: Time) -> Option<&'m str> {
    let short = || {
        let all = state.shortages.iter();
        all.filter(|shortage| shortage.pool == pool.name && shortage.backoff.is_active(now))
    };
    let is_short = |choice: &fleet::Choice| short().any(|shortage| shortage.choice == *choice);
    let is_exhausted = state.settled_choices(pool).iter().all(is_short);
    short()
        .next_back()
        .filter(|_| is_exhausted)
        .map(|shortage| &*shortage.backoff.reason)
}

pub trait Scheduler {
    /// The demand for each node. `None` if the other controller is in charge, or demand is not known yet.
    fn poll(&mut self, known: PollContext<'_>) -> Result<Option<HashMap<String, Demand>>>;

    /// Whether a job is about to start or to be released, so that the next poll should come soon.
    fn expects_change(&self) -> bool {
        false
    }

    /// Adds a ready agent for each running machine that needs no heartbeat.
    fn assume_ready(&self, _: &[Machine], _agents: &mut HashMap<String, Agent>) {}

    /// What `status` says when a poll fails, and when an order fails.
    fn failure_messages(&self) -> [&'static str; 2];

    /// Whether an order would change anything.
    fn would_change(&self, order: &Order, demand: &Demand) -> bool;

    /// Takes a pass's orders and notes. An error is that of the first order that failed, and stops no other.
    fn apply_orders(&mut self, decided: &Decisions) -> Result<()>;

    /// As of the last poll.
    fn users(&self) -> Users;

    /// Passes on the machines' physical placement. Called only while no cloud operation is in flight.
    fn update_topology(&mut self, config: &FleetConfig, machines: &[Machine]) -> Result<()>;

    /// Keeps users from these canaries, and gives all the nodes that they are kept from.
    fn reserve(&mut self, canaries: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        Ok(canaries.clone())
    }

    fn unreserve(&mut self, _nodes: &[String]) -> Result<()> {
        Ok(())
    }

    /// What checks a canary that is set up and serves, given its name and what is expected of it.
    fn canary_check(&self) -> fn(&str, &str) -> Result<()> {
        |_, _| Ok(())
    }
}
