//! `portal`: the web portal's command, and the entry points of the portal's processes.

use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use host::{BadRequest, disk::Stored};
use proto::portal::{ENTRANCE, Entrance};
use providers::sandbox::Sandbox;
use serde::{Deserialize, Serialize};

use crate::{
    Exit,
    args::Global,
    console::{Terminal, harmless},
    places::places,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a link that logs you in, once, within ten minutes
    Login {
        /// From outside the cluster: log in as this user
        #[arg(long)]
        user: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
struct Link {
    url: String,
    expires_in_seconds: u64,
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let Command::Login { user } = args.command;
    let link = match user {
        Some(user) => from_outside(&user, global, terminal)?,
        None => from_inside()?,
    };
    terminal.result(&link, |link| link.url.clone())?;
    Ok(Exit::Done)
}

fn from_inside() -> Result<Link> {
    let entrance = Entrance::load(ENTRANCE.as_ref())?.ok_or_else(|| {
        BadRequest("this is not a login host of a cluster with a portal; from outside one, name a user with --user".into())
    })?;
    if rustix::process::geteuid().is_root() {
        return Err(BadRequest("root can't use the portal; run this as a user".into()).into());
    }
    Ok(Link {
        url: format!("{}{}", entrance.url, portal::link::make(&entrance)?),
        expires_in_seconds: portal::link::LIFE.as_secs(),
    })
}

/// Gets a login link by running `portal login` as the user on the login host.
fn from_outside(user: &str, global: &Global, terminal: &Terminal) -> Result<Link> {
    let mut loaded = crate::cluster::load(global)?;
    let settings = loaded.cluster.portal.clone();
    let settings = settings.ok_or_else(|| {
        BadRequest("no host has the `portal` role; add it to a login host's `roles`".into())
    })?;
    let reached = crate::provider::reach(loaded.identity(), Some(&mut loaded), global, terminal)?;
    let (context, identity) = (reached.context(), &reached.identity);
    let argv = [host::BINARY, "--json", "portal", "login"].map(String::from);
    let output = deploy::exec(context, None, user, &argv)?
        .stdin(Stdio::null())
        .output()?;
    let said = harmless(String::from_utf8_lossy(&output.stderr).trim());
    ensure!(output.status.success(), "{user} can't get a link: {said}");
    let link: Link =
        serde_json::from_slice(&output.stdout).context("the login host gave no link")?;

    let authority = if identity.is_sandbox {
        let sandbox = Sandbox::new(&identity.name, places()?)?;
        Some(format!(
            "127.0.0.1:{}",
            sandbox.relay(&settings.host, &settings.ports())?
        ))
    } else if settings.url.is_none() && !context.provider.borrows_machines() {
        // Only the cloud knows a host's address from outside.
        let endpoint = context.provider.ssh_endpoint(&settings.host)?;
        endpoint.and_then(|endpoint| {
            Some(format!(
                "{}:{}",
                endpoint.rsplit_once(':')?.0,
                settings.port
            ))
        })
    } else {
        None
    };
    Ok(match authority.zip(link.url.rsplit('/').next()) {
        Some((authority, rest)) => Link {
            url: format!("https://{authority}/{rest}"),
            ..link
        },
        None => link,
    })
}

#[derive(clap::Subcommand)]
pub enum Internal {
    /// Serve the portal to browsers
    #[command(name = "portal-front")]
    Front,
    /// Keep the portal's sessions, and start its workers
    #[command(name = "portal-broker")]
    Broker,
    /// Do one task for the portal, as a user
    #[command(name = "portal-worker")]
    Worker,
    /// Run an app in a job, for the portal on that host
    #[command(name = "portal-gate")]
    Gate { portal: String, script: String },
}

pub fn run_internal(command: Internal) -> Result<()> {
    if matches!(command, Internal::Front | Internal::Broker) {
        std::thread::Builder::new().spawn(|| {
            local::service::wait_until_superseded();
            std::process::exit(0)
        })?;
    }
    match command {
        Internal::Front => portal::front::run(),
        Internal::Broker => portal::broker::run(),
        Internal::Worker => portal::worker::run(),
        Internal::Gate { portal, script } => {
            std::process::exit(portal::gate::run(&portal, &script)?)
        }
    }
}
