//! The queue in detail, for those who watch it.

use super::records::{Format, hosts, number, present};
use super::{Client, Result};

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct QueuedJob {
    /// A plain number, even for an array's task.
    pub id: u32,
    /// As squeue shows it: `7`, `7+1`, `7_3`, or `7_[4-9]` for the waiting part of an array.
    pub shown_id: super::JobId,
    pub uid: u32,
    pub user: String,
    pub group: String,
    pub account: String,
    pub qos: String,
    /// A waiting job may list several, with commas.
    pub partition: String,
    pub mcs_label: String,
    /// `PENDING`, `RUNNING`, `SUSPENDED`, `COMPLETING` and so on.
    pub state: String,
    /// Slurm's word for why it waits.
    pub reason: String,
    pub nodes: Vec<String>,
    /// What it has, or else asks for: `cpu=4,mem=1G,node=1,gres/gpu=1`.
    pub tres: String,
    /// In seconds since 1970. For a waiting job, the start is Slurm's estimate.
    pub submitted: Option<u64>,
    pub started: Option<u64>,
    /// As Slurm writes it.
    pub time_limit: String,
    /// Users write this, and the next.
    pub name: String,
    pub directory: String,
    pub admin_comment: String,
    /// The file of its standard output, which may hold patterns like `%j`.
    pub output: String,
    pub dependency: String,
}

impl Client<'_> {
    /// Every job that has not finished.
    pub fn queue(&self) -> Result<Vec<QueuedJob>> {
        let fields = [
            "JobID",
            "JobArrayID",
            "UserID",
            "UserName",
            "GroupName",
            "Account",
            "QOS",
            "Partition",
            "MCSLabel",
            "State",
            "Reason",
            "NodeList",
            "tres-alloc",
            "SubmitTime",
            "StartTime",
            "TimeLimit",
            "Name",
            "WorkDir",
            "admin_comment",
            "STDOUT",
            "Dependency",
        ];
        self.records(&["squeue"], Format::Names, fields, from_squeue)
    }
}

fn from_squeue(fields: [&str; 21]) -> Result<QueuedJob, String> {
    let [
        id,
        shown_id,
        uid,
        user,
        group,
        account,
        qos,
        partition,
        mcs_label,
        state,
        reason,
        nodes,
        tres,
        submitted,
        started,
        time_limit,
        name,
        directory,
        admin_comment,
        output,
        dependency,
    ] = fields;
    let text = |text| present(text).unwrap_or_default().to_owned();
    Ok(QueuedJob {
        id: number(id)?,
        shown_id: shown_id.into(),
        uid: number(uid)?,
        user: user.into(),
        group: group.into(),
        account: text(account),
        qos: text(qos),
        partition: partition.into(),
        mcs_label: text(mcs_label),
        state: state.into(),
        reason: reason.into(),
        nodes: hosts(nodes)?,
        tres: text(tres),
        submitted: submitted.parse().ok(),
        started: started.parse().ok(),
        time_limit: time_limit.into(),
        name: name.into(),
        directory: directory.into(),
        admin_comment: text(admin_comment),
        output: text(output),
        dependency: text(dependency),
    })
}
