//! The commands that reach a cluster's machines.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result};
use deploy::Deployed;
use deploy::Logs;
use deploy::Rotatable;
use deploy::UpOptions;
use host::Console;
use providers::Places;
use spec::{Identity, Loaded};

use crate::Exit;
use crate::args::{ClusterCommand, Global, SecretName};
use crate::console::Terminal;
use crate::show;

pub fn run(command: ClusterCommand, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (identity, mut loaded) = read_file(&command, global)?;
    let reached = crate::provider::reach(identity, loaded.as_mut(), global, terminal)?;
    let context = reached.context();
    let loaded = || loaded.as_ref().context("the cluster file was not read");
    match command {
        ClusterCommand::Plan { exit_code, limit } => planned(
            &deploy::plan(context, loaded()?, &limit.limit)?,
            exit_code,
            terminal,
        ),
        ClusterCommand::Up {
            drain_timeout,
            limit,
        } => deployed(
            &deploy::up(
                context,
                loaded()?,
                UpOptions {
                    drain_timeout,
                    limit: &limit.limit,
                },
            )?,
            terminal,
        ),
        ClusterCommand::Restore { backup } => {
            let options = UpOptions {
                drain_timeout: std::time::Duration::from_secs(3600),
                limit: &[],
            };
            deployed(
                &deploy::restore(context, loaded()?, &backup, options)?,
                terminal,
            )
        }
        ClusterCommand::Rotate { secrets } => {
            let secrets = secrets.iter().map(|name| match name {
                SecretName::Munge => Rotatable::Munge,
                SecretName::Database => Rotatable::Database,
                SecretName::Jwt => Rotatable::Jwt,
            });
            deployed(
                &deploy::rotate(context, loaded()?, &Vec::from_iter(secrets))?,
                terminal,
            )
        }
        ClusterCommand::Backup { out } => terminal
            .result(&deploy::backup::backup(context, &out)?, show::saved)
            .map(|()| Exit::Done),
        ClusterCommand::Status => terminal
            .result(&deploy::status(context)?, show::status)
            .map(|()| Exit::Done),
        ClusterCommand::Explain { node } => terminal
            .result(&deploy::explain(context, &node)?, show::explanation)
            .map(|()| Exit::Done),
        ClusterCommand::Fault(fault) => {
            let fault = providers::Fault::from(fault);
            deploy::fault(context, fault.clone())?;
            let done = serde_json::json!({ "cluster": context.name, "fault": fault });
            terminal
                .result(&done, |_| {
                    "Done. `slurmyard status` and `slurmyard explain NODE` show what follows."
                        .into()
                })
                .map(|()| Exit::Done)
        }
        ClusterCommand::Down { purge } => {
            let removed = deploy::down(context, purge)?;
            terminal.result(&removed, show::removed)?;
            Ok(show::failures(&removed.failures, terminal))
        }
        ClusterCommand::Exec { place, command } => hand_over(deploy::exec(
            context,
            place.on.as_deref(),
            place.user.as_deref().unwrap_or("root"),
            &host::command::as_text(&command),
        )?),
        ClusterCommand::Ssh { place, command } => hand_over(deploy::ssh(
            context,
            place.on.as_deref(),
            place.user.as_deref(),
            &command,
        )?),
        ClusterCommand::Logs {
            service,
            on,
            lines,
            follow,
        } => {
            let logs = Logs {
                service: service.as_deref(),
                lines,
                follow,
                json: global.json,
            };
            hand_over(deploy::logs(context, on.as_deref(), &logs)?)
        }
    }
}

/// A sandbox is found by its name alone, so most commands work while its file is half edited.
fn read_file(command: &ClusterCommand, global: &Global) -> Result<(Identity, Option<Loaded>)> {
    use ClusterCommand::{Plan, Restore, Rotate, Up};
    let (file, env) = (&global.file, global.env.as_deref());
    if !matches!(
        command,
        Plan { .. } | Up { .. } | Restore { .. } | Rotate { .. }
    ) {
        let identity = spec::load_identity(file, env)?;
        if identity.is_sandbox {
            return Ok((identity, None));
        }
    }
    let loaded = spec::load(file, env)?;
    Ok((loaded.identity(), Some(loaded)))
}

fn planned(plan: &deploy::Plan, exit_code: bool, terminal: &Terminal) -> Result<Exit> {
    terminal.result(plan, show::plan)?;
    plan.questions
        .iter()
        .for_each(|question| terminal.note(&format!("`up` will ask first: {question}")));
    plan.notes.iter().for_each(|note| terminal.note(note));
    Ok(match show::failures(&plan.unreachable, terminal) {
        Exit::Done if !plan.blockers.is_empty() => Exit::Failed,
        Exit::Done if exit_code && !plan.changes.is_empty() => Exit::Changes,
        exit => exit,
    })
}

pub fn deployed(deployed: &Deployed, terminal: &Terminal) -> Result<Exit> {
    terminal.result(deployed, |deployed| {
        show::deployed(deployed, terminal.seconds())
    })?;
    deployed.notes.iter().for_each(|note| terminal.note(note));
    Ok(show::failures(&deployed.failures, terminal))
}

/// Becomes the command, so that it gets our terminal and signals, and gives our exit code.
fn hand_over(mut command: Command) -> Result<Exit> {
    let error = command.exec();
    Err(error).with_context(|| format!("can't run {}", command.get_program().display()))
}

pub fn places() -> Result<Places> {
    let place = |variable, usual: PathBuf| {
        let given = std::env::var_os(variable).filter(|path| !path.is_empty());
        std::path::absolute(given.map_or(usual, PathBuf::from))
    };
    Ok(Places {
        state: place("SLURMYARD_STATE_DIR", "/var/lib/slurmyard".into())?,
        cache: place("SLURMYARD_CACHE_DIR", "/var/cache/slurmyard".into())?,
        binary: place("SLURMYARD_HOST_BINARY", std::env::current_exe()?)?,
    })
}
