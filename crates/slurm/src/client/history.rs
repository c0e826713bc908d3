//! The portal's view of a job, from the queue or from sacct.

use super::records::{Format, number, present};
use super::{Client, Job, Result};
use crate::hostlist;

const ENDED: &str = "--state=BF,CA,CD,DL,F,NF,OOM,PR,TO";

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

impl Client<'_> {
    /// Whether accounting knows where a job's output went, as it does from Slurm 24.05.
    pub fn accounts_for_output(&self) -> Result<bool> {
        let fields = self.run_checked(&["sacct", "--helpformat"])?.output.stdout;
        Ok(fields.split_whitespace().any(|field| field == "StdOut"))
    }

    /// Everybody's jobs that ended between these many seconds ago.
    pub fn ended_between(&self, from: u64, to: u64, has_output: bool) -> Result<Vec<JobRecord>> {
        let fields = [
            "JobIDRaw",
            "JobID",
            "UID",
            "User",
            "Account",
            "QOS",
            "Partition",
            "State",
            "ExitCode",
            "NodeList",
            "AllocTRES",
            "ReqTRES",
            "Submit",
            "Start",
            "End",
            "Timelimit",
            "JobName",
            "WorkDir",
            if has_output { "StdOut" } else { "Reservation" },
        ];
        let [from, to] = [("start", from), ("end", to)].map(|(end, ago)| match ago {
            0 => format!("--{end}time=now"),
            _ => format!("--{end}time=now-{ago}seconds"),
        });
        let argv = ["sacct", "--allusers", "--allocations", ENDED, &from, &to];
        self.records(&argv, Format::Accounting, fields, |fields| {
            from_sacct(fields, has_output)
        })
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

fn from_sacct(fields: [&str; 19], has_output: bool) -> Result<JobRecord, String> {
    let [
        id,
        shown_id,
        uid,
        user,
        account,
        qos,
        partition,
        state,
        exit,
        nodes,
        allocated,
        requested,
        submitted,
        started,
        ended,
        time_limit,
        name,
        directory,
        output,
    ] = fields;
    Ok(JobRecord {
        id: number(id)?,
        shown_id: shown_id.into(),
        uid: number(uid)?,
        user: user.into(),
        account: account.into(),
        qos: qos.into(),
        partition: partition.into(),
        // `CANCELLED by 2001`
        state: state.split(' ').next().unwrap_or_default().into(),
        exit: exit.into(),
        nodes: present(nodes).unwrap_or_default().into(),
        tres: present(allocated).unwrap_or(requested).into(),
        submitted: submitted.parse().ok(),
        started: started.parse().ok(),
        ended: ended.parse().ok(),
        time_limit: time_limit.into(),
        name: name.into(),
        directory: directory.into(),
        output: if has_output { output } else { "" }.into(),
        ..JobRecord::default()
    })
}
