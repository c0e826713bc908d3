//! The tables for hosts, nodesets, partitions and switches.

use schemars::JsonSchema;

use super::SlurmKeys;
use crate::features::cloud::CloudMachineKeys;
use crate::features::elastic::ElasticKeys;
use crate::features::equipment::EquipmentKeys;
use crate::features::gce::GceMachineKeys;
use crate::features::grid::GridKeys;
use crate::features::isolation::Isolate;
use crate::read::{List, Named, Read, Reader, table};
use crate::tree::Node;
use crate::values::*;
use crate::{MAX_NODES, Os};

table! {
    pub struct HostTable {
        /// The services that the host runs, and any roles of your own. A host with no built-in role, as with `[]`, gets
        /// no Slurm, no munge key and no shares. Required.
        pub roles: List<AnyRole>,
        /// The address that slurmyard passes to `ssh` for this host. A sandbox ignores it. Default: the host's name.
        pub address: Option<Address>,
        /// The address at which the other machines reach this host. Default: the host's address on the nodes' network.
        pub internal_address: Option<Address>,
        /// The host's operating system. Only for the SSH provider. Default: the cluster's `os`.
        pub os: Option<Os>,
        /// The provider of this host. Default: the cluster's.
        pub provider: Option<Name>,
        /// Packages for this host alone.
        pub packages: List<Package>,
        ..on_cloud: CloudMachineKeys,
        ..gce: GceMachineKeys,
        ..hardware: Hardware,
    }
}

table! {
    pub struct NodesetTable {
        /// How many nodes are always up. Default: the number of `names` minus `burst`.
        pub r#static: Option<Int<0, { MAX_NODES as u64 }>>,
        /// The nodes' host names. Default: `CLUSTER-NODESET-0` and so on.
        pub names: List<Hostlist>,
        /// Roles of your own that the nodes have, beside `compute`.
        pub roles: List<AnyRole>,
        /// The address that slurmyard passes to `ssh` for each node, like `"192.0.2.[1-128]"`. A sandbox ignores them.
        /// Default: the names.
        pub addresses: List<Hostlist>,
        /// The address at which the other machines reach each node. Default: the address that `ssh` connects to.
        pub internal_addresses: List<Hostlist>,
        /// The nodes' operating system. Only for the SSH provider. Default: the cluster's `os`.
        pub os: Option<Os>,
        /// The provider of these nodes. Default: the cluster's.
        pub provider: Option<Name>,
        /// Packages for these nodes alone.
        pub packages: List<Package>,
        ..elastic: ElasticKeys,
        ..grid: GridKeys,
        ..on_cloud: CloudMachineKeys,
        ..gce: GceMachineKeys,
        ..hardware: Hardware,
    }
}

table! {
    pub struct Hardware {
        /// CPUs in each node. Default: what the machine has.
        pub cpus: Option<Int<1, 65_533>>,
        /// Memory in each node. Default: what the machine has.
        pub memory: Option<Memory>,
        /// The part of `memory` that is reserved for the operating system, and that jobs can't use. Default: a share of
        /// `memory`.
        pub reserved_memory: Option<Memory>,
        /// GPUs in each node: a number, or a table that also names the model. Default: over SSH,
/// the NVIDIA GPUs that are detected; in a sandbox, none.
        pub gpus: Gpus,
        /// Other countable resources in each node, like `{ fpga = 2 }`, for `--gres=fpga:1`.
        pub gres: Named<GresName, Option<Int<1, { 1 << 53 }>>>,
        /// What jobs can ask for with `--constraint`.
        pub features: List<Label>,
        /// Slurm fills nodes of lower weight first.
        pub weight: Option<Count>,
        /// A folder on each node, usually a local disk, that holds each job's private `/tmp`. An isolated node deletes
        /// a tenant's files there when it empties. Default: jobs' `/tmp` is in `/var/spool/slurm-job-tmp`.
        pub scratch: Option<Folder>,
        /// More keys for the `NodeName` line of slurm.conf.
        pub slurm: SlurmKeys,
        ..equipment: EquipmentKeys,
    }
}

type GpuCount = Int<0, 1024>;

table! {
    pub struct GpusTable {
        /// GPUs in each node. Required.
        pub count: Option<GpuCount>,
        /// The `a100` of `--gres=gpu:a100:1`.
        pub model: Option<Label>,
    }
}

#[derive(Default, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Gpus {
    #[default]
    #[schemars(skip)]
    None,
    Count(GpuCount),
    Table(GpusTable),
}

impl Read for Gpus {
    fn read<'a>(node: Node<'a>, reader: &mut Reader<'a, '_>) -> Option<Self> {
        match node.table() {
            Some(table) => Some(Self::Table(reader.fields(table))),
            None => reader.value(node).map(Self::Count),
        }
    }
}

table! {
    pub struct PartitionTable {
        /// The nodesets in the partition. Required.
        pub nodesets: List<Name>,
        /// Whether jobs that name no partition go here. Default: `true` for the first partition, unless another sets
        /// `default`.
        pub default: Option<bool>,
        /// The longest time limit that a job may have.
        pub max_time: Option<TimeLimit>,
        /// The time limit of a job that asks for none.
        pub default_time: Option<TimeLimit>,
        /// The most nodes that one job may have.
        pub max_nodes: Option<Int<1, { MAX_NODES as u64 }>>,
        /// The memory for each CPU of a job that asks for none.
        pub default_memory_per_cpu: Option<Memory>,
        /// The most memory that a job may have for each CPU.
        pub max_memory_per_cpu: Option<Memory>,
        /// Jobs of a partition with a higher number come first.
        pub priority: Option<Int<0, 65_533>>,
        /// Whether jobs get whole nodes. Default: `false`.
        pub exclusive: Option<bool>,
        /// Keeps each node for one tenant at a time: a `"user"`, a Unix `"group"`, an `"account"`, or
        /// a `"label"` of `[tenants]`. Default: `"none"`.
        pub isolate: Option<Isolate>,
        /// The Unix groups that may use the partition. Default: all.
        pub allow_groups: List<UnixName>,
        /// The accounts that may use the partition. Default: all.
        pub allow_accounts: List<AccountingName>,
        /// The QOS that jobs in the partition may use. Default: all.
        pub allow_qos: List<AccountingName>,
        /// The QOS whose limits apply to the whole partition.
        pub qos: Option<AccountingName>,
        /// More keys for the `PartitionName` line of slurm.conf.
        pub slurm: SlurmKeys,
    }
}

table! {
    pub struct SwitchTable {
        /// The nodesets whose nodes are all on this switch.
        pub nodesets: List<Name>,
        /// The nodes on this switch.
        pub nodes: List<Hostlist>,
        /// The switches under this one. A switch has either these or nodes.
        pub switches: List<Name>,
    }
}
