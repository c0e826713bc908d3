//! Decides what forbids a change: the jobs, reservations and machines that the change would lose.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use host::{Action, Change};
use slurm::client::Job;

use slurm::conf::Conf;
use slurm::hostlist::short_list;

use super::inputs::PlanInputs;
use super::reconfiguration::{Offer, Reconfiguration};
use crate::job_ids::few;
use crate::state::Declared;
use crate::up::observed::each_change;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    NeededByJobs {
        what: String,
        jobs: Vec<String>,
        queue: QueueSource,
    },
    StaleTenants {
        jobs: Vec<String>,
        queue: QueueSource,
    },
    InReservation {
        what: String,
        reservation: String,
        is_parked: bool,
    },
    RenameWithJobs {
        old: String,
        new: String,
        job: String,
    },
    RenameOutsideLimit {
        control: String,
    },
    HomeChangesShare {
        user: String,
        old: String,
        new: String,
    },
    /// In the words of the record of ids.
    IdConflict(String),
    /// In the words of the plan for accounting.
    Accounting(String),
    /// What the change takes away from a queue whose jobs were not listed before the controller went.
    UnlistedQueue(Vec<String>),
    MungeKeyInUpgrade,
    MachinesLeftRunning {
        cloud: String,
    },
    SchedulerChanges,
    BusyGridMachines(Vec<String>),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeededByJobs { what, jobs, queue } => {
                let advice = queue.advice("let it end, change it or cancel it");
                write!(f, "{what} is needed by job {}: {advice}", few(jobs))
            }
            Self::StaleTenants { jobs, queue } => write!(
                f,
                "job {} was queued under another `isolate` of its nodes, and would keep its old tenant: {}",
                few(jobs),
                queue.advice("let it end or cancel it")
            ),
            Self::InReservation { what, reservation, is_parked } => {
                let first = match is_parked {
                    true => "bring the cluster up without this edit, then ",
                    false => "",
                };
                write!(f, "{what} is in reservation {reservation}: {first}change or delete it with scontrol")
            }
            Self::RenameWithJobs { old, new, job } => write!(
                f,
                "user {old} can't be renamed to {new} while they have jobs, such as {job}: let them end or cancel them"
            ),
            Self::RenameOutsideLimit { control } => write!(f, "a rename also changes Slurm's users: add {control} to --limit"),
            Self::HomeChangesShare { user, old, new } => write!(
                f,
                "the home of user {user} can't move from {old} to {new}, which is not in the same share: \
                 choose a `home` beside the old one, or set `home = \"{old}\"` to leave it where it is"
            ),
            Self::IdConflict(why) | Self::Accounting(why) => f.write_str(why),
            Self::UnlistedQueue(withdrawn) => write!(
                f,
                "the cluster went down before its jobs could be listed, and one of them may need {}: run `up` without this edit first",
                few(withdrawn)
            ),
            Self::MungeKeyInUpgrade => f.write_str(
                "the munge key can't change during an upgrade of Slurm: make one change, then the other",
            ),
            Self::MachinesLeftRunning { cloud } => write!(
                f,
                "the cluster's machines in {cloud} would be left running: keep a nodeset there, even with `static = 0`, or first run \
                 `slurmyard down` with the file as it was"
            ),
            Self::SchedulerChanges => f.write_str(
                "a cluster can't change its `scheduler`: set it back, or first run `slurmyard down --purge`",
            ),
            Self::BusyGridMachines(machines) => write!(
                f,
                "{} is busy or on lease, and would be removed or disturbed: free it or return it first",
                short_list(machines)
            ),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueSource {
    Live,
    /// The list that `down` left in the state.
    Parked,
    Backup,
}

impl QueueSource {
    /// `remedy` is what to do with a job that slurmctld has.
    fn advice(self, remedy: &str) -> String {
        match self {
            Self::Live => remedy.into(),
            Self::Parked => format!("the job was kept while the cluster is down, so run `up` without this edit, then {remedy}"),
            Self::Backup => "the job is in the backup, so restore with a cluster file that still has what the job needs, and make this edit afterwards".into(),
        }
    }
}

/// The jobs that the changed cluster will have.
pub struct Queue {
    pub jobs: Vec<Job>,
    source: QueueSource,
}

impl Queue {
    pub fn of(inputs: &PlanInputs<'_>) -> Self {
        let parked = &inputs.state.parked_jobs;
        let (jobs, source) = match inputs.live {
            _ if inputs.state.restoring.is_some() => {
                (parked.iter().map(requeued).collect(), QueueSource::Backup)
            }
            Some(live) => (live.jobs.clone(), QueueSource::Live),
            None => (parked.clone(), QueueSource::Parked),
        };
        Self { jobs, source }
    }

    /// `None` if no job passes the test.
    fn ids(&self, test: impl Fn(&Job) -> bool) -> Option<Vec<String>> {
        let jobs = self.jobs.iter().filter(|job| test(job));
        let ids = Vec::from_iter(jobs.map(|job| job.id.to_string()));
        (!ids.is_empty()).then_some(ids)
    }

