//! Starts the srun that runs one command as a step, and connects its standard input and output.

use std::ffi::{OsStr, OsString};
use std::io::{IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Signal, getpgrp, getpid, getppid, set_parent_process_death_signal};
use slurm::client::launch;

use super::Request;
use super::allocation::{Allocation, CLUSTER_VARIABLES};
use super::placement::{Claim, memory_of};

/// `lifeline` is the port that the step connects to, to detect that this host has died.
pub fn start(
    request: &Request,
    allocation: &Allocation,
    claim: &Claim,
    mark: &str,
    lifeline: u16,
) -> Result<Child> {
    let program = request.command.first().map(|word| word.to_string_lossy());
    let program = program.unwrap_or_default();
    let name = program.rsplit('/').next().unwrap_or_default();
    // A time limit on the step, in case this host dies and a firewall blocked the lifeline.
    let backstop = request.time.map(|time| time.as_secs() / 60 + 2);
    let backstop = backstop.filter(|minutes| minutes * 60 < allocation.seconds_left);
    let argv = launch::srun_overlapping(allocation.job, name, claim.memory_mib, backstop);
    let mut srun = Command::new(&argv[0]);
    srun.args(&argv[1..]);

    // With -p, bash reads no start-up file and leaves exported functions as they are.
    srun.args([
        "/bin/bash",
        "-p",
        "-c",
        r#"eval "$SLURMYARD_PACK_STEP""#,
        "pack",
        mark,
        &lifeline.to_string(),
    ]);
    let amounts = [
        claim.cpus,
        claim.memory_mib,
        claim.factor.0,
        allocation.cpus,
        memory_of(allocation),
    ];
    srun.args(amounts.map(|amount| amount.to_string()));
    let words = request.command.iter().map(OsString::as_os_str);
    for word in [request.directory.as_os_str()].into_iter().chain(words) {
        // srun would take a bare `:` to start another command.
        srun.arg(OsString::from_iter([OsStr::new("+"), word]));
    }

    // The variables of a job that the caller runs in would affect srun.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_slurms = ["SLURM_", "SLURMD_", "SRUN_"]
            .iter()
            .any(|prefix| text.starts_with(prefix));
        if is_slurms && !CLUSTER_VARIABLES.contains(&&*text) {
            srun.env_remove(&name);
        }
    }
    srun.env_remove("TMPDIR");
    srun.env("SLURMYARD_PACK_STEP", include_str!("step.sh"));
    srun.env("SLURMYARD_PACK_CPUS", request.cpus.to_string());
    // srun gets its own process group, since it would kill the command on a signal that is meant for the command.
    srun.stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    end_with_this_process(&mut srun);
    srun.spawn().context("can't run srun")
}

/// On SIGTERM, srun kills its step.
#[allow(unsafe_code)]
fn end_with_this_process(srun: &mut Command) {
    let parent = getpid();
    let tether = move || {
        set_parent_process_death_signal(Some(Signal::TERM))?;
        match getppid() == Some(parent) {
            true => Ok(()),
            false => Err(rustix::io::Errno::SRCH.into()),
        }
    };
    // SAFETY: it makes two system calls, and neither allocates nor takes a lock.
    unsafe { srun.pre_exec(tether) };
}

/// Input is held back until the command starts, or a full allocation would have consumed some of it.
pub fn pass_input(mut to: ChildStdin) {
    let input = std::io::stdin();
    // Reading a terminal from the background would stop us.
    if !input.is_terminal() || rustix::termios::tcgetpgrp(&input) == Ok(getpgrp()) {
        std::thread::spawn(move || std::io::copy(&mut input.lock(), &mut to));
    }
}

/// Calls `unread` if standard output closes, since srun itself would discard the output for ever.
pub fn pass_output(mut from: ChildStdout, unread: impl FnOnce()) {
    let (mut to, mut buffer) = (std::io::stdout(), vec![0; 64 << 10]);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if to
            .write_all(&buffer[..count])
            .and_then(|()| to.flush())
            .is_err()
        {
            return unread();
        }
    }
}
