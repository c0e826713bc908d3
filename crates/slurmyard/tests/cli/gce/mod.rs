//! Real Slurm on a rehearsal: the GCE provider against the simulated cloud, whose VMs are sandbox machines.

mod groups;
mod slow;

use crate::contract::clouds::GCE;
use crate::sandbox::elastic::QUICK;
use crate::support::{Project, eventually};

const GOOGLE: &str = GCE.provider;

fn rehearse(more: &str) -> Project {
    GCE.up(QUICK, more)
}

impl Project {
    #[track_caller]
    fn await_vms(&self, names: &str) {
        eventually(names, || self.inventory("instances"));
    }
}
