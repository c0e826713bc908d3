//! A row of sacct: its type, its columns, and the field that each column fills.

use super::columns::{Column, columns, or_empty, read_row};
use super::records::{Format, hosts, number};
use super::{Client, JobId, Result, unexpected};

/// One run of a job, as accounting has it. A requeued job has several. Each query fills only the fields that its
/// callers need.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AccountedRun {
    pub id: u32,
    /// As sacct shows it: `7`, `7+1` or `7_3`.
    pub shown_id: JobId,
    pub uid: u32,
    pub user: String,
    pub group: String,
    pub account: String,
    pub partition: String,
    pub qos: String,
    pub mcs_label: String,
    /// Users write `name`, `directory` and `output`.
    pub name: String,
    pub directory: String,
    pub output: String,
    /// Without the ` by 2001` of a cancelled job.
    pub state: String,
    pub exit_code: u32,
    pub signal: u32,
    /// In seconds since 1970, as are `started` and `ended`.
    pub submitted: u64,
    pub started: Option<u64>,
    pub ended: Option<u64>,
    /// Excludes `suspended_seconds`.
    pub elapsed_seconds: u64,
    pub suspended_seconds: f64,
    /// As sacct shows it, which may be `UNLIMITED` or `Partition_Limit`.
    pub time_limit: String,
    pub time_limit_seconds: Option<u64>,
    /// What the run was allocated, or else what it asked for if the query reads that.
    pub tres: String,
    pub cpus: u32,
    pub memory_bytes: Option<u64>,
    pub gpus: u32,
    pub nodes: Vec<String>,
    /// The CPU time of the steps that have ended. `None` where Slurm writes 0, which means unknown.
    pub cpu_seconds: Option<f64>,
    /// The sampled peak of the run's largest step. `None` where Slurm writes 0.
    pub peak_memory_bytes: Option<u64>,
}

columns! { |run: AccountedRun, text|
    NUMBER = "JobIDRaw" => run.id = number(text)?;
    ID = "JobID" => run.shown_id = text.into();
    UID = "UID" => run.uid = number(text)?;
    USER = "User" => run.user = text.into();
    GROUP = "Group" => run.group = text.into();
    ACCOUNT = "Account" => run.account = or_empty(text);
    PARTITION = "Partition" => run.partition = text.into();
    QOS = "QOS" => run.qos = text.into();
    MCS_LABEL = "McsLabel" => run.mcs_label = or_empty(text);
    NAME = "JobName" => run.name = text.into();
    DIRECTORY = "WorkDir" => run.directory = text.into();
    OUTPUT = "StdOut" => run.output = text.into();
    STATE = "State" => run.state = text.split(' ').next().unwrap_or(text).into();
    EXIT = "ExitCode" => (run.exit_code, run.signal) = exit(text)?;
    SUBMITTED = "Submit" => run.submitted = number(text)?;
    STARTED = "Start" => run.started = time(text)?;
    ENDED = "End" => run.ended = time(text)?;
    ELAPSED = "ElapsedRaw" => run.elapsed_seconds = number(text)?;
    SUSPENDED = "Suspended" => run.suspended_seconds = seconds(text).unwrap_or(0.0);
    TIME_LIMIT = "Timelimit" => run.time_limit = text.into();
    TIME_LIMIT_MINUTES = "TimelimitRaw" => run.time_limit_seconds = text.parse::<u32>().ok().map(|minutes| u64::from(minutes) * 60);
    ALLOCATED = "AllocTRES" => run.allocate(text);
    // Needs ALLOCATED earlier in the same query.
    REQUESTED = "ReqTRES" => if run.tres.is_empty() { run.tres = text.into() };
    CPUS = "AllocCPUS" => run.cpus = number(text)?;
    NODES = "NodeList" => run.nodes = hosts(text)?;
    CPU_TIME = "TotalCPU" => run.cpu_seconds = seconds(text).filter(|time| *time > 0.0);
    USED = "TRESUsageInTot" => run.peak_memory_bytes = peak_memory(text);
}

impl AccountedRun {
    fn allocate(&mut self, tres: &str) {
        let count = |name| resource(tres, name).unwrap_or(0) as u32;
        (self.cpus, self.gpus) = (count("cpu"), count("gres/gpu"));
        (self.memory_bytes, self.tres) = (resource(tres, "mem"), or_empty(tres));
    }
}

impl Client<'_> {
    /// Runs sacct for everybody's jobs, without their steps, and fills these columns of each run.
    pub(super) fn sacct<const N: usize>(
        &self,
        options: &[&str],
        columns: [Column<AccountedRun>; N],
    ) -> Result<Vec<AccountedRun>> {
        let argv = [&["sacct", "--allusers", "--allocations"], options].concat();
        let names = columns.each_ref().map(|column| column.name);
        self.records(&argv, Format::Accounting, names, |values| {
            read_row(&columns, values)
        })
    }
}

pub(super) fn peak_memory(used: &str) -> Option<u64> {
    resource(used, "mem").filter(|bytes| *bytes > 0)
}

fn exit(text: &str) -> Result<(u32, u32), String> {
    let (code, signal) = text.split_once(':').ok_or_else(|| unexpected(text))?;
    Ok((number(code)?, number(signal)?))
}

fn time(text: &str) -> Result<Option<u64>, String> {
    match text {
        "Unknown" | "None" => Ok(None),
        seconds => number(seconds).map(Some),
    }
}

/// The amount of one resource in a list like `cpu=4,mem=1.5G`.
fn resource(list: &str, name: &str) -> Option<u64> {
    let mut pairs = list.split(',');
    let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    let digits = value.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
    let power = "KMGTP"
        .find(|unit| value.ends_with(unit))
        .map_or(0, |index| index + 1);
    Some((digits.parse::<f64>().ok()? * 1024_f64.powi(power as i32)) as u64)
}

/// From `[D-][HH:]MM:SS[.mmm]`.
fn seconds(text: &str) -> Option<f64> {
    let parts = text.rsplit([':', '-']).zip([1.0, 60.0, 3600.0, 86_400.0]);
    parts
        .map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::super::tests::Canned;
    use super::*;

    #[test]
    fn a_steps_row_gives_its_run_only_a_peak() {
        let rows = "7¦7¦2001¦u¦a b¦CANCELLED by 2001¦90¦Unknown¦5¦00:00:00¦2¦cpu=4,mem=1G¦n[1-2]¦00:03.000¦¦\n\
            7.0¦7.0¦¦¦sh¦COMPLETED¦90¦95¦5¦00:00:00¦¦cpu=4¦n1¦00:03.000¦mem=2K¦\n";
        let slurm = Canned::default().prints("sacct", rows);
        let [run] = &Client::new(&slurm).accounted_runs("7").unwrap()[..] else {
            panic!("a step was taken for a run");
        };
        assert_eq!((&*run.state, run.ended, run.cpus), ("CANCELLED", None, 4));
        assert_eq!(
            (run.time_limit_seconds, run.peak_memory_bytes),
            (Some(120), Some(2048))
        );
    }

    #[test]
    fn amounts_and_times() {
        let list = "billing=9,cpu=4,gres/gpu:a100=7,gres/gpu=2,mem=1.50G,vmem=1";
        let found = ["cpu", "gres/gpu", "mem", "node"].map(|name| resource(list, name));
        assert_eq!(found, [Some(4), Some(2), Some(1536 << 20), None]);
        let times = ["01:02.500", "1-01:00:01", "", "INVALID"].map(seconds);
        assert_eq!(times, [Some(62.5), Some(90_001.0), None, None]);
    }
}
