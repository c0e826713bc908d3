//! A conversation with the applier on a host, as lines of JSON over its standard input and output.
//!
//! Both ends are the same build, so the messages need no version. The session ends, and frees its
//! lock, when its input closes or falls silent.

mod client;
mod server;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use client::Session;
pub use server::serve;

use crate::command::Run;
use crate::{Desired, Stage};

/// The arguments that make the binary serve a session.
pub const SERVE_ARGS: [&str; 2] = ["internal", "serve"];

/// A line by which a command that has yet to start the session asks for the binary.
pub const SEND_BINARY: &str = "slurmyard: send";
/// The line with which the session starts.
const READY: &str = "slurmyard: ready";
/// The operator sends an empty line this often, so that a cut network does not leave the lock held.
const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum Request {
    Facts,
    Survey,
    LockCluster {
        holder: String,
    },
    ReadState,
    WriteState(String),
    /// Also sets what the requests below work on.
    Plan(Desired),
    Apply(Stage),
    Commit,
    RollBack,
    Teardown(crate::Teardown),
    Run(Run),
}

impl Request {
    /// What the request asks, without the state, files or input that it carries, which may be secret.
    fn for_log(&self) -> String {
        match self {
            Self::Facts => "gather facts".into(),
            Self::Survey => "take a snapshot of the host".into(),
            Self::LockCluster { .. } => "take the apply lock".into(),
            Self::ReadState => "read the cluster's state".into(),
            Self::WriteState(_) => "write the cluster's state".into(),
            Self::Plan(desired) => format!("plan {} resources", desired.resources.len()),
            Self::Apply(stage) => format!("apply stage {stage:?}"),
            Self::Commit => "save the last good configuration".into(),
            Self::RollBack => "roll back to the last good configuration".into(),
            Self::Teardown(phase) => format!("tear down: {phase:?}"),
            Self::Run(run) => format!("run {}", run.for_log()),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Progress(String),
    Done(serde_json::Value),
    Failed(String),
}

/// Requests run side by side, so each message carries its request's number.
#[derive(Serialize, Deserialize)]
struct Numbered<T>(u64, T);
