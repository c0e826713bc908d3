//! Describes a grid's machines for `status` and `explain`.

use proto::demand::{Machine, MachineState, word};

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
        return "The node is off, and gets a machine when one is requested.".into();
    };
    let said = match (machine.state, &machine.lease) {
        (MachineState::Starting, _) => "The node's machine is not ready yet".into(),
        (MachineState::Ready, Some(lease)) => {
            format!("The machine is on lease to {lease}, until it is returned")
        }
        (MachineState::Ready, None) if machine.is_busy => {
            "The machine is marked busy, so a scale-down will not delete it".into()
        }
        (MachineState::Ready, None) => "The machine is ready, and is not marked busy".into(),
        (MachineState::Outdated | MachineState::Broken, _) => {
            "The node's machine is deleted once it is neither busy nor on lease".into()
        }
        (MachineState::Lost, _) => {
            "The node's machine is gone, and the node stays leased until it is returned".into()
        }
        (MachineState::Leaving, _) => "The node's machine is being deleted".into(),
    };
    match &machine.reason {
        Some(reason) => format!("{said}: {}.", reason.trim_end_matches('.')),
        None => said + ".",
    }
}
