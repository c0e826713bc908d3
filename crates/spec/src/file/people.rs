//! The tables for users, groups, accounts and QOS.

use crate::read::{List, table};
use crate::values::*;

table! {
    pub struct UserTable {
        /// Also the gid of the user's own group. Default: the one that the user has had, else a free one from 30000 to 59999.
        pub uid: Option<Id>,
        /// The user's previous name. The uid, the home and the Slurm associations, with their usage, pass to this name.
        pub renamed_from: Option<UnixName>,
        /// The user's other Unix groups.
        pub groups: List<UnixName>,
        /// The accounts that the user's jobs may be charged to, the usual one first. Default: `["general"]`.
        pub accounts: List<AccountingName>,
        /// Public keys that may log in as the user.
        pub ssh_keys: List<SshKey>,
        /// The home folder. Default: `/home/NAME`.
        pub home: Option<Folder>,
        /// The login shell. Default: `"/bin/bash"`.
        pub shell: Option<FilePath>,
        /// Whether the user may use sudo, and log in to any node. Default: `false`.
        pub sudo: Option<bool>,
        /// The user's rights over Slurm. Default: not managed.
        pub admin: Option<AdminLevel>,
        ..association: AssociationKeys,
    }
}

table! {
    pub struct GroupTable {
        /// The group's number. Default: the one that the group has had, else a free one from 30000 to 59999.
        pub gid: Option<Id>,
        /// The group's previous name. The gid passes to this name.
        pub renamed_from: Option<UnixName>,
    }
}

table! {
    pub struct AccountTable {
        /// The account above this one. Default: `"root"`.
        pub parent: Option<AccountingName>,
        /// What the account is for.
        pub description: Option<Description>,
        /// Who it belongs to.
        pub organization: Option<Description>,
        ..association: AssociationKeys,
    }
}

table! {
    pub struct AssociationKeys {
        /// Its share of the cluster, relative to its siblings. Default: not managed.
        pub fairshare: Option<Count>,
        /// The QOS that its jobs may use. Default: those of the account above.
        pub qos: List<AccountingName>,
        /// The QOS of a job that names none. It must be among those allowed. Default: that of the account above.
        pub default_qos: Option<AccountingName>,
        /// The longest job. Default: not managed.
        pub max_time: Option<TimeLimit>,
        /// Limits on all its jobs together. Default: not managed.
        pub limits: LimitsTable,
    }
}

table! {
    pub struct QosTable {
        /// What the QOS is for.
        pub description: Option<Description>,
        /// Jobs of a QOS with a higher number come first. Default: not managed.
        pub priority: Option<Count>,
        /// The longest job. Default: not managed.
        pub max_time: Option<TimeLimit>,
        /// Limits on all jobs in the QOS together. Default: not managed.
        pub limits: LimitsTable,
        /// Limits on each user's jobs in the QOS together. Default: not managed.
        pub per_user: LimitsTable,
    }
}

table! {
    pub struct LimitsTable {
        /// The most jobs running at once.
        pub running_jobs: Option<Count>,
        /// The most jobs running or waiting.
        pub submitted_jobs: Option<Count>,
        /// The most CPUs in use at once.
        pub cpus: Option<Count>,
        /// The most memory in use at once.
        pub memory: Option<Memory>,
        /// The most nodes in use at once.
        pub nodes: Option<Count>,
        /// The most GPUs in use at once.
        pub gpus: Option<Count>,
    }
}
