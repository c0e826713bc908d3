//! What the fleet needs of a provider.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{Choice, Time};

/// One cluster's nodeset machines. Every call ends within a deadline, and calls may overlap.
pub trait Cloud: Send + Sync {
    /// Every machine with this cluster's mark, stopped ones too, but no host. It may lag by
    /// [`crate::STALENESS`]. A list that may lack a zone is an error.
    fn list(&self) -> Result<Vec<Machine>>;

    /// Starts an intent, or says how it is going, without waiting for it.
    ///
    /// It is called again and again with the same key, also by a new process that does not know
    /// whether the first call arrived, and does the work once. An error means only "ask again", and
    /// all of the intent's nodes wait meanwhile. So a lasting error about one machine must end it.
    fn advance(&self, intent: &Intent) -> Result<Progress>;

    /// Whether an operation that makes this cluster's machines is under way, whoever began it.
    fn is_making(&self) -> Result<bool>;

    /// The end of what a machine has written to its console.
    fn console(&self, machine: &Machine) -> Result<String>;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// Tells it from every other that has had its name. Empty while a group has yet to make it.
    pub id: String,
    pub node: String,
    pub pool: String,
    pub choice: Choice,
    #[serde(rename = "shape")]
    pub template: String,
    pub state: MachineState,
    /// The cloud says that the machine has no power. A machine that is only stopping may still run a job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_off: bool,
    pub address: Option<String>,
    /// The provider's own, such as the group that it is in.
    pub handle: String,
    /// `up` made it and will remove it, so it is never an orphan.
    pub is_operators: bool,
    /// The cloud will soon stop it for maintenance.
    pub awaits_maintenance: bool,
    /// Why the cloud's last attempt to make it failed.
    pub trouble: Option<String>,
    /// The physical groups that it is in, the widest first.
    pub location: Vec<String>,
    /// [`Work::Rebuild`] can give it its pool's template. Any other is deleted and made again.
    #[serde(default)]
    pub can_rebuild: bool,
}

impl Machine {
    pub fn is_running(&self) -> bool {
        self.state == MachineState::Running
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MachineState {
    #[default]
    Starting,
    Running,
    /// The machine has failed, and the cloud is repairing it.
    Repairing,
    /// Also stopping, suspended, preempted, or being deleted.
    Stopped,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// Never used for another.
    pub key: String,
    pub since: Time,
    /// Nobody wants its machines any more. The provider withdraws it if it can, and still ends it.
    pub is_cancelled: bool,
    pub work: Work,
    /// The template to make. The driver gives the intent to a [`Cloud`] with the settings that had this
    /// template, and leaves it out if those are the latest, so a provider need not read it.
    #[serde(default, rename = "shape")]
    pub template: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Create(Launch),
    /// These very machines: a namesake with another id is left, and counts as done.
    Delete(Vec<Machine>),
    /// These very machines, all of one pool, get a new root disk of its template, and boot as new ones do.
    ///
    /// Each that is done has another id from then on. A namesake with another id is left, and counts
    /// as done. One that is not done is deleted and made again.
    Rebuild(Vec<Machine>),
}

/// A request for any number of machines. The provider splits it to fit the cloud's limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub pool: String,
    pub nodes: Vec<String>,
    /// Best first, and all Spot or none. The provider tries the first, and as many more as it can at once.
    pub choices: Vec<Choice>,
    /// The machines are for one job, which has no use for fewer, and wants them close together.
    pub all_or_none: bool,
    pub job: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// With what the cloud says that it waits for, if it says.
    Pending(Option<String>),
    /// Nothing more will come of it: no machine can still turn up, or be rolled back.
    Ended(Outcome),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    /// The nodes whose machines now exist, or are now gone.
    pub done: Vec<String>,
    /// Why the rest are not done.
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    /// In the cloud's own words, with its code, and the name of any quota.
    pub reason: String,
    /// The choices that were tried and are short. Empty means all of the launch's choices.
    pub choices: Vec<Choice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Stockout,
    Quota,
    Other,
}

impl Work {
    pub fn nodes(&self) -> Vec<&str> {
        match self {
            Work::Create(launch) => launch.nodes.iter().map(String::as_str).collect(),
            Work::Delete(machines) | Work::Rebuild(machines) => machines
                .iter()
                .map(|machine| machine.node.as_str())
                .collect(),
        }
    }

    /// The pool whose template it makes.
    pub fn pool(&self) -> Option<&str> {
        match self {
            Work::Create(launch) => Some(&launch.pool),
            Work::Rebuild(machines) => Some(&machines.first()?.pool),
            Work::Delete(_) => None,
        }
    }
}
