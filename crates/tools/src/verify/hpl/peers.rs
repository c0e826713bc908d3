//! Nodes that should be equally fast, and those among them that are not.

use proto::health::{Culprit, Finding};
use spec::features::verify::Floors;

use crate::verify::suite::finding;
use crate::verify::{Test, quantile, rounded};

pub struct Peers {
    pub name: String,
    /// Of one node.
    pub peak_gflops: Option<f64>,
    pub floors: Floors,
    /// In per cent of the median.
    pub tolerance: u32,
    /// Each node's best.
    pub gflops: Vec<(String, f64)>,
}

impl Peers {
    /// With an even count, the upper value, so that the slower of two nodes is compared with the faster.
    pub fn median(&self) -> Option<f64> {
        let mut all = Vec::from_iter(self.gflops.iter().map(|(_, gflops)| *gflops as f32));
        quantile(&mut all, 0.5).map(f64::from)
    }

    pub fn peak_share(&self) -> Option<f64> {
        Some(self.median()? / self.peak_gflops? * 100.0)
    }

    fn floor(&self) -> f64 {
        let of_peak = self.floors.min_peak_share.zip(self.peak_gflops);
        let of_peak = of_peak.map_or(0.0, |(share, peak)| peak * share / 100.0);
        of_peak.max(self.floors.min_gflops.unwrap_or(0.0))
    }

    fn are_all_weak(&self) -> bool {
        self.gflops.len() > 1 && self.median().is_some_and(|median| median < self.floor())
    }

    /// Below this, a node is at fault itself.
    pub fn limit(&self) -> f64 {
        let of_median = self.median().unwrap_or(0.0) * (1.0 - f64::from(self.tolerance) / 100.0);
        of_median.max(if self.are_all_weak() {
            0.0
        } else {
            self.floor()
        })
    }

    pub fn weak(&self) -> impl Iterator<Item = &(String, f64)> {
        let limit = self.limit();
        self.gflops
            .iter()
            .filter(move |(_, gflops)| *gflops < limit)
    }

    pub fn findings(&self) -> Vec<Finding> {
        let (name, median, floor) = (&self.name, self.median().unwrap_or(0.0), self.floor());
        let of_node = |(node, gflops): &(String, f64)| {
            let against = match *gflops < floor && !self.are_all_weak() {
                true => format!("and the floor is {}", rounded(floor)),
                false => format!(
                    "{:.0}% below the median of {name}, {}",
                    100.0 - gflops / median * 100.0,
                    rounded(median)
                ),
            };
            let problem = format!("{} GFLOPS, {against}", rounded(*gflops));
            finding(Test::HplSolo, Culprit::Node, vec![node.clone()], problem)
        };
        let of_all = self.are_all_weak().then(|| {
            let nodes = self.gflops.iter().map(|(node, _)| node.clone()).collect();
            let [median, floor] = [median, floor].map(rounded);
            let problem =
                format!("the median of {name} is {median} GFLOPS, and the floor is {floor}");
            finding(Test::HplSolo, Culprit::Cluster, nodes, problem)
        });
        of_all.into_iter().chain(self.weak().map(of_node)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(gflops: &[f64], min_peak_share: Option<f64>) -> Vec<String> {
        let peers = Peers {
            name: "cpu".into(),
            peak_gflops: Some(200.0),
            floors: Floors {
                min_peak_share,
                ..Floors::default()
            },
            tolerance: 15,
            gflops: (gflops
                .iter()
                .zip(1..)
                .map(|(gflops, number)| (format!("n{number}"), *gflops)))
            .collect(),
        };
        peers
            .findings()
            .into_iter()
            .map(|finding| finding.subject)
            .collect()
    }

    #[test]
    fn the_weak_are_named_however_weak_or_strong_the_others_are() {
        assert_eq!(blamed(&[100.0, 70.0], None), ["node n2"]);
        assert_eq!(
            blamed(&[1.0, 98.0, 80.0, 100.0, 900.0], None),
            ["node n1", "node n3"]
        );
    }

    #[test]
    fn a_floor_that_most_miss_is_the_clusters_fault() {
        assert_eq!(blamed(&[100.0, 101.0, 95.0], Some(49.0)), ["node n3"]);
        assert_eq!(blamed(&[100.0, 101.0, 95.0], Some(70.0)), ["nodes n[1-3]"]);
    }
}
