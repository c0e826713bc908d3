//! `rotate`: replaces generated secrets.

use anyhow::Result;
use deploy::Rotatable;

use crate::{Exit, args::Global, cluster, console::Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The secrets to replace [default: all that are generated]
    secrets: Vec<Secret>,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (cluster, loaded) = cluster::open(global, terminal)?;
    let secrets = args.secrets.iter().map(|secret| match secret {
        Secret::Munge => Rotatable::Munge,
        Secret::Database => Rotatable::Database,
        Secret::Jwt => Rotatable::Jwt,
    });
    super::up::report(
        &deploy::rotate(cluster.context(), &loaded, &Vec::from_iter(secrets))?,
        terminal,
    )
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Secret {
    Munge,
    Database,
    Jwt,
}
