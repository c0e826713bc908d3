//! The pingpong and pingmatrix tests: measures MPI latency and bandwidth between nodes. `blame` judges the figures.

pub mod blame;
pub mod matrix;
pub mod racks;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use proto::health::Culprit;

use self::matrix::Matrix;
use self::racks::Racks;
use super::jobs::{Ending, Job, JobResult};
use super::report::{Curve, HeatMap};
use super::suite::{Suite, TestEnd};
use super::{Test, counted, rounded};
use slurm::hostlist::short_list;

const SOURCE: &str = include_str!("ping.c");
const IMB: &str = "IMB-MPI1";
const TOO_FEW: &str = "the test needs two nodes";
const NO_COMPILER: &str = "neither this host nor every node has `mpicc`";
/// Each is one job, in which suspect pairs are measured alone.
pub const MAX_RECHECKS: usize = 4;
/// A matrix of more would not fit in the submitting host's memory.
const MAX_NODES: usize = 4096;

pub fn pingpong(suite: &mut Suite<'_>) -> TestEnd {
    if one_network(suite).len() < 2 {
        return TestEnd::Skipped(TOO_FEW.into());
    }
    let (uses_imb, has_own) = (all_have(suite, IMB), build(suite));
    if !uses_imb && !has_own {
        return suite.cannot_run(NO_COMPILER);
    }
    let pair = |suite: &Suite<'_>| Some(one_network(suite).get(..2)?.to_vec());
    let own = |suite: &Suite<'_>| ping(suite, "sizes", pair(suite)?, &[]);
    let imb = |suite: &Suite<'_>| {
        Some(Job {
            script: "IMB-MPI1 PingPong >out; ended=$?; quiet; cat out; exit $ended",
            args: Vec::new(),
            args_alone: None,
            input: Vec::new(),
            ..own(suite)?
        })
    };
    suite.progress("measuring two nodes by message size");
    let result = suite.run_across_nodes(if uses_imb { &imb } else { &own });
    let Some((result, nodes)) = result
        .filter(|result| result.ending == Ending::Done)
        .zip(pair(suite))
    else {
        return TestEnd::Skipped("the job did not finish".into());
    };
    let curve = Curve {
        title: format!(
            "{}, by {}",
            nodes.join(" and "),
            if uses_imb {
                IMB
            } else {
                "the built-in benchmark"
            }
        ),
        points: points(&result.stdout),
    };
    let Some((latency, bandwidth)) = curve.best() else {
        suite.add_finding(Culprit::Cluster, nodes, "the job printed no figures".into());
        return TestEnd::Completed("no figures".into());
    };
    suite.figure("latency", latency, "us");
    suite.figure("bandwidth", bandwidth, "MB/s");
    if let Some(problem) = blame::floor_missed(latency, bandwidth, &suite.request.expected.limits) {
        suite.add_finding(Culprit::Link, nodes, problem);
    }
    let mut detail = format!(
        "{} us and {} MB/s between {}",
        rounded(latency),
        rounded(bandwidth),
        curve.title
    );
    suite.plots.curve = Some(curve);
    // Only our program can tell the transport, and pingmatrix has it do so for every node.
    if has_own && !suite.request.wants(Test::Pingmatrix) {
        let result = if uses_imb {
            suite.run_across_nodes(&own)
        } else {
            Some(result)
        };
        detail.extend(result.map(|result| judge_transport(suite, &result)));
    }
    TestEnd::Completed(detail)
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

