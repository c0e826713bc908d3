//! Between an agent and the daemon, over TLS, from a privileged port.
//!
//! A daemon serves the agents of the release before its own, as [`crate::upgrade`] lays down.

use std::net::{IpAddr, Ipv4Addr};

use fleet::Condition;
use host::Desired;
use host::disk::Stored;
use serde::{Deserialize, Serialize};

/// Asks for the daemon's own binary, in a way that curl can.
pub const GET_BINARY: &str = "GET /slurmyard HTTP/";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentConfig {
    /// The control hosts' addresses, the primary first.
    pub controllers: Vec<String>,
    pub notice: Notice,
    /// There is no Slurm, so a notice goes to the daemon.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_grid: bool,
}

/// Where a machine learns that it is about to be taken away.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Notice {
    /// This file appears.
    File(String),
    /// Google's metadata server.
    Gce(Ipv4Addr, u16),
}

impl Stored for AgentConfig {
    const FORMAT: u64 = 1;
}

/// What a file server needs to export its shares to the fleet's machines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExportsConfig {
    /// The control hosts' addresses, the primary first.
    pub controllers: Vec<String>,
    pub directories: Vec<String>,
}

impl ExportsConfig {
    pub const PATH: &str = "/etc/slurmyard/exports.json";
    /// Kept on disk, so that a server which reboots serves its nodes before the daemon answers.
    pub const EXPORTS: &str = "/etc/exports.d/slurmyard-nodes.exports";
    /// Root is not squashed: with the munge key, root on any of the cluster's machines is root on all.
    pub const OPTIONS: &str = "rw,sync,no_subtree_check,no_root_squash";
}

impl Stored for ExportsConfig {
    const FORMAT: u64 = 1;
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    /// The daemon tells who asks by the address. Only the same `nonce` may ask twice, having lost the reply.
    Join {
        nonce: String,
    },
    Beat(Beat),
    /// A file server asks where the fleet's machines are.
    Addresses,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Beat {
    /// These two must be what its certificate says.
    pub node: String,
    pub machine: String,
    pub condition: Condition,
    /// The digest of the set-up that it last applied whole.
    pub applied: Option<String>,
    /// The digest of one that it is applying, or has just failed to, and why.
    pub attempted: Option<String>,
    pub error: Option<String>,
    /// The digest of the agent's binary.
    #[serde(default)]
    pub build: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Joined(Identity),
    Addresses(Vec<IpAddr>),
    Noted {
        /// When to beat again.
        seconds: u64,
        /// The digest of the daemon's binary.
        build: String,
        update: Option<Update>,
        /// Slurm waits for the node to register, and will not ask it to.
        must_register: bool,
    },
    /// The other controller is in charge.
    Standby,
    /// The cloud has no such machine. A disk that has moved to another must join again.
    Stranger,
    Refused(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub node: String,
    pub machine: String,
    /// Both in PEM.
    pub certificate: String,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Update {
    /// Grows with each that is published.
    pub generation: u64,
    pub digest: String,
    pub desired: Desired,
}
