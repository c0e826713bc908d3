//! What differs between Slurm's releases. Their configuration keys are in [`crate::keys`].

use super::Version;

impl Version {
    /// The oldest release that this crate knows.
    pub const OLDEST: Self = Self::new(22, 5);
    /// The newest release that this crate knows. Later ones are taken to behave like it.
    pub const NEWEST: Self = Self::new(26, 5);

    /// Whether `scontrol reconfigure` starts fresh daemons, so that it can add and remove nodes
    /// and change plugins.
    pub fn reconfigure_restarts_daemons(self) -> bool {
        self >= Self::new(23, 11)
    }

    /// The oldest release whose daemons and commands this one's daemons still talk to.
    pub fn oldest_peer(self) -> Self {
        let reach = if self >= Self::new(24, 11) { 3 } else { 2 };
        (0..reach).fold(self, |release, _| match (release.major, release.minor) {
            (23, 11) => Self::new(23, 2),
            (23, 2) => Self::new(22, 5),
            (22, 5) => Self::new(21, 8),
            // From 23.11 on, there is one every May and November.
            (year, 11) => Self::new(year, 5),
            (year, _) => Self::new(year.saturating_sub(1), 11),
        })
    }

    /// Whether cloud nodes that are off are shown without `PrivateData=cloud`.
    pub fn shows_cloud_nodes(self) -> bool {
        self >= Self::new(23, 2)
    }

    /// Whether `sacctmgr load` is quick with thousands of users, once slurmctld has registered.
    pub fn loads_users_quickly(self) -> bool {
        self >= Self::new(23, 11)
    }

    /// Whether it passes cloud nodes' addresses along with messages that nodes forward to each other.
    pub fn forwards_cloud_addresses(self) -> bool {
        self >= Self::new(23, 11)
    }

    /// Whether a submit script can give a job any MCS label, which Slurm then keeps apart.
    pub fn has_free_labels(self) -> bool {
        self >= Self::new(24, 11)
    }

    /// What stands before a resource's name in a job's request.
    pub fn gres_prefix(self) -> &'static str {
        if self >= Self::new(23, 11) {
            "gres/"
        } else {
            "gres:"
        }
    }

    /// Whether job_container.conf takes `Shared` and `Dirs`.
    pub fn jobs_see_later_mounts(self) -> bool {
        self >= Self::new(23, 2)
    }

    /// Whether cgroup.conf takes `CgroupPlugin=disabled`.
    pub fn has_cgroup_plugin_disabled(self) -> bool {
        self >= Self::new(24, 5)
    }
}

/// The daemons keep their sockets, identity and credentials across any reconfigure.
const ALWAYS_RESTART: &[&str] = &[
    "AuthAltParameters",
    "AuthAltTypes",
    "AuthInfo",
    "AuthType",
    "ClusterName",
    "CredType",
    "SlurmctldPidFile",
    "SlurmctldPort",
    "SlurmdPidFile",
    "SlurmdPort",
    "SlurmdUser",
    "SlurmUser",
    "TLSParameters",
    "TLSType",
];

/// Read once per process: plugins, the size of tables, and where state is kept.
const RESTART_UNLESS_RECONFIGURE_DOES: &[&str] = &[
    "AccountingStorageEnforce",
    "AccountingStorageHost",
    "AccountingStoragePort",
    "AccountingStorageTRES",
    "AccountingStorageType",
    "AcctGatherEnergyType",
    "AcctGatherFilesystemType",
    "AcctGatherInterconnectType",
    "AcctGatherProfileType",
    "BurstBufferType",
    "CoreSpecPlugin",
    "GresTypes",
    "JobAcctGatherType",
    "JobCompType",
    "JobContainerType",
    "JobSubmitPlugins",
    "MCSParameters",
    "MCSPlugin",
    "MaxJobCount",
    "MaxNodeCount",
    "NodeFeaturesPlugins",
    "NodeName",
    "PluginDir",
    "PriorityType",
    "ProctrackType",
    "RoutePlugin",
    "SchedulerType",
    "SelectType",
    "SelectTypeParameters",
    "SlurmctldHost",
    "SlurmctldParameters",
    "SlurmdSpoolDir",
    "StateSaveLocation",
    "SwitchType",
    "TaskPlugin",
    "TopologyPlugin",
];

/// Whether a change to this slurm.conf key needs the daemons restarted, not just reconfigured.
/// `NodeName` stands for node lines. Where only some of a key's values need it, the answer is yes.
pub fn needs_restart(key: &str, version: Version) -> bool {
    let listed = |keys: &[&str]| keys.iter().any(|name| name.eq_ignore_ascii_case(key));
    listed(ALWAYS_RESTART)
        || (!version.reconfigure_restarts_daemons() && listed(RESTART_UNLESS_RECONFIGURE_DOES))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::{ConfFile, Lookup, lookup};

    #[test]
    fn node_lines_need_a_restart_only_on_old_releases() {
        assert!(needs_restart("NodeName", Version::new(23, 2)));
        assert!(!needs_restart("NodeName", Version::new(23, 11)));
    }

    #[test]
    fn ports_always_need_a_restart_and_limits_never() {
        for version in [Version::OLDEST, Version::NEWEST] {
            assert!(needs_restart("slurmctldport", version));
            assert!(!needs_restart("DefMemPerCPU", version));
        }
    }

    #[test]
    fn a_release_reaches_back_two_and_later_three() {
        let oldest = |release: &str| {
            release
                .parse::<Version>()
                .unwrap()
                .oldest_peer()
                .to_string()
        };
        assert_eq!(
            ["23.11", "24.05", "24.11", "26.05"].map(oldest),
            ["22.05", "23.02", "23.02", "24.11"]
        );
    }

    #[test]
    fn every_listed_key_exists() {
        for key in ALWAYS_RESTART.iter().chain(RESTART_UNLESS_RECONFIGURE_DOES) {
            let found = lookup(ConfFile::Slurm, key, Version::NEWEST);
            assert_ne!(found, Lookup::Unknown, "{key}");
        }
    }
}
