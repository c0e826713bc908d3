//! From accounting's runs and the agents' figures to a report. Pure.

use std::collections::{BTreeMap, HashMap};

use proto::monitor::report::{Efficiency, JobReport, NodeReport, Report, Source};
use proto::monitor::usage::Usage;
use slurm::client::usage::AccountedRun;

/// How far outside a run a node's figures may begin, since clocks differ.
const SKEW_SECONDS: u64 = 300;

/// By node, and then by when they began.
type Measured<'a> = HashMap<&'a str, BTreeMap<u64, &'a Usage>>;

/// Assigns each of the agents' records to its run, since a job may have been requeued, or its id reused.
fn assign<'a>(runs: &[AccountedRun], usage: &'a [Usage]) -> Vec<Measured<'a>> {
    let mut by_id = HashMap::<u32, Vec<usize>>::new();
    for (place, run) in runs.iter().enumerate() {
        by_id.entry(run.id).or_default().push(place);
    }
    let mut all = vec![Measured::new(); runs.len()];
    for usage in usage {
        let (began, places) = (usage.began_ms / 1000, by_id.get(&usage.job));
        let distance = |place: &usize| {
            let run = &runs[*place];
            let (start, end) = (run.started?, run.ended.unwrap_or(u64::MAX));
            let distance = start.saturating_sub(began).max(began.saturating_sub(end));
            let fits = distance <= SKEW_SECONDS && run.nodes.contains(&usage.node);
            fits.then_some((distance, began.abs_diff(start), *place))
        };
        if let Some((.., place)) = places.into_iter().flatten().filter_map(distance).min() {
            let of_node = all[place].entry(&usage.node).or_default();
            // Two controllers may each have a copy of the record.
            let kept = of_node.entry(usage.began_ms).or_insert(usage);
            if (usage.is_final, usage.seconds) > (kept.is_final, kept.seconds) {
                *kept = usage;
            }
        }
    }
    all
}

fn is_settled(run: &AccountedRun, measured: &Measured<'_>) -> bool {
    let mut records = measured.values().flat_map(BTreeMap::values);
    measured.len() == run.nodes.len() && records.all(|record| record.is_final)
}

/// Whether a run has only just ended, and some node's last figures are still to come.
pub fn awaits(runs: &[AccountedRun], usage: &[Usage], now: u64) -> bool {
    runs.iter().zip(assign(runs, usage)).any(|(run, measured)| {
        run.ended.is_some_and(|ended| now.abs_diff(ended) < 30) && !is_settled(run, &measured)
    })
}

pub fn report(runs: &[AccountedRun], usage: &[Usage]) -> Report {
    let (mut jobs, mut notes) = (Vec::new(), Vec::new());
    for (run, measured) in runs.iter().zip(assign(runs, usage)) {
        let job = job(run, &measured);
        let note = match job.source {
            _ if run.nodes.is_empty() => None,
            Source::Accounting => Some(FROM_ACCOUNTING),
            Source::None => Some(UNKNOWN),
            Source::Cgroups if run.ended.is_some() && !is_settled(run, &measured) => {
                Some(NO_FINAL_FIGURES)
            }
            Source::Cgroups => None,
        };
        notes.extend(note.map(String::from));
        notes.extend(job.nodes.iter().any(may_hide_peak).then(|| HIDDEN.into()));
        jobs.push(job);
    }
    notes.sort();
    notes.dedup();
    Report {
        efficiency: overall(&jobs),
        advice: super::advice::of(&jobs),
        jobs,
        notes,
    }
}

const FROM_ACCOUNTING: &str = "not every node was measured, so the totals are from Slurm's accounting, \
                     whose memory is sampled and may count the page cache";
const UNKNOWN: &str = "not every node has been measured";
const NO_FINAL_FIGURES: &str =
    "a node never sent its final figures, so its last sample is used instead";
const HIDDEN: &str = "the job had much page cache, which can hide a memory peak between two samples; \
                      the true peak is at most `peak_memory_with_cache_bytes` in `--json`";

/// Whether the true peak could exceed the measured peak by more than the headroom that the advice adds.
fn may_hide_peak(node: &NodeReport) -> bool {
    let bounds = node
        .peak_memory_bytes
        .zip(node.peak_memory_with_cache_bytes);
    bounds.is_some_and(|(peak, most)| most.saturating_sub(peak) > (peak / 4).max(256 << 20))
}

fn ratio(used: Option<f64>, given: Option<f64>) -> Option<f64> {
    Some(used? / given.filter(|amount| *amount > 0.0)?)
}

fn share(used: Option<u64>, given: Option<u64>) -> Option<f64> {
    ratio(
        used.map(|bytes| bytes as f64),
        given.map(|bytes| bytes as f64),
    )
}

/// The weighted mean of the values that are known.
fn mean(values: impl Iterator<Item = (Option<f64>, f64)>) -> Option<f64> {
    let known = values.filter_map(|(value, weight)| Some((value? * weight, weight)));
    let (sum, weight) = known.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    ratio(Some(sum), Some(weight))
}

fn overall(jobs: &[JobReport]) -> Efficiency {
    let over = |of: fn(&JobReport) -> (Option<f64>, f64)| {
        mean(
            jobs.iter()
                .map(|job| (of(job).0, of(job).1 * job.seconds.max(1.0))),
        )
    };
    Efficiency {
        cpu: over(|job| (job.efficiency.cpu, job.cpus.into())),
        memory: over(|job| (job.efficiency.memory, job.memory_bytes.unwrap_or(0) as f64)),
        gpu: over(|job| (job.efficiency.gpu, job.gpus.into())),
    }
}

