//! The accounts, QOS and users that a cluster should have.
//!
//! A field that is `None` is not managed: whatever an administrator set by hand stays.

use std::collections::BTreeMap;

use crate::TimeLimit;

/// Everything wanted in the accounting database, by name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Wanted {
    pub qos: BTreeMap<String, Qos>,
    pub accounts: BTreeMap<String, Account>,
    pub users: BTreeMap<String, User>,
    /// By a user's old name, the one that they have in `users`.
    pub renames: BTreeMap<String, String>,
}

impl Wanted {
    /// slurmdbd knows of GPUs only once slurmctld has registered, and until then refuses a limit on them.
    pub fn without_gpu_limits(mut self) -> Self {
        let of_qos = (self.qos.values_mut()).flat_map(|qos| [&mut qos.total, &mut qos.per_user]);
        let of_accounts =
            (self.accounts.values_mut()).map(|account| &mut account.association.limits);
        let of_users = (self.users.values_mut()).map(|user| &mut user.association.limits);
        for limits in of_qos.chain(of_accounts).chain(of_users) {
            limits.gpus = None;
        }
        self
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Qos {
    pub description: Option<String>,
    pub priority: Option<u32>,
    /// The longest job.
    pub max_time: Option<TimeLimit>,
    /// For all jobs in the QOS together.
    pub total: Limits,
    /// For each user's jobs in the QOS together.
    pub per_user: Limits,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Account {
    /// `None` is `root`.
    pub parent: Option<String>,
    pub description: Option<String>,
    pub organization: Option<String>,
    pub association: Association,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct User {
    /// Never empty. The first is the default.
    pub accounts: Vec<String>,
    pub admin: Option<AdminLevel>,
    /// Set on each of the user's associations.
    pub association: Association,
}

/// What Slurm keeps for an account, or for a user within an account.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Association {
    pub fairshare: Option<u32>,
    pub qos: Option<Vec<String>>,
    pub default_qos: Option<String>,
    /// The longest job.
    pub max_time: Option<TimeLimit>,
    /// For all its jobs together.
    pub limits: Limits,
}

/// Limits on a set of jobs together.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits {
    pub running_jobs: Option<u32>,
    pub submitted_jobs: Option<u32>,
    pub cpus: Option<u32>,
    pub memory_mib: Option<u64>,
    pub nodes: Option<u32>,
    pub gpus: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AdminLevel {
    None,
    Operator,
    Administrator,
}
