//! What `verify` asks Slurm: the nodes' hardware, the partitions' limits, the topology and the controller's time.

use super::records::{Format, hosts, number, present, scontrol_records, scontrol_value};
use super::{Client, NodeState, Result, unexpected};

/// What a job can have of a node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Capacity {
    pub name: String,
    pub cores: u32,
    pub threads_per_core: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    pub partitions: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionTerms {
    pub name: String,
    pub is_default: bool,
    pub is_up: bool,
    pub max_minutes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Switch {
    pub name: String,
    /// Of the block topology, where a job may span blocks that nothing joins.
    pub is_block: bool,
    /// All that are beneath it.
    pub nodes: Vec<String>,
}

impl Client<'_> {
    pub fn capacities(&self) -> Result<Vec<Capacity>> {
        let reply = self.run_checked(&["scontrol", "--all", "--oneliner", "show", "nodes"])?;
        reply.parse(|text| {
            scontrol_records(text, "NodeName=", "No nodes in the system")?
                .map(capacity)
                .collect()
        })
    }

    pub fn partition_terms(&self) -> Result<Vec<PartitionTerms>> {
        let read = |[name, state, limit]: [&str; 3]| {
            let limit = crate::parse_duration(limit).ok();
            Ok(PartitionTerms {
                name: name.trim_end_matches('*').into(),
                is_default: name.ends_with('*'),
                is_up: state == "up",
                max_minutes: limit.map(|time| time.as_secs() / 60),
            })
        };
        self.records(&["sinfo"], Format::Letters, ["%P", "%a", "%l"], read)
    }

    /// Empty if Slurm knows no topology.
    pub fn switches(&self) -> Result<Vec<Switch>> {
        // Releases differ in whether having none is a failure.
        self.run(&["scontrol", "show", "topology"])?.parse(|text| {
            let switch = |line: &str| {
                let name = scontrol_value(line, "SwitchName").or(scontrol_value(line, "BlockName"));
                let (name, nodes) = (name.ok()?.into(), scontrol_value(line, "Nodes").ok()?);
                let is_block = line.starts_with("BlockName=");
                Some(hosts(nodes).map(|nodes| Switch {
                    name,
                    is_block,
                    nodes,
                }))
            };
            text.lines().filter_map(switch).collect()
        })
    }

    /// A key of the running configuration.
    pub fn config_value(&self, key: &str) -> Result<Option<String>> {
        let reply = self.run_checked(&["scontrol", "show", "config"])?;
        let value = reply.output.stdout.lines().find_map(|line| {
            let (name, value) = line.split_once('=')?;
            (name.trim() == key).then(|| value.trim())
        });
        Ok(value.and_then(present).map(String::from))
    }

    /// What `srun --mpi` takes.
    pub fn mpi_plugins(&self) -> Result<Vec<String>> {
        let output = self.run_checked(&["srun", "--mpi=list"])?.output;
        let lines = output.stdout.lines().chain(output.stderr.lines());
        let names = lines.map(|line| line.trim_start_matches("srun:").trim());
        Ok(names
            .filter(|name| !name.contains(' '))
            .map(String::from)
            .collect())
    }

    pub fn cancel_job(&self, id: &str) -> Result<()> {
        self.run_checked(&["scancel", "--quiet", id]).map(drop)
    }

    /// The ids of the caller's jobs of this name that accounting has, from the last day.
    pub fn accounted_jobs(&self, name: &str) -> Result<Vec<String>> {
        let argv = ["sacct", "-nPX", "-Snow-1days", "-oJobIDRaw", "--name", name];
        let reply = self.run_checked(&argv)?;
        Ok(reply.output.stdout.lines().map(String::from).collect())
    }

    /// One node's state and reason. `None` if it is in no partition.
    pub fn standing(&self, node: &str) -> Result<Option<(NodeState, String)>> {
        let (argv, fields) = (
            ["sinfo", "--Node", "--nodes", node],
            ["StateComplete", "Reason"],
        );
        let read = |[state, reason]: [&str; 2]| Ok((state.parse()?, reason.into()));
        Ok(self.records(&argv, Format::Names, fields, read)?.pop())
    }

    /// What the controller's clock says, in seconds since 1970.
    pub fn controller_time(&self) -> Result<u64> {
        self.run_checked(&["sdiag"])?.parse(|text| {
            let line = text
                .lines()
                .find(|line| line.starts_with("sdiag output at"));
            let stamp = line.and_then(|line| line.rsplit_once('(')?.1.split_once(')'));
            number(stamp.ok_or_else(|| unexpected(text))?.0)
        })
    }
}

fn capacity(record: &str) -> Result<Capacity, String> {
    let value = |key| scontrol_value(record, key);
    let text = |key| value(key).ok().and_then(present).unwrap_or_default();
    let threads_per_core = number::<u32>(value("ThreadsPerCore")?)?.max(1);
    let cpus: u32 = number(value("CPUEfctv").or(value("CPUTot"))?)?;
    let on_board = number::<u32>(value("Sockets")?)?
        .saturating_mul(number(value("CoresPerSocket")?)?)
        .max(1);
    // A site may count its CPUs in cores, even though they have threads.
    let threads_per_core = if cpus > on_board { threads_per_core } else { 1 };
    Ok(Capacity {
        name: record.split(' ').next().unwrap_or_default().into(),
        cores: (cpus / threads_per_core).max(1),
        threads_per_core,
        memory_mib: number::<u64>(value("RealMemory")?)?
            .saturating_sub(text("MemSpecLimit").parse().unwrap_or(0)),
        gpus: gpus(text("Gres")),
        partitions: (text("Partitions").split(',').filter_map(present))
            .map(String::from)
            .collect(),
    })
}

/// From a list like `gpu:a100:4(S:0,1),shard:8`.
fn gpus(gres: &str) -> u32 {
    let count = |item: &str| item.split('(').next()?.rsplit(':').next()?.parse().ok();
    let items = gres
        .split(',')
        .filter_map(|entry| entry.strip_prefix("gpu:"));
    items.filter_map(count).fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_neither_threads_nor_what_is_set_aside() {
        let node = capacity(
            "g1 CoresPerSocket=16 CPUEfctv=60 CPUTot=64 AvailableFeatures=(null) \
             Gres=gpu:a100:3(S:0,1),shard:8,gpu:1 RealMemory=9000 Sockets=2 MemSpecLimit=1000 \
             ThreadsPerCore=2 Partitions=a,b",
        );
        let node = node.unwrap();
        assert_eq!((node.cores, node.memory_mib, node.gpus), (30, 8000, 4));
        assert_eq!(node.partitions, ["a", "b"]);
    }
}