    fn needing(&self, what: impl fmt::Display, needs: impl Fn(&Job) -> bool) -> Option<Refusal> {
        Some(Refusal::NeededByJobs {
            jobs: self.ids(needs)?,
            what: what.to_string(),
            queue: self.source,
        })
    }
}

/// A job that was running when its backup was made has to start again, unless its node still runs it.
fn requeued(job: &Job) -> Job {
    let mut job = job.clone();
    if proto::tenants::occupies(&job.state) {
        job.state = "PENDING".into();
    }
    job
}

pub fn of(inputs: &PlanInputs<'_>, queue: &Queue) -> Vec<Refusal> {
    let (mut refusals, leaving) = (Vec::new(), inputs.leaving());
    if let Some(change) = inputs.reconfiguration {
        refusals.extend(withdrawn_offers(queue, change));
        let stale =
            stale_tenants(inputs, queue, change).filter(|_| !inputs.only_repairs_slurm_conf());
        refusals.extend(stale.map(|jobs| Refusal::StaleTenants {
            jobs,
            queue: queue.source,
        }));
    }
    let mut names = Vec::from_iter(leaving.iter().copied());
    names.sort_unstable();
    let names_one = |job: &Job| {
        job.is_waiting()
            && job
                .named_nodes
                .iter()
                .any(|node| leaving.contains(node.as_str()))
    };
    refusals.extend(queue.needing(format!("a node of {}", short_list(&names)), names_one));
    refusals.extend(removed_people(inputs, queue));
    refusals.extend(has_new_key_in_upgrade(inputs).then_some(Refusal::MungeKeyInUpgrade));

    let cloud = inputs.state.applied.nodes_cloud.clone();
    let left = cloud.filter(|old| inputs.next.nodes_cloud.as_ref() != Some(old));
    refusals.extend(left.map(|cloud| Refusal::MachinesLeftRunning { cloud }));
    refusals.extend(reservations(inputs, &leaving));
    refusals
}

/// A repair is not refused for such jobs, since the edit by hand, which may have ended all isolation, would stay.
pub fn warning_of_stale_tenants(inputs: &PlanInputs<'_>, queue: &Queue) -> Option<String> {
    let repair = inputs
        .reconfiguration
        .filter(|_| inputs.only_repairs_slurm_conf())?;
    Some(format!(
        "slurm.conf was edited by hand, so job {} may not have the tenant that the submit policy gives: \
             check with `slurmyard tenants`, and cancel any job whose tenant is wrong",
        few(&stale_tenants(inputs, queue, repair)?)
    ))
}

/// At its next reconfigure, Slurm deletes a reservation that names something which is gone.
fn reservations(inputs: &PlanInputs<'_>, leaving: &HashSet<&str>) -> Vec<Refusal> {
    let (cluster, state, change) = (inputs.cluster, inputs.state, inputs.reconfiguration);
    let (old, withdrawn) = (
        Declared::applied(state),
        change.map(Reconfiguration::withdrawn),
    );
    let has_group = |name: &String| {
        cluster.groups.iter().any(|group| group.name == *name)
            || cluster.users.iter().any(|user| user.name == *name)
    };
    let mut refusals = Vec::new();
    let live = inputs.live.filter(|_| state.restoring.is_none());
    let is_parked = live.is_none();
    for reservation in live.map_or(&state.parked_reservations, |live| &live.reservations) {
        let nodes = reservation
            .nodes
            .iter()
            .filter(|node| !reservation.all_nodes && leaving.contains(node.as_str()));
        let partition = (reservation.partition.iter())
            .filter(|name| change.is_some_and(|change| !change.new.partitions.contains_key(*name)));
        let users = (reservation.users.iter()).filter(|name| {
            old.users.contains_key(*name) && !cluster.users.iter().any(|user| user.name == **name)
        });
        let groups = (reservation.groups.iter()).filter(|name| {
            (old.groups.contains(*name) || old.users.contains_key(*name)) && !has_group(name)
        });
        let accounts = (reservation.accounts.iter()).filter(|name| {
            old.accounts.contains(*name) && !cluster.accounting.accounts.contains_key(*name)
        });
        let licenses = reservation.licenses.iter().filter(|name| {
            withdrawn
                .iter()
                .flatten()
                .any(|gone| *gone == (Offer::Licence, name.as_str()))
        });
        let needed = (nodes.take(1).cloned().chain(partition.cloned()))
            .chain(users.map(|name| format!("user {name}")))
            .chain(groups.map(|name| format!("group {name}")))
            .chain(accounts.map(|name| format!("account {name}")))
            .chain(licenses.map(|name| format!("licence {name}")));
        refusals.extend(needed.map(|what| Refusal::InReservation {
            what,
            reservation: reservation.name.clone(),
            is_parked,
        }));
    }
    refusals
}

