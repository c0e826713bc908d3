//! What the daemon's loop needs of whatever wants the machines.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use fleet::{Agent, Decisions, Demand, Machine, Memory, Order};
use proto::FleetConfig;

use super::errands::Errands;

/// By node, the accounts that use it, each with its weight.
pub type Users = HashMap<String, Vec<(String, f64)>>;

/// What the loop knows as it looks.
pub struct Known<'a> {
    pub config: &'a FleetConfig,
    /// `None` until the cloud has answered.
    pub machines: Option<&'a [Machine]>,
    pub memory: &'a Memory,
    pub errands: &'a Errands,
    pub spending_stop: Option<&'a str>,
}

pub trait Scheduler {
    /// What it wants of each node now. `None` if it is not for this daemon to say.
    fn look(&mut self, known: Known<'_>) -> Result<Option<HashMap<String, Demand>>>;

    /// Speaks for the machines of which it needs no agent's word.
    fn vouch(&self, _: &[Machine], _agents: &mut HashMap<String, Agent>) {}

    /// What `status` says if a look fails, and if an order does.
    fn troubles(&self) -> [&'static str; 2];

    /// Whether an order would change anything.
    fn is_news(&self, order: &Order, demand: &Demand) -> bool;

    /// Takes a pass's orders and notes. An error is that of the first order that failed, and stops no other.
    fn obey(&mut self, decided: &Decisions) -> Result<()>;

    /// As of the last look.
    fn users(&self) -> Users;

    /// Learns where the machines lie, at a time when none is coming or going.
    fn locate(&mut self, config: &FleetConfig, machines: &[Machine]) -> Result<()>;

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
