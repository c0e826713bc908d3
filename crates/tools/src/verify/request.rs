//! What to test, and what to expect of it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spec::features::verify::Verify;
use spec::{Cluster, Origin};

/// Enough to show a broken name service, and few enough for a command line.
const USERS_LOOKED_UP: usize = 100;
const NETWORK_FILE_SYSTEMS: [&str; 6] = ["nfs", "nfs4", "lustre", "ceph", "gpfs", "beegfs"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Test {
    Smoke,
    Pingpong,
    Pingmatrix,
    HplSolo,
    HplAll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pace {
    /// In turn if the nodes are containers, which share their host's cores.
    Auto,
    Together,
    InTurn,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// Empty means every test.
    pub tests: Vec<Test>,
    pub partition: Option<String>,
    /// Empty means the powered-on nodes of the reservation or the partition.
    pub nodes: Vec<String>,
    pub reservation: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    /// For `srun --mpi`.
    pub mpi: Option<String>,
    pub quick: bool,
    pub drain: bool,
    pub pace: Pace,
    /// How long a job may wait in the queue.
    pub wait: Duration,
    /// How long a node may send no heartbeat before it counts as hung: `--patience`.
    pub patience: Duration,
    /// Replaces the time limit that each test works out.
    pub time_limit: Option<Duration>,
    pub expected: Expected,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Expected {
    pub limits: Verify,
    /// Each mount point, with the machine that has it as a plain folder.
    pub shares: Vec<(String, Option<String>)>,
    pub users: Vec<(String, u32)>,
    /// By node.
    pub nodesets: BTreeMap<String, String>,
}

impl Test {
    pub const ALL: [Self; 5] = [
        Self::Smoke,
        Self::Pingpong,
        Self::Pingmatrix,
        Self::HplSolo,
        Self::HplAll,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Smoke => "smoke",
            Self::Pingpong => "pingpong",
            Self::Pingmatrix => "pingmatrix",
            Self::HplSolo => "hpl-solo",
            Self::HplAll => "hpl-all",
        }
    }
}

impl Request {
    /// Every test, on the default partition.
    pub fn new(expected: Expected) -> Self {
        Self {
            tests: Vec::new(),
            partition: None,
            nodes: Vec::new(),
            reservation: None,
            account: None,
            qos: None,
            mpi: None,
            quick: false,
            drain: false,
            pace: Pace::Auto,
            wait: Duration::from_secs(600),
            patience: Duration::from_secs(120),
            time_limit: None,
            expected,
        }
    }

    /// The smoke test always runs, since the others go by what it finds.
    pub(super) fn wants(&self, test: Test) -> bool {
        test == Test::Smoke || self.tests.is_empty() || self.tests.contains(&test)
    }
}

impl Expected {
    pub fn of(cluster: &Cluster) -> Self {
        let share = |share: &spec::Share| match &share.origin {
            Origin::Served { server, directory } if *directory == share.path => {
                (share.path.clone(), Some(server.clone()))
            }
            _ => (share.path.clone(), None),
        };
        let users = cluster.users.iter().take(USERS_LOOKED_UP);
        let nodesets = (cluster.nodesets.iter()).flat_map(|set| {
            set.nodes
                .iter()
                .map(|node| (node.clone(), set.name.clone()))
        });
        Self {
            limits: cluster.verify.clone().unwrap_or_default(),
            shares: cluster.shares.iter().map(share).collect(),
            users: users.map(|user| (user.name.clone(), user.uid)).collect(),
            nodesets: nodesets.collect(),
        }
    }

    /// With no cluster file: nodes should have the caller's home, if this host has it over the network.
    pub fn of_caller() -> Self {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let mounts = host::disk::read_text("/proc/self/mounts").unwrap_or_default();
        let share = mounts.lines().rev().find_map(|line| {
            let [_, path, kind, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            (NETWORK_FILE_SYSTEMS.contains(&kind) && home.as_ref()?.starts_with(path))
                .then(|| (path.to_owned(), None))
        });
        Self {
            shares: Vec::from_iter(share),
            ..Self::default()
        }
    }
}
