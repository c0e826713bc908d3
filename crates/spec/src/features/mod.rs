//! The parts of the file that stand alone. Each module has one part's table, model and checks.

pub mod backup;
pub mod cloud;
pub mod database;
pub mod directory;
pub mod elastic;
pub mod equipment;
pub mod failover;
pub mod firewall;
pub mod gce;
pub mod grid;
pub mod health;
pub mod image;
pub mod isolation;
pub mod login;
pub mod logs;
pub mod monitor;
pub mod openstack;
pub mod portal;
pub mod verify;

pub mod mail;
pub mod packages;
pub mod reimage;
pub mod rest;
pub mod scratch;
pub mod secrets;
pub mod services;
pub mod shares;
pub mod slurm_lines;
pub mod software;
pub mod time;

use crate::Cluster;
use crate::file::File;
use crate::report::Report;
use crate::resolve::Sources;

/// What a feature is checked against.
pub(crate) struct Context<'c, 'r> {
    pub file: &'c File,
    /// The machines, users, partitions, shares and pass-through keys. No other feature is filled in yet.
    pub cluster: &'c Cluster,
    pub secrets: &'c mut secrets::SecretList,
    pub sources: &'c mut Sources,
    pub report: &'c mut Report<'r>,
}
