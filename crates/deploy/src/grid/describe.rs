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
