//! What `plan` and `up` tell the operator.

use std::collections::HashMap;

use host::{Action, Change, Subject};
use roles::Limitation;
use serde::Serialize;
use slurm::accounting;
use spec::Cluster;

use super::observed::{Failure, Observed, shown};
use super::plan::{Loss, Plan};

/// A change, and the machine that it is on unless it is to Slurm's accounting.
pub type Located = (Option<String>, Change);

#[derive(Debug, Serialize)]
pub struct PlanReport {
    pub cluster: String,
    pub changes: Vec<PlannedChange>,
    /// What `up` would take away, once the operator has agreed.
    pub losses: Vec<Loss>,
    /// The static nodes whose machines only a rollout makes match the file.
    pub behind: Vec<String>,
    /// Why `up` would refuse.
    pub blockers: Vec<String>,
    /// If any nodeset has a price.
    pub hourly_cost: Option<HourlyCost>,
    /// What else `up` would ask the operator to agree to.
    pub questions: Vec<String>,
    pub unreachable: Vec<Failure>,
    pub notes: Vec<String>,
}

/// One change, with every machine that gets it.
#[derive(Debug, Serialize)]
pub struct PlannedChange {
    pub hosts: Vec<String>,
    #[serde(flatten, serialize_with = "with_subject_as_text")]
    pub change: Change,
}

#[derive(Debug, Serialize)]
pub struct Deployed {
    pub cluster: String,
    pub generation: u64,
    pub changes: Vec<PlannedChange>,
    /// Machines that have yet to catch up.
    pub failures: Vec<Failure>,
    /// The static nodes that await a rollout.
    pub behind: Vec<String>,
    pub probe: Probe,
    pub limitations: Vec<Limitation>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "result", rename_all = "lowercase")]
pub enum Probe {
    Passed { node: String },
    Skipped { reason: String },
}

/// With only the static nodes up, and with all.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct HourlyCost {
    pub least: f64,
    pub most: f64,
}

impl PlanReport {
    pub(super) fn of(cluster: &Cluster, observed: &Observed, plan: &Plan) -> Self {
        let located = |(host, change)| -> Located { (Some(host), change) };
        let of_fleet = observed.fleet.iter().flat_map(|fleet| &fleet.changes);
        let on_hosts = plan.host_changes.iter().chain(&observed.node_changes);
        let changes = (plan.nodes.changes().into_iter().map(located))
            .chain(observed.machines.changes.iter().cloned().map(located))
            .chain(of_fleet.map(|change| (None, change.clone())))
            .chain(plan.state_repair.clone().map(located))
            .chain(on_hosts.flat_map(|(host, changes)| on(host, changes.clone())))
            .chain(plan.accounting.iter().flat_map(accounting_changes));
        let pools = Vec::from_iter(cluster.nodesets.iter().filter_map(providers::pool));
        let cost = fleet::money::hourly_range(&pools);
        Self {
            cluster: cluster.name.clone(),
            changes: grouped(changes),
            losses: plan.losses.clone(),
            behind: observed.awaiting_rollout.clone(),
            blockers: plan.refusals.iter().map(ToString::to_string).collect(),
            hourly_cost: cost.map(|(least, most)| HourlyCost { least, most }),
            questions: plan.questions.iter().map(ToString::to_string).collect(),
            unreachable: observed.unreachable.clone(),
            notes: [&plan.warnings[..], &plan.notes].concat(),
        }
    }
}

fn with_subject_as_text<S: serde::Serializer>(change: &Change, to: S) -> Result<S::Ok, S::Error> {
    let mut fields = serde_json::to_value(change).map_err(serde::ser::Error::custom)?;
    fields["subject"] = change.subject.to_string().into();
    fields["kind"] = change.subject.kind().into();
    fields.serialize(to)
}

/// Puts equal changes together, in the order they first appear.
pub fn grouped(changes: impl IntoIterator<Item = Located>) -> Vec<PlannedChange> {
    let mut groups: Vec<PlannedChange> = Vec::new();
    let mut places = HashMap::new();
    for (host, change) in changes {
        let place = *places.entry(change.clone()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.hosts.extend(host),
            None => groups.push(PlannedChange {
                hosts: host.into_iter().collect(),
                change,
            }),
        }
    }
    groups
}

pub fn on(host: &str, changes: Vec<Change>) -> impl Iterator<Item = Located> {
    changes
        .into_iter()
        .map(move |change| (Some(host.to_owned()), shown(change)))
}

pub fn accounting_changes(plan: &accounting::Plan) -> impl Iterator<Item = Located> {
    plan.changes.iter().map(|change| {
        let action = match change.action {
            accounting::Action::Add | accounting::Action::Reopen => Action::Add,
            accounting::Action::Modify | accounting::Action::Rename => Action::Change,
            accounting::Action::Remove => Action::Remove,
        };
        let subject = Subject::Accounting(change.subject.to_string());
        (
            None,
            Change::new(action, subject)
                .detail(&change.detail)
                .drift(change.drift),
        )
    })
}
