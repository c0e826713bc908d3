//! Making an allocation: a batch job that only waits to fall idle.

use anyhow::{Context, Result, bail};
use host::command::Run;
use slurm::TimeLimit;
use slurm::client::{Client, Output, Runner};

use super::Request;
use super::placement::Need;

const HOLD: &str = include_str!("hold.sh");

/// The variables by which Slurm's commands are found, and find their cluster.
pub const CLUSTER_VARIABLES: [&str; 4] =
    ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"];

/// Slurm's commands as the caller has them. An allocation outlives its caller, so it never gets the
/// rest of that environment, with its tokens.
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
    fn run(&self, argv: &[String], env: &[(String, String)]) -> Result<Output, String> {
        local::for_client(Self::command(argv).envs(env).output())
    }
}

/// Slurm refuses another job for as long as the user has this many.
#[derive(Debug)]
pub struct AtLimit(String);

impl std::fmt::Display for AtLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// The options in which two allocations must agree to stand in for each other.
fn kind(request: &Request) -> Vec<String> {
    let options = [
        ("partition", &request.partition),
        ("account", &request.account),
        ("qos", &request.qos),
        ("mcs-label", &request.mcs_label),
        ("gres", &request.gres),
        ("constraint", &request.constraint),
    ];
    let given =
        |(name, value): (&str, &Option<String>)| Some(format!("--{name}={}", value.as_ref()?));
    options.into_iter().filter_map(given).collect()
}

/// The name of the jobs that can take this request. The 1 is the version of what `hold.sh` and
/// `step.sh` share. A job has its maker's group, which may decide its tenant.
pub fn job_name(request: &Request) -> String {
    let gid = rustix::process::getgid().as_raw();
    let digest = host::disk::digest(format!("1 {gid} {:?}", kind(request)).as_bytes());
    format!("pack-{digest:.10}")
}

pub fn make(request: &Request, need: &Need) -> Result<u32> {
    let cpus = request.allocation_cpus.unwrap_or(need.cpus);
    let mut argv =
        Vec::from(["sbatch", "--parsable", "--no-requeue", "--nodes=1"].map(String::from));
    argv.extend(kind(request));
    argv.extend(time_options(request, need)?);
    argv.extend([
        format!("--job-name={}", job_name(request)),
        format!("--cpus-per-task={cpus}"),
    ]);
    argv.extend(["--ntasks=1", "--chdir=/", "--output=/dev/null"].map(String::from));
    let (head, body) = HOLD.split_once('\n').unwrap_or_default();
    let script = format!("{head}\nset -- {}\n{body}", request.idle.as_secs());

    let mut seats = need.seats_in(cpus);
    loop {
        let memory = need.memory_mib.map(|mib| format!("--mem={}M", mib * seats));
        let sbatch = CallersSlurm::command(&argv).args(&memory);
        let output = sbatch.stdin(script.as_bytes()).output()?;
        let words = output.stderr.trim();
        if output.code == 0 {
            let mut lines = output.stdout.lines().rev();
            let job = lines.find_map(|line| line.split(';').next()?.trim().parse().ok());
            return job.with_context(|| format!("sbatch gave no job id{}", output.last_words()));
        }
        let is_too_large = ["Memory", "MaxMem", "node configuration"].map(|it| words.contains(it));
        let refusal = format!("Slurm refused an allocation{}", output.last_words());
        if words.contains("SubmitJob") {
            bail!(AtLimit(refusal));
        } else if memory.is_none() || seats == 1 || !is_too_large.contains(&true) {
            bail!(refusal);
        }
        // No node has the memory for that many, so fewer will share it.
        seats = seats * 3 / 4;
    }
}

fn time_options(request: &Request, need: &Need) -> Result<Vec<String>> {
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
    // The minimum lets Slurm fit it into a gap, or under a QOS's limit.
    let least = least.map(|least| format!("--time-min={}", minutes.min(least + 1)));
    Ok([format!("--time={minutes}")]
        .into_iter()
        .chain(least)
        .collect())
}
