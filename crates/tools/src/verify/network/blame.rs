//! From every pair's figures to the switches, nodes and links that explain the slow ones.

use proto::health::{Culprit, Finding};
use spec::features::verify::Verify;

use super::MAX_RECHECKS;
use super::matrix::{Cell, Matrix};
use super::racks::Racks;
use crate::verify::suite::finding;
use crate::verify::{Test, counted, quantile, rounded};
use slurm::hostlist::short_list;

/// How often a pair must be slow alone before it counts.
const TIMES_ALONE: u8 = 2;
/// How many pairs one job measures again: of one node, and in all.
const SUSPECTS_PER_NODE: usize = 8;
const SUSPECTS: usize = 1000;
const LINKS_NAMED: usize = 100;

#[derive(Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
}

/// The typical figures of a class of pairs, and the limits beyond which a pair is slow.
#[derive(Clone, Copy)]
struct Baseline {
    latency: f32,
    bandwidth: f32,
    max_latency: f32,
    min_bandwidth: f32,
}

struct FaultFinder<'a> {
    matrix: &'a Matrix,
    racks: &'a Racks,
    /// By class.
    baselines: &'a [Baseline],
    /// By node: a finding explains all its pairs.
    is_explained: Vec<bool>,
    findings: Vec<Finding>,
}

/// `measure_alone` measures pairs again, and says whether it could.
pub fn analyze(
    matrix: &mut Matrix,
    racks: &Racks,
    limits: &Verify,
    mut measure_alone: impl FnMut(&mut Matrix, &[(usize, usize)]) -> bool,
) -> Verdict {
    let mut verdict = Verdict::default();
    let missed = matrix
        .medians()
        .and_then(|(latency, bandwidth)| floor_missed(latency, bandwidth, limits));
    let baselines = baselines(matrix, racks, limits, missed.is_none());
    verdict.findings.extend(missed.map(|problem| {
        let problem = format!("the typical pair has {problem}");
        finding(
            Test::Pingmatrix,
            Culprit::Cluster,
            matrix.names.clone(),
            problem,
        )
    }));
    let mut rechecks_left = MAX_RECHECKS;
    let (findings, unsettled) = loop {
        let (findings, mut unsettled) = FaultFinder::new(matrix, racks, &baselines).judge();
        let count = unsettled.len();
        // A pair that the remaining rechecks could not confirm is skipped.
        unsettled.retain(|(.., cell)| usize::from(TIMES_ALONE - cell.times_alone) <= rechecks_left);
        let suspects = choose(&unsettled, matrix.names.len());
        if suspects.is_empty() {
            break (findings, count);
        }
        rechecks_left = if measure_alone(matrix, &suspects) {
            rechecks_left - 1
        } else {
            0
        };
    };
    verdict.findings.extend(findings);
    if unsettled > 0 {
        let pairs = counted(unsettled, "pair");
        verdict.notes.push(format!(
            "{pairs} were slow beside others, and were not measured again alone"
        ));
    }
    if racks.are_inferred && racks.names.len() > 1 {
        let groups = racks.names.len();
        verdict.notes.push(format!(
            "Slurm has no topology, so {groups} racks were inferred from the measurements"
        ));
    }
    verdict
}

pub fn floor_missed(latency: f32, bandwidth: f32, limits: &Verify) -> Option<String> {
    let low = (limits
        .min_bandwidth
        .filter(|least| f64::from(bandwidth) < *least))
    .map(|least| format!("{} MB/s, and the floor is {least}", rounded(bandwidth)));
    let high = (limits.max_latency.filter(|most| f64::from(latency) > *most)).map(|most| {
        format!(
            "a latency of {} us, and the limit is {most}",
            rounded(latency)
        )
    });
    low.or(high)
}

