//! A folder with a cluster file in it, and the commands to run there.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::Value;

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The build to test: the one at `$SLURMYARD`, or else the one that Cargo built with the tests.
pub fn binary() -> &'static str {
    static NAMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("SLURMYARD").ok());
    NAMED.as_deref().unwrap_or(env!("CARGO_BIN_EXE_slurmyard"))
}

/// Has a state directory of its own. Whatever cluster it brought up is purged when it is dropped.
pub struct Project {
    dir: tempfile::TempDir,
    rehearses: bool,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn empty() -> Self {
        // Not in /tmp, which may be too small for a database, or unfit for an overlay.
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        Self {
            dir,
            rehearses: false,
        }
    }

    pub fn with(file: &str) -> Self {
        let project = Self::empty();
        project.write(file);
        project
    }

    /// Every command gets `--rehearse`.
    pub fn rehearsal(file: &str) -> Self {
        let mut project = Self::with(file);
        project.rehearses = true;
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, file: &str) {
        fs::write(self.path("cluster.toml"), file).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let file = self.read("cluster.toml");
        assert!(file.contains(old), "no {old:?} in {file}");
        self.write(&file.replacen(old, new, 1));
    }

    pub fn append(&self, more: &str) {
        self.write(&format!("{}\n{more}\n", self.read("cluster.toml")));
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command.env("SLURMYARD_STATE_DIR", self.path("state"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `args` is split at spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(binary());
        command
            .args(self.rehearses.then_some("--rehearse"))
            .args(args.split_whitespace());
        command
    }

    pub fn run(&self, args: &str) -> Ran {
        self.command(args).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, args: &str) -> String {
        self.run(args).ok()
    }

    #[track_caller]
    pub fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{args} --json"))).unwrap()
    }

    pub fn with_input(&self, args: &str, input: &str) -> Ran {
        let mut child = self.command(args).stdin(Stdio::piped()).spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// Runs a script in the cluster. `place` is `exec`'s options.
    pub fn shell(&self, place: &str, script: &str) -> Ran {
        let mut command = self.command(&format!("exec {place} -- timeout 150 sh -ec"));
        command.arg(script).output().unwrap().into()
    }

    /// As u1, on the login host.
    #[track_caller]
    pub fn user(&self, script: &str) -> String {
        self.shell("--user u1", script).ok()
    }

    #[track_caller]
    pub fn root(&self, machine: &str, script: &str) -> String {
        self.shell(&format!("--on {machine}"), script).ok()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // Without a sandbox, the file's hosts are nobody's to ask.
        if std::thread::panicking() && self.path("state").exists() {
            for command in [
                "status",
                "logs slurmyard-daemon -n 25",
                "logs slurmctld -n 40",
            ] {
                println!("{}", self.run(command).stdout);
            }
        }
        self.rehearses = false;
        // A rehearsal is a sandbox with a state directory of its own.
        for state in ["state", "state/rehearsal"].map(|name| self.path(name)) {
            for sandbox in fs::read_dir(state.join("sandbox"))
                .into_iter()
                .flatten()
                .flatten()
            {
                let name = sandbox.file_name().to_string_lossy().into_owned();
                self.write(&format!("[cluster]\nname = {name:?}"));
                let _ = self
                    .command("down --purge --yes")
                    .env("SLURMYARD_STATE_DIR", &state)
                    .output();
            }
        }
    }
}

impl Ran {
    /// Its trimmed output, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout.trim().to_owned()
    }

    /// What it said, if it exited with this code.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: host::command::exit_code(output.status),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}

/// A machine's boot, in seconds since 1970. Slurm may take it for a second earlier.
pub const BOOT_TIME: &str = "sed -n 's/^btime //p' /proc/stat";

/// Slurm would wait for ever for a node whose boot seems to precede its request.
#[track_caller]
pub fn assert_booted_after(asked: SystemTime, boot_time: &str) {
    let asked = asked.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let booted: u64 = boot_time.parse().unwrap();
    assert!(booted > asked, "asked at {asked}, booted at {booted}");
}

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Waits for `look` to give `wanted`. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(wanted: &str, mut look: impl FnMut() -> String) {
    let start = Instant::now();
    loop {
        let seen = look();
        if seen == wanted || start.elapsed() > Duration::from_secs(180) {
            return assert_eq!(seen, wanted);
        }
        // Each look starts several processes, so a long wait looks less often.
        std::thread::sleep((start.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE));
    }
}
