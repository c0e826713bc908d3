//! Lets the cluster's machines through a firewall that the machine already has: firewalld or ufw.
//!
//! `srun` and MPI listen on any port, so the rules go by source. The machine decides which firewall it has,
//! since a cloud's node has no facts until it exists.

use std::net::IpAddr;
use std::time::Duration;

use host::{Desired, Stage, Step};
use spec::Machine;
use spec::features::firewall::Network;

use crate::system::firewall;
use crate::{DesiredCluster, Inputs, script, shell};

const STEP: &str = "update of firewalld or ufw to accept the cluster's machines";

/// The cluster's machines, as the script takes them. Neighbours are merged, as ufw is slow to add a rule.
pub(crate) fn sources(inputs: &Inputs<'_>) -> Vec<String> {
    // A machine that has never answered has a multicast address.
    let members = firewall::members(inputs).filter(|address| !address.is_multicast());
    let networks = Network::covering(members).into_iter();
    let networks = networks.map(|network| match network.is_one_address() {
        true => network.address().to_string(),
        false => network.to_string(),
    });
    let names = (inputs.cluster.machines())
        .filter_map(|machine| machine.internal_address())
        .filter(|address| address.parse::<IpAddr>().is_err());
    networks
        .chain(inputs.cloud_networks().iter().cloned())
        .chain(names.map(|name| format!("name={name}")))
        .collect()
}

pub(super) fn add(desired_cluster: &DesiredCluster<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if desired_cluster.inputs.platform.sandbox.is_some() {
        return;
    }
    let fabric = firewall::unnumbered_fabric(machine).map(|interface| format!("dev={interface}"));
    let sources = Vec::from_iter(
        desired_cluster
            .firewall_sources
            .iter()
            .cloned()
            .chain(fabric),
    );
    let script = script::body(include_str!("host-firewall.sh"));
    let run = |verb| Vec::from_iter(shell(script, &[verb]).into_iter().chain(sources.clone()));
    let step = Step {
        unless: run("check"),
        undo: shell(script, &["remove"]),
        timeout: Duration::from_secs(1800),
        ..Step::new(STEP, run("apply"))
    };
    // In the first stage, so that a file server admits a new node before that mounts from it.
    out.add(Stage::Prerequisites, step);
}

#[cfg(test)]
mod tests {
    use host::Resource;

    use super::*;
    use crate::tests::{on_site, server, site};

    #[test]
    fn the_rules_cover_the_machines_and_no_other_address() {
        let sources = |more, machine| {
            let desired = on_site(&site(more), &server(), machine);
            let mut steps = desired.iter().filter_map(|resource| match resource {
                Resource::Step(step) if step.name == STEP => Some(step.argv[5..].join(" ")),
                _ => None,
            });
            steps.next().unwrap()
        };
        let machines = "192.0.2.1 192.0.2.2/31 192.0.2.4";
        assert_eq!(sources("", "head"), machines);
        let numbered = "fabric = { interface = 'ib0', addresses = '10.1.0.[1-3]' }";
        assert_eq!(
            sources(numbered, "head"),
            format!("10.1.0.1 10.1.0.2/31 {machines}")
        );
        let unnumbered = "fabric = { interface = 'ib0' }";
        assert_eq!(sources(unnumbered, "n1"), format!("{machines} dev=ib0"));
    }
}
