//! The hpl-solo and hpl-all tests: runs HPL on each node alone, and on all nodes together.

pub mod peers;
mod problem;

use std::collections::BTreeMap;

use proto::health::Culprit;

use self::peers::Peers;
use self::problem::Problem;
use super::job_failures::JOBS_AT_ONCE;
use super::jobs::{Ending, Job};
use super::network::{note_outsiders, one_network};
use super::suite::{Node, Suite, TestEnd};
use super::{counted, rounded};

const NO_HPL: &str =
    "not every node has `xhpl` or `hpcc`; on Debian, add the packages hpcc and libopenblas0-serial";
const WRONG: &str = "HPL's answer is wrong: the residual check failed";
/// How often a node that seems weak is measured again.
const RETRIES: usize = 2;
/// For each core, in a quick run, and wherever nodes share their cores.
const SHORT_RUN_MIB: f64 = 48.0;
const SHORT_RUNS: usize = 5;
/// Even a quick run on a well-built BLAS reaches more.
const POOR_PEAK_SHARE: f64 = 25.0;

/// The ranks and memory that HPL uses on each node of a group.
#[derive(Clone, Copy)]
struct Share {
    ranks: u32,
    mib: f64,
    is_short: bool,
}

pub fn solo(suite: &mut Suite<'_>) -> TestEnd {
    if suite.nodes.is_empty() {
        return TestEnd::Skipped("no node is left to test".into());
    }
    let Some(program) = program(suite) else {
        return suite.cannot_run(NO_HPL);
    };
    let (mut groups, problems) = groups(suite);
    let at_once = if suite.takes_turns() { 1 } else { JOBS_AT_ONCE };
    let mut wanted = suite.names();
    suite.progress(&format!(
        "running {program} on each of {}",
        counted(wanted.len(), "node")
    ));
    for _ in 0..=RETRIES {
        let jobs = wanted.iter().filter_map(|node| {
            let (_, problem) = problems.get(node)?;
            Some(job(suite, &program, vec![node.clone()], problem))
        });
        let mut faults = Vec::new();
        for (node, result) in suite.run_on_each_node(&Vec::from_iter(jobs), at_once) {
            match problems
                .get(&node)
                .and_then(|(_, problem)| problem.solution(&result.stdout))
            {
                Some(solution) if solution.is_right => {
                    let best = suite.summary.gflops.entry(node).or_default();
                    *best = best.max(solution.gflops);
                }
                Some(_) => faults.push((node, WRONG.into())),
                None => faults.push((node, format!("{program} gave no result"))),
            }
        }
        suite.blame_and_exclude(&faults);
        groups.iter_mut().for_each(|group| group.gflops.clear());
        for node in suite.names() {
            if let Some(((group, _), gflops)) =
                problems.get(&node).zip(suite.summary.gflops.get(&node))
            {
                groups[*group].gflops.push((node, *gflops));
            }
        }
        wanted = (groups
            .iter()
            .flat_map(Peers::weak)
            .map(|(node, _)| node.clone()))
        .collect();
        if !wanted.is_empty() {
            suite.progress(&format!(
                "measuring {} again",
                slurm::hostlist::short_list(&wanted)
            ));
        }
    }
    let details = groups.iter().filter_map(|peers| {
        let (_, problem) = problems.get(&peers.gflops.first()?.0)?;
        Some(format!("{} ({problem})", conclude(suite, peers)?))
    });
    let details = Vec::from_iter(details);
    suite.plots.peers = groups;
    match details.is_empty() {
        true => TestEnd::Skipped("HPL finished on no node".into()),
        false => TestEnd::Completed(details.join("; ")),
    }
}

