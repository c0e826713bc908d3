//! Asks the site's own services whether they work, for `status` and `doctor`.

use std::time::Duration;

use anyhow::Result;
use host::command::{Output, Run, quoted};
use host::parallel;
use host::session::Session;
use serde::{Deserialize, Serialize};

use crate::state::AppliedMachine;
use crate::{Context, shell};

/// The script gives the site's check 10 seconds, and a hop to a node may take 15.
const TIMEOUT: Duration = Duration::from_secs(40);
const MACHINES_AT_ONCE: usize = 32;

/// One service on one machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub name: String,
    /// `None` if the machine could not be asked.
    pub unit: Option<String>,
    /// The unit's state in systemd, `unhealthy` if it is active but fails its check, or `unknown`.
    pub state: String,
    /// Why the state is `unhealthy` or `unknown`.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct MachineService {
    pub machine: String,
    #[serde(flatten)]
    pub service: ServiceStatus,
}

impl ServiceStatus {
    /// From the output of the service's check script.
    fn read(name: &str, output: Result<Output>) -> Self {
        let unknown = |reason| Self {
            name: name.into(),
            unit: None,
            state: "unknown".into(),
            reason: Some(reason),
        };
        let output = match output {
            Ok(output) => output,
            Err(error) => return unknown(format!("{error:#}")),
        };
        let reason = match output.stderr.trim().lines().last() {
            Some(line) => line.chars().take(200).collect(),
            None => format!("its check exits with {}", output.code),
        };
        let [unit, state] = Vec::from_iter(output.stdout.lines())[..] else {
            return unknown(reason);
        };
        let is_unhealthy = is_running(state) && output.code != 0;
        Self {
            name: name.into(),
            unit: Some(unit.into()),
            state: if is_unhealthy { "unhealthy" } else { state }.into(),
            reason: is_unhealthy.then_some(reason),
        }
    }

    pub fn works(&self) -> bool {
        is_running(&self.state)
    }
}

fn is_running(state: &str) -> bool {
    ["active", "reloading"].contains(&state)
}

fn script(name: &str) -> String {
    format!("{}/{name}", roles::SERVICE_CHECKS)
}

/// Checks this machine's services. `files` are the files that were applied here.
pub(crate) fn check_here(files: &[String]) -> Vec<ServiceStatus> {
    let folder = script("");
    let names = files.iter().filter_map(|path| path.strip_prefix(&folder));
    parallel::map(names, |name| {
        ServiceStatus::read(name, Run::new([script(name)]).timeout(TIMEOUT).output())
    })
}

/// Checks the services of these machines, less the daemon's nodes that have no machine yet.
pub(crate) fn check<'m>(
    context: Context<'_>,
    control: &Session,
    fleet: &proto::daemon::Status,
    direct: &[providers::MachineInfo],
    machines: impl Iterator<Item = &'m AppliedMachine>,
) -> Vec<MachineService> {
    // The controller reaches a cloud's node, at this address. The operator reaches a sandbox's burst node directly.
    let with_address = |machine: &'m AppliedMachine| {
        if machine.is_pushed {
            return Some((machine, None));
        }
        let report = fleet.nodes.get(&machine.name)?;
        report
            .agent
            .as_ref()
            .filter(|agent| **agent != fleet::Condition::SettingUp)?;
        let address = report.machine.as_ref()?.address.as_deref()?;
        let is_direct = direct.iter().any(|info| info.name == machine.name);
        Some((machine, (!is_direct).then_some(address)))
    };
    let machines = Vec::from_iter(machines.filter_map(with_address));
    let of_machine = |&(machine, address): &(&AppliedMachine, Option<&str>)| {
        let session = address
            .is_none()
            .then(|| context.provider.session(&machine.name));
        let ask = |name: &str| match &session {
            Some(Ok(session)) => session.output(&Run::new([script(name)]).timeout(TIMEOUT)),
            Some(Err(error)) => anyhow::bail!("{error:#}"),
            None => {
                let hop = Run::new(shell::hop(&machine.name, address.unwrap_or_default()));
                control.output(&hop.args([quoted(&script(name))]).timeout(TIMEOUT))
            }
        };
        Vec::from_iter(machine.site_services.iter().map(|name| MachineService {
            machine: machine.name.clone(),
            service: ServiceStatus::read(name, ask(name)),
        }))
    };
    let batches = machines.chunks(MACHINES_AT_ONCE);
    Vec::from_iter(
        batches
            .flat_map(|batch| parallel::map(batch, of_machine))
            .flatten(),
    )
}

/// The services that are alike on several machines, each once with those machines, in the order of their names.
pub fn grouped(all: &[MachineService]) -> Vec<(&ServiceStatus, String)> {
    let mut groups = std::collections::BTreeMap::<_, (_, Vec<&String>)>::new();
    for MachineService { machine, service } in all {
        let key = (&service.name, &service.state, &service.reason);
        groups
            .entry(key)
            .or_insert((service, Vec::new()))
            .1
            .push(machine);
    }
    let named =
        |(service, machines): (_, Vec<_>)| (service, slurm::hostlist::short_list(&machines));
    groups.into_values().map(named).collect()
}

pub(crate) fn problems(all: &[MachineService]) -> Vec<String> {
    let faulty = grouped(all)
        .into_iter()
        .filter(|(service, _)| !service.works());
    Vec::from_iter(faulty.map(|(service, machines)| {
        let ServiceStatus { name, state, .. } = service;
        let reason = service.reason.iter().map(|reason| format!(": {reason}"));
        let unit = service.unit.as_ref().unwrap_or(name);
        format!(
            "{unit} on {machines} is {state}{}",
            String::from_iter(reason)
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_active_unit_that_passes_its_check_works() {
        let on = |machine: &str, code, stdout: &str, stderr: &str| {
            let (stdout, stderr) = (stdout.into(), stderr.into());
            MachineService {
                machine: machine.into(),
                service: ServiceStatus::read(
                    "a",
                    Ok(Output {
                        code,
                        stdout,
                        stderr,
                    }),
                ),
            }
        };
        let all = [
            on("n1", 0, "site-a\nactive\n", "all is well"),
            on("n2", 3, "site-a\nfailed\n", ""),
            on("n3", 3, "site-a\nfailed\n", ""),
            on("n4", 1, "site-a\nactive\n", "looking\nexpired\n"),
            on("n5", 2, "site-a\nactive\n", ""),
            on("n6", 255, "", "no route to host"),
        ];
        assert_eq!(
            problems(&all),
            [
                "site-a on n[2-3] is failed",
                "site-a on n4 is unhealthy: expired",
                "site-a on n5 is unhealthy: its check exits with 2",
                "a on n6 is unknown: no route to host",
            ]
        );
    }
}
