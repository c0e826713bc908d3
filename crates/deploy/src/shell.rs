//! `exec`, `ssh` and `logs`: builds the commands that then run on the user's terminal.

use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use host::BadRequest;
use slurm::hostlist::short_list;
use spec::Role;

use crate::{Context, Damaged, hosts, scheduler::daemon_status};

pub struct Logs<'a> {
    /// With none, all of the cluster's services on that machine.
    pub service: Option<&'a str>,
    pub lines: u32,
    pub follow: bool,
    pub json: bool,
}

/// Runs a program as a user, in that user's home. By default on the login host.
pub fn exec(
    context: Context<'_>,
    on: Option<&str>,
    user: &str,
    argv: &[String],
) -> Result<Command> {
    machine(context, on, Role::Login)?.command(context, &as_user(user, argv))
}

pub(crate) fn as_user(user: &str, argv: &[String]) -> Vec<String> {
    let run_as = [host::BINARY, "internal", "run-as", "--", user].map(String::from);
    [&run_as, argv].concat()
}

pub(crate) enum Route {
    Direct(String),
    /// A cloud's node is reached from a controller, by this command.
    Through(String, Vec<String>),
}

impl Route {
    /// Runs a program as root at the end of the route.
    pub fn command(&self, context: Context<'_>, argv: &[String]) -> Result<Command> {
        match self {
            Self::Direct(name) => context.provider.command(name, argv),
            Self::Through(control, hop) => {
                let quoted = argv.iter().map(|word| host::command::quoted(word));
                let argv = Vec::from_iter(hop.iter().cloned().chain(quoted));
                context.provider.command(control, &argv)
            }
        }
    }

    /// The machine that the operator's computer connects to.
    pub fn first_machine(&self) -> &str {
        let (Self::Direct(name) | Self::Through(name, _)) = self;
        name
    }
}

/// Logs in through the machine's real sshd. By default on the login host.
pub fn ssh(
    context: Context<'_>,
    on: Option<&str>,
    user: Option<&str>,
    remote: &[String],
) -> Result<Command> {
    let Route::Direct(name) = machine(context, on, Role::Login)? else {
        return Err(BadRequest("a cloud's node takes no logins from outside; use `exec --on`, or `ssh` to it from the login host".into()).into());
    };
    let mut ssh = context.provider.ssh(&name, user)?;
    ssh.args(remote);
    Ok(ssh)
}

/// Shows the journal. By default on the host that runs the service.
pub fn logs(context: Context<'_>, on: Option<&str>, logs: &Logs<'_>) -> Result<Command> {
    let role = match logs.service {
        Some("slurmd") if on.is_none() => {
            return Err(
                BadRequest("slurmd runs on every node; choose one with --on NODE".into()).into(),
            );
        }
        Some("slurmdbd" | "mariadb") => Role::Accounting,
        _ => Role::Control,
    };
    let services = match logs.service {
        Some("ssh" | "sshd") => vec!["ssh", "sshd"],
        Some(service) => vec![service],
        None => vec!["munge", "ssh", "sshd", "mariadb", "slurm*"],
    };
    let mut argv = vec![
        "journalctl".into(),
        "--no-pager".into(),
        format!("--lines={}", logs.lines),
    ];
    argv.extend(services.iter().map(|service| format!("--unit={service}")));
    argv.extend(logs.follow.then(|| "--follow".into()));
    argv.extend(logs.json.then(|| "--output=json".into()));
    match machine(context, on, role)? {
        Route::Direct(name) => exec(context, Some(&name), "root", &argv),
        Route::Through(..) => exec(context, on, "root", &argv),
    }
}

/// The named machine, else the host with this role, else the controller.
pub(crate) fn machine(context: Context<'_>, on: Option<&str>, role: Role) -> Result<Route> {
    let machines = context.provider.machines()?;
    ensure!(!machines.is_empty(), context.not_up());
    if let Some(name) = on.filter(|name| machines.iter().any(|machine| machine.name == *name)) {
        return Ok(Route::Direct(name.into()));
    }
    let (control, session, state) = hosts::reach_controller(context, &machines)?;
    let state = match state {
        // An operator needs a shell on the controller to repair a damaged state.
        Err(error) if error.is::<Damaged>() && on.is_none() => {
            context
                .console
                .note(&format!("this runs on {control}: {error:#}"));
            return Ok(Route::Direct(control.into()));
        }
        state => state?,
    };
    if let Some(name) = on {
        let known = state
            .iter()
            .flat_map(|state| &state.applied.machines)
            .map(|machine| machine.name.as_str());
        ensure!(
            known.clone().any(|machine| machine == name),
            no_such_machine(name, known)
        );
        let report = daemon_status(&session)?.nodes.remove(name);
        let address = report
            .and_then(|report| report.machine?.address)
            .with_context(|| {
                format!("{name} has no machine now; see `slurmyard explain {name}`")
            })?;
        return Ok(Route::Through(control.into(), hop(name, &address)));
    }
    ensure!(
        state.as_ref().is_some_and(|state| !state.is_down) || !context.provider.borrows_machines(),
        context.not_up()
    );
    let holder = state
        .as_ref()
        .and_then(|state| state.applied.host_with(role))
        .filter(|_| role != Role::Control);
    Ok(Route::Direct(holder.unwrap_or(control).into()))
}

/// By which a controller runs a command, quoted for a shell, on a node that the daemon made.
pub fn hop(node: &str, address: &str) -> Vec<String> {
    let hop = [
        "ssh",
        "-T",
        "-i",
        "/etc/ssh/ssh_host_ed25519_key",
        "-oBatchMode=yes",
        "-oConnectTimeout=15",
        &format!("-oHostKeyAlias={node}"),
        "--",
        address,
    ];
    hop.map(String::from).into()
}

pub fn no_such_machine<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> BadRequest {
    let hint = if name.contains(['[', ',']) {
        " (name one, not a list)"
    } else {
        ""
    };
    BadRequest(format!(
        "there is no machine {name:?}{hint}; the cluster has {}",
        short_list(&Vec::from_iter(known))
    ))
}
