//! Sends what the crates log to standard error, which is the journal for a service.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub fn init(level: LevelFilter) {
    // Libraries are left out, since they may log headers and bodies, which hold secrets.
    let own_crates = Targets::new().with_target("slurmyard", level);
    let lines = fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match level > LevelFilter::INFO {
        true => lines.with_timer(fmt::time::uptime()).boxed(),
        false => lines.without_time().with_level(false).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(own_crates))
        .init();
}
