//! The files and messages among the command line, the controller daemon and the node agents.
//!
//! A message is one line of JSON, in an [`Envelope`]. A connection carries one request and its reply.

pub mod agent;
pub mod daemon;
pub mod demand;
pub mod directory;
pub mod health;
pub mod logs;
pub mod maintenance;
pub mod monitor;
pub mod paths;
mod platform;
pub mod portal;
pub mod reimage;
pub mod rollout;
pub mod tenants;
pub mod upgrade;

mod node_setups;
mod published;

use std::io::{BufRead, Read, Write};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use node_setups::{NodeSetups, placeholder};
pub use platform::{Cloud, Platform, Sandbox};
pub use published::{Budget, FleetConfig};

/// Where the daemon listens for agents, by TCP, and where they listen for its nudges, by UDP.
pub const PORT: u16 = 6815;
/// The name in every daemon's certificate.
pub const DAEMON_NAME: &str = "daemon.slurmyard.internal";
pub const CA_CERTIFICATE: &str = "/etc/slurmyard/ca.pem";
/// On control hosts only; likewise the next two.
pub const CA_KEY: &str = "/etc/slurmyard/fleet/ca.key";
pub const FLEET_CONFIG: &str = "/etc/slurmyard/fleet/fleet.json";
pub const NODE_SETUPS: &str = "/etc/slurmyard/fleet/nodes.json";
pub const AGENT_CONFIG: &str = "/etc/slurmyard/agent.json";

/// Starts the reason of a node that the fleet has taken out until it works.
pub const AUTO_DRAIN_PREFIX: &str = "slurmyard fleet: ";
/// Starts the reason of one that is out until it has another machine.
pub const REPLACE_PREFIX: &str = "slurmyard replaces it: ";

/// Starts the reason of every drain that `up` lifts.
pub const OUR_REASON: &str = "slurmyard: ";

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u64,
    message: T,
}

pub fn send(stream: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(&Envelope {
        version: VERSION,
        message,
    })?;
    line.push(b'\n');
    stream.write_all(&line)?;
    Ok(stream.flush()?)
}

/// A line of at most `limit` bytes.
pub fn read_line(stream: &mut impl BufRead, limit: u64) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    stream.take(limit).read_until(b'\n', &mut line)?;
    ensure!(
        line.ends_with(b"\n"),
        "the message was cut short, or is too long"
    );
    Ok(line)
}

pub fn decode<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    let Envelope { version, message } = serde_json::from_slice(line)?;
    ensure!(version <= VERSION, "the message is from a newer slurmyard");
    Ok(message)
}
