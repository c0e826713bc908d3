//! What `slurmyard report JOB --json` prints. Run it as the user who asks: it refuses another's job.
//!
//! What is unknown is `null`, never 0. An efficiency is what was used over what was allocated, from 0 to about 1.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// One for each task of an array, part of a heterogeneous job, and run of a requeued one. The oldest run is first.
    pub jobs: Vec<JobReport>,
    /// Over all of them.
    pub efficiency: Efficiency,
    /// For the last run, or for all of an array's tasks.
    pub advice: Vec<Advice>,
    /// Why some figures are missing or rough.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobReport {
    /// A plain number, even for an array's task.
    pub id: u32,
    /// `7`, `7_3` or `7+1`.
    pub shown_id: slurm::client::JobId,
    pub name: String,
    pub user: String,
    /// `RUNNING`, `COMPLETED`, `OUT_OF_MEMORY` and so on.
    pub state: String,
    /// In seconds since 1970.
    pub started: Option<u64>,
    pub ended: Option<u64>,
    /// How long it has run.
    pub seconds: f64,
    pub time_limit_seconds: Option<u64>,
    /// What it was allocated, on all its nodes; likewise the next two.
    pub cpus: u32,
    pub memory_bytes: Option<u64>,
    pub gpus: u32,
    pub cpu_seconds: Option<f64>,
    /// The sum of its nodes' peaks.
    pub peak_memory_bytes: Option<u64>,
    pub efficiency: Efficiency,
    pub source: Source,
    pub nodes: Vec<NodeReport>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Efficiency {
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    pub gpu: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The agents measured it.
    Cgroups,
    /// Slurm's accounting, which knows nothing of single nodes.
    Accounting,
    #[default]
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub cpu_seconds: Option<f64>,
    /// Without the page cache, which the kernel gives back when memory is short.
    pub peak_memory_bytes: Option<u64>,
    pub peak_memory_with_cache_bytes: Option<u64>,
    /// At least this much; likewise the next.
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub efficiency: Efficiency,
    pub gpus: Vec<super::usage::GpuUsage>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    /// The option of sbatch to change, like `--mem`.
    pub option: String,
    /// Whole sentences, which name it too.
    pub text: String,
}
