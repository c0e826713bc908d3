//! Works out each machine's resources (packages, files, services and steps) from the cluster file and
//! the machines' facts. It does no I/O: the `host` crate applies the result.
//!
//! Start at [`DesiredCluster::desired`]. The services are in folders by subject, and `part.rs` lists
//! them all in the order in which they are applied.

mod desired_cluster;
pub mod fleet;
mod identity;
pub mod image;
mod inputs;
pub mod isolation;
mod monitoring;
mod part;
mod portal;
mod resources;
mod script;
mod secrets;
mod site;
mod slurm;
mod system;
#[cfg(test)]
mod tests;

pub use desired_cluster::DesiredCluster;
pub use identity::privileged_groups::google_startup_line;
pub use identity::users::slurm_uid;
pub use inputs::Inputs;
pub use part::{Generated, generated_secrets};
pub use secrets::Secrets;
pub use site::services::CHECKS as SERVICE_CHECKS;
pub use system::packages;

pub use self::slurm::adoption::{ADOPTION_COPY, Inherited};
pub use self::slurm::backup::{BACKUP_SETTINGS, BackupSettings};
pub use self::slurm::config::drain_key;
pub use self::slurm::containment::Limitation;
pub use self::slurm::database::{CLIENT_OPTIONS, DATABASE_SETUP, SACCTMGR_CONF};
pub use self::slurm::hardware::{Hardware, Shortfall, guess, shortfalls};
pub use self::slurm::mail::SPOOL as MAIL_SPOOL;
pub use self::slurm::munge::KEY as MUNGE_KEY;

const HEADER: &str = "# Written by slurmyard. Change the cluster file and run `slurmyard up`.\n";

/// From this many nodes, a cluster gets the settings that Slurm's guides advise for a large one.
const LARGE_CLUSTER: usize = 500;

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
