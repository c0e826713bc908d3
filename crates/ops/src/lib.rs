//! Plan, deploy, inspect and remove a cluster.

pub mod backup;
mod deploy;
pub mod directory;
pub mod doctor;
mod down;
mod explain;
mod ghosts;
pub mod grid;
mod hosts;
pub mod image;
pub mod logs;
pub mod monitoring;
pub mod pack;
pub mod reimage;
pub mod report;
pub mod rollout;
pub mod tenants;
pub mod verify;

mod readiness;
mod render;
mod scheduler;
mod secrets;
mod shell;
mod state;
mod status;

use providers::{Console, Provider};

pub use deploy::{
    Deployed, Failure, Loss, Plan, PlannedChange, Probe, Rotatable, UpOptions, loss_lines, plan,
    reimage, restore, rotate, up,
};
pub use down::{Removed, down};
pub use explain::{Explanation, explain, fault};
pub use render::render;
pub use shell::{Logs, exec, logs, ssh};
pub use state::Damaged;
pub use status::{Health, HostStatus, NodeStatus, Status, status};

/// One cluster, as an operator's command reaches it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub name: &'a str,
    pub provider: &'a dyn Provider,
    pub console: &'a dyn Console,
    /// Who is asking, as `user@host`.
    pub operator: &'a str,
    /// The file asks for the cluster's name before a change.
    pub protected: bool,
}

/// A request that makes no sense, as opposed to one that failed.
#[derive(Debug)]
pub struct BadRequest(pub String);

impl Context<'_> {
    /// Protection that the file has just lost still holds for the change that takes it away.
    fn confirm_if_protected(&self, state: Option<&state::State>) -> anyhow::Result<()> {
        if self.protected || state.is_some_and(|state| state.applied.protected) {
            self.console.confirm_name(self.name)?;
        }
        Ok(())
    }

    /// What others are told while this command holds a lock.
    fn holder(&self, command: &str) -> String {
        let (operator, pid) = (self.operator, std::process::id());
        let since = jiff::Timestamp::now().strftime("%F %T UTC");
        format!("`{command}` of {operator} (process {pid}, since {since})")
    }
}

impl std::fmt::Display for BadRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadRequest {}

/// A sandbox's commands run under sudo, but a file that they write is the operator's.
fn give_to_operator(file: &std::fs::File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let _ = std::os::unix::fs::fchown(file, id("SUDO_UID"), id("SUDO_GID"));
}

/// Names as a hostlist, cut short if that is still long.
pub fn short_list<S: AsRef<str>>(names: &[S]) -> String {
    let folded = slurm::hostlist::fold(names);
    match folded.len() > 100 {
        true => format!("{folded:.80}... ({} in all)", names.len()),
        false => folded,
    }
}

/// A temporary folder for what may hold secrets. By default, anybody could read it.
fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().permissions(private).tempdir()
}
