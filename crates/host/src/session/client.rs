//! The operator's end of a session.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::parallel::locked;
use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{HEARTBEAT, Numbered, READY, Reply, Request, SEND_BINARY};
use crate::command::{Output, Run, error_for_log};
use crate::{Change, Content, Desired, Facts, HostSnapshot, Resource, Stage};

const REPORT_WAIT_AFTER: Duration = Duration::from_secs(2);
/// How long a host may be silent on a request that only reads or writes a little.
const SHORT_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than any one wait of the applier's, each of which it announces.
const APPLY_TIMEOUT: Duration = Duration::from_secs(95 * 60);

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub struct Session {
    /// For the log.
    machine: Option<String>,
    requests: Sender<Content>,
    shared: Arc<Mutex<Shared>>,
    longest_step: Mutex<Duration>,
    pid: rustix::process::Pid,
}

#[derive(Default)]
struct Shared {
    is_ready: bool,
    last_number: u64,
    waiting: HashMap<u64, Sender<Reply>>,
    /// Once the host has gone: the session's standard error.
    ended: Option<String>,
}

impl Session {
    /// `command` must start the binary on the host with [`super::SERVE_ARGS`].
    pub fn open(command: Command) -> Result<Self> {
        Self::open_sending(command, &Content::default(), &|| ())
    }

    /// Like `open`, but first sends `binary` if the command asks with [`super::SEND_BINARY`].
    /// `connected` is called once the command has said anything of ours, or has been slow to.
    pub fn open_sending(
        mut command: Command,
        binary: &Content,
        connected: &dyn Fn(),
    ) -> Result<Self> {
        let start = Instant::now();
        // In its own group, Ctrl-C reaches it as closed input, and it ends at a safe point.
        let mut child = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("can't run {}", command.get_program().display()))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut stdin, stdout) =
            pipes.context("can't open the session's standard input and output")?;
        let pid = rustix::process::Pid::from_child(&child);

        // A thread of its own writes, so that a host that stops reading can't block a caller.
        let (requests, queued) = mpsc::channel::<Content>();
        let shared = Arc::<Mutex<Shared>>::default();
        let (for_writer, for_reader) = (shared.clone(), shared.clone());
        std::thread::Builder::new().spawn(move || -> std::io::Result<()> {
            loop {
                match queued.recv_timeout(HEARTBEAT) {
                    Ok(bytes) => stdin.write_all(&bytes.0)?,
                    Err(RecvTimeoutError::Timeout) if locked(&for_writer).is_ready => {
                        stdin.write_all(b"\n")?
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        })?;
        let (greeter, greetings) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || route_replies(child, stdout, &for_reader, &greeter))?;
        let session = Self {
            machine: None,
            requests,
            shared,
            longest_step: Mutex::default(),
            pid,
        };

        let mut greeting = greetings.recv_timeout(REPORT_WAIT_AFTER);
        connected();
        if greeting == Err(RecvTimeoutError::Timeout) {
            greeting = greetings.recv_timeout(2 * SHORT_TIMEOUT);
        }
        if greeting == Ok(SEND_BINARY) {
            tracing::debug!(bytes = binary.0.len(), "sending the slurmyard binary");
            let _ = session.requests.send(binary.clone());
            greeting = greetings.recv_timeout(UPLOAD_TIMEOUT);
        }
        let (ms, program) = (start.elapsed().as_millis(), command.get_program());
        let is_open = greeting.is_ok();
        tracing::debug!(ms, is_open, "started a session by {}", program.display());
        match greeting {
            Ok(_) => Ok(session),
            Err(why) => Err(session.give_up(why)),
        }
    }

    /// Names the machine in the log of each request.
    pub fn named(self, machine: &str) -> Self {
        let machine = Some(machine.into());
        Self { machine, ..self }
    }

    pub fn survey(&self) -> Result<HostSnapshot> {
        let snapshot: HostSnapshot = self.ask(Request::Survey, SHORT_TIMEOUT, &|_| ())?;
        Ok(HostSnapshot {
            clock: snapshot.clock - crate::now().as_secs_f64(),
            ..snapshot
        })
    }

    /// Takes away what was applied. Says whether the host still has data of the cluster's.
    pub fn teardown(&self, part: crate::Teardown, progress: &dyn Fn(&str)) -> Result<bool> {
        self.ask(Request::Teardown(part), APPLY_TIMEOUT, progress)
    }

    pub fn facts(&self, progress: &dyn Fn(&str)) -> Result<Facts> {
        self.ask(Request::Facts, SHORT_TIMEOUT, progress)
    }

    /// Takes the cluster's apply lock until this session ends.
    pub fn lock_cluster(&self, holder: &str) -> Result<()> {
        let holder = holder.to_owned();
        let other: Option<String> =
            self.ask(Request::LockCluster { holder }, SHORT_TIMEOUT, &|_| ())?;
        other.map_or(Ok(()), |holder| Err(crate::LockHeld { holder }.into()))
    }

    pub fn read_state(&self) -> Result<[crate::StateCopy; 2]> {
        self.ask(Request::ReadState, SHORT_TIMEOUT, &|_| ())
    }

    pub fn write_state(&self, text: String) -> Result<()> {
        self.ask(Request::WriteState(text), SHORT_TIMEOUT, &|_| ())
    }

    /// Says what would change, and makes this the list that `apply` and `commit` work on.
    pub fn plan(&self, desired: Desired) -> Result<Vec<Change>> {
        let steps = desired.iter().filter_map(|resource| match resource {
            Resource::Step(step) => Some(step.timeout),
            _ => None,
        });
        *locked(&self.longest_step) = steps.max().unwrap_or_default();
        self.ask(Request::Plan(desired), 4 * SHORT_TIMEOUT, &|_| ())
    }

    pub fn apply(&self, stage: Stage, progress: &dyn Fn(&str)) -> Result<Vec<Change>> {
        let timeout = APPLY_TIMEOUT.saturating_add(*locked(&self.longest_step));
        self.ask(Request::Apply(stage), timeout, progress)
    }

    /// Keeps the present configuration as the one that `roll_back` goes back to.
    pub fn commit(&self) -> Result<()> {
        self.ask(Request::Commit, SHORT_TIMEOUT, &|_| ())
    }

    /// Says whether there was anything to go back from.
    pub fn roll_back(&self, progress: &dyn Fn(&str)) -> Result<bool> {
        self.ask(Request::RollBack, APPLY_TIMEOUT, progress)
    }

    pub fn output(&self, run: &Run) -> Result<Output> {
        let timeout = run.time_allowed().saturating_add(SHORT_TIMEOUT);
        self.ask(Request::Run(run.clone()), timeout, &|_| ())
    }

    /// The command's standard output, or an error unless it exits with 0.
    pub fn stdout(&self, run: &Run) -> Result<String> {
        run.succeeded(self.output(run)?)
    }

    fn ask<T: DeserializeOwned>(
        &self,
        request: Request,
        timeout: Duration,
        progress: &dyn Fn(&str),
    ) -> Result<T> {
        let (machine, what) = (self.machine.as_deref(), request.for_log());
        let is_command = matches!(request, Request::Run(_));
        tracing::trace!(machine, timeout = ?timeout, "sending: {what}");
        let start = Instant::now();
        let outcome = self.exchange(request, timeout, &|text| {
            tracing::trace!(machine, "{what}: {text}");
            progress(text);
        });
        let ms = start.elapsed().as_millis();
        match &outcome {
            Ok(reply) => {
                let code = reply.get("code").filter(|_| is_command);
                let code = code.and_then(Value::as_i64);
                tracing::debug!(machine, ms, code, "{what}");
            }
            Err(error) => {
                let error = error_for_log(&error.to_string());
                tracing::debug!(machine, ms, error, "{what}");
            }
        }
        serde_json::from_value(outcome?).context("can't parse the machine's reply")
    }

    /// Sends one request, and waits for its reply. Each line of progress renews the timeout.
    fn exchange(
        &self,
        request: Request,
        timeout: Duration,
        progress: &dyn Fn(&str),
    ) -> Result<Value> {
        let (sender, replies) = mpsc::channel();
        let number = {
            let mut shared = locked(&self.shared);
            shared.last_number += 1;
            let number = shared.last_number;
            let sender = shared.ended.is_none().then_some(sender);
            shared.waiting.extend(sender.map(|sender| (number, sender)));
            number
        };
        // If the host has gone, `replies` says so.
        let _ = self
            .requests
            .send((serde_json::to_string(&Numbered(number, request))? + "\n").into());
        let mut first = Some(replies.recv_timeout(REPORT_WAIT_AFTER));
        if matches!(first, Some(Err(RecvTimeoutError::Timeout))) {
            progress("waiting for the machine to answer");
            first = None;
        }
        loop {
            match first
                .take()
                .unwrap_or_else(|| replies.recv_timeout(timeout))
            {
                Ok(Reply::Progress(text)) => progress(&text),
                Ok(Reply::Done(value)) => return Ok(value),
                Ok(Reply::Failed(message)) => bail!("{message}"),
                Err(why) => return Err(self.give_up(why)),
            }
        }
    }

    fn give_up(&self, why: RecvTimeoutError) -> anyhow::Error {
        match (locked(&self.shared).ended.as_deref(), why) {
            (None, RecvTimeoutError::Timeout) => {
                let _ =
                    rustix::process::kill_process_group(self.pid, rustix::process::Signal::KILL);
                anyhow!("it stopped answering")
            }
            (None | Some(""), _) => anyhow!("the connection ended"),
            (Some(said), _) => anyhow!("the connection ended: {said}"),
        }
    }
}

