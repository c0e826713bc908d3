//! Runs a program to its end, within a deadline.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::string::FromUtf8Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

/// The `PATH` of every program that runs on a host.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const LINES_IN_ERROR: usize = 20;

static ABANDONED: AtomicBool = AtomicBool::new(false);

/// Ends this process's commands and waits, because whoever asked for them has gone.
pub(crate) fn abandon() {
    ABANDONED.store(true, Ordering::Relaxed);
}

pub(crate) fn check_abandoned() -> Result<()> {
    if ABANDONED.load(Ordering::Relaxed) {
        bail!("the operator's connection closed");
    }
    Ok(())
}

/// A program to run, in a clean environment. Arguments are logged, so pass any secret on standard input.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    argv: Vec<String>,
    env: Vec<(String, String)>,
    stdin: crate::Content,
    timeout: Duration,
    interruptible: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn new<S: AsRef<str>>(argv: impl IntoIterator<Item = S>) -> Self {
        Self {
            argv: Vec::new(),
            env: Vec::new(),
            stdin: Default::default(),
            timeout: DEFAULT_TIMEOUT,
            interruptible: true,
        }
        .args(argv)
    }

    pub fn args<S: AsRef<str>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        let args = args.into_iter().map(|arg| arg.as_ref().to_owned());
        self.argv.extend(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn envs(mut self, env: &[(String, String)]) -> Self {
        self.env.extend_from_slice(env);
        self
    }

    pub fn stdin(mut self, bytes: &[u8]) -> Self {
        self.stdin = bytes.into();
        self
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets the program finish even if the operator goes away: half of its work is worse than all of it.
    pub fn uninterrupted(self) -> Self {
        Self {
            interruptible: false,
            ..self
        }
    }

    pub fn time_allowed(&self) -> Duration {
        self.timeout
    }

    /// The program's standard output, or an error unless it exits with 0.
    pub fn stdout(&self) -> Result<String> {
        self.succeeded(self.output()?)
    }

    pub fn succeeded(&self, output: Output) -> Result<String> {
        if output.code != 0 {
            bail!(
                "`{self}` exited with {}{}",
                output.code,
                output.last_words()
            );
        }
        Ok(output.stdout)
    }

    /// Runs the program. Any exit code is `Ok`; a failure to start and a timeout are errors.
    pub fn output(&self) -> Result<Output> {
        tracing::trace!(
            argv = ?self.argv,
            env = ?Vec::from_iter(self.env.iter().map(|(name, _)| name)),
            timeout = ?self.timeout,
            "starting a command"
        );
        let start = Instant::now();
        let outcome = self.spawn_and_wait();
        let ms = start.elapsed().as_millis();
        match &outcome {
            Ok(output) => tracing::debug!(ms, code = output.code, "ran {}", self.for_log()),
            Err(error) => {
                let error = error_for_log(&format!("{error:#}"));
                tracing::debug!(ms, error, "failed to run {}", self.for_log());
            }
        }
        outcome
    }

    /// The start of the command line, on one line even if an argument is a script.
    pub(crate) fn for_log(&self) -> String {
        format!("`{self}`").replace('\n', "\\n")
    }

    fn spawn_and_wait(&self) -> Result<Output> {
        check_abandoned()?;
        let (program, args) = self.argv.split_first().context("no command to run")?;
        // Memory files, not pipes: a daemon that the program leaves behind can't keep us waiting.
        let (mut stdin, mut stdout, mut stderr) = (memory_file()?, memory_file()?, memory_file()?);
        stdin.write_all(&self.stdin.0)?;
        stdin.rewind()?;
        let mut child = Command::new(program)
            .args(args)
            .env_clear()
            .envs([("PATH", PATH), ("LC_ALL", "C.UTF-8")])
            .envs(self.env.iter().cloned())
            .current_dir("/")
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .process_group(0)
            .spawn()
            .with_context(|| format!("can't run {program}"))?;

        let group = Pid::from_child(&child);
        let (sender, ended) = mpsc::channel();
        std::thread::Builder::new().spawn(move || sender.send(child.wait()))?;
        let status = self.wait(&ended);
        if status.is_err() {
            // The group is empty if the program ended just now.
            let _ = kill_process_group(group, Signal::KILL);
        }
        let output = Output {
            code: status.as_ref().map_or(-1, |status| exit_code(*status)),
            stdout: read_all(&mut stdout)?,
            stderr: read_all(&mut stderr)?,
        };
        match status {
            Ok(_) => Ok(output),
            Err(error) => bail!("{error}{}", output.last_words()),
        }
    }

    fn wait(&self, ended: &mpsc::Receiver<std::io::Result<ExitStatus>>) -> Result<ExitStatus> {
        let start = Instant::now();
        loop {
            if let Ok(status) = ended.recv_timeout(Duration::from_millis(50)) {
                return Ok(status?);
            }
            if start.elapsed() >= self.timeout {
                bail!("`{self}` did not end within {} s", self.timeout.as_secs());
            }
            if self.interruptible {
                check_abandoned()?;
            }
        }
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.200}", self.argv.join(" "))
    }
}

