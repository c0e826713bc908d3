//! `restore`: brings the cluster up from a backup.

use anyhow::Result;

use crate::{Exit, args::Global, cluster, console::Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A file that `backup` wrote
    backup: std::path::PathBuf,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (cluster, loaded) = cluster::open(global, terminal)?;
    let options = deploy::UpOptions {
        drain_timeout: std::time::Duration::from_secs(3600),
        limit: &[],
    };
    super::up::report(
        &deploy::restore(cluster.context(), &loaded, &args.backup, options)?,
        terminal,
    )
}
