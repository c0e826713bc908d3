//! `--limit`: the machines that a change may touch.

use std::collections::HashSet;

use anyhow::Result;
use host::BadRequest;
use spec::Cluster;

pub struct Limit<'a> {
    /// `None` stands for every machine.
    machines: Option<HashSet<&'a str>>,
    control: &'a str,
}

impl<'a> Limit<'a> {
    /// From hostlists, nodesets and roles.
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
    let mut wanted = HashSet::new();
    for list in limit {
        let names = slurm::hostlist::expand(list, spec::MAX_NODES);
        wanted.extend(names.map_err(|error| BadRequest(format!("--limit: {error}")))?);
    }
    let (mut picked, mut unmatched) = (HashSet::new(), wanted.clone());
    for machine in cluster.machines() {
        let roles = machine.roles().into_iter().map(spec::Role::name);
        let names = [machine.name]
            .into_iter()
            .chain(machine.nodeset.map(|set| set.name.as_str()));
        for name in names
            .chain(roles.map(|role| -> &str { role }))
            .filter(|name| wanted.contains(*name))
        {
            unmatched.remove(name);
            picked.insert(machine.name);
        }
    }
    match unmatched
        .into_iter()
        .min()
        .or(picked.is_empty().then(String::new))
    {
        Some(name) => Err(BadRequest(format!(
            "--limit: {name:?} is not a machine, nodeset or role of this cluster"
        ))
        .into()),
        None => Ok(picked),
    }
}
