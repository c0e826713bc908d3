//! How library code talks to whoever gave the command.

use anyhow::Result;

/// The person or script that gave the command.
pub trait Console: Sync {
    /// Says what is being waited for, and on which machine if on one.
    fn progress(&self, machine: Option<&str>, what: &str);

    /// Says that this machine is no longer being waited for.
    fn finished(&self, machine: &str);

    /// Says something that should stay on the screen.
    fn note(&self, text: &str);

    /// Returns an error unless the answer is yes.
    fn confirm(&self, question: &str) -> Result<()>;

    /// Returns an error unless the answer is this cluster's name.
    fn confirm_name(&self, cluster: &str) -> Result<()>;
}

/// A request that makes no sense, as opposed to one that failed. The command exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);
