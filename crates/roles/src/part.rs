//! The list of a cluster's parts, and what each part may contribute.
//!
//! To add a service, give its module a `PART` with the fields that it needs, and list that in [`PARTS`].

use host::{Desired, File};
use spec::{Cluster, Machine};

use crate::identity::{directory, login, privileged_groups, ssh, users};
use crate::monitoring::{health, logs, metrics};
use crate::site::{custom, reinstall, scratch, services, software, standalone};
use crate::slurm::config::Settings;
use crate::slurm::{
    backup, daemons, database, job_environment, job_scripts, log_files, mail, munge, rest,
};
use crate::system::{drivers, firewall, kernel_limits, packages, shares, time};
use crate::{DesiredCluster, Inputs, Limitation, fleet, image, isolation, portal};

/// This is the order of the resources within a stage, and of the keys in slurm.conf.
/// Reordering those keys can restart slurmctld on every live cluster.
const PARTS: &[Part] = &[
    packages::PART,
    time::PART,
    drivers::PART,
    firewall::PART,
    kernel_limits::PART,
    // Frees ids that the users may need.
    privileged_groups::ON_CLOUD,
    users::ACCOUNTS,
    shares::PART,
    users::HOMES,
    directory::PART,
    // Acts only where the directory has added sssd.
    privileged_groups::ON_SITE,
    // A service's user may own files.
    services::USERS,
    custom::FILES,
    log_files::PART,
    job_environment::PART,
    scratch::PART,
    job_scripts::PART,
    software::PART,
    login::PART,
    fleet::power::PART,
    mail::PART,
    image::PART,
    munge::PART,
    ssh::PART,
    rest::PART,
    database::PART,
    daemons::PART,
    isolation::PART,
    health::PART,
    metrics::PART,
    logs::PART,
    portal::PART,
    fleet::reboot::PART,
    reinstall::PART,
    fleet::grid::PART,
    fleet::PART,
    backup::PART,
    standalone::PART,
    services::UNITS,
    custom::HOOKS,
];

/// One service or feature. Each function checks for itself whether the file and the machine call for it.
pub(crate) struct Part {
    /// Whether the cluster has this part at all.
    pub applies_to: fn(&Cluster) -> bool,
    /// Adds one machine's resources, after those of the earlier parts.
    pub add: fn(&Inputs<'_>, &Machine<'_>, &mut Desired),
    /// Like `add`, for a part that needs the files which are rendered once for all machines.
    pub add_with_shared: fn(&DesiredCluster<'_>, &Machine<'_>, &mut Desired),
    /// Sets defaults in slurm.conf, which the site's own settings override.
    pub slurm_conf: fn(&Inputs<'_>, &mut Settings),
    /// Files that the controller daemon reads as it starts. With any, each control host runs the daemon.
    pub daemon_files: fn(&Inputs<'_>) -> Vec<File>,
    /// Files that a node's agent reads, and rereads when they change. With any, the node runs the agent.
    pub agent_files: fn(&Inputs<'_>, &Machine<'_>) -> Vec<File>,
    /// The secrets to generate, each with its key.
    pub secrets: fn(&Cluster) -> Vec<(String, Generated)>,
    /// Why a machine can't have what the file asks for. Any such error stops `up`.
    pub preflight_errors: fn(&Inputs<'_>, &Machine<'_>) -> Vec<String>,
    /// The production defaults that this cluster has to do without.
    pub limitations: fn(&Inputs<'_>) -> Vec<Limitation>,
}

impl Part {
    /// Applies to every cluster, and contributes nothing.
    pub const EMPTY: Self = Self {
        applies_to: |_| true,
        add: |_, _, _| (),
        add_with_shared: |_, _, _| (),
        slurm_conf: |_, _| (),
        daemon_files: |_| Vec::new(),
        agent_files: |_, _| Vec::new(),
        secrets: |_| Vec::new(),
        preflight_errors: |_, _| Vec::new(),
        limitations: |_| Vec::new(),
    };
}

/// The parts that this cluster has, in order.
pub(crate) fn parts(cluster: &Cluster) -> impl Iterator<Item = &'static Part> {
    PARTS.iter().filter(move |part| (part.applies_to)(cluster))
}

/// A kind of secret that `up` generates.
pub enum Generated {
    /// Random hexadecimal text.
    Token,
    /// A certificate from the cluster's CA, for a client or a server of this DNS name. See [`crate::Secrets::key_of`].
    Certificate(String),
}

pub fn generated_secrets(cluster: &Cluster) -> Vec<(String, Generated)> {
    Vec::from_iter(parts(cluster).flat_map(|part| (part.secrets)(cluster)))
}