pub fn pingmatrix(suite: &mut Suite<'_>) -> TestEnd {
    match one_network(suite).len() {
        ..2 => return TestEnd::Skipped(TOO_FEW.into()),
        2..=MAX_NODES if build(suite) => {}
        2..=MAX_NODES => return suite.cannot_run(NO_COMPILER),
        _ => {
            return suite.cannot_run(&format!(
                "the test takes at most {MAX_NODES} nodes; select fewer with --nodes"
            ));
        }
    }
    let mode = if suite.takes_turns() {
        "turns"
    } else {
        "rounds"
    };
    suite.progress("measuring every pair");
    let Some(result) = suite.run_across_nodes(&|suite| ping(suite, mode, one_network(suite), &[]))
    else {
        return TestEnd::Skipped("the job did not finish".into());
    };
    let mut matrix = Matrix::new(one_network(suite));
    note_outsiders(suite, &matrix.names);
    let measured = record(&mut matrix, &result, false);
    let Some((latency, bandwidth)) = matrix.medians() else {
        if result.ending == Ending::Done {
            suite.add_finding(
                Culprit::Cluster,
                matrix.names,
                "the job printed no figures".into(),
            );
        }
        return TestEnd::Skipped("the job did not finish".into());
    };
    let kinds: HashMap<_, _> = (suite
        .nodes
        .iter()
        .map(|node| (&node.capacity.name, &node.kind)))
    .collect();
    let kinds = Vec::from_iter(matrix.names.iter().map(|name| kinds.get(name)));
    let racks = Racks::new(&matrix, &suite.switches, &kinds);
    let limits = &suite.request.expected.limits;
    let verdict = blame::analyze(&mut matrix, &racks, limits, |matrix, suspects| {
        measure_alone(suite, matrix, suspects)
    });
    suite.summary.findings.extend(verdict.findings);
    suite.summary.notes.extend(verdict.notes);
    suite.figure("median latency", latency, "us");
    suite.figure("median bandwidth", bandwidth, "MB/s");
    let mut detail = counted(measured, "pair");
    let rounds = result
        .lines_after("rounds")
        .find_map(|line| line.split_once(' '));
    if let Some((rounds, seconds)) = rounds.and_then(|(a, b)| positive(a).zip(positive(b))) {
        suite.figure("rounds", rounds, "");
        suite.figure("time in rounds", seconds, "s");
        detail += &format!(" in {}", counted(rounds as usize, "round"));
    }
    detail += &format!(
        ", typically {} us and {} MB/s",
        rounded(latency),
        rounded(bandwidth)
    );
    detail += &judge_transport(suite, &result);
    suite.plots.heat_map = Some(HeatMap { matrix, racks });
    TestEnd::Completed(detail)
}

/// Returns whether the pairs were measured.
fn measure_alone(suite: &mut Suite<'_>, matrix: &mut Matrix, suspects: &[(usize, usize)]) -> bool {
    suite.progress(&format!(
        "measuring {} again, alone",
        counted(suspects.len(), "suspect pair")
    ));
    let job = |suite: &Suite<'_>| {
        let left: HashSet<String> = suite.names().into_iter().collect();
        let pairs = suspects
            .iter()
            .map(|(a, b)| [a, b].map(|index| matrix.names[*index].clone()));
        let pairs = pairs.filter(|pair| pair.iter().all(|name| left.contains(name)));
        let pairs = Vec::from_iter(pairs.flatten());
        let nodes = matrix.names.iter().filter(|name| pairs.contains(name));
        ping(suite, "pairs", nodes.cloned().collect(), &pairs)
    };
    let result = suite.run_across_nodes(&job);
    result.is_some_and(|result| record(matrix, &result, true) > 0 && result.ending == Ending::Done)
}

/// Returns how many pairs there were.
fn record(matrix: &mut Matrix, result: &JobResult, is_alone: bool) -> usize {
    let places: HashMap<String, usize> = matrix.names.iter().cloned().zip(0..).collect();
    let read = |line: &str| {
        let mut words = line.split(' ');
        let (a, b) = (places.get(words.next()?)?, places.get(words.next()?)?);
        let figures = (positive(words.next()?)?, positive(words.next()?)?);
        matrix.record(*a, *b, figures, is_alone);
        Some(())
    };
    result.lines_after("pair").filter_map(read).count()
}

