//! Decides from the directory's groups which associations to add or remove, and which homes may be created. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use slurm::accounting::{self, Observed, Owned, Plan, User, Wanted};
use slurm::client::Job;

use proto::directory::SyncSettings;

/// What the directory said.
#[derive(Debug, Default)]
pub struct Answer {
    /// By group. A group without members may only have gone unanswered, so it takes nothing away.
    pub members: BTreeMap<String, BTreeSet<String>>,
    /// Users who are in a group, but could not be looked up or can't be given to Slurm.
    pub unusable: BTreeSet<String>,
}

/// Whether Slurm takes this for one user's name, and keeps it as it is.
pub fn is_plain(name: &str) -> bool {
    let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-' | '.');
    name.len() <= 64
        && name.chars().all(is_allowed)
        && name.contains(char::is_alphabetic)
        && !name.starts_with(['-', '.'])
        && !["all", "default", "root"].contains(&name)
}

pub struct Decision {
    pub plan: Plan,
    /// Associations that will go once their jobs have ended, each as a user and an account.
    pub waiting: Vec<(String, String)>,
}

/// Only associations that the sync made are ever removed. With an empty `answer`, the only ones
/// to go are those with an account that no group maps to.
pub fn decide(
    settings: &SyncSettings,
    answer: &Answer,
    (observed, owned): (&Observed, &Owned),
    jobs: &[Job],
    may_remove: bool,
) -> Decision {
    let in_file: BTreeSet<&str> = settings.file_users.iter().map(String::as_str).collect();
    let mut owned = owned.clone();
    owned.forget_users(|name| in_file.contains(name));
    let made: BTreeSet<(&str, &str)> = owned.made_members().collect();

    let mut accounts: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let (mut unanswered, mut doubtful) = (BTreeSet::new(), BTreeSet::new());
    for (group, of_group) in &settings.accounts {
        let members = answer
            .members
            .get(group)
            .filter(|members| !members.is_empty());
        for account in of_group.iter().map(String::as_str) {
            let Some(members) = members else {
                unanswered.insert(account);
                continue;
            };
            for user in members.iter().map(String::as_str) {
                if answer.unusable.contains(user) || !is_plain(user) {
                    doubtful.insert((user, account));
                // `up` makes the accounts, and may not have come to this one yet.
                } else if !in_file.contains(user) && observed.has_account(account) {
                    accounts.entry(user).or_default().push(account);
                }
            }
        }
    }

    let busy: BTreeSet<_> = jobs.iter().map(|job| (&*job.user, &*job.account)).collect();
    let mut waiting = Vec::new();
    for &(user, account) in &made {
        let is_given = accounts
            .get(user)
            .is_some_and(|given| given.contains(&account));
        if is_given || !observed.has_member(user, account) {
            continue;
        }
        let stays =
            !may_remove || unanswered.contains(account) || doubtful.contains(&(user, account));
        if !stays && busy.contains(&(user, account)) {
            waiting.push((user.into(), account.into()));
        } else if !stays {
            continue;
        }
        accounts.entry(user).or_default().push(account);
    }

    let users = accounts.into_iter().map(|(name, mut accounts)| {
        // Whichever default the user has by now stays, for as long as that association does.
        let stays = |account: &&str| {
            accounts.contains(account)
                || observed.has_member(name, account) && !made.contains(&(name, account))
        };
        if let Some(default) = observed.default_account(name).filter(stays) {
            accounts.insert(0, default);
        }
        let accounts = accounts.into_iter().map(String::from).collect();
        (
            name.to_owned(),
            User {
                accounts,
                ..User::default()
            },
        )
    });
    let wanted = Wanted {
        users: users.collect(),
        ..Wanted::default()
    };
    Decision {
        plan: accounting::plan(&settings.cluster, &wanted, observed, &owned),
        waiting,
    }
}

/// Which machine creates a home.
#[derive(Debug, PartialEq, Eq)]
pub enum Place<'a> {
    /// This machine, provided that this share is mounted.
    Here { mount: Option<&'a str> },
    /// The controller.
    Elsewhere,
    /// None: the directory must not be able to make root create a folder just anywhere.
    Refused,
}

pub fn place_of<'a>(settings: &'a SyncSettings, home: &str) -> Place<'a> {
    let is_part = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(char::is_control);
    let is_in = |folder: &str| home != folder && Path::new(home).starts_with(folder);
    if !home
        .strip_prefix('/')
        .is_some_and(|rest| rest.split('/').all(is_part))
    {
        return Place::Refused;
    }
    match settings.shares.iter().find(|(path, _)| is_in(path)) {
        Some(_) if settings.controller.is_some() => Place::Elsewhere,
        Some((path, is_mount)) => Place::Here {
            mount: is_mount.then_some(path),
        },
        None if is_in(&settings.homes) => Place::Here { mount: None },
        None => Place::Refused,
    }
}
