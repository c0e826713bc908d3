//! Reads the kernel's CPU, memory and I/O counters of a cgroup, under cgroup v1 or v2.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::cgroups::{Cgroup, Kind, children};

#[derive(Debug, Clone, Copy)]
pub struct Memory {
    /// Memory that can't be reclaimed: heaps, stacks, shared memory and files in memory.
    pub used: u64,
    /// Reclaimable memory: the page cache, and the kernel's own caches.
    pub cache: u64,
    /// The peak of both together. cgroup v2 reports this from Linux 5.19.
    pub peak: Option<u64>,
    /// What is in use but in neither yet: the kernel's breakdown can be two seconds behind its total.
    pub unlisted: u64,
}

/// The bytes read and written.
pub type Traffic = [u64; 2];

/// Without the calls for its size that `fs::read` makes, which are of no use here.
fn text(folder: &Path, name: &str) -> Option<String> {
    let (file, mut text) = (File::open(folder.join(name)), String::new());
    text.reserve(4096);
    file.ok()?.take(1 << 20).read_to_string(&mut text).ok()?;
    Some(text)
}

fn number(folder: &Path, name: &str) -> Option<u64> {
    text(folder, name)?.trim().parse().ok()
}

fn number_in(file: &File) -> Option<u64> {
    let mut bytes = [0; 32];
    let length = file.read_at(&mut bytes, 0).ok()?;
    str::from_utf8(&bytes[..length]).ok()?.trim().parse().ok()
}

fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    value.parse().ok()
}

impl Cgroup {
    pub fn cpu_seconds(&self) -> Option<f64> {
        Some(match self.kind {
            Kind::V1Memory => return None,
            Kind::V1Cpu => number(&self.path, "cpuacct.usage")? as f64 / 1e9,
            Kind::V2 => field(&text(&self.path, "cpu.stat")?, "usage_usec")? as f64 / 1e6,
        })
    }

    fn peak_file(&self) -> Option<&'static str> {
        match self.kind {
            Kind::V1Cpu => None,
            Kind::V1Memory => Some("memory.max_usage_in_bytes"),
            Kind::V2 => Some("memory.peak"),
        }
    }

    /// Lowers the kernel's peak to the current usage. cgroup v2 allows this from Linux 6.12, and shows the new peak
    /// only through the returned file. Slurm reads the peaks of the tasks' cgroups, which stay as they are.
    pub fn reset_peak(&self) -> Option<File> {
        let path = self.path.join(self.peak_file()?);
        let mut options = File::options();
        let opened = options.read(true).write(true).truncate(true).open(path);
        let mut file = opened.ok()?;
        file.write_all(b"0\n").ok().map(|()| file)
    }

    /// `reset_peak` is the file that [`Self::reset_peak`] last returned.
    pub fn memory(&self, reset_peak: Option<&File>) -> Option<Memory> {
        let (total, [own, files, shared]) = match self.kind {
            Kind::V1Cpu => return None,
            Kind::V1Memory => (
                "memory.usage_in_bytes",
                ["total_rss", "total_cache", "total_shmem"],
            ),
            Kind::V2 => ("memory.current", ["anon", "file", "shmem"]),
        };
        // The peak first: cache that grows meanwhile must not pass for a heap.
        let peak = match reset_peak {
            Some(file) => number_in(file),
            None => number(&self.path, self.peak_file()?),
        };
        let total = number(&self.path, total);
        let stat = text(&self.path, "memory.stat")?;
        let part = |name| field(&stat, name).unwrap_or(0);
        let (kernel_cache, rest) = match self.kind {
            Kind::V2 => (
                part("slab_reclaimable"),
                part("kernel") + part("sock") + part("hugetlb"),
            ),
            _ => {
                let kernel = number(&self.path, "memory.kmem.usage_in_bytes").unwrap_or(0);
                (kernel, kernel)
            }
        };
        let (own, files, shared) = (field(&stat, own)?, field(&stat, files)?, part(shared));
        Some(Memory {
            used: own + shared,
            cache: files.saturating_sub(shared) + kernel_cache,
            peak,
            unlisted: total.unwrap_or(0).saturating_sub(own + files + rest),
        })
    }

    pub fn memory_limit(&self) -> Option<u64> {
        let limit = match self.kind {
            Kind::V1Cpu => None,
            Kind::V1Memory => number(&self.path, "memory.limit_in_bytes"),
            Kind::V2 => number(&self.path, "memory.max"),
        };
        limit.filter(|bytes| *bytes < 1 << 62)
    }

    /// Known only under cgroup v2 with the `io` controller, which does not count network file systems.
    pub fn disk_traffic(&self) -> Option<Traffic> {
        let stat = (self.kind == Kind::V2).then(|| text(&self.path, "io.stat"))??;
        let values = |key| {
            let words = stat.split_whitespace();
            words.filter_map(move |word| word.strip_prefix(key)?.parse::<u64>().ok())
        };
        Some(["rbytes=", "wbytes="].map(|key| values(key).sum()))
    }
}

/// What a step's processes have done, each of which counts the children that it has waited for.
#[derive(Default)]
pub struct StepIo {
    pub traffic: Traffic,
    /// The bytes of files that were deleted or truncated before they reached storage.
    pub discarded: u64,
}

/// `None` if the step has no process.
pub fn step_io(step: &Path, proc: &Path) -> Option<StepIo> {
    let (mut folders, mut total) = (vec![step.to_owned()], None::<StepIo>);
    // Parents first, so that a child which ends meanwhile is not counted twice.
    while let Some(folder) = folders.pop() {
        for pid in text(&folder, "cgroup.procs").unwrap_or_default().lines() {
            let io = text(&proc.join(pid), "io").unwrap_or_default();
            let total = total.get_or_insert_default();
            total.traffic[0] += field(&io, "read_bytes:").unwrap_or(0);
            total.traffic[1] += field(&io, "write_bytes:").unwrap_or(0);
            total.discarded += field(&io, "cancelled_write_bytes:").unwrap_or(0);
        }
        let mut names = children(&folder);
        names.sort_by_key(|name| name == "slurm");
        folders.extend(names.iter().map(|name| folder.join(name)));
    }
    total
}
