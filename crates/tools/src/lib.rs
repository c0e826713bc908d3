//! The commands that work on any Slurm cluster, with no cluster file.

pub mod maintenance;
pub mod monitoring;
pub mod pack;
pub mod report;
pub mod tenants;
pub mod verify;
