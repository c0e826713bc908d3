//! pingpong and pingmatrix: the jobs. `blame` judges their figures.

pub mod blame;
pub mod matrix;
pub mod racks;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use proto::health::Culprit;

use self::matrix::Matrix;
use self::racks::Racks;
use super::jobs::{Ending, Job, Ran};
use super::report::{Curve, HeatMap};
use super::trial::{Said, Trial};
use super::{Test, counted, rounded};
use slurm::hostlist::short_list;

const SOURCE: &str = include_str!("ping.c");
const IMB: &str = "IMB-MPI1";
const TOO_FEW: &str = "it needs two nodes";
const NO_COMPILER: &str = "neither this host nor every node has `mpicc`";
/// Each is one job, in which suspect pairs are measured alone.
pub const SECOND_LOOKS: usize = 4;
/// A matrix of more would not fit in the submitting host's memory.
const MAX_NODES: usize = 4096;

pub fn pingpong(trial: &mut Trial<'_>) -> Said {
    if one_network(trial).len() < 2 {
        return Said::Skipped(TOO_FEW.into());
    }
    let (uses_imb, has_own) = (all_have(trial, IMB), build(trial));
    if !uses_imb && !has_own {
        return trial.cannot(NO_COMPILER);
    }
    let pair = |trial: &Trial<'_>| Some(one_network(trial).get(..2)?.to_vec());
    let own = |trial: &Trial<'_>| ping(trial, "sizes", pair(trial)?, &[]);
    let imb = |trial: &Trial<'_>| {
        Some(Job {
            script: "IMB-MPI1 PingPong >out; ended=$?; quiet; cat out; exit $ended",
            args: Vec::new(),
            args_alone: None,
            input: Vec::new(),
            ..own(trial)?
        })
    };
    trial.progress("measuring two nodes by message size");
    let ran = trial.on_many(if uses_imb { &imb } else { &own });
    let Some((ran, nodes)) = ran
        .filter(|ran| ran.ending == Ending::Done)
        .zip(pair(trial))
    else {
        return Said::Skipped("it did not finish".into());
    };
    let curve = Curve {
        title: format!(
            "{}, by {}",
            nodes.join(" and "),
            if uses_imb { IMB } else { "our own program" }
        ),
        points: points(&ran.stdout),
    };
    let Some((latency, bandwidth)) = curve.best() else {
        trial.find(Culprit::Cluster, nodes, "the job printed no figures".into());
        return Said::Ran("no figures".into());
    };
    trial.figure("latency", latency, "us");
    trial.figure("bandwidth", bandwidth, "MB/s");
    if let Some(problem) = blame::floor_missed(latency, bandwidth, &trial.request.expected.limits) {
        trial.find(Culprit::Link, nodes, problem);
    }
    let mut detail = format!(
        "{} us and {} MB/s between {}",
        rounded(latency),
        rounded(bandwidth),
        curve.title
    );
    trial.plots.curve = Some(curve);
    // Only our program can tell the transport, and pingmatrix has it do so for every node.
    if has_own && !trial.request.wants(Test::Pingmatrix) {
        let ran = if uses_imb {
            trial.on_many(&own)
        } else {
            Some(ran)
        };
        detail.extend(ran.map(|ran| judge_transport(trial, &ran)));
    }
    Said::Ran(detail)
}

/// Bytes and microseconds, from our program's lines or from IMB's table.
fn points(output: &str) -> Vec<(u32, f32)> {
    let point = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["size", bytes, time] | [bytes, _, time, _] => Some((bytes.parse().ok()?, positive(time)?)),
        _ => None,
    };
    output.lines().filter_map(point).collect()
}

fn positive(text: &str) -> Option<f32> {
    text.parse()
        .ok()
        .filter(|number: &f32| number.is_normal() && *number > 0.0)
}

