//! Tracks each job on this node, from the creation of its cgroup to its final sample.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use host::disk::{self, Stored};
use proto::monitor::usage::{NOTES, Usage};
use serde::{Deserialize, Serialize};

use super::cgroups::{self, Cgroup, Mount};
use super::gpus::Gpu;
use super::job::Job;

/// The shortest and longest interval between samples of a job's memory. The interval grows with the job's age.
const SAMPLE_INTERVALS_MS: (u64, u64) = (500, 5000);
const RETRY_MS: u64 = 20;

/// Saved to disk, so that a restart of the agent loses no peak.
#[derive(Default, Serialize, Deserialize)]
pub struct Tracker {
    /// By the name of their cgroups.
    pub jobs: BTreeMap<String, Job>,
    /// The last sample.
    #[serde(skip)]
    pub gpus: Vec<Gpu>,
    #[serde(skip)]
    measured_ms: u64,
}

impl Stored for Tracker {
    const FORMAT: u64 = 1;
}

pub struct Locations {
    pub node: String,
    pub mounts: Vec<Mount>,
    pub notes: PathBuf,
    pub proc: PathBuf,
}

impl Locations {
    pub fn of_this_machine(node: String) -> Result<Self> {
        Ok(Self {
            node,
            mounts: cgroups::mounts(&disk::read_text("/proc/self/mountinfo")?),
            notes: NOTES.into(),
            proc: super::PROC.into(),
        })
    }
}

impl Tracker {
    /// Starts tracking new cgroups. `visit` gets each directory to watch, before the directory is read.
    pub fn search(&mut self, locations: &Locations, now_ms: u64, visit: &mut impl FnMut(&Path)) {
        let mut found = HashMap::<String, Vec<Cgroup>>::new();
        for mount in &locations.mounts {
            for (name, cgroup) in mount.jobs(&locations.node, visit) {
                let cgroups = found.entry(name).or_default();
                // A hierarchy may be mounted twice.
                if cgroups.iter().all(|known| known.kind != cgroup.kind) {
                    cgroups.push(cgroup);
                }
            }
        }
        for name in found.keys() {
            let new = || Job::new(name, &locations.node, now_ms);
            self.jobs.entry(name.clone()).or_insert_with(new);
        }
        for (name, job) in &mut self.jobs {
            let cgroups = found.remove(name).unwrap_or_default();
            for new in cgroups
                .iter()
                .filter(|cgroup| !job.cgroups.contains(cgroup))
            {
                new.pin();
                visit(&new.path);
            }
            if job.cgroups != cgroups {
                (job.cgroups, job.due_ms) = (cgroups, 0);
            }
        }
    }

    /// Samples the jobs that are due or whose steps have changed, and returns those that have ended.
    pub fn sample(
        &mut self,
        locations: &Locations,
        changed: &HashSet<PathBuf>,
        now_ms: u64,
    ) -> Vec<Usage> {
        let mut ended = Vec::new();
        self.jobs.retain(|name, job| {
            let has_changed = job
                .cgroups
                .iter()
                .any(|cgroup| changed.contains(&cgroup.path));
            // The clock may have been set back.
            if !has_changed && (now_ms + 1..=now_ms + SAMPLE_INTERVALS_MS.1).contains(&job.due_ms) {
                return true;
            }
            let note = locations.notes.join(name);
            job.read_note(&note);
            let age = now_ms.saturating_sub(job.usage.began_ms);
            let pause = age.clamp(SAMPLE_INTERVALS_MS.0, SAMPLE_INTERVALS_MS.1);
            // Old jobs all at once, so that the agent seldom wakes.
            let is_old = pause == SAMPLE_INTERVALS_MS.1;
            job.due_ms = now_ms + pause - if is_old { now_ms % pause } else { 0 };
            let mut empty = job.cgroups.clone();
            empty.retain(|cgroup| cgroup.steps().is_empty());
            let was_deserted = job.is_deserted;
            match is_old && !has_changed && !was_deserted && empty.is_empty() {
                true => job.sample_memory(&locations.proc),
                false if job.cgroups.is_empty() => {}
                false => job.measure(&locations.proc, now_ms),
            }
            // Slurm sometimes fails to remove a step's cgroup.
            let is_abandoned = is_old && was_deserted && job.is_deserted && empty.is_empty();
            for cgroup in empty {
                match cgroup.release() {
                    true => job.cgroups.retain(|other| *other != cgroup),
                    false => job.due_ms = now_ms + RETRY_MS,
                }
            }
            if (job.cgroups.is_empty() || is_abandoned) && !job.usage.is_final {
                job.usage.is_final = true;
                job.cgroups.iter().for_each(Cgroup::unpin);
                let _ = std::fs::remove_file(note);
                if job.usage.job != 0 && job.usage.peak_memory_bytes.is_some() {
                    ended.push(job.usage.clone());
                }
            } else if job.usage.is_final && !job.is_deserted {
                // The job was requeued into its old cgroup, and the next search treats it as new.
                return false;
            }
            !job.cgroups.is_empty()
        });
        ended
    }

    pub fn time_to_next(&self, now_ms: u64) -> Duration {
        let waits = self
            .jobs
            .values()
            .map(|job| job.due_ms.saturating_sub(now_ms));
        Duration::from_millis(waits.fold(SAMPLE_INTERVALS_MS.1, u64::min))
    }

    /// Reads all of every job's figures, unless they are younger than this.
    pub fn refresh(&mut self, proc: &Path, now_ms: u64, good_for_ms: u64) {
        if self.measured_ms.abs_diff(now_ms) >= good_for_ms {
            self.measured_ms = now_ms;
            let jobs = self.jobs.values_mut().filter(|job| !job.cgroups.is_empty());
            jobs.for_each(|job| job.measure(proc, now_ms));
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Job> + Clone {
        self.jobs.values().filter(|job| job.is_running())
    }

    /// The cgroups that have processes, but are of no job that is known.
    pub fn unknown(&self) -> impl Iterator<Item = &Path> {
        let jobs = self.jobs.values();
        let jobs = jobs.filter(|job| job.usage.job == 0 && !job.is_deserted);
        jobs.filter_map(|job| Some(&*job.cgroups.first()?.path))
    }

    /// Leaves the cgroups of running jobs to Slurm, and removes those that Slurm has already left behind.
    pub fn release_all(&mut self) {
        for cgroup in self.jobs.values().flat_map(|job| &job.cgroups) {
            if !cgroup.release() {
                cgroup.unpin();
            }
        }
        *self = Self::default();
    }
}
