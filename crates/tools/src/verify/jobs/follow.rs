//! Watches one `srun` until it ends, and distinguishes a job that is queued from a node that hangs.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::{Ending, Job, JobResult, Launcher, POLL_INTERVAL};
use crate::verify::select::{Availability, availability};

/// Twice what 2,000 nodes' pairs take, with long names.
const MAX_OUTPUT: usize = 1 << 29;
const MAX_LINE: u64 = 1 << 16;
const MAX_ERROR_LINES: usize = 200;

enum Line {
    Out(String, SystemTime),
    Err(String),
}

struct Follower<'a> {
    launcher: &'a Launcher,
    job: &'a Job,
    time_limit: Duration,
    submitted: Instant,
    /// Since when Slurm has not said that it waits.
    expected_since: Instant,
    started: Option<Instant>,
    heard: HashMap<String, Instant>,
    error_lines: Vec<String>,
}

pub fn follow(
    launcher: &Launcher,
    job: &Job,
    mut srun: Child,
    time_limit: Duration,
) -> Result<JobResult> {
    let (sender, lines) = mpsc::channel();
    read_lines(srun.stdout.take(), sender.clone(), |line| {
        Line::Out(line, SystemTime::now())
    })?;
    read_lines(srun.stderr.take(), sender, Line::Err)?;
    let mut follower = Follower {
        launcher,
        job,
        time_limit,
        submitted: Instant::now(),
        expected_since: Instant::now(),
        started: None,
        heard: HashMap::new(),
        error_lines: Vec::new(),
    };
    let (mut stdout, mut asked, mut answered) = (String::new(), None, None);
    let mut judged = Instant::now();
    let cut_short = loop {
        match lines.recv_timeout(POLL_INTERVAL / 4) {
            Ok(Line::Out(line, when)) => match line.strip_prefix("alive ") {
                Some(node) => {
                    follower.heard.insert(node.trim().into(), Instant::now());
                    if let Some(mut input) = srun.stdin.take() {
                        (asked, follower.started) = (Some(SystemTime::now()), Some(Instant::now()));
                        let bytes = job.input.clone();
                        std::thread::Builder::new().spawn(move || input.write_all(&bytes))?;
                    }
                }
                None if stdout.len() > MAX_OUTPUT => {
                    break Some(Ending::Failed("the job's output exceeded 512 MiB".into()));
                }
                None => {
                    answered = answered.or(asked.and(Some(when)));
                    stdout += &line;
                }
            },
            Ok(Line::Err(line)) if follower.error_lines.len() < MAX_ERROR_LINES => {
                follower.error_lines.push(line.trim().into())
            }
            Ok(Line::Err(_)) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break None,
        }
        if judged.elapsed() >= POLL_INTERVAL {
            if let Some(ending) = follower.reason_to_stop(judged) {
                break Some(ending);
            }
            judged = Instant::now();
        }
    };
    if cut_short.is_some() {
        follower.cancel();
        // It would wait for a silent node.
        let _ = srun.kill();
    }
    let status = host::command::wait_within("srun to end", &mut srun, launcher.silence_timeout)?;
    Ok(JobResult {
        ending: cut_short.unwrap_or_else(|| follower.ending(status.success())),
        exchange: asked.zip(answered),
        stdout,
    })
}

fn read_lines(
    stream: Option<impl Read + Send + 'static>,
    sender: Sender<Line>,
    wrap: fn(String) -> Line,
) -> Result<()> {
    let mut stream = BufReader::new(stream.context("srun has no output")?);
    let mut line = Vec::new();
    std::thread::Builder::new().spawn(move || {
        while ((&mut stream).take(MAX_LINE).read_until(b'\n', &mut line))
            .is_ok_and(|count| count > 0)
        {
            let _ = sender.send(wrap(String::from_utf8_lossy(&line).into()));
            line.clear();
        }
    })?;
    Ok(())
}

