//! Paths on the cluster's machines that both the roles and the providers need.

/// slurmctld's `StateSaveLocation`, unless a backup controller shares it.
pub const SLURMCTLD_STATE: &str = "/var/spool/slurmctld";
/// MariaDB's data folder.
pub const MARIADB_DATA: &str = "/var/lib/mysql";
/// Prometheus's and Alertmanager's data.
pub const MONITOR_DATA: &str = "/var/lib/slurmyard-monitor";
/// OpenSearch's data.
pub const OPENSEARCH_DATA: &str = "/var/lib/slurmyard-opensearch";
/// Appears in a sandbox's machine that is about to be preempted.
pub const SANDBOX_NOTICE: &str = "/run/slurmyard-preempted";
/// Where a controller has the cloud's credentials, if the file supplies them.
pub const CLOUD_CREDENTIALS: &str = "/etc/slurmyard/cloud-credentials.json";
/// Notes who has had a job on an isolated node since its last cleaning. Like /var/tmp, it outlives a reboot.
pub const TENANT_USERS: &str = "/var/spool/slurmyard-tenants";
/// The one script that Slurm runs for each key, such as `Prolog`.
pub const JOB_SCRIPTS: &str = "/etc/slurmyard/job-scripts";
