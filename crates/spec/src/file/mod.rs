//! The cluster file as it is written. The doc comments here become the reference page.
//!
//! A comment that ends in `Default: ...` or `Required.` fills the page's default column.

mod machines;
mod people;
mod site;

pub use machines::*;
pub use people::*;
pub use site::*;

use schemars::JsonSchema;

use crate::Os;
use crate::features::shares::ShareTable;
use crate::features::slurm_lines::LinesTable;
use crate::features::{
    backup, cloud, database, directory, elastic, failover, firewall, gce, grid, health, isolation,
    login, logs, mail, monitor, openstack, packages, portal, rest, secrets, services, software,
    time, verify,
};
use crate::read::{Named, Read, Reader, table};
use crate::tree::Node;
use crate::values::*;

table! {
    /// A slurmyard cluster file.
    pub struct File {
        /// The cluster as a whole.
        pub cluster: ClusterTable,
        /// Where machines come from. A file without a provider uses the sandbox. A cluster on SSH hosts may have
        /// nodesets on a cloud.
        pub providers: Named<Name, ProviderTable>,
        /// The machines that run services. With no `control` host, one named `ctl` is implied, except over SSH. The
        /// first control host takes `accounting` and `storage` if no other has them; a second control host is the
        /// backup controller. Only one host may have `accounting`. The keys from `cpus` on need the `compute` role,
        /// which makes the host a nodeset of one node, named after it.
        pub hosts: Named<HostName, HostTable>,
        /// Groups of identical compute nodes. The cluster needs at least one node.
        pub nodesets: Named<SlurmName, NodesetTable>,
        /// Slurm's queues. With none, `batch` over all nodesets is implied. Every nodeset must be in one.
        pub partitions: Named<PartitionName, PartitionTable>,
        /// The network topology, which Slurm uses to place a job's nodes close together. If any switch is declared,
        /// each node must be on exactly one.
        pub switches: Named<SlurmName, SwitchTable>,
        /// Unix users, each with a Unix group of their own name and number. System names such as `root` and `slurm` are
        /// refused. The keys from `fairshare` on apply to the user's association with each account.
        pub users: Named<UnixName, UserTable>,
        /// Unix groups. A group in a user's `groups` is created even without a table here.
        pub groups: Named<UnixName, GroupTable>,
        /// Slurm accounts, which jobs are charged to. An account in a user's `accounts` is created even without a table
        /// here.
        pub accounts: Named<AccountingName, AccountTable>,
        /// Slurm's qualities of service. `normal` always exists.
        pub qos: Named<AccountingName, QosTable>,
        /// Folders that every machine with a built-in role shares. Except over SSH, `/home` is implied, under the name `home`.
        pub shares: Named<Name, ShareTable>,
        /// What `image build` puts in an image, in addition to the packages of every role and nodeset.
        pub image: crate::features::image::ImageTable,
        /// Packages for every machine with a role. A nodeset's nodes have the `compute` role. Any name but those of the
        /// built-in roles declares a role of your own, which selects machines and does nothing else.
        pub roles: Named<AnyRole, PackagesTable>,
        /// Files to put on machines. Paths that slurmyard writes itself and paths on a share are refused.
        pub files: Named<Label, FileTable>,
        /// Scripts that set machines up. A hook runs as root once, and again when its text changes.
        pub hooks: Named<Label, HookTable>,
        /// Your own services, which systemd keeps running.
        pub services: Named<Name, services::ServiceTable>,
        /// Scripts that Slurm runs before a job.
        pub prolog: Named<Label, JobScriptTable>,
        /// Scripts that Slurm runs after a job.
        pub epilog: Named<Label, JobScriptTable>,
        /// How slurmyard repairs the nodes that it creates.
        pub fleet: elastic::FleetTable,
        /// The spending limit for burst nodes.
        pub budget: elastic::BudgetTable,
        /// The demand API of a cluster with `scheduler = "none"`.
        pub grid: grid::GridTable,
        /// The accounting database.
        pub database: database::DatabaseTable,
        /// How a second `control` host takes over from the first.
        pub failover: failover::FailoverTable,
        /// Secrets that are otherwise generated.
        pub secrets: secrets::SecretsTable,
        /// Backups of the queue, accounting and secrets.
        pub backup: backup::BackupTable,
        /// How machines get packages, and which versions they keep.
        pub packages: packages::PackageSourcesTable,
        /// More repositories of packages, such as the site's own.
        pub repositories: Named<Name, packages::RepositoryTable>,
        /// Where Slurm itself comes from.
        pub install: packages::InstallTable,
        /// What `scontrol reboot reason=reimage` does to a site's own nodes. Other providers ignore it.
        pub reimage: crate::features::reimage::ReimageTable,
        /// Users and groups from LDAP, through sssd.
        pub directory: directory::DirectoryTable,
        /// Environment modules, containers and shared software trees.
        pub software: software::SoftwareTable,
        /// Mail about jobs.
        pub mail: mail::MailTable,
        /// Resource limits for each user on a login host.
        pub login_limits: login::LoginLimitsTable,
        /// Time sync by chrony.
        pub time: time::TimeTable,
        /// A firewall on each machine, by its roles.
        pub firewall: firewall::FirewallTable,
        /// Slurm's REST API: slurmrestd, with JSON Web Tokens.
        pub rest: rest::RestTable,
        /// The labels of `isolate = "label"`, and who may carry each.
        pub tenants: Named<SlurmName, isolation::TenantTable>,
        /// Labels that a job puts on its nodes while it runs. A job carries a label with `--gres=NAME`, and avoids
        /// nodes that have the label with `--gres=no_NAME`.
        pub job_labels: Named<SlurmName, isolation::JobLabelTable>,
        /// Metrics and alerts, on the host with the `monitor` role.
        pub monitor: monitor::MonitorTable,
        /// Where finished jobs and the services' logs are sent.
        pub logs: logs::LogsTable,
        /// The web portal, on the host with the `portal` role.
        pub portal: portal::PortalTable,
        /// The thresholds that `verify` tests the hardware against.
        pub verify: verify::VerifyTable,
        /// The checks that keep a bad node out of service.
        pub health: health::HealthTable,
        /// Keys passed through to Slurm, in any letter case. They override slurmyard's defaults and
        /// are checked against the Slurm version of `os`. The few that slurmyard must own, such as
        /// `SlurmctldHost` and `AuthType`, are refused.
        pub slurm: SlurmTable,
        /// Environments. `--env NAME` applies that environment's overlay to the rest of the file.
        pub env: Overlays,
    }
}

