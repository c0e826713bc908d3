//! Does a rollout's patch and command on this node, once, however often the daemon asks.
//!
//! The daemon asks through a job. The work runs in a service of its own, outside the job's limits and private /tmp,
//! and goes on when slurmd or the daemon restarts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use host::command::Run;
use host::disk::{self, Stored};
use host::wait::{self, Poll};
use proto::rollout::{TASK_TIMEOUT, TaskOrder, TaskState};
use serde::{Deserialize, Serialize};

const RECORD: &str = "/var/lib/slurmyard/rollout-task.json";
const UNIT: &str = "slurmyard-rollout-task";
/// Within the shortest time limit that a job can have.
const LONGEST_WAIT: Duration = Duration::from_secs(45);

#[derive(Serialize, Deserialize)]
struct Record {
    order: TaskOrder,
    boot: String,
    outcome: Option<Result<(), String>>,
}

impl Stored for Record {
    const FORMAT: u64 = 1;
}

/// Starts the work unless it has begun, and waits a while for its end.
pub fn follow(order: TaskOrder) -> Result<TaskState> {
    let boot = disk::read_text("/proc/sys/kernel/random/boot_id")?;
    let load = || {
        Ok::<_, anyhow::Error>(
            Record::load(RECORD.as_ref())?.filter(|record| record.order == order),
        )
    };
    if load()?.is_none() {
        ensure!(!is_running()?, "an earlier rollout's work is still running");
        let record = Record {
            order: order.clone(),
            boot: boot.clone(),
            outcome: None,
        };
        record.save(RECORD.as_ref())?;
        let start = Run::new(["systemd-run", "--quiet", "--collect", "--unit", UNIT]);
        // What the command leaves running is its own business.
        let start = start.args(["--property=KillMode=process", "--", host::BINARY]);
        start.args(["internal", "do-rollout-task"]).stdout()?;
    }
    let began = std::time::Instant::now();
    wait::until("the rollout's work", LONGEST_WAIT * 2, || {
        if is_running()? {
            return Ok(match began.elapsed() < LONGEST_WAIT {
                true => Poll::Pending(String::new()),
                false => Poll::Ready(TaskState::Running),
            });
        }
        let record = load()?.context("the record of the rollout's work has gone")?;
        Ok(Poll::Ready(match record.outcome {
            Some(Ok(())) if record.boot == boot => TaskState::Done,
            Some(Ok(())) => TaskState::Rebooted,
            Some(Err(why)) => TaskState::Failed(why),
            None => TaskState::Failed(format!(
                "the work was cut short; see `slurmyard logs {UNIT} --on {}`",
                order.node
            )),
        }))
    })
}

fn is_running() -> Result<bool> {
    let state = Run::new([
        "systemctl",
        "show",
        "--value",
        "--property=ActiveState",
        UNIT,
    ])
    .stdout()?;
    Ok(!["inactive", "failed"].contains(&state.trim()))
}

/// The service's main process.
pub fn perform() -> Result<()> {
    let mut record = Record::load(RECORD.as_ref())?.context("no rollout has asked for any work")?;
    record.outcome = Some(work(&record.order).map_err(|error| format!("{error:#}")));
    record.save(RECORD.as_ref())
}

fn work(order: &TaskOrder) -> Result<()> {
    if order.task.patch {
        let patched = crate::patch::patch(&local::service::log)?;
        tracing::info!("{patched}");
    }
    if let Some(command) = &order.task.run {
        let run = Run::new(["sh", "-c", "--", command]).env("HOME", "/root");
        let output = run
            .env("SLURMYARD_NODE", &order.node)
            .timeout(TASK_TIMEOUT)
            .output()?;
        for line in output.stdout.lines().chain(output.stderr.lines()) {
            tracing::info!("{line}");
        }
        let (code, words) = (output.code, output.last_words());
        ensure!(code == 0, "the command exited with {code}{words}");
    }
    Ok(())
}
