//! Unix users and groups, and their ids.

use std::collections::{HashMap, HashSet};

use super::{Names, system};
use crate::file::{File, Ownership, UserTable};
use crate::report::{Report, quoted};
use crate::values::Id;
use crate::{Group, User, choose_ids};

pub mod near_miss;

pub struct People<'f> {
    pub users: Vec<User>,
    pub groups: Vec<Group>,
    /// This field and the next include the system's own names.
    user_names: Names<'f>,
    pub group_names: Names<'f>,
}

impl People<'_> {
    /// The owner and the group that the table at this path gives.
    pub fn owners(
        &self,
        [table, name]: [&str; 2],
        keys: &Ownership,
        report: &mut Report<'_>,
    ) -> (String, String) {
        let (owner, group) = (keys.owner.as_deref(), keys.group.as_deref());
        self.user_names
            .check_all(&[table, name, "owner"], owner, report);
        self.group_names
            .check_all(&[table, name, "group"], group, report);
        let or_root = |name: Option<&str>| name.unwrap_or("root").to_owned();
        (or_root(owner), or_root(group))
    }
}

pub fn resolve<'f>(file: &'f File, report: &mut Report<'_>) -> People<'f> {
    let mut ids = Ids::default();
    let mut users = Vec::new();
    for (name, table) in file.users.iter() {
        if system::is_system_name(name) {
            report.key(&["users", name], system_name(name), "choose another name");
        }
        let uid = ids.take(["users", name, "uid"], table.uid, report);
        users.push(user(name, uid, table));
    }
    check_homes(&users, report);
    let mut groups = groups(file, &mut ids, report);
    check_renames(&users, &groups, report);
    ids.choose_rest(&mut users, &mut groups, report);

    let listed = file.users.iter().flat_map(|(_, user)| user.groups.strs());
    let of_services = (file.services.iter()).filter_map(|(_, service)| service.user.as_deref());
    let created = Vec::from_iter(file.users.names().chain(of_services));
    let own = created.iter().copied().chain(system::GROUPS.split(' '));
    let user_names = created.iter().copied().chain(system::USERS.split(' '));
    People {
        users,
        groups,
        user_names: Names::new("user", "users", user_names),
        group_names: Names::new(
            "group",
            "groups",
            file.groups.names().chain(listed).chain(own),
        ),
    }
}

fn system_name(name: &str) -> String {
    format!("{} is the name of a system user or group", quoted(name))
}

fn user(name: &str, uid: Option<u32>, table: &UserTable) -> User {
    let others = table.groups.strs().filter(|group| *group != name);
    User {
        name: name.to_owned(),
        uid: uid.unwrap_or_default(),
        is_uid_given: uid.is_some(),
        renamed_from: table.renamed_from.as_deref().map(str::to_owned),
        former_home: None,
        groups: others.map(str::to_owned).collect(),
        home: (table.home.as_deref()).map_or_else(|| format!("/home/{name}"), str::to_owned),
        shell: table.shell.as_deref().unwrap_or("/bin/bash").to_owned(),
        ssh_keys: table.ssh_keys.strings(),
        sudo: table.sudo.unwrap_or(false),
    }
}

fn check_homes(users: &[User], report: &mut Report<'_>) {
    let mut owners = HashMap::new();
    for User { name, home, .. } in users {
        let cause = if home == "/home" || system::is_system_folder(home) {
            "is a system folder".to_owned()
        } else if let Some(other) = owners.insert(home, name) {
            format!("is already the home of {}", quoted(other))
        } else {
            continue;
        };
        let message = format!("{} {cause}", quoted(home));
        let help = "set `home` to a folder for this user alone";
        report.value(&["users", name, "home"], message, help);
    }
}

