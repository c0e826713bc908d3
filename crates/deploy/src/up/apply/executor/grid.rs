//! The stages of a change to a cluster without Slurm.

use anyhow::Result;
use host::Stage;

use super::Executor;
use crate::up::apply::joining;
use crate::up::report::Probe;

impl Executor<'_> {
    pub(super) fn change_grid(&mut self) -> Result<Probe> {
        let is_whole = self.request.limit.includes_controller();
        if is_whole {
            (self.state.unfinished, self.state.is_down) = (true, false);
            self.state.write(self.control)?;
            self.done.extend(self.state_repair());
            self.prepare_fleet()?;
        }
        self.prepare_machines()?;
        if is_whole {
            self.update_controller()?;
        }
        self.record(self.everywhere(Stage::Clients));
        let fleet = self.observed.fleet.as_ref();
        if let Some(fleet) =
            fleet.filter(|_| is_whole && !self.has_failed(self.cluster.control_host()))
        {
            let late = joining::wait_for_grid(self.context, self.control, &fleet.pools)?;
            self.failures.extend(late);
        }
        match is_whole {
            true => self.finish()?,
            false => self.record(self.everywhere(Stage::Finish)),
        }
        let reason = "the cluster has no Slurm".into();
        Ok(Probe::Skipped { reason })
    }
}
