//! The tables for what a site adds: packages, files and scripts.

use crate::read::{List, table};
use crate::values::*;
use crate::{HookTime, ScriptScope, SecretSource};

table! {
    pub struct Ownership {
        /// The user that owns the path. Default: `"root"`.
        pub owner: Option<UnixName>,
        /// The group that owns the path. Default: `"root"`.
        pub group: Option<UnixName>,
    }
}

table! {
    pub struct PackagesTable {
        /// Packages to install.
        pub packages: List<Package>,
    }
}

table! {
    pub struct SelectorKeys {
        /// Selects the machines with any of these roles. Without `roles`, `nodesets` or `hosts`, every machine is
        /// selected.
        pub roles: List<AnyRole>,
        /// Also selects the nodes of these nodesets.
        pub nodesets: List<Name>,
        /// Also selects the hosts and nodes with these names.
        pub hosts: List<Name>,
    }
}

table! {
    pub struct FileTable {
        /// The file's path on the machine. Required.
        pub path: Option<FilePath>,
        /// The file's text. Give exactly one of `content`, `source` and `secret`.
        pub content: Option<String>,
        /// A file to copy, relative to the cluster file.
        pub source: Option<String>,
        /// A secret to write. `plan` never shows it.
        pub secret: Option<SecretSource>,
        /// The file's permissions. Default: `"0644"`, and `"0600"` for a secret.
        pub mode: Option<Mode>,
        ..ownership: Ownership,
        ..on: SelectorKeys,
    }
}

table! {
    pub struct ScriptKeys {
        /// The script. Without a `#!` line, the script runs in `/bin/sh` with `set -e`. Set either `run` or `source`.
        pub run: Option<String>,
        /// A file that holds the script, relative to the cluster file.
        pub source: Option<String>,
        /// Scripts with lower numbers run first, and scripts with equal numbers run in file order. Default: `50`.
        pub order: Option<Int<0, 1_000_000>>,
    }
}

table! {
    pub struct HookTable {
        /// Whether the hook runs before or after Slurm's services start on the machine. Default: `"before"`.
        pub when: Option<HookTime>,
        /// How long the script may run. Default: `"5m"`.
        pub timeout: Option<Duration>,
        ..script: ScriptKeys,
        ..on: SelectorKeys,
    }
}

table! {
    pub struct JobScriptTable {
        /// Where the script runs: on each node as root, for each task as the user, or once on the controller. Default:
        /// `"node"`.
        pub scope: Option<ScriptScope>,
        /// The nodesets whose nodes run the script. Not for the `controller` scope. Default: all.
        pub nodesets: List<Name>,
        ..script: ScriptKeys,
    }
}
