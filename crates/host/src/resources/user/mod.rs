//! Local users and groups. A number is never changed, since files on shares carry it.

mod edits;
mod processes;

use anyhow::{Result, bail, ensure};

pub use self::edits::AccountEdits;
use super::Kind;
use crate::Passwd;
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::command::Run;
use crate::observe::nss::GroupEntry;
use crate::observe::system::Expected;
use crate::{Action, Change, Group, Resource, Subject, User};

impl Group {
    /// The name that it still has here, if that is its former one.
    fn old_name(&self, host: &mut Applier<'_>) -> Result<Option<&String>> {
        let Some(old) = &self.renamed_from else {
            return Ok(None);
        };
        let found = host.system.group(old)?;
        Ok(found
            .is_some_and(|group| group.gid == self.gid)
            .then_some(old))
    }
}

impl Kind for Group {
    fn expect(&self, expected: &mut Expected) {
        expected
            .groups
            .extend([self.name.clone(), self.gid.to_string()]);
    }

    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let Self { name, gid, .. } = self;
        match host.system.group(name)?.map(|group| group.gid) {
            Some(found) if found == *gid => return Ok(None),
            Some(found) => bail!(renumbering("group", name, "gid", found, *gid)),
            None => {}
        }
        if let Some(old) = self.old_name(host)? {
            let change = Change::new(Action::Change, Subject::Group(name.clone()));
            return Ok(Some(change.detail(format!("renamed from {old}"))));
        }
        let holder = host
            .system
            .group(&gid.to_string())?
            .map(|group| group.name.clone());
        if let Some(holder) = holder.filter(|holder| !is_leaving_group(host, holder)) {
            bail!(
                "uid clash: gid {gid}, wanted for {name}, belongs to group {holder}; choose another"
            );
        }
        let change = Change::new(Action::Add, Subject::Group(name.clone()));
        Ok(Some(
            change
                .detail(format!("gid {gid}"))
                .drift(host.applied.groups.contains(name)),
        ))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        if let Some(old) = self.old_name(host)? {
            if host.applied.groups.contains(old) {
                host.applied.groups.insert(self.name.clone());
            }
            host.write_batch()?;
            host.save()?;
            edit(["groupmod", "--new-name", &self.name, "--", old])?;
            host.system.forget();
            return Ok(());
        }
        host.batch
            .accounts
            .new_groups
            .push((self.name.clone(), self.gid));
        host.system.note_group(GroupEntry {
            name: self.name.clone(),
            gid: self.gid,
            members: Default::default(),
        });
        Ok(())
    }

    fn record(&self, applied: &mut AppliedState) {
        if let Some(old) = &self.renamed_from {
            applied.groups.remove(old);
        }
    }
}

impl User {
    /// The name that the user still has here, if that is their former one.
    fn old_name(&self, host: &mut Applier<'_>) -> Result<Option<&String>> {
        let Some(old) = &self.renamed_from else {
            return Ok(None);
        };
        let is_due = host
            .system
            .user(old)?
            .is_some_and(|user| user.uid == self.uid)
            && host.system.user(&self.name)?.is_none();
        Ok(is_due.then_some(old))
    }

    fn rename(&self, host: &mut Applier<'_>, old: &str) -> Result<()> {
        if host.applied.users.contains(old) {
            host.applied.users.insert(self.name.clone());
        }
        let memberships = host.applied.memberships.get(old).cloned();
        (host.applied.memberships).insert(self.name.clone(), memberships.unwrap_or_default());
        host.write_batch()?;
        host.save()?;
        let uid = self.uid.to_string();
        edit([
            "sh",
            "-c",
            include_str!("rename.sh"),
            "sh",
            old,
            &self.name,
            &uid,
        ])?;
        // usermod refuses a user who has any.
        processes::end_all(self.uid)?;
        edit(["usermod", "--login", &self.name, "--", old])?;
        host.system.forget();
        Ok(())
    }

    /// The groups to join and to leave. Those that somebody else put the user in are kept.
    fn moves(&self, host: &mut Applier<'_>) -> Result<(Vec<String>, Vec<String>)> {
        let ours = host
            .applied
            .memberships
            .get(&self.name)
            .cloned()
            .unwrap_or_default();
        let dropped = ours.iter().filter(|group| !self.groups.contains(group));
        let (mut join, mut leave) = (Vec::new(), Vec::new());
        for group in self.groups.iter().chain(dropped) {
            let entry = host.system.group(group)?;
            let member = entry.is_some_and(|entry| entry.members.contains(&self.name));
            match (self.groups.contains(group), member) {
                (true, false) => join.push(group.clone()),
                (false, true) => leave.push(group.clone()),
                _ => {}
            }
        }
        Ok((join, leave))
    }
}

