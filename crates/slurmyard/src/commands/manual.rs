//! The commands that print the cluster file's schema, shell completions and man pages.

use std::io::Write;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::{Exit, args::Args};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the cluster file's JSON Schema, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man {
        /// Write a page for each command in this folder instead
        #[arg(long, value_name = "DIR")]
        out: Option<std::path::PathBuf>,
    },
}

pub fn run(command: Command) -> Result<Exit> {
    let mut text = Vec::new();
    match command {
        Command::Schema => text = spec::schema().into_bytes(),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut public(), "slurmyard", &mut text)
        }
        Command::Man { out: None } => clap_mangen::Man::new(public()).render(&mut text)?,
        Command::Man { out: Some(dir) } => {
            host::disk::make_dir(&dir, 0o777)?;
            clap_mangen::generate_to(public(), &dir)
                .with_context(|| format!("can't write in {}", dir.display()))?;
        }
    }
    // A closed pipe, as with `| head`, is not an error.
    let _ = std::io::stdout().write_all(&text);
    Ok(Exit::Done)
}

/// The command without its hidden subcommands, which completions would otherwise offer.
fn public() -> clap::Command {
    let all = Args::command();
    clap::Command::new("slurmyard")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .args(all.get_arguments().cloned())
        .subcommands(
            all.get_subcommands()
                .filter(|command| !command.is_hide_set())
                .cloned(),
        )
}
