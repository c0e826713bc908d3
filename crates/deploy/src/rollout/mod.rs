//! `rollout`: sends the daemon a rollout command, and follows its progress. The daemon does the work.

mod behind;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use fleet::rollout::in_place::Start;
use fleet::rollout::{RolloutCommand, UNDER_WAY};
use host::session::Session;
use host::wait::{self, Poll};
use proto::daemon::{Request, Status};
use proto::rollout::Report;
use spec::Cluster;

pub(crate) use self::behind::{Behind, behind};
use crate::Context;
use crate::hosts;
use crate::scheduler::{ask_daemon, daemon_status};
use crate::state::State;
use host::BadRequest;

/// How long the daemon may be away, as while its host restarts.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The daemon that is in charge.
pub struct Daemon<'a> {
    context: Context<'a>,
    control: Session,
    state: State,
}

impl<'a> Daemon<'a> {
    pub fn find(context: Context<'a>) -> Result<Self> {
        let machines = context.provider.machines()?;
        let (first, mut control, state) = hosts::any_controller(context, &machines)?;
        let state = state.context("the first `up` has not finished; run `slurmyard up`")?;
        ensure!(
            state.applied.has_daemon(),
            "an earlier release of slurmyard set this cluster up; run `slurmyard up` first"
        );
        let mut others = hosts::controllers(&machines).into_iter();
        if let Some(other) = others.find(|name| *name != first) {
            let is_active =
                |session: &Session| daemon_status(session).is_ok_and(|status| status.is_active);
            if !is_active(&control) {
                control =
                    (context.provider.session(other).ok().filter(is_active)).unwrap_or(control);
            }
        }
        Ok(Self {
            context,
            control,
            state,
        })
    }

    /// As of what `up` last published.
    pub fn report(&self) -> Result<Report> {
        wait::until("the daemon", Duration::from_secs(30), || {
            Ok(match daemon_status(&self.control) {
                Ok(status) if status.is_current || !self.state.applied.has_fleet => {
                    Poll::Ready(status.rollout)
                }
                Ok(status) => Poll::Pending(status.problems.join("; ")),
                Err(error) => Poll::Pending(format!("{error:#}")),
            })
        })
    }

    /// Says whether there was anything to do.
    pub fn send(&self, command: RolloutCommand) -> Result<bool> {
        if matches!(command, RolloutCommand::Start { .. }) && !self.state.applied.has_fleet {
            bail!(BadRequest(
                "slurmyard creates none of this cluster's machines, so it has no image to roll out; \
                 use --patch, --reboot or --run".into()
            ));
        }
        if command != RolloutCommand::Pause {
            self.context.confirm_if_protected(Some(&self.state))?;
            self.report()?;
        }
        ask_daemon(&self.control, &Request::Rollout(command))
    }

    /// With `patches_hosts`, patches the hosts before the daemon begins on the nodes.
    pub fn start_in_place(
        &self,
        cluster: &Cluster,
        start: Start,
        patches_hosts: bool,
    ) -> Result<()> {
        let known = self.state.applied.nodes();
        if let Some((node, _)) = (start.nodes.iter()).find(|(node, _)| !known.contains_key(&**node))
        {
            bail!(BadRequest(format!(
                "{node} is in the file, but not yet in the cluster; run `slurmyard up` first"
            )));
        }
        self.context.confirm_if_protected(Some(&self.state))?;
        let latest = self.report()?;
        if !latest.is_at_rest() {
            ensure!(latest.task.as_ref() == Some(&start.task), UNDER_WAY);
        } else if patches_hosts {
            crate::up::patch_hosts(self.context, cluster)?;
        }
        ask_daemon::<bool>(&self.control, &Request::RolloutInPlace(start)).map(drop)
    }

    /// Returns once the rollout is at rest, or the time is up. `tell` is given each report, with the daemon's problems.
    pub fn follow(
        mut self,
        timeout: Duration,
        tell: &dyn Fn(&Report, &[String]),
    ) -> Result<Report> {
        let (began, mut heard) = (Instant::now(), Instant::now());
        // Only the primary knows of a rollout in place.
        let is_in_place = self.report()?.task.is_some();
        let is_informed = |status: &Status| match is_in_place {
            true => status.rollout.task.is_some(),
            false => status.is_active && status.is_current,
        };
        loop {
            match daemon_status(&self.control) {
                Ok(status) if is_informed(&status) => {
                    if status.rollout.is_at_rest() || began.elapsed() >= timeout {
                        return Ok(status.rollout);
                    }
                    let of_node = |node| {
                        Some(format!(
                            "{node}: {}",
                            status.nodes.get(node)?.error.as_ref()?
                        ))
                    };
                    let errors = status.rollout.out.keys().filter_map(of_node);
                    tell(
                        &status.rollout,
                        &Vec::from_iter(errors.chain(status.problems.clone())),
                    );
                    heard = Instant::now();
                }
                other if heard.elapsed() > DAEMON_TIMEOUT => {
                    let why = other.map_or_else(
                        |error| format!("{error:#}"),
                        |status| status.problems.join("; "),
                    );
                    bail!("the daemon stopped answering ({why}); see `slurmyard rollout status`");
                }
                _ => {
                    self.context
                        .console
                        .progress(None, "waiting for the daemon");
                    self = Self::find(self.context).unwrap_or(self);
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
