//! What a pass asks of its driver.

use std::collections::{BTreeMap, BTreeSet};

use crate::Machine;

#[derive(Debug, Default, PartialEq)]
pub struct Decisions {
    pub orders: Vec<Order>,
    /// The keys of the deletes and rebuilds whose machines can get no job now.
    pub cleared: BTreeSet<String>,
    /// By job, why it is still without its nodes.
    pub job_notes: BTreeMap<String, String>,
    /// Machines that never came to work, whose consoles should be kept before they go.
    pub autopsies: Vec<Machine>,
    /// Canaries that serve, and await [`crate::Memory::note_check`].
    pub checks: Vec<Machine>,
    /// Reserved nodes that users may have again.
    pub unreserve: Vec<String>,
    pub events: Vec<Event>,
    /// What is being held back, and why.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub node: String,
    pub kind: OrderKind,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OrderKind {
    /// Give it no more jobs. It is then [`Standing::Out`].
    Drain,
    /// Likewise, but it is then [`Standing::Doomed`].
    Doom,
    /// Take its jobs away too. It is then [`Standing::Out`].
    Down,
    /// Like `Down`, and stop expecting a machine.
    Release,
    /// Begin the wait for a starting node again, and take no machine that has booted by now. It keeps its job,
    /// and has the order's reason while it waits.
    Await,
    Return,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub node: String,
    pub text: String,
}
