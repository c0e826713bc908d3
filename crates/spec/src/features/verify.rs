//! `[verify]`: what the acceptance tests demand of the hardware.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::de::DeValue;

use super::Context;
use super::health::unknown_nodeset;
use crate::read::{Named, Scalar, table, wrong_type};
use crate::report::Mistake;
use crate::values::{FilePath, Int, Name, number, string_type};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verify {
    pub xhpl: Option<String>,
    pub nb: u32,
    pub memory_percent: u32,
    /// Each tolerance is a percentage of the typical value among comparable nodes or links.
    pub hpl_tolerance: u32,
    pub bandwidth_tolerance: u32,
    pub latency_tolerance: u32,
    /// In MB/s, and microseconds.
    pub min_bandwidth: Option<f64>,
    pub max_latency: Option<f64>,
    /// `tcp` or `rdma`.
    pub transport: Option<String>,
    pub min_efficiency: Option<f64>,
    pub floors: Floors,
    /// By nodeset, with `floors` filled in as defaults.
    pub nodesets: BTreeMap<String, Floors>,
}

/// The minimum HPL results of one node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Floors {
    pub min_gflops: Option<f64>,
    pub min_peak_share: Option<f64>,
    pub peak_gflops: Option<f64>,
}

impl Default for Verify {
    fn default() -> Self {
        of_table(&VerifyTable::default())
    }
}

/// A number above zero.
#[derive(Clone, Copy, JsonSchema)]
pub struct Positive(f64);

impl Scalar for Positive {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let help = "use a number above zero, with no unit";
        match number(value).ok_or_else(|| wrong_type("a number", value, help))? {
            number if number > 0.0 && number.is_finite() => Ok(Self(number)),
            _ => Err(Mistake::new("the number is out of range", help)),
        }
    }
}

string_type! {
    /// `"tcp"` or `"rdma"`.
    Transport, |text| match text {
        "tcp" | "rdma" => Ok(text.to_owned()),
        _ => Err(Mistake::new("unknown transport", "use \"tcp\" or \"rdma\"")),
    }
}

table! {
    pub struct FloorKeys {
        /// The lowest HPL result allowed on one node, in GFLOPS. Default: no floor.
        pub min_gflops: Option<Positive>,
        /// The lowest HPL result allowed on one node, in per cent of the node's theoretical peak. Default: no floor.
        pub min_peak_share: Option<Positive>,
        /// One node's theoretical peak, in GFLOPS. Default: computed from the node's cores, clock and vector units.
        pub peak_gflops: Option<Positive>,
    }
}

table! {
    pub struct VerifyTable {
        /// The path of the site's HPL program on the nodes. Default: `xhpl` on the nodes' PATH, else `hpcc`.
        pub xhpl: Option<FilePath>,
        /// HPL's block size. Default: `192`.
        pub nb: Option<Int<8, 2048>>,
        /// How much of a node's memory HPL's matrix takes, in per cent. Default: `30`.
        pub memory_percent: Option<Int<1, 90>>,
        /// How many per cent below its nodeset's median a node may be in HPL. Default: `15`.
        pub hpl_tolerance: Option<Int<1, 100>>,
        /// How many per cent less bandwidth a pair of nodes may have than comparable pairs. Default: `40`.
        pub bandwidth_tolerance: Option<Int<1, 100>>,
        /// How many per cent more latency a pair of nodes may have than comparable pairs. Default: `100`.
        pub latency_tolerance: Option<Int<1, 1_000_000_000>>,
        /// The lowest bandwidth allowed between any two nodes, in MB/s. Default: no floor.
        pub min_bandwidth: Option<Positive>,
        /// The highest latency allowed between any two nodes, in microseconds. Default: no ceiling.
        pub max_latency: Option<Positive>,
        /// The transport that MPI must use. Default: any, except TCP on nodes that have an active RDMA port.
        pub transport: Option<Transport>,
        /// The lowest HPL result allowed across all nodes, in per cent of the sum of the single-node results. Default:
        /// no floor.
        pub min_efficiency: Option<Positive>,
        /// Minimum HPL results for each nodeset, in place of the general ones.
        pub nodesets: Named<Name, FloorKeys>,
        ..floors: FloorKeys,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Verify> {
    let table = &context.file.verify;
    for name in table.nodesets.names() {
        if let Some((message, help)) = unknown_nodeset(context, name) {
            (context.report).key(&["verify", "nodesets", name], message, help);
        }
    }
    context.report.has(&["verify"]).then(|| of_table(table))
}

fn of_table(table: &VerifyTable) -> Verify {
    let number = |given: Option<Positive>| given.map(|positive| positive.0);
    let floors = |own: &FloorKeys| Floors {
        min_gflops: number(own.min_gflops.or(table.floors.min_gflops)),
        min_peak_share: number(own.min_peak_share.or(table.floors.min_peak_share)),
        peak_gflops: number(own.peak_gflops.or(table.floors.peak_gflops)),
    };
    Verify {
        xhpl: table.xhpl.as_deref().map(String::from),
        nb: table.nb.map_or(192, Int::u32),
        memory_percent: table.memory_percent.map_or(30, Int::u32),
        hpl_tolerance: table.hpl_tolerance.map_or(15, Int::u32),
        bandwidth_tolerance: table.bandwidth_tolerance.map_or(40, Int::u32),
        latency_tolerance: table.latency_tolerance.map_or(100, Int::u32),
        min_bandwidth: number(table.min_bandwidth),
        max_latency: number(table.max_latency),
        transport: table.transport.as_deref().map(String::from),
        min_efficiency: number(table.min_efficiency),
        floors: floors(&table.floors),
        nodesets: (table.nodesets.iter())
            .map(|(name, own)| (name.into(), floors(own)))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn a_nodesets_floors_lie_over_the_general_ones() {
        let file = "[verify]\nmin_gflops = 9\nmin_peak_share = 50\nnodesets.cpu.min_gflops = '2.5'";
        let own = cluster(file).verify.unwrap().nodesets["cpu"];
        assert_eq!(
            (own.min_gflops, own.min_peak_share),
            (Some(2.5), Some(50.0))
        );
    }

    #[test]
    fn senseless_floors_are_refused() {
        refused("[verify]\nmin_gflops = nan #!!", "out of range");
        refused("[verify]\ntransport = 'ib' #!!", "unknown transport");
        refused("[verify.nodesets.gpu] #!!", "no nodeset");
    }
}
