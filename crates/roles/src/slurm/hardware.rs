//! What Slurm is told of a node: what the file declares, else what the machine has.

use std::collections::BTreeMap;

use host::Facts;
use serde::{Deserialize, Serialize};
use spec::{Cluster, Nodeset};

use proto::Platform;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub memory_mib: u64,
    /// The part of `memory_mib` that jobs don't get.
    pub reserved_mib: u64,
    /// Counts by name, such as `gpu:a100`.
    pub gres: BTreeMap<String, u64>,
}

/// A node that has less than the file says.
#[derive(Debug, PartialEq)]
pub struct Shortfall {
    pub nodeset: String,
    pub key: &'static str,
    pub message: String,
    pub help: String,
}

impl Hardware {
    pub(crate) fn of(nodeset: &Nodeset, facts: &Facts) -> Self {
        let real = facts.cpus;
        let (sockets, cores_per_socket, threads_per_core) = match nodeset.cpus {
            Some(cpus) if cpus != real.count() => (1, cpus, 1),
            _ => (real.sockets, real.cores_per_socket, real.threads_per_core),
        };
        // A new kernel leaves a little less memory, and Slurm would drain the node for that.
        let memory_mib = nodeset.memory_mib.unwrap_or(facts.memory_mib / 100 * 99);
        let model = facts
            .gpus
            .first()
            .filter(|first| facts.gpus.iter().all(|model| model == *first));
        let (model, count) = match &nodeset.gpus {
            Some(gpus) => (gpus.model.as_ref(), u64::from(gpus.count)),
            None => (model, facts.gpus.len() as u64),
        };
        let name = model.map_or("gpu".into(), |model| format!("gpu:{model}"));
        let gpus = Some((name, count)).into_iter().filter(|_| count > 0);
        Self {
            sockets,
            cores_per_socket,
            threads_per_core,
            memory_mib,
            reserved_mib: nodeset
                .reserved_memory_mib
                .unwrap_or(usual_reserve(memory_mib)),
            gres: gpus.chain(nodeset.gres.clone()).collect(),
        }
    }

    pub fn cpus(&self) -> u32 {
        self.sockets
            .saturating_mul(self.cores_per_socket)
            .saturating_mul(self.threads_per_core)
    }

    /// The GPUs' model, if it is named, and their number.
    pub fn gpus(&self) -> Option<(Option<&str>, u64)> {
        self.gres
            .iter()
            .find_map(|(name, count)| match name.split_once(':') {
                Some((_, model)) => Some((Some(model), *count)),
                None => (name == "gpu").then_some((None, *count)),
            })
    }

    pub(crate) fn memory_per_cpu_mib(&self) -> u64 {
        (self.memory_mib.saturating_sub(self.reserved_mib) / u64::from(self.cpus().max(1))).max(1)
    }

    /// Whether a job that was placed on `old` may not fit, or be miscounted, on this.
    pub fn disturbs_jobs_of(&self, old: &Self) -> bool {
        let layout = |of: &Self| (of.sockets, of.cores_per_socket, of.threads_per_core);
        let for_jobs = |of: &Self| of.memory_mib.saturating_sub(of.reserved_mib);
        layout(self) != layout(old) || self.gres != old.gres || for_jobs(self) < for_jobs(old)
    }
}

impl std::fmt::Display for Hardware {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} CPUs, {} MiB less {}",
            self.cpus(),
            self.memory_mib,
            self.reserved_mib
        )?;
        self.gres
            .iter()
            .try_for_each(|(name, count)| write!(f, ", {name}:{count}"))
    }
}

/// What to assume of a machine that has never answered: what the file declares, else as `like`.
pub fn guess(nodeset: Option<&Nodeset>, like: &Facts) -> Facts {
    let cpus = nodeset
        .and_then(|set| set.cpus)
        .filter(|cpus| *cpus != like.cpus.count());
    let cpus = cpus.map(|cores_per_socket| host::Cpus {
        sockets: 1,
        cores_per_socket,
        threads_per_core: 1,
        restricted: false,
    });
    Facts {
        hostname: String::new(),
        ssh_host_key: None,
        cpus: cpus.unwrap_or(like.cpus),
        memory_mib: nodeset
            .and_then(|set| set.memory_mib)
            .unwrap_or(like.memory_mib),
        gpu_cards: nodeset
            .and_then(|set| set.gpus.as_ref())
            .map_or(like.gpu_cards, |gpus| gpus.count),
        ..like.clone()
    }
}

/// A twentieth, from 256 MiB to 8 GiB, but no more than a quarter.
fn usual_reserve(memory_mib: u64) -> u64 {
    (memory_mib / 20).clamp(256, 8192).min(memory_mib / 4)
}

/// For each nodeset and key, the first node that falls short.
pub fn shortfalls<'a>(
    cluster: &Cluster,
    platform: &Platform,
    facts: &dyn Fn(&str) -> &'a Facts,
) -> Vec<Shortfall> {
    let mut found = Vec::new();
    for nodeset in &cluster.nodesets {
        let mut check = |key, unit, declared: Option<u64>, has: &dyn Fn(&Facts) -> u64| {
            let least = nodeset
                .nodes
                .iter()
                .map(|node| (has(facts(node)), node))
                .min();
            if let Some((declared, (least, node))) = declared
                .zip(least)
                .filter(|(declared, (least, _))| declared > least)
            {
                found.push(Shortfall {
                    nodeset: nodeset.name.clone(),
                    key,
                    message: format!(
                        "{node} can give {least} {unit}, and this asks for {declared}"
                    ),
                    help: format!("lower `{key}`, or leave it out to go by what each node has"),
                });
            }
        };
        check("memory", "MiB", nodeset.memory_mib, &|facts| {
            facts.memory_mib
        });
        let memory = |facts: &Facts| Hardware::of(nodeset, facts).memory_mib.saturating_sub(1);
        check(
            "reserved_memory",
            "MiB",
            nodeset.reserved_memory_mib,
            &memory,
        );
        // A sandbox's nodes may play at having more.
        let cpus = nodeset.cpus.filter(|_| platform.sandbox.is_none());
        check("cpus", "CPUs", cpus.map(u64::from), &|facts| {
            facts.cpus.count().into()
        });
        let gpus = nodeset.gpus.as_ref().filter(|_| platform.sandbox.is_none());
        check(
            "gpus",
            "GPUs",
            gpus.map(|gpus| gpus.count.into()),
            &|facts| u64::from(facts.gpu_cards).max(facts.gpus.len() as u64),
        );
    }
    found
}