table! {
    pub struct ClusterTable {
        /// The cluster's name. `--env staging` appends `-staging` to it. Required.
        pub name: Option<ClusterName>,
        /// The operating system of every machine. A sandbox fixes it at the first `up`. Default: `"debian-13"` in a
        /// sandbox; over SSH, the controller's operating system.
        pub os: Option<Os>,
        /// The entry of `[providers]` to use, so that environments can use different ones. Default: the only provider.
        pub provider: Option<Name>,
        /// Whether you must confirm each change by typing the cluster's name, or by passing it to `--confirm`. Default:
        /// `false`.
        pub protected: Option<bool>,
        /// With `"none"`, Slurm is not installed, and another scheduler requests machines through the demand API.
        /// Default: `"slurm"`.
        pub scheduler: Option<grid::Scheduler>,
    }
}

table! {
    pub struct ProviderTable {
        /// `"sandbox"` runs every machine as a container on this computer. `"ssh"` uses existing machines. `"gce"`
        /// creates VMs on Google Compute Engine, and `"openstack"` on OpenStack. Required.
        pub kind: Option<ProviderKind>,
        /// For a sandbox, the Debian mirror that images are built from.
        pub mirror: Option<Url>,
        /// For SSH, the user to log in as: root, or a user with sudo. Default: as in your SSH configuration.
        pub user: Option<Label>,
        /// For SSH, a file to use in place of your SSH configuration, relative to the cluster file.
        pub ssh_config: Option<String>,
        ..on_cloud: cloud::CloudProviderKeys,
        ..gce: gce::GceProviderKeys,
        ..openstack: openstack::OpenStackKeys,
    }
}

/// Slurm's own configuration keys, with their values.
pub type SlurmKeys = Named<String, Option<SlurmValue>>;

table! {
    pub struct SlurmTable {
        /// Keys of slurm.conf.
        pub conf: SlurmKeys,
        /// Keys of cgroup.conf.
        pub cgroup: SlurmKeys,
        /// Keys of slurmdbd.conf.
        pub dbd: SlurmKeys,
        /// Keys of acct_gather.conf.
        pub acct_gather: SlurmKeys,
        /// Keys of job_container.conf, for every node. A nodeset's `scratch` takes the place of `BasePath`.
        pub job_container: SlurmKeys,
        /// Keys of mpi.conf.
        pub mpi: SlurmKeys,
        /// Keys of oci.conf, which exists only if this table has a key.
        pub oci: SlurmKeys,
        /// Lines of plugstack.conf, which load SPANK plugins on every machine that has Slurm.
        pub plugstack: LinesTable,
        /// The whole of topology.conf, in place of `[switches]` and of the topology that a cloud reports.
        pub topology: LinesTable,
    }
}

/// A placeholder for `[env]`, whose overlays are applied to the tree before the tree is read.
#[derive(Default, JsonSchema)]
#[schemars(inline, with = "Named<EnvName, File>")]
pub struct Overlays;

impl Read for Overlays {
    fn read<'a>(_: Node<'a>, _: &mut Reader<'a, '_>) -> Option<Self> {
        Some(Self)
    }
}
