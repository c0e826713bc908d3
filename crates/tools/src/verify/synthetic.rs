//! Made-up results with planted faults, to try the analysis and the report at sizes that no sandbox has.
//!
//! Only the tests here and `examples/verify-bench.rs` use this module, so the linker leaves it out of `slurmyard`.

use proto::health::{Outcome, RunSummary, TestResult};
use slurm::client::benchmarks::Switch;
use spec::features::verify::Verify;

use super::hpl::peers::Peers;
use super::network::{blame, matrix::Matrix, racks::Racks};
use super::report::{self, HeatMap, Plots};

#[derive(Clone, Default)]
pub struct Site {
    pub nodes: usize,
    pub racks: usize,
    /// Slurm has the racks as switches.
    pub knows_topology: bool,
    pub seed: u64,
    /// Nodes with half their bandwidth, with 2 us more latency, and 30% slower in HPL.
    pub narrow_nodes: Vec<usize>,
    pub late_nodes: Vec<usize>,
    pub weak_nodes: Vec<usize>,
    /// Pairs with 40% of their bandwidth, the lower index first.
    pub narrow_links: Vec<(usize, usize)>,
    /// A rack with a third of its bandwidth to the others.
    pub narrow_rack: Option<usize>,
}

impl Site {
    /// With two faults of each kind, but no bad rack. It needs 16 nodes.
    pub fn faulty(nodes: usize, racks: usize) -> Self {
        let at = |percent: usize| nodes * percent / 100;
        Self {
            knows_topology: true,
            narrow_nodes: vec![at(8), at(63)],
            late_nodes: vec![at(37), at(90)],
            weak_nodes: vec![at(21), at(77)],
            narrow_links: vec![(at(14), at(81)), (at(52), at(70))],
            nodes,
            racks,
            ..Self::default()
        }
    }

    /// From 0 to 1, by SplitMix64.
    fn dice(&mut self) -> f32 {
        self.seed = self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.seed ^ (self.seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 40) as f32 / (1 << 24) as f32
    }

    /// About 1, with a standard deviation of 4%.
    fn noise(&mut self) -> f32 {
        1.0 + (self.dice() + self.dice() + self.dice() - 1.5) * 0.08
    }

    fn rack(&self, node: usize) -> usize {
        node * self.racks / self.nodes
    }

    /// Another rack is farther than the tolerances allow a fault to be, and one pair in 200 meets contention.
    fn measure(&mut self, a: usize, b: usize, is_alone: bool) -> (f32, f32) {
        let is_far = self.rack(a) != self.rack(b);
        let (mut latency, mut bandwidth) = if is_far {
            (2.4, 6500.0)
        } else {
            (1.1, 12_000.0)
        };
        let touches = |nodes: &[usize]| nodes.contains(&a) || nodes.contains(&b);
        latency += if touches(&self.late_nodes) { 2.0 } else { 0.0 };
        let is_cut_off = [a, b]
            .iter()
            .any(|node| Some(self.rack(*node)) == self.narrow_rack);
        for (applies, factor) in [
            (touches(&self.narrow_nodes), 0.5),
            (self.narrow_links.contains(&(a, b)), 0.4),
            (is_far && is_cut_off, 0.33),
            (
                !is_alone && self.dice() < 1.0 / self.nodes.max(200) as f32,
                0.45,
            ),
        ] {
            bandwidth *= if applies { factor } else { 1.0 };
        }
        (latency * self.noise(), bandwidth * self.noise())
    }

