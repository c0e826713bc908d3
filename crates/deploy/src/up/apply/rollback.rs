//! Goes back to the last configuration that Slurm worked with.

use anyhow::{Error, Result, anyhow};
use host::command::Run;
use host::parallel;

use crate::Context;
use crate::hosts::Hosts;
use crate::scheduler::Scheduler;
use crate::state::{Applied, State};
use crate::up::observed::Observed;

/// For where the advice in slurmctld's log would lose what a backup has.
const ADVICE: [(&str, &str); 2] = [
    (
        "start with '-i'",
        "One of slurmctld's state files is damaged. Do not start it with -i: run `slurmyard up` again, which offers \
         Slurm's previous save of a truncated file; if that fails too, run `slurmyard restore` with a backup",
    ),
    (
        "CLUSTER ID MISMATCH",
        "The accounting database is not the one that this queue was made with. Run `slurmyard restore` with a backup; \
         if you remove `clustername` instead, the cluster goes on without its history and usage",
    ),
];

/// Each method returns the error that it was given, with what became of the configuration.
pub struct Rollback<'a> {
    pub context: Context<'a>,
    pub hosts: &'a Hosts,
}

impl Rollback<'_> {
    pub fn after_failure(&self, machine: &str, error: Error) -> Error {
        let error = with_outcome(error, self.on(machine));
        let said = format!("{error:#}");
        match ADVICE.iter().find(|(slurms, _)| said.contains(slurms)) {
            Some((_, ours)) => anyhow!("{said}\n{ours}"),
            None => error,
        }
    }

    /// The controller took a change and the nodes did not. It stays if going back would kill a job.
    pub fn after_nodes_failed(
        &self,
        observed: &Observed,
        state: &mut State,
        before: Applied,
        error: Error,
    ) -> Error {
        let name = observed.control.as_deref().unwrap_or_default();
        let Ok(control) = self.hosts.session(name) else {
            return error;
        };
        let old_nodes = before.nodes();
        let is_new = |node: &String| !old_nodes.contains_key(node.as_str());
        let old_partitions = observed.live.iter().flat_map(|live| &live.partitions);
        let is_old = |name: &str| old_partitions.clone().any(|old| old.name == name);
        let is_safe = Scheduler::on(control).client().jobs().is_ok_and(|jobs| {
            jobs.iter().all(|job| {
                !job.nodes.iter().chain(&job.named_nodes).any(is_new)
                    && job.partitions().all(is_old)
            })
        });
        if !is_safe {
            return error;
        }
        let went_back = self.on(name);
        if went_back.as_ref().is_ok_and(|went_back| *went_back) {
            // What these fail to do, the next `up` does.
            let restart = Run::new(["systemctl", "restart", "slurmd"]);
            parallel::map(old_nodes.keys(), |name| {
                self.hosts
                    .session(name)
                    .and_then(|node| node.output(&restart))
                    .is_ok()
            });
            let conf = observed
                .stored
                .as_ref()
                .and_then(|stored| stored.unlisted_queue_conf.clone());
            let _ = state.update(control, |state| {
                state.applied = before.clone();
                state.unlisted_queue_conf = conf.or(state.unlisted_queue_conf.take());
            });
        }
        with_outcome(error, went_back)
    }

    fn on(&self, machine: &str) -> Result<bool> {
        let progress = |what: &str| {
            self.context
                .console
                .progress(Some(machine), &format!("rolling back: {what}"))
        };
        self.hosts.session(machine)?.roll_back(&progress)
    }
}

fn with_outcome(error: Error, went_back: Result<bool>) -> Error {
    match went_back {
        Ok(true) => {
            anyhow!("{error:#}\nSlurm's configuration was rolled back to the last one that worked")
        }
        Ok(false) => error,
        Err(worse) => anyhow!(
            "{error:#}\nthe rollback to the last configuration that worked failed too: {worse:#}"
        ),
    }
}