/// The groups of identical nodes, and each node's group index and HPL problem.
fn groups(suite: &Suite<'_>) -> (Vec<Peers>, BTreeMap<String, (usize, Problem)>) {
    let limits = &suite.request.expected.limits;
    let mut alike = BTreeMap::<_, Vec<&Node>>::new();
    for node in &suite.nodes {
        let key = (&node.kind, &node.seen.cpu_model, node.capacity.cores);
        alike.entry(key).or_default().push(node);
    }
    let (mut groups, mut problems) = (Vec::new(), BTreeMap::new());
    for ((kind, model, cores), nodes) in &alike {
        let share = share(suite, nodes);
        let times = if share.is_short { SHORT_RUNS } else { 1 };
        let problem = Problem::new(share.mib, share.ranks, limits.nb, times);
        problems.extend(
            nodes
                .iter()
                .map(|node| (node.capacity.name.clone(), (groups.len(), problem))),
        );
        let floors = *limits.nodesets.get(*kind).unwrap_or(&limits.floors);
        let per_core = nodes.iter().find_map(|node| node.seen.peak_gflops_per_core);
        groups.push(Peers {
            // A nodeset may have several machine types.
            name: match alike.keys().filter(|(other, ..)| other == kind).count() {
                1 => kind.to_string(),
                _ => format!("{kind} ({cores} x {model})"),
            },
            peak_gflops: (floors.peak_gflops)
                .or(per_core.map(|gflops| gflops * f64::from(share.ranks))),
            tolerance: limits.hpl_tolerance,
            gflops: Vec::new(),
            floors,
        });
    }
    (groups, problems)
}

/// Records one group's findings and figures, and returns a summary.
fn conclude(suite: &mut Suite<'_>, peers: &Peers) -> Option<String> {
    let (name, median) = (&peers.name, peers.median()?);
    suite.summary.findings.extend(peers.findings());
    suite.figure(&format!("median of {name}"), median, "GFLOPS");
    let mut detail = format!("{name}: median {} GFLOPS", rounded(median));
    match peers.peak_share() {
        Some(share) => {
            suite.figure(&format!("share of peak of {name}"), share, "%");
            detail += &format!(", {share:.0}% of peak");
            if share < POOR_PEAK_SHARE {
                suite.note(format!(
                    "{name} reaches {share:.0}% of its peak; HPL may have a slow BLAS"
                ));
            }
        }
        None if peers.floors.min_peak_share.is_some() => {
            let problem = format!("the peak of {name} is unknown; set `peak_gflops` in `[verify]`");
            suite.add_finding(Culprit::Cluster, Vec::new(), problem);
        }
        None => detail += ", peak unknown",
    }
    if let [(node, _)] = &peers.gflops[..] {
        suite.note(format!(
            "hpl-solo has no identical node to compare {node} with"
        ));
    }
    Some(detail)
}

pub fn all(suite: &mut Suite<'_>) -> TestEnd {
    if one_network(suite).len() < 2 {
        return TestEnd::Skipped("the test needs two nodes".into());
    }
    let Some(program) = program(suite) else {
        return suite.cannot_run(NO_HPL);
    };
    suite.progress(&format!("running {program} across all nodes"));
    let result = suite.run_across_nodes(&|suite| {
        let (nodes, problem) = across(suite)?;
        Some(job(suite, &program, nodes, &problem))
    });
    let Some((result, (nodes, problem))) = result
        .filter(|result| result.ending == Ending::Done)
        .zip(across(suite))
    else {
        return TestEnd::Skipped("the job did not finish".into());
    };
    note_outsiders(suite, &nodes);
    let Some(solution) = problem.solution(&result.stdout) else {
        suite.add_finding(Culprit::Cluster, nodes, format!("{program} gave no result"));
        return TestEnd::Completed("no result".into());
    };
    suite.figure("speed", solution.gflops, "GFLOPS");
    let residual = if solution.is_right {
        "passed"
    } else {
        "failed"
    };
    let (gflops, count) = (rounded(solution.gflops), nodes.len());
    let mut detail = format!("{gflops} GFLOPS on {count} nodes ({problem}), residual {residual}");
    if !solution.is_right {
        suite.add_finding(Culprit::Cluster, nodes.clone(), WRONG.into());
    }
    let solos = nodes.iter().map(|node| suite.summary.gflops.get(node));
    let floor = suite.request.expected.limits.min_efficiency;
    let Some(efficiency) = solos
        .sum::<Option<f64>>()
        .map(|sum| solution.gflops / sum * 100.0)
    else {
        suite.note("hpl-all's efficiency is unknown without hpl-solo".into());
        return TestEnd::Completed(detail);
    };
    suite.figure("efficiency", efficiency, "%");
    detail += &format!(", {}% of the solo runs' sum", rounded(efficiency));
    if suite.shares_cores() {
        detail += ", on shared cores";
    }
    if let Some(floor) = floor.filter(|floor| efficiency < *floor) {
        let problem = format!(
            "{}% of the solo runs' sum, and the floor is {floor}",
            rounded(efficiency)
        );
        suite.add_finding(Culprit::Cluster, nodes, problem);
    }
    TestEnd::Completed(detail)
}

