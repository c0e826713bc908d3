//! The tables for users, groups, accounts and QOS.

use crate::read::{List, table};
use crate::values::*;

table! {
    pub struct UserTable {
        /// The user's number, which is also the gid of the user's own group. Default: the user's previous uid, else a
        /// free uid from 30000 to 59999.
        pub uid: Option<Id>,
        /// The user's previous name. The uid, the home and the Slurm associations, with their usage, pass to this name.
        pub renamed_from: Option<UnixName>,
        /// The user's other Unix groups.
        pub groups: List<UnixName>,
        /// The accounts that the user's jobs may be charged to. The first is the default account. Default:
        /// `["general"]`.
        pub accounts: List<AccountingName>,
        /// Public keys that may log in as the user.
        pub ssh_keys: List<SshKey>,
        /// The home folder. Default: `/home/NAME`.
        pub home: Option<Folder>,
        /// The login shell. Default: `"/bin/bash"`.
        pub shell: Option<FilePath>,
        /// Whether the user may use sudo, and log in to any node. Default: `false`.
        pub sudo: Option<bool>,
        /// The user's `AdminLevel` in Slurm. Default: not managed.
        pub admin: Option<AdminLevel>,
        ..association: AssociationKeys,
    }
}

table! {
    pub struct GroupTable {
        /// The group's number. Default: the group's previous gid, else a free gid from 30000 to 59999.
        pub gid: Option<Id>,
        /// The group's previous name. The gid passes to this name.
        pub renamed_from: Option<UnixName>,
    }
}

table! {
    pub struct AccountTable {
        /// The parent account. Default: `"root"`.
        pub parent: Option<AccountingName>,
        /// What the account is for.
        pub description: Option<Description>,
        /// The organization that the account belongs to.
        pub organization: Option<Description>,
        ..association: AssociationKeys,
    }
}

table! {
    pub struct AssociationKeys {
        /// The association's fair-share weight, relative to the others under the same parent. Default: not managed.
        pub fairshare: Option<Count>,
        /// The QOS that the association's jobs may use. Default: inherited from the parent account.
        pub qos: List<AccountingName>,
        /// The QOS of a job that names none. It must be among those allowed. Default: inherited from the parent
        /// account.
        pub default_qos: Option<AccountingName>,
        /// The longest time limit that a job may have. Default: not managed.
        pub max_time: Option<TimeLimit>,
        /// Limits on all of the association's jobs together. Default: not managed.
        pub limits: LimitsTable,
    }
}

table! {
    pub struct QosTable {
        /// What the QOS is for.
        pub description: Option<Description>,
        /// Jobs of a QOS with a higher number come first. Default: not managed.
        pub priority: Option<Count>,
        /// The longest time limit that a job may have. Default: not managed.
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
