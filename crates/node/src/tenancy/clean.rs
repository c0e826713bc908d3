//! Removes what users have left on a node outside their jobs.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;
use host::disk::{self, absent_is_fine};
use proto::tenants::NodeIsolation;

use super::mounts::{self, Mount};
use super::scratch;
use crate::processes;

const TEMPORARY: [&str; 5] = ["/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock"];
/// On a node with a scratch, this is a link to a folder there.
const JOB_TMP: &str = "/var/spool/slurm-job-tmp";
/// Slurm and logind remove what is in these.
const MANAGED: [&str; 2] = ["/run/user", JOB_TMP];
const LINGERING: &str = "/var/lib/systemd/linger";
const TIMEOUT: Duration = Duration::from_secs(3600);

/// `users` are those who had the jobs, each with a uid and a name.
pub fn after(rules: &NodeIsolation, users: &[(u32, String)]) -> Result<()> {
    let mut users = Vec::from_iter(
        users
            .iter()
            .filter(|(uid, name)| *uid >= 1000 && *name != rules.slurm_user),
    );
    if users.is_empty() {
        return Ok(());
    }
    let node = Node::read(rules)?;
    let uids = |users: &[&(u32, String)]| Vec::from_iter(users.iter().map(|(uid, _)| *uid));
    let lingers = |name: &str| !name.is_empty() && Path::new(LINGERING).join(name).exists();
    // Most jobs leave nothing, and asking sudo about a user is slow.
    if processes::users_among(&uids(&users))?.is_empty()
        && !users.iter().any(|(_, name)| lingers(name))
        && node.leftovers(&uids(&users))?.is_empty()
    {
        return Ok(());
    }
    users.retain(|(_, name)| {
        let ask = Run::new([&rules.is_administrator]).env("PAM_USER", name);
        !ask.output().is_ok_and(|output| output.code == 0)
    });
    for (uid, name) in &users {
        if lingers(name)
            && Run::new(["loginctl", "disable-linger", &uid.to_string()])
                .stdout()
                .is_err()
        {
            disk::remove_file(&Path::new(LINGERING).join(name))?;
        }
        processes::end_all(*uid)?;
    }
    match users.is_empty() {
        true => Ok(()),
        // Listed again, now that nothing can add to them.
        false => node.leftovers(&uids(&users))?.remove(),
    }
}

struct Node {
    mounts: Vec<Mount>,
    shared: Vec<PathBuf>,
    /// The real path of the scratch, if only this node sees it.
    scratch: Option<PathBuf>,
}

struct Leftovers {
    /// Each `find` selects some files to delete.
    files: Vec<Run>,
    /// The arguments of `ipcrm`.
    ipc: Vec<String>,
    /// The entries of public folders that others can use, each with its mode.
    open: Vec<(PathBuf, u32)>,
}

impl Leftovers {
    fn is_empty(&self) -> bool {
        self.files.is_empty() && self.ipc.is_empty() && self.open.is_empty()
    }

    fn remove(self) -> Result<()> {
        for find in self.files {
            find.args(["-exec", "rm", "-rf", "--one-file-system", "--", "{}", "+"])
                .stdout()?;
        }
        for few in self.ipc.chunks(1000) {
            Run::new(["ipcrm"]).args(few).stdout()?;
        }
        // A site may keep data there on purpose, so it is closed to others, and not deleted.
        for (path, mode) in self.open {
            absent_is_fine(fs::set_permissions(
                &path,
                Permissions::from_mode(mode & 0o7700),
            ))
            .with_context(|| format!("can't make {} private", path.display()))?;
        }
        Ok(())
    }
}

impl Node {
    fn read(rules: &NodeIsolation) -> Result<Self> {
        let exports = disk::read("/var/lib/nfs/etab".as_ref())?.unwrap_or_default();
        let exports = String::from_utf8_lossy(&exports);
        let exported = exports
            .lines()
            .filter_map(|line| line.split('\t').next())
            .map(mounts::unescaped);
        let declared = rules.shared.iter().map(String::as_str).chain(MANAGED);
        let mut node = Self {
            mounts: mounts::parse(&disk::read_text("/proc/self/mounts")?),
            shared: declared.map(PathBuf::from).chain(exported).collect(),
            scratch: None,
        };
        if let Some(folder) = &rules.scratch {
            node.add_scratch(folder.as_ref())?;
        }
        Ok(node)
    }

