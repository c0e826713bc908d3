//! Accumulates the samples of one job on this node into totals and a memory peak.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use proto::monitor::usage::{GpuUsage, Usage};
use serde::{Deserialize, Serialize};

use super::cgroups::{Cgroup, Kind};
use super::counters::{Memory, Traffic, step_io};
use super::gpus::Gpu;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// `usage.job` is 0 while the job's id is unknown.
    pub usage: Usage,
    pub user: Option<String>,
    has_note: bool,
    /// The kernel's peak as far as it is explained, and the cache, at the last sample.
    last: (u64, u64),
    /// By step, with those that have ended.
    traffic: BTreeMap<String, Traffic>,
    /// The discarded bytes of its live steps when they were last counted.
    #[serde(default)]
    discarded: u64,
    /// The kernel's peak has been reset at least once.
    #[serde(default)]
    was_reset: bool,
    #[serde(skip)]
    reset_peak: Option<File>,
    #[serde(skip)]
    pub cgroups: Vec<Cgroup>,
    #[serde(skip)]
    pub memory: Option<Memory>,
    /// The cgroup has no process, as when Slurm has failed to remove it.
    #[serde(skip)]
    pub is_deserted: bool,
    #[serde(skip)]
    pub due_ms: u64,
}

impl Job {
    /// `name` is the job's id or SLUID.
    pub fn new(name: &str, node: &str, now_ms: u64) -> Self {
        let usage = Usage {
            job: name.parse().unwrap_or(0),
            node: node.into(),
            began_ms: now_ms,
            ..Usage::default()
        };
        Self {
            usage,
            ..Self::default()
        }
    }

    /// Reads the prolog's note about the job. A job that started before monitoring has no note.
    pub fn read_note(&mut self, path: &Path) {
        if self.has_note {
            return;
        }
        let note = std::fs::read_to_string(path).unwrap_or_default();
        let value = |name| {
            let found = note.lines().find_map(|line| line.strip_prefix(name));
            found.filter(|value| !value.is_empty())
        };
        let id = value("job=").and_then(|id| id.parse().ok());
        let Some(id) = id.filter(|_| note.ends_with('\n')) else {
            return;
        };
        (self.has_note, self.usage.job) = (true, id);
        self.user = value("user=").map(Into::into);
        self.usage.uid = value("uid=").and_then(|uid| uid.parse().ok());
        self.usage.cpus_per_node = value("cpus=").map(Into::into);
        let indexes = value("gpus=").unwrap_or_default().split(',');
        let gpu = |index| GpuUsage {
            index,
            ..GpuUsage::default()
        };
        self.usage.gpus = indexes
            .filter_map(|index| index.parse().ok())
            .map(gpu)
            .collect();
    }

    pub fn is_running(&self) -> bool {
        self.usage.job != 0 && !self.is_deserted && !self.usage.is_final
    }

    /// Samples only memory, the one figure that can fall between samples.
    pub fn sample_memory(&mut self, proc: &Path) {
        let read = |cgroup: &Cgroup| cgroup.memory(self.reset_peak.as_ref());
        let Some(memory) = self.cgroups.iter().find_map(read) else {
            return;
        };
        if self.was_reset && self.reset_peak.is_none() {
            // After a restart of the agent, cgroup v2 shows the peak from before the reset, which is not new.
            self.last.0 = self.usage.peak_memory_with_cache_bytes.unwrap_or(0);
        }
        // Reading every process costs more, and matters only to a new peak.
        let has_new_peak = memory.peak > Some(self.last.0);
        let discarded = has_new_peak.then(|| self.newly_discarded(proc));
        self.take(memory, discarded.unwrap_or(0));
        self.reset_stale_peak(memory);
    }

    /// A peak that counted cache which has since gone would hide every later heap that stays below that peak.
    fn reset_stale_peak(&mut self, memory: Memory) {
        let (peak, other) = (memory.peak.unwrap_or(0), memory.cache + memory.unlisted);
        let explained = self.usage.peak_memory_bytes.unwrap_or(0) + other;
        let is_judged = self.last.0 == peak;
        if is_judged
            && peak > explained + peak / 32
            && let Some(file) = self.cgroups.iter().find_map(Cgroup::reset_peak)
        {
            (self.was_reset, self.reset_peak) = (true, Some(file));
            self.last.0 = memory.used + other;
        }
    }

