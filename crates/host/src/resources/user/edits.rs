//! Adds and changes many users and groups in one pass over /etc/passwd and its like.
//!
//! `useradd` rewrites those files for each user, which takes minutes for thousands.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::apply::applied_state::AppliedState;
use crate::command::Run;
use crate::{Passwd, disk, wait};

/// Those that `useradd` gives subordinate ids, and the ids that it gives, by default.
const ORDINARY_UIDS: std::ops::RangeInclusive<u32> = 1000..=60_000;
const SUBORDINATE_IDS: std::ops::Range<u64> = 100_000..600_100_000;
const SUBORDINATE_COUNT: u64 = 65_536;

#[derive(Default)]
pub struct AccountEdits {
    /// Each with its gid.
    pub new_groups: Vec<(String, u32)>,
    pub new_users: Vec<Passwd>,
    /// Only the home and the shell are set.
    pub changed_users: Vec<Passwd>,
    /// By group, the users who join it, and those who leave it.
    pub joining: BTreeMap<String, BTreeSet<String>>,
    pub leaving: BTreeMap<String, BTreeSet<String>>,
}

/// A file's lines, each cut at its colons. They are bytes, since a full name may be in any encoding.
type Table = Vec<Vec<Vec<u8>>>;
type Edit = fn(&AccountEdits, &mut Table) -> Result<()>;

impl AccountEdits {
    pub fn is_empty(&self) -> bool {
        self.new_groups.is_empty() && self.new_users.is_empty() && self.changed_users.is_empty()
    }

    pub fn record(&self, applied: &mut AppliedState) {
        (applied.groups).extend(self.new_groups.iter().map(|(name, _)| name.clone()));
        (applied.users).extend(self.new_users.iter().map(|user| user.name.clone()));
        for (group, users) in &self.joining {
            for user in users {
                applied
                    .memberships
                    .entry(user.clone())
                    .or_default()
                    .insert(group.clone());
            }
        }
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        // An entry exists once it is in `group` or `passwd`, so the next run finishes one that was cut short.
        let edits: [(&str, Edit); 6] = [
            ("gshadow", |edits, table| {
                edits.edit_groups(table, |name, _| format!("{name}:!::"))
            }),
            ("group", |edits, table| {
                edits.edit_groups(table, |name, gid| format!("{name}:x:{gid}:"))
            }),
            ("subuid", Self::edit_subordinate_ids),
            ("subgid", Self::edit_subordinate_ids),
            ("shadow", Self::edit_shadow),
            ("passwd", Self::edit_passwd),
        ];
        let lock = lock(&root.join("etc/.pwd.lock"))?;
        for (name, edit) in edits {
            let path = root.join("etc").join(name);
            let Some(old) = disk::read(&path)? else {
                continue;
            };
            let mut table = parse(&old);
            edit(self, &mut table)?;
            let new = text_of(&table);
            if new != old {
                disk::write_like(&path.canonicalize()?, &new, &fs::metadata(&path)?)?;
            }
        }
        drop(lock);
        // These may remember that a name does not exist. Most machines have neither.
        for argv in [
            &["nscd", "-i", "passwd", "-i", "group"][..],
            &["sss_cache", "-UG"],
        ] {
            let _ = Run::new(argv).output();
        }
        Ok(())
    }

    fn edit_groups(&self, table: &mut Table, line: fn(&str, u32) -> String) -> Result<()> {
        put(
            table,
            self.new_groups.iter().map(|(name, gid)| line(name, *gid)),
        );
        let nobody = BTreeSet::new();
        for fields in table {
            let [name, _, _, members] = &mut fields[..] else {
                continue;
            };
            let name = String::from_utf8_lossy(name);
            let [joining, leaving] =
                [&self.joining, &self.leaving].map(|moves| moves.get(&*name).unwrap_or(&nobody));
            if joining.is_empty() && leaving.is_empty() {
                continue;
            }
            let is_moving = |member: &str| joining.contains(member) || leaving.contains(member);
            let stays =
                |member: &&[u8]| !member.is_empty() && !str::from_utf8(member).is_ok_and(is_moving);
            let staying = members.split(|byte| *byte == b',').filter(stays);
            *members =
                Vec::from_iter(staying.chain(joining.iter().map(String::as_bytes))).join(&b',');
        }
        Ok(())
    }

    fn edit_subordinate_ids(&self, table: &mut Table) -> Result<()> {
        let number = |field: &Vec<u8>| str::from_utf8(field).ok()?.parse::<u64>().ok();
        let ranges = table
            .iter()
            .filter_map(|fields| number(fields.get(1)?).zip(number(fields.get(2)?)));
        let ends = ranges
            .filter(|(start, _)| *start < SUBORDINATE_IDS.end)
            .map(|(start, count)| start.saturating_add(count));
        let free =
            ends.fold(SUBORDINATE_IDS.start, u64::max)..SUBORDINATE_IDS.end - SUBORDINATE_COUNT;
        let owners = HashSet::<_>::from_iter(table.iter().map(|fields| name_of(fields)));
        let lacking = (self.new_users.iter()).filter(|user| {
            ORDINARY_UIDS.contains(&user.uid) && !owners.contains(user.name.as_bytes())
        });
        let ranges = lacking.zip(free.step_by(SUBORDINATE_COUNT as usize));
        let lines = Vec::from_iter(
            ranges.map(|(user, start)| format!("{}:{start}:{SUBORDINATE_COUNT}", user.name)),
        );
        put(table, lines);
        Ok(())
    }

