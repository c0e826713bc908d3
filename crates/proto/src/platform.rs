//! What a provider tells the roles about where a cluster runs.

use std::collections::HashMap;

/// What the provider tells about where the cluster runs.
#[derive(Debug, Clone, Default)]
pub struct Platform {
    /// By machine, how the others reach it.
    pub addresses: HashMap<String, String>,
    /// By machine, the operator's SSH connection to it. Empty in a sandbox.
    pub logins: HashMap<String, host::Login>,
    /// In a rehearsal too, whose machines are a sandbox's.
    pub sandbox: Option<Sandbox>,
    pub cloud: Option<Cloud>,
}

/// Where some or all of the machines are.
#[derive(Debug, Clone, Default)]
pub struct Cloud {
    /// The ranges that its machines' addresses are in, like `10.0.0.0/16`.
    pub networks: Vec<String>,
    /// The metadata server's address and port.
    pub metadata: Option<(std::net::Ipv4Addr, u16)>,
    /// The longest that any nodeset's request may wait in the cloud's queue, in seconds.
    pub queue_seconds: u64,
    /// The cloud reports its machines' physical placement, from which the daemon writes topology.conf.
    pub tells_topology: bool,
}

#[derive(Debug, Clone)]
pub struct Sandbox {
    /// A directory that all machines see, with a directory for each share.
    pub shares_dir: String,
    /// The public key with which `slurmyard ssh` logs in as anyone.
    pub operator_key: Option<String>,
}
