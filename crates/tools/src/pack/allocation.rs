//! Listing and submitting allocations. An allocation is a batch job that runs nothing itself, and ends once idle.

use anyhow::{Context, Result, bail};
use host::command::Run;
use slurm::TimeLimit;
use slurm::client::launch::{self, JobOptions, Placeholder};
use slurm::client::{Client, Job, Output, Runner};

use super::Request;
use super::placement::Need;

/// One of the user's running or pending jobs that runs `hold.sh`. The ledger stores these.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Allocation {
    pub job: u32,
    /// Slurm's pending reason, or `None` if the job is running.
    pub waits_for: Option<String>,
    /// Allocated, or else asked for.
    pub cpus: u64,
    /// 0 where memory is not scheduled.
    pub memory_mib: u64,
    /// `u64::MAX` if there is no limit.
    pub seconds_allowed: u64,
    /// `u64::MAX` if there is no limit.
    pub seconds_left: u64,
}

/// The caller's allocations with this job name that can take commands, now or later.
pub fn list(name: &str) -> Result<Vec<Allocation>> {
    let jobs = Client::new(&CallersSlurm).usable_jobs(rustix::process::getuid().as_raw(), name)?;
    jobs.iter()
        .filter_map(|job| Allocation::of(job).transpose())
        .collect()
}

impl Allocation {
    /// `None` for a job that is ending.
    fn of(job: &Job) -> Result<Option<Self>> {
        let waits_for = match job.state.as_str() {
            "RUNNING" => None,
            "PENDING" => Some(job.reason.clone()),
            "CONFIGURING" => Some("its node is starting".to_owned()),
            _ => return Ok(None),
        };
        let amount = |name| {
            job.tres
                .split(',')
                .find_map(|entry| entry.strip_prefix(name))
        };
        let cpus = amount("cpu=").and_then(|count| count.parse().ok());
        let memory_mib = amount("mem=").map_or(Some(0), slurm::client::steps::mebibytes);
        let Some((cpus, memory_mib)) = cpus.zip(memory_mib) else {
            anyhow::bail!(
                "can't parse the TRES that squeue shows for job {}: {:?}",
                job.number,
                job.tres
            );
        };
        // A job that is past its limit has `INVALID` left.
        let seconds = |text| match slurm::parse_duration(text) {
            Ok(time) => time.as_secs(),
            Err(slurm::TimeError::Malformed) => 0,
            Err(_) => u64::MAX,
        };
        Ok(Some(Self {
            job: job.number,
            waits_for,
            cpus,
            memory_mib,
            seconds_allowed: seconds(&job.time_limit),
            seconds_left: seconds(&job.time_left),
        }))
    }
}

const HOLD: &str = include_str!("hold.sh");

/// The variables that locate Slurm's commands and their cluster.
pub const CLUSTER_VARIABLES: [&str; 4] =
    ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"];

/// Runs Slurm's commands with the caller's paths. An allocation outlives its caller, so it never gets the rest of the
/// caller's environment, which may have tokens.
pub struct CallersSlurm;

impl CallersSlurm {
    fn command(argv: &[String]) -> Run {
        let names = CLUSTER_VARIABLES.iter().chain(&["HOME", "USER"]);
        names.fold(Run::new(argv), |run, name| match std::env::var(name) {
            Ok(value) => run.env(name, &value),
            Err(_) => run,
        })
    }
}

impl Runner for CallersSlurm {
    fn run(
        &self,
        argv: &[String],
        env: &[(String, String)],
        stdin: &str,
    ) -> Result<Output, String> {
        local::for_client(
            Self::command(argv)
                .envs(env)
                .stdin(stdin.as_bytes())
                .output(),
        )
    }
}

/// Slurm's refusal of a job, because the user has reached a limit on submitted jobs.
#[derive(Debug)]
pub struct AtLimit(String);

impl std::fmt::Display for AtLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// The options that must match for an allocation to be reused.
fn job_options(request: &Request) -> JobOptions {
    JobOptions {
        partition: request.partition.clone(),
        reservation: None,
        account: request.account.clone(),
        qos: request.qos.clone(),
        mcs_label: request.mcs_label.clone(),
        gres: request.gres.clone(),
        constraint: request.constraint.clone(),
    }
}

