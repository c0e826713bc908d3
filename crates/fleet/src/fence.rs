//! A machine is deleted only while the scheduler can start no job on it.
//!
//! The scheduler is told first, and the delete waits for a later look that shows it. A stored delete is held against
//! every look, since an operator may lift a drain, and a machine that was given up may join late.

use crate::node::Node;
use crate::{Machine, MachineState, OrderKind, Power, Standing};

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
        match demand.standing {
            _ if is_dead || is_ignored => Fence::Holds,
            _ if demand.is_busy => Fence::IsBreached,
            Standing::Held if demand.power == Power::On && !self.is_forgotten() => {
                Fence::IsBreached
            }
            Standing::Serving if demand.power == Power::Starting => Fence::IsBreached,
            Standing::Serving => Fence::IsOpen,
            Standing::Out | Standing::Doomed | Standing::Held => Fence::Holds,
        }
    }

    /// The order that keeps jobs off a machine that must go.
    pub fn fencing(&self, machine: &Machine, why: &str) -> Option<(OrderKind, String)> {
        match (self.demand.standing, self.demand.power) {
            (Standing::Held, _) => None,
            // A drain would end the job that waits for it.
            (_, Power::Starting) => Some((OrderKind::Await, awaiting_another(machine))),
            (Standing::Serving, _) => Some((OrderKind::Drain, why.into())),
            _ => None,
        }
    }
}
