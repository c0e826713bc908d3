//! Decides what a change would do to jobs: which nodes must be empty first, and whether it may be made. Pure.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use host::{Action, Change, Cost, Subject, parallel};
use slurm::client::{Job, Node, PartitionState, Reservation};
use spec::{Cluster, Origin};

use super::blockers::{Reconfiguration, blockers};
use crate::scheduler::{SLURM_CONF, Scheduler, is_ours_to_resume};
use crate::state::{Applied, State};

/// Starts why a node is drained, if that is only for its hardware.
pub const RESHAPED: &str = "it changes from";

/// What slurmctld says.
#[derive(Default)]
pub struct Live {
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
    pub partitions: Vec<PartitionState>,
    pub reservations: Vec<Reservation>,
}

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub cluster: &'a Cluster,
    pub state: Option<&'a State>,
    pub next: &'a Applied,
    pub machine_changes: &'a [(String, Change)],
    pub host_changes: &'a [(String, Vec<Change>)],
    pub accounting: Option<&'a slurm::accounting::Plan>,
    pub live: Option<&'a Live>,
    /// If slurmctld is to start, or to read its files again.
    pub reconfiguration: Option<&'a Reconfiguration>,
    /// Shares are served over the network, as they are everywhere but in a sandbox.
    pub has_nfs: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Risks {
    /// By node, why it must have no job.
    pub drains: BTreeMap<String, String>,
    /// Nodes that we took out earlier, and that can go back.
    pub resumes: Vec<String>,
    pub blockers: Vec<String>,
    /// The controller gets a new configuration, so what it holds must be looked at first.
    pub reconfigures: bool,
}

impl Live {
    pub fn read(scheduler: &Scheduler<'_>) -> Result<Self> {
        let client = scheduler.client();
        let ((nodes, jobs), (partitions, reservations)) = parallel::both(
            || parallel::both(|| client.nodes(), || client.jobs()),
            || parallel::both(|| client.partitions(), || client.reservations()),
        );
        Ok(Self {
            nodes: nodes?,
            jobs: jobs?,
            partitions: partitions?,
            reservations: reservations?,
        })
    }
}

impl Situation<'_> {
    /// The nodes that must be empty if Slurm's configuration changes, but no machine other than these.
    pub fn drains_for_changes_to(&self, hosts: &[&str]) -> Vec<String> {
        let changes = self.host_changes.iter();
        let changes = changes.filter(|(name, _)| hosts.contains(&name.as_str()));
        let narrower = Situation {
            host_changes: &Vec::from_iter(changes.cloned()),
            ..*self
        };
        Risks::of(&narrower).drains.into_keys().collect()
    }

    fn replaced(&self) -> impl Iterator<Item = &str> {
        let changes = self.machine_changes.iter();
        let replacements = changes.filter(|(_, change)| change.cost == Cost::Replace);
        replacements.map(|(name, _)| name.as_str())
    }

    /// Jobs ride out a host that only gets a new root, unless their files are on it.
    fn why_replacement_stops_all(&self, state: &State, host: &str) -> Option<&'static str> {
        let roles = |applied: &Applied| {
            let found = applied.machines.iter().find(|it| it.name == host);
            found.map(|it| it.roles.clone())
        };
        let serves = |share: &spec::Share| matches!(&share.origin, Origin::Served { server, .. } if server == host);
        if roles(&state.applied).is_none_or(|old| Some(old) != roles(self.next)) {
            Some("the controller or the database moves")
        } else {
            (self.has_nfs && self.cluster.shares.iter().any(serves))
                .then_some("the server of a share is replaced")
        }
    }
}

