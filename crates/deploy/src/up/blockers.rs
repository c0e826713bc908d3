//! Decides what forbids a change: jobs, reservations and machines that it would lose. Pure.

use std::collections::{BTreeSet, HashSet};

use host::{Action, Change};
use slurm::client::Job;
use slurm::client::overrides::Override;
use slurm::conf::Conf;

use super::risks::{Situation, few};
use crate::state::{Declared, State};
use slurm::hostlist::short_list;

/// slurm.conf on either side of a change that has slurmctld read it again.
pub struct Reconfiguration {
    /// `None` if the controller has none, or if its queue is about to be replaced.
    pub old: Option<Conf>,
    pub new: Conf,
    /// What was set with `scontrol`, and will be set again.
    pub overrides: Vec<Override>,
}

/// A kind of thing that slurm.conf offers, and that jobs ask for by name.
struct Offer {
    noun: &'static str,
    offered: fn(&Conf) -> BTreeSet<&str>,
    asked: fn(&Job) -> Vec<&str>,
}

/// Slurm ends the jobs of a partition that has gone, strips them of such a licence, and never starts the others.
const OFFERS: [Offer; 4] = [
    Offer {
        noun: "partition",
        offered: |conf| conf.partitions.keys().map(String::as_str).collect(),
        asked: |job| job.partitions().collect(),
    },
    Offer {
        noun: "licence",
        offered: Conf::licenses,
        asked: |job| names(&job.licenses),
    },
    Offer {
        noun: "feature",
        offered: Conf::features,
        asked: |job| names(if job.is_waiting() { &job.features } else { &[] }),
    },
    Offer {
        noun: "GRES",
        offered: Conf::gres,
        asked: |job| names(if job.is_waiting() { &job.gres } else { &[] }),
    },
];

fn names(list: &[String]) -> Vec<&str> {
    list.iter().map(String::as_str).collect()
}

impl Reconfiguration {
    /// What no job may ask for any more, each with its noun.
    pub fn withdrawn(&self) -> Vec<(&'static str, &str)> {
        let mut all = Vec::new();
        for Offer { noun, offered, .. } in OFFERS {
            let (old, new) = (self.old.iter().flat_map(offered), offered(&self.new));
            all.extend(old.filter(|it| !new.contains(it)).map(|it| (noun, it)));
        }
        all
    }
}

/// The jobs that the changed cluster will have.
pub struct Queue<'a> {
    pub jobs: &'a [Job],
    advice: &'static str,
}

impl<'a> Queue<'a> {
    pub fn of(situation: &Situation<'a>, state: &'a State) -> Self {
        let (jobs, advice) = match situation.live {
            _ if state.restoring.is_some() => (
                &state.parked_jobs,
                "it is in the backup, so restore with a file that has room for it, and edit that afterwards",
            ),
            Some(live) => (&live.jobs, "let it end, change it or cancel it"),
            None => (
                &state.parked_jobs,
                "it was kept while the cluster is down, so run `up` without this edit, then let it end, change it or cancel it",
            ),
        };
        Self { jobs, advice }
    }

    fn ids(&self, test: impl Fn(&Job) -> bool) -> Option<String> {
        let ids = Vec::from_iter(
            self.jobs
                .iter()
                .filter(|job| test(job))
                .map(|job| job.id.as_str()),
        );
        (!ids.is_empty()).then(|| few(&ids))
    }

    fn needing(
        &self,
        what: impl std::fmt::Display,
        needs: impl Fn(&Job) -> bool,
    ) -> Option<String> {
        let ids = self.ids(needs)?;
        Some(format!("{what} is needed by job {ids}: {}", self.advice))
    }
}

