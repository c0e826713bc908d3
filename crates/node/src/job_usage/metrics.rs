//! The agent's Prometheus metrics: the usage of each running job and of its GPUs.

use proto::monitor::page::{Page, labels};

use super::gpus::Gpu;
use super::job::Job;
use super::tracker::Tracker;

type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn float(bytes: Option<u64>) -> Option<f64> {
    bytes.map(|bytes| bytes as f64)
}

#[rustfmt::skip]
const JOB_METRICS: [Metric<Job>; 7] = [
    ("job_cpu_seconds_total", "CPU time.", |job| job.usage.cpu_seconds),
    ("job_memory_bytes", "Memory in use, without the page cache.", |job| float(job.memory.map(|memory| memory.used))),
    ("job_memory_cache_bytes", "The page cache and the kernel's caches.", |job| float(job.memory.map(|memory| memory.cache))),
    ("job_memory_peak_bytes", "The most memory so far, without the cache.", |job| float(job.usage.peak_memory_bytes)),
    ("job_memory_limit_bytes", "The memory that the job may use.", |job| float(job.usage.memory_limit_bytes)),
    ("job_read_bytes_total", "Read from storage.", |job| float(job.usage.read_bytes)),
    ("job_written_bytes_total", "Written to storage.", |job| float(job.usage.written_bytes)),
];

#[rustfmt::skip]
const GPU_METRICS: [Metric<Gpu>; 2] = [
    ("job_gpu_busy_ratio", "The share of time that one of the job's GPUs was busy.", |gpu| gpu.busy),
    ("job_gpu_memory_bytes", "The memory in use on one of the job's GPUs.", |gpu| float(gpu.used_bytes)),
];

pub fn of(tracker: &Tracker) -> Page {
    let (mut page, mut jobs, mut gpus) = (Page::default(), Vec::new(), Vec::new());
    for job in tracker.running() {
        let (id, user) = (job.usage.job.to_string(), job.user.as_deref());
        let own = labels(&[("job_id", &id), ("user", user.unwrap_or_default())]);
        let is_allocated = |gpu: &&Gpu| job.usage.gpus.iter().any(|used| used.index == gpu.index);
        let allocated = tracker.gpus.iter().filter(is_allocated);
        gpus.extend(allocated.map(|gpu| (format!("{own},gpu=\"{}\"", gpu.index), gpu)));
        jobs.push((own, job));
    }
    add(&mut page, &JOB_METRICS, &jobs);
    add(&mut page, &GPU_METRICS, &gpus);
    let unknown = tracker.unknown().count() as f64;
    let help = "Slurm cgroups that the agent can't match to a job.";
    page.one("agent_unknown_cgroups", help, Some(unknown));
    page
}

fn add<T>(page: &mut Page, metrics: &[Metric<T>], things: &[(String, &T)]) {
    for (name, help, value) in metrics {
        let things = things.iter();
        page.add(
            name,
            help,
            things.filter_map(|(own, thing)| Some((own, value(thing)?))),
        );
    }
}