impl Output {
    /// The end of the program's output, to follow an error message.
    pub fn last_words(&self) -> String {
        last_lines(&self.stdout) + &last_lines(&self.stderr)
    }
}

/// Waits for a program that has the caller's own input and output, and kills it at the deadline.
pub fn wait_within(
    what: &str,
    child: &mut std::process::Child,
    timeout: Duration,
) -> Result<ExitStatus> {
    let ended = crate::wait::until(what, timeout, || {
        Ok(child.try_wait()?.map_or(
            crate::wait::Poll::Pending(String::new()),
            crate::wait::Poll::Ready,
        ))
    });
    if ended.is_err() {
        let _ = child.kill().and_then(|()| child.wait());
    }
    ended
}

/// The end of a log, indented, to follow an error message.
pub fn last_lines(text: &str) -> String {
    let skipped = text.lines().count().saturating_sub(LINES_IN_ERROR);
    text.lines()
        .skip(skipped)
        .map(|line| format!("\n  {line}"))
        .collect()
}

/// An error message on one line, without the program output that [`last_lines`] appended to it.
pub(crate) fn error_for_log(message: &str) -> String {
    let (own, _output) = message.split_once("\n  ").unwrap_or((message, ""));
    own.replace('\n', "\\n")
}

/// The exit code as a shell reports it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// A file without a name, that never reaches a disk.
pub fn memory_file() -> Result<File> {
    Ok(memfd_create("command", MemfdFlags::CLOEXEC)?.into())
}

fn read_all(file: &mut File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    // Not copied, since a long queue is tens of megabytes.
    let lossy = |error: FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
    Ok(String::from_utf8(bytes).unwrap_or_else(lossy))
}

/// One word for a shell, whatever it holds.
pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// An equivalent command whose words are all text. bash rebuilds those that are not UTF-8.
pub fn as_text(argv: &[std::ffi::OsString]) -> Vec<String> {
    let text = argv.iter().map(|word| word.to_str().map(String::from));
    text.collect::<Option<_>>().unwrap_or_else(|| {
        let escaped = |word: &std::ffi::OsString| {
            let bytes = word
                .as_encoded_bytes()
                .iter()
                .map(|byte| format!("\\x{byte:02x}"));
            format!(" $'{}'", String::from_iter(bytes))
        };
        let script = format!("exec --{}", String::from_iter(argv.iter().map(escaped)));
        vec!["bash".into(), "-c".into(), script]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_is_not_text_arrives_whole() {
        use std::os::unix::ffi::OsStringExt;
        let words = [
            &b"sh"[..],
            b"-c",
            b"printf %s \"$0\" | od -An -tx1",
            b"\xe9'$a",
        ];
        let argv = as_text(&words.map(|word| std::ffi::OsString::from_vec(word.into())));
        assert_eq!(Run::new(argv).stdout().unwrap().trim(), "e9 27 24 61");
    }

    #[test]
    fn passes_input_and_returns_both_outputs_and_the_code() {
        let run = Run::new(["sh", "-c", "cat; echo oops >&2; exit 3"]).stdin(b"in");
        let output = run.output().unwrap();
        assert_eq!((output.code, &*output.stdout), (3, "in"));
        let error = run.stdout().unwrap_err().to_string();
        assert!(error.ends_with("exited with 3\n  in\n  oops"), "{error}");
    }

    #[test]
    fn a_deadline_ends_it_and_keeps_what_it_said() {
        let run = Run::new(["sh", "-c", "echo begun; sleep 600"]).timeout(Duration::from_secs(1));
        let error = run.output().unwrap_err().to_string();
        assert!(error.ends_with("within 1 s\n  begun"), "{error}");
    }
}
