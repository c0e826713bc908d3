//! The stages of a change to a cluster without Slurm.

use anyhow::Result;
use host::Stage;

use super::Convergence;
use crate::up::grid;
use crate::up::report::Probe;

impl Convergence<'_> {
    pub(super) fn change_grid(&mut self) -> Result<Probe> {
        let is_whole = self.request.picks_controller();
        if is_whole {
            (self.state.unfinished, self.state.is_down) = (true, false);
            self.state.write(self.control)?;
            self.done.extend(self.proposal.repair_of_state());
            self.prepare_fleet()?;
        }
        self.prepare_machines()?;
        if is_whole {
            self.update_controller()?;
        }
        self.record(self.everywhere(Stage::Clients));
        let publication = self.proposal.publication.as_ref();
        if let Some(publication) =
            publication.filter(|_| is_whole && !self.has_failed(self.cluster.control_host()))
        {
            let late =
                grid::wait_for_machines(self.context, self.control, &publication.plan.pools)?;
            self.failures.extend(late);
        }
        match is_whole {
            true => self.finish()?,
            false => self.record(self.everywhere(Stage::Finish)),
        }
        let reason = "there is no Slurm".into();
        Ok(Probe::Skipped { reason })
    }
}
