//! What a node's health checks demand, and what is kept of each run of `verify`.

use std::collections::BTreeMap;

use host::disk::Stored;
use serde::{Deserialize, Serialize};

/// On each node, a [`HealthConfig`].
pub const HEALTH_CONFIG: &str = "/etc/slurmyard/health.json";
/// Starts the reason of a node that is drained until its checks pass.
pub const UNHEALTHY: &str = "slurmyard health: ";

/// On the control host, a folder for each run, named by [`RunSummary::id`], with the next two in it.
pub const RUNS_DIR: &str = "/var/lib/slurmyard/cluster/verify";
/// A [`RunSummary`]. It is written last, so a folder without it is no run.
pub const SUMMARY_FILE: &str = "summary.json";
/// A page of up to a few MB that has no script and fetches nothing.
/// Serving the report needs `style-src 'unsafe-inline'; img-src data:`.
pub const REPORT_FILE: &str = "report.html";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HealthConfig {
    pub node: String,
    pub every_seconds: u64,
    /// Each must be a mount point that answers.
    pub shares: Vec<String>,
    /// Each must be writable, with `min_free_mib` free.
    pub disks: Vec<String>,
    pub min_free_mib: u64,
    /// What Slurm is told that the node has.
    pub memory_mib: Option<u64>,
    /// Each must be up, and as fast as `min_link_mbps`.
    pub links: Vec<String>,
    pub min_link_mbps: Option<u64>,
    /// Like `mlx5_0:1`.
    pub rdma_ports: Vec<String>,
    /// One for each GPU.
    pub gpu_files: Vec<String>,
    pub max_clock_skew_seconds: Option<u64>,
    pub scripts: Vec<HealthScript>,
    /// How long it may fail before it is given another machine, if it can be.
    pub replace_after_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HealthScript {
    pub name: String,
    /// For `sh -e`.
    pub run: String,
    pub timeout_seconds: u64,
    pub before_jobs: bool,
}

impl Stored for HealthConfig {
    const FORMAT: u64 = 1;
}

/// One run of `verify`, and what `verify --json` prints. Its text may come from nodes: escape it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    /// Like `20260131-093000-4f2a`, so ids sort by time. See [`is_run_id`].
    pub id: String,
    pub cluster: String,
    pub partition: String,
    /// In seconds since 1970.
    pub started: u64,
    pub seconds: f64,
    pub quick: bool,
    /// There is no finding.
    pub passed: bool,
    /// The nodes that were to be tested, as a hostlist.
    pub nodes: String,
    pub tests: Vec<TestResult>,
    pub findings: Vec<Finding>,
    /// What is worth knowing, and fails nothing.
    pub notes: Vec<String>,
    pub figures: Vec<Figure>,
    /// By node, what hpl-solo measured.
    pub gflops: BTreeMap<String, f64>,
    /// The id of the last good run of its kind, from which each figure's `before` comes.
    pub compared_with: Option<String>,
    /// The nodes that `--drain` drained.
    pub drained: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    /// `smoke`, `pingpong`, `pingmatrix`, `hpl-solo` or `hpl-all`.
    pub name: String,
    pub outcome: Outcome,
    /// One line: what it measured, or why it was skipped.
    pub detail: String,
    pub seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub test: String,
    pub culprit: Culprit,
    /// The node, a link's two ends, or all that are affected.
    pub nodes: Vec<String>,
    /// The culprit in words, like `node n3` or `link n1 - n4`.
    pub subject: String,
    pub problem: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Culprit {
    Node,
    Link,
    Switch,
    /// No one part: the fault is everywhere, or a test could not run.
    Cluster,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub test: String,
    pub name: String,
    pub value: f64,
    pub unit: String,
    /// Its value in the last good run.
    pub before: Option<f64>,
}

impl Stored for RunSummary {
    const FORMAT: u64 = 1;
}

/// Whether this has the form of a run's id, and so is safe in a path.
pub fn is_run_id(text: &str) -> bool {
    text.len() == 20 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}