    fn add_scratch(&mut self, folder: &Path) -> Result<()> {
        // Asked before the folder is touched, since a file server may hang.
        let is_remote = mounts::holding(&self.mounts, folder).is_some_and(Mount::is_surely_remote);
        if is_remote || self.is_shared(folder) {
            return Ok(());
        }
        let real = |path: &Path| {
            // Otherwise the tenant's files would come back with the disk, under the next tenant.
            let real = absent_is_fine(fs::canonicalize(path))?;
            real.with_context(|| {
                format!(
                    "can't clean the scratch {}, which is not mounted",
                    folder.display()
                )
            })
        };
        let (jobs, folder) = (real(JOB_TMP.as_ref())?, real(folder)?);
        self.shared.push(jobs);
        self.scratch = scratch::is_private(&folder, &self.mounts, &self.shared).then_some(folder);
        Ok(())
    }

    fn leftovers(&self, uids: &[u32]) -> Result<Leftovers> {
        let mut ipc = Vec::new();
        for (table, option) in [("shm", "-m"), ("sem", "-s"), ("msg", "-q")] {
            let table = disk::read(&Path::new("/proc/sysvipc").join(table))?.unwrap_or_default();
            let table = String::from_utf8_lossy(&table);
            ipc.extend(made_by(&table, uids).map(|id| format!("{option}{id}")));
        }
        Ok(Leftovers {
            files: Vec::from_iter(
                self.temporary_files(uids)?
                    .into_iter()
                    .chain(self.scratch_files(uids)?),
            ),
            ipc,
            open: self.open_entries(&self.public_folders(), uids)?,
        })
    }

    fn temporary_files(&self, uids: &[u32]) -> Result<Option<Run>> {
        let mut folders = Vec::new();
        for folder in TEMPORARY {
            let real = absent_is_fine(fs::canonicalize(folder))
                .with_context(|| format!("can't tell where {folder} is"))?;
            // One that other nodes see too is not this node's to clean.
            if real.is_some_and(|real| {
                !mounts::holding(&self.mounts, &real).is_some_and(Mount::is_surely_remote)
            }) {
                folders.push(format!("{folder}/"));
            }
        }
        match folders.is_empty() {
            true => Ok(None),
            false => owned_by(uids, folders, Vec::new()),
        }
    }

    fn scratch_files(&self, uids: &[u32]) -> Result<Option<Run>> {
        let Some(folder) = &self.scratch else {
            return Ok(None);
        };
        let exclusions = scratch::exclusions(folder, &self.mounts, &self.shared);
        owned_by(uids, vec![folder.to_string_lossy().into()], exclusions)
    }

    /// Folders like /scratch: root's folders that all may write, at most two levels down a local file system.
    fn public_folders(&self) -> BTreeSet<PathBuf> {
        let local = self.mounts.iter().filter(|mount| mount.is_surely_local());
        let tops = BTreeSet::from_iter(local.map(|mount| &*mount.path).chain([Path::new("/")]));
        let mut found = BTreeSet::new();
        for top in tops {
            self.search(top, 2, &mut found);
        }
        found
    }

    fn search(&self, folder: &Path, levels: u8, found: &mut BTreeSet<PathBuf>) {
        // Asked before the folder is touched, since a file server may hang.
        let is_local = mounts::holding(&self.mounts, folder).is_some_and(Mount::is_surely_local);
        if !is_local && folder != Path::new("/") || self.is_shared(folder) {
            return;
        }
        // A folder that even root can't enter is on another file system.
        let is_roots_folder = |found: &Metadata| found.is_dir() && found.uid() == 0;
        let Some(metadata) = fs::symlink_metadata(folder).ok().filter(is_roots_folder) else {
            return;
        };
        if is_local && metadata.mode() & 0o002 != 0 {
            found.insert(folder.into());
        }
        if levels > 0 {
            let is_folder = |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
            for entry in fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .filter(is_folder)
            {
                self.search(&entry.path(), levels - 1, found);
            }
        }
    }

    /// The users' entries at the top of these folders that others can use, less any that is a share.
    fn open_entries(
        &self,
        folders: &BTreeSet<PathBuf>,
        uids: &[u32],
    ) -> Result<Vec<(PathBuf, u32)>> {
        let mut open = Vec::new();
        for folder in folders {
            let entries = absent_is_fine(fs::read_dir(folder))
                .with_context(|| format!("can't read {}", folder.display()))?;
            for entry in entries.into_iter().flatten() {
                let path = entry?.path();
                let is_own =
                    mounts::holding(&self.mounts, &path).is_some_and(Mount::is_surely_local);
                if is_own
                    && !self.is_shared(&path)
                    && let Some(found) = absent_is_fine(fs::symlink_metadata(&path))?
                    && uids.contains(&found.uid())
                    && !found.is_symlink()
                    && found.mode() & 0o077 != 0
                {
                    open.push((path, found.mode()));
                }
            }
        }
        Ok(open)
    }