fn withdrawn_offers(queue: &Queue, change: &Reconfiguration) -> Vec<Refusal> {
    let by_hand = change
        .overrides
        .iter()
        .filter(|setting| setting.key == "AvailableFeatures");
    let by_hand = BTreeSet::from_iter(by_hand.flat_map(|setting| setting.value.split(',')));
    let mut refusals = Vec::new();
    for offer in Offer::ALL {
        let old = change.old.as_ref().map(|old| offer.offered_by(old));
        let new = offer.offered_by(&change.new);
        // Not even a partition made by hand keeps its jobs. The others may come from elsewhere, as from slurmdbd.
        let came_from_file = |name: &str| match &old {
            _ if offer == Offer::Partition => true,
            Some(old) => old.contains(name) && !by_hand.contains(name),
            None => !name.contains('@') && !by_hand.contains(name),
        };
        let mut gone = BTreeSet::from_iter(queue.jobs.iter().flat_map(|job| offer.needed_by(job)));
        gone.retain(|name| !new.contains(name) && came_from_file(name));
        refusals.extend(gone.into_iter().filter_map(|name| {
            queue.needing(format!("{offer} {name}"), |job| {
                offer.needed_by(job).contains(&name)
            })
        }));
    }
    refusals
}

/// Goes by the state, since slurmdbd can't be asked while the cluster is down, and knows nothing of Unix users.
fn removed_people(inputs: &PlanInputs<'_>, queue: &Queue) -> Vec<Refusal> {
    let mut refusals = Vec::new();
    for change in inputs.accounting.iter().flat_map(|plan| &plan.changes) {
        if let Some(removal) = &change.removes {
            refusals.extend(queue.needing(&change.subject, |job| removal.blocked_by(job)));
        }
    }
    let (old, Some(new)) = (Declared::applied(inputs.state), &inputs.next.declared) else {
        return refusals;
    };
    if !refusals.is_empty() {
        return refusals;
    }
    let in_use = BTreeSet::from_iter(queue.jobs.iter().map(|job| (&job.user, &job.account)));
    let mut needed = BTreeSet::new();
    for (user, account) in in_use {
        // A user who leaves the file may go on as one of the directory's.
        let is_ours = old.users.contains_key(user) && inputs.cluster.directory.is_none();
        if is_ours && !new.users.contains_key(user) {
            needed.extend(queue.needing(format!("user {user}"), |job| job.user == *user));
        } else if inputs.accounting.is_none() {
            let is_member = |declared: &Declared| {
                declared
                    .users
                    .get(user)
                    .is_some_and(|accounts| accounts.contains(account))
            };
            if old.accounts.contains(account) && !new.accounts.contains(account) {
                needed.extend(
                    queue.needing(format!("account {account}"), |job| job.account == *account),
                );
            } else if is_member(&old) && !is_member(new) && new.users.contains_key(user) {
                let is_theirs = |job: &Job| job.user == *user && job.account == *account;
                needed.extend(queue.needing(format!("user {user} in {account}"), is_theirs));
            }
        }
    }
    for qos in old
        .qos
        .difference(&new.qos)
        .filter(|_| inputs.accounting.is_none())
    {
        needed.extend(queue.needing(format!("QOS {qos}"), |job| {
            job.qos.split(',').any(|name| name == qos)
        }));
    }
    needed.into_iter().collect()
}

/// The nodes wait for their jobs before they are upgraded, and would be cut off meanwhile.
fn has_new_key_in_upgrade(inputs: &PlanInputs<'_>) -> bool {
    let old = inputs.state.applied.release;
    let is_upgrade = old.is_some() && old < inputs.next.release && inputs.state.restoring.is_none();
    let is_new_key =
        |change: &Change| change.is_to_file(roles::MUNGE_KEY) && change.action == Action::Change;
    is_upgrade && each_change(inputs.host_changes).any(is_new_key)
}

/// The waiting jobs whose tenant, which a job gets at submit, does not fit the file. Running jobs are waited for.
fn stale_tenants(
    inputs: &PlanInputs<'_>,
    queue: &Queue,
    change: &Reconfiguration,
) -> Option<Vec<String>> {
    let rules = roles::isolation::rules(inputs.cluster);
    // Until a partition is isolated, users write what they like in a label.
    let has_labels = |conf: &Conf| conf.general.contains_key("mcsplugin");
    let labels_begin =
        has_labels(&change.new) && change.old.as_ref().is_some_and(|old| !has_labels(old));
    let is_user_written = |label: &str| labels_begin && proto::tenants::readable(label).is_some();
    // A job whose label was never noted is left to the audit and the nodes, which both refuse a wrong one.
    let is_stale = |job: &Job| {
        let is_unfit = |label: &str| is_user_written(label) || !rules.protects(job.into());
        job.is_waiting() && job.mcs_label.as_deref().is_some_and(is_unfit)
    };

    queue.ids(is_stale)
}
