//! Loads the backup that is waiting on the control host, before slurmctld starts.

use anyhow::{Context as _, Result};
use host::command::Run;
use roles::CLIENT_OPTIONS;
use spec::{Cluster, Role};

use super::common::{BACKUP_TIMEOUT, script};
use super::database::JobTable;
use super::job_state::JobState;
use super::replaced::{LiveQueue, Replaced};
use super::staging::Staging;
use crate::Context;
use crate::hosts::Hosts;
use crate::state::{Restoring, State};

const LOAD_ACCOUNTING: &str =
    r#"tar -xzOf "$1" accounting.sql | mariadb --defaults-file="$2" -- "$3""#;

/// Does nothing unless a restore is under way. Returns a note for the operator.
pub fn load(
    context: Context<'_>,
    cluster: &Cluster,
    hosts: &Hosts,
    state: &mut State,
) -> Result<Option<String>> {
    let Some(restoring) = state.restoring else {
        return Ok(None);
    };
    context
        .console
        .progress(None, "waiting for the backup to be loaded");
    let (control, accounting) = (
        hosts.session(cluster.control_host())?,
        hosts.session(cluster.accounting_host())?,
    );
    let systemctl = |verb, unit| Run::new(["systemctl", verb, unit]).timeout(BACKUP_TIMEOUT);
    let staging = Staging::find(control)?;
    let (archive, replaced) = (staging.archive(), Replaced::read(control, &staging)?);
    let live = match replaced {
        Some(_) => LiveQueue::read(context, control)?,
        None => None,
    };
    // The backup controller first, or it would take over.
    for name in Vec::from_iter(cluster.hosts_with(Role::Control))
        .into_iter()
        .rev()
    {
        hosts
            .session(name)?
            .stdout(&systemctl("stop", "slurmctld"))?;
    }
    let has_own_database = cluster.database.is_none() && state.inherited.database.is_none();
    if restoring.crosses_releases {
        accounting.stdout(&systemctl("stop", "slurmdbd"))?;
        if cluster.database.is_none() {
            // An adopted server may be elsewhere. If one is needed and does not start, its first use says so.
            accounting.output(&systemctl("start", "mariadb"))?;
        }
    }
    let queue = JobState::on(control)?;
    let settings = &queue.settings;
    let table = JobTable {
        control,
        database: &settings.database,
        cluster: &cluster.name,
    };

    // A database that outlived the controller knows more than the backup does.
    let keeps_database = !restoring.overwrites
        && table.has_jobs().context(
            "can't tell whether the accounting database has newer jobs than the backup, so it was left alone; \
             let the controller log in to it, and run `slurmyard up`",
        )?;
    if let Some(mut replaced) = replaced {
        let own = has_own_database.then_some((cluster.accounting_host(), accounting));
        let save = || -> Result<()> {
            let is_whole = !(restoring.overwrites || queue.exists()?)
                || replaced.save_data(
                    context,
                    control,
                    live.as_ref(),
                    restoring.overwrites,
                    own,
                )?;
            replaced.finish(context, live, &queue, &table, &staging, is_whole)
        };
        save().context(
            "the present queue and accounting can't be saved, so they were left alone, with slurmctld stopped; \
             once the cause is gone, `slurmyard up` finishes the restore",
        )?;
    }
    if !keeps_database {
        state.update(control, |state| {
            state.restoring = Some(Restoring {
                overwrites: true,
                ..restoring
            })
        })?;
        accounting.stdout(&systemctl("stop", "slurmdbd"))?;
        let load = script(
            LOAD_ACCOUNTING,
            &[&archive, CLIENT_OPTIONS, &settings.database],
        );
        // MariaDB needs a second DROP TABLE for a table whose definition is damaged.
        let loaded = control.stdout(&load).or_else(|_| control.stdout(&load));
        loaded.context("can't load the accounting")?;
        control.stdout(&script(
            include_str!("load-beside.sh"),
            &[&archive, host::STATE_DIR, host::RESERVE],
        ))?;
        if !restoring.crosses_releases {
            accounting.stdout(&systemctl("start", "slurmdbd"))?;
        }
    }
    let place = [
        archive.as_str(),
        &settings.state_location,
        &settings.slurm_user,
    ];
    control
        .stdout(&script(include_str!("load-queue.sh"), &place))
        .context("can't load the queue")?;
    super::settle::prepare(control, &staging, &queue)?;
    let warning = control
        .stdout(
            &Run::new([
                "/proc/self/exe",
                "--json",
                "internal",
                "load-records",
                &archive,
            ])
            .timeout(BACKUP_TIMEOUT),
        )
        .context("can't load the daemon's records")?;
    if let Some(warning) = serde_json::from_str::<Option<String>>(&warning)? {
        context.console.note(&warning);
    }
    let now = crate::orphaned_jobs::controller_time(control)?;
    state.update(control, |state| {
        (state.restoring, state.orphans_before) = (None, Some(now))
    })?;
    control.stdout(&Run::new(["rm", "-f", &archive]))?;
    Ok(keeps_database.then(|| "the accounting database has this cluster's jobs, so it was kept in place of the backup's".into()))
}
