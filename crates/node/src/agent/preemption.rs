//! Watches for a preemption notice or a shutdown, and requeues the node's jobs before the machine stops.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use host::command::Run;
use host::disk::Stored;
use net::client;
use proto::agent::{AgentConfig, Notice};
use proto::demand::NOTICE;

use super::Record;

/// Waits for the notice, and then retries until the node's jobs are requeued.
pub fn watch(notice: &Notice) {
    loop {
        wait(notice);
        match requeue_all(NOTICE) {
            Ok(()) => return,
            Err(error) => tracing::warn!("can't requeue this node's jobs: {error:#}"),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// Returns once the notice has come.
pub fn wait(notice: &Notice) {
    while !has_notice(notice, true) {
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// Called as the agent stops. If the machine is stopping too, its jobs would seem to have ended by themselves.
pub fn evacuate() -> Result<()> {
    let is_stopping = Run::new(["systemctl", "is-system-running"])
        .output()?
        .stdout
        .trim()
        == "stopping";
    // Asked of this machine alone, since the controller may be gone.
    let is_empty = || local::slurm().has_local_steps(None) == Ok(false);
    if !is_stopping || is_empty() {
        return Ok(());
    }
    // The configuration only chooses the reason, so a damaged file must not prevent the requeue.
    let config = AgentConfig::load(proto::AGENT_CONFIG.as_ref()).unwrap_or_default();
    let is_preempted = config.is_some_and(|config| has_notice(&config.notice, false));
    requeue_all(if is_preempted {
        NOTICE
    } else {
        "its machine is shutting down"
    })
}

fn has_notice(notice: &Notice, waits: bool) -> bool {
    match notice {
        Notice::File(path) => Path::new(path).exists(),
        Notice::Gce(address, port) => {
            let says_so = |query| is_preempted(*address, *port, query).unwrap_or(false);
            says_so("") || (waits && says_so("?wait_for_change=true&timeout_sec=60"))
        }
    }
}

fn is_preempted(address: Ipv4Addr, port: u16, query: &str) -> Result<bool> {
    let timeout = Duration::from_secs(if query.is_empty() { 4 } else { 70 });
    let builder = client::plain().connect_timeout(Duration::from_secs(2));
    let url = format!("http://{address}:{port}/computeMetadata/v1/instance/preempted{query}");
    let request = client::blocking(builder, timeout)?.get(url);
    let reply = client::send(request.header("Metadata-Flavor", "Google"), 1 << 16)?;
    Ok(reply.status.is_success() && reply.body.trim_ascii() == b"TRUE")
}

/// Drains the node and requeues its jobs. A requeue sends a job SIGTERM, and ignores the job's exit code.
fn requeue_all(why: &str) -> Result<()> {
    let Some(node) = Record::read()?.identity.map(|identity| identity.node) else {
        return Ok(());
    };
    tracing::warn!("{why}, so this node is drained and its jobs are requeued");
    let slurm = local::slurm();
    let own = slurm.standing(&node)?;
    // An operator's drain stays as it is.
    if !own.is_some_and(|(state, reason)| {
        state.is_drained() && !reason.starts_with(proto::AUTO_DRAIN_PREFIX)
    }) {
        slurm.drain(
            std::slice::from_ref(&node),
            &format!("{}{why}", proto::REPLACE_PREFIX),
        )?;
    }
    let mut jobs = slurm.running_jobs()?;
    jobs.retain(|job| job.nodes.contains(&node));
    let not_requeued = slurm.requeue(&jobs)?;
    // The machine's end stops them anyway, so they are not told twice.
    if let Err(error) = slurm.terminate_jobs(&not_requeued) {
        tracing::warn!("can't warn the jobs that can't be requeued: {error}");
    }
    Ok(())
}
