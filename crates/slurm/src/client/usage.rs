//! What accounting knows of a job's allocation and its use of it.

use super::records::{Format, hosts, number};
use super::{Client, Result};

/// One run of a job: a requeued job has several.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AccountedRun {
    pub id: u32,
    pub shown_id: super::JobId,
    pub uid: u32,
    pub user: String,
    /// Only [`Client::past_tenancies`] fills `account`, `partition` and `mcs_label`.
    pub account: String,
    pub partition: String,
    pub mcs_label: String,
    pub name: String,
    /// Without the ` by 2001` of a cancelled job.
    pub state: String,
    pub started: Option<u64>,
    pub ended: Option<u64>,
    /// Excludes `suspended_seconds`.
    pub elapsed_seconds: u64,
    pub suspended_seconds: f64,
    pub time_limit_seconds: Option<u64>,
    pub cpus: u32,
    pub memory_bytes: Option<u64>,
    pub gpus: u32,
    pub nodes: Vec<String>,
    /// The CPU time of the steps that have ended. `None` where Slurm writes 0, which means unknown.
    pub cpu_seconds: Option<f64>,
    /// The sampled peak of the run's largest step. `None` where Slurm writes 0.
    pub peak_memory_bytes: Option<u64>,
}

impl Client<'_> {
    /// Every run of a job, an array, one task or a heterogeneous job.
    pub fn accounted_runs(&self, job: &str) -> Result<Vec<AccountedRun>> {
        #[rustfmt::skip]
        let fields = [
            "JobIDRaw", "JobID", "UID", "User", "JobName", "State", "Start", "End", "ElapsedRaw", "Suspended",
            "TimelimitRaw", "AllocTRES", "NodeList", "TotalCPU", "TRESUsageInTot",
        ];
        let argv = [
            "sacct",
            "--duplicates",
            "--noconvert",
            &format!("--jobs={job}"),
        ];
        let mut runs = Vec::<AccountedRun>::new();
        for row in self.records(&argv, Format::Accounting, fields, from_sacct)? {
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

    /// Fails if slurmdbd can't read its table of jobs, though it may answer everything else.
    pub fn check_job_records(&self) -> Result<()> {
        let argv = ["sacct", "--allusers", "--allocations", "--jobs=1"];
        self.records(&argv, Format::Accounting, ["JobID"], |_| Ok(()))
            .map(drop)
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

fn from_sacct(fields: [&str; 15]) -> Result<Row, String> {
    let [id, shown_id, uid, user, name, state, rest @ ..] = fields;
    let [started, ended, elapsed, suspended, rest @ ..] = rest;
    let [limit, allocated, nodes, cpu, used] = rest;
    if id.contains('.') {
        return Ok(Row::Step(resource(used, "mem").filter(|bytes| *bytes > 0)));
    }
    let count = |name| resource(allocated, name).unwrap_or(0) as u32;
    Ok(Row::Run(Box::new(AccountedRun {
        id: number(id)?,
        shown_id: shown_id.into(),
        uid: number(uid)?,
        user: user.into(),
        name: name.into(),
        state: state.split(' ').next().unwrap_or_default().into(),
        started: started.parse().ok(),
        ended: ended.parse().ok(),
        elapsed_seconds: number(elapsed)?,
        suspended_seconds: seconds(suspended).unwrap_or(0.0),
        time_limit_seconds: limit
            .parse::<u32>()
            .ok()
            .map(|minutes| u64::from(minutes) * 60),
        cpus: count("cpu"),
        memory_bytes: resource(allocated, "mem"),
        gpus: count("gres/gpu"),
        nodes: hosts(nodes)?,
        cpu_seconds: seconds(cpu).filter(|time| *time > 0.0),
        ..AccountedRun::default()
    })))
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
    use super::*;

    #[test]
    fn amounts_and_times() {
        let list = "billing=9,cpu=4,gres/gpu:a100=7,gres/gpu=2,mem=1.50G,vmem=1";
        let found = ["cpu", "gres/gpu", "mem", "node"].map(|name| resource(list, name));
        assert_eq!(found, [Some(4), Some(2), Some(1536 << 20), None]);
        let times = ["01:02.500", "1-01:00:01", "", "INVALID"].map(seconds);
        assert_eq!(times, [Some(62.5), Some(90_001.0), None, None]);
    }
}