impl Follower<'_> {
    fn reason_to_stop(&mut self, last_judged: Instant) -> Option<Ending> {
        let silence_timeout = self.launcher.silence_timeout;
        let since = match self.started {
            Some(started) if started.elapsed() > self.time_limit + silence_timeout => {
                return Some(Ending::Failed("the job ran past its time limit".into()));
            }
            Some(started) => started,
            None => match self.while_waiting(last_judged) {
                None => self.expected_since,
                ending => return ending,
            },
        };
        let silence = |node: &String| self.heard.get(node).unwrap_or(&since).elapsed();
        let nodes = &self.job.nodes;
        if nodes.iter().all(|node| silence(node) <= silence_timeout) {
            return None;
        }
        let silent = nodes
            .iter()
            .filter(|node| silence(node) > silence_timeout / 2);
        let problem = match self.started {
            Some(_) => format!(
                "the node fell silent for {} s during the job",
                silence_timeout.as_secs()
            ),
            None => format!(
                "the job did not begin on the node within {} s",
                silence_timeout.as_secs()
            ),
        };
        let lost = Vec::from_iter(silent.map(|node| (node.clone(), problem.clone())));
        // One node can hold up the start on all.
        Some(match lost.len() == nodes.len() && nodes.len() > 1 {
            true => Ending::Failed("none of the job's nodes answered".into()),
            false => Ending::Lost(lost),
        })
    }

    fn while_waiting(&mut self, last_judged: Instant) -> Option<Ending> {
        let launcher = self.launcher;
        let snapshot = launcher.snapshot(self.job.test, last_judged);
        let own = snapshot
            .as_ref()
            .and_then(|snapshot| self.own_job(snapshot));
        let why = match own {
            None if snapshot.is_none() => "Slurm does not answer",
            Some(own) if matches!(own.state.as_str(), "PENDING" | "SUSPENDED") => &own.reason,
            Some(own) if own.is_configuring() => "the job's nodes did not start",
            _ => return None,
        };
        self.expected_since = Instant::now();
        let waited = self.submitted.elapsed();
        // A busy controller may miss a node's answer once.
        let lost = snapshot.as_ref().map_or(Vec::new(), |snapshot| {
            self.out_of_service(
                snapshot,
                waited > launcher.silence_timeout.min(launcher.queue_timeout),
            )
        });
        match lost.is_empty() {
            true => (waited > launcher.queue_timeout).then(|| Ending::NeverStarted(why.into())),
            false => Some(Ending::Lost(lost)),
        }
    }

    /// One test's jobs have no node in common.
    fn own_job<'l>(&self, snapshot: &'l super::Snapshot) -> Option<&'l slurm::client::Job> {
        let node = self.job.nodes.first()?;
        snapshot
            .jobs
            .iter()
            .find(|job| job.named_nodes.contains(node))
    }

    fn out_of_service(&self, snapshot: &super::Snapshot, or_silent: bool) -> Vec<(String, String)> {
        let is_out = |node: &&slurm::client::Node| {
            or_silent || node.state.is_down() || node.state.is_drained()
        };
        let out: HashMap<&String, String> = (snapshot.nodes.iter().filter(is_out))
            .filter_map(|node| match availability(node) {
                Availability::Away(why) | Availability::Broken(why) => Some((&node.name, why)),
                Availability::Ready | Availability::Off => None,
            })
            .collect();
        (self.job.nodes.iter())
            .filter_map(|node| Some((node.clone(), format!("the node is {}", out.get(node)?))))
            .collect()
    }

    /// If this fails, the guard tries again at the end.
    fn cancel(&self) {
        let snapshot = self.launcher.snapshot(self.job.test, Instant::now());
        if let Some(own) = snapshot
            .as_ref()
            .and_then(|snapshot| self.own_job(snapshot))
        {
            let _ = self.launcher.slurm.client().cancel_job(&own.id);
        }
    }

    fn ending(&self, succeeded: bool) -> Ending {
        if succeeded {
            return Ending::Done;
        }
        let snapshot = self.launcher.snapshot(self.job.test, Instant::now());
        let lost = snapshot.map_or(Vec::new(), |snapshot| self.out_of_service(&snapshot, false));
        let is_refusal = |line: &String| line.contains("Unable to allocate resources");
        let has_said = |part| self.error_lines.iter().any(|line| line.contains(part));
        let words = error_summary(&self.error_lines);
        match self.started {
            _ if !lost.is_empty() => Ending::Lost(lost),
            None if self.error_lines.iter().any(is_refusal) => Ending::Refused(words),
            _ if has_said("DUE TO TIME LIMIT") => Ending::CutShort("ended by its time limit"),
            _ if has_said("DUE TO PREEMPTION") => Ending::CutShort("preempted"),
            _ => Ending::Failed(words),
        }
    }
}

/// The cause comes first, and then what follows from it.
fn error_summary(error_lines: &[String]) -> String {
    let noise = [
        "srun: job ",
        " CANCELLED AT ",
        "Job step aborted",
        ": Terminating ",
    ];
    let is_telling = |line: &&String| {
        line.contains(char::is_alphabetic) && !noise.iter().any(|phrase| line.contains(phrase))
    };
    let lines = error_lines.iter().filter(is_telling).take(3);
    let lines = Vec::from_iter(lines.map(|line| line.trim_start_matches("srun: error: ")));
    match lines.is_empty() {
        true => "srun printed no error".into(),
        false => format!("{:.300}", lines.join("; ")),
    }
}
