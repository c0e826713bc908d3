//! `ssh`: logs in through a machine's sshd.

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
    /// A command for the remote shell to run, instead of a login
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let cluster = cluster::find(global, terminal)?;
    let (host, user) = (args.target.on.as_deref(), args.target.user.as_deref());
    cluster::exec(deploy::ssh(cluster.context(), host, user, &args.command)?)
}
