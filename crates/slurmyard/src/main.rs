//! slurmyard: arguments in, words out.

mod args;
mod cluster_commands;
mod commands;
mod console;
mod file_commands;
mod internal;
mod manual;
mod privileges;
mod provider;
mod show;
mod simcloud_commands;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use args::{Args, Command};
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
    let Args { global, command } = Args::parse();
    let terminal = Terminal::new(&global);
    let outcome = run(command, &global, &terminal);
    terminal.clear();
    let exit = outcome.unwrap_or_else(|error| show::failure(&error, &terminal));
    ExitCode::from(exit as u8)
}

fn run(command: Command, global: &args::Global, terminal: &Terminal) -> Result<Exit> {
    commands::grid::refuse_without_slurm(&command, global)?;
    match command {
        Command::File(command) => file_commands::run(command, global, terminal),
        Command::Cluster(command) => cluster_commands::run(command, global, terminal),
        Command::Tenants(args) => commands::tenants::run(args, global, terminal),
        Command::Pack(args) => commands::pack::run(args, global, terminal),
        Command::Report(args) => commands::report::run(args, global, terminal),
        Command::Verify(args) => commands::verify::run(args, global, terminal),
        Command::Portal(args) => commands::portal::run(args, global, terminal),
        Command::Image(command) => commands::image::run(command, global, terminal),
        Command::Rollout(command) => commands::rollout::run(command, global, terminal),
        Command::Grid(command) => commands::grid::run(command, global, terminal),
        Command::Doctor(command) => commands::doctor::run(command, global, terminal),
        Command::Reimage(command) => commands::reimage::run(command, global, terminal),
        Command::Manual(command) => manual::run(command),
        Command::Internal(command) => internal::run(command, global, terminal),
    }
}
