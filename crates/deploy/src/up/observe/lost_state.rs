//! Tells a cluster that has lost its state from one that never had any, so that it never gets new secrets.

use anyhow::{Result, bail};

use host::parallel;

use spec::Cluster;

use crate::hosts::{Hosts, has_any, has_lost_state};
use crate::state::{Damaged, State};
use slurm::hostlist::short_list;

/// Whether the control host has been this cluster's controller before.
pub fn has_controlled(cluster: &Cluster, hosts: &Hosts, control: &str) -> Result<bool> {
    let session = hosts.session(control)?;
    // On a site's unmarked machine, Slurm's own state is that of a Slurm to adopt.
    let is_ours = hosts.survey(control).is_none() || is_marked(cluster, hosts, control);
    Ok(has_lost_state(session)?
        || is_ours && has_any(session, &["/var/spool/slurmctld/clustername"])?)
}

/// For a control host with no state. Succeeds only if no machine shows that there ever was one.
pub fn refuse_unless_new(cluster: &Cluster, hosts: &Hosts, control: &str) -> Result<()> {
    if has_controlled(cluster, hosts, control)? {
        let why = format!(
            "{control} has been this cluster's controller, and new secrets would cut off its nodes and their jobs"
        );
        return Err(anyhow::Error::new(Damaged::missing()).context(why));
    }
    let reached = cluster
        .machines()
        .filter(|machine| hosts.facts(machine.name).is_some());
    let belongs = parallel::map(reached, |machine| {
        let belongs = match hosts.survey(machine.name) {
            Some(_) => is_marked(cluster, hosts, machine.name),
            None => has_any(hosts.session(machine.name)?, &[host::SETUP])?,
        };
        Ok(belongs.then_some(machine.name))
    });
    let members: Vec<&str> =
        (belongs.into_iter().filter_map(Result::transpose)).collect::<Result<_>>()?;
    if !members.is_empty() {
        bail!(
            "{control} has no state, yet {} belongs to this cluster, so its controller was lost or replaced. Give the \
             `control` role back, or `slurmyard restore` a backup; to start afresh, `slurmyard down --purge`",
            short_list(&members)
        );
    }
    Ok(())
}

/// A backup's state, as the nearest thing to the one that a live cluster has lost.
pub fn stand_in(of_backup: &State) -> State {
    State {
        is_down: false,
        restoring: None,
        safety_copy: None,
        parked_jobs: Vec::new(),
        parked_reservations: Vec::new(),
        ..of_backup.clone()
    }
}

fn is_marked(cluster: &Cluster, hosts: &Hosts, machine: &str) -> bool {
    let owner = hosts
        .survey(machine)
        .and_then(|survey| survey.owner.as_ref());
    owner.is_some_and(|owner| owner.cluster == cluster.name)
}
