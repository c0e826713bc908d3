//! Messages between the daemon and programs on its host, over a Unix socket for root and Slurm's user.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet::{Condition, Machine, Time};
use serde::{Deserialize, Serialize};

pub const SOCKET: &str = "/run/slurmyard/daemon.sock";
/// Where the daemon keeps a spare copy of its files: on the root disk, or in memory while that is full.
pub const SPARES: [&str; 2] = ["/var/lib/slurmyard/daemon", "/run/slurmyard-spares"];
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    /// Slurm wants these nodes started, each for a job or for none. With no nodes, it only says to look.
    Resume(Vec<(String, Option<String>)>),
    /// A job's number and its hostlist. Answered once the nodes are up, or with `true` to have it asked again.
    AwaitNodes(u32, String),
    Status,
    History(String),
    Rollout(fleet::rollout::RolloutCommand),
    RolloutInPlace(fleet::rollout::in_place::Start),
    /// Answered with a request, or else a refusal.
    Demand(crate::demand::Call),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Status {
    /// This daemon is beside the slurmctld that is in charge.
    pub is_active: bool,
    /// The daemon has decided at least once on what `up` last published.
    pub is_current: bool,
    pub problems: Vec<String>,
    /// The damaged files that the daemon has set aside and replaced. They are the operator's to delete.
    #[serde(default)]
    pub damaged_files: Vec<String>,
    /// The nodes that have a machine, or can't get one.
    pub nodes: BTreeMap<String, NodeReport>,
    pub spending: Option<Spending>,
    /// What the cloud has lately been out of.
    #[serde(default)]
    pub shortages: Vec<fleet::Shortage>,
    #[serde(default)]
    pub rollout: crate::rollout::Report,
    /// Present only if the cluster has no Slurm.
    pub grid: Option<crate::demand::Overview>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NodeReport {
    pub machine: Option<Machine>,
    /// `None` if its agent is silent.
    pub agent: Option<Condition>,
    /// The node's agent has yet to apply what was last published.
    pub is_behind: bool,
    /// What the cloud is being asked, or says that it waits for.
    pub waiting_for: Option<String>,
    /// What last went wrong in making, setting up or deleting it.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    /// Like `2026-03`.
    pub month: String,
    pub total: f64,
    pub by_account: BTreeMap<String, f64>,
    pub budget: Option<f64>,
    /// What the total leaves out for lack of a price.
    #[serde(default)]
    pub unpriced: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// The oldest first.
    pub events: Vec<(Time, String)>,
    /// The console output of the node's last machine that failed to boot.
    pub console: Option<String>,
}
