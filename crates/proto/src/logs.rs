//! The log server: how machines reach it, what they send, and what a search asks and finds.
//!
//! A host with the `portal` role has a [`Server`] at [`SEARCH_SETTINGS`] if the cluster ships logs.
//! `ops::logs::search(&Server, &Search) -> Result<Hits>` runs a search. It blocks for up to a
//! minute, so asynchronous code calls it on a thread that may block. It does not ask who wants to know.

use host::disk::Stored;
use serde::{Deserialize, Serialize};

/// A [`Server`] that may be searched. Only root can read it; likewise the next two.
pub const SEARCH_SETTINGS: &str = "/etc/slurmyard/logs-search.json";
/// A [`Shipping`], on every machine.
pub const SHIPPING_SETTINGS: &str = "/etc/slurmyard/logs.json";
/// A [`Gate`], on the host with the `logs` role.
pub const GATE_SETTINGS: &str = "/etc/slurmyard/logs-gate.json";

/// The name in the certificate of the `logs` role's server.
pub const SERVER_NAME: &str = "logs.slurmyard.internal";
/// The most hits that one search returns.
pub const MOST_HITS: u32 = 1000;

/// OpenSearch or Elasticsearch. It holds a secret, and so has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    /// Where to connect, if the URL's name is only that of a certificate.
    pub address: Option<String>,
    /// The only authorities to trust, in PEM. Otherwise the system's are.
    pub authority: Option<String>,
    pub login: Option<Login>,
    /// Starts the name of each of the cluster's indices.
    pub prefix: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Login {
    Password { user: String, password: String },
    ApiKey(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shipping {
    pub server: Server,
    pub cluster: String,
    pub machine: String,
    pub every_seconds: u64,
    /// Only the controller has this. It also ships finished jobs, and looks after the indices.
    pub upkeep: Option<Upkeep>,
}

/// For how many seconds each kind is kept; `None` is for ever.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Upkeep {
    pub keep_logs: Option<u64>,
    pub keep_jobs: Option<u64>,
}

/// The only way in to the `logs` role's server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Gate {
    /// In PEM; likewise the key.
    pub certificate: String,
    pub key: String,
    /// The server's port, on a loopback address that only it and the gate have.
    pub port: u16,
    pub prefix: String,
    pub passwords: Vec<(Right, String)>,
}

/// Each is a user of the gate, under its [`Right::user`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Append,
    Search,
    Everything,
}

impl Right {
    pub fn user(self) -> &'static str {
        match self {
            Self::Append => "shipper",
            Self::Search => "portal",
            Self::Everything => "admin",
        }
    }
}

/// A search of the service logs. What is left out does not narrow it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// Words that must all be in the message. There are no operators.
    pub text: String,
    pub host: Option<String>,
    /// A unit without `.service`, like `slurmctld`, or `kernel`.
    pub service: Option<String>,
    /// In seconds since 1970; likewise the next.
    pub since: Option<u64>,
    pub until: Option<u64>,
    /// Up to [`MOST_HITS`]. Without it, 100.
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hits {
    /// How many lines match, counted up to 10,000.
    pub total: u64,
    /// The newest first.
    pub lines: Vec<Line>,
}

/// One entry of a machine's journal. Users can write to that, so all of it is their text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    /// Like `2026-01-31T23:59:59.123456Z`.
    #[serde(rename = "@timestamp")]
    pub time: String,
    pub cluster: String,
    pub host: String,
    pub service: String,
    /// syslog's: 3 is an error, 4 a warning, 6 information.
    pub priority: u8,
    /// Whose process wrote it.
    pub uid: Option<u32>,
    pub message: String,
}

impl Stored for Server {
    const FORMAT: u64 = 1;
}

impl Stored for Shipping {
    const FORMAT: u64 = 1;
}

impl Stored for Gate {
    const FORMAT: u64 = 1;
}
