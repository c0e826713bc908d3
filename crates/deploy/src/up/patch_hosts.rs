//! The first part of `rollout --patch`: upgrades the hosts' packages, Slurm's servers first. The daemon does the nodes.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use host::command::Run;
use host::session::Session;
use proto::rollout::{Patched, TASK_TIMEOUT};
use spec::{Cluster, Role};

use super::apply::SlurmctldRestart;
use crate::hosts::{self, Hosts};
use crate::{Context, backup};

/// One host at a time, so that a bad update stops at the first.
pub fn patch_hosts(context: Context<'_>, cluster: &Cluster) -> Result<()> {
    let holder = context.holder("rollout --patch");
    let _lock = context.provider.lock(&holder)?;
    let (control, accounting) = (cluster.control_host(), cluster.accounting_host());
    let mut names = Vec::from_iter(&cluster.hosts);
    names.sort_by_key(|host| {
        (
            host.name != accounting,
            !host.roles.contains(&Role::Control),
        )
    });
    let names = Vec::from_iter(names.iter().map(|host| host.name.as_str()));

    let mut all = Hosts::default();
    all.connect(context, names.iter().copied());
    let sessions = names.iter().map(|name| all.session(name));
    let sessions = sessions
        .collect::<Result<Vec<_>>>()
        .context("nothing was patched")?;
    let machines = context.provider.machines()?;
    let state = all.open_state(context, &hosts::controllers(&machines), Some(&holder))?;
    let mut state = state.with_context(|| context.not_up())?;
    ensure!(
        !state.unfinished && !state.is_down,
        "the last `up` has not finished, so nothing was patched; run `slurmyard up`"
    );
    let primary = all.session(control)?;
    SlurmctldRestart::prepare(cluster, primary).context("nothing was patched")?;
    backup::safety_copy(context, control, primary)
        .context("nothing was patched, since no backup could be made")?;

    for (name, session) in names.into_iter().zip(sessions) {
        let patched = patch(context, name, session).with_context(|| format!("on {name}"))?;
        if patched.is_slurmctld_stale && name == control {
            let notes = SlurmctldRestart::prepare(cluster, primary)?.run(primary, &mut state)?;
            notes.iter().for_each(|note| context.console.note(note));
        } else if patched.is_slurmctld_stale {
            let restart = Run::new(["systemctl", "restart", "slurmctld"]);
            session.stdout(&restart.timeout(Duration::from_secs(600)))?;
        }
        context.console.note(&format!("{name}: {patched}"));
    }
    Ok(())
}

fn patch(context: Context<'_>, name: &str, session: &Session) -> Result<Patched> {
    (context.console).progress(Some(name), "waiting for the packages to be upgraded");
    let run = Run::new([host::BINARY, "--json", "internal", "patch"]);
    let output = session.output(&run.timeout(TASK_TIMEOUT).uninterrupted());
    context.console.finished(name);
    let output = output?;
    ensure!(
        output.code == 0,
        "the patch failed, and no other machine was tried{}",
        output.last_words()
    );
    Ok(serde_json::from_str(&output.stdout)?)
}
