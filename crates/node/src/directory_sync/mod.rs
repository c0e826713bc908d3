//! Gives the users of an LDAP directory their homes and Slurm associations, on a timer and at login.

mod accounts;
mod homes;
mod lookup;
mod members;
#[cfg(test)]
mod members_tests;
mod request;

use std::path::Path;
use std::time::Duration;

use crate::directory_sync::members::{Answer, is_plain};
use anyhow::{Context, Result, bail};
use host::Console;
use host::Lock;
use host::disk::Stored;
use proto::directory::SETTINGS;
use proto::directory::SyncSettings;

use accounts::Accounts;

/// For locks, and notes of who was served lately.
const RUN: &str = "/run/slurmyard-directory";

/// Syncs all users, or only adds what the named user lacks.
pub fn sync(user: Option<&str>, console: &dyn Console) -> Result<()> {
    let settings = settings()?.context("this machine has no settings for the LDAP sync")?;
    match user {
        Some(name) => {
            request::unless_recent(&settings, name, || sync_one(&settings, name, console))
        }
        None => sync_all(&settings, console),
    }
}

/// Serves one request from a login host, on standard input and output.
pub fn answer_login(console: &dyn Console) -> Result<()> {
    let settings = settings()?.context("the cluster file has no `[directory]`")?;
    request::answer(|name| sync_one(&settings, name, console))
}

/// Removes the associations that the sync made with accounts which no group maps to any more.
pub fn release(cluster: &str, console: &dyn Console) -> Result<()> {
    let found = settings()?;
    let has_directory = found.is_some();
    let settings = found.unwrap_or_else(|| SyncSettings {
        cluster: cluster.into(),
        ..SyncSettings::default()
    });
    // A cluster that is coming up again has no Slurm yet. The timer, or the next `up`, will see to it.
    if !accounts::has_record() || !accounts::are_reachable() {
        return Ok(());
    }
    let mut accounts = Accounts::open()?;
    let is_done = accounts.converge(&settings, &Answer::default(), true, console)?;
    if is_done && !has_directory {
        accounts::remove_record()?;
    }
    Ok(())
}

fn settings() -> Result<Option<SyncSettings>> {
    SyncSettings::load(SETTINGS.as_ref())
}

fn gives_accounts(settings: &SyncSettings) -> bool {
    settings.controller.is_none() && (!settings.accounts.is_empty() || accounts::has_record())
}

fn sync_all(settings: &SyncSettings, console: &dyn Console) -> Result<()> {
    // Locked before asking, or an answer from before a user's first login could undo what that did.
    let accounts = gives_accounts(settings).then(Accounts::open).transpose()?;
    let made: Vec<_> = accounts.iter().flat_map(Accounts::made).collect();
    let (answer, users) = lookup::everyone(settings, &made, console)?;
    let mut faults = Vec::new();
    if let Some(mut accounts) = accounts {
        faults.extend(accounts.follow_renames(settings, &users, console).err());
        faults.extend(accounts.converge(settings, &answer, true, console).err());
    }
    faults.extend(
        users
            .iter()
            .filter_map(|user| homes::make(settings, user, console).err()),
    );
    for (group, _) in answer
        .members
        .iter()
        .filter(|(_, members)| members.is_empty())
    {
        faults.push(anyhow::anyhow!(
            "the directory gave no member of {group}, so nobody loses its accounts; check the group in LDAP, or remove it from `[directory.accounts]`"
        ));
    }
    let faults: Vec<String> = faults.iter().map(|fault| format!("{fault:#}")).collect();
    if !faults.is_empty() {
        bail!("{}", faults.join("\n"));
    }
    Ok(())
}

fn sync_one(settings: &SyncSettings, name: &str, console: &dyn Console) -> Result<()> {
    if !is_plain(name) {
        bail!("Slurm can't take the name {name:?}");
    }
    if settings.file_users.iter().any(|user| user == name) {
        return Ok(());
    }
    if settings.controller.is_none() {
        lookup::expire(&["--user", name])?;
    }
    let user = lookup::users(&[name])?.pop();
    let user = user.with_context(|| format!("the directory has no user {name}"))?;
    let home = homes::make(settings, &user, console);
    if let Some(controller) = &settings.controller {
        let asked = request::ask(controller, name);
        homes::refresh_nfs_cache(&user);
        return asked.and(home);
    }
    if gives_accounts(settings) {
        let groups = lookup::groups_of(name)?.into_iter();
        let members = groups
            .map(|group| (group, [name.to_owned()].into()))
            .collect();
        let answer = Answer {
            members,
            ..Answer::default()
        };
        let mut accounts = Accounts::open()?;
        accounts.follow_renames(settings, &[user], console)?;
        accounts.converge(settings, &answer, false, console)?;
    }
    home
}

fn lock(name: &str) -> Result<Lock> {
    let holder = format!("process {}", std::process::id());
    Lock::take(
        &Path::new(RUN).join(name),
        &holder,
        Duration::from_secs(100),
        &|_| (),
    )
}