pub fn blockers(situation: &Situation<'_>, state: &State, leaving: &HashSet<&str>) -> Vec<String> {
    let queue = Queue::of(situation, state);
    let mut blockers = Vec::new();
    if let Some(change) = situation.reconfiguration {
        blockers.extend(unoffered(&queue, change));
        blockers.extend(stale_tenants(situation, &queue, change));
    }
    let mut named = Vec::from_iter(leaving.iter().copied());
    named.sort_unstable();
    blockers.extend(
        queue.needing(format!("a node of {}", short_list(&named)), |job| {
            job.is_waiting()
                && job
                    .named_nodes
                    .iter()
                    .any(|node| leaving.contains(node.as_str()))
        }),
    );
    blockers.extend(removed_people(situation, state, &queue));
    blockers.extend(new_key_in_upgrade(situation, state));

    let cloud = state.applied.nodes_cloud.as_ref();
    if let Some(cloud) = cloud.filter(|old| situation.next.nodes_cloud.as_ref() != Some(old)) {
        blockers.push(format!(
            "its machines in {cloud} would be left running: keep a nodeset there, even with `static = 0`, or first run \
             `slurmyard down` with the file as it was"
        ));
    }
    blockers.extend(reservations(situation, state, leaving));
    blockers
}

/// At its next reconfigure, Slurm deletes a reservation that names something which is gone.
fn reservations(situation: &Situation<'_>, state: &State, leaving: &HashSet<&str>) -> Vec<String> {
    let (cluster, change) = (situation.cluster, situation.reconfiguration);
    let (old, withdrawn) = (
        Declared::applied(state),
        change.map(Reconfiguration::withdrawn),
    );
    let has_group = |name: &String| {
        cluster.groups.iter().any(|it| it.name == *name)
            || cluster.users.iter().any(|it| it.name == *name)
    };
    let mut blockers = Vec::new();
    let (all, first) = match situation.live.filter(|_| state.restoring.is_none()) {
        Some(live) => (&live.reservations, ""),
        None => (
            &state.parked_reservations,
            "bring the cluster up without this edit, then ",
        ),
    };
    for it in all {
        let nodes = it
            .nodes
            .iter()
            .filter(|node| leaving.contains(node.as_str()));
        let partition = (it.partition.iter())
            .filter(|name| change.is_some_and(|it| !it.new.partitions.contains_key(*name)));
        let users = (it.users.iter()).filter(|name| {
            old.users.contains_key(*name) && !cluster.users.iter().any(|it| it.name == **name)
        });
        let groups = (it.groups.iter()).filter(|name| {
            (old.groups.contains(*name) || old.users.contains_key(*name)) && !has_group(name)
        });
        let accounts = (it.accounts.iter()).filter(|name| {
            old.accounts.contains(*name) && !cluster.accounting.accounts.contains_key(*name)
        });
        let licenses = it.licenses.iter().filter(|name| {
            withdrawn
                .iter()
                .flatten()
                .any(|gone| *gone == ("licence", name.as_str()))
        });
        let needed = (nodes.take(1).cloned().chain(partition.cloned()))
            .chain(users.map(|name| format!("user {name}")))
            .chain(groups.map(|name| format!("group {name}")))
            .chain(accounts.map(|name| format!("account {name}")))
            .chain(licenses.map(|name| format!("licence {name}")));
        blockers.extend(needed.map(|what| {
            format!(
                "{what} is in reservation {}: {first}change or delete it with scontrol",
                it.name
            )
        }));
    }
    blockers
}

fn unoffered(queue: &Queue<'_>, change: &Reconfiguration) -> Vec<String> {
    let by_hand = change
        .overrides
        .iter()
        .filter(|it| it.key == "AvailableFeatures");
    let by_hand = BTreeSet::from_iter(by_hand.flat_map(|it| it.value.split(',')));
    let mut blockers = Vec::new();
    for (
        index,
        Offer {
            noun,
            offered,
            asked,
        },
    ) in OFFERS.into_iter().enumerate()
    {
        let (old, new) = (change.old.as_ref().map(offered), offered(&change.new));
        // Not even a partition made by hand keeps its jobs. The others may come from elsewhere, as from slurmdbd.
        let came_from_file = |name: &str| match &old {
            _ if index == 0 => true,
            Some(old) => old.contains(name) && !by_hand.contains(name),
            None => !name.contains('@') && !by_hand.contains(name),
        };
        let names = BTreeSet::from_iter(queue.jobs.iter().flat_map(asked));
        let gone = names
            .into_iter()
            .filter(|it| !new.contains(it) && came_from_file(it));
        blockers.extend(gone.filter_map(|name| {
            queue.needing(format!("{noun} {name}"), |job| asked(job).contains(&name))
        }));
    }
    blockers
}

