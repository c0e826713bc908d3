//! Queries of accounting: the runs of jobs, and whether slurmdbd works.

pub use super::accounted::AccountedRun;
use super::accounted::*;
use super::columns::read_row;
use super::records::{Format, number};
use super::{Client, Result, unexpected};

impl Client<'_> {
    /// Every run of a job, an array, one task or a heterogeneous job, with what the run was allocated and used.
    pub fn accounted_runs(&self, job: &str) -> Result<Vec<AccountedRun>> {
        let columns = [
            NUMBER,
            ID,
            UID,
            USER,
            NAME,
            STATE,
            STARTED,
            ENDED,
            ELAPSED,
            SUSPENDED,
            TIME_LIMIT_MINUTES,
            ALLOCATED,
            NODES,
            CPU_TIME,
            USED,
        ];
        let read = |values: [&str; 15]| match values {
            [step, .., used] if step.contains('.') => Ok(Row::Step(peak_memory(used))),
            _ => Ok(Row::Run(Box::new(read_row(&columns, values)?))),
        };
        let argv = [
            "sacct",
            "--duplicates",
            "--noconvert",
            &format!("--jobs={job}"),
        ];
        let names = columns.each_ref().map(|column| column.name);
        let mut runs = Vec::<AccountedRun>::new();
        for row in self.records(&argv, Format::Accounting, names, read)? {
            match (row, runs.last_mut()) {
                (Row::Run(run), _) => runs.push(*run),
                (Row::Step(peak), Some(run)) => {
                    run.peak_memory_bytes = run.peak_memory_bytes.max(peak)
                }
                (Row::Step(_), None) => {}
            }
        }
        Ok(runs)
    }

    /// Every run that had nodes at any time from `since`, which is in any form that sacct takes.
    pub fn runs_since(&self, since: &str) -> Result<Vec<AccountedRun>> {
        let columns = [
            ID, USER, ACCOUNT, PARTITION, MCS_LABEL, STATE, NODES, STARTED, ENDED,
        ];
        let mut runs = self.sacct(&["--duplicates", &format!("--starttime={since}")], columns)?;
        runs.retain(|run| run.started.is_some() && !run.nodes.is_empty());
        Ok(runs)
    }

    /// The runs that ended from `from` to `to`, in seconds since 1970, with the fields that the log server keeps.
    pub fn finished_between(&self, from: u64, to: u64) -> Result<Vec<AccountedRun>> {
        let options = [
            "--duplicates",
            // With states, sacct goes by the end, and so also finds jobs that were never eligible.
            "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO",
            &format!("--starttime=uts{from}"),
            &format!("--endtime=uts{to}"),
        ];
        let columns = [
            NUMBER,
            ID,
            USER,
            GROUP,
            ACCOUNT,
            PARTITION,
            QOS,
            MCS_LABEL,
            STATE,
            EXIT,
            SUBMITTED,
            STARTED,
            ENDED,
            ELAPSED,
            TIME_LIMIT_MINUTES,
            ALLOCATED,
            CPUS,
            NODES,
            NAME,
            DIRECTORY,
        ];
        let mut runs = self.sacct(&options, columns)?;
        runs.retain(|run| run.ended.is_some());
        Ok(runs)
    }

    /// How many messages the controller has yet to hand to accounting.
    pub fn accounting_backlog(&self) -> Result<u64> {
        self.run_checked(&["sdiag"])?.parse(|text| {
            let mut lines = text.lines();
            let size = lines.find_map(|line| line.strip_prefix("DBD Agent queue size:"));
            number(size.ok_or_else(|| unexpected(text))?.trim())
        })
    }

    /// Whether slurmctld has an association in which this user may submit jobs.
    pub fn takes_jobs_of(&self, user: &str) -> Result<bool> {
        let only = format!("users={user}");
        let reply = self.run_checked(&["scontrol", "show", "assoc_mgr", "flags=assoc", &only])?;
        let is_open = |association: &str| {
            association.contains(&format!("UserName={user}("))
                && !association.contains("GrpSubmitJobs=0(")
        };
        Ok(reply.output.stdout.split("ClusterName=").any(is_open))
    }

    /// Fails if slurmdbd can't read its table of jobs, though it may answer everything else.
    pub fn check_job_records(&self) -> Result<()> {
        self.sacct(&["--jobs=1"], [ID]).map(drop)
    }

    /// Succeeds if slurmdbd and its database answer.
    pub fn ping_accounting(&self) -> Result<()> {
        let argv = ["sacctmgr", "--noheader", "show", "account", "root"];
        let reply = self.run_checked(&argv)?;
        match reply.output.stdout.contains("root") {
            true => Ok(()),
            false => Err(reply.failure()),
        }
    }
}

enum Row {
    Run(Box<AccountedRun>),
    /// A step, with its peak memory.
    Step(Option<u64>),
}
