//! One try at running the command in one allocation, from srun's start to its end.

use std::io::Write;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use host::command::last_lines;
use rustix::process::{Pid, Signal, kill_process};
use slurm::client::Client;

use super::allocation::{Allocation, CallersSlurm};
use super::events::{Event, Events, is_terminating};
use super::placement::Claim;
use super::step_messages::{StepMessage, relay};
use super::{Ending, Request, srun};

/// Between SIGTERM and SIGKILL, for a command that is out of time.
const GRACE: Duration = Duration::from_secs(10);
/// How long srun may take to exit after it is told to.
const SRUN_EXIT_TIMEOUT: Duration = Duration::from_secs(60);
const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

pub enum Outcome {
    Ended(Ending),
    Full,
    /// The command has not run, for this reason, so a retry is safe.
    NotStarted(String),
}

struct Attempt<'a> {
    request: &'a Request,
    job: u32,
    srun: Child,
    /// Known once the command has been told to start.
    step: Option<u32>,
    last_message: Option<StepMessage>,
    deadline: Instant,
    /// Set if `pack` itself ends the command.
    forced_ending: Option<Ending>,
    passed_on: Vec<i32>,
    is_killed: bool,
}

pub fn run(
    request: &Request,
    (allocation, claim): (&Allocation, &Claim),
    start_by: Instant,
    events: &Events,
    on_start: &dyn Fn(),
) -> Result<Outcome> {
    let mark = format!("\x1e{}:", host::random::hex(8)?);
    // The lifeline is never accepted from. The kernel keeps the step's connection open while this process lives.
    let lifeline = net::listen(0)?;
    let mut srun = srun::start(
        request,
        allocation,
        claim,
        &mark,
        lifeline.local_addr()?.port(),
    )?;
    let (errors, sender) = (
        srun.stderr.take().context("srun has no pipe")?,
        events.sender(),
    );
    let (output, teller) = (
        srun.stdout.take().context("srun has no pipe")?,
        events.sender(),
    );
    let output =
        std::thread::spawn(move || srun::pass_output(output, || drop(teller.send(Event::Unread))));
    std::thread::spawn(move || {
        let hear = |message| drop(sender.send(Event::StepMessage(message)));
        let tail = relay(errors, &mut std::io::stderr(), &mark, hear);
        let _ = output.join();
        sender.send(Event::Closed(tail))
    });
    let mut attempt = Attempt {
        request,
        job: allocation.job,
        srun,
        step: None,
        last_message: None,
        deadline: start_by,
        forced_ending: None,
        passed_on: Vec::new(),
        is_killed: false,
    };
    let tail = loop {
        match events.next(attempt.deadline) {
            Some(Event::Closed(tail)) => break tail,
            Some(Event::StepMessage(StepMessage::Ready(step))) => {
                attempt.start(step);
                on_start();
            }
            Some(Event::StepMessage(message)) => attempt.hear(message),
            Some(Event::Signal(signal)) => attempt.pass_on(signal),
            Some(Event::Unread) => attempt.abort(Signal::PIPE.as_raw()),
            None if attempt.is_killed => {
                attempt.srun.kill()?;
                break "srun did not end".into();
            }
            None => attempt.run_out_of_time(),
        }
    };
    attempt.srun.wait()?;
    attempt.outcome(&tail, claim)
}

impl Attempt<'_> {
    fn start(&mut self, step: u32) {
        let input = self.srun.stdin.take().filter(|_| !self.is_killed);
        if let Some(mut input) = input
            && input.write_all(b"\n").is_ok()
        {
            srun::pass_input(input);
            self.step = Some(step);
            self.deadline = Instant::now() + self.request.time.unwrap_or(NEVER);
        }
    }

    fn hear(&mut self, message: StepMessage) {
        // Its output may still be on the way to a slow reader.
        if matches!(message, StepMessage::Ended { .. }) && !self.is_killed {
            self.deadline = Instant::now() + NEVER;
        }
        self.last_message = Some(message);
    }

    /// Signals the step through Slurm, since srun forwards only a few signals.
    fn signal(&self, signal: i32) -> bool {
        let step = self.step.filter(|_| self.last_message.is_none());
        step.is_some_and(|step| {
            Client::new(&CallersSlurm)
                .signal_step(self.job, step, signal)
                .is_ok()
        })
    }

    fn pass_on(&mut self, signal: i32) {
        self.passed_on.push(signal);
        if !self.signal(signal) && is_terminating(signal) {
            self.abort(signal);
        }
    }

    fn abort(&mut self, signal: i32) {
        self.forced_ending.get_or_insert(Ending::Signalled(signal));
        self.kill();
    }

    fn run_out_of_time(&mut self) {
        if self.step.is_some() && self.forced_ending.is_none() {
            self.forced_ending = Some(Ending::OutOfTime);
            self.signal(Signal::TERM.as_raw());
            self.deadline = Instant::now() + GRACE;
        } else {
            self.kill();
        }
    }

    fn kill(&mut self) {
        // It may have ended just now.
        let _ = kill_process(Pid::from_child(&self.srun), Signal::TERM);
        (self.is_killed, self.deadline) = (true, Instant::now() + SRUN_EXIT_TIMEOUT);
    }

    fn outcome(self, tail: &str, claim: &Claim) -> Result<Outcome> {
        let job = self.job;
        let met_limit = ["oom_kill", "oom-kill", "Out Of Memory"]
            .iter()
            .any(|phrase| tail.contains(phrase));
        let out_of_memory = |code| Ending::OutOfMemory(code, claim.memory_mib);
        Ok(Outcome::Ended(
            match (self.forced_ending, &self.last_message) {
                (Some(ending), _) => ending,
                (_, Some(StepMessage::Full)) => return Ok(Outcome::Full),
                (_, Some(StepMessage::Broken(why))) => return Ok(Outcome::NotStarted(why.clone())),
                (_, Some(StepMessage::Refused(why))) => bail!("{why}"),
                (
                    _,
                    Some(StepMessage::Ended {
                        was_terminated: true,
                        ..
                    }),
                ) if !self.passed_on.contains(&Signal::TERM.as_raw()) => {
                    bail!(
                        "Slurm ended the command, in allocation {job}; `sacct -j {job}` shows why"
                    )
                }
                (_, Some(StepMessage::Ended { code, .. })) if met_limit => out_of_memory(*code),
                (_, Some(StepMessage::Ended { code, .. })) => Ending::Exited(*code),
                _ if self.step.is_none() => {
                    return Ok(Outcome::NotStarted(format!(
                        "srun ended{}",
                        last_lines(tail)
                    )));
                }
                _ if met_limit => out_of_memory(137),
                // The signal arrived just before the command started.
                _ if let [signal] = self.passed_on[..]
                    && is_terminating(signal) =>
                {
                    Ending::Signalled(signal)
                }
                _ => bail!(
                    "the command was killed, or its node or allocation {job} was lost; `sacct -j {job}` shows why"
                ),
            },
        ))
    }
}
