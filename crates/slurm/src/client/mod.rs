//! Reads and changes a cluster through Slurm's own commands. Every squeue query returns [`Job`]s, and every command
//! that names a job takes a [`JobId`] or its plain number.
//!
//! Output that can't be understood is an error, never an empty list.

pub mod benchmarks;

pub mod history;
pub mod launch;
pub mod maintenance;
pub mod overrides;
pub mod steps;
pub mod usage;

mod accounted;
mod columns;
mod compact_queue;
mod job;
mod job_id;
mod node_state;
mod nodes;
mod partitions;
mod power;
mod queue;
mod records;
mod requeue;
mod reservations;
mod tenancy;
#[cfg(test)]
pub(crate) mod tests;

pub use compact_queue::QueueRow;
pub use job::Job;
pub use job_id::JobId;
pub use node_state::NodeState;
pub use nodes::Node;
pub use partitions::PartitionState;
pub use requeue::JobAction;
pub use reservations::Reservation;

/// The commands whose output helps somebody to diagnose a cluster, each with a name for that output.
pub const DIAGNOSTICS: [(&str, &str); 4] = [
    ("slurm-config", "scontrol show config"),
    ("slurm-partitions", "scontrol --all show partitions"),
    ("slurm-nodes", "scontrol --all --oneliner show nodes"),
    ("slurm-sdiag", "sdiag"),
];

/// How many names one argument may hold, so that it stays under Linux's limit of 128 KiB.
pub(crate) const NAMES_PER_COMMAND: usize = 500;

/// Runs a command where Slurm's programs are, as a user who may see and change everything.
pub trait Runner: Sync {
    /// Runs `argv` with `env` added to a clean environment, under the runner's own deadline.
    /// `Err` says why the command could not start or finish; a failing exit code is `Ok`.
    fn run(&self, argv: &[String], env: &[(String, String)], stdin: &str)
    -> Result<Output, String>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("could not run `{command}`: {cause}")]
    NotRun { command: String, cause: String },
    /// `stderr` holds standard output where the command explained itself only there.
    #[error("`{command}` failed: {stderr}")]
    Failed {
        command: String,
        code: i32,
        stderr: String,
    },
    #[error("could not understand the output of `{command}`: {problem}")]
    Unreadable { command: String, problem: String },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy)]
pub struct Client<'a> {
    runner: &'a dyn Runner,
}

impl<'a> Client<'a> {
    pub fn new(runner: &'a dyn Runner) -> Self {
        Self { runner }
    }

    /// Succeeds if a controller answers.
    pub fn ping(&self) -> Result<()> {
        let reply = self.run(&["scontrol", "ping"])?;
        // The exit code does not tell: with a backup, it fails when either one is down.
        let up = reply
            .output
            .stdout
            .lines()
            .any(|line| line.ends_with(" is UP"));
        if up { Ok(()) } else { Err(reply.failure()) }
    }

    /// Runs a command, whatever its exit code.
    pub(crate) fn run<S: AsRef<str>>(&self, argv: &[S]) -> Result<Reply> {
        self.run_with_stdin(argv, "")
    }

    pub(crate) fn run_with_stdin<S: AsRef<str>>(&self, argv: &[S], stdin: &str) -> Result<Reply> {
        let argv: Vec<String> = argv.iter().map(|word| word.as_ref().to_owned()).collect();
        // Without the first, squeue cuts the id of a job array short.
        let env = [("SLURM_BITSTR_LEN", "0"), ("SLURM_TIME_FORMAT", "%s")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        // A list of columns is long, and would only bury the complaint in an error.
        let is_columns = |word: &str| {
            ["format=", "--format=", "--Format="]
                .iter()
                .any(|option| word.starts_with(option))
        };
        let words = argv
            .iter()
            .map(String::as_str)
            .filter(|word| !is_columns(word));
        let command = words.collect::<Vec<_>>().join(" ");
        match self.runner.run(&argv, &env, stdin) {
            Ok(output) => Ok(Reply { command, output }),
            Err(cause) => Err(Error::NotRun { command, cause }),
        }
    }

    fn run_checked(&self, argv: &[&str]) -> Result<Reply> {
        self.run(argv)?.checked()
    }
}

/// A finished command, which can name itself in an error.
pub(crate) struct Reply {
    command: String,
    pub output: Output,
}

impl Reply {
    pub fn checked(self) -> Result<Self> {
        if self.output.code == 0 {
            Ok(self)
        } else {
            Err(self.failure())
        }
    }

    pub fn failure(self) -> Error {
        let Output {
            code,
            stdout,
            stderr,
        } = self.output;
        let explanation = if stderr.trim().is_empty() {
            stdout
        } else {
            stderr
        };
        let stderr = match explanation.trim() {
            "" => format!("exit code {code}"),
            text => text.to_owned(),
        };
        Error::Failed {
            command: self.command,
            code,
            stderr,
        }
    }

    /// Reads standard output with `read`, whose error says what is wrong with it.
    pub fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        read(&self.output.stdout).map_err(|problem| Error::Unreadable {
            command: self.command.clone(),
            problem,
        })
    }
}

/// The problem to report for a piece of output that is not what it should be.
pub(crate) fn unexpected(text: &str) -> String {
    let start: String = text.chars().take(200).collect();
    format!("unexpected {start:?}")
}
