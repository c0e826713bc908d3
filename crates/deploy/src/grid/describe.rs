//! Describes a grid's machines for `status` and `explain`.

use std::collections::HashMap;

use proto::demand::{Machine, MachineState, Overview, RequestState, word};

use crate::Status;

const OFF: &str = "off";

pub fn state(machine: Option<&Machine>) -> String {
    match machine {
        None => OFF.into(),
        Some(machine) if machine.is_busy && machine.lease.is_some() => {
            format!("{}+leased", word(machine.state))
        }
        Some(machine) if machine.is_busy => format!("{}+busy", word(machine.state)),
        Some(machine) => word(machine.state),
    }
}

pub fn why(machine: Option<&Machine>) -> String {
    let Some(machine) = machine else {
        return "It is off, and gets a machine when one is asked for.".into();
    };
    let said = match (machine.state, &machine.lease) {
        (MachineState::Starting, _) => "Its machine is not ready yet".into(),
        (MachineState::Ready, Some(lease)) => {
            format!("It is on lease to {lease}, until it is returned")
        }
        (MachineState::Ready, None) if machine.is_busy => {
            "It was called busy, and so is never taken".into()
        }
        (MachineState::Ready, None) => "It is ready, and nobody has called it busy".into(),
        (MachineState::Outdated | MachineState::Broken, _) => {
            "Its machine goes once it is neither busy nor on lease".into()
        }
        (MachineState::Lost, _) => "Its machine is gone, and its name waits to be returned".into(),
        (MachineState::Leaving, _) => "Its machine is being deleted".into(),
    };
    match &machine.reason {
        Some(reason) => format!("{said}: {}.", reason.trim_end_matches('.')),
        None => said + ".",
    }
}

/// Puts the daemon's word where Slurm's would be.
pub fn add_to(status: &mut Status, mut overview: Overview) {
    let machines = HashMap::<_, _>::from_iter(
        overview
            .machines
            .iter()
            .map(|machine| (&machine.name, machine)),
    );
    let kinds = HashMap::<_, _>::from_iter(
        overview
            .nodesets
            .iter()
            .map(|nodeset| (&nodeset.name, &nodeset.kind)),
    );
    for node in status
        .nodes
        .iter_mut()
        .filter(|node| node.state != "stopped")
    {
        let (machine, kind) = (machines.get(&node.name).copied(), kinds.get(&node.nodeset));
        (node.state, node.reason) = (
            state(machine),
            machine.and_then(|machine| machine.reason.clone()),
        );
        (node.cpus, node.memory_mib) = kind.map(|kind| (kind.cpus, kind.memory_mib)).unzip();
    }
    let short = overview
        .nodesets
        .iter()
        .filter(|nodeset| nodeset.ready + nodeset.starting < nodeset.wanted + nodeset.leased);
    let short = short.filter_map(|nodeset| {
        Some(format!(
            "{} is short of machines: {}",
            nodeset.name,
            nodeset.obstacle.as_ref()?
        ))
    });
    status.problems.extend(short.chain(overview.warnings));
    overview
        .requests
        .retain(|request| request.state == RequestState::Running);
    (status.nodesets, status.requests) = (overview.nodesets, overview.requests);
}
