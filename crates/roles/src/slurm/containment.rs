//! Which limits the nodes' kernels let Slurm enforce, and which they don't.

use host::Cgroups;
use serde::{Deserialize, Serialize};

use crate::Inputs;

pub struct Containment {
    /// What all nodes have. `V2` also stands for a mix, which slurmd sorts out on each node.
    pub cgroups: Cgroups,
    /// A node that declares more CPUs than it may use, so that jobs can't be pinned to cores.
    pub oversized_node: Option<String>,
    lacks_memlock: bool,
}

/// A production default that a cluster does without.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limitation {
    pub what: String,
    pub why: String,
}

impl Limitation {
    pub(crate) fn new(what: impl Into<String>, why: impl Into<String>) -> Self {
        let (what, why) = (what.into(), why.into());
        Self { what, why }
    }
}

impl Containment {
    pub fn of(inputs: &Inputs<'_>) -> Self {
        let nodesets = inputs.cluster.nodesets.iter();
        let nodes = nodesets.flat_map(|set| {
            set.nodes
                .iter()
                .map(move |node| (set, node, (inputs.facts)(node)))
        });
        let mut kinds = nodes.clone().map(|(.., facts)| &facts.cgroups);
        let first = kinds.clone().next().unwrap_or(&Cgroups::V2);
        let cgroups = match kinds.clone().any(|kind| *kind == Cgroups::Missing) {
            true => Cgroups::Missing,
            false if kinds.all(|kind| kind == first) => first.clone(),
            false => Cgroups::V2,
        };
        let oversized_node = nodes
            .clone()
            .find(|(set, _, facts)| facts.cpus.restricted || set.cpus > Some(facts.cpus.count()))
            .map(|(_, node, _)| node.clone());
        Self {
            cgroups,
            oversized_node,
            lacks_memlock: nodes.clone().any(|(.., facts)| !facts.unlimited_memlock),
        }
    }

    pub fn has_cgroups(&self) -> bool {
        self.cgroups != Cgroups::Missing
    }

    pub fn pins_cores(&self) -> bool {
        self.has_cgroups() && self.oversized_node.is_none()
    }

    pub fn limitations(&self, inputs: &Inputs<'_>) -> Vec<Limitation> {
        let mut all = Vec::new();
        let mut add = |what: &str, why: &str| all.push(Limitation::new(what, why));
        const CORES: &str = "cores are scheduled but not enforced";
        if !self.has_cgroups() {
            let why = "the nodes have no cpuset and memory cgroup controllers";
            add(CORES, why);
            add(
                "memory is only polled, so a job is killed some seconds after it exceeds its limit",
                why,
            );
            add(
                "an SSH session on a node needs a job, but outlives the job",
                why,
            );
        } else if let Some(node) = &self.oversized_node {
            add(
                CORES,
                &format!("{node} claims CPUs that this machine can't give it"),
            );
        }
        if let Some(why) = inputs.lack_of_pmix() {
            add(
                "Open MPI's programs start only with `mpirun`, not with `srun`",
                &why,
            );
        }
        if self.lacks_memlock {
            add(
                "locked memory is limited",
                "this machine may not raise its limit (no CAP_SYS_RESOURCE)",
            );
        }
        if inputs.platform.sandbox.is_some()
            && inputs
                .cluster
                .nodesets
                .iter()
                .any(|set| set.gpus.as_ref().is_some_and(|gpus| gpus.count > 0))
        {
            add(
                "GPUs are scheduled but can't compute",
                "a sandbox's GPUs are placeholder device files",
            );
        }
        all
    }
}
