//! `report`: what a job used of what it was given. It runs on a cluster's host, as any user.

mod advice;
mod figures;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use host::command::Run;
use host::disk::Stored;
use net::client as http;
use proto::monitor::DAEMON_PORT;
use proto::monitor::report::Report;
use proto::monitor::usage::{self, Batch, Question, ReportSettings, Usage};
use slurm::client::Client;
use slurm::client::usage::AccountedRun;

pub use advice::size;

use host::BadRequest;

/// A job's last figures reach the daemon a moment after Slurm says that it has ended.
const SETTLING: Duration = Duration::from_secs(5);

/// Refuses what is not like `7`, `7_3` or `7+1`.
pub fn check_id(job: &str) -> Result<(), BadRequest> {
    let is_number =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<u32>().is_ok();
    let (first, second) = job.split_once(['_', '+']).unwrap_or((job, "0"));
    match is_number(first) && is_number(second) && first.parse() != Ok(0) {
        true => Ok(()),
        false => Err(BadRequest(format!(
            "{:?} is not a job id, like 7, 7_3 or 7+1",
            format!("{job:.40}")
        ))),
    }
}

pub fn report(job: &str) -> Result<Report> {
    check_id(job)?;
    let settings = ReportSettings::load(usage::REPORT_SETTINGS.as_ref())?;
    let mut runs = Client::new(&local::LocalSlurm(Duration::from_secs(30))).accounted_runs(job)?;
    ensure!(
        !runs.is_empty(),
        "accounting has no job {job}; if the job is new, try again in a few seconds"
    );
    let uid = rustix::process::geteuid().as_raw();
    let sees_all = uid == 0
        || settings
            .iter()
            .any(|settings| settings.administrators.contains(&uid));
    runs.retain(|run| sees_all || run.uid == uid);
    ensure!(!runs.is_empty(), "job {job} is another user's");

    let began = Instant::now();
    let (usage, problems) = loop {
        let Some(settings) = &settings else {
            break (Vec::new(), vec!["no host has the `monitor` role".into()]);
        };
        let (usage, problems) = fetch(settings, &runs);
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let is_unreachable = problems.len() == settings.controllers.len();
        if is_unreachable || began.elapsed() > SETTLING || !figures::awaits(&runs, &usage, now) {
            break (usage, problems);
        }
        std::thread::sleep(Duration::from_millis(250));
    };
    let mut report = figures::report(&runs, &usage);
    report.notes.extend(problems);
    Ok(report)
}

/// Asks every controller, since each has only the records that were sent to it. Also returns any errors.
fn fetch(settings: &ReportSettings, runs: &[AccountedRun]) -> (Vec<Usage>, Vec<String>) {
    let started = runs.iter().filter(|run| run.started.is_some());
    let jobs = Vec::from_iter(started.map(|run| run.id));
    let (mut usage, mut problems) = (Vec::new(), Vec::new());
    for controller in &settings.controllers {
        for jobs in jobs.chunks(usage::MOST_JOBS_IN_QUESTION) {
            match ask(&settings.authority, controller, jobs) {
                Ok(batch) => usage.extend(batch.usage),
                Err(error) => {
                    problems.push(format!("can't get the agents' figures: {error:#}"));
                    break;
                }
            }
        }
    }
    (usage, problems)
}

fn ask(authority: &str, controller: &str, jobs: &[u32]) -> Result<Batch> {
    let usage_of_jobs = jobs.into();
    let question = Question { usage_of_jobs }.encode()?;
    let munge = Run::new(["munge", "--restrict-uid=0"]).stdin(question.as_bytes());
    let (credential, to) = (munge.stdout()?, (controller, DAEMON_PORT));
    let client = http::Client::new(authority, None)?;
    Batch::decode(&client.ask(to, usage::REPORT_PATH, Some(credential.as_bytes()))?)
}
