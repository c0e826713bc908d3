//! The portal's view of a job, from the queue or from sacct.

use super::accounted::*;
use super::records::{Format, number};
use super::{Client, Job, Result};
use crate::hostlist;

const END_STATES: &str = "--state=BF,CA,CD,DL,F,NF,OOM,PR,TO";

/// A job as the portal shows it, and as the portal's feed carries it. The fields are those of [`Job`], except that
/// `id` is the plain number and `shown_id` is the id.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct JobRecord {
    pub id: u32,
    pub shown_id: super::JobId,
    pub uid: u32,
    pub user: String,
    pub account: String,
    pub qos: String,
    pub partition: String,
    pub state: String,
    pub reason: String,
    /// `code:signal`, once it has ended.
    pub exit: String,
    /// A hostlist.
    pub nodes: String,
    pub tres: String,
    pub submitted: Option<u64>,
    pub started: Option<u64>,
    pub ended: Option<u64>,
    pub time_limit: String,
    pub name: String,
    pub directory: String,
    pub output: String,
    pub dependency: String,
    pub admin_comment: String,
}

impl From<&Job> for JobRecord {
    fn from(job: &Job) -> Self {
        let job = job.clone();
        Self {
            id: job.number,
            shown_id: job.id,
            uid: job.uid,
            user: job.user,
            account: job.account,
            qos: job.qos,
            partition: job.partition,
            state: job.state,
            reason: job.reason,
            exit: String::new(),
            nodes: hostlist::fold(&job.nodes),
            tres: job.tres,
            submitted: Some(job.submitted),
            started: job.started,
            ended: None,
            time_limit: job.time_limit,
            name: job.name,
            directory: job.directory,
            output: job.output,
            dependency: job.dependency,
            admin_comment: job.admin_comment,
        }
    }
}

impl From<AccountedRun> for JobRecord {
    fn from(run: AccountedRun) -> Self {
        Self {
            id: run.id,
            shown_id: run.shown_id,
            uid: run.uid,
            user: run.user,
            account: run.account,
            qos: run.qos,
            partition: run.partition,
            state: run.state,
            exit: format!("{}:{}", run.exit_code, run.signal),
            nodes: hostlist::fold(&run.nodes),
            tres: run.tres,
            submitted: Some(run.submitted),
            started: run.started,
            ended: run.ended,
            time_limit: run.time_limit,
            name: run.name,
            directory: run.directory,
            output: run.output,
            ..Self::default()
        }
    }
}

impl Client<'_> {
    /// Whether accounting knows where a job's output went, as it does from Slurm 24.05.
    pub fn accounts_for_output(&self) -> Result<bool> {
        let fields = self.run_checked(&["sacct", "--helpformat"])?.output.stdout;
        Ok(fields.split_whitespace().any(|field| field == "StdOut"))
    }

    /// Everybody's jobs that ended between these many seconds ago.
    pub fn ended_between(&self, from: u64, to: u64, has_output: bool) -> Result<Vec<JobRecord>> {
        // Reading the id again changes nothing, and stands in for a column that this Slurm lacks.
        let output = if has_output { OUTPUT } else { ID };
        let columns = [
            NUMBER, ID, UID, USER, ACCOUNT, QOS, PARTITION, STATE, EXIT, NODES, ALLOCATED,
            REQUESTED, SUBMITTED, STARTED, ENDED, TIME_LIMIT, NAME, DIRECTORY, output,
        ];
        let [from, to] = [("start", from), ("end", to)].map(|(end, ago)| match ago {
            0 => format!("--{end}time=now"),
            _ => format!("--{end}time=now-{ago}seconds"),
        });
        let runs = self.sacct(&[END_STATES, &from, &to], columns)?;
        Ok(runs.into_iter().map(JobRecord::from).collect())
    }

    /// The caller's own job whose batch script is this file, if there is one from the last `seconds`.
    pub fn job_of_script(&self, script: &str, seconds: u64) -> Result<Option<u32>> {
        let read = |[id, command]: [&str; 2]| {
            let id = id.split(['_', '+']).next().unwrap_or_default();
            command.contains(script).then(|| number(id)).transpose()
        };
        let argv = ["squeue", "--me", "--states=all"];
        let mut found = self.records(&argv, Format::Names, ["JobArrayID", "Command"], read)?;
        // slurmctld forgets a job some minutes after its end.
        if found.iter().all(Option::is_none) {
            let since = format!("--starttime=now-{seconds}seconds");
            let argv = ["sacct", "--allocations", &since];
            found = self.records(&argv, Format::Accounting, ["JobID", "SubmitLine"], read)?;
        }
        Ok(found.into_iter().flatten().next())
    }
}
