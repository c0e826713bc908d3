//! What the operator asked for, worked out once however often the cluster is then looked at.

use std::collections::HashSet;
use std::sync::Mutex;

use anyhow::Result;
use spec::{Cluster, Loaded};

use super::consent::Consent;
use crate::Context;
use crate::backup::Archive;
use crate::secrets::Supplied;
use host::BadRequest;

pub struct Request<'a> {
    pub context: Context<'a>,
    pub loaded: &'a Loaded,
    /// What others are told of the lock. `None` for a command that changes nothing.
    pub holder: Option<String>,
    pub supplied: Supplied,
    /// The backup to start from.
    pub archive: Option<Archive>,
    /// The hosts that have yet to get a new root, though the file asks for none.
    pub reimaged: Vec<String>,
    pub consent: Mutex<Consent>,
    picked: Option<HashSet<&'a str>>,
}

impl<'a> Request<'a> {
    pub fn new(
        context: Context<'a>,
        loaded: &'a Loaded,
        limit: &[String],
        command: Option<&str>,
    ) -> Result<Self> {
        Ok(Self {
            picked: (!limit.is_empty())
                .then(|| pick(&loaded.cluster, limit))
                .transpose()?,
            holder: command.map(|command| context.holder(command)),
            supplied: Supplied::read(&loaded.cluster)?,
            archive: None,
            consent: Mutex::default(),
            reimaged: Vec::new(),
            context,
            loaded,
        })
    }

    pub fn picks(&self, machine: &str) -> bool {
        self.picked
            .as_ref()
            .is_none_or(|picked| picked.contains(machine))
    }

    /// Whether Slurm's configuration, its accounts and the list of machines are to change.
    pub fn picks_controller(&self) -> bool {
        self.picks(self.loaded.cluster.control_host())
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
            "--limit: {name:?} is no machine, nodeset or role of this cluster"
        ))
        .into()),
        None => Ok(picked),
    }
}
