//! The input of a decision pass: what the scheduler, the cloud and the node agents report at one moment.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::Machine;

#[derive(Clone, Copy)]
pub struct Observation<'a> {
    /// By node. Nothing is done for a node that the scheduler does not have.
    pub demand: &'a HashMap<String, Demand>,
    pub machines: &'a [Machine],
    /// By node, the agents with a recent heartbeat.
    pub agents: &'a HashMap<String, Agent>,
    /// An `up` is running.
    pub operator_at_work: bool,
    /// Why no more burst nodes may start.
    pub spending_stop: Option<&'a str>,
}

/// What the scheduler reports of one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Demand {
    pub power: Power,
    pub drain_state: DrainState,
    /// The scheduler has evicted the node's jobs, which a drain does not do.
    pub is_down: bool,
    /// Why the node is out of service, as an order worded it.
    pub reason: String,
    /// A job runs on the node, or waits for the node to boot.
    pub is_busy: bool,
    pub is_responding: bool,
    /// A job that holds this node, and waits for any of its nodes to boot. A heterogeneous job is one job.
    pub job: Option<Job>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: String,
    /// If false, the job is lost when one of its nodes is set down.
    pub can_requeue: bool,
}

/// Whether the scheduler expects a machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Off,
    Starting,
    On,
    Stopping,
}

/// Whether a node takes jobs and, if not, who may resume it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DrainState {
    #[default]
    InService,
    /// Drained by the fleet or the scheduler, and resumed once the node works.
    AutoDrained,
    /// Drained until the node has another machine.
    ToReplace,
    /// Drained by an administrator, and left alone.
    AdminDrained,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Agent {
    /// The id of the agent's machine.
    pub machine: String,
    pub condition: Condition,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    SettingUp,
    Ready,
    /// The machine's first set-up failed.
    Failed(String),
}