/// The name of the jobs that can take this request. The 1 is the version of the protocol between `hold.sh` and
/// `step.sh`. The gid is included because it may decide the job's tenant.
pub fn job_name(request: &Request) -> String {
    let gid = rustix::process::getgid().as_raw();
    let options = job_options(request).arguments();
    let digest = host::disk::digest(format!("1 {gid} {options:?}").as_bytes());
    format!("pack-{digest:.10}")
}

pub fn make(request: &Request, need: &Need) -> Result<u32> {
    let cpus = request.allocation_cpus.unwrap_or(need.cpus);
    let (minutes, min_minutes) = time_limits(request, need)?;
    let (name, options) = (job_name(request), job_options(request));
    let (head, body) = HOLD.split_once('\n').unwrap_or_default();
    let script = format!("{head}\nset -- {}\n{body}", request.idle.as_secs());

    let mut seats = need.seats_in(cpus);
    loop {
        let placeholder = Placeholder {
            name: &name,
            options: &options,
            cpus,
            memory_mib: need.memory_mib.map(|mib| mib * seats),
            minutes,
            min_minutes,
        };
        let sbatch = CallersSlurm::command(&placeholder.sbatch());
        let output = sbatch.stdin(script.as_bytes()).output()?;
        let words = output.stderr.trim();
        if output.code == 0 {
            let job = launch::submitted_number(&output.stdout);
            return job.with_context(|| format!("sbatch printed no job id{}", output.last_words()));
        }
        let is_too_large =
            ["Memory", "MaxMem", "node configuration"].map(|phrase| words.contains(phrase));
        let refusal = format!("Slurm refused an allocation{}", output.last_words());
        if words.contains("SubmitJob") {
            bail!(AtLimit(refusal));
        } else if need.memory_mib.is_none() || seats == 1 || !is_too_large.contains(&true) {
            bail!(refusal);
        }
        // No node has the memory for that many commands, so ask for fewer.
        seats = seats * 3 / 4;
    }
}

/// A new allocation's time limit in minutes, and the least that Slurm may shorten it to.
fn time_limits(request: &Request, need: &Need) -> Result<(u64, Option<u64>)> {
    let least = need.seconds.map(|seconds| seconds.div_ceil(60));
    let minutes = match request.allocation_time {
        Some(time) => time.as_secs().div_ceil(60),
        None => match Client::new(&CallersSlurm).longest_time(request.partition.as_deref())? {
            TimeLimit::Minutes(most) if least > Some(most.into()) => {
                bail!("--time is longer than the partition's limit of {most} minutes")
            }
            TimeLimit::Minutes(most) => need.minutes_to_hold().min(most.into()),
            TimeLimit::Unlimited => need.minutes_to_hold(),
        },
    };
    Ok((minutes, least.map(|least| minutes.min(least + 1))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_has_its_jobs_size_and_time() {
        let read = |state: &str, tres: &str, left: &str| {
            Allocation::of(&Job {
                number: 7,
                state: state.into(),
                reason: "Resources".into(),
                tres: tres.into(),
                time_limit: "2:00:00".into(),
                time_left: left.into(),
                ..Default::default()
            })
        };
        let running = read("RUNNING", "cpu=2,mem=1.50G,node=1", "59:58");
        let expected = Allocation {
            job: 7,
            waits_for: None,
            cpus: 2,
            memory_mib: 1536,
            seconds_allowed: 7200,
            seconds_left: 3598,
        };
        assert_eq!(running.unwrap(), Some(expected));
        let waiting = read("PENDING", "cpu=1,node=1", "UNLIMITED");
        let waiting = waiting.unwrap().unwrap();
        assert_eq!(waiting.waits_for.as_deref(), Some("Resources"));
        assert_eq!((waiting.memory_mib, waiting.seconds_left), (0, u64::MAX));
        assert_eq!(read("COMPLETING", "cpu=1", "INVALID").unwrap(), None);
        assert!(read("RUNNING", "node=1", "1:00").is_err());
    }
}
