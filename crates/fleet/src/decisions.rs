//! The output of a decision pass: orders for the scheduler, and other work for the driver.

use std::collections::{BTreeMap, BTreeSet};

use crate::Machine;

#[derive(Debug, Default, PartialEq)]
pub struct Decisions {
    pub orders: Vec<Order>,
    /// The keys of the deletes and rebuilds whose machines can get no job now.
    pub cleared: BTreeSet<String>,
    /// By job, why it is still without its nodes.
    pub job_notes: BTreeMap<String, String>,
    /// Machines that failed to boot, whose console output should be saved before they are deleted.
    pub consoles_to_save: Vec<Machine>,
    /// Canaries that serve, and await [`crate::FleetState::note_check`].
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
    /// Drain the node, which becomes [`crate::DrainState::AutoDrained`].
    Drain,
    /// Drain the node, which becomes [`crate::DrainState::ToReplace`].
    Replace,
    /// Like `Drain`, and evict its jobs too.
    Down,
    /// Like `Down`, and stop expecting a machine.
    Release,
    /// Restart a booting node's timeout, and accept no machine that has already booted. The node keeps its job, and
    /// shows the order's reason while it waits.
    Await,
    /// Put the node back in service.
    Return,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub node: String,
    pub text: String,
}

impl Event {
    pub fn new(node: impl Into<String>, text: impl Into<String>) -> Self {
        let (node, text) = (node.into(), text.into());
        Self { node, text }
    }
}
