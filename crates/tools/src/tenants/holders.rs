//! Which tenants and jobs are on each node now. Pure.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use proto::tenants::{History, are_mixed, occupies};
use serde::Serialize;
use slurm::client::{Job, Node};

use super::Filter;

#[derive(Debug, Serialize)]
pub struct Holders {
    pub nodes: Vec<HeldNode>,
}

#[derive(Debug, Serialize)]
pub struct HeldNode {
    pub name: String,
    /// `None` if Slurm hides its nodes.
    pub state: Option<String>,
    pub tenants: BTreeSet<String>,
    pub users: BTreeSet<String>,
    /// The labels from `[job_labels]` that the node's jobs carry.
    pub labels: BTreeSet<String>,
    /// The node has jobs that may not share a node.
    pub mixed: bool,
    /// The node is busy, but Slurm shows none of its jobs.
    pub hidden: bool,
    pub jobs: Vec<HeldJob>,
}

#[derive(Debug, Serialize)]
pub struct HeldJob {
    pub id: String,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub state: String,
    pub tenant: String,
    pub labels: Vec<String>,
}

impl Holders {
    pub(super) fn of(history: &History, nodes: &[Node], jobs: &[Job]) -> Self {
        let mut by_node = BTreeMap::<&str, Vec<&Job>>::new();
        for job in (jobs.iter()).filter(|job| occupies(&job.state) || job.state == "COMPLETING") {
            for node in &job.nodes {
                by_node.entry(node).or_default().push(job);
            }
        }
        let listed = nodes.iter().map(|node| (node.name.as_str(), Some(node)));
        let mut seen = HashSet::new();
        let all = listed.chain(by_node.keys().map(|name| (*name, None)));
        let nodes = all
            .filter(|(name, _)| seen.insert(*name))
            .map(|(name, node)| {
                let jobs = by_node.get(name).map_or(&[][..], Vec::as_slice);
                held_node(history, name, node, jobs)
            });
        Self {
            nodes: nodes.collect(),
        }
    }

    pub(super) fn keep(&mut self, filter: &Filter, named: Option<&[String]>) {
        let asks_for_jobs = filter.user.is_some() || filter.label.is_some();
        let is_picked = |job: &HeldJob| filter.picks(&job.user, &job.tenant, &job.labels);
        self.nodes.retain(|node| {
            named.is_none_or(|names| names.contains(&node.name))
                && (!asks_for_jobs || node.jobs.iter().any(is_picked))
        });
    }
}

fn held_node(history: &History, name: &str, node: Option<&Node>, jobs: &[&Job]) -> HeldNode {
    let job_labels = history.latest().map_or(&[][..], |rules| &rules.job_labels);
    let occupants = jobs.iter().filter(|job| occupies(&job.state));
    let mixed = are_mixed(&Vec::from_iter(
        occupants.map(|job| history.occupant((*job).into(), job.started)),
    ));
    let jobs = Vec::from_iter(jobs.iter().map(|job| {
        let kinds = job
            .gres
            .iter()
            .filter_map(|gres| gres.split([':', '=']).next());
        let labels = kinds
            .map(String::from)
            .filter(|kind| job_labels.contains(kind));
        HeldJob {
            id: job.id.to_string(),
            user: job.user.clone(),
            account: job.account.clone(),
            partition: job.partition.clone(),
            state: job.state.clone(),
            tenant: history.occupant((*job).into(), job.started).tenant(),
            labels: labels.collect(),
        }
    }));
    HeldNode {
        name: name.into(),
        state: node.map(|node| node.state.to_string()),
        tenants: jobs.iter().map(|job| job.tenant.clone()).collect(),
        users: jobs.iter().map(|job| job.user.clone()).collect(),
        labels: jobs.iter().flat_map(|job| job.labels.clone()).collect(),
        mixed,
        hidden: jobs.is_empty() && node.is_some_and(|node| node.allocated_cpus > 0),
        jobs,
    }
}
