//! Finds jobs' cgroups, and keeps Slurm from removing each until its final counters are read.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

/// An empty cgroup of ours in each job's. Slurm takes it for a step that still runs, and so leaves
/// the job's cgroup, with its totals, for us to remove.
const PIN: &str = "slurmyard";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    V1Memory,
    V1Cpu,
    V2,
}

type Wanted<'a> = &'a dyn Fn(&str) -> bool;

pub struct Mount {
    pub kind: Kind,
    pub path: PathBuf,
}

/// A job's cgroup in one hierarchy.
#[derive(Debug, Clone, PartialEq)]
pub struct Cgroup {
    pub kind: Kind,
    pub path: PathBuf,
    /// What Slurm locks as it makes or removes a step.
    lock: PathBuf,
}

pub fn mounts(mountinfo: &str) -> Vec<Mount> {
    let mut all = Vec::new();
    for line in mountinfo.lines() {
        let (path, rest) = (line.split(' ').nth(4), line.split(" - ").nth(1));
        let words = Vec::from_iter(rest.unwrap_or_default().split(' '));
        let kinds = match words[..] {
            ["cgroup2", ..] => vec![Kind::V2],
            ["cgroup", _, options] => {
                Vec::from_iter(options.split(',').filter_map(|option| match option {
                    "memory" => Some(Kind::V1Memory),
                    "cpuacct" => Some(Kind::V1Cpu),
                    _ => None,
                }))
            }
            _ => continue,
        };
        for (kind, path) in kinds
            .into_iter()
            .filter_map(|kind| Some((kind, path?.into())))
        {
            all.push(Mount { kind, path });
        }
    }
    all
}

/// The names of a cgroup's children.
pub fn children(path: &Path) -> Vec<String> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    names.collect()
}

impl Mount {
    /// Each job's cgroup, with its id or its SLUID. `visit` gets each folder before that is listed.
    pub fn jobs(&self, node: &str, visit: &mut impl FnMut(&Path)) -> Vec<(String, Cgroup)> {
        let mut list = |path: &Path, is_wanted: Wanted<'_>| {
            visit(path);
            let names = children(path).into_iter().filter(|name| is_wanted(name));
            Vec::from_iter(names.map(|name| (path.join(&name), name)))
        };
        // A build of Slurm that can run several slurmd puts the node's name in the path.
        let (outer, inner): (Wanted<'_>, Wanted<'_>) = match self.kind {
            Kind::V2 => (&|name| name.ends_with(".slice"), &|name| {
                name == "slurmstepd.scope" || name.strip_suffix("_slurmstepd.scope") == Some(node)
            }),
            Kind::V1Memory | Kind::V1Cpu => (
                &|name| name == "slurm" || name.strip_prefix("slurm_") == Some(node),
                &|name| name.starts_with("uid_"),
            ),
        };
        let mut all = Vec::new();
        for (outer, _) in list(&self.path, outer) {
            for (parent, _) in list(&outer, inner) {
                for (path, name) in list(&parent, &|name| name != "system") {
                    let lock = match self.kind {
                        Kind::V2 => parent.clone(),
                        Kind::V1Memory | Kind::V1Cpu => self.path.clone(),
                    };
                    let (kind, name) = (self.kind, name.trim_start_matches("job_").into());
                    all.push((name, Cgroup { kind, path, lock }));
                }
            }
        }
        all
    }
}

impl Cgroup {
    /// The job's owner, which only cgroup v1 shows.
    pub fn uid(&self) -> Option<u32> {
        let parent = self.path.parent()?.file_name()?.to_str()?;
        parent.strip_prefix("uid_")?.parse().ok()
    }

    pub fn pin(&self) {
        // If this fails, the last sample stands for the total.
        let _ = fs::create_dir(self.path.join(PIN));
    }

    pub fn unpin(&self) {
        let _ = fs::remove_dir(self.path.join(PIN));
    }

    pub fn steps(&self) -> Vec<String> {
        let mut names = children(&self.path);
        names.retain(|name| name != PIN);
        names
    }

    /// Removes the cgroup as Slurm would have, unless Slurm holds the lock or has added a step.
    pub fn release(&self) -> bool {
        let lock = fs::File::open(&self.lock);
        let is_busy = |file| flock(file, FlockOperation::NonBlockingLockExclusive).is_err();
        if lock.as_ref().is_ok_and(is_busy) || !self.steps().is_empty() {
            return false;
        }
        self.unpin();
        let _ = fs::remove_dir(&self.path);
        if let Some(user) = self.uid().and(self.path.parent()) {
            // This fails while the user has other jobs.
            let _ = fs::remove_dir(user);
        }
        true
    }
}
