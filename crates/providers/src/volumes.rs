//! The directories that a provider must keep on volumes of their own.

use proto::paths;
use spec::{Cluster, Machine, Role};

/// The directories, each with a name, whose data must outlive this machine.
pub fn lasting_directories(
    cluster: &Cluster,
    machine: &Machine<'_>,
) -> Vec<(&'static str, &'static str)> {
    let all = [
        (Role::Control, "cluster", host::STATE_DIR),
        (Role::Control, "slurmctld", paths::SLURMCTLD_STATE),
        (Role::Accounting, "mysql", paths::MARIADB_DATA),
        (Role::Monitor, "monitor", paths::MONITOR_DATA),
        (Role::Logs, "opensearch", paths::OPENSEARCH_DATA),
    ];
    let held = all
        .into_iter()
        .filter(|(role, ..)| cluster.host_with(*role) == Some(machine.name));
    held.map(|(_, name, path)| (name, path)).collect()
}