    fn is_shared(&self, path: &Path) -> bool {
        self.shared.iter().any(|share| path.starts_with(share))
    }
}

/// A `find` that selects these users' files in these folders, if they have any. `find` copes with a tree of any depth.
fn owned_by(uids: &[u32], folders: Vec<String>, exclusions: Vec<String>) -> Result<Option<Run>> {
    let owners = uids
        .iter()
        .flat_map(|uid| ["-o".into(), "-uid".into(), uid.to_string()]);
    let find = Run::new(["find"]).args(folders).timeout(TIMEOUT);
    let find = find
        .args(["-ignore_readdir_race", "-xdev", "-mindepth", "1"])
        .args(exclusions);
    let find = find
        .args(["(", "-false"])
        .args(owners)
        .args([")", "-prune"]);
    let first = find.clone().args(["-print", "-quit"]).stdout()?;
    Ok((!first.is_empty()).then_some(find))
}

/// The ids in a table of System V objects. By who made each, since its owner can give it away.
fn made_by<'a>(table: &'a str, uids: &'a [u32]) -> impl Iterator<Item = &'a str> {
    let mut lines = table
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let maker = lines
        .next()
        .and_then(|names| names.iter().position(|name| *name == "cuid"));
    lines.filter_map(move |fields| {
        let uid = fields.get(maker?)?.parse().ok()?;
        fields.get(1).copied().filter(|_| uids.contains(&uid))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_closes_files_in_a_local_folder_and_never_in_a_share() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |path: &str| temporary.path().join(path);
        let entries = [
            ("scratch/own", 0o700),
            ("data/own", 0o755),
            // A share whose top folder belongs to the user.
            ("scratch/project", 0o755),
        ];
        for (entry, _) in entries {
            fs::create_dir_all(at(entry)).unwrap();
            fs::set_permissions(at(entry), Permissions::from_mode(0o755)).unwrap();
        }
        std::os::unix::fs::symlink(at("data/own"), at("scratch/link")).unwrap();
        let node = Node {
            mounts: mounts::parse("/dev/a / ext4 rw"),
            shared: vec![at("data"), at("scratch/project")],
            scratch: None,
        };
        let own = rustix::process::getuid().as_raw();
        let open = node
            .open_entries(&[at("scratch"), at("data")].into(), &[own])
            .unwrap();
        Leftovers {
            files: Vec::new(),
            ipc: Vec::new(),
            open,
        }
        .remove()
        .unwrap();
        for (entry, mode) in entries {
            assert_eq!(
                fs::metadata(at(entry)).unwrap().mode() & 0o777,
                mode,
                "{entry}"
            );
        }
    }

    #[test]
    fn cleaning_a_scratch_spares_the_shares_and_mounts_in_it() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |path: &str| temporary.path().join(path);
        let entries = [
            ("own/deep", false),
            ("holder/own", false),
            ("holder/share[1]/data", true),
            ("bound/data", true),
        ];
        for (entry, _) in entries {
            fs::create_dir_all(at(entry)).unwrap();
        }
        let table = format!(
            "/dev/a / ext4 rw\n/dev/a {} ext4 rw\nhead:/b /b nfs4 rw",
            at("bound").display()
        );
        let node = Node {
            mounts: mounts::parse(&table),
            shared: vec![at("holder/share[1]")],
            scratch: Some(temporary.path().into()),
        };
        let files = node
            .scratch_files(&[rustix::process::getuid().as_raw()])
            .unwrap();
        let (files, ipc, open) = (Vec::from_iter(files), Vec::new(), Vec::new());
        Leftovers { files, ipc, open }.remove().unwrap();
        for (entry, is_kept) in entries {
            assert_eq!(at(entry).exists(), is_kept, "{entry}");
        }
        let is_private = |path: &Path| scratch::is_private(path, &node.mounts, &node.shared);
        assert!(
            is_private(&at("own"))
                && !is_private(&at("holder/share[1]/x"))
                && !is_private("/b/x".as_ref())
        );
    }

    #[test]
    fn shared_memory_that_was_given_away_is_still_its_makers() {
        let table = "key shmid perms uid cuid\n0 5 600 0 2001\n0 6 600 2001 0\n";
        assert_eq!(Vec::from_iter(made_by(table, &[2001])), ["5"]);
    }
}
