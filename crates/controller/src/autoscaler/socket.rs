//! The daemon's Unix socket, through which `status`, `rollout` and Slurm's resume program and prolog reach it.

use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fleet::rollout::{RolloutCommand, UNDER_WAY};
use host::command::Run;
use proto::daemon::{REPLY_TIMEOUT, Request, SOCKET, Status};
use proto::rollout::Report;
use serde_json::{Value, to_value};

use super::handle::{Handle, HandleSlot};
use super::message::{Message, RolloutMessage};
use crate::in_place::Rollouts;
use crate::problems;
use crate::storage::Folders;

pub fn serve(fleet: &HandleSlot, rollouts: &Arc<Rollouts>) -> Result<()> {
    host::disk::remove_file(SOCKET.as_ref())?;
    let listener =
        UnixListener::bind(SOCKET).with_context(|| format!("can't listen at {SOCKET}"))?;
    std::fs::set_permissions(SOCKET, std::fs::Permissions::from_mode(0o600))?;
    let (fleet, rollouts) = (fleet.clone(), rollouts.clone());
    std::thread::Builder::new().spawn(move || {
        for stream in listener.incoming().flatten() {
            let (fleet, rollouts) = (fleet.clone(), rollouts.clone());
            // The caller sees any failure as no answer.
            let _ = std::thread::Builder::new()
                .spawn(move || serve_connection(&fleet, &rollouts, &stream));
        }
    })?;
    Ok(())
}

/// For Slurm's resume program.
pub fn admit(slurm_user: &str) -> Result<()> {
    (Run::new(["chown", "--", slurm_user, SOCKET]).stdout()).map(drop)
}

fn serve_connection(
    fleet: &HandleSlot,
    rollouts: &Rollouts,
    mut stream: &UnixStream,
) -> Result<()> {
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let request = proto::decode(&proto::read_line(&mut BufReader::new(stream), 256 << 20)?);
    let answer = request.and_then(|request| answer(fleet, rollouts, request));
    proto::send(&mut stream, &answer.map_err(|error| format!("{error:#}")))
}

fn answer(fleet: &HandleSlot, rollouts: &Rollouts, request: Request) -> Result<Value> {
    let autoscaler = || {
        let running = fleet.get();
        running.context("the daemon's autoscaler is not running; `slurmyard doctor` says why")
    };
    Ok(match request {
        Request::Resume(nodes) if nodes.is_empty() => to_value(autoscaler()?.tell(Message::Poll))?,
        Request::Resume(nodes) => {
            to_value(autoscaler()?.tell(Message::Resume(nodes, std::time::Instant::now())))?
        }
        Request::AwaitNodes(job, hostlist) => {
            let autoscaler = autoscaler()?;
            let nodes = slurm::hostlist::expand(&hostlist, crate::resume::MOST_NODES)?;
            let (timeout, poll) = (REPLY_TIMEOUT * 4 / 5, || autoscaler.tell(Message::Poll));
            to_value(autoscaler.booting.wait(job, &nodes, timeout, poll))?
        }
        Request::History(node) => to_value(autoscaler()?.store().history(&node))?,
        Request::RolloutInPlace(start) => {
            let latest = status(fleet, rollouts.report()?)?.rollout;
            ensure!(latest.task.is_some() || latest.is_at_rest(), UNDER_WAY);
            to_value(rollouts.begin(start).map(|()| true)?)?
        }
        Request::Rollout(command) => {
            let latest = status(fleet, rollouts.report()?)?.rollout;
            let is_start = matches!(command, RolloutCommand::Start { .. });
            if !is_start && (latest.task.is_some() || fleet.get().is_none()) {
                return Ok(to_value(rollouts.apply_command(&command).map(|()| true)?)?);
            }
            ensure!(latest.task.is_none() || latest.is_at_rest(), UNDER_WAY);
            to_value(ask_main_loop(autoscaler()?, command)?)?
        }
        Request::Demand(call) => {
            let autoscaler = autoscaler()?;
            let demand_store = autoscaler
                .demand_store
                .as_ref()
                .context("this cluster runs Slurm, whose jobs start its machines; only a grid accepts demand")?;
            to_value(demand_store.take(&call, autoscaler))?
        }
        // A record that can't be read is among the status's problems.
        Request::Status => to_value(status(fleet, rollouts.report().unwrap_or_default())?)?,
    })
}

fn status(fleet: &HandleSlot, in_place: Option<Report>) -> Result<Status> {
    let mut status = match fleet.get() {
        Some(autoscaler) => autoscaler.status()?,
        None => Status {
            problems: problems::all(),
            damaged_files: Folders::of_host().damaged_files(),
            ..Status::default()
        },
    };
    status.rollout = status.rollout.or_later(in_place);
    Ok(status)
}

fn ask_main_loop(autoscaler: &Handle, command: RolloutCommand) -> Result<bool> {
    let (sender, answer) = std::sync::mpsc::channel();
    autoscaler.tell(Message::Rollout(RolloutMessage::Command(command, sender)));
    let answer = answer.recv_timeout(REPLY_TIMEOUT);
    answer.context("the daemon is waiting for Slurm; see `slurmyard rollout status`")?
}
