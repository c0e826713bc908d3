//! What the daemon's other threads send to its main loop.

use std::sync::mpsc::Sender;
use std::time::Instant;

use anyhow::Result;
use fleet::rollout::RolloutCommand;
use fleet::{Event, Machine, Progress, Time};
use proto::daemon::Status;

pub(crate) enum Message {
    /// Poll the scheduler soon.
    Poll,
    /// Slurm's resume program has asked for these nodes, each for a job or for none.
    Resume(Vec<(String, Option<String>)>, Instant),
    Listed(Result<Listing>),
    /// The result of a cloud call, by the key of its intent.
    Advanced(String, Result<Progress>),
    Events(Vec<Event>),
    Status(Sender<Status>),
    Rollout(RolloutMessage),
}

pub(crate) enum RolloutMessage {
    /// Answered once the state is stored, with whether there was anything to do.
    Command(RolloutCommand, Sender<Result<bool>>),
    /// With what is wrong with the canary, if anything is.
    Checked(Machine, Option<String>),
}

/// The cloud's list of machines.
pub struct Listing {
    /// When the list was requested.
    pub time: Time,
    pub machines: Vec<Machine>,
    /// The `naming` of the published settings that the list was made with.
    pub naming: String,
    /// Asked only while taking over.
    pub is_making: Option<bool>,
}
