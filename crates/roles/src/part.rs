//! What a service may add to a cluster, each in the place where it belongs.

use host::{Desired, File};
use spec::{Cluster, JobScript, Machine};

use crate::Inputs;
use crate::Limitation;
use crate::fleet::grid;
use crate::isolation;
use crate::monitoring::health;
use crate::monitoring::logs;
use crate::monitoring::metrics;
use crate::portal;
use crate::slurm::config::Settings;

/// In the order of their resources and their job scripts.
pub(crate) const PARTS: [&dyn Part; 7] = [
    &isolation::Isolation,
    &health::Health,
    &metrics::Monitor,
    &logs::Logs,
    &portal::Portal,
    &crate::fleet::reboot::Reboots,
    &crate::site::reinstall::Reimage,
];

pub(crate) fn parts(cluster: &Cluster) -> &'static [&'static dyn Part] {
    match cluster.has_slurm() {
        true => &PARTS,
        false => &[&grid::Grid],
    }
}

pub(crate) trait Part: Sync {
    fn add(&self, _inputs: &Inputs<'_>, _machine: &Machine<'_>, _out: &mut Desired) {}

    fn slurm_conf(&self, _inputs: &Inputs<'_>, _conf: &mut Settings) {}

    /// They run before the site's own.
    fn prologs(&self, _cluster: &Cluster) -> Vec<JobScript> {
        Vec::new()
    }

    /// They run after the site's own.
    fn epilogs(&self, _cluster: &Cluster) -> Vec<JobScript> {
        Vec::new()
    }

    /// What the daemon reads as it starts. With any, each control host runs it.
    fn daemon_files(&self, _inputs: &Inputs<'_>) -> Vec<File> {
        Vec::new()
    }

    /// What the agent reads, and reads again when it changes. With any, the node runs it.
    fn agent_files(&self, _inputs: &Inputs<'_>, _node: &Machine<'_>) -> Vec<File> {
        Vec::new()
    }

    /// The secrets to generate, each with its key.
    fn secrets(&self, _cluster: &Cluster) -> Vec<(String, Generated)> {
        Vec::new()
    }

    /// Why this machine can't have what the file asks for.
    fn preflight_errors(&self, _inputs: &Inputs<'_>, _machine: &Machine<'_>) -> Vec<String> {
        Vec::new()
    }

    fn limitations(&self, _inputs: &Inputs<'_>) -> Vec<Limitation> {
        Vec::new()
    }
}

pub enum Generated {
    /// Random hexadecimal text.
    Token,
    /// From the cluster's authority, for a client or a server of this DNS name. See [`crate::Secrets::key_of`].
    Certificate(String),
}

pub fn generated_secrets(cluster: &Cluster) -> Vec<(String, Generated)> {
    parts(cluster)
        .iter()
        .flat_map(|part| part.secrets(cluster))
        .collect()
}