/// The most nodes that one job can span. Slurm refuses a job across switches that nothing joins.
pub fn one_network(suite: &Suite<'_>) -> Vec<String> {
    let names = suite.names();
    let beneath = suite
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

pub fn note_outsiders(suite: &mut Suite<'_>, inside: &[String]) {
    let outside = Vec::from_iter(
        suite
            .names()
            .into_iter()
            .filter(|name| !inside.contains(name)),
    );
    if !outside.is_empty() {
        let (test, nodes) = (suite.test.name(), short_list(&outside));
        suite.note(format!(
            "not in {test}, because no switch joins them to the rest: {nodes}"
        ));
    }
}

fn all_have(suite: &Suite<'_>, program: &str) -> bool {
    (suite.nodes.iter()).all(|node| node.seen.programs.iter().any(|found| found == program))
}

/// Builds our program here, once, since nodes often have no compiler. Says whether nodes will have it.
fn build(suite: &mut Suite<'_>) -> bool {
    let build_here = || {
        let dir = tempfile::tempdir().ok()?;
        let script = include_str!("build.sh");
        let run = (suite.launcher.slurm).command(&["sh", "-c", script, "sh", dir.path().to_str()?]);
        run.stdin(SOURCE.as_bytes()).stdout().ok()?;
        std::fs::read(dir.path().join("ping")).ok()
    };
    if suite.ping.is_none() {
        suite.ping = build_here();
    }
    suite.ping.is_some() || all_have(suite, "mpicc")
}

fn ping(suite: &Suite<'_>, mode: &str, nodes: Vec<String>, pairs: &[String]) -> Option<Job> {
    let count = Some(nodes.len() as u64).filter(|count| *count >= 2)?;
    let steps = match mode {
        "turns" => count * count / 2,
        _ => count + pairs.len() as u64,
    };
    let args = |mode: &str, count: u64| {
        let settings = [
            count,
            // Longer than a dead node takes to be noticed, so that its links are not blamed.
            suite.request.patience.as_secs() * 3 / 2,
            if suite.request.quick {
                1 << 20
            } else {
                4 << 20
            },
            suite.shares_cores().into(),
        ];
        let words = [SOURCE, mode].map(String::from).into_iter();
        Vec::from_iter(words.chain(settings.map(|setting| setting.to_string())))
    };
    Some(Job {
        test: suite.test,
        options: vec![
            "--exclusive".into(),
            "--ntasks-per-node=1".into(),
            suite.mpi_option.clone(),
        ],
        script: include_str!("ping.sh"),
        args: [&args(mode, count), pairs].concat(),
        args_alone: Some(args("turns", 1)),
        input: suite.ping.clone().unwrap_or_default(),
        time_limit: Duration::from_secs(600 + 2 * steps),
        nodes,
    })
}

/// Checks the transport that MPI used, and returns a clause that names the transport.
fn judge_transport(suite: &mut Suite<'_>, result: &JobResult) -> String {
    let used = Vec::from_iter(
        result
            .lines_after("transport")
            .filter_map(|line| line.trim_end().split_once(' ')),
    );
    let has_infiniband =
        suite.nodes.iter().all(|node| node.seen.has_infiniband) && !suite.shares_cores();
    let mut by_transport = BTreeMap::<&str, Vec<String>>::new();
    for (node, transport) in &used {
        by_transport
            .entry(transport)
            .or_default()
            .push((*node).into());
    }
    for (transport, nodes) in &by_transport {
        let why = match &suite.request.expected.limits.transport {
            Some(wanted) if !transport.starts_with(wanted) => format!("and should use {wanted}"),
            None if has_infiniband && transport.starts_with("tcp") => {
                "though InfiniBand is up".into()
            }
            _ => continue,
        };
        let problem = format!("MPI uses {}, {why}", in_words(transport));
        match nodes.len() * 2 > used.len() {
            true => suite.add_finding(Culprit::Cluster, nodes.clone(), problem),
            false => suite.blame(&Vec::from_iter(
                nodes.iter().map(|node| (node.clone(), problem.clone())),
            )),
        }
    }
    let most = by_transport.iter().max_by_key(|(_, nodes)| nodes.len());
    let library = result.lines_after("library").next().unwrap_or("MPI");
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