fn across(suite: &Suite<'_>) -> Option<(Vec<String>, Problem)> {
    let names = Some(one_network(suite)).filter(|names| names.len() >= 2)?;
    let nodes = Vec::from_iter(
        suite
            .nodes
            .iter()
            .filter(|node| names.contains(&node.capacity.name)),
    );
    let (
        Share {
            ranks,
            mib,
            is_short,
        },
        count,
    ) = (share(suite, &nodes), names.len() as f64);
    // Time grows faster than memory. This takes about four times as long as a solo run.
    let (ranks, mib) = match suite.shares_cores() {
        true => (1, mib.min(SHORT_RUN_MIB / 6.0)),
        false if is_short => (ranks, mib * count.powf(2.0 / 3.0)),
        false => (ranks, mib * count.min((4.0 * count).powf(2.0 / 3.0))),
    };
    let ranks = ranks.saturating_mul(names.len() as u32);
    Some((
        names,
        Problem::new(mib, ranks, suite.request.expected.limits.nb, 1),
    ))
}

/// Sized for the smallest of the nodes, so that all run the same problem.
fn share(suite: &Suite<'_>, nodes: &[&Node]) -> Share {
    // A sandbox's node may claim more cores than there are.
    let cores = nodes
        .iter()
        .map(|node| node.capacity.cores.min(node.seen.online_cpus));
    let ranks = cores.min().unwrap_or(1).max(1);
    let memory = nodes
        .iter()
        .map(|node| node.capacity.memory_mib)
        .min()
        .unwrap_or(0);
    // Slurm takes a node whose memory is not given to have 1 MiB.
    let mib = match memory {
        ..=1 => f64::from(ranks) * SHORT_RUN_MIB,
        _ => memory as f64 * f64::from(suite.request.expected.limits.memory_percent) / 100.0,
    };
    let is_short = suite.request.quick || suite.shares_cores();
    Share {
        mib: if is_short {
            mib.min(f64::from(ranks) * SHORT_RUN_MIB)
        } else {
            mib
        },
        ranks,
        is_short,
    }
}

fn program(suite: &Suite<'_>) -> Option<String> {
    let is_everywhere = |name: &String| {
        suite
            .nodes
            .iter()
            .all(|node| node.seen.programs.contains(name))
    };
    let found = ["xhpl", "hpcc"]
        .map(String::from)
        .into_iter()
        .find(is_everywhere);
    suite.request.expected.limits.xhpl.clone().or(found)
}

fn job(suite: &Suite<'_>, program: &str, nodes: Vec<String>, problem: &Problem) -> Job {
    let per_node = (problem.p * problem.q) as usize / nodes.len().max(1);
    let threads = (suite
        .nodes
        .iter()
        .filter(|node| nodes.contains(&node.capacity.name)))
    .map(|node| node.capacity.threads_per_core);
    let yields = suite.shares_cores() && nodes.len() > 1;
    Job {
        test: suite.test,
        options: vec![
            "--exclusive".into(),
            "--mem=0".into(),
            format!("--ntasks-per-node={per_node}"),
            format!("--cpus-per-task={}", threads.min().unwrap_or(1)),
            suite.mpi_option.clone(),
        ],
        script: include_str!("hpl.sh"),
        args: vec![
            program.into(),
            problem.input(),
            u8::from(yields).to_string(),
        ],
        args_alone: None,
        input: Vec::new(),
        time_limit: problem.time_limit(),
        nodes,
    }
}
