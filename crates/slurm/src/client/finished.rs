//! The jobs that ended in a span of time, from sacct, in the form that is sent to the log server.

use super::records::{Format, hosts, number, present};
use super::{Client, Result, unexpected};

/// One run of a job: a requeued job has several.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct FinishedJob {
    pub job_id: u32,
    /// As sacct shows it: `7`, `7+1` or `7_3`.
    pub shown_id: super::JobId,
    pub user: String,
    pub group: String,
    pub account: String,
    pub partition: String,
    pub qos: String,
    pub mcs_label: String,
    pub state: String,
    pub exit_code: u32,
    pub signal: u32,
    /// In seconds since 1970, as are `started` and `ended`.
    pub submitted: u64,
    pub started: Option<u64>,
    pub ended: u64,
    pub elapsed_seconds: u64,
    pub time_limit_minutes: Option<u64>,
    pub cpus: u64,
    pub tres: String,
    pub nodes: Vec<String>,
    /// Users write this, and the next.
    pub name: String,
    pub directory: String,
}

impl Client<'_> {
    /// The runs that ended from `from` to `to`, in seconds since 1970.
    pub fn finished_between(&self, from: u64, to: u64) -> Result<Vec<FinishedJob>> {
        let argv = [
            "sacct",
            "--allusers",
            "--allocations",
            "--duplicates",
            // With states, sacct goes by the end, and so also finds jobs that were never eligible.
            "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO",
            &format!("--starttime=uts{from}"),
            &format!("--endtime=uts{to}"),
        ];
        let fields = [
            "JobIDRaw",
            "JobID",
            "User",
            "Group",
            "Account",
            "Partition",
            "QOS",
            "McsLabel",
            "State",
            "ExitCode",
            "Submit",
            "Start",
            "End",
            "ElapsedRaw",
            "TimelimitRaw",
            "AllocCPUS",
            "AllocTRES",
            "NodeList",
            "JobName",
            "WorkDir",
        ];
        let all = self.records(&argv, Format::Accounting, fields, from_sacct)?;
        Ok(all.into_iter().flatten().collect())
    }

    /// How many messages the controller has yet to hand to accounting.
    pub fn accounting_backlog(&self) -> Result<u64> {
        self.run_checked(&["sdiag"])?.parse(|text| {
            let mut lines = text.lines();
            let size = lines.find_map(|line| line.strip_prefix("DBD Agent queue size:"));
            number(size.ok_or_else(|| unexpected(text))?.trim())
        })
    }
}

fn from_sacct(fields: [&str; 20]) -> Result<Option<FinishedJob>, String> {
    let [
        id,
        shown_id,
        user,
        group,
        account,
        partition,
        qos,
        label,
        rest @ ..,
    ] = fields;
    let [
        state,
        exit,
        submitted,
        started,
        ended,
        elapsed,
        limit,
        rest @ ..,
    ] = rest;
    let [cpus, tres, nodes, name, directory] = rest;
    let Ok(ended) = ended.parse() else {
        return Ok(None);
    };
    let (exit_code, signal) = exit.split_once(':').ok_or_else(|| unexpected(exit))?;
    Ok(Some(FinishedJob {
        job_id: number(id)?,
        shown_id: shown_id.into(),
        user: user.into(),
        group: group.into(),
        account: account.into(),
        partition: partition.into(),
        qos: qos.into(),
        mcs_label: present(label).unwrap_or_default().into(),
        // Without the ` by 2001` of a cancelled job.
        state: state.split(' ').next().unwrap_or(state).into(),
        exit_code: number(exit_code)?,
        signal: number(signal)?,
        submitted: number(submitted)?,
        started: started.parse().ok(),
        ended,
        elapsed_seconds: number(elapsed)?,
        time_limit_minutes: limit.parse().ok(),
        cpus: number(cpus)?,
        tres: tres.into(),
        nodes: hosts(nodes)?,
        name: name.into(),
        directory: directory.into(),
    }))
}
