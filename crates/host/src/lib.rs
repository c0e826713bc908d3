//! Resources on one machine (packages, users, files, mounts, services and steps): observe, diff, apply.
//!
//! The operator sends a [`Desired`] list of resources to a host over a [`session`], and the same binary
//! applies it there. An apply can be killed at any point and run again. Which resources a Slurm
//! cluster needs is decided in the `roles` crate.

mod apply;
mod change;
mod desired;
mod observe;
pub mod released;
mod resources;
pub mod session;
mod state_file;
mod sys;
mod template;

pub use apply::setup::{SETUP, Setup};
pub use apply::teardown::Teardown;
pub use apply::{converge, is_configured};
pub use change::{Action, Change, Cost, Subject};
pub use desired::{
    Check, Content, Desired, Directory, File, Group, Home, Mount, Placement, Resource, Secrecy,
    Service, Stage, Step, User,
};
pub use observe::applied::Applied;
pub use observe::facts::{Cgroups, Cpus, Facts};
pub use observe::problem;
pub use observe::snapshot::{ForeignSlurm, HostSnapshot, Login, Network, Owner};
pub use resources::{Family, Packages, Sources, make_home, patch};
pub use state_file::{RESERVE, STATE_COPIES, StateCopy, read_state};
pub use sys::console::{BadRequest, Console};
pub use sys::lock::{Lock, LockHeld};
pub use sys::open_files::raise_open_file_limit;
pub use sys::passwd::Passwd;
pub use sys::run_as::run_as;
pub use sys::{command, disk, parallel, random, wait};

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