    fn newly_discarded(&mut self, proc: &Path) -> u64 {
        let cgroup = self
            .cgroups
            .iter()
            .min_by_key(|cgroup| cgroup.kind == Kind::V1Cpu);
        let steps = cgroup.into_iter().flat_map(|cgroup| {
            cgroup
                .steps()
                .into_iter()
                .map(|step| cgroup.path.join(step))
        });
        let total: u64 = steps
            .filter_map(|step| step_io(&step, proc))
            .map(|counters| counters.discarded)
            .sum();
        total.saturating_sub(std::mem::replace(&mut self.discarded, total))
    }

    pub fn measure(&mut self, proc: &Path, now_ms: u64) {
        self.sample_memory(proc);
        let (usage, cgroups) = (&mut self.usage, self.cgroups.iter());
        usage.seconds = now_ms.saturating_sub(usage.began_ms) as f64 / 1e3;
        usage.uid = usage.uid.or_else(|| cgroups.clone().find_map(Cgroup::uid));
        let cpu = cgroups.clone().find_map(Cgroup::cpu_seconds);
        usage.cpu_seconds = cpu.or(usage.cpu_seconds);
        let limit = cgroups.clone().find_map(Cgroup::memory_limit);
        usage.memory_limit_bytes = limit.or(usage.memory_limit_bytes);

        let Some(cgroup) = cgroups.min_by_key(|cgroup| cgroup.kind == Kind::V1Cpu) else {
            return;
        };
        (self.is_deserted, self.discarded) = (true, 0);
        for step in cgroup.steps() {
            if let Some(io) = step_io(&cgroup.path.join(&step), proc) {
                let now = io.traffic;
                self.discarded += io.discarded;
                self.is_deserted = false;
                let most = self.traffic.entry(step).or_default();
                *most = [most[0].max(now[0]), most[1].max(now[1])];
            }
        }
        // Each source misses some traffic, so the larger figure is the more accurate.
        let of_disks = cgroup.disk_traffic();
        let totals = [&mut usage.read_bytes, &mut usage.written_bytes];
        for (way, total) in totals.into_iter().enumerate() {
            let of_steps = self
                .traffic
                .values()
                .map(|traffic| traffic[way])
                .reduce(|a, b| a + b);
            *total = of_steps
                .max(of_disks.map(|traffic| traffic[way]))
                .max(*total);
        }
    }

    /// `discarded` is cache that came and went since the last sample.
    fn take(&mut self, memory: Memory, discarded: u64) {
        let ((old_peak, old_cache), peak) = (self.last, memory.peak.unwrap_or(0));
        // A heap that came and went between two samples shows only in the kernel's peak, which counts the cache too.
        let unseen = match peak > old_peak {
            true => peak.saturating_sub(old_cache.max(memory.cache + memory.unlisted) + discarded),
            false => 0,
        };
        let usage = &mut self.usage;
        usage.peak_memory_bytes = usage.peak_memory_bytes.max(Some(memory.used.max(unseen)));
        let whole = Some(peak.max(memory.used + memory.cache));
        usage.peak_memory_with_cache_bytes = usage.peak_memory_with_cache_bytes.max(whole);
        // What is unlisted may yet prove a heap, so a later sample judges this peak again.
        self.last = match peak > old_peak && memory.unlisted > peak / 32 {
            true => (old_peak, old_cache.max(memory.cache) + discarded),
            false => (peak, memory.cache),
        };
        self.memory = Some(memory);
    }

    pub fn take_gpus(&mut self, gpus: &[Gpu]) {
        for own in &mut self.usage.gpus {
            let Some(gpu) = gpus.iter().find(|gpu| gpu.index == own.index) else {
                continue;
            };
            if let Some(busy) = gpu.busy {
                let sum = own.busy.unwrap_or(0.0) * f64::from(own.samples) + busy;
                own.samples += 1;
                own.busy = Some(sum / f64::from(own.samples));
            }
            own.peak_memory_bytes = own.peak_memory_bytes.max(gpu.used_bytes);
            own.memory_bytes = gpu.total_bytes.or(own.memory_bytes);
        }
    }
}