/// The better quartile is the baseline, since one bad node of three, or one bad rack of three, slows most pairs.
fn baselines(matrix: &Matrix, racks: &Racks, limits: &Verify, has_floors: bool) -> Vec<Baseline> {
    let mut classes = vec![(Vec::new(), Vec::new()); racks.class_count];
    for (a, b, cell) in matrix.pairs() {
        let (latencies, bandwidths) = &mut classes[racks.class(a, b)];
        latencies.push(cell.latency);
        bandwidths.push(cell.bandwidth);
    }
    let floor = |given: Option<f64>| given.filter(|_| has_floors).map(|limit| limit as f32);
    let baseline = |(mut latencies, mut bandwidths): (Vec<f32>, Vec<f32>)| {
        let latency = quantile(&mut latencies, 0.2).unwrap_or_default();
        let bandwidth = quantile(&mut bandwidths, 0.8).unwrap_or_default();
        let max_latency = latency * (1.0 + limits.latency_tolerance as f32 / 100.0);
        let min_bandwidth = bandwidth * (1.0 - limits.bandwidth_tolerance as f32 / 100.0);
        Baseline {
            max_latency: max_latency.min(floor(limits.max_latency).unwrap_or(f32::MAX)),
            min_bandwidth: min_bandwidth.max(floor(limits.min_bandwidth).unwrap_or(0.0)),
            latency,
            bandwidth,
        }
    };
    classes.into_iter().map(baseline).collect()
}

/// The first few pairs of each node, which are enough to tell whether that node is faulty.
fn choose(unsettled: &[(usize, usize, Cell)], nodes: usize) -> Vec<(usize, usize)> {
    let mut taken = vec![0; nodes];
    let has_room = |&(a, b): &(usize, usize)| {
        let fits = taken[a].max(taken[b]) < SUSPECTS_PER_NODE;
        taken[a] += usize::from(fits);
        taken[b] += usize::from(fits);
        fits
    };
    let pairs = unsettled.iter().map(|(a, b, _)| (*a, *b));
    pairs.filter(has_room).take(SUSPECTS).collect()
}

impl Baseline {
    fn is_slow(&self, cell: Cell) -> bool {
        cell.latency > self.max_latency || cell.bandwidth < self.min_bandwidth
    }

    fn is_halfway(&self, cell: Cell) -> bool {
        self.is_slow(cell)
            || cell.latency > self.latency.midpoint(self.max_latency)
            || cell.bandwidth < self.bandwidth.midpoint(self.min_bandwidth)
    }

    fn describe(&self, cell: Cell) -> String {
        let figure = |own: f32, unit, usual: f32, limit: f32| {
            let [own, usual, limit] = [own, usual, limit].map(rounded);
            format!("{own} {unit} (usual {usual}, limit {limit})")
        };
        let low = (cell.bandwidth < self.min_bandwidth)
            .then(|| figure(cell.bandwidth, "MB/s", self.bandwidth, self.min_bandwidth));
        let high = (cell.latency > self.max_latency)
            .then(|| figure(cell.latency, "us", self.latency, self.max_latency));
        Vec::from_iter(low.into_iter().chain(high)).join(" and ")
    }
}

impl<'a> FaultFinder<'a> {
    fn new(matrix: &'a Matrix, racks: &'a Racks, baselines: &'a [Baseline]) -> Self {
        Self {
            is_explained: vec![false; matrix.names.len()],
            findings: Vec::new(),
            matrix,
            racks,
            baselines,
        }
    }

    fn baseline(&self, a: usize, b: usize) -> &Baseline {
        &self.baselines[self.racks.class(a, b)]
    }

    /// The findings, and the slow pairs that are neither confirmed nor explained, the most urgent first.
    fn judge(mut self) -> (Vec<Finding>, Vec<(usize, usize, Cell)>) {
        let pairs = self.matrix.pairs();
        let mut slow =
            Vec::from_iter(pairs.filter(|(a, b, cell)| self.baseline(*a, *b).is_slow(*cell)));
        let mut counts = vec![0usize; self.matrix.names.len()];
        for (a, b, _) in slow
            .iter()
            .filter(|(.., cell)| cell.times_alone >= TIMES_ALONE)
        {
            counts[*a] += 1;
            counts[*b] += 1;
        }
        self.blame_switches(&counts);
        self.blame_nodes(&counts);
        slow.retain(|(a, b, _)| !self.is_explained[*a] && !self.is_explained[*b]);
        let badness = |(a, b, cell): &(usize, usize, Cell)| {
            let baseline = self.baseline(*a, *b);
            (cell.latency / baseline.max_latency).max(baseline.min_bandwidth / cell.bandwidth)
        };
        slow.sort_by(|x, y| {
            (y.2.times_alone.cmp(&x.2.times_alone)).then(badness(y).total_cmp(&badness(x)))
        });
        let unsettled =
            slow.split_off(slow.partition_point(|pair| pair.2.times_alone >= TIMES_ALONE));
        for (a, b, cell) in slow.iter().take(LINKS_NAMED) {
            let problem = format!(
                "{}, also when measured alone",
                self.baseline(*a, *b).describe(*cell)
            );
            self.find(Culprit::Link, &[*a, *b], problem);
        }
        if slow.len() > LINKS_NAMED {
            let problem = format!("{} more links are slow", slow.len() - LINKS_NAMED);
            self.find(Culprit::Cluster, &[], problem);
        }
        (self.findings, unsettled)
    }

