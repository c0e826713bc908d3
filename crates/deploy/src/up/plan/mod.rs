//! Decides what `up` does, from the cluster file and what was observed. Nothing here does any I/O.
//!
//! The cases are in `scenarios/`, one file each, with a snapshot of the plan.

mod drains;
pub mod grid;
mod inputs;
mod losses;
pub mod nodes;
mod people;
mod questions;
pub mod reconfiguration;
mod refusals;
#[cfg(test)]
mod scenarios;
pub mod upgrade;

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};
use host::{Action, BadRequest, Change, Subject};
use slurm::client::Node;
use slurm::hostlist::short_list;
use spec::{Cluster, Loaded};

pub use losses::{Kind as LossKind, Loss, lines as loss_lines};
pub use questions::Question;

use self::drains::NodeActions;
use self::inputs::PlanInputs;
use self::reconfiguration::{Offer, Reconfiguration};
use self::refusals::{Queue, Refusal};
use self::upgrade::Upgrade;
use super::limit::Limit;
use super::observed::{HostChanges, Observed, each_change};
use crate::slurm_conf::SLURM_CONF;
use crate::state::{Applied, State};

#[derive(Default)]
pub struct Plan {
    /// What the state will record once the controller has taken the change.
    pub applied: Applied,
    /// For each machine that is within `--limit` and answered, in the file's order.
    pub host_changes: HostChanges,
    /// `None` if slurmdbd could not be asked, or if `--limit` leaves Slurm alone.
    pub accounting: Option<slurm::accounting::Plan>,
    /// To a copy of the state that is missing or damaged, with the machine that has it.
    pub state_repair: Option<(String, Change)>,
    pub nodes: NodeActions,
    pub upgrade: Option<Upgrade>,
    /// Without an upgrade, the nodes that are each changed as their own jobs end.
    pub one_by_one: Vec<String>,
    /// The nodes that must be empty before an upgrade, or a change one by one, begins. The others keep running jobs.
    pub upgrade_drains: Vec<String>,
    /// If slurmctld is to start, or to read its files again.
    pub reconfiguration: Option<Reconfiguration>,
    /// By name, the state of each partition that an administrator closed.
    pub closed_partitions: BTreeMap<String, String>,
    /// What the change takes away. The operator must agree to each, and to each question.
    pub losses: Vec<Loss>,
    pub questions: Vec<Question>,
    /// With any of these, nothing is applied.
    pub refusals: Vec<Refusal>,
    /// Shown by `plan` and by `up`.
    pub warnings: Vec<String>,
    /// Shown by `plan` alone.
    pub notes: Vec<String>,
    /// Whether the cluster differs from the file, or has yet to settle.
    pub has_work: bool,
    /// If the control host is not running: the machines that `up` starts before it can check the rest of the change.
    pub started_first: Vec<String>,
}

