//! What a host can have, and how to observe, diff and apply it.
//!
//! This crate knows nothing about Slurm. A [`Desired`] list of resources is sent to a host over a
//! [`session`], and the same binary converges the host there. Every step can be killed and run again.

mod applied;
mod applied_state;
mod applier;
mod change;
pub mod command;
mod console;
pub mod disk;
mod facts;
mod kinds;
mod lock;
pub mod parallel;
mod passwd;
pub mod problem;
pub mod random;
mod resource;
mod run_as;
pub mod session;
mod setup;
mod snapshot;
mod state_file;
mod system;
mod teardown;
mod template;
pub mod wait;

pub use HostSnapshot as Survey;
pub use applied::Applied;
pub use applier::{converge, is_configured};
pub use change::{Action, Change, Cost, Subject};
pub use console::{BadRequest, Console};
pub use facts::{Cgroups, Cpus, Facts};
pub use kinds::{Family, Packages, Sources, make_home};
pub use lock::{Lock, LockHeld};
pub use passwd::Passwd;
pub use resource::{
    Check, Content, Desired, Directory, File, Group, Home, Mount, Placement, Resource, Secrecy,
    Service, Stage, Step, User,
};
pub use run_as::run_as;
pub use setup::{SETUP, Setup};
pub use snapshot::{ForeignSlurm, HostSnapshot, Login, Network, Owner};
pub use state_file::{RESERVE, STATE_COPIES, StateCopy, read_state};
pub use teardown::Teardown;

/// Where the binary is on every host.
pub const BINARY: &str = "/usr/local/bin/slurmyard";
/// Holds a folder for each build that an operator has sent.
pub const BUILDS_DIR: &str = "/var/cache/slurmyard/builds";
/// Says which cluster a host belongs to.
pub const OWNER: &str = "/var/lib/slurmyard/owner.json";
/// Is there on a machine that booted from a built image.
pub const IMAGE_MANIFEST: &str = "/etc/slurmyard-image.json";
/// Where a host keeps what was applied to it.
pub const DATA_DIR: &str = "/var/lib/slurmyard";
/// Holds the configuration to roll back to, once there has been one that worked.
pub const LAST_GOOD: &str = "/var/lib/slurmyard/last-good.json";
/// Where the control host keeps the cluster's state and secrets.
pub const STATE_DIR: &str = "/var/lib/slurmyard/cluster";
pub const STATE_FILE: &str = "/var/lib/slurmyard/cluster/state.json";
/// Is held by whoever changes the cluster.
pub const APPLY_LOCK: &str = "/var/lib/slurmyard/cluster/apply.lock";

/// The time since 1970.
pub fn now() -> std::time::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
