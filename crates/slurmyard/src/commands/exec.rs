//! `exec`: runs a command on a machine.

use anyhow::Result;

use crate::{
    Exit,
    args::{Global, Target},
    cluster,
    console::Terminal,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<std::ffi::OsString>,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    let (host, user) = (args.target.on.as_deref(), args.target.user.as_deref());
    let argv = host::command::as_text(&args.command);
    cluster::exec(deploy::exec(
        cluster.context(),
        host,
        user.unwrap_or("root"),
        &argv,
    )?)
}
