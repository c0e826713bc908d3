//! Slurm, as reached through a session with one of its hosts.

use std::time::Duration;

use anyhow::Result;
use host::command::Run;
use host::parallel;
use host::session::Session;
use proto::OUR_REASON;
use slurm::client::{Client, Job, Node, Output, PartitionState, Reservation, Runner};

/// What slurmctld says.
#[derive(Default)]
pub struct LiveSlurm {
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
    pub partitions: Vec<PartitionState>,
    pub reservations: Vec<Reservation>,
}

pub struct Scheduler<'a> {
    session: &'a Session,
    conf: Option<&'static str>,
    timeout: Option<Duration>,
}

impl<'a> Scheduler<'a> {
    pub fn on(session: &'a Session) -> Self {
        Self {
            session,
            conf: None,
            timeout: None,
        }
    }

    /// Only for accounting, which it reaches whether or not slurmctld runs.
    pub fn on_accounting(session: &'a Session) -> Self {
        let conf = Some(roles::SACCTMGR_CONF);
        Self {
            conf,
            ..Self::on(session)
        }
    }

    /// With this timeout for each command, in place of the usual.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..*self
        }
    }

    pub fn client(&self) -> Client<'_> {
        Client::new(self)
    }

    /// Asks systemd, since Slurm's commands take many seconds to give up on a stopped daemon.
    pub fn is_running(&self, service: &str) -> Result<bool> {
        let state = self
            .session
            .output(&Run::new(["systemctl", "is-active", service]))?;
        match state.code {
            0 => Ok(true),
            // It is not active, or there is no such unit.
            3 | 4 => Ok(false),
            _ => anyhow::bail!(
                "systemd can't say whether {service} runs:{}",
                state.last_words()
            ),
        }
    }

    pub fn snapshot(&self) -> Result<LiveSlurm> {
        let client = self.client();
        let ((nodes, jobs), (partitions, reservations)) = parallel::both(
            || parallel::both(|| client.nodes(), || client.jobs()),
            || parallel::both(|| client.partitions(), || client.reservations()),
        );
        Ok(LiveSlurm {
            nodes: nodes?,
            jobs: jobs?,
            partitions: partitions?,
            reservations: reservations?,
        })
    }

    /// The ids of the jobs that can't start under the cluster's `isolate`.
    pub fn held_by_audit(&self) -> Result<Vec<String>> {
        if !crate::hosts::has_any(self.session, &[proto::tenants::RULES])? {
            return Ok(Vec::new());
        }
        let queue = self.client().queue()?;
        Ok((queue.iter().map(slurm::client::QueueRow::job))
            .filter(proto::tenants::is_held_by_audit)
            .map(|job| job.number.to_string())
            .collect())
    }

    /// Drains those of these nodes that an administrator has not already taken out.
    pub fn drain(&self, nodes: &[String], why: &str) -> Result<()> {
        let is_free = |node: &Node| !node.state.is_drained() && !node.state.is_down();
        let free = self
            .client()
            .nodes()?
            .into_iter()
            .filter(is_free)
            .map(|node| node.name);
        self.take_out(
            &free.filter(|name| nodes.contains(name)).collect::<Vec<_>>(),
            why,
        )
    }

    /// Drains nodes until the next `up`, whatever their reason was.
    pub fn take_out(&self, nodes: &[String], why: &str) -> Result<()> {
        Ok(self.client().drain(nodes, &format!("{OUR_REASON}{why}"))?)
    }
}

/// Asks the daemon on a control host.
pub fn ask_daemon<T: serde::de::DeserializeOwned>(
    control: &Session,
    request: &proto::daemon::Request,
) -> Result<T> {
    let ask =
        Run::new([host::BINARY, "internal", "ask-daemon"]).stdin(&serde_json::to_vec(request)?);
    let output = control.output(&ask)?;
    anyhow::ensure!(
        output.code == 0,
        "{}",
        output.stderr.trim().trim_start_matches("error: ")
    );
    Ok(serde_json::from_str(&output.stdout)?)
}

pub fn daemon_status(control: &Session) -> Result<proto::daemon::Status> {
    ask_daemon(control, &proto::daemon::Request::Status)
}

/// Whether a node is out of service only because we, or a restart of its machine, took it out.
pub fn is_ours_to_resume(node: &Node) -> bool {
    let reason = node.reason.as_deref().unwrap_or_default();
    let was_rebooted =
        node.state.is_down() && !node.state.is_drained() && reason == "Node unexpectedly rebooted";
    (reason.starts_with(OUR_REASON) && (node.state.is_down() || node.state.is_drained()))
        || was_rebooted
}

impl Runner for Scheduler<'_> {
    fn run(
        &self,
        argv: &[String],
        env: &[(String, String)],
        stdin: &str,
    ) -> Result<Output, String> {
        let mut run = Run::new(argv).envs(env).stdin(stdin.as_bytes());
        if let Some(conf) = self.conf {
            run = run.env("SLURM_CONF", conf);
        }
        if let Some(timeout) = self.timeout {
            run = run.timeout(timeout);
        }
        local::for_client(self.session.output(&run))
    }
}