impl Risks {
    pub fn of(situation: &Situation<'_>) -> Self {
        let Some(state) = situation.state else {
            return Self::default();
        };
        let changes = || {
            situation
                .host_changes
                .iter()
                .flat_map(|(_, changes)| changes)
        };
        let reconfigures = changes().any(|change| change.is_to_file(SLURM_CONF));

        let (old, next) = (state.applied.nodes(), situation.next.nodes());
        let live_nodes = || situation.live.iter().flat_map(|live| &live.nodes);
        // A killed `up` may have told Slurm of a node without noting it in the state.
        let has_machine = |name: &&str| {
            situation
                .machine_changes
                .iter()
                .any(|(machine, _)| machine == name)
        };
        let unnoted = live_nodes()
            .map(|node| node.name.as_str())
            .filter(|name| !next.contains_key(name))
            .filter(|name| has_machine(name) || state.is_adopting());
        let leaving: HashSet<&str> = old
            .keys()
            .copied()
            .filter(|name| !next.contains_key(name))
            .chain(unnoted)
            .collect();

        let drains = drains(situation, state, &leaving);
        let resumable =
            live_nodes().filter(|node| is_ours_to_resume(node) && !drains.contains_key(&node.name));
        Self {
            resumes: resumable.map(|node| node.name.clone()).collect(),
            blockers: blockers(situation, state, &leaving),
            drains,
            reconfigures,
        }
    }

    pub fn refuse_if_blocked(&self) -> Result<()> {
        if !self.blockers.is_empty() {
            bail!(
                "this change would lose jobs, reservations or machines, so it was not made:\n  {}",
                self.blockers.join("\n  ")
            );
        }
        Ok(())
    }

    pub fn changes(&self) -> Vec<(String, Change)> {
        let node = |action| Change::new(action, Subject::Node);
        let drains = self.drains.iter().map(|(name, why)| {
            (
                name.clone(),
                node(Action::Drain).cost(Cost::Drain).detail(why),
            )
        });
        drains
            .chain(
                self.resumes
                    .iter()
                    .map(|name| (name.clone(), node(Action::Resume))),
            )
            .collect()
    }
}

fn drains(
    situation: &Situation<'_>,
    state: &State,
    leaving: &HashSet<&str>,
) -> BTreeMap<String, String> {
    let (old, next) = (state.applied.nodes(), situation.next.nodes());
    let mut drains = BTreeMap::new();
    for (name, hardware) in &old {
        if let Some(new) = next.get(name).filter(|new| new.disturbs_jobs_of(hardware)) {
            drains.insert(name.to_string(), format!("{RESHAPED} {hardware} to {new}"));
        }
    }
    for (name, changes) in situation
        .host_changes
        .iter()
        .filter(|(name, _)| old.contains_key(name.as_str()))
    {
        if let Some(change) = changes.iter().find(|change| change.cost == Cost::Drain) {
            drains.insert(
                name.clone(),
                format!("to {} {}", change.action.name(), change.subject),
            );
        }
    }
    for host in situation.replaced().filter(|it| old.contains_key(it)) {
        drains.insert(host.into(), "its machine is replaced".into());
    }
    let mut replaced = situation.replaced();
    let everywhere = replaced.find_map(|host| situation.why_replacement_stops_all(state, host));
    let everywhere = everywhere.or_else(|| {
        let old = &state.applied.drain_key;
        (!old.is_empty() && *old != situation.next.drain_key)
            .then_some("a plugin that running jobs depend on changes")
    });
    // Of a Slurm that is being adopted, only Slurm itself knows the nodes.
    let live = situation
        .live
        .iter()
        .flat_map(|live| &live.nodes)
        .map(|node| node.name.as_str());
    if let Some(why) = everywhere {
        drains.extend(
            old.keys()
                .copied()
                .chain(live)
                .map(|name| (name.to_owned(), why.to_owned())),
        );
    }
    drains.extend(
        leaving
            .iter()
            .map(|name| (name.to_string(), "it leaves the cluster".into())),
    );
    drains
}

/// The first few, and how many more.
pub fn few<S: std::borrow::Borrow<str>>(ids: &[S]) -> String {
    let (shown, rest) = ids.split_at(ids.len().min(8));
    match rest.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
pub(super) mod tests;
