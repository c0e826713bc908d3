//! Labels that jobs carry, as countable resources that Slurm gives out with the allocation.
//!
//! `NAME` counts the carriers. `no_NAME` is a pool that carriers and avoiders both draw on, in
//! shares that never fit together.

use crate::features::Context;
use crate::file::File;
use crate::read::table;
use crate::report::quoted;
use crate::values::Int;

/// More jobs than a node runs at once.
const MANY: u64 = 10_000;
/// GRES names that Slurm reserves.
const RESERVED_NAMES: [&str; 6] = ["gpu", "mps", "shard", "nic", "none", "help"];

#[derive(Debug, Clone, PartialEq)]
pub struct JobLabel {
    pub name: String,
    pub max_per_node: u64,
}

table! {
    pub struct JobLabelTable {
        /// How many jobs with the label may share a node. With more than 1, a node takes only one
        /// job that avoids the label. Default: `1`.
        pub max_per_node: Option<Int<1, 10_000>>,
    }
}

impl JobLabel {
    pub fn pool(&self) -> u64 {
        if self.max_per_node == 1 {
            MANY
        } else {
            self.max_per_node
        }
    }

    pub fn carriers_share(&self) -> u64 {
        self.pool() / self.max_per_node
    }

    /// The smallest amount that does not fit on a node with one carrier.
    pub fn avoiders_share(&self) -> u64 {
        self.pool() - self.carriers_share() + 1
    }

    /// The GRES that each node gets for this label.
    pub(crate) fn gres(&self) -> [(String, u64); 2] {
        [
            (self.name.clone(), self.max_per_node),
            (format!("no_{}", self.name), self.pool()),
        ]
    }
}

pub(crate) fn job_labels(file: &File) -> Vec<JobLabel> {
    let labels = file.job_labels.iter().map(|(name, table)| JobLabel {
        name: name.to_owned(),
        max_per_node: table.max_per_node.map_or(1, Int::u64),
    });
    labels.collect()
}

pub(super) fn check(context: &mut Context<'_, '_>) {
    let file = context.file;
    let of_hosts = file.hosts.iter().map(|(_, table)| &table.hardware);
    let hardware = of_hosts.chain(file.nodesets.iter().map(|(_, table)| &table.hardware));
    let declared = Vec::from_iter(hardware.flat_map(|keys| keys.gres.names()));
    for name in file.job_labels.names() {
        let is_taken = |other: &&str| {
            let other = other.strip_prefix("no_").unwrap_or(other);
            other.eq_ignore_ascii_case(name)
        };
        let cause = if !name.starts_with(char::is_alphabetic) {
            "does not start with a letter"
        } else if name.starts_with("no_") {
            "starts with `no_`, which is how a job avoids a label"
        } else if RESERVED_NAMES.iter().any(is_taken) {
            "is reserved by Slurm"
        } else if declared.iter().any(is_taken) {
            "is also a resource in a node's `gres`"
        } else {
            continue;
        };
        let message = format!("{} {cause}", quoted(name));
        (context.report).key(&["job_labels", name], message, "choose another name");
    }
}