    /// From the top of the tree, so that a slow uplink is not blamed on each rack beneath it.
    fn blame_switches(&mut self, confirmed: &[usize]) {
        for (name, inside) in &self.racks.switches {
            let is_open = |node: &usize| !self.is_explained[*node];
            if inside
                .iter()
                .filter(|index| is_open(index) && confirmed[**index] > 0)
                .count()
                < 2
            {
                continue;
            }
            let all = 0..confirmed.len();
            let outside =
                Vec::from_iter(all.filter(|index| is_open(index) && !inside.contains(index)));
            let pairs = (inside.iter()).flat_map(|a| outside.iter().map(move |b| (*a, *b)));
            if let Some(figures) = self
                .figures_if_faulty(pairs, 0.8)
                .filter(|_| outside.len() > 1)
            {
                let names = Vec::from_iter(inside.iter().map(|index| &self.matrix.names[*index]));
                let problem = format!(
                    "traffic between {} and the rest is slow: {figures}",
                    short_list(&names)
                );
                self.find(Culprit::Switch, inside, problem).subject = format!("switch {name}");
                inside
                    .iter()
                    .for_each(|index| self.is_explained[*index] = true);
            }
        }
    }

    fn blame_nodes(&mut self, confirmed: &[usize]) {
        let mut nodes = Vec::from_iter((0..confirmed.len()).filter(|index| confirmed[*index] > 1));
        nodes.sort_by_key(|index| std::cmp::Reverse(confirmed[*index]));
        nodes.retain(|index| !self.is_explained[*index]);
        for node in nodes {
            let peers = (0..confirmed.len()).filter(|index| !self.is_explained[*index]);
            let pairs = peers.map(|peer| (node, peer));
            // The latency that the node adds may be too small to see across racks.
            let near =
                (pairs.clone()).filter(|(a, b)| self.racks.rack_of[*a] == self.racks.rack_of[*b]);
            if let Some(figures) = self
                .figures_if_faulty(pairs, 0.5)
                .or_else(|| self.figures_if_faulty(near, 0.5))
            {
                self.find(
                    Culprit::Node,
                    &[node],
                    format!("the node is slow to most other nodes: {figures}"),
                );
                self.is_explained[node] = true;
            }
        }
    }

    /// A typical pair's figures, if more than this share of the pairs are at least halfway to slow, also when measured
    /// alone.
    fn figures_if_faulty(
        &self,
        pairs: impl Iterator<Item = (usize, usize)>,
        share: f64,
    ) -> Option<String> {
        let (mut all, mut leaning, mut alone, mut leaning_alone) = (0u32, 0u32, 0u32, 0u32);
        let mut confirmed = Vec::new();
        for (a, b) in pairs {
            let Some(cell) = self.matrix.get(a, b) else {
                continue;
            };
            let (baseline, was_alone) = (self.baseline(a, b), cell.times_alone > 0);
            all += 1;
            leaning += u32::from(baseline.is_halfway(cell));
            alone += u32::from(was_alone);
            leaning_alone += u32::from(was_alone && baseline.is_halfway(cell));
            if cell.times_alone >= TIMES_ALONE && baseline.is_slow(cell) {
                confirmed.push((baseline, cell));
            }
        }
        let is_most = |part, whole| f64::from(part) > f64::from(whole) * share;
        let is_faulty =
            confirmed.len() > 1 && is_most(leaning, all) && is_most(leaning_alone, alone);
        let (baseline, cell) = confirmed.get(confirmed.len() / 2).filter(|_| is_faulty)?;
        Some(baseline.describe(*cell))
    }

    fn find(&mut self, culprit: Culprit, nodes: &[usize], problem: String) -> &mut Finding {
        let names = nodes.iter().map(|index| self.matrix.names[*index].clone());
        (self.findings).push_mut(finding(Test::Pingmatrix, culprit, names.collect(), problem))
    }
}
