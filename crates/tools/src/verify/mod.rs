//! Acceptance tests that run as ordinary Slurm jobs, and name the part that is at fault.
//!
//! They run where Slurm's commands are, as the caller, and need no cluster file. An operator's command
//! has them run on the control host.

pub mod canary;
mod hpl;
mod job_failures;
mod jobs;
mod network;
mod report;
mod request;
mod select;
mod smoke;
mod store;
mod suite;
pub mod synthetic;

use std::time::Instant;

use anyhow::Result;
use host::Console;
use proto::health::RunSummary;
use serde::{Deserialize, Serialize};

pub use report::{junit, outcome_word};
pub use request::{Expected, Pace, Request, Test};

use self::store::RunStore;
use self::suite::Suite;

/// A request to the host that runs the tests and stores their results.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Box<Request>),
    /// By its id, or `last`.
    Show(String),
    List,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Run {
        summary: Box<RunSummary>,
        html: String,
    },
    List(Vec<RunSummary>),
}

/// Carries out an order on this host.
pub fn here(order: &Order, console: &dyn Console) -> Result<Answer> {
    let store = RunStore::of_caller();
    let (summary, html) = match order {
        Order::List => return Ok(Answer::List(store.list())),
        Order::Show(id) => store.load(id)?,
        Order::Run(request) => {
            let (mut summary, plots) = run(request, console)?;
            store::compare(&mut summary, &store.list(), &request.expected.limits);
            let html = report::html(&summary, &plots);
            // A failure to save must not lose the results.
            if let Err(error) = store.save(&summary, &html) {
                console.note(&format!("this run was not saved: {error:#}"));
            }
            (summary, html)
        }
    };
    let summary = Box::new(summary);
    Ok(Answer::Run { summary, html })
}

/// Runs on the control host: reads an order from standard input, and writes the answer to standard output.
pub fn serve(console: &dyn host::Console) -> Result<()> {
    let order: Order = proto::decode(&proto::read_line(&mut std::io::stdin().lock(), 1 << 28)?)?;
    std::thread::Builder::new().spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(1)
    })?;
    let answer = here(&order, console);
    let answer = answer.map_err(|error| (error.is::<host::BadRequest>(), format!("{error:#}")));
    proto::send(&mut std::io::stdout(), &answer)
}

/// Runs only the smoke test, from this host, and saves nothing. A drained node takes no jobs, so a node that must be
/// kept from users during the test belongs in a reservation.
pub fn smoke(request: Request, console: &dyn Console) -> Result<RunSummary> {
    let tests = vec![Test::Smoke];
    Ok(run(&Request { tests, ..request }, console)?.0)
}

fn run(request: &Request, console: &dyn Console) -> Result<(RunSummary, report::Plots)> {
    let start = Instant::now();
    let mut suite = Suite::new(request, console)?;
    for test in Test::ALL.into_iter().filter(|test| request.wants(*test)) {
        suite.run_test(test, |suite| match test {
            Test::Smoke => smoke::run(suite),
            Test::Pingpong => network::pingpong(suite),
            Test::Pingmatrix => network::pingmatrix(suite),
            Test::HplSolo => hpl::solo(suite),
            Test::HplAll => hpl::all(suite),
        });
    }
    let (mut summary, plots) = suite.finish();
    summary.seconds = start.elapsed().as_secs_f64();
    Ok((summary, plots))
}

/// The value at this share of the way from the least to the most. Reorders them.
fn quantile(values: &mut [f32], share: f64) -> Option<f32> {
    let place = (values.len().checked_sub(1)? as f64 * share).round() as usize;
    Some(*values.select_nth_unstable_by(place, f32::total_cmp).1)
}

/// With three figures or so, and no exponent.
pub fn rounded(value: impl Into<f64>) -> String {
    let value = value.into();
    let decimals = [100.0, 10.0]
        .iter()
        .filter(|limit| value.abs() < **limit)
        .count();
    format!("{value:.decimals$}")
}

/// Such as `1 node` or `2 nodes`.
pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
