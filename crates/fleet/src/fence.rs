//! A machine is deleted only while the scheduler can start no job on it.
//!
//! The scheduler is told first, and the delete waits for a later poll that shows it. A stored delete is held against
//! every poll, since an operator may lift a drain, and a machine that was given up may join late.

use crate::node_rules::Node;
use crate::{DrainState, Machine, MachineState, OrderKind, Power};

/// What becomes of a stored delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fence {
    Holds,
    /// The delete waits until the node is out again.
    IsOpen,
    /// A job or an operator has the node, so the delete is withdrawn.
    IsBreached,
}

fn awaiting_another(machine: &Machine) -> String {
    format!("waiting for a machine to replace {}", machine.id)
        .trim_end()
        .into()
}

impl Node<'_> {
    pub fn fence(&self, machine: &Machine) -> Fence {
        let demand = self.demand;
        let is_dead = machine.state == MachineState::Stopped && !machine.id.is_empty();
        let is_ignored =
            demand.power == Power::Starting && demand.reason == awaiting_another(machine);
        match demand.drain_state {
            _ if is_dead || is_ignored => Fence::Holds,
            _ if demand.is_busy => Fence::IsBreached,
            DrainState::AdminDrained if demand.power == Power::On && !self.is_forgotten() => {
                Fence::IsBreached
            }
            DrainState::InService if demand.power == Power::Starting => Fence::IsBreached,
            DrainState::InService => Fence::IsOpen,
            DrainState::AutoDrained | DrainState::ToReplace | DrainState::AdminDrained => {
                Fence::Holds
            }
        }
    }

    /// The order that keeps jobs off a machine that must go.
    pub fn fencing(&self, machine: &Machine, why: &str) -> Option<(OrderKind, String)> {
        match (self.demand.drain_state, self.demand.power) {
            (DrainState::AdminDrained, _) => None,
            // A drain would end the job that waits for it.
            (_, Power::Starting) => Some((OrderKind::Await, awaiting_another(machine))),
            (DrainState::InService, _) => Some((OrderKind::Drain, why.into())),
            _ => None,
        }
    }
}
