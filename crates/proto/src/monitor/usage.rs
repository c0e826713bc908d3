//! What jobs used: the agents measure it, the daemon keeps it, and `report` asks for it.

use host::disk::Stored;
use serde::{Deserialize, Serialize};

use super::Access;

pub const AGENT_SETTINGS: &str = "/etc/slurmyard/monitor/agent.json";
pub const DAEMON_SETTINGS: &str = "/etc/slurmyard/monitor/daemon.json";
/// On every machine, for all to read.
pub const REPORT_SETTINGS: &str = "/etc/slurmyard/monitor/report.json";
/// Where the prolog tells the agent of each job, in lines of `NAME=value`.
pub const NOTES: &str = "/run/slurmyard-jobs";

/// Takes a [`Batch`] from an agent.
pub const USAGE_PATH: &str = "/usage";
/// Takes a munge credential that holds a [`Question`], and gives a [`Batch`].
pub const REPORT_PATH: &str = "/report";
pub const MOST_JOBS_IN_QUESTION: usize = 5000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentSettings {
    pub access: Access,
    pub node: String,
    pub controllers: Vec<String>,
    /// How often it sends the figures of running jobs.
    pub send_seconds: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DaemonSettings {
    pub access: Access,
    /// Who may see every job; root always may.
    pub administrators: Vec<u32>,
    pub keep_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReportSettings {
    pub authority: String,
    pub controllers: Vec<String>,
    pub administrators: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub usage_of_jobs: Vec<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub usage: Vec<Usage>,
}

/// One run of one job on one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub job: u32,
    pub node: String,
    /// In milliseconds since 1970. It tells the runs of a requeued job apart.
    pub began_ms: u64,
    pub uid: Option<u32>,
    /// The job has left the node.
    pub is_final: bool,
    /// The time that these figures cover.
    pub seconds: f64,
    /// Of all the job's nodes, as Slurm writes it: `4(x2),1`.
    pub cpus_per_node: Option<String>,
    pub cpu_seconds: Option<f64>,
    pub memory_limit_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    pub peak_memory_with_cache_bytes: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub gpus: Vec<GpuUsage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUsage {
    pub index: u32,
    /// The mean of its samples, from 0 to 1.
    pub busy: Option<f64>,
    pub samples: u32,
    pub peak_memory_bytes: Option<u64>,
    pub memory_bytes: Option<u64>,
}

impl Stored for AgentSettings {
    const FORMAT: u64 = 1;
}

impl Stored for DaemonSettings {
    const FORMAT: u64 = 1;
}

impl Stored for ReportSettings {
    const FORMAT: u64 = 1;
}

impl Stored for Question {
    const FORMAT: u64 = 1;
}

impl Stored for Batch {
    const FORMAT: u64 = 1;
}
