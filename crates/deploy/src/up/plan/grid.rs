//! Decisions for a cluster without Slurm, whose daemon says which machines are busy.

use std::collections::{BTreeMap, HashSet};

use fleet::Pool;
use proto::daemon::Status;
use proto::demand::MachineState;

use super::drains::DrainReason;
use super::questions::Question;
use super::refusals::Refusal;
use crate::state::State;
use crate::up::observed::Observed;

/// A grid's machines can't be drained. So a change that disturbs a busy machine is refused.
pub(super) fn busy_machines(
    observed: &Observed,
    state: &State,
    mut disturbed: BTreeMap<String, DrainReason>,
) -> (Option<Question>, Option<Refusal>) {
    // The daemon replaces a machine of another type only once that machine is free.
    disturbed.retain(|_, why| !matches!(why, DrainReason::Hardware { .. }));
    let Some(status) = &observed.grid else {
        let machines = Vec::from_iter(disturbed.into_keys());
        let may_be_busy = !state.is_down && state.generation > 0 && !machines.is_empty();
        return (
            may_be_busy.then_some(Question::GridMayBeBusy { machines }),
            None,
        );
    };
    let machines = status.grid.iter().flat_map(|grid| &grid.machines);
    let busy = machines.filter(|machine| machine.is_busy && disturbed.contains_key(&machine.name));
    let busy = Vec::from_iter(busy.map(|machine| machine.name.clone()));
    (
        None,
        (!busy.is_empty()).then_some(Refusal::BusyGridMachines(busy)),
    )
}

/// The static nodes that are not ready, and the machines that have yet to take their set-up.
pub fn unsettled<'p>(status: &Status, pools: impl IntoIterator<Item = &'p Pool>) -> Vec<&'p str> {
    let machines = status.grid.iter().flat_map(|grid| &grid.machines);
    let serves = |state| matches!(state, MachineState::Ready | MachineState::Outdated);
    let ready = HashSet::<&String>::from_iter(
        machines
            .filter(|machine| serves(machine.state))
            .map(|machine| &machine.name),
    );
    let mut all = Vec::new();
    for pool in pools {
        for (index, node) in pool.nodes.iter().enumerate() {
            let is_behind = status
                .nodes
                .get(node)
                .is_some_and(|report| report.is_behind && report.agent.is_some());
            all.extend(
                (is_behind || index < pool.statics && !ready.contains(node)).then_some(&**node),
            );
        }
    }
    all
}
