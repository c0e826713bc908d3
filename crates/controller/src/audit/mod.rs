//! Looks without pause for nodes with two tenants, and for waiting jobs that Slurm would not protect.

mod verdict;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use proto::tenants::{DRAIN_REASON, History, RULES};
use slurm::client::Job;
use slurm::client::usage::AccountedRun;

use self::verdict::Verdict;
use crate::poller::Poller;
use local::service::one_line;
use local::slurm;

pub fn start(poller: &Arc<Poller>) -> Result<()> {
    let reads = std::env::var("SLURMYARD_READS").unwrap_or_default();
    if reads.split(':').any(|path| path == RULES) {
        // A damaged file must not end the audit: the other file, or the jobs' labels, stand in for it.
        let (history, problems) = local::isolation_history::load();
        for problem in problems {
            tracing::warn!("the audit goes on without one of its files: {problem:#}");
        }
        let poller = poller.clone();
        std::thread::Builder::new().spawn(move || keep_auditing(&poller, &history))?;
    }
    Ok(())
}

fn keep_auditing(poller: &Arc<Poller>, history: &History) {
    let (mut round, mut told) = (0, BTreeMap::new());
    loop {
        let polled = poller.after(round);
        round = polled.round;
        if polled.problem.is_some() {
            continue;
        }
        let is_silent = Cell::new(false);
        let last_run = |job: &Job| last_run(job, &is_silent);
        let verdict = polled
            .snapshot
            .map(|snapshot| Verdict::of(history, &snapshot.nodes, snapshot.jobs(), last_run));
        *poller.findings.mixed() = verdict
            .as_ref()
            .map(|verdict| verdict.mixed.keys().cloned().collect());
        let Some(verdict) = verdict else { continue };
        for (node, jobs) in &verdict.mixed {
            if told.get(node) != Some(jobs) {
                tracing::warn!("{node} holds more than one tenant: {}", one_line(jobs));
            }
        }
        act(&verdict);
        told = verdict.mixed;
    }
}

/// Where accounting does not answer at once, the job counts, and so do the rest.
fn last_run(job: &Job, is_silent: &Cell<bool>) -> Option<AccountedRun> {
    if is_silent.get() {
        return None;
    }
    let briefly = local::LocalSlurm(Duration::from_secs(5));
    let runs = slurm::client::Client::new(&briefly).accounted_runs(&job.number.to_string());
    let runs = runs.inspect_err(|_| is_silent.set(true)).ok()?;
    runs.into_iter().rfind(|run| run.id == job.number)
}

/// What fails is seen again at the next poll.
fn act(verdict: &Verdict) {
    if let Err(error) = slurm().drain(&verdict.to_drain, DRAIN_REASON) {
        tracing::warn!("the tenant audit can't drain a node, and will retry: {error}");
    }
    if !verdict.to_hold.is_empty() {
        let jobs =
            one_line(&Vec::from_iter(verdict.to_hold.iter().map(|id| id.as_str())).join(", "));
        match slurm().hold_jobs_as_admin(&verdict.to_hold) {
            Ok(()) => tracing::warn!(
                "held job {jobs}, whose tenant is from an earlier `isolate`; cancel and resubmit the job"
            ),
            Err(error) => tracing::warn!("the tenant audit can't hold job {jobs}: {error}"),
        }
    }
    for (comment, jobs) in &verdict.to_explain {
        if let Err(error) = slurm().set_admin_comment(jobs, comment) {
            tracing::warn!("the tenant audit can't set a held job's AdminComment: {error}");
        }
    }
}
