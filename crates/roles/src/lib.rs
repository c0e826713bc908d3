//! From a cluster and its machines' facts to each machine's resources. Pure.
//!
//! There is one module for each service. [`Blueprint`] works out once what all machines share.

mod adoption;
mod backup;
mod blueprint;
mod containment;
mod database;
pub mod directory;
mod equipment;
mod firewall;
pub mod fleet;
mod grid;
mod hardware;
pub mod health;
pub mod image;
pub mod isolation;
pub mod logs;
pub mod monitor;
mod part;
pub mod portal;

mod job_environment;
mod job_scripts;
mod log_files;
mod login;
mod mail;
mod munge;
mod network;
pub mod packages;
mod privileged_groups;
pub mod reimage;
mod rest;
mod rollout;
mod secrets;
mod shares;
mod site;
mod slurm_conf;
mod slurm_daemons;
mod software;
mod ssh;
#[cfg(test)]
mod tests;
mod time;
mod users;

use std::collections::HashMap;

use spec::{Cluster, Machine, Role};

pub use adoption::{ADOPTION_COPY, Inherited};
pub use backup::{BACKUP_SETTINGS, BackupSettings};
pub use blueprint::{Blueprint, Inputs};
pub use containment::Limitation;
pub use database::{CLIENT_OPTIONS, DATABASE_SETUP, SACCTMGR_CONF};
pub use hardware::{Hardware, Shortfall, guess, shortfalls};
pub use mail::SPOOL as MAIL_SPOOL;
pub use munge::KEY as MUNGE_KEY;
pub use part::{Generated, generated_secrets};
pub use privileged_groups::google_startup_line;
pub use secrets::Secrets;
pub use slurm_conf::drain_key;
pub use users::slurm_uid;

/// What the provider tells about where the cluster runs.
#[derive(Debug, Clone, Default)]
pub struct Platform {
    /// By machine, how the others reach it.
    pub addresses: HashMap<String, String>,
    /// By machine, the operator's SSH connection to it. Empty in a sandbox.
    pub logins: HashMap<String, host::Login>,
    /// In a rehearsal too, whose machines are a sandbox's.
    pub sandbox: Option<Sandbox>,
    pub cloud: Option<Cloud>,
}

/// Where some or all of the machines are.
#[derive(Debug, Clone, Default)]
pub struct Cloud {
    /// The ranges that its machines' addresses are in, like `10.0.0.0/16`.
    pub networks: Vec<String>,
    /// The metadata server's address and port.
    pub metadata: Option<(std::net::Ipv4Addr, u16)>,
    /// The longest that any nodeset's request may wait in the cloud's queue, in seconds.
    pub queue_seconds: u64,
    /// It tells where its machines are, and the daemon keeps topology.conf from that.
    pub tells_topology: bool,
}

/// Where a controller has the cloud's credentials, if the file supplies them.
pub const CLOUD_CREDENTIALS: &str = "/etc/slurmyard/cloud-credentials.json";

#[derive(Debug, Clone)]
pub struct Sandbox {
    /// A directory that all machines see, with a directory for each share.
    pub shares_dir: String,
    /// The public key with which `slurmyard ssh` logs in as anyone.
    pub operator_key: Option<String>,
}

const HEADER: &str = "# Written by slurmyard. Change the cluster file and run `slurmyard up`.\n";

/// The directories, each with a name, whose data must outlive this machine.
pub fn lasting_directories(
    cluster: &Cluster,
    machine: &Machine<'_>,
) -> Vec<(&'static str, &'static str)> {
    let all = [
        (Role::Control, "cluster", host::STATE_DIR),
        (Role::Control, "slurmctld", slurm_daemons::STATE_SAVE),
        (Role::Accounting, "mysql", database::DATA),
        (Role::Monitor, "monitor", monitor::DATA),
        (Role::Logs, "opensearch", logs::DATA),
    ];
    let held = all
        .into_iter()
        .filter(|(role, ..)| cluster.host_with(*role) == Some(machine.name));
    held.map(|(_, name, path)| (name, path)).collect()
}

/// A script for `sh -e`, with its arguments.
fn shell(script: &str, args: &[&str]) -> Vec<String> {
    let words = ["sh", "-ec", script, "sh"]
        .into_iter()
        .chain(args.iter().copied());
    words.map(String::from).collect()
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}
