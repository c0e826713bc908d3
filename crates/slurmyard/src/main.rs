//! The `slurmyard` binary: parses arguments, calls the other crates, and prints their results.

mod args;
mod cluster;
mod commands;
mod console;
mod logging;
mod places;
mod privileges;
mod provider;
mod show;
mod simcloud_commands;

use std::process::ExitCode;

use clap::Parser;

use args::Args;
use console::Terminal;

/// The exit codes, which users script against.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    Changes = 3,
}

fn main() -> ExitCode {
    if let Some(command) = commands::job_scripts::from_args() {
        logging::init(tracing::Level::INFO.into());
        let outcome = commands::job_scripts::run_internal(command);
        let logged = outcome.inspect_err(|error| tracing::error!("{error:#}"));
        return ExitCode::from(logged.map_or(Exit::Failed, |()| Exit::Done) as u8);
    }
    let Args { global, command } = Args::parse();
    logging::init(global.log_level());
    let terminal = Terminal::new(&global);
    let outcome = command.run(&global, &terminal);
    terminal.clear();
    let exit = outcome.unwrap_or_else(|error| show::failure(&error, &terminal));
    ExitCode::from(exit as u8)
}
