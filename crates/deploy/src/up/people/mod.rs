//! Gives the file's users and groups the ids that the live cluster has for them.

mod ids;
mod traces;

use std::path::Path;

use anyhow::Result;
use slurm::accounting::{Action, Plan};
use slurm::client::Job;
use spec::Cluster;

pub use ids::Ids;

use self::traces::Traces;
use super::inventory::Inventory;
use super::request::Request;
use crate::hosts::Hosts;

pub struct People {
    /// The file's cluster, with the ids that its machines are to have.
    pub cluster: Cluster,
    renames: Vec<String>,
    refusals: Vec<String>,
}

impl People {
    /// Notes the ids in the inventory's state, which must be saved before any machine gets them.
    pub fn assign(request: &Request<'_>, hosts: &Hosts, inventory: &mut Inventory) -> Result<Self> {
        let mut cluster = request.loaded.cluster.clone();
        let (mut renames, mut refusals) = (Vec::new(), Vec::new());
        if let Some((state, control)) = inventory.state.as_mut().zip(inventory.control.as_ref()) {
            // The state may be an older backup's.
            if let Some(stored) = &inventory.stored {
                state.ids = stored.ids.over(&state.ids);
            }
            if state.ids.is_empty() {
                state.ids = traces::last_applied(hosts.session(control)?)?;
            }
            let traces = match state.ids.knows_all_of(&cluster) {
                true => Traces::default(),
                false => Traces::gather(&cluster, &inventory.machines.platform, hosts)?,
            };
            (renames, refusals) = state.ids.assign(&mut cluster, &traces);
        }
        let renamed = cluster.users.iter().filter(|it| renames.contains(&it.name));
        refusals.extend(renamed.filter_map(|user| immovable_home(&cluster, user)));
        if !renames.is_empty() && !request.picks_controller() {
            let control = cluster.control_host();
            refusals.push(format!(
                "a rename also changes Slurm's users: add {control} to --limit"
            ));
        }
        Ok(Self {
            cluster,
            renames,
            refusals,
        })
    }

    /// Why the change must not be made, given the queue and the plan for accounting.
    pub fn blockers(&self, jobs: &[Job], accounting: Option<&Plan>) -> Vec<String> {
        let mut blockers = self.refusals.clone();
        blockers.extend(accounting.iter().flat_map(|plan| plan.blockers.clone()));
        // A rename that was cut short is in the record of ids, but not yet in accounting.
        let changes = accounting.iter().flat_map(|plan| &plan.changes);
        let unfinished = changes.filter(|change| change.action == Action::Rename);
        let unfinished = Vec::from_iter(unfinished.map(|change| change.subject.name()));
        for user in &self.cluster.users {
            let name = &user.name;
            let is_due = self.renames.contains(name) || unfinished.contains(&name.as_str());
            let Some(old) = user.renamed_from.as_ref().filter(|_| is_due) else {
                continue;
            };
            if let Some(job) = jobs.iter().find(|it| it.user == *old || it.user == *name) {
                blockers.push(format!(
                    "user {old} can't be renamed to {name} while they have jobs, such as {}: let them end or cancel them",
                    job.id
                ));
            }
        }
        blockers
    }
}

/// A rename moves a home in one step, which it can't do to another file system.
fn immovable_home(cluster: &Cluster, user: &spec::User) -> Option<String> {
    let share =
        |home: &str| (cluster.shares.iter()).position(|it| Path::new(home).starts_with(&it.path));
    let (name, old, new) = (&user.name, user.former_home.as_ref()?, &user.home);
    (share(old) != share(new)).then(|| {
        format!(
            "the home of user {name} can't move from {old} to {new}, which is not in the same share: \
             choose a `home` beside the old one, or set `home = \"{old}\"` to leave it where it is"
        )
    })
}

#[cfg(test)]
mod tests;
