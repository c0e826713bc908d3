//! The agent's metrics.

use proto::monitor::page::{Page, labels};

use super::gpus::Gpu;
use super::job::Job;
use super::tracker::Tracker;

type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn float(bytes: Option<u64>) -> Option<f64> {
    bytes.map(|it| it as f64)
}

#[rustfmt::skip]
const OF_JOB: [Metric<Job>; 7] = [
    ("job_cpu_seconds_total", "CPU time.", |it| it.usage.cpu_seconds),
    ("job_memory_bytes", "Memory in use, without the page cache.", |it| float(it.memory.map(|it| it.used))),
    ("job_memory_cache_bytes", "The page cache and the kernel's.", |it| float(it.memory.map(|it| it.cache))),
    ("job_memory_peak_bytes", "The most memory so far, without the cache.", |it| float(it.usage.peak_memory_bytes)),
    ("job_memory_limit_bytes", "The memory that it may use.", |it| float(it.usage.memory_limit_bytes)),
    ("job_read_bytes_total", "Read from storage.", |it| float(it.usage.read_bytes)),
    ("job_written_bytes_total", "Written to storage.", |it| float(it.usage.written_bytes)),
];

#[rustfmt::skip]
const OF_GPU: [Metric<Gpu>; 2] = [
    ("job_gpu_busy_ratio", "The share of time that a GPU of the job's worked.", |it| it.busy),
    ("job_gpu_memory_bytes", "That GPU's memory in use.", |it| float(it.used_bytes)),
];

pub fn of(tracker: &Tracker) -> Page {
    let (mut page, mut jobs, mut gpus) = (Page::default(), Vec::new(), Vec::new());
    for job in tracker.running() {
        let (id, user) = (job.usage.job.to_string(), job.user.as_deref());
        let own = labels(&[("job_id", &id), ("user", user.unwrap_or_default())]);
        let is_its = |gpu: &&Gpu| job.usage.gpus.iter().any(|it| it.index == gpu.index);
        let its = tracker.gpus.iter().filter(is_its);
        gpus.extend(its.map(|gpu| (format!("{own},gpu=\"{}\"", gpu.index), gpu)));
        jobs.push((own, job));
    }
    add(&mut page, &OF_JOB, &jobs);
    add(&mut page, &OF_GPU, &gpus);
    let unknown = tracker.unknown().count() as f64;
    let help = "Cgroups of Slurm's whose job is not known.";
    page.one("agent_unknown_cgroups", help, Some(unknown));
    page
}

fn add<T>(page: &mut Page, metrics: &[Metric<T>], things: &[(String, &T)]) {
    for (name, help, value) in metrics {
        let things = things.iter();
        page.add(
            name,
            help,
            things.filter_map(|(own, it)| Some((own, value(it)?))),
        );
    }
}