fn route_replies(
    mut child: Child,
    stdout: ChildStdout,
    shared: &Mutex<Shared>,
    greeter: &Sender<&'static str>,
) {
    let (tell, told) = mpsc::channel();
    let _ = child.stderr.take().map(|stderr| {
        std::thread::Builder::new().spawn(move || {
            let lines = BufReader::new(stderr).split(b'\n').map_while(Result::ok);
            for (count, line) in lines.enumerate() {
                let _ = (count < 100)
                    .then(|| tell.send(format!("{:.500}", String::from_utf8_lossy(&line).trim())));
            }
        })
    });
    for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
        let mut shared = locked(shared);
        if let Some(greeting) = [SEND_BINARY, READY]
            .into_iter()
            .find(|greeting| greeting.as_bytes() == line)
        {
            shared.is_ready = greeting == READY;
            let _ = greeter.send(greeting);
        }
        // Other lines, such as a login script's greeting, are not ours.
        let Ok(Numbered(number, reply)) = serde_json::from_slice(&line) else {
            continue;
        };
        let sender = match reply {
            Reply::Progress(_) => shared.waiting.get(&number).cloned(),
            _ => shared.waiting.remove(&number),
        };
        // The caller may have given up.
        let _ = sender.map(|sender| sender.send(reply));
    }
    // A process that ssh leaves behind may hold standard error open.
    let said: Vec<String> =
        std::iter::from_fn(|| told.recv_timeout(Duration::from_millis(500)).ok()).collect();
    let mut shared = locked(shared);
    shared.ended = Some(said.join("\n"));
    shared.waiting.clear();
    drop(shared);
    let _ = child.wait();
}
