//! The portal's settings, and the daemon's feed to it.

use host::disk::Stored;
use serde::{Deserialize, Serialize};
use slurm::client::history::JobRecord;

/// The account of the process that faces the network.
pub const USER: &str = "slurmyard-portal";
/// Every user may read it.
pub const CONFIG: &str = "/etc/slurmyard/portal/portal.json";
pub const CERTIFICATE: &str = "/etc/slurmyard/portal/web.pem";
pub const KEY: &str = "/etc/slurmyard/portal/web.key";
/// By these the daemon knows the portal.
pub const CLIENT_CERTIFICATE: &str = "/etc/slurmyard/portal/client.pem";
pub const CLIENT_KEY: &str = "/etc/slurmyard/portal/client.key";
pub const CLIENT_NAME: &str = "portal.slurmyard.internal";
pub const AUTHORITY: &str = "/etc/slurmyard/portal/ca.pem";
/// Only root may read it.
pub const OIDC_SECRET: &str = "/etc/slurmyard/portal/oidc.secret";
/// Only the front may connect to it.
pub const BROKER_SOCKET: &str = "/run/slurmyard-portal/broker.sock";
/// On the hosts where users log in.
pub const ENTRANCE: &str = "/etc/slurmyard/portal-entrance.json";
/// On control hosts.
pub const FEED_CONFIG: &str = "/etc/slurmyard/feed.json";
pub const FEED_PORT: u16 = 6812;

/// The name under which systemd hands the front a file of root's.
pub fn credential(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PortalConfig {
    pub cluster: String,
    pub entrance: Entrance,
    /// The file gives the URL, so it is not a guess.
    pub has_url: bool,
    /// How the other machines reach its host.
    pub address: String,
    pub controllers: Vec<String>,
    pub admins: Vec<String>,
    pub admin_groups: Vec<String>,
    pub least_uid: u32,
    pub session_seconds: u64,
    pub history_days: u32,
    /// Slurm's `PrivateData` is set, so users don't learn who holds other nodes.
    pub is_private: bool,
    pub submit: bool,
    pub terminal: bool,
    pub files: Option<Files>,
    pub apps: Vec<App>,
    pub oidc: Option<Oidc>,
    pub partitions: Vec<Partition>,
    /// Each with its nodes, as a hostlist.
    pub nodesets: Vec<(String, String)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entrance {
    pub cluster_id: String,
    pub host: String,
    /// Apps are at the next one.
    pub port: u16,
    pub url: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Files {
    /// Beside the user's home.
    pub folders: Vec<String>,
    pub max_upload: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub name: String,
    pub title: String,
    pub description: String,
    /// For bash.
    pub script: String,
    pub strips_prefix: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub scopes: Vec<String>,
    pub user_claim: String,
    pub domain: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub name: String,
    pub is_default: bool,
    pub max_time: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeedConfig {
    pub history_days: u32,
}

impl Stored for PortalConfig {
    const FORMAT: u64 = 1;
}

impl Stored for Entrance {
    const FORMAT: u64 = 1;
}

impl Stored for FeedConfig {
    const FORMAT: u64 = 1;
}

/// Starts a connection to the daemon.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// Answered with [`Update`]s.
    Follow,
    /// Answered with the kept runs of `verify`.
    Runs,
    /// Answered with one run's page, if it is kept.
    Report(String),
}

/// The daemon sends these for as long as the portal listens. Each holds only what is new to that connection.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Queue {
        /// All of them, if any has changed.
        nodes: Option<Vec<Node>>,
        changed: Vec<JobRecord>,
        /// The ids of all jobs in the queue, if they have changed.
        present: Option<Vec<u32>>,
        events: Vec<Event>,
    },
    QueueProblem(String),
    Finished(Vec<JobRecord>),
    HistoryProblem(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// Like `idle+drain`.
    pub state: String,
    pub reason: Option<String>,
    pub cpus: u32,
    pub allocated_cpus: u32,
    pub memory_mib: u64,
    /// Like `user:u1`, if its jobs keep others off it.
    pub tenant: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: u64,
    pub node: String,
    pub text: String,
}
