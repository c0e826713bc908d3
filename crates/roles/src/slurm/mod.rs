//! Slurm itself: its configuration files, its daemons, and the services that they depend on.

pub mod adoption;
pub mod backup;
pub mod config;
pub mod containment;
pub mod daemons;
pub mod database;
pub mod hardware;
pub mod job_environment;
pub mod job_scripts;
pub mod log_files;
pub mod mail;
pub mod maintenance;
pub mod munge;
pub mod rest;
