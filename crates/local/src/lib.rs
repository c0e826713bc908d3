//! Access to the machine that this code runs on: Slurm's commands, the daemon's socket and local records.
//!
//! `tools`, `node`, `controller` and `portal` share this crate.

pub mod daemon;
pub mod isolation_history;
pub mod reimage;
pub mod service;
mod slurm;
pub mod verify_runs;

pub use self::slurm::{LocalSlurm, client as slurm, for_client};
