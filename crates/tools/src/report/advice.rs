//! Advice on the resources that a job should request next time. For an array, the advice suits the most demanding task.

use std::collections::BTreeMap;

use proto::monitor::report::{Advice, JobReport, Source};
use slurm::TimeLimit;

const MIB: u64 = 1 << 20;

pub fn of(jobs: &[JobReport]) -> Vec<Advice> {
    let started = jobs.iter().filter(|job| !job.nodes.is_empty());
    let last_runs = BTreeMap::from_iter(started.map(|job| (job.id, job)));
    // Each part of a heterogeneous job requests its own resources.
    let mut groups = BTreeMap::<Option<&str>, Vec<&JobReport>>::new();
    for job in last_runs.into_values() {
        let part = job.shown_id.contains('+').then_some(&*job.shown_id);
        groups.entry(part).or_default().push(job);
    }
    let mut all = Vec::new();
    for (part, jobs) in groups {
        let found = [cpus, memory, gpus, time].map(|rule| rule(&jobs));
        all.extend(found.into_iter().flatten().map(|(option, text)| Advice {
            option: option.into(),
            text: part.map_or(text.clone(), |part| format!("Part {part}: {text}")),
        }));
    }
    all
}

type Found = Option<(&'static str, String)>;

/// Like `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog(1024)).min(5);
    let amount = bytes as f64 / 1024_f64.powi(power as i32);
    let digits = usize::from(power > 0 && amount < 100.0);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power as usize];
    format!("{amount:.digits$} {unit}")
}

/// As `--mem` takes it, rounded up.
fn request(bytes: u64) -> String {
    match bytes.div_ceil(64 * MIB).max(1) * 64 {
        mib if mib < 4096 => format!("{mib}M"),
        mib => format!("{}G", mib.div_ceil(1024)),
    }
}

/// A job that failed, or has only just started, says little about what it needs.
fn has_shown(job: &JobReport) -> bool {
    job.state == "COMPLETED" && job.seconds >= 1.0 || job.seconds >= 300.0
}

fn cpus(jobs: &[&JobReport]) -> Found {
    let shown = jobs.iter().filter(|job| has_shown(job));
    let known = shown.filter_map(|job| Some((job.efficiency.cpu?, job)));
    let (efficiency, job) = known.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let most = job
        .nodes
        .iter()
        .filter_map(|node| node.cpu_seconds)
        .fold(0.0, f64::max);
    let idle = job.nodes.iter().filter(|node| {
        node.cpu_seconds
            .is_some_and(|seconds| seconds < most / 20.0)
    });
    let (idle, nodes) = (idle.count(), job.nodes.len());
    if idle > 0 && most > job.seconds / 4.0 {
        let text = format!(
            "The job did almost nothing on {idle} of its {nodes} nodes. Ask for --nodes={}, or start the work on \
             all nodes with srun.",
            nodes - idle
        );
        return Some(("--nodes", text));
    }
    let busy = efficiency * f64::from(job.cpus);
    let enough = (busy - 0.1).ceil().max(nodes as f64);
    (efficiency < 0.6 && enough < f64::from(job.cpus)).then(|| {
        let text = format!(
            "The job kept {busy:.1} of its {} CPUs busy. Ask for {enough} in all, with --cpus-per-task or \
             --ntasks, or use more threads.",
            job.cpus
        );
        ("--cpus-per-task", text)
    })
}

fn memory(jobs: &[&JobReport]) -> Found {
    let each_node = |job: &JobReport| Some(job.memory_bytes? / job.nodes.len() as u64);
    if let Some(job) = jobs.iter().find(|job| job.state == "OUT_OF_MEMORY") {
        let given = each_node(job)?;
        let text = format!(
            "The job was killed for exceeding {} of memory on a node. Ask for more, like --mem={}.",
            size(given),
            request(given.saturating_mul(2))
        );
        return Some(("--mem", text));
    }
    // Accounting's samples can miss the peak, and too little memory kills a job.
    let peak_of = |job: &&JobReport| {
        let peaks = job.nodes.iter().filter_map(|node| node.peak_memory_bytes);
        peaks.max().filter(|_| job.source == Source::Cgroups)
    };
    let peak = jobs
        .iter()
        .map(peak_of)
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .max()?;
    let given = jobs.iter().filter_map(|job| each_node(job)).max()?;
    let (used, enough) = (
        format!("The job used {} of {} on a node.", size(peak), size(given)),
        request(peak.saturating_add(peak / 4)),
    );
    let is_done = jobs.iter().all(|job| job.state == "COMPLETED");
    let is_tight = |job: &&JobReport| {
        job.nodes
            .iter()
            .any(|node| node.efficiency.memory > Some(0.95))
    };
    let text = if jobs.iter().any(is_tight) {
        format!("{used} To be safe, ask for --mem={enough}.")
    } else if is_done && peak < given / 2 && given - peak > 256 * MIB {
        format!("{used} With --mem={enough}, it could start sooner.")
    } else {
        return None;
    };
    Some(("--mem", text))
}

fn gpus(jobs: &[&JobReport]) -> Found {
    let idle = |job: &JobReport| {
        let gpus = job.nodes.iter().flat_map(|node| &node.gpus);
        gpus.filter(|gpu| gpu.samples >= 3 && gpu.busy < Some(0.02))
            .count() as u32
    };
    let job = jobs
        .iter()
        .filter(|job| has_shown(job))
        .min_by_key(|job| idle(job))?;
    let text = match (idle(job), job.gpus.saturating_sub(idle(job))) {
        (0, _) => return None,
        (_, 0) => "The job left all its GPUs idle. Check that it can use a GPU, or remove --gpus and --gres=gpu.".into(),
        (idle, used) => format!("The job left {idle} of its {} GPUs idle. Ask for --gpus={used}.", job.gpus),
    };
    Some(("--gpus", text))
}

fn time(jobs: &[&JobReport]) -> Found {
    let written = |seconds: u64| TimeLimit::Minutes(seconds.div_ceil(60) as u32);
    let limit = jobs.iter().filter_map(|job| job.time_limit_seconds).max()?;
    if jobs.iter().any(|job| job.state == "TIMEOUT") {
        let text = format!(
            "The job reached its time limit. Ask for more, like --time={}.",
            written(2 * limit)
        );
        return Some(("--time", text));
    }
    let longest = jobs.iter().map(|job| job.seconds as u64).max()?;
    let enough = (2 * longest).max(600);
    let is_done = jobs.iter().all(|job| job.state == "COMPLETED");
    (is_done && 3 * enough <= limit).then(|| {
        let (limit, enough) = (written(limit), written(enough));
        let text = format!(
            "The job needed little of its limit of {limit}. With --time={enough}, it could start sooner."
        );
        ("--time", text)
    })
}
