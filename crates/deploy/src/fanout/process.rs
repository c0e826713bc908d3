//! Runs the local end of one machine's command, and collects its output.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use host::command::exit_code;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::GRACE;
use super::input::Input;
use super::outcome::{Ending, Outcome};

/// The machine prints this line first. It tells ssh's own exit code 255 from the command's.
const STARTED: &str = "slurmyard: started\n";
/// SSH has its own timeout for connecting, but none for a login that hangs, as on a dead share.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// The most that is kept of each of a machine's two outputs.
const MOST_BYTES: usize = 16 << 20;
const TICK: Duration = Duration::from_millis(100);
/// The exit codes of `timeout` after its TERM and its KILL, and of ssh or nsenter after that KILL.
const TIMEOUT_CODES: [i32; 3] = [124, 137, 255];

/// A command that does not start once nobody listens.
pub fn announced(argv: &[String]) -> Vec<String> {
    let script = format!(r#"echo "{}" && exec "$@""#, STARTED.trim_end());
    [&["sh".into(), "-c".into(), script, "sh".into()], argv].concat()
}

pub struct Watch<'a> {
    pub input: Arc<Input>,
    pub timeout: Option<Duration>,
    pub interrupted: &'a AtomicBool,
}

impl Watch<'_> {
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Runs a command that is [`announced`]. An error means that the announcement never came.
    pub fn run(&self, mut command: Command, on_start: &dyn Fn()) -> Result<Outcome> {
        let program = command.get_program().display().to_string();
        let pipes = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = pipes.stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("can't run {program}"))?;
        let outcome = self.follow(&mut child, on_start);
        // Does nothing to a child that has ended.
        let _ = child.kill().and_then(|()| child.wait());
        outcome
    }

    fn follow(&self, child: &mut Child, on_start: &dyn Fn()) -> Result<Outcome> {
        let (input, mut stdin) = (self.input.clone(), child.stdin.take().context("no pipe")?);
        let (sender, input_error) = mpsc::channel();
        // Not joined, since the input may never end. After an error the pipe stays open, or it would pass for the end.
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = input.copy_to(&mut stdin) {
                let _ = sender.send((error, stdin));
            }
        })?;
        let mut streams = [
            Stream::new(child.stdout.take()),
            Stream::new(child.stderr.take()),
        ];
        let (began, mut started) = (Instant::now(), None::<Instant>);
        let mut status = None::<ExitStatus>;
        let mut error = None;
        let result = loop {
            let has_read = read_ready(&mut streams, status.is_none())?;
            if started.is_none() && streams[0].drop_through(STARTED.as_bytes()) {
                started = Some(Instant::now());
                on_start();
            }
            let is_late = |by| {
                self.timeout.zip(started).is_some_and(|(timeout, started)| {
                    started.elapsed().saturating_sub(timeout) > by
                })
            };
            // A daemon that the command left behind may keep the pipes open, so their end is not awaited.
            if let Some(code) = status.filter(|_| !has_read).map(exit_code) {
                let is_due = self
                    .timeout
                    .is_some_and(|timeout| began.elapsed() >= timeout);
                break match () {
                    () if is_due && TIMEOUT_CODES.contains(&code) => Ending::TimedOut,
                    () if code != 0 && self.is_interrupted() => Ending::Interrupted,
                    () => Ending::Exited,
                };
            }
            status = child.try_wait()?;
            if let Ok((why, _stdin)) = input_error.try_recv() {
                child.kill()?;
                error = Some(why);
                break Ending::Interrupted;
            } else if self.is_interrupted() && (status.is_none() || has_read) {
                break Ending::Interrupted;
            } else if is_late(2 * GRACE) {
                break Ending::TimedOut;
            } else if started.is_none() && began.elapsed() > START_TIMEOUT {
                bail!(
                    "the login did not finish within {} s",
                    START_TIMEOUT.as_secs()
                );
            }
        };
        let [stdout, stderr] = streams;
        if started.is_none() && error.is_none() {
            match String::from_utf8_lossy(&stderr.bytes).trim() {
                "" => bail!("the connection ended before the command started"),
                said => bail!("{}", said.replace('\r', "")),
            }
        }
        Ok(Outcome {
            result,
            exit_code: status.filter(|_| result == Ending::Exited).map(exit_code),
            truncated: stdout.is_truncated || stderr.is_truncated,
            stdout: stdout.bytes,
            stderr: stderr.bytes,
            error,
        })
    }
}

struct Stream {
    /// `None` after its end.
    pipe: Option<File>,
    bytes: Vec<u8>,
    is_truncated: bool,
}

impl Stream {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> Self {
        Self {
            pipe: pipe.map(|pipe| pipe.into().into()),
            bytes: Vec::new(),
            is_truncated: false,
        }
    }

