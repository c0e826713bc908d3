//! Decides which machines a cluster needs. Pure.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use host::{Action, Cgroups, Change, Cost, Facts, Subject};
use proto::Platform;
use spec::{Cluster, Os, Role};

use super::launch::{CGROUP_V1_INSIDE, SHARES_INSIDE};
use super::layout::Pinned;
use super::machine::{Machine, Volume};
use super::nodes::Recipe;
use crate::MachinePlan;

/// A Linux bridge has 1,023 ports.
const MOST_MACHINES: usize = 1000;

/// The sandbox that a first `up` would make on this machine. Needs no privileges.
pub fn preview(cluster: &Cluster) -> Result<MachinePlan> {
    Ok(MachinePlan {
        os: cluster.os.unwrap_or_default(),
        platform: platform(&wanted(cluster, &[], &Recipe::default()), None),
        new_machine: new_machine(cluster.os.unwrap_or_default(), &Facts::of_kernel()?),
        cloud_machines: HashMap::new(),
        changes: Vec::new(),
    })
}

pub fn check_size(cluster: &Cluster) -> Result<()> {
    let count = cluster.machines().count();
    if count > MOST_MACHINES {
        bail!("a sandbox holds at most {MOST_MACHINES} machines, and this cluster has {count}");
    }
    Ok(())
}

pub fn os(cluster: &Cluster, pinned: Option<Pinned>) -> Result<Os> {
    match (pinned.map(|pinned| pinned.os), cluster.os) {
        (Some(pinned), Some(wanted)) if pinned != wanted => bail!(
            "this cluster's data was made by {}, and can't be carried to {}; \
             set `os` back, or delete the data with `slurmyard down --purge`",
            pinned.name(),
            wanted.name()
        ),
        (pinned, wanted) => Ok(pinned.or(wanted).unwrap_or_default()),
    }
}

/// The cluster's machines, as yet without images. Those that exist, or may at any moment, keep their numbers.
pub fn wanted(cluster: &Cluster, existing: &[Machine], recipe: &Recipe) -> Vec<Machine> {
    let reserved = recipe
        .nodes
        .iter()
        .map(|(name, (_, number))| (name.as_str(), *number));
    let numbers: HashMap<&str, u16> = reserved
        .chain(existing.iter().map(|old| (&*old.name, old.number)))
        .collect();
    let taken: HashSet<u16> = numbers.values().copied().collect();
    let mut free = (1..u16::MAX)
        .filter(|number| !taken.contains(number))
        .cycle();
    let volume = |(name, path): (&str, &str)| Volume {
        name: name.into(),
        path: path.into(),
    };
    let machine = |machine: spec::Machine<'_>| Machine {
        name: machine.name.into(),
        number: numbers
            .get(machine.name)
            .copied()
            .or_else(|| free.next())
            .unwrap_or_default(),
        image: Default::default(),
        image_build: String::new(),
        volumes: crate::volumes::lasting_directories(cluster, &machine)
            .into_iter()
            .map(volume)
            .collect(),
        controls: machine.has(Role::Control),
        is_bare: false,
        script: None,
    };
    cluster.machines().map(machine).collect()
}

pub fn platform(wanted: &[Machine], operator_key: Option<String>) -> Platform {
    let address = |machine: &Machine| (machine.name.clone(), machine.address().to_string());
    Platform {
        addresses: wanted.iter().map(address).collect(),
        logins: HashMap::new(),
        cloud: None,
        sandbox: Some(proto::Sandbox {
            shares_dir: SHARES_INSIDE.into(),
            operator_key: operator_key.map(|key| key.trim().to_owned()),
        }),
    }
}

pub fn new_machine(os: Os, this_host: &Facts) -> Facts {
    let cgroups = match &this_host.cgroups {
        Cgroups::V1 { .. } => Cgroups::V1 {
            mountpoint: CGROUP_V1_INSIDE.into(),
        },
        other => other.clone(),
    };
    Facts {
        os: os.name().into(),
        cgroups,
        ..this_host.clone()
    }
}

pub fn changes(
    wanted: &[Machine],
    existing: &[Machine],
    is_running: impl Fn(&str) -> bool,
) -> Vec<(String, Change)> {
    let mut old: HashMap<&str, &Machine> = existing.iter().map(|old| (&*old.name, old)).collect();
    let change = |action| Change::new(action, Subject::Machine);
    let mut changes = Vec::new();
    for machine in wanted {
        let change = match old.remove(&*machine.name) {
            None => change(Action::Add),
            Some(old) if old.volumes != machine.volumes => {
                change(Action::Change).cost(Cost::Replace).detail(
                    "it gains or loses a role that keeps data, and the data moves with the role",
                )
            }
            Some(_) if !is_running(&machine.name) => {
                change(Action::Start).drift(true).detail("it is stopped")
            }
            Some(_) => continue,
        };
        changes.push((machine.name.clone(), change));
    }
    for machine in existing
        .iter()
        .filter(|machine| old.contains_key(&*machine.name))
    {
        let change = match machine.volumes.is_empty() {
            true => change(Action::Remove),
            false => change(Action::Remove)
                .cost(Cost::Replace)
                .detail("a role that keeps data moves off it, with that data"),
        };
        changes.push((machine.name.clone(), change));
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(cluster: &Cluster, existing: &[Machine]) -> Vec<Machine> {
        super::wanted(cluster, existing, &Recipe::default())
    }

    fn cluster(more: &str) -> Cluster {
        let text = format!("[cluster]\nname = 'c'\n{more}");
        spec::parse(&text, "cluster.toml".as_ref(), None)
            .unwrap()
            .cluster
    }

    fn summary(from: &str, to: &str) -> Vec<(String, Action, Cost)> {
        let existing = wanted(&cluster(from), &[]);
        let changes = changes(&wanted(&cluster(to), &existing), &existing, |_| true);
        changes
            .into_iter()
            .map(|(name, change)| (name, change.action, change.cost))
            .collect()
    }

    #[test]
    fn a_new_machine_takes_no_address_that_is_in_use() {
        let existing = wanted(&cluster("[nodesets.a]\nnames = 'n[1-2]'"), &[]);
        let next = wanted(&cluster("[nodesets.a]\nnames = 'n[0-1]'"), &existing);
        let addresses: Vec<_> = next
            .iter()
            .map(|m| format!("{} {}", m.name, m.address()))
            .collect();
        assert_eq!(addresses, ["ctl 10.77.0.2", "n0 10.77.0.5", "n1 10.77.0.3"]);
    }

    #[test]
    fn moving_the_controller_is_a_replacement_and_adding_a_login_role_is_not() {
        let nodes = "[nodesets.a]\nstatic = 1\n";
        assert_eq!(
            summary(
                nodes,
                &format!("{nodes}[hosts.ctl]\nroles = ['control', 'login']")
            ),
            []
        );
        assert_eq!(
            summary(nodes, &format!("{nodes}[hosts.head]\nroles = ['control']")),
            [
                ("head".into(), Action::Add, Cost::Live),
                ("ctl".into(), Action::Remove, Cost::Replace)
            ]
        );
    }

    #[test]
    fn the_first_os_is_kept() {
        let pinned = || Some(Pinned { os: Os::Debian12 });
        assert_eq!(
            os(&cluster("[nodesets.a]\nstatic = 1"), pinned()).unwrap(),
            Os::Debian12
        );
        assert!(
            os(
                &cluster("os = 'debian-13'\n[nodesets.a]\nstatic = 1"),
                pinned()
            )
            .is_err()
        );
    }
}