fn check_renames(users: &[User], groups: &[Group], report: &mut Report<'_>) {
    let of_users = users
        .iter()
        .map(|user| ("users", &user.name, &user.renamed_from));
    let of_groups = (groups.iter()).map(|group| ("groups", &group.name, &group.renamed_from));
    let all: Vec<_> = of_users.chain(of_groups).collect();
    let names: HashSet<&String> = all.iter().map(|(_, name, _)| *name).collect();
    let mut new_names = HashMap::new();
    for (table, name, old) in all {
        let Some(old) = old else { continue };
        let (cause, help) = if system::is_system_name(old) {
            ("is a system user or group".to_owned(), "remove this key")
        } else if names.contains(old) {
            let help = "replace the old name throughout the file, or remove this key if the rename is done";
            ("is still a user or a group in this file".to_owned(), help)
        } else if let Some(other) = new_names.insert(old, name) {
            let cause = format!("is already renamed to {}", quoted(other));
            (cause, "remove one `renamed_from`")
        } else {
            continue;
        };
        let message = format!("{} {cause}", quoted(old));
        report.value(&[table, name, "renamed_from"], message, help);
    }
}

/// The declared groups, then those that users list.
fn groups<'f>(file: &'f File, ids: &mut Ids<'f>, report: &mut Report<'_>) -> Vec<Group> {
    let users: HashSet<&str> = file.users.names().collect();
    let clash = |group: &str| {
        if system::is_system_name(group) {
            Some(system_name(group))
        } else {
            let message = || format!("{} is already a user's private group", quoted(group));
            users.contains(group).then(message)
        }
    };

    let mut groups = Vec::new();
    let mut add = |name: &str, gid: Option<u32>, renamed_from: Option<&str>| {
        groups.push(Group {
            name: name.to_owned(),
            gid: gid.unwrap_or_default(),
            is_gid_given: gid.is_some(),
            renamed_from: renamed_from.map(str::to_owned),
        });
    };
    for (name, table) in file.groups.iter() {
        match clash(name) {
            Some(message) => report.key(&["groups", name], message, "choose another name"),
            None => {
                let gid = ids.take(["groups", name, "gid"], table.gid, report);
                add(name, gid, table.renamed_from.as_deref());
            }
        }
    }
    let mut seen: HashSet<&str> = file.groups.names().collect();
    for (user, table) in file.users.iter() {
        let path = ["users", user, "groups"];
        for name in table.groups.strs().filter(|name| *name != user) {
            if seen.contains(name) {
                continue;
            }
            if let Some(message) = clash(name) {
                let help = match name {
                    "sudo" => "write `sudo = true` instead",
                    _ => "use a group with another name",
                };
                report.item(&path, name, message, help);
                continue;
            }
            seen.insert(name);
            near_miss::check(
                ["group", "groups"],
                &path,
                name,
                file.groups.names(),
                report,
            );
            add(name, None, None);
        }
    }
    groups
}

/// The owner of each id, as a table and a name. Users and groups share the ids, since each uid is also a gid.
#[derive(Default)]
struct Ids<'f>(HashMap<u32, (&'f str, &'f str)>);

impl<'f> Ids<'f> {
    /// The id at this path, if the file gives one.
    fn take(
        &mut self,
        path: [&'f str; 3],
        given: Option<Id>,
        report: &mut Report<'_>,
    ) -> Option<u32> {
        let ([table, name, key], Id(id)) = (path, given?);
        let holder = *self.0.entry(id).or_insert((table, name));
        if holder != (table, name) {
            let (kind, other) = (holder.0.trim_end_matches('s'), quoted(holder.1));
            let message = format!("the id {id} already belongs to the {kind} {other}");
            report.value(&path, message, format!("set a different `{key}`"));
        }
        Some(id)
    }

    /// Gives an id to each user and group that the file gives none.
    fn choose_rest(self, users: &mut [User], groups: &mut [Group], report: &mut Report<'_>) {
        let users = users.iter_mut().filter(|user| !user.is_uid_given);
        let groups = groups.iter_mut().filter(|group| !group.is_gid_given);
        let (names, places): (Vec<&str>, Vec<_>) = groups
            .map(|group| (&*group.name, (["groups", "gid"], &mut group.gid)))
            .chain(users.map(|user| (&*user.name, (["users", "uid"], &mut user.uid))))
            .unzip();
        let chosen = choose_ids(&names, self.0.into_keys().collect());
        for ((name, ([table, key], place)), id) in names.iter().zip(places).zip(chosen) {
            let Some(id) = id else {
                let help = format!("set `{key}` to an id outside that range");
                return report.key(&[table, name], "no id from 30000 to 59999 is left", help);
            };
            *place = id;
        }
    }
}
