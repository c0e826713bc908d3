//! What runs on the operator's computer: planning, applying, inspecting, backing up and removing a cluster.

pub mod backup;
pub mod doctor;
mod down;
mod explain;
pub mod fanout;
pub mod grid;
mod hosts;
pub mod image;
mod job_ids;
pub mod maintenance;
mod orphaned_jobs;
pub mod remote;
pub mod rollout;
mod up;

mod readiness;
mod render;
mod scheduler;
mod secrets;
mod shell;
pub mod site_services;
mod slurm_conf;
mod state;
mod status;
mod targets;

use host::Console;
use providers::Provider;

pub use down::{Removed, down};
pub use explain::{Explanation, explain, fault};
pub use render::render;
pub use shell::{Logs, exec, logs, ssh};
pub use state::Damaged;
pub use status::{Health, HostStatus, NodeStatus, Status, status};
pub use up::{
    Deployed, Failure, Loss, Plan, PlannedChange, Probe, Rotatable, UpOptions, loss_lines, plan,
    reimage, restore, rotate, up,
};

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

impl Context<'_> {
    /// Protection that the file has just lost still holds for the change that takes it away.
    fn confirm_if_protected(&self, state: Option<&state::State>) -> anyhow::Result<()> {
        if self.protected || state.is_some_and(|state| state.applied.protected) {
            self.console.confirm_name(self.name)?;
        }
        Ok(())
    }

    fn not_up(&self) -> String {
        format!("{} is not up; run `slurmyard up`", self.name)
    }

    /// What others are told while this command holds a lock.
    fn holder(&self, command: &str) -> String {
        let (operator, pid) = (self.operator, std::process::id());
        let since = jiff::Timestamp::now().strftime("%F %T UTC");
        format!("`{command}` of {operator} (process {pid}, since {since})")
    }
}

/// A sandbox's commands run under sudo, but a file that they write is the operator's.
fn give_to_operator(file: &std::fs::File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let _ = std::os::unix::fs::fchown(file, id("SUDO_UID"), id("SUDO_GID"));
}

/// A temporary folder for what may hold secrets. By default, anybody could read it.
fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().permissions(private).tempdir()
}
