//! Looks up users and groups through sssd, so that the sync sees the same users as logins and jobs do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::directory_sync::members::{Answer, is_plain};
use anyhow::{Result, bail};
use host::Console;
use host::Passwd;
use host::command::Run;
use proto::directory::SyncSettings;

const NAMES_PER_COMMAND: usize = 500;
/// getent's exit code when some key has no entry.
const NOT_FOUND: i32 = 2;

/// Expires entries of sssd's cache. While the directory is down, sssd still answers from the cache.
pub fn expire(what: &[&str]) -> Result<()> {
    // sss_cache fails if nothing of the kind is cached.
    Run::new(["sss_cache"]).args(what).output().map(drop)
}

fn getent(service: &str, database: &str, keys: &[&str]) -> Result<String> {
    let run = Run::new(["getent", "-s", service, database, "--"]).args(keys);
    let output = run.timeout(Duration::from_secs(600)).output()?;
    if output.code != 0 && output.code != NOT_FOUND {
        bail!("getent {database} failed{}", output.last_words());
    }
    Ok(output.stdout)
}

/// The users that the directory has under exactly these names, and that no local user hides.
pub fn users(names: &[&str]) -> Result<Vec<Passwd>> {
    let mut users = Vec::new();
    for names in names.chunks(NAMES_PER_COMMAND) {
        let of = |service| -> Result<Vec<Passwd>> {
            Ok(getent(service, "passwd", names)?
                .lines()
                .filter_map(Passwd::parse)
                .collect())
        };
        let local = of("files")?;
        users.extend(of("sss")?.into_iter().filter(|user| {
            let is_hidden = local
                .iter()
                .any(|other| other.name == user.name && other.uid != user.uid);
            names.contains(&&*user.name) && !is_hidden
        }));
    }
    Ok(users)
}

/// The user's groups, with the primary group, whose member list need not have the user.
pub fn groups_of(user: &str) -> Result<BTreeSet<String>> {
    // `id` fails for a deleted user, and also for a group without a name, but still lists the other groups.
    let listed = Run::new(["id", "-Gnz", "--", user]).output()?.stdout;
    Ok(listed.split_terminator('\0').map(String::from).collect())
}

/// The members of every group that the file names, and those of them who get a home.
/// A user who would lose one of the associations in `made` is first asked about alone.
pub fn everyone(
    settings: &SyncSettings,
    made: &[(String, String)],
    console: &dyn Console,
) -> Result<(Answer, Vec<Passwd>)> {
    expire(&["--groups"])?;
    let mapped = settings.accounts.iter().map(|(group, _)| group);
    let mut members: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for group in BTreeSet::from_iter(mapped.chain(&settings.login_groups)) {
        let entry = getent("sss", "group", &[group])?;
        let list = entry
            .trim_end_matches('\n')
            .splitn(4, ':')
            .nth(3)
            .unwrap_or_default();
        members.insert(
            group.clone(),
            list.split_terminator(',').map(String::from).collect(),
        );
    }
    let is_listed = |(user, account): &&(String, String)| {
        let mut groups = settings.accounts.iter();
        groups.any(|(group, accounts)| {
            accounts.contains(account) && members.get(group).is_some_and(|all| all.contains(user))
        })
    };
    let unlisted = made.iter().filter(|pair| !is_listed(pair));
    for user in BTreeSet::from_iter(unlisted.map(|(user, _)| user)) {
        for group in groups_of(user)? {
            if let Some(all) = members.get_mut(&group) {
                all.insert(user.clone());
            }
        }
    }

    let all = members.values().flatten();
    let mut unusable: BTreeSet<String> = all
        .filter(|name| !settings.file_users.contains(name))
        .cloned()
        .collect();
    let plain: Vec<&str> = unusable
        .iter()
        .map(String::as_str)
        .filter(|name| is_plain(name))
        .collect();
    let users = users(&plain)?;
    for user in &users {
        unusable.remove(&user.name);
    }
    for name in &unusable {
        console.note(&format!(
            "skipped {name:?}: LDAP has no such user, or Slurm can't take the name"
        ));
    }
    Ok((Answer { members, unusable }, users))
}
