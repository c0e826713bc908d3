//! The Slurm, the daemon and the records of the machine that this code runs on. `tools`, `node`, `controller` and `portal` share it.

pub mod daemon;
pub mod isolation_history;
pub mod reimage;
pub mod service;
mod slurm;
pub mod verify_runs;

pub use self::slurm::{LocalSlurm, client as slurm, for_client};
