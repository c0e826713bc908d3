//! `--limit`: the machines that a change may touch.

use std::collections::HashSet;

use anyhow::Result;
use spec::Cluster;

use crate::targets::{self, Selection};

pub struct Limit<'a> {
    /// `None` stands for every machine.
    machines: Option<HashSet<&'a str>>,
    control: &'a str,
}

impl<'a> Limit<'a> {
    /// From hostlists, nodesets, roles and `all`.
    pub fn new(cluster: &'a Cluster, limit: &[String]) -> Result<Self> {
        Ok(Self {
            machines: (!limit.is_empty())
                .then(|| pick(cluster, limit))
                .transpose()?,
            control: cluster.control_host(),
        })
    }

    pub fn includes(&self, machine: &str) -> bool {
        (self.machines.as_ref()).is_none_or(|machines| machines.contains(machine))
    }

    /// Whether Slurm's configuration, its accounts and the list of machines are to change.
    pub fn includes_controller(&self) -> bool {
        self.includes(self.control)
    }
}

fn pick<'c>(cluster: &'c Cluster, limit: &[String]) -> Result<HashSet<&'c str>> {
    let picked = Selection::parse("--limit", limit)?.pick(targets::in_file(cluster))?;
    Ok(picked.iter().map(|machine| machine.name).collect())
}
