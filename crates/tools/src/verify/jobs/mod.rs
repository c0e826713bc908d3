//! Runs scripts as Slurm jobs, through `srun`, so that nothing has to be on a shared disk.

mod follow;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use host::command::Run;
use host::parallel::locked;
use slurm::client::benchmarks::PartitionTerms;
use slurm::client::launch::{self, JobOptions};
use slurm::client::{Client, Node, Output, Runner};

use super::{Request, Test};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Slurm's commands with the caller's own environment, where a site has its paths and modules.
pub struct CallersSlurm(Vec<(String, String)>);

pub struct Launcher {
    pub slurm: CallersSlurm,
    run_id: String,
    options: JobOptions,
    max_minutes: Option<u64>,
    time_limit: Option<Duration>,
    queue_timeout: Duration,
    silence_timeout: Duration,
    guard: Child,
    last_snapshot: Mutex<Option<Arc<Snapshot>>>,
}

#[derive(Clone)]
pub struct Job {
    pub test: Test,
    pub nodes: Vec<String>,
    /// For `srun`.
    pub options: Vec<String>,
    pub script: &'static str,
    pub args: Vec<String>,
    /// Every task's standard input. It is sent once one has started.
    pub input: Vec<u8>,
    pub time_limit: Duration,
    /// The arguments for running the job on one node, to find the node on which it fails.
    pub args_alone: Option<Vec<String>>,
}

pub struct JobResult {
    pub ending: Ending,
    pub stdout: String,
    /// From when the input was sent to when the next line came.
    pub exchange: Option<(SystemTime, SystemTime)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Done,
    /// Slurm rejected the job, which is no node's fault.
    Refused(String),
    /// With Slurm's reason.
    NeverStarted(String),
    /// The job was ended by its time limit or by preemption, which is no node's fault.
    CutShort(&'static str),
    /// These nodes hung, died or were taken out, each with its problem.
    Lost(Vec<(String, String)>),
    Failed(String),
}

/// The queue and the nodes at one time, shared by all the jobs that have yet to start.
struct Snapshot {
    test: Test,
    taken: Instant,
    jobs: Vec<slurm::client::Job>,
    nodes: Vec<Node>,
}

impl CallersSlurm {
    pub fn new() -> Self {
        // These would change a command's output, or put our jobs inside the caller's own.
        let is_steering = |name: &str| {
            ["SLURM_", "SRUN_", "SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_"]
                .iter()
                .any(|start| name.starts_with(start))
                && !name.starts_with("SLURM_CONF")
        };
        let all = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self(all.filter(|(name, _)| !is_steering(name)).collect())
    }

    pub fn client(&self) -> Client<'_> {
        Client::new(self)
    }

    pub fn command(&self, argv: &[&str]) -> Run {
        Run::new(argv).envs(&self.0)
    }

    fn spawnable(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.0.iter().cloned());
        command.current_dir("/").stdin(Stdio::piped());
        command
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
            self.command(&[])
                .args(argv)
                .envs(env)
                .stdin(stdin.as_bytes())
                .output(),
        )
    }
}

impl Launcher {
    pub fn new(
        slurm: CallersSlurm,
        request: &Request,
        partition: &PartitionTerms,
        run_id: &str,
    ) -> Result<Self> {
        let options = JobOptions {
            partition: Some(partition.name.clone()),
            reservation: request.reservation.clone(),
            account: request.account.clone(),
            qos: request.qos.clone(),
            ..JobOptions::default()
        };
        let guard = (slurm.spawnable("sh"))
            .args(["-c", include_str!("guard.sh"), "sh"])
            .args(Test::ALL.map(|test| job_name(test, run_id)))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Self {
            slurm,
            run_id: run_id.into(),
            options,
            max_minutes: partition.max_minutes,
            time_limit: request.time_limit,
            queue_timeout: request.wait,
            silence_timeout: request.patience,
            guard: guard.context("can't run sh")?,
            last_snapshot: Mutex::default(),
        })
    }

    pub fn name(&self, test: Test) -> String {
        job_name(test, &self.run_id)
    }

    /// Returns once the job has ended, or has been cancelled.
    pub fn run(&self, job: &Job) -> JobResult {
        let seconds = self.time_limit.unwrap_or(job.time_limit).as_secs();
        let minutes = (seconds
            .div_ceil(60)
            .min(self.max_minutes.unwrap_or(u64::MAX)))
        .max(1);
        let script = format!("{}{}", include_str!("start.sh"), job.script);
        let argv = launch::srun_on_nodes(&job.nodes, &self.name(job.test), &self.options, minutes);
        let srun = (self.slurm.spawnable(&argv[0]))
            .args(&argv[1..])
            .args(&job.options)
            .args(["/bin/sh", "-c", &script, "verify"])
            .args(&job.args)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(self.guard.id().cast_signed())
            .spawn();
        let followed = (srun.context("can't run srun"))
            .and_then(|srun| follow::follow(self, job, srun, Duration::from_secs(minutes * 60)));
        followed.unwrap_or_else(|error| JobResult {
            ending: Ending::Refused(format!("{error:#}")),
            stdout: String::new(),
            exchange: None,
        })
    }

    /// Runs these, so many at once, and gives their results in order.
    pub fn run_each(&self, jobs: &[Job], at_once: usize) -> Vec<JobResult> {
        let queue = Mutex::new(jobs.iter().enumerate());
        let next = || locked(&queue).next();
        let work = |_| {
            let taken = std::iter::from_fn(&next);
            Vec::from_iter(taken.map(|(index, job)| (index, self.run(job))))
        };
        let done = host::parallel::map(0..at_once.min(jobs.len()), work);
        let mut done: Vec<_> = done.into_iter().flatten().collect();
        done.sort_by_key(|(index, _)| *index);
        done.into_iter().map(|(_, result)| result).collect()
    }

    /// A snapshot that was begun after `since`. `None` if Slurm does not answer.
    fn snapshot(&self, test: Test, since: Instant) -> Option<Arc<Snapshot>> {
        let mut last = locked(&self.last_snapshot);
        if !(last.as_ref()).is_some_and(|snapshot| snapshot.test == test && snapshot.taken >= since)
        {
            let (slurm, taken) = (self.slurm.client(), Instant::now());
            *last = Some(Arc::new(Snapshot {
                jobs: slurm.own_jobs(&self.name(test)).ok()?,
                nodes: slurm.partitions_nodes().ok()?,
                test,
                taken,
            }));
        }
        last.clone()
    }

    /// Dismisses the guard process if no job is left. Otherwise the guard cancels the jobs when the launcher is
    /// dropped.
    pub fn finish(mut self) {
        let slurm = self.slurm.client();
        let names = Test::ALL.map(|test| self.name(test)).join(",");
        if slurm.own_jobs(&names).is_ok_and(|jobs| jobs.is_empty())
            && let Some(mut input) = self.guard.stdin.take()
        {
            let _ = input.write_all(b"done\n");
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        drop(self.guard.stdin.take());
        let _ = host::command::wait_within("scancel", &mut self.guard, Duration::from_secs(300));
    }
}

impl JobResult {
    /// The rest of each line that starts with this word.
    pub fn lines_after<'a>(&'a self, word: &'a str) -> impl Iterator<Item = &'a str> {
        (self.stdout.lines()).filter_map(move |line| line.strip_prefix(word)?.strip_prefix(' '))
    }
}

fn job_name(test: Test, run_id: &str) -> String {
    format!("verify-{}-{run_id}", test.name())
}