    /// The password is locked and never expires, since an expired one would stop a login by key too.
    fn edit_shadow(&self, table: &mut Table) -> Result<()> {
        let day = crate::now().as_secs() / (24 * 3600);
        put(
            table,
            self.new_users
                .iter()
                .map(|user| format!("{}:!:{day}::::::", user.name)),
        );
        Ok(())
    }

    fn edit_passwd(&self, table: &mut Table) -> Result<()> {
        let line = |Passwd {
                        name,
                        uid,
                        gid,
                        home,
                        shell,
                    }: &Passwd| format!("{name}:x:{uid}:{gid}::{home}:{shell}");
        let mut all = self.new_users.iter().chain(&self.changed_users);
        if let Some(user) =
            all.find(|user| line(user).contains('\n') || Passwd::parse(&line(user)).is_none())
        {
            bail!(
                "the home or shell of {} has a colon or a line break",
                user.name
            );
        }
        put(table, self.new_users.iter().map(line));
        let mut changed = HashMap::<_, _>::from_iter(
            self.changed_users
                .iter()
                .map(|user| (user.name.as_bytes(), user)),
        );
        for fields in table {
            if let [name, _, _, _, _, home, shell] = &mut fields[..]
                && let Some(user) = changed.remove(&name[..])
            {
                (*home, *shell) = (user.home.clone().into(), user.shell.clone().into());
            }
        }
        match changed.values().next() {
            Some(user) => bail!("can't change user {}, who is not in /etc/passwd", user.name),
            None => Ok(()),
        }
    }
}

/// The lock of `lckpwdf`, which `passwd`, `useradd` and PAM take too.
fn lock(path: &Path) -> Result<fs::File> {
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path);
    let file = file.with_context(|| format!("can't open {}", path.display()))?;
    let take = || fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_ok();
    wait::until_true(
        "another program to finish changing users",
        Duration::from_secs(30),
        take,
    )?;
    Ok(file)
}

fn parse(text: &[u8]) -> Table {
    let fields = |line: &[u8]| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.split(|byte| *byte == b':').map(Vec::from).collect()
    };
    text.split_inclusive(|byte| *byte == b'\n')
        .map(fields)
        .collect()
}

fn text_of(table: &Table) -> Vec<u8> {
    (table
        .iter()
        .flat_map(|fields| fields.join(&b':').into_iter().chain([b'\n'])))
    .collect()
}

fn name_of(fields: &[Vec<u8>]) -> &[u8] {
    fields.first().map_or(&[], Vec::as_slice)
}

/// Adds lines in place of any of the same names, so that nobody inherits a password that was left behind.
fn put(table: &mut Table, lines: impl IntoIterator<Item = String>) {
    let new = Vec::from_iter(lines.into_iter().flat_map(|line| parse(line.as_bytes())));
    let names = HashSet::<_>::from_iter(new.iter().map(|fields| name_of(fields)));
    table.retain(|fields| !names.contains(name_of(fields)));
    // What follows NIS's `+` is not looked at for a name that NIS has.
    let end = table
        .iter()
        .position(|fields| name_of(fields).starts_with(b"+"))
        .unwrap_or(table.len());
    table.splice(end..end, new);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_own_lines_stay_byte_for_byte_and_a_second_run_changes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join("etc").join(name);
        let files: [(&str, &[u8], &[u8]); 5] = [
            (
                "passwd",
                b"bob:x:1000:5:Ren\xe9:/old:/bin/sh\n\n+::::::",
                b"bob:x:1000:5:Ren\xe9:/home/bob:/bin/bash\n\nann:x:2001:2001::/home/ann:/bin/bash\n+::::::\n",
            ),
            ("group", b"lab:x:5:bob,eve\n", b"lab:x:5:eve,ann\nann:x:2001:\n"),
            ("gshadow", b"lab:!::bob\n", b"lab:!::ann\nann:!::\n"),
            (
                "subuid",
                b"bob:100000:65536\n7:2147483648:65536\n",
                b"bob:100000:65536\n7:2147483648:65536\nann:165536:65536\n",
            ),
            ("subgid", b"", b"ann:100000:65536\n"),
        ];
        fs::create_dir(path("")).unwrap();
        fs::write(path("shadow"), "ann:$y$left-behind:1::::::\n").unwrap();
        files
            .iter()
            .for_each(|(name, old, _)| fs::write(path(name), old).unwrap());
        let user = |name: &str, uid| {
            Passwd::parse(&format!("{name}:x:{uid}:{uid}::/home/{name}:/bin/bash")).unwrap()
        };
        let of_lab = |name: &str| [("lab".into(), [name.into()].into())].into();
        let mut edits = AccountEdits {
            new_groups: vec![("ann".into(), 2001)],
            new_users: vec![user("ann", 2001)],
            changed_users: vec![user("bob", 1000)],
            joining: of_lab("ann"),
            leaving: of_lab("bob"),
        };
        for _ in 0..2 {
            edits.write(root.path()).unwrap();
            for (name, _, new) in files {
                assert_eq!(
                    fs::read(path(name)).unwrap().escape_ascii().to_string(),
                    new.escape_ascii().to_string()
                );
            }
            let shadow = disk::read_text(path("shadow")).unwrap();
            assert!(
                shadow.starts_with("ann:!:") && shadow.lines().count() == 1,
                "{shadow}"
            );
        }
        edits.changed_users = vec![user("remote", 3000)];
        assert!(edits.write(root.path()).is_err());
    }
}