    /// Goes on reading past the limit, so that the command is neither blocked nor killed.
    fn read_once(&mut self) -> Result<()> {
        let Some(pipe) = &mut self.pipe else {
            return Ok(());
        };
        let mut buffer = [0; 16 << 10];
        let length = pipe.read(&mut buffer)?;
        let kept = length.min(MOST_BYTES - self.bytes.len());
        self.bytes.extend_from_slice(&buffer[..kept]);
        self.is_truncated |= kept < length;
        self.pipe.take_if(|_| length == 0);
        Ok(())
    }

    /// Drops the mark, if it has come, and whatever the login shell printed before it.
    fn drop_through(&mut self, mark: &[u8]) -> bool {
        let found = self.bytes.windows(mark.len()).position(|part| part == mark);
        found
            .map(|at| self.bytes.drain(..at + mark.len()))
            .is_some()
    }
}

/// Reads once from each stream that is ready, and says whether any was.
fn read_ready(streams: &mut [Stream; 2], may_wait: bool) -> Result<bool> {
    let open = streams.iter().filter_map(|stream| stream.pipe.as_ref());
    let mut polled = Vec::from_iter(open.map(|pipe| PollFd::new(pipe, PollFlags::IN)));
    let wait = match () {
        () if !may_wait => Duration::ZERO,
        // A process closes its pipes as it exits.
        () if polled.is_empty() => Duration::from_millis(2),
        () => TICK,
    };
    let wait = Timespec::try_from(wait)?;
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&wait)))?;
    let ready = Vec::from_iter(polled.iter().map(|pipe| !pipe.revents().is_empty()));
    let open = streams.iter_mut().filter(|stream| stream.pipe.is_some());
    for (stream, _) in open.zip(&ready).filter(|(_, is_ready)| **is_ready) {
        stream.read_once()?;
    }
    Ok(ready.contains(&true))
}

#[cfg(test)]
mod tests {
    use super::super::with_timeout;
    use super::*;

    static NEVER: AtomicBool = AtomicBool::new(false);

    fn watch(input: impl Read + Send + 'static) -> Watch<'static> {
        Watch {
            input: Input::new(Box::new(input)),
            timeout: None,
            interrupted: &NEVER,
        }
    }

    /// `login` runs first, as ssh or a login shell would.
    fn command(watch: &Watch<'_>, login: &str, script: &str) -> Command {
        let argv = ["sh", "-c", script].map(String::from);
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{login}\nexec \"$@\""), "sh"]);
        command.args(announced(&with_timeout(&argv, watch.timeout, false)));
        command
    }

    fn run(watch: &Watch<'_>, login: &str, script: &str) -> Result<Outcome> {
        watch.run(command(watch, login, script), &|| ())
    }

    #[test]
    fn a_commands_255_is_told_from_a_failed_login() {
        let watch = watch(std::io::empty());
        let outcome = run(&watch, "printf hello", "echo out; echo err >&2; exit 255").unwrap();
        assert_eq!(outcome.exit_code, Some(255));
        assert_eq!([outcome.stdout, outcome.stderr], [b"out\n", b"err\n"]);
        let error = run(&watch, "echo no route >&2; exit 255", "true").unwrap_err();
        assert_eq!(error.to_string(), "no route");
    }

    #[test]
    fn each_command_reads_the_whole_input_and_long_output_is_cut() {
        let watch = watch(std::io::repeat(7).take(MOST_BYTES as u64 + 1));
        assert_eq!(run(&watch, "", "true").unwrap().exit_code, Some(0));
        let copy = run(&watch, "", "cat").unwrap();
        assert!(copy.truncated && copy.stdout.len() == MOST_BYTES && copy.exit_code == Some(0));
        assert_eq!(run(&watch, "", "wc -c").unwrap().stdout, b"16777217\n");
    }

    #[test]
    fn an_open_input_holds_nothing_up_and_a_broken_one_is_not_an_end() {
        let (reader, _writer) = std::io::pipe().unwrap();
        assert_eq!(run(&watch(reader), "", "true").unwrap().exit_code, Some(0));
        let outcome = run(&watch(File::open("/").unwrap()), "", "exec cat").unwrap();
        assert!(outcome.exit_code.is_none() && outcome.error.is_some());
    }

    #[test]
    fn a_timeout_is_told_from_an_exit_with_124() {
        let within = |seconds| Watch {
            timeout: Some(Duration::from_secs(seconds)),
            ..watch(std::io::empty())
        };
        assert_eq!(
            run(&within(1), "", "sleep 600").unwrap().result,
            Ending::TimedOut
        );
        assert_eq!(
            run(&within(600), "", "exit 124").unwrap().exit_code,
            Some(124)
        );
    }

    #[test]
    fn an_interrupt_ends_the_wait() {
        let interrupted = &AtomicBool::new(false);
        let watch = Watch {
            interrupted,
            ..watch(std::io::empty())
        };
        let interrupt = || interrupted.store(true, Ordering::Relaxed);
        let outcome = watch.run(command(&watch, "", "exec sleep 600"), &interrupt);
        assert_eq!(outcome.unwrap().result, Ending::Interrupted);
    }
}
