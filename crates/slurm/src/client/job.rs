//! A job in slurmctld's queue.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::JobId;

/// One job, array task or heterogeneous component, as squeue lists it.
///
/// A queue can hold 50,000 jobs, so each query of [`super::Client`] fetches only some fields, and names them in its
/// comment. The other fields keep their defaults. Only the fields of [`super::Client::jobs`] are serialized: they are
/// the stored form of a parked job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub user: String,
    /// Empty without accounting.
    pub account: String,
    /// Empty without accounting. From Slurm 24.11, a waiting job may list several, with commas.
    pub qos: String,
    /// A waiting job may list several, with commas: see [`Job::partitions`].
    #[serde(rename = "partitions")]
    #[serde(serialize_with = "split_at_commas")]
    #[serde(deserialize_with = "join_with_commas")]
    pub partition: String,
    /// `PENDING`, `RUNNING`, `COMPLETING` and so on.
    pub state: String,
    /// The nodes allocated to the job.
    pub nodes: Vec<String>,
    /// The nodes that the job requires or excludes by name.
    pub named_nodes: Vec<String>,
    /// The names of the licences that the job asks for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub licenses: Vec<String>,
    /// The names in the job's `--constraint`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// The GRES that the job asks for, without counts: `gpu` or `gpu:a100`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<String>,
    /// Empty if the job has no label. `None` if the label was not fetched, or not stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcs_label: Option<String>,

    /// Slurm's plain job number. Nodes and `scontrol notify` know a job only by this; other commands need `id`.
    #[serde(skip)]
    pub number: u32,
    #[serde(skip)]
    pub uid: u32,
    /// Slurm's word for why the job waits.
    #[serde(skip)]
    pub reason: String,
    #[serde(skip)]
    pub is_batch: bool,
    /// True for a batch job that was not submitted with `--no-requeue`.
    #[serde(skip)]
    pub can_requeue: bool,
    /// Where the batch script runs, or the job's `srun` or `salloc`.
    #[serde(skip)]
    pub host: String,
    #[serde(skip)]
    pub cpus: u32,
    /// What the job was allocated, or else asks for: `cpu=4,mem=1G,node=1,gres/gpu=1`.
    #[serde(skip)]
    pub tres: String,
    /// In seconds since 1970. A requeue resets this time.
    #[serde(skip)]
    pub submitted: u64,
    /// In seconds since 1970, the earliest time at which the job may start.
    #[serde(skip)]
    pub eligible: Option<u64>,
    /// In seconds since 1970. For a waiting job, Slurm's estimate.
    #[serde(skip)]
    pub started: Option<u64>,
    /// As Slurm writes it: `2:00:00` or `UNLIMITED`.
    #[serde(skip)]
    pub time_limit: String,
    /// As Slurm writes it. `INVALID` for a job that is past its limit.
    #[serde(skip)]
    pub time_left: String,
    /// Chosen by the user, and so untrusted.
    #[serde(skip)]
    pub name: String,
    /// The working directory. Chosen by the user, and so untrusted.
    #[serde(skip)]
    pub directory: String,
    #[serde(skip)]
    pub admin_comment: String,
    /// The path of the job's standard output, which may hold patterns like `%j`.
    #[serde(skip)]
    pub output: String,
    /// As in `afterok:7(unfulfilled),afterany:8_*(unfulfilled)`.
    #[serde(skip)]
    pub dependency: String,
}

impl Job {
    /// Whether the job has yet to start, or to start again.
    pub fn is_waiting(&self) -> bool {
        matches!(
            self.state.as_str(),
            "PENDING"
                | "REQUEUED"
                | "REQUEUE_FED"
                | "REQUEUE_HOLD"
                | "RESV_DEL_HOLD"
                | "SPECIAL_EXIT"
        )
    }

    /// Whether the job has its nodes, and waits for them to boot.
    pub fn is_configuring(&self) -> bool {
        self.state == "CONFIGURING"
    }

    /// Whether the job has nodes, or had them when it ended.
    pub fn has_started(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        names_in(&self.partition)
    }
}

fn names_in(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter_map(super::records::present)
}

fn split_at_commas<S: Serializer>(list: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(names_in(list))
}

fn join_with_commas<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(Vec::<String>::deserialize(deserializer)?.join(","))
}