/// An error means that there is no such plan, as for a downgrade of Slurm. A plan that would lose jobs has refusals.
pub fn plan(loaded: &Loaded, limit: &Limit<'_>, observed: &Observed) -> Result<Plan> {
    let (cluster, state) = (&loaded.cluster, observed.state.as_ref());
    let upgrade = upgrade::decide(loaded, state, observed.releases.as_ref())?;
    refuse_excluded_servers(cluster, limit, &observed.host_changes)?;
    let mut plan = Plan {
        applied: observed.wanted.clone(),
        host_changes: observed.host_changes.clone(),
        accounting: observed.accounting.clone(),
        warnings: observed.warnings.clone(),
        notes: observed.notes.clone(),
        ..Plan::default()
    };
    plan.host_changes.retain(|(name, _)| limit.includes(name));
    let Some(state) = state else {
        // The control host has yet to start, so only the provider's changes are known.
        plan.has_work = true;
        let changes = observed.machines.changes.iter();
        let started = changes.filter(|(_, change)| {
            change.action != Action::Remove && change.subject == Subject::Machine
        });
        plan.started_first = started.map(|(name, _)| name.clone()).collect();
        return Ok(plan);
    };
    if limit.includes_controller() {
        (plan.upgrade, plan.state_repair) = (upgrade, state_repair(observed));
    } else {
        (plan.applied, plan.accounting) = (state.applied.clone(), None);
    }

    let changes = [&plan.host_changes[..], &observed.node_changes].concat();
    plan.losses = losses::of_edit(
        cluster,
        state,
        &plan.applied,
        each_change(&changes),
        observed.uses_existing_hosts,
    );
    if let Some(conf) = &observed.slurm_conf {
        let (reconfiguration, lost) = Reconfiguration::of(cluster, state, conf);
        plan.reconfiguration = Some(reconfiguration);
        plan.losses.extend(lost);
        plan.losses.extend(
            conf.truncated_files
                .iter()
                .map(|path| losses::of_truncated(path)),
        );
    }
    let inputs = PlanInputs {
        cluster,
        state,
        next: &plan.applied,
        machine_changes: &observed.machines.changes,
        host_changes: &changes,
        accounting: plan.accounting.as_ref(),
        live: observed.live.as_ref(),
        reconfiguration: plan.reconfiguration.as_ref(),
        has_nfs: observed.machines.platform.sandbox.is_none(),
    };
    let queue = Queue::of(&inputs);
    plan.nodes = NodeActions::of(&inputs);
    plan.refusals = refusals::of(&inputs, &queue);
    plan.warnings
        .extend(refusals::warning_of_stale_tenants(&inputs, &queue));
    plan.refusals.extend(people::refusals(
        &observed.people,
        limit,
        &queue.jobs,
        inputs.accounting,
    ));
    if !state.applied.machines.is_empty() && state.applied.is_grid == cluster.has_slurm() {
        plan.refusals.push(Refusal::SchedulerChanges);
    }
    plan.refusals
        .extend(plan.refusal_of_unlisted_queue(observed, state));
    plan.questions = questions::of(observed, state);
    plan.questions
        .extend(plan.question_of_partitions_made_by_hand(observed));
    if let Some((upgrade, releases)) = plan.upgrade.as_ref().zip(observed.releases.as_ref()) {
        plan.upgrade_drains = drains::for_changes_to(&inputs, &upgrade::servers(cluster));
        plan.questions
            .extend(upgrade.question(cluster, releases.os));
        plan.notes.push(upgrade.summary());
    } else if limit.includes_controller()
        && observed.live.is_some()
        && state.generation > 0
        && state.restoring.is_none()
        && !observed.is_state_lost
    {
        let servers = upgrade::servers(cluster);
        plan.one_by_one = drains::one_by_one(&plan.nodes.drains, &plan.host_changes);
        (plan.one_by_one).retain(|name| !servers.contains(&name.as_str()));
        if !plan.one_by_one.is_empty() {
            plan.upgrade_drains = drains::for_changes_to(&inputs, &servers);
            let nodes = short_list(&plan.one_by_one);
            plan.notes.push(format!(
                "`up` changes the servers first, and then each of {nodes} as its jobs end"
            ));
        }
    }
    plan.notes.extend(
        plan.accounting
            .iter()
            .flat_map(|accounting| accounting.notes.clone()),
    );
    plan.notes
        .extend(observed.stored.as_ref().and_then(unfinished_note));
    plan.closed_partitions = closed_partitions(observed, state);

    if !cluster.has_slurm() {
        let disturbed = std::mem::take(&mut plan.nodes).drains;
        let (question, refusal) = grid::busy_machines(observed, state, disturbed);
        plan.questions.extend(question);
        plan.refusals.extend(refusal);
        plan.accounting = Some(Default::default());
    }
    plan.has_work = plan.differs(limit, observed, state) || !plan.is_settled(cluster, observed);
    Ok(plan)
}

