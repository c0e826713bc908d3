//! Decides what forbids a change to users and groups: an id that is taken, or a rename that can't be made.

use std::path::Path;

use slurm::accounting::{Action, Plan};
use slurm::client::Job;
use spec::Cluster;

use super::refusals::Refusal;
use crate::up::limit::Limit;
use crate::up::observed::People;

pub fn refusals(
    people: &People,
    limit: &Limit<'_>,
    jobs: &[Job],
    accounting: Option<&Plan>,
) -> Vec<Refusal> {
    let People {
        cluster,
        renames,
        conflicts,
    } = people;
    let mut refusals = Vec::from_iter(conflicts.iter().cloned().map(Refusal::IdConflict));
    let renamed = cluster
        .users
        .iter()
        .filter(|user| renames.contains(&user.name));
    refusals.extend(renamed.filter_map(|user| immovable_home(cluster, user)));
    if !renames.is_empty() && !limit.includes_controller() {
        let control = cluster.control_host().into();
        refusals.push(Refusal::RenameOutsideLimit { control });
    }
    let of_accounting = accounting.iter().flat_map(|plan| plan.blockers.clone());
    refusals.extend(of_accounting.map(Refusal::Accounting));
    refusals.extend(renames_with_jobs(people, jobs, accounting));
    refusals
}

fn renames_with_jobs(people: &People, jobs: &[Job], accounting: Option<&Plan>) -> Vec<Refusal> {
    // A rename that was cut short is in the record of ids, but not yet in accounting.
    let changes = accounting.iter().flat_map(|plan| &plan.changes);
    let unfinished = changes.filter(|change| change.action == Action::Rename);
    let unfinished = Vec::from_iter(unfinished.map(|change| change.subject.name()));
    let refusal = |user: &spec::User| {
        let new = &user.name;
        let is_due = people.renames.contains(new) || unfinished.contains(&new.as_str());
        let old = user.renamed_from.as_ref().filter(|_| is_due)?;
        let job = jobs
            .iter()
            .find(|job| job.user == *old || job.user == *new)?;
        Some(Refusal::RenameWithJobs {
            old: old.clone(),
            new: new.clone(),
            job: job.id.to_string(),
        })
    };
    people.cluster.users.iter().filter_map(refusal).collect()
}

/// A rename moves a home in one step, which is impossible from one file system to another.
fn immovable_home(cluster: &Cluster, user: &spec::User) -> Option<Refusal> {
    let share = |home: &str| {
        (cluster.shares.iter()).position(|share| Path::new(home).starts_with(&share.path))
    };
    let (old, new) = (user.former_home.clone()?, user.home.clone());
    let user = user.name.clone();
    (share(&old) != share(&new)).then_some(Refusal::HomeChangesShare { user, old, new })
}

#[cfg(test)]
mod tests;
