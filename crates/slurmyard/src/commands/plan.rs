//! `plan`: shows what `up` would change.

use anyhow::Result;
use host::Console;

use crate::{
    Exit,
    args::{Global, Limit},
    cluster,
    console::Terminal,
    show,
};

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 3 if there are changes
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    limit: Limit,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (cluster, loaded) = cluster::open(global, terminal)?;
    let plan = deploy::plan(cluster.context(), &loaded, &args.limit.limit)?;
    terminal.result(&plan, show::plan)?;
    plan.questions
        .iter()
        .for_each(|question| terminal.note(&format!("`up` will ask first: {question}")));
    plan.notes.iter().for_each(|note| terminal.note(note));
    Ok(match show::failures(&plan.unreachable, terminal) {
        Exit::Done if !plan.blockers.is_empty() => Exit::Failed,
        Exit::Done if args.exit_code && !plan.changes.is_empty() => Exit::Changes,
        exit => exit,
    })
}
