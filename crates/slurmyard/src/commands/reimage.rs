//! `reimage`, and the services that reimage a site's own nodes.

use std::time::Duration;

use anyhow::Result;
use deploy::UpOptions;

use crate::{
    Exit,
    args::Global,
    console::{Terminal, harmless},
};

#[derive(clap::Args)]
pub struct Args {
    /// The hosts to reinstall, by name or hostlist
    #[arg(required = true)]
    hosts: Vec<String>,
    /// Allow slurmctld or slurmdbd to be down during the reinstall
    #[arg(long)]
    controller: bool,
    /// How long to wait for the jobs that the reinstall would end
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = slurm::parse_duration)]
    drain_timeout: Duration,
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Slurm's reboot program on a site's own node
    RebootSiteNode { node: String },
    /// Runs the site's command for each node that Slurm wants reimaged, and sets the node up again
    Reprovision,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (reached, loaded) = crate::cluster::open(global, terminal)?;
    let options = UpOptions {
        drain_timeout: args.drain_timeout,
        limit: &[],
    };
    let context = reached.context();
    let deployed = deploy::reimage(context, &loaded, &args.hosts, args.controller, options)?;
    super::up::report(&deployed, terminal)
}

pub fn run_internal(command: Internal) -> Result<()> {
    match command {
        Internal::RebootSiteNode { node } => node::reboot::reboot_node(&node),
        Internal::Reprovision => controller::reinstall::serve(log, local::service::is_superseded),
    }
}

/// Standard error is the journal.
#[allow(clippy::print_stderr)]
fn log(text: &str) {
    eprintln!("{}", harmless(text));
}
