//! Reads finished jobs from accounting, and turns each into a document for the log server.

use std::collections::HashSet;

use anyhow::Result;
use local::LocalSlurm;
use proto::logs::Shipping;
use slurm::client::usage::AccountedRun;

use super::shipper::{Bookmark, Sender};
use net::log_server::client::Document;
use net::log_server::indices::{Kind, moment};

/// The longest span of accounting that is read at once, in seconds.
const SPAN: u64 = 86_400;
/// How long after its end a job may still reach accounting, when the controller has no backlog.
const LATENESS: u64 = 600;

/// Sends the jobs that ended since the bookmark. `sent` spares the server those of the last round.
pub fn send(
    sender: &mut Sender<'_>,
    bookmark: &mut Bookmark,
    sent: &mut HashSet<String>,
) -> Result<()> {
    let (slurm, now) = (slurm::client::Client::new(&LocalSlurm::USUAL), super::now());
    // A controller that has lost slurmdbd keeps its records, and hands them in later under their old times.
    let is_complete = slurm.accounting_backlog() == Ok(0);
    let mut from = bookmark.since.min(now.saturating_sub(LATENESS));
    let mut seen = HashSet::new();
    while from < now {
        let to = now.min(from + SPAN);
        let mut documents = Vec::new();
        for job in slurm.finished_between(from, to)? {
            documents.push(document(sender.shipping, &job));
        }
        seen = documents
            .iter()
            .map(|document| document.id.clone())
            .collect();
        documents.retain(|document| !sent.contains(&document.id));
        sender.send(&documents)?;
        if is_complete {
            bookmark.since = to.min(now.saturating_sub(LATENESS));
            bookmark.store()?;
        }
        from = to;
    }
    *sent = seen;
    Ok(())
}

fn document(shipping: &Shipping, job: &AccountedRun) -> Document {
    let ended = job.ended.unwrap_or(job.submitted);
    Document {
        index: Kind::Jobs.index(&shipping.server.prefix, ended),
        // Job ids wrap around, and a requeue gives a job a new submit time.
        id: format!("{}-{}-{}", shipping.cluster, job.id, job.submitted),
        source: serde_json::json!({
            "@timestamp": moment(ended.saturating_mul(1_000_000)).to_string(),
            "cluster": shipping.cluster,
            "job_id": job.id,
            "shown_id": job.shown_id,
            "user": job.user,
            "group": job.group,
            "account": job.account,
            "partition": job.partition,
            "qos": job.qos,
            "mcs_label": job.mcs_label,
            "state": job.state,
            "exit_code": job.exit_code,
            "signal": job.signal,
            "submitted": job.submitted,
            "started": job.started,
            "ended": ended,
            "waited_seconds": job.started.unwrap_or(ended).saturating_sub(job.submitted),
            "elapsed_seconds": job.elapsed_seconds,
            "time_limit_minutes": job.time_limit_seconds.map(|seconds| seconds / 60),
            "cpus": job.cpus,
            "tres": job.tres,
            "nodes": job.nodes,
            "name": job.name,
            "directory": job.directory,
        }),
    }
}
