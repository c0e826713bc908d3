//! The record of every uid and gid that the cluster has given, and who gets which. Pure.
//!
//! Files carry ids for longer than their owners stay, so an id passes to another name only by a rename.
//! Users and groups share one set of ids and of names, since each user has a group of the same number.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use spec::Cluster;

/// The ids that are in use on the cluster's hosts, which the record may not know of.
#[derive(Debug, Default)]
pub struct IdsInUse {
    /// By name, the id of each local group, and so of each user who has a group of their own.
    pub accounts: BTreeMap<String, u32>,
    /// By path, the folders beside the users' homes.
    pub homes: BTreeMap<String, Home>,
}

#[derive(Debug)]
pub struct Home {
    pub path: String,
    pub uid: u32,
    pub gid: u32,
}

impl Home {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ids(BTreeMap<u32, Holder>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Holder {
    name: String,
    #[serde(default)]
    status: Status,
    /// A group has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    home: Option<String>,
    /// Kept after the rename, for the machines that missed it; likewise the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former_home: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    #[default]
    Active,
    Removed,
    /// The name was removed, and came back with another id.
    Superseded,
}

/// A user or a group of the file.
struct Entry {
    name: String,
    given: Option<u32>,
    renamed_from: Option<String>,
    home: Option<String>,
}

impl Entry {
    /// Groups first: among names that the record lacks, a user can be known by their home, and a group can't.
    fn all(cluster: &Cluster) -> Vec<Self> {
        let groups = cluster.groups.iter().map(|group| Self {
            name: group.name.clone(),
            given: group.is_gid_given.then_some(group.gid),
            renamed_from: group.renamed_from.clone(),
            home: None,
        });
        let users = cluster.users.iter().map(|user| Self {
            name: user.name.clone(),
            given: user.is_uid_given.then_some(user.uid),
            renamed_from: user.renamed_from.clone(),
            home: Some(user.home.clone()),
        });
        groups.chain(users).collect()
    }

    /// Its kind, and the key of its id.
    fn words(&self) -> (&'static str, &'static str) {
        match self.home {
            Some(_) => ("user", "uid"),
            None => ("group", "gid"),
        }
    }

    /// The refusal of an id that `other` has or had.
    fn not_a_rename(&self, cause: String, other: &str) -> String {
        let ((kind, key), name) = (self.words(), &self.name);
        format!(
            "{kind} {name} {cause}. To rename {other}, add `renamed_from = \"{other}\"` to [{kind}s.{name}]; \
             otherwise give {name} a `{key}` that nobody has had"
        )
    }
}

impl Ids {
    /// From each user's or group's id, name and home.
    pub fn active(all: impl Iterator<Item = (u32, String, Option<String>)>) -> Self {
        let holder = |(id, name, home)| {
            (
                id,
                Holder {
                    name,
                    home,
                    ..Holder::default()
                },
            )
        };
        Self(all.map(holder).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With the ids that only an older record has.
    pub fn over(&self, older: &Self) -> Self {
        let (mut all, current) = (self.0.clone(), self.by_name());
        for (id, holder) in &older.0 {
            let status = match current.contains_key(&holder.name) {
                true => Status::Superseded,
                false => holder.status,
            };
            all.entry(*id).or_insert(Holder {
                status,
                ..holder.clone()
            });
        }
        Self(all)
    }

    /// By old name, the new one.
    pub fn renamed_users(&self) -> BTreeMap<String, String> {
        let users = (self.0.values())
            .filter(|holder| holder.status == Status::Active && holder.home.is_some());
        (users.filter_map(|holder| Some((holder.former_name.clone()?, holder.name.clone()))))
            .collect()
    }

    /// If so, [`Self::assign`] needs no look at the hosts.
    pub fn knows_all_of(&self, cluster: &Cluster) -> bool {
        let known = self.by_name();
        let is_known = |entry: &Entry| {
            (known.get(&entry.name)).is_some_and(|id| entry.given.is_none_or(|given| given == *id))
        };
        Entry::all(cluster).iter().all(is_known)
    }

    fn by_name(&self) -> HashMap<String, u32> {
        let current = self
            .0
            .iter()
            .filter(|(_, holder)| holder.status != Status::Superseded);
        current
            .map(|(id, holder)| (holder.name.clone(), *id))
            .collect()
    }

    /// Writes the ids into the cluster and the record. Returns the names that a rename now brings in,
    /// and the refusals. With any refusal, the record must not be saved.
    pub fn assign(
        &mut self,
        cluster: &mut Cluster,
        in_use: &IdsInUse,
    ) -> (Vec<String>, Vec<String>) {
        let entries = Entry::all(cluster);
        let mut assignment = Assignment {
            by_name: self.by_name(),
            in_file: entries.iter().map(|entry| &*entry.name).collect(),
            holders: &mut self.0,
            in_use,
            renames: Vec::new(),
            refusals: Vec::new(),
        };
        let known = Vec::from_iter(
            entries
                .iter()
                .map(|entry| assignment.by_name.contains_key(&entry.name)),
        );
        entries.iter().for_each(|entry| assignment.rename(entry));
        entries.iter().for_each(|entry| assignment.give(entry));
        assignment.choose(&entries);
        for (entry, _) in entries.iter().zip(known).filter(|(_, is_known)| !is_known) {
            assignment.check_home(entry);
        }
        assignment.update(&entries);

        let holder = |name: &String| {
            let id = *assignment.by_name.get(name)?;
            Some((id, assignment.holders.get(&id)?))
        };
        for group in &mut cluster.groups {
            if let Some((id, holder)) = holder(&group.name) {
                group.gid = if group.is_gid_given { group.gid } else { id };
                group.renamed_from = holder.former_name.clone();
            }
        }
        for user in &mut cluster.users {
            if let Some((id, holder)) = holder(&user.name) {
                user.uid = if user.is_uid_given { user.uid } else { id };
                user.renamed_from = holder.former_name.clone();
                user.former_home = holder.former_home.clone();
            }
        }
        (assignment.renames, assignment.refusals)
    }
}

/// One run of [`Ids::assign`].
struct Assignment<'a> {
    holders: &'a mut BTreeMap<u32, Holder>,
    by_name: HashMap<String, u32>,
    in_file: HashSet<&'a str>,
    in_use: &'a IdsInUse,
    renames: Vec<String>,
    refusals: Vec<String>,
}

impl Assignment<'_> {
    fn rename(&mut self, entry: &Entry) {
        let (name, (kind, key)) = (&entry.name, entry.words());
        let Some(old) = &entry.renamed_from else {
            return;
        };
        let id = match (self.by_name.get(old), self.by_name.get(name)) {
            (Some(id), Some(own)) => {
                return self.refusals.push(format!(
                    "{kind} {old} ({key} {id}) can't be renamed to {name}, which has had {key} {own}: \
                     choose another name, or remove `renamed_from`"
                ));
            }
            (Some(id), None) => *id,
            (None, Some(_)) => return,
            // One that was removed before there was a record.
            (None, None) => {
                let mut homes = self.in_use.homes.values();
                let home =
                    homes.find(|home| home.name() == old && !self.holders.contains_key(&home.uid));
                let Some(Home { uid, path, .. }) = home else {
                    return;
                };
                self.holders.entry(*uid).or_default().home = Some(path.clone());
                *uid
            }
        };
        let holder = self.holders.entry(id).or_default();
        (holder.name, holder.status) = (name.clone(), Status::Active);
        holder.former_name = Some(old.clone());
        holder.former_home = holder.home.clone().filter(|_| holder.home != entry.home);
        self.by_name.remove(old);
        self.by_name.insert(name.clone(), id);
        self.renames.push(name.clone());
    }

    /// The id that the file gives.
    fn give(&mut self, entry: &Entry) {
        let (name, (kind, key)) = (&entry.name, entry.words());
        let own = self.by_name.get(name).copied();
        let Some(id) = entry.given.filter(|id| Some(*id) != own) else {
            return;
        };
        let is_active = |id: &u32| {
            self.holders
                .get(id)
                .is_some_and(|holder| holder.status == Status::Active)
        };
        let holder = self
            .holders
            .get(&id)
            .map(|holder| &holder.name)
            .filter(|held| *held != name);
        let refusal = if let Some(own) = own.filter(is_active) {
            format!(
                "{kind} {name} has {key} {own}, not {id}, and files are owned by that number. \
                 Keep {own}; or remove the {kind}, run `up`, change the files' owner, and add it again"
            )
        } else if let Some(other) = holder.filter(|name| self.in_file.contains(name.as_str())) {
            format!("{kind} {name} can't have {key} {id}, which belongs to {other}: choose another")
        } else if let Some(other) = holder {
            entry.not_a_rename(
                format!("can't have {key} {id}, which was given to {other}"),
                other,
            )
        } else if let Some(home) = self.strangers_home(entry, id) {
            let cause = format!("can't have {key} {id}, which owns {}", home.path);
            entry.not_a_rename(cause, home.name())
        } else {
            if let Some(former) = own.and_then(|own| self.holders.get_mut(&own)) {
                former.status = Status::Superseded;
            }
            return self.take(entry, id);
        };
        self.refusals.push(refusal);
    }

    /// A home of this id's, unless something shows that the id is the entry's.
    fn strangers_home(&self, entry: &Entry, id: u32) -> Option<&Home> {
        let is_own =
            |home: &&Home| home.name() == entry.name || Some(&home.path) == entry.home.as_ref();
        let has_id = |home: &&Home| home.uid == id && (entry.home.is_some() || home.gid == id);
        let mut homes = self.in_use.homes.values().filter(has_id);
        let is_theirs = self.in_use.accounts.get(&entry.name) == Some(&id)
            || homes.clone().any(|home| is_own(&home));
        homes.next().filter(|_| !is_theirs)
    }

    /// Ids for those that have none yet: the one that their account or home has, else a free one.
    fn choose(&mut self, entries: &[Entry]) {
        let leaving = (self.holders.values()).filter(|holder| {
            holder.status == Status::Active && !self.in_file.contains(&*holder.name)
        });
        let undone: HashMap<_, _> = (leaving
            .filter_map(|holder| Some((holder.former_name.clone()?, holder.name.clone()))))
        .collect();
        let local: HashSet<u32> = self.in_use.accounts.values().copied().collect();
        let mut new = Vec::new();
        for entry in entries.iter().filter(|entry| entry.given.is_none()) {
            if self.by_name.contains_key(&entry.name) {
                continue;
            }
            if let Some(other) = undone.get(&entry.name) {
                let cause = format!("was renamed to {other}, which leaves the file");
                self.refusals.push(entry.not_a_rename(cause, other));
            }
            let home = entry
                .home
                .as_ref()
                .and_then(|path| self.in_use.homes.get(path));
            let owner = home.filter(|home| home.name() == entry.name && !local.contains(&home.uid));
            let account = self.in_use.accounts.get(&entry.name).copied();
            match account.or(owner.map(|home| home.uid)) {
                Some(id) if !self.holders.contains_key(&id) => self.take(entry, id),
                _ => new.push(entry),
            }
        }
        let owners = self.in_use.homes.values().map(|home| home.uid);
        let taken = self.holders.keys().copied().chain(local).chain(owners);
        let names = Vec::from_iter(new.iter().map(|entry| &*entry.name));
        for (entry, id) in new.iter().zip(spec::choose_ids(&names, taken.collect())) {
            let ((kind, key), name) = (entry.words(), &entry.name);
            match id {
                Some(id) => self.take(entry, id),
                None => self.refusals.push(format!(
                    "no id from 30000 to 59999 is left for {kind} {name}: give it a `{key}`"
                )),
            }
        }
    }

    fn take(&mut self, entry: &Entry, id: u32) {
        self.holders.entry(id).or_default().name = entry.name.clone();
        self.by_name.insert(entry.name.clone(), id);
    }

    /// A new name must not be given a folder that is somebody else's.
    fn check_home(&mut self, entry: &Entry) {
        let home = entry
            .home
            .as_ref()
            .and_then(|path| self.in_use.homes.get(path));
        let Some((Home { path, uid, .. }, id)) = home.zip(self.by_name.get(&entry.name)) else {
            return;
        };
        let owner = self.holders.get(uid).map(|holder| holder.name.as_str());
        if let Some(other) = owner.filter(|name| uid != id && !self.in_file.contains(name)) {
            let cause = format!("would get the home {path}, which belongs to {other}");
            let refusal = entry.not_a_rename(cause, other);
            self.refusals.push(refusal + " and another `home`");
        } else if uid != id
            && (self.holders.contains_key(uid) || self.renames.contains(&entry.name))
        {
            self.refusals.push(format!(
                "{path}, the home of user {} (uid {id}), belongs to uid {uid}: move it away, \
                 change its owner, or set another `home`",
                entry.name
            ));
        }
    }

    fn update(&mut self, entries: &[Entry]) {
        for holder in self.holders.values_mut() {
            if holder.status == Status::Active {
                holder.status = Status::Removed;
            }
            // The old name is somebody else's now.
            if (holder.former_name.as_deref()).is_some_and(|name| self.in_file.contains(name)) {
                (holder.former_name, holder.former_home) = (None, None);
            }
        }
        for entry in entries {
            let id = self.by_name.get(&entry.name);
            if let Some(holder) = id.and_then(|id| self.holders.get_mut(id)) {
                (holder.status, holder.home) = (Status::Active, entry.home.clone());
                // Accounting may have the old name even if the record never did.
                holder.former_name = holder.former_name.take().or(entry.renamed_from.clone());
            }
        }
    }
}