impl Kind for User {
    fn expect(&self, expected: &mut Expected) {
        expected
            .users
            .extend([self.name.clone(), self.uid.to_string()]);
    }

    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let Self { name, uid, .. } = self;
        let subject = Subject::User(name.clone());
        if let Some(old) = self.old_name(host)? {
            let detail = format!("renamed from {old}, whose processes are ended");
            return Ok(Some(Change::new(Action::Change, subject).detail(detail)));
        }
        let Some(found) = host.system.user(name)? else {
            let holder = host.system.user(&uid.to_string())?.map(|user| user.name);
            if let Some(holder) = holder.filter(|holder| !is_leaving_user(host, holder)) {
                bail!(
                    "uid clash: uid {uid}, wanted for {name}, belongs to user {holder}; choose another"
                );
            }
            let change = Change::new(Action::Add, subject).detail(format!("uid {uid}"));
            return Ok(Some(change.drift(host.applied.users.contains(name))));
        };
        if found.uid != *uid {
            bail!(renumbering("user", name, "uid", found.uid, *uid));
        }

        let (join, leave) = self.moves(host)?;
        let ours = host.applied.memberships.get(name);
        let drift = join
            .iter()
            .any(|group| ours.is_some_and(|ours| ours.contains(group)));
        let mut details = Vec::new();
        for (field, old, new) in [
            ("home", &found.home, &self.home),
            ("shell", &found.shell, &self.shell),
        ] {
            if old != new {
                details.push(format!("{field} {old} -> {new}"));
            }
        }
        details.extend(join.iter().map(|group| format!("joins {group}")));
        details.extend(leave.iter().map(|group| format!("leaves {group}")));
        let change = Change::new(Action::Change, subject).drift(drift);
        Ok((!details.is_empty()).then(|| change.detail(details.join(", "))))
    }

    fn apply(&self, host: &mut Applier<'_>, change: &Change) -> Result<()> {
        let Self {
            name, home, shell, ..
        } = self;
        if let Some(old) = self.old_name(host)? {
            self.rename(host, old)?;
        }
        let (join, leave) = self.moves(host)?;
        for group in &join {
            ensure!(
                host.system.group(group)?.is_some(),
                "there is no group {group}"
            );
        }
        let entry = Passwd {
            name: name.clone(),
            uid: self.uid,
            gid: self.uid,
            home: home.clone(),
            shell: shell.clone(),
        };
        let edits = &mut host.batch.accounts;
        match change.action {
            Action::Add => edits.new_users.push(entry.clone()),
            _ => edits.changed_users.push(entry.clone()),
        }
        for (groups, moves) in [(join, &mut edits.joining), (leave, &mut edits.leaving)] {
            for group in groups {
                moves.entry(group).or_default().insert(name.clone());
            }
        }
        host.system.note_user(entry);
        Ok(())
    }

    fn record(&self, applied: &mut AppliedState) {
        let groups = self.groups.iter().cloned().collect();
        applied.memberships.insert(self.name.clone(), groups);
        if let Some(old) = &self.renamed_from {
            applied.users.remove(old);
            applied.memberships.remove(old);
        }
    }
}

/// Ends the user's processes, and leaves their files alone.
pub fn remove_user(host: &mut Applier<'_>, name: &str) -> Result<()> {
    if let Some(user) = host.system.user(name)? {
        // Before, since a run that is cut short would not know the uid; and after, for a last login.
        processes::end_all(user.uid)?;
        edit(["userdel", "--force", "--", name])?;
        host.system.forget();
        processes::end_all(user.uid)?;
    }
    host.applied.users.remove(name);
    host.applied.memberships.remove(name);
    Ok(())
}

pub fn remove_group(host: &mut Applier<'_>, name: &str) -> Result<()> {
    if host.system.group(name)?.is_some() {
        edit(["groupdel", "--", name])?;
        host.system.forget();
    }
    host.applied.groups.remove(name);
    Ok(())
}

fn is_leaving_user(host: &Applier<'_>, name: &str) -> bool {
    let wanted =
        |resource: &Resource| matches!(resource, Resource::User(user) if user.name == name);
    host.applied.users.contains(name) && !host.desired.iter().any(wanted)
}

fn is_leaving_group(host: &Applier<'_>, name: &str) -> bool {
    let wanted =
        |resource: &Resource| matches!(resource, Resource::Group(group) if group.name == name);
    host.applied.groups.contains(name) && !host.desired.iter().any(wanted)
}

fn renumbering(kind: &str, name: &str, number: &str, found: u32, wanted: u32) -> String {
    format!(
        "{kind} {name} has {number} {found}, not {wanted}, and its files carry that number. \
         Keep {found}; or remove the {kind}, run `up`, change the files' owner, and add it again"
    )
}

fn edit<'a>(argv: impl IntoIterator<Item = &'a str>) -> Result<()> {
    Run::new(argv).uninterrupted().stdout().map(drop)
}