/// The entry at this place of Slurm's `4(x2),1`.
fn cpus_at(list: &str, mut place: usize) -> Option<u32> {
    for entry in list.split(',') {
        let (cpus, times) = entry.split_once("(x").unwrap_or((entry, "1"));
        match place.checked_sub(times.trim_end_matches(')').parse().ok()?) {
            Some(rest) => place = rest,
            None => return cpus.parse().ok(),
        }
    }
    None
}

/// The time that a node's figures cover.
fn window(run: &AccountedRun, records: &[&Usage]) -> f64 {
    let measured = records.iter().map(|record| record.seconds).sum::<f64>() - run.suspended_seconds;
    let elapsed = run.elapsed_seconds as f64;
    // Slurm counts whole seconds, which is too coarse for a short job. But the agent's time
    // is wrong if it came to the job late, or was not there as that ended.
    let is_whole = match records.iter().all(|record| record.is_final) {
        true => (measured - elapsed).abs() < 2.0,
        false => true,
    };
    let first = records.first().map(|record| record.began_ms / 1000);
    let missed = first
        .zip(run.started)
        .map_or(0, |(seen, start)| seen.saturating_sub(start));
    match is_whole {
        true if missed < 60 => measured.max(0.0),
        true => (measured + missed as f64).max(0.0),
        false => elapsed,
    }
}

/// The node's report, and the mean number of its busy CPUs.
fn node(run: &AccountedRun, place: usize, records: &[&Usage]) -> (NodeReport, Option<f64>) {
    let is_only = run.nodes.len() == 1;
    let most = |of: fn(&Usage) -> Option<u64>| records.iter().filter_map(|record| of(record)).max();
    let sum = |of: fn(&Usage) -> Option<u64>| {
        records
            .iter()
            .filter_map(|record| of(record))
            .reduce(u64::saturating_add)
    };
    let listed = records
        .iter()
        .find_map(|record| cpus_at(record.cpus_per_node.as_ref()?, place));
    let cpus = is_only.then_some(run.cpus).or(listed);
    let cpu_seconds = records
        .iter()
        .filter_map(|record| record.cpu_seconds)
        .reduce(|a, b| a + b);
    let busy = ratio(cpu_seconds, Some(window(run, records)));
    let memory_bytes =
        (run.memory_bytes.filter(|_| is_only)).or(most(|record| record.memory_limit_bytes));
    let peak_memory_bytes = most(|record| record.peak_memory_bytes);
    let gpus = records
        .last()
        .map(|record| record.gpus.clone())
        .unwrap_or_default();
    let report = NodeReport {
        name: run.nodes[place].clone(),
        efficiency: Efficiency {
            cpu: ratio(busy, cpus.map(f64::from)),
            memory: share(peak_memory_bytes, memory_bytes),
            gpu: mean(gpus.iter().map(|gpu| (gpu.busy, 1.0))),
        },
        peak_memory_with_cache_bytes: most(|record| record.peak_memory_with_cache_bytes),
        read_bytes: sum(|record| record.read_bytes),
        written_bytes: sum(|record| record.written_bytes),
        cpus,
        memory_bytes,
        cpu_seconds,
        peak_memory_bytes,
        gpus,
    };
    (report, busy)
}

fn job(run: &AccountedRun, measured: &Measured<'_>) -> JobReport {
    let records = |name: &str| {
        let of_node = measured.get(name).into_iter();
        Vec::from_iter(of_node.flat_map(|by_start| by_start.values().copied()))
    };
    let places = run.nodes.iter().enumerate();
    let (nodes, busy): (Vec<NodeReport>, Vec<Option<f64>>) = places
        .map(|(place, name)| node(run, place, &records(name)))
        .unzip();
    // A sum over only some of the nodes would look like low usage.
    let has_nodes = !nodes.is_empty();
    let cpu: Option<f64> = nodes.iter().map(|node| node.cpu_seconds).sum();
    let memory: Option<u64> = nodes.iter().map(|node| node.peak_memory_bytes).sum();
    let (cpu, memory) = (cpu.filter(|_| has_nodes), memory.filter(|_| has_nodes));
    // Accounting has a step's use only once that has ended.
    let has_ended = run.ended.is_some();
    let cpu_seconds = cpu.or(run.cpu_seconds.filter(|_| has_ended));
    let peak_memory_bytes = memory.or(run.peak_memory_bytes.filter(|_| has_ended));
    let elapsed = run.elapsed_seconds as f64;
    let seconds = match is_settled(run, measured) {
        true => (run.nodes.iter().map(|node| window(run, &records(node)))).fold(0.0, f64::max),
        false => elapsed,
    };
    let busy = cpu
        .and(busy.into_iter().sum())
        .or(ratio(cpu_seconds, Some(elapsed)));
    let gpus = nodes.iter().flat_map(|node| &node.gpus);
    JobReport {
        id: run.id,
        shown_id: run.shown_id.clone(),
        name: run.name.clone(),
        user: run.user.clone(),
        state: run.state.clone(),
        started: run.started,
        ended: run.ended,
        seconds,
        time_limit_seconds: run.time_limit_seconds,
        cpus: run.cpus,
        memory_bytes: run.memory_bytes,
        gpus: run.gpus,
        cpu_seconds,
        peak_memory_bytes,
        efficiency: Efficiency {
            cpu: ratio(busy, Some(run.cpus.into())),
            memory: share(peak_memory_bytes, run.memory_bytes),
            gpu: mean(gpus.map(|gpu| (gpu.busy, 1.0))),
        },
        source: match (cpu.and(memory), cpu_seconds, peak_memory_bytes) {
            (Some(_), ..) => Source::Cgroups,
            (None, None, None) => Source::None,
            (None, ..) => Source::Accounting,
        },
        nodes,
    }
}
