//! From a cluster and its machines' facts to each machine's resources. Pure.
//!
//! There is one module for each service. [`Blueprint`] works out once what all machines share.

mod adoption;
mod backup;
mod containment;
mod database;
mod desired_cluster;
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

pub use DesiredCluster as Blueprint;
pub use adoption::{ADOPTION_COPY, Inherited};
pub use backup::{BACKUP_SETTINGS, BackupSettings};
pub use containment::Limitation;
pub use database::{CLIENT_OPTIONS, DATABASE_SETUP, SACCTMGR_CONF};
pub use desired_cluster::{DesiredCluster, Inputs};
pub use hardware::{Hardware, Shortfall, guess, shortfalls};
pub use mail::SPOOL as MAIL_SPOOL;
pub use munge::KEY as MUNGE_KEY;
pub use part::{Generated, generated_secrets};
pub use privileged_groups::google_startup_line;
pub use secrets::Secrets;
pub use slurm_conf::drain_key;
pub use users::slurm_uid;

const HEADER: &str = "# Written by slurmyard. Change the cluster file and run `slurmyard up`.\n";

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
