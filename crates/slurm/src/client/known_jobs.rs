//! Every job that slurmctld remembers, ended or not.

use super::records::{Format, number, present};
use super::{Client, JobId, Result};

/// One job, task or component.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KnownJob {
    pub id: JobId,
    /// In seconds since 1970. A requeue sets it anew.
    pub submitted: u64,
    pub state: String,
    /// It has nodes, or had them when it ended.
    pub has_started: bool,
    pub can_requeue: bool,
    /// As in `afterok:7(unfulfilled),afterany:8_*(unfulfilled)`.
    pub dependency: String,
}

impl Client<'_> {
    /// Fails if slurmdbd can't read its table of jobs, though it may answer everything else.
    pub fn check_job_records(&self) -> Result<()> {
        let argv = ["sacct", "--allusers", "--allocations", "--jobs=1"];
        self.records(&argv, Format::Accounting, ["JobID"], |_| Ok(()))
            .map(drop)
    }

    pub fn known_jobs(&self) -> Result<Vec<KnownJob>> {
        let fields = [
            "JobArrayID",
            "SubmitTime",
            "State",
            "NodeList",
            "Requeue",
            "BatchFlag",
            "Dependency",
        ];
        let read = |[id, submitted, state, nodes, requeue, batch, dependency]: [&str; 7]| {
            Ok(KnownJob {
                id: id.into(),
                submitted: number(submitted)?,
                state: state.into(),
                has_started: present(nodes).is_some(),
                can_requeue: requeue != "0" && batch != "0",
                dependency: present(dependency).unwrap_or_default().into(),
            })
        };
        let argv = ["squeue", "--array", "--states=all"];
        self.records(&argv, Format::Names, fields, read)
    }
}