impl Plan {
    pub fn fail_if_refused(&self) -> Result<()> {
        let refusals = Vec::from_iter(self.refusals.iter().map(ToString::to_string));
        ensure!(
            refusals.is_empty(),
            "this change would lose jobs, reservations or machines, so it was not made:\n  {}",
            refusals.join("\n  ")
        );
        Ok(())
    }

    /// What to tell the operator if the machines start, and the plan that follows is not applied.
    pub fn note_of_started_machines(&self) -> Option<String> {
        (!self.started_first.is_empty()).then(|| {
format!(
"{} had to be started to check this change, and is still running: run `slurmyard up` again to go on, \
                 or `slurmyard down` to stop the cluster again",
short_list(&self.started_first)
)
})
    }

    pub fn changes_on(&self, host: &str) -> &[Change] {
        let found = self.host_changes.iter().find(|(name, _)| name == host);
        found.map_or(&[], |(_, changes)| changes)
    }

    /// Whether slurm.conf was edited by hand on this host, and the cluster file leaves it as it was.
    pub fn repairs_slurm_conf(&self, host: &str) -> bool {
        (self.changes_on(host).iter()).any(|change| change.drift && change.is_to_file(SLURM_CONF))
    }

    /// The services on a host that ran once and have stopped.
    pub fn stopped_services(&self, host: &str) -> Vec<&str> {
        let changes = self.changes_on(host).iter();
        let stopped = changes.filter(|change| change.action == Action::Start && change.drift);
        stopped.filter_map(Change::service).collect()
    }

    /// What the change takes away that a job may need, such as `partition long`.
    pub fn withdrawn(&self) -> Vec<String> {
        let users = self
            .losses
            .iter()
            .filter(|loss| loss.kind == LossKind::User);
        let of_slurm = self
            .reconfiguration
            .iter()
            .flat_map(Reconfiguration::withdrawn);
        let of_slurm = of_slurm.map(|(offer, name)| format!("{offer} {name}"));
        of_slurm
            .chain(users.map(|loss| format!("user {}", loss.name)))
            .collect()
    }

    /// Whether the change could harm a job, so that slurmctld should be asked for its queue first.
    pub fn may_harm_jobs(&self) -> bool {
        each_change(&self.host_changes).any(|change| change.is_to_file(SLURM_CONF))
            || !self.nodes.drains.is_empty()
            || !self.withdrawn().is_empty()
    }

    /// A slurmctld that runs, or that ran on this machine, is asked about its jobs later. A new machine's can't be.
    fn refusal_of_unlisted_queue(&self, observed: &Observed, state: &State) -> Option<Refusal> {
        let (control, withdrawn) = (observed.control.as_deref()?, self.withdrawn());
        let is_unlisted = state.unlisted_queue_conf.is_some()
            && state.restoring.is_none()
            && observed.slurm_conf.as_ref()?.is_stopped
            && !self.stopped_services(control).contains(&"slurmctld");
        (is_unlisted && !withdrawn.is_empty()).then_some(Refusal::UnlistedQueue(withdrawn))
    }

    /// A stopped slurmctld is started on the last good slurm.conf, before anybody can ask it for its queue.
    fn question_of_partitions_made_by_hand(&self, observed: &Observed) -> Option<Question> {
        let control = observed.control.as_deref()?;
        let is_stopped =
            observed.live.is_none() && self.stopped_services(control).contains(&"slurmctld");
        let change = self
            .reconfiguration
            .as_ref()
            .filter(|_| is_stopped && self.repairs_slurm_conf(control))?;
        let withdrawn = change.withdrawn().into_iter();
        let partitions = withdrawn.filter(|(offer, _)| *offer == Offer::Partition);
        let names = Vec::from_iter(partitions.map(|(_, name)| name.to_owned()));
        (!names.is_empty()).then_some(Question::PartitionsMadeByHand(names))
    }