pub fn pingmatrix(trial: &mut Trial<'_>) -> Said {
    match one_network(trial).len() {
        ..2 => return Said::Skipped(TOO_FEW.into()),
        2..=MAX_NODES if build(trial) => {}
        2..=MAX_NODES => return trial.cannot(NO_COMPILER),
        _ => return trial.cannot(&format!("it takes at most {MAX_NODES} nodes")),
    }
    let mode = if trial.takes_turns() {
        "turns"
    } else {
        "rounds"
    };
    trial.progress("measuring every pair");
    let Some(ran) = trial.on_many(&|trial| ping(trial, mode, one_network(trial), &[])) else {
        return Said::Skipped("it did not finish".into());
    };
    let mut matrix = Matrix::new(one_network(trial));
    note_outsiders(trial, &matrix.names);
    let measured = record(&mut matrix, &ran, false);
    let Some((latency, bandwidth)) = matrix.medians() else {
        if ran.ending == Ending::Done {
            trial.find(
                Culprit::Cluster,
                matrix.names,
                "the job printed no figures".into(),
            );
        }
        return Said::Skipped("it did not finish".into());
    };
    let kinds: HashMap<_, _> = (trial
        .nodes
        .iter()
        .map(|node| (&node.capacity.name, &node.kind)))
    .collect();
    let kinds = Vec::from_iter(matrix.names.iter().map(|name| kinds.get(name)));
    let racks = Racks::new(&matrix, &trial.switches, &kinds);
    let limits = &trial.request.expected.limits;
    let verdict = blame::settle(&mut matrix, &racks, limits, |matrix, suspects| {
        measure_alone(trial, matrix, suspects)
    });
    trial.summary.findings.extend(verdict.findings);
    trial.summary.notes.extend(verdict.notes);
    trial.figure("median latency", latency, "us");
    trial.figure("median bandwidth", bandwidth, "MB/s");
    let mut detail = counted(measured, "pair");
    let rounds = ran.said("rounds").find_map(|line| line.split_once(' '));
    if let Some((rounds, seconds)) = rounds.and_then(|(a, b)| positive(a).zip(positive(b))) {
        trial.figure("rounds", rounds, "");
        trial.figure("time in rounds", seconds, "s");
        detail += &format!(" in {}", counted(rounds as usize, "round"));
    }
    detail += &format!(
        ", typically {} us and {} MB/s",
        rounded(latency),
        rounded(bandwidth)
    );
    detail += &judge_transport(trial, &ran);
    trial.plots.heat_map = Some(HeatMap { matrix, racks });
    Said::Ran(detail)
}

/// Whether that worked.
fn measure_alone(trial: &mut Trial<'_>, matrix: &mut Matrix, suspects: &[(usize, usize)]) -> bool {
    trial.progress(&format!(
        "measuring {} again, alone",
        counted(suspects.len(), "suspect pair")
    ));
    let job = |trial: &Trial<'_>| {
        let left: HashSet<String> = trial.names().into_iter().collect();
        let pairs = suspects
            .iter()
            .map(|(a, b)| [a, b].map(|index| matrix.names[*index].clone()));
        let pairs = pairs.filter(|pair| pair.iter().all(|name| left.contains(name)));
        let pairs = Vec::from_iter(pairs.flatten());
        let nodes = matrix.names.iter().filter(|name| pairs.contains(name));
        ping(trial, "pairs", nodes.cloned().collect(), &pairs)
    };
    let ran = trial.on_many(&job);
    ran.is_some_and(|ran| record(matrix, &ran, true) > 0 && ran.ending == Ending::Done)
}

/// Returns how many pairs there were.
fn record(matrix: &mut Matrix, ran: &Ran, is_alone: bool) -> usize {
    let places: HashMap<String, usize> = matrix.names.iter().cloned().zip(0..).collect();
    let read = |line: &str| {
        let mut words = line.split(' ');
        let (a, b) = (places.get(words.next()?)?, places.get(words.next()?)?);
        let figures = (positive(words.next()?)?, positive(words.next()?)?);
        matrix.record(*a, *b, figures, is_alone);
        Some(())
    };
    ran.said("pair").filter_map(read).count()
}

/// The most nodes that one job can span. Slurm refuses a job across switches that nothing joins.
pub fn one_network(trial: &Trial<'_>) -> Vec<String> {
    let names = trial.names();
    let beneath = trial
        .switches
        .iter()
        .filter(|switch| !switch.is_block)
        .map(|switch| {
            let members: HashSet<&String> = switch.nodes.iter().collect();
            Vec::from_iter(names.iter().filter(|name| members.contains(name)).cloned())
        });
    (beneath
        .max_by_key(Vec::len)
        .filter(|nodes| !nodes.is_empty()))
    .unwrap_or(names)
}

pub fn note_outsiders(trial: &mut Trial<'_>, inside: &[String]) {
    let outside = Vec::from_iter(
        trial
            .names()
            .into_iter()
            .filter(|name| !inside.contains(name)),
    );
    if !outside.is_empty() {
        let (test, nodes) = (trial.test.name(), short_list(&outside));
        trial.note(format!(
            "not in {test}, as no switch joins them to the rest: {nodes}"
        ));
    }
}

