//! One reserved node's turn: its patch and command, its reboot, and its check.
//!
//! The node itself knows how far it has come, so a new daemon can begin the turn again from the start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet::rollout::Step;
use fleet::rollout::in_place::{InPlace, Member, Progress};
use host::command::Run;
use host::wait::{self, Poll};
use local::service::is_up_running;
use proto::rollout::{TASK_TIMEOUT, TaskOrder, TaskState};
use slurm::client::Node;
use slurm::client::launch::{self, JobOptions};

use super::nodes::is_left_broken;
use super::{Rollouts, reservation};
use crate::autoscaler::check_node;
use crate::problems::attempt;

/// How long jobs may fail to reach a node that Slurm shows in service, as while its slurmd restarts.
const UNREACHED_TIMEOUT: Duration = Duration::from_secs(300);
/// Slurm itself gives up on a reboot after `ResumeTimeout`.
const REBOOT_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
const RETRY: Duration = Duration::from_secs(2);

pub struct Worker {
    rollouts: Arc<Rollouts>,
    order: TaskOrder,
    check: String,
}

impl Worker {
    pub fn new(rollouts: Arc<Rollouts>, rollout: &InPlace, node: &Member) -> Self {
        let order = TaskOrder {
            node: node.name.clone(),
            id: format!("{}-{}", rollout.began, node.failures),
            task: rollout.task.clone(),
        };
        Self {
            rollouts,
            order,
            check: rollout.check.clone(),
        }
    }

    /// If the outcome can't be saved, the next pass starts another worker.
    pub fn run(self) {
        let node = &self.order.node;
        let progress = match self.take_turn() {
            Ok(()) => Progress::Done,
            Err(error) => Progress::Failed(format!("{error:#}")),
        };
        match &progress {
            Progress::Failed(why) => {
                tracing::warn!("{node}: rollout: {}", local::service::one_line(why))
            }
            _ => tracing::info!("{node}: rollout: the node passed its check"),
        }
        attempt(
            "the rollout can't be saved",
            self.rollouts.note(node, progress),
        );
    }

    fn take_turn(&self) -> Result<()> {
        let node = &self.order.node;
        if is_left_broken(&self.node()?) {
            local::slurm().resume(std::slice::from_ref(node))?;
        }
        let has_rebooted = self.finish_task()?;
        if self.order.task.reboot && !has_rebooted {
            self.await_service()?;
            self.begin(Step::Rebooting);
            local::slurm().reboot(node)?;
            ensure!(self.finish_task()?, "the node did not reboot");
        }
        self.begin(Step::Checking);
        let check = || {
            self.await_service()?;
            check_node(node, &reservation(node), &self.check).context("the smoke test failed")
        };
        check().or_else(|error| if is_up_running() { check() } else { Err(error) })
    }

    fn begin(&self, step: Step) {
        let noted = self.rollouts.note(&self.order.node, Progress::Out(step));
        attempt("the rollout can't be saved", noted);
    }

    /// A slurmctld that is away says nothing against the node.
    fn node(&self) -> Result<Node> {
        wait::until("slurmctld to answer", TASK_TIMEOUT, || {
            Ok(match local::slurm().partitions_nodes() {
                Ok(nodes) => {
                    let node = nodes.into_iter().find(|node| node.name == self.order.node);
                    Poll::Ready(node.context("the node is in none of Slurm's partitions")?)
                }
                Err(error) => Poll::Pending(error.to_string()),
            })
        })
    }

    /// Waits out a reboot and an `up`, which may drain the node, and fails if the node is then out of service.
    fn await_service(&self) -> Result<()> {
        wait::until("the node to boot", REBOOT_TIMEOUT, || {
            let Node { state, reason, .. } = self.node()?;
            if state.has_flag("reboot_requested")
                || state.has_flag("reboot_issued")
                || is_up_running()
            {
                std::thread::sleep(RETRY);
                return Ok(Poll::Pending(format!("Slurm shows the node as {state}")));
            }
            let reason = reason.unwrap_or_default();
            ensure!(!state.is_down(), "the node is down ({reason})");
            ensure!(!state.is_drained(), "the node was drained ({reason})");
            Ok(Poll::Ready(()))
        })
    }

    /// Says whether the node has booted since the task ended.
    fn finish_task(&self) -> Result<bool> {
        let mut unreached_since = None;
        wait::until("the node's patch and command", TASK_TIMEOUT * 3, || {
            self.await_service()?;
            match self.ask_node() {
                Ok(TaskState::Done) => return Ok(Poll::Ready(false)),
                Ok(TaskState::Rebooted) => return Ok(Poll::Ready(true)),
                Ok(TaskState::Failed(why)) => bail!(why),
                Ok(TaskState::Running) => unreached_since = None,
                Err(error) => {
                    let since = unreached_since.get_or_insert_with(Instant::now);
                    if since.elapsed() > UNREACHED_TIMEOUT {
                        return Err(error.context("no job reaches the node"));
                    }
                    std::thread::sleep(RETRY);
                }
            }
            Ok(Poll::Pending(String::new()))
        })
    }

    /// A job is the one way to a node that every provider has, and needs no key.
    fn ask_node(&self) -> Result<TaskState> {
        let node = &self.order.node;
        let options = JobOptions {
            partition: Some(
                local::slurm()
                    .open_partition_of(node)?
                    .ok_or_else(|| anyhow!("none of the node's partitions is up"))?,
            ),
            reservation: Some(reservation(node)),
            ..JobOptions::default()
        };
        let srun =
            launch::srun_on_nodes(std::slice::from_ref(node), "slurmyard-rollout", &options, 1);
        let reply = Run::new(srun)
            .args(["--ntasks=1", "--mpi=none", "--immediate=60"])
            .args([host::BINARY, "internal", "follow-rollout-task"])
            .stdin(&serde_json::to_vec(&self.order)?)
            .timeout(Duration::from_secs(180))
            .output()
            .map_err(|_| anyhow!("the node does not answer"))?;
        ensure!(reply.code == 0, "srun failed{}", reply.last_words());
        // A site's task prolog may print lines of its own.
        let mut states = reply
            .stdout
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok());
        states.next_back().context("the node's reply is unreadable")
    }
}
