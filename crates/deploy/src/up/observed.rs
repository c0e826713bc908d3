//! Everything that the planner knows of the live cluster. It is plain data, so a test can write it down.

use std::collections::BTreeMap;

use host::{Action, Change, Content, Cost, Subject};
use providers::{FleetPlan, MachinePlan};
use serde::Serialize;
use slurm::Version;

use slurm::conf::Conf;
use spec::{Cluster, Os};

use crate::scheduler::LiveSlurm;
use crate::state::{Applied, State};

/// By machine, how the machine differs from the cluster file.
pub type HostChanges = Vec<(String, Vec<Change>)>;

pub struct Observed {
    /// What the provider would create, start, replace and delete.
    pub machines: MachinePlan,
    /// Likewise for the autoscaler's node templates. `None` if slurmyard creates none of the nodes.
    pub fleet: Option<FleetPlan>,
    /// The machines are the site's own, and are never created or deleted.
    pub uses_existing_hosts: bool,
    /// The machine that has the state now, if it is running.
    pub control: Option<String>,
    /// The state as the control host has it.
    pub stored: Option<State>,
    /// `stored` is a backup's, since the control host's can't be read.
    pub is_state_lost: bool,
    /// The state as it will first be saved: a new one, a backup's, or `stored` with new secrets and ids.
    pub state: Option<State>,
    /// When the backup that `restore` was given was made.
    pub backup_made: Option<String>,
    /// The machines within `--limit` that have a Slurm which slurmyard did not install.
    pub foreign_slurm: Vec<String>,
    pub people: People,
    /// `None` where no upgrade is possible: without Slurm, or without a controller that has run it.
    pub releases: Option<Releases>,
    /// What the state would record of this cluster file, on these machines.
    pub wanted: Applied,
    /// The slurm.conf that this cluster file gives. `None` for a grid.
    pub wanted_conf: Option<String>,
    /// Of each machine that answered, in the file's order.
    pub host_changes: HostChanges,
    /// Of the nodes that fetch their own set-up.
    pub node_changes: HostChanges,
    pub unreachable: Vec<Failure>,
    /// The SQL that makes the cluster's own database, if a restore is to overwrite that.
    pub database_setup: Option<Content>,
    /// `None` if slurmctld could not be asked.
    pub live: Option<LiveSlurm>,
    /// How Slurm's accounts differ from the file. `None` if slurmdbd could not be asked.
    pub accounting: Option<slurm::accounting::Plan>,
    /// Read only if slurmctld is to start, or to read its files again.
    pub slurm_conf: Option<SlurmConf>,
    /// What the daemon of a cluster without Slurm says, if it answers.
    pub grid: Option<proto::daemon::Status>,
    /// The static nodes that `up` leaves to a rollout.
    pub awaiting_rollout: Vec<String>,
    /// Shown by `plan` and by `up`.
    pub warnings: Vec<String>,
    /// Shown by `plan` alone.
    pub notes: Vec<String>,
}

pub struct SlurmConf {
    /// `None` if the controller has none of ours, or if its queue is about to be replaced.
    pub old: Option<Conf>,
    pub new: Conf,
    /// slurmctld's settings in memory, if it answers and `old` is known.
    pub running: Option<Conf>,
    /// systemd has no slurmctld running. One that runs may still fail to answer.
    pub is_stopped: bool,
    /// The paths of the state files on which slurmctld fails to start, and that have a previous save.
    pub truncated_files: Vec<String>,
    /// The path of slurmctld's `job_state`, if that should exist and does not.
    pub missing_queue: Option<String>,
}

pub struct Releases {
    /// The release of Slurm that the file asks for.
    pub wanted: Version,
    /// By machine that answered and has Slurm.
    pub installed: BTreeMap<String, Version>,
    /// The controller's.
    pub os: Os,
}

/// The outcome of giving the file's users and groups their ids.
pub struct People {
    /// The file's cluster, with the ids that its machines are to have.
    pub cluster: Cluster,
    /// The new names of those who are renamed.
    pub renames: Vec<String>,
    /// Why some id can't be given.
    pub conflicts: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Failure {
    pub host: String,
    pub error: String,
}

/// The machines that these changes delete and create again.
pub fn replaced(changes: &[(String, Change)]) -> impl Iterator<Item = &str> {
    let replacements = changes
        .iter()
        .filter(|(_, change)| change.cost == Cost::Replace);
    replacements.map(|(name, _)| name.as_str())
}

/// A change as the operator is shown it. A step can't be renamed, since that would run it again on every machine.
pub fn shown(mut change: Change) -> Change {
    if change.subject == Subject::Step(roles::isolation::POLICY_CHANGE.into()) {
        change.subject = Subject::Step("tenant isolation policy".into());
        change.action = Action::Change;
    }
    change
}

pub fn each_change(changes: &[(String, Vec<Change>)]) -> impl Iterator<Item = &Change> {
    changes.iter().flat_map(|(_, changes)| changes)
}