/// Goes by the state, since slurmdbd can't be asked while the cluster is down, and knows nothing of Unix users.
fn removed_people(situation: &Situation<'_>, state: &State, queue: &Queue<'_>) -> Vec<String> {
    let mut blockers = Vec::new();
    for change in situation.accounting.iter().flat_map(|plan| &plan.changes) {
        if let Some(removal) = &change.removes {
            blockers.extend(queue.needing(&change.subject, |job| removal.blocked_by(job)));
        }
    }
    let (old, Some(new)) = (Declared::applied(state), &situation.next.declared) else {
        return blockers;
    };
    if !blockers.is_empty() {
        return blockers;
    }
    let in_use = BTreeSet::from_iter(queue.jobs.iter().map(|job| (&job.user, &job.account)));
    let mut needed = BTreeSet::new();
    for (user, account) in in_use {
        // A user who leaves the file may go on as one of the directory's.
        let is_ours = old.users.contains_key(user) && situation.cluster.directory.is_none();
        if is_ours && !new.users.contains_key(user) {
            needed.extend(queue.needing(format!("user {user}"), |job| job.user == *user));
        } else if situation.accounting.is_none() {
            let is_member = |declared: &Declared| {
                declared
                    .users
                    .get(user)
                    .is_some_and(|it| it.contains(account))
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
        .filter(|_| situation.accounting.is_none())
    {
        needed.extend(queue.needing(format!("QOS {qos}"), |job| {
            job.qos.split(',').any(|it| it == qos)
        }));
    }
    needed.into_iter().collect()
}

/// The nodes wait for their jobs, and would be cut off meanwhile.
fn new_key_in_upgrade(situation: &Situation<'_>, state: &State) -> Option<String> {
    let is_upgrade =
        state.applied.release.is_some() && state.applied.release < situation.next.release;
    let mut changes = situation
        .host_changes
        .iter()
        .flat_map(|(_, changes)| changes);
    let is_new_key = |it: &Change| it.is_to_file(roles::MUNGE_KEY) && it.action == Action::Change;
    (is_upgrade && state.restoring.is_none() && changes.any(is_new_key)).then(|| {
        "the munge key can't change during an upgrade of Slurm: make one change, then the other"
            .into()
    })
}

/// A job keeps the tenant that it got at submit. Those that run are waited for instead.
fn stale_tenants(
    situation: &Situation<'_>,
    queue: &Queue<'_>,
    change: &Reconfiguration,
) -> Option<String> {
    let rules = roles::isolation::rules(situation.cluster);
    // Until a partition is isolated, users write what they like in a label.
    let has_labels = |conf: &Conf| conf.general.contains_key("mcsplugin");
    let labels_begin =
        has_labels(&change.new) && change.old.as_ref().is_some_and(|it| !has_labels(it));
    let is_own_word = |label: &str| labels_begin && proto::tenants::readable(label).is_some();
    // One whose label was never noted is left to the audit and the nodes, which both refuse a wrong one.
    let is_stale = |job: &Job| {
        let is_unfit = |label: &str| is_own_word(label) || !rules.protects(job.into());
        job.is_waiting() && job.mcs_label.as_deref().is_some_and(is_unfit)
    };
    Some(format!(
        "job {} was queued under another `isolate` of its nodes, and would keep its old tenant: {}",
        queue.ids(is_stale)?,
        queue.advice.replace(", change it", "")
    ))
}