    /// The summary, and the report.
    pub fn verify(mut self) -> (RunSummary, String) {
        let (limits, nodes) = (Verify::default(), self.nodes);
        let mut matrix = Matrix::new(Vec::from_iter((0..nodes).map(|node| format!("n{node}"))));
        for (a, b) in (0..nodes).flat_map(|b| (0..b).map(move |a| (a, b))) {
            matrix.record(a, b, self.measure(a, b, false), false);
        }
        let switches = (0..self.racks)
            .filter(|_| self.knows_topology)
            .map(|rack| Switch {
                name: format!("rack{rack}"),
                is_block: false,
                nodes: ((0..nodes)
                    .filter(|node| self.rack(*node) == rack)
                    .map(|node| format!("n{node}")))
                .collect(),
            });
        let racks = Racks::new(&matrix, &Vec::from_iter(switches), &vec![(); nodes]);
        let mut verdict = blame::analyze(&mut matrix, &racks, &limits, |matrix, suspects| {
            for (a, b) in suspects {
                matrix.record(*a, *b, self.measure(*a, *b, true), true);
            }
            true
        });
        let speed = |(node, name): (usize, &String)| {
            let usual = if self.weak_nodes.contains(&node) {
                1400.0
            } else {
                2000.0
            };
            (name.clone(), usual * f64::from(self.noise()))
        };
        let peers = Peers {
            name: "cpu".into(),
            peak_gflops: None,
            floors: limits.floors,
            tolerance: limits.hpl_tolerance,
            gflops: matrix.names.iter().enumerate().map(speed).collect(),
        };
        verdict.findings.extend(peers.findings());
        let tests = ["pingmatrix", "hpl-solo"].map(|name| TestResult {
            outcome: match verdict.findings.iter().any(|finding| finding.test == name) {
                true => Outcome::Failed,
                false => Outcome::Passed,
            },
            name: name.into(),
            detail: "nothing: these figures are made up".into(),
            seconds: 0.0,
        });
        let summary = RunSummary {
            id: "none".into(),
            cluster: "synthetic".into(),
            partition: "all".into(),
            passed: verdict.findings.is_empty(),
            nodes: slurm::hostlist::fold(&matrix.names),
            tests: tests.into(),
            findings: verdict.findings,
            notes: verdict.notes,
            ..RunSummary::default()
        };
        let plots = Plots {
            curve: None,
            heat_map: Some(HeatMap { matrix, racks }),
            peers: vec![peers],
        };
        let html = report::html(&summary, &plots);
        (summary, html)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(site: Site) -> Vec<String> {
        let mut found = Vec::from_iter(
            site.verify()
                .0
                .findings
                .into_iter()
                .map(|finding| finding.subject),
        );
        found.sort();
        found
    }

    fn healthy(nodes: usize, racks: usize, knows_topology: bool, seed: u64) -> Site {
        Site {
            nodes,
            racks,
            knows_topology,
            seed,
            ..Site::default()
        }
    }

    #[test]
    fn of_224_nodes_every_planted_fault_is_found_and_no_rack_is_one() {
        let planted = [
            "link n116 - n156",
            "link n31 - n181",
            "node n141",
            "node n17",
            "node n172",
            "node n201",
            "node n47",
            "node n82",
        ];
        for (seed, knows_topology) in (0..6).map(|seed| (seed, seed % 2 == 0)) {
            let site = Site {
                seed,
                knows_topology,
                ..Site::faulty(224, 4)
            };
            assert_eq!(blamed(site), planted, "seed {seed}");
            assert_eq!(
                blamed(healthy(224, 4, knows_topology, seed)),
                [""; 0],
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_slow_uplink_is_laid_to_its_switch_and_not_to_its_nodes() {
        let site = Site {
            narrow_rack: Some(2),
            narrow_nodes: vec![3],
            ..healthy(224, 4, true, 0)
        };
        assert_eq!(blamed(site), ["node n3", "switch rack2"]);
    }

    #[test]
    fn a_node_is_told_from_a_link_in_small_clusters_too() {
        for (nodes, racks, knows_topology) in [
            (3, 1, false),
            (4, 1, false),
            (8, 2, true),
            (12, 2, false),
            (30, 3, false),
        ] {
            let site = healthy(nodes, racks, knows_topology, 1);
            assert_eq!(blamed(site.clone()), [""; 0], "{nodes} nodes");
            let (narrow_nodes, narrow_links) = (vec![1], vec![(0, 2)]);
            assert_eq!(
                blamed(Site {
                    narrow_nodes,
                    ..site.clone()
                }),
                ["node n1"],
                "{nodes} nodes"
            );
            assert_eq!(
                blamed(Site {
                    narrow_links,
                    ..site
                }),
                ["link n0 - n2"],
                "{nodes} nodes"
            );
        }
    }
}