    fn differs(&self, limit: &Limit<'_>, observed: &Observed, state: &State) -> bool {
        let is_done = |plan: &slurm::accounting::Plan| {
            plan.commands.is_empty() && plan.owned_after == state.accounting
        };
        let controller_differs = state.unfinished
            || state.bad_copy.is_some()
            || state.applied != self.applied
            || !self.nodes.resumes.is_empty()
            || !self.accounting.as_ref().is_some_and(is_done);
        observed.stored.as_ref() != Some(state)
            || each_change(&self.host_changes).next().is_some()
            || !observed.machines.changes.is_empty()
            || observed.fleet.iter().any(|fleet| !fleet.changes.is_empty())
            || (limit.includes_controller() && controller_differs)
    }

    /// Whether the scheduler answers, and has every node that should be in service.
    fn is_settled(&self, cluster: &Cluster, observed: &Observed) -> bool {
        let pools = observed.fleet.iter().flat_map(|fleet| &fleet.pools);
        if !cluster.has_slurm() {
            return (observed.grid.as_ref())
                .is_some_and(|status| grid::unsettled(status, pools).is_empty());
        }
        let pools = pools.filter(|pool| !pool.is_pushed);
        let on_cloud: HashSet<&String> = pools
            .flat_map(|pool| pool.nodes.iter().take(pool.statics))
            .collect();
        let is_reached = |name: &str| self.host_changes.iter().any(|(host, _)| host == name);
        let is_settled = |node: &Node| match on_cloud.contains(&node.name) {
            true => nodes::is_settled_on_cloud(node),
            false => nodes::is_settled(node) || !is_reached(&node.name),
        };
        (observed.live.as_ref()).is_some_and(|live| live.nodes.iter().all(is_settled))
    }
}

/// Any save of the state writes both copies.
fn state_repair(observed: &Observed) -> Option<(String, Change)> {
    let copy = observed.stored.as_ref()?.bad_copy.as_ref()?;
    let (action, detail) = match copy.cause {
        Some(_) => (
            Action::Change,
            "this copy is damaged, and the other is intact",
        ),
        None => (Action::Add, "from the other copy"),
    };
    let change = Change::new(action, Subject::File(copy.path.into()));
    Some((
        observed.control.clone()?,
        change.drift(copy.is_damage()).detail(detail),
    ))
}

fn unfinished_note(stored: &State) -> Option<String> {
    match stored.restoring {
        Some(_) => Some(
            "a restore was cut short: `up` finishes it, and so replaces the queue and accounting"
                .into(),
        ),
        None => stored
            .unfinished
            .then(|| "the last `up` did not finish".into()),
    }
}

/// The state has those that an interrupted run may have let slurmctld reopen.
fn closed_partitions(observed: &Observed, state: &State) -> BTreeMap<String, String> {
    let partitions = observed.live.iter().flat_map(|live| &live.partitions);
    let closed = partitions.filter(|partition| partition.state != "UP");
    let mut all = state.closed_partitions.clone();
    all.extend(closed.map(|partition| (partition.name.clone(), partition.state.clone())));
    all
}

/// The machines within `--limit` would be given a configuration that Slurm's own daemons don't have.
fn refuse_excluded_servers(
    cluster: &Cluster,
    limit: &Limit<'_>,
    host_changes: &[(String, Vec<Change>)],
) -> Result<()> {
    let is_shared = |change: &Change| {
        matches!(change.service(), Some("slurmctld" | "slurmdbd"))
            || change.is_to_file(roles::MUNGE_KEY)
    };
    let servers = [cluster.control_host(), cluster.accounting_host()];
    for (name, changes) in host_changes {
        if !limit.includes(name)
            && servers.contains(&name.as_str())
            && changes.iter().any(is_shared)
        {
            bail!(BadRequest(format!(
                "this edit also changes slurmctld, slurmdbd or the munge key; add {name} to --limit"
            )));
        }
    }
    Ok(())
}
