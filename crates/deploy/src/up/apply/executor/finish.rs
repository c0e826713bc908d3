//! Ends a change that worked: commits the configuration, and releases the machines that left the file.

use std::collections::HashSet;

use anyhow::Result;
use host::command::Run;
use host::{Action, Stage, Teardown, parallel};
use spec::Role;

use super::Executor;

impl Executor<'_> {
    /// Keeps Slurm's configuration as the one to roll back to.
    pub(super) fn commit(&self) -> Result<()> {
        for name in HashSet::from([self.cluster.accounting_host(), self.cluster.control_host()]) {
            self.hosts.session(name)?.commit()?;
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        self.commit()?;
        let outcomes = self.everywhere(Stage::Finish);
        self.record(outcomes);

        let leaving = self
            .observed
            .machines
            .changes
            .iter()
            .filter(|(_, change)| change.action == Action::Remove);
        let names: Vec<String> = leaving.clone().map(|(name, _)| name.clone()).collect();
        self.context.provider.remove(&names, self.context.console)?;
        if let Some(fleet) = &self.observed.fleet {
            self.context
                .provider
                .tidy_fleet(fleet, self.context.console)?;
        }
        if self.context.provider.borrows_machines() {
            let notes = parallel::map(&names, |name| {
                let error = self.release_host(name).err()?;
                Some(format!(
                    "{name} has left the cluster, but still has its settings and its munge key ({error:#}); replace the key with `slurmyard rotate munge`"
                ))
            });
            self.notes.extend(notes.into_iter().flatten());
        }
        self.done
            .extend(leaving.map(|(name, change)| (Some(name.clone()), change.clone())));
        self.state.update(self.control, |state| {
            state.generation += 1;
            state.leaving.clear();
            (state.unfinished, state.safety_copy, state.overrides) = (false, None, None);
        })?;
        // With a copy, the backup controller can answer for the cluster, or be made its first.
        let backups = self
            .cluster
            .hosts_with(Role::Control)
            .skip(1)
            .filter(|name| !self.has_failed(name));
        let copy = |name| {
            self.state
                .write(self.hosts.session(name)?)
                .map(|()| Vec::new())
        };
        self.record(backups.map(|name| (name, copy(name))).collect());
        Ok(())
    }

    fn release_host(&self, name: &str) -> Result<()> {
        let session = self.hosts.session(name)?;
        let owner = self
            .hosts
            .survey(name)
            .and_then(|survey| survey.owner.as_ref());
        // Its address may have passed to another machine.
        if owner.is_some_and(|owner| owner.id == self.state.id && owner.machine == name) {
            // A former controller's copy of the state has every secret.
            session.stdout(&Run::new(["rm", "-f"]).args(host::STATE_COPIES))?;
            let progress = |what: &str| self.context.console.progress(Some(name), what);
            session.teardown(Teardown::Remove { purge: false }, &progress)?;
        }
        Ok(())
    }
}