fn all_have(trial: &Trial<'_>, program: &str) -> bool {
    (trial.nodes.iter()).all(|node| node.seen.programs.iter().any(|found| found == program))
}

/// Builds our program here, once, since nodes often have no compiler. Says whether nodes will have it.
fn build(trial: &mut Trial<'_>) -> bool {
    let build_here = || {
        let dir = tempfile::tempdir().ok()?;
        let script = r#"cd "$1" && cat >ping.c && PATH=$PATH:/usr/lib64/openmpi/bin mpicc -std=gnu11 -O2 -o ping ping.c"#;
        let run = (trial.launcher.slurm).command(&["sh", "-c", script, "sh", dir.path().to_str()?]);
        run.stdin(SOURCE.as_bytes()).stdout().ok()?;
        std::fs::read(dir.path().join("ping")).ok()
    };
    if trial.ping.is_none() {
        trial.ping = build_here();
    }
    trial.ping.is_some() || all_have(trial, "mpicc")
}

fn ping(trial: &Trial<'_>, mode: &str, nodes: Vec<String>, pairs: &[String]) -> Option<Job> {
    let count = Some(nodes.len() as u64).filter(|count| *count >= 2)?;
    let steps = match mode {
        "turns" => count * count / 2,
        _ => count + pairs.len() as u64,
    };
    let args = |mode: &str, count: u64| {
        let settings = [
            count,
            // Longer than a dead node takes to be noticed, so that its links are not blamed.
            trial.request.patience.as_secs() * 3 / 2,
            if trial.request.quick {
                1 << 20
            } else {
                4 << 20
            },
            trial.shares_cores().into(),
        ];
        let words = [SOURCE, mode].map(String::from).into_iter();
        Vec::from_iter(words.chain(settings.map(|setting| setting.to_string())))
    };
    Some(Job {
        test: trial.test,
        options: vec![
            "--exclusive".into(),
            "--ntasks-per-node=1".into(),
            trial.mpi_option.clone(),
        ],
        script: include_str!("ping.sh"),
        args: [&args(mode, count), pairs].concat(),
        args_alone: Some(args("turns", 1)),
        input: trial.ping.clone().unwrap_or_default(),
        time_limit: Duration::from_secs(600 + 2 * steps),
        nodes,
    })
}

/// Returns the end of a sentence that names it.
fn judge_transport(trial: &mut Trial<'_>, ran: &Ran) -> String {
    let used = Vec::from_iter(
        ran.said("transport")
            .filter_map(|line| line.trim_end().split_once(' ')),
    );
    let has_infiniband =
        trial.nodes.iter().all(|node| node.seen.has_infiniband) && !trial.shares_cores();
    let mut by_transport = BTreeMap::<&str, Vec<String>>::new();
    for (node, transport) in &used {
        by_transport
            .entry(transport)
            .or_default()
            .push((*node).into());
    }
    for (transport, nodes) in &by_transport {
        let why = match &trial.request.expected.limits.transport {
            Some(wanted) if !transport.starts_with(wanted) => format!("and should use {wanted}"),
            None if has_infiniband && transport.starts_with("tcp") => {
                "though InfiniBand is up".into()
            }
            _ => continue,
        };
        let problem = format!("MPI uses {}, {why}", in_words(transport));
        match nodes.len() * 2 > used.len() {
            true => trial.find(Culprit::Cluster, nodes.clone(), problem),
            false => trial.blame(&Vec::from_iter(
                nodes.iter().map(|node| (node.clone(), problem.clone())),
            )),
        }
    }
    let most = by_transport.iter().max_by_key(|(_, nodes)| nodes.len());
    let library = ran.said("library").next().unwrap_or("MPI");
    most.map_or(String::new(), |(commonest, _)| {
        format!("; {library} uses {}", in_words(commonest))
    })
}

fn in_words(transport: &str) -> String {
    match transport {
        "other" => "neither tcp nor rdma".into(),
        _ => transport.replacen(' ', " on ", 1),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn imbs_table_is_read_like_our_own_lines() {
        let imb = "# Maximum message length in bytes:   4194304\n# #processes = 2\n\
                   \x20  #bytes #repetitions  t[usec]  Mbytes/sec\n  0  1000  1.50  0.00\n  1024  1000  2.00  512.00\n";
        assert_eq!(super::points(imb), [(0, 1.5), (1024, 2.0)]);
        assert_eq!(super::points("size 8 1.25\nsize 9 nan\n"), [(8, 1.25)]);
    }
}
